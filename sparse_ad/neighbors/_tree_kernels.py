"""Compiled loops of the k-means tree.

Points and centres are stored in tiles of shape (n_features, 16), so that one pass over a tile gives
the squared distances from four queries to sixteen points. They are sums of squared differences:
exactly zero for copies, and free of the cancellation in ``|a|² + |b|² - 2ab``.
"""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import (
    least_lane,
    less_bits,
    load,
    load_wide,
    lowest_bit,
    multiply_add,
    prefetch,
    splat,
    splat_wide,
    store,
    subtract,
    where_less,
)

TILE = 16  # points in a tile, and the most children of a node
SAMPLES_PER_CENTRE = 24
LLOYD_STEPS = 3


@helper
def _add_square(value: float, lanes: Array, total: Array, like: Array) -> Array:
    difference = subtract(lanes, splat_wide(value, like))
    return multiply_add(difference, difference, total)


@helper
def _tile_distances(points: Array, rows: Array, first: int, stop: int, tiles: Array, tile: int, out: Array) -> None:
    """Fill four rows of ``out`` for ``rows[first:first + 4]``; past ``stop`` the last row repeats."""
    a, b = np.uint64(rows[first]), np.uint64(rows[min(first + 1, stop - 1)])
    c, d = np.uint64(rows[min(first + 2, stop - 1)]), np.uint64(rows[min(first + 3, stop - 1)])
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat_wide(0, out)
    width, one = np.uint64(points.shape[1]), np.uint64(1)
    at, feature = tile * points.shape[1] * TILE, np.uint64(0)
    while feature < width:  # two sums for each query hide the latency of one
        lanes = load_wide(tiles, at)
        a0, b0 = _add_square(points[a, feature], lanes, a0, out), _add_square(points[b, feature], lanes, b0, out)
        c0, d0 = _add_square(points[c, feature], lanes, c0, out), _add_square(points[d, feature], lanes, d0, out)
        feature += one
        if feature == width:
            break
        lanes = load_wide(tiles, at + TILE)
        a1, b1 = _add_square(points[a, feature], lanes, a1, out), _add_square(points[b, feature], lanes, b1, out)
        c1, d1 = _add_square(points[c, feature], lanes, c1, out), _add_square(points[d, feature], lanes, d1, out)
        at, feature = at + 2 * TILE, feature + one
    ones = splat_wide(1, out)
    store(out, 0, multiply_add(a0, ones, a1))
    store(out, TILE, multiply_add(b0, ones, b1))
    store(out, 2 * TILE, multiply_add(c0, ones, c1))
    store(out, 3 * TILE, multiply_add(d0, ones, d1))


@helper
def _nearest_lane(distances: Array, row: int) -> int:
    lanes = load_wide(distances, row * TILE)
    return lowest_bit(~less_bits(splat_wide(least_lane(lanes), distances), lanes))


@helper
def _prefetch_row(points: Array, row: int) -> None:
    for feature in range(0, min(points.shape[1], 128), 16):
        prefetch(points, row * points.shape[1] + feature)


@helper
def _assign(points: Array, rows: Array, centres: Array, node: int, labels: Array, scratch: Array) -> None:
    """The nearest centre of one node, for each of ``rows``."""
    for first in range(0, len(rows), 4):
        for ahead in range(first + 8, min(first + 12, len(rows))):
            _prefetch_row(points, rows[ahead])
        _tile_distances(points, rows, first, len(rows), centres, node, scratch)
        for slot in range(min(4, len(rows) - first)):
            labels[first + slot] = _nearest_lane(scratch, slot)


