"""Compiled loops that build a k-means tree, and find a point's leaf in it."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.neighbors._tiles import TILE, nearest_lane, prefetch_row, tile_distances
from sparse_ad.runtime.compiling import helper, kernel

SAMPLES_PER_CENTRE = 24
LLOYD_STEPS = 3


@helper
def _assign(points: Array, rows: Array, centres: Array, node: int, labels: Array, scratch: Array) -> None:
    """The nearest centre of one node, for each of ``rows``."""
    for first in range(0, len(rows), 4):
        for ahead in range(first + 8, min(first + 12, len(rows))):
            prefetch_row(points, rows[ahead])
        tile_distances(points, rows, first, len(rows), centres, node, scratch)
        for slot in range(min(4, len(rows) - first)):
            labels[first + slot] = nearest_lane(scratch, slot)


@kernel
def find_centres(points: Array, order: Array, spans: Array, fan_out: Array, centres: Array) -> None:
    """Run k-means on the first rows of each span of ``order``, which is shuffled."""
    width, labels = points.shape[1], np.empty(SAMPLES_PER_CENTRE * TILE, np.uint8)
    scratch, sums, count = np.empty((4, TILE), np.float32), np.empty((TILE, width)), np.empty(TILE, np.int64)
    for node in range(len(spans)):
        start, fan = spans[node, 0], fan_out[node]
        rows = order[start : min(spans[node, 1], start + SAMPLES_PER_CENTRE * fan)]
        for feature in range(width):
            for lane in range(TILE):
                centres[node, feature, lane] = points[rows[lane], feature] if lane < fan else np.inf
        for _ in range(LLOYD_STEPS):
            _assign(points, rows, centres, node, labels, scratch)
            for lane in range(fan):
                count[lane] = 0
                for feature in range(width):
                    sums[lane, feature] = 0
            for at in range(len(rows)):
                label, row = labels[at], np.uint64(rows[at])
                count[label] += 1
                for feature in range(width):
                    sums[label, feature] += points[row, feature]
            for lane in range(fan):
                for feature in range(width if count[lane] else 0):
                    centres[node, feature, lane] = sums[lane, feature] / count[lane]


@kernel
def label_spans(points: Array, order: Array, spans: Array, centres: Array, labels: Array) -> None:
    scratch = np.empty((4, TILE), np.float32)
    for node in range(len(spans)):
        start, stop = spans[node, 0], spans[node, 1]
        _assign(points, order[start:stop], centres, node, labels[start:stop], scratch)


@kernel
def sort_spans(
    order: Array, spans: Array, fan_out: Array, centres: Array, sizes: Array, labels: Array, spare: Array
) -> None:
    """Sort each span of ``order`` by its labels, and count them."""
    count = np.empty(TILE, np.int64)
    for node in range(len(spans)):
        start, stop, fan = spans[node, 0], spans[node, 1], fan_out[node]
        for lane in range(TILE):
            count[lane] = 0
        for at in range(start, stop):
            count[labels[at]] += 1
        if count[labels[start]] == stop - start:
            # Copies of one row: deal them out under equal centres, which bound nothing.
            for lane in range(fan):
                count[lane] = (stop - start - lane + fan - 1) // fan
                for feature in range(centres.shape[1]):
                    centres[node, feature, lane] = centres[node, feature, 0]
            for at in range(start, stop):
                labels[at] = (at - start) % fan
        cursor = start
        for lane in range(TILE):
            sizes[node, lane], count[lane] = count[lane], cursor
            cursor += sizes[node, lane]
        for at in range(start, stop):
            spare[count[labels[at]]] = order[at]
            count[labels[at]] += 1
        for at in range(start, stop):
            order[at] = spare[at]


@kernel
def fill_tiles(points: Array, members: Array, tiles: Array) -> None:
    for slot in range(len(members)):
        if slot + 8 < len(members):
            prefetch_row(points, members[slot + 8])
        row, tile, lane = members[slot], slot // TILE, slot % TILE
        for feature in range(points.shape[1]):
            tiles[tile, feature, lane] = points[row, feature] if row >= 0 else np.inf


@kernel
def find_leaves(points: Array, centres: Array, children: Array, leaves: Array) -> None:
    """Descend to each point's leaf. In ``children``, nodes count from 0 and leaves down from -1."""
    scratch, row = np.empty((4, TILE), np.float32), np.empty(1, np.int32)
    for point in range(len(points)):
        row[0], node = point, 0
        while node >= 0:
            tile_distances(points, row, 0, 1, centres, node, scratch)
            node = children[node, nearest_lane(scratch, 0)]
        leaves[point] = -1 - node


@kernel
def fill_plane_scales(centres: Array, scales: Array) -> None:
    """``1 / (2 |a - b|)`` for each pair of a node's centres; 0 for equal ones, 1 for unused ones."""
    scratch, lanes = np.empty((4, TILE), np.float32), np.empty(TILE, np.int32)
    rows = np.empty((TILE, centres.shape[1]), np.float32)
    for node in range(len(centres)):
        for lane in range(TILE):
            lanes[lane] = lane
            for feature in range(centres.shape[1]):
                rows[lane, feature] = centres[node, feature, lane]
        for lane in range(TILE):
            if lane % 4 == 0:
                tile_distances(rows, lanes, lane, TILE, centres, node, scratch)
            for other in range(TILE):
                gap = scratch[lane % 4, other]
                scales[node, lane, other] = 0 if gap == 0 else 0.5 / np.sqrt(gap) if gap < np.inf else 1
