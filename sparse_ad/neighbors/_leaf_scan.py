"""Comparing queries with the points of one leaf, and keeping the nearest.

Whether a point is near enough is a branch that no processor can foresee, and it would cost more than the distance.
So a span of points is measured first, the near ones are marked with bits, and they are inserted with vector steps.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.neighbors._tiles import TILE, four_distances, four_of
from sparse_ad.runtime.compiling import helper
from sparse_ad.runtime.simd import (
    equal_bits,
    last_lane,
    less_bits,
    load_wide,
    lowest_bit,
    shifted,
    splat_like,
    store,
    where_less,
)

SPAN = 64  # points that are measured together, one for each bit of a word
STRIDE = SPAN + TILE  # a span, and a place after it that always holds infinity


class Batch(NamedTuple):
    """Queries that are searched for together, and what they have found so far."""

    points: Array  # (n + 1, n_features)
    bars: Array  # (n, 3): with no window, each query's own row; else its group, and its first and last barred position
    best: Array  # (n, a multiple of 16): squared distances, ascending
    ids: Array  # the rows at those distances
    kth: Array  # the k-th of ``best``
    k: int
    measured: Array  # (4 * STRIDE,): from four queries to one span
    names: Array  # the rows at those distances


@helper
def _insert_next(row: tuple, batch: Batch, start: int, passes_on: bool) -> tuple:
    """Put the first marked point among sixteen sorted ones. With none marked, nothing changes.

    If ``passes_on``, whichever of the seventeen is left over takes that point's place, for the next sixteen.
    """
    marks, best, ids = row
    place = np.uint64(start + lowest_bit(marks))
    value, name = splat_like(batch.measured[place], best), splat_like(batch.names[place], ids)
    if passes_on:
        batch.measured[place] = last_lane(where_less(value, best, best, value))
        batch.names[place] = last_lane(where_less(value, best, ids, name))
    before = shifted(best, splat_like(0, best))
    ids = where_less(value, before, shifted(ids, ids), where_less(value, best, name, ids))
    later = where_less(value, before, before, value)
    return marks & (marks - 1), where_less(later, best, later, best), ids


@helper
def _sixteen(marks: int, at: int, start: int, batch: Batch) -> tuple:
    """Sixteen sorted places of a query's list, after the marks of the points that belong there or earlier."""
    best = load_wide(batch.best, at)
    if batch.k > TILE:
        last, nearer = splat_like(last_lane(best), best), 0
        for column in range(0, SPAN, TILE):
            nearer |= less_bits(load_wide(batch.measured, start + column), last) << column
        marks &= nearer
    return marks, best, load_wide(batch.ids, at)


@helper
def _insert_marked(four: tuple, marks: tuple, batch: Batch) -> None:
    """Four queries go side by side, so that the steps of one fill the waits of another."""
    best, ids, columns = batch.best, batch.ids, batch.best.shape[1]
    for column in range(0, columns, TILE):
        at = (
            four[0] * columns + column,
            four[1] * columns + column,
            four[2] * columns + column,
            four[3] * columns + column,
        )
        a = _sixteen(marks[0], at[0], 0, batch)
        b = _sixteen(marks[1], at[1], STRIDE, batch)
        c = _sixteen(marks[2], at[2], 2 * STRIDE, batch)
        d = _sixteen(marks[3], at[3], 3 * STRIDE, batch)
        passes_on = column + TILE < columns
        while a[0] | b[0] | c[0] | d[0]:
            a, b = _insert_next(a, batch, 0, passes_on), _insert_next(b, batch, STRIDE, passes_on)
            c, d = _insert_next(c, batch, 2 * STRIDE, passes_on), _insert_next(d, batch, 3 * STRIDE, passes_on)
        for slot, row in enumerate((a, b, c, d)):
            store(best, at[slot], row[1])
            store(ids, at[slot], row[2])
    for query in four:
        batch.kth[np.uint64(query)] = best[np.uint64(query), np.uint64(batch.k - 1)]


@helper
def _mark(query: int, place: int, distances: Array, tile: int, members: Array, bars: tuple, batch: Batch) -> int:
    """Keep the distances to a tile, and give a bit for each point that is allowed and nearer than the k-th so far."""
    (positions, groups, window), row = bars, np.uint64(query)
    ids = load_wide(members, tile * TILE)
    store(batch.measured, place, distances)
    store(batch.names, place, ids)
    marks, own = less_bits(distances, splat_like(batch.kth[row], distances)), splat_like(batch.bars[row, 0], ids)
    if window < 0:
        return marks & ~equal_bits(ids, own)
    times, first, last = load_wide(positions, tile * TILE), batch.bars[row, 1], batch.bars[row, 2]
    marks &= less_bits(times, splat_like(first, ids)) | less_bits(splat_like(last, ids), times)
    return marks & ~equal_bits(load_wide(groups, tile * TILE), own)


@helper
def scan_leaf(chosen: Array, count: int, leaf: int, tree: tuple, bars: tuple, batch: Batch) -> int:
    """For the first ``count`` of the ``chosen`` queries; returns the number of pairs compared."""
    tiles, members, leaf_tiles = tree[0], tree[1], tree[2]
    for start in range(leaf_tiles[leaf], leaf_tiles[leaf + 1], SPAN // TILE):
        for first in range(0, count, 4):
            four, a, b, c, d = four_of(chosen, first, count), 0, 0, 0, 0
            for tile in range(start, min(start + SPAN // TILE, leaf_tiles[leaf + 1])):
                distances, at = four_distances(batch.points, four, tiles, tile), (tile - start) * TILE
                a |= _mark(four[0], at, distances[0], tile, members, bars, batch) << at
                b |= _mark(four[1], at + STRIDE, distances[1], tile, members, bars, batch) << at
                c |= _mark(four[2], at + 2 * STRIDE, distances[2], tile, members, bars, batch) << at
                d |= _mark(four[3], at + 3 * STRIDE, distances[3], tile, members, bars, batch) << at
            if a | b | c | d:
                _insert_marked(four, (a, b, c, d), batch)
    return count * (leaf_tiles[leaf + 1] - leaf_tiles[leaf]) * TILE