@kernel
def split_nodes(
    points: Array, order: Array, spans: Array, fan_out: Array, centres: Array, sizes: Array, labels: Array, spare: Array
) -> None:
    """Run k-means in each span of ``order`` and sort the span by centre. ``order`` starts shuffled."""
    width = points.shape[1]
    scratch, sums, count = np.empty((4, TILE), np.float32), np.empty((TILE, width)), np.empty(TILE, np.int64)
    for node in range(len(spans)):
        start, stop, fan = spans[node, 0], spans[node, 1], fan_out[node]
        for feature in range(width):
            for lane in range(TILE):
                centres[node, feature, lane] = points[order[start + lane], feature] if lane < fan else np.inf
        for step in range(LLOYD_STEPS + 1):
            end = stop if step == LLOYD_STEPS else min(stop, start + SAMPLES_PER_CENTRE * fan)
            _assign(points, order[start:end], centres, node, labels[start:end], scratch)
            for lane in range(TILE):
                count[lane] = 0
                for feature in range(width):
                    sums[lane, feature] = 0
            for at in range(start, end):
                count[labels[at]] += 1
            if step < LLOYD_STEPS:
                for at in range(start, end):
                    label, row = labels[at], np.uint64(order[at])
                    for feature in range(width):
                        sums[label, feature] += points[row, feature]
                for lane in range(fan):
                    for feature in range(width if count[lane] else 0):
                        centres[node, feature, lane] = sums[lane, feature] / count[lane]
        if count[labels[start]] == stop - start:
            # Copies of one row: deal them out under equal centres, which bound nothing.
            for lane in range(fan):
                count[lane] = (stop - start - lane + fan - 1) // fan
                for feature in range(width):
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
            _prefetch_row(points, members[slot + 8])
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
            _tile_distances(points, row, 0, 1, centres, node, scratch)
            node = children[node, _nearest_lane(scratch, 0)]
        leaves[point] = -1 - node


@helper
def _insert(best: Array, best_ids: Array, query: int, distance: float, member: int) -> None:
    """Branch-free insertion into a sorted row, whose column 0 holds minus infinity."""
    value, name = splat(distance, best), splat(member, best_ids)
    for column in range(best.shape[1] - 8, 0, -8):
        at = query * best.shape[1] + column
        before, here = load(best, at - 1), load(best, at)
        names = where_less(value, here, name, load(best_ids, at))
        store(best_ids, at, where_less(value, before, load(best_ids, at - 1), names))
        store(best, at, where_less(value, before, before, where_less(value, here, value, here)))
        if column > 9 and best[query, column - 1] <= distance:
            break


@helper
def _scan_leaf(queries: Array, active: Array, count: int, leaf: int, tree: tuple, bars: tuple, state: tuple) -> int:
    tiles, members, leaf_tiles = tree[0], tree[1], tree[2]
    positions, groups, window, own = bars
    best, best_ids, k, scratch = state
    for first in range(0, count, 4):
        for tile in range(leaf_tiles[leaf], leaf_tiles[leaf + 1]):
            _tile_distances(queries, active, first, count, tiles, tile, scratch)
            for slot in range(min(4, count - first)):
                query = active[first + slot]
                closer = less_bits(load_wide(scratch, slot * TILE), splat_wide(best[query, k], best))
                while closer:
                    lane = lowest_bit(closer)
                    closer &= closer - 1
                    member, row = members[tile * TILE + lane], own[query]
                    if member == row:
                        continue
                    if window >= 0 and (
                        groups[member] == groups[row] or abs(positions[member] - positions[row]) <= window
                    ):
                        continue
                    _insert(best, best_ids, query, scratch[slot, lane], member)
    return count * (leaf_tiles[leaf + 1] - leaf_tiles[leaf]) * TILE


@kernel
def search(
    points: Array, rows: Array, homes: Array, batches: Array, tree: tuple, bars: tuple, reach: float, out: tuple
) -> int:
    """Find the neighbours of ``points[rows]``, batch by batch; returns the number of pairs compared.

    A query enters a cell if the planes that bound it are nearer than ``reach`` times its current k-th
    distance, so ``reach=1`` is exact. Cells are taken in order of distance from the first point of the
    batch's first home leaf: in batches of one home, no result depends on the other queries.
    """
    tiles, _, leaf_tiles, centres, children, plane_scales, max_depth = tree
    positions, groups, window, identities = bars
    indices, distances, out_rows = out
    k, width, most, work = indices.shape[1], points.shape[1], 0, 0
    for batch in range(len(batches) - 1):
        most = max(most, batches[batch + 1] - batches[batch])
    columns = 1 + (k + 7) // 8 * 8
    best, best_ids = np.empty((most, columns), np.float32), np.empty((most, columns), np.int32)
    queries, scratch = np.empty((most + 1, width), np.float32), np.empty((4, TILE), np.float32)
    own, chosen = np.empty(most, np.int32), np.empty(most + 1, np.int32)
    entry_bounds = np.empty(most, np.float32)
    # The stack of a depth-first walk: each level's queries, and their bounds for each child.
    active, bounds = np.empty((max_depth, most), np.int32), np.empty((max_depth, most, TILE), np.float32)
    level_node, level_count = np.empty(max_depth, np.int64), np.empty(max_depth, np.int64)
    pending, pivot_distances = np.empty(max_depth, np.int64), np.empty((max_depth, TILE), np.float32)
    state, own_bars, zero = (best, best_ids, k, scratch), (positions, groups, window, own), splat_wide(0, best)
    shrink = np.float32(reach * reach)

    for batch in range(len(batches) - 1):
        start, size = batches[batch], batches[batch + 1] - batches[batch]
        for query in range(size):
            row = np.uint64(rows[start + query])
            _prefetch_row(points, rows[min(start + query + 6, len(rows) - 1)])
            own[query] = identities[start + query] if len(identities) else -1
            for feature in range(width):
                queries[query, feature] = points[row, feature]
            for column in range(columns):
                best[query, column], best_ids[query, column] = np.inf, -1
            best[query, 0] = -np.inf
        for feature in range(width):
            queries[size, feature] = tiles[leaf_tiles[homes[start]], feature, 0]

        at_home, depth = 0, -1
        while True:
            # Choose the next cell and the queries that enter it: first the home leaves, then the tree.
            count = 0
            if at_home < size:
                cell = -1 - homes[start + at_home]
                while at_home < size and homes[start + at_home] == -1 - cell:
                    chosen[count] = at_home
                    count, at_home = count + 1, at_home + 1
            elif depth < 0:
                cell, count = 0, size
                for query in range(size):
                    chosen[query], entry_bounds[query] = query, 0
            else:
                while depth >= 0 and not pending[depth]:
                    depth -= 1
                if depth < 0:
                    break
                lane = lowest_bit(pending[depth])
                for other in range(lane + 1, TILE):
                    if pending[depth] >> other & 1 and pivot_distances[depth, other] < pivot_distances[depth, lane]:
                        lane = other
                pending[depth] ^= 1 << lane
                cell = children[level_node[depth], lane]
                for slot in range(level_count[depth]):
                    query, bound = active[depth, slot], bounds[depth, slot, lane]
                    chosen[count], entry_bounds[count] = query, bound
                    count += (bound < shrink * best[query, k]) & (homes[start + query] != -1 - cell)
            if cell < 0:
                work += _scan_leaf(queries, chosen, count, -1 - cell, tree, own_bars, state)
            elif count:
                depth += 1
                level_node[depth], level_count[depth], pending[depth], chosen[count] = cell, count, 0, size
                work += count * TILE
                for slot in range(count + 1):
                    if slot % 4 == 0:
                        _tile_distances(queries, chosen, slot, count + 1, centres, cell, scratch)
                    if slot == count:
                        for lane in range(TILE):
                            pivot_distances[depth, lane] = scratch[slot % 4, lane]
                        break
                    active[depth, slot] = query = chosen[slot]
                    nearest = _nearest_lane(scratch, slot % 4)
                    least, entry = splat_wide(scratch[slot % 4, nearest], best), splat_wide(entry_bounds[slot], best)
                    # Distance to the plane midway between the nearest centre and each other one.
                    excess = subtract(load_wide(scratch, slot % 4 * TILE), least)
                    plane = multiply_add(excess, load_wide(plane_scales, (cell * TILE + nearest) * TILE), zero)
                    # The larger of this and the parent's bound is safe; their sum, as at right angles, is sharper.
                    plane = multiply_add(plane, plane, entry if reach < 1 else zero)
                    plane = where_less(plane, entry, entry, plane)
                    store(bounds, (depth * most + slot) * TILE, plane)
                    pending[depth] |= less_bits(plane, splat_wide(shrink * best[query, k], best))

        for query in range(size):
            row = out_rows[start + query]
            for column in range(k):
                indices[row, column] = best_ids[query, column + 1]
                distances[row, column] = np.sqrt(best[query, column + 1])
    return work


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
                _tile_distances(rows, lanes, lane, TILE, centres, node, scratch)
            for other in range(TILE):
                gap = scratch[lane % 4, other]
                scales[node, lane, other] = 0 if gap == 0 else 0.5 / np.sqrt(gap) if gap < np.inf else 1
