"""Compiled loops of the k-means tree.

Points and centres are stored in tiles of shape (n_features, 16), so that one pass over a tile gives
the squared distances from four queries to sixteen points. They are sums of squared differences:
exactly zero for copies, and free of the cancellation in ``|a|² + |b|² - 2ab``.
"""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import (
    bitwise_or,
    equal_bits,
    last_lane,
    least_lane,
    less_bits,
    load_wide,
    lowest_bit,
    multiply_add,
    prefetch,
    shifted,
    splat_like,
    splat_wide,
    store,
    subtract,
    where_less,
)

TILE = 16  # points in a tile, and the most children of a node
SPAN = 64  # points of a leaf that are measured together, one for each bit of a word
STRIDE = SPAN + TILE
SAMPLES_PER_CENTRE = 24
LLOYD_STEPS = 3


@helper
def _add_square(value: float, lanes: Array, total: Array) -> Array:
    difference = subtract(lanes, splat_like(value, lanes))
    return multiply_add(difference, difference, total)


@helper
def _four_of(rows: Array, first: int, stop: int) -> tuple:
    """``rows[first:first + 4]``; past ``stop`` the last one repeats."""
    return rows[first], rows[min(first + 1, stop - 1)], rows[min(first + 2, stop - 1)], rows[min(first + 3, stop - 1)]


@helper
def _four_distances(points: Array, four: tuple, tiles: Array, tile: int) -> tuple:
    """From each of four points to those of a tile."""
    a, b, c, d = np.uint64(four[0]), np.uint64(four[1]), np.uint64(four[2]), np.uint64(four[3])
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat_wide(0, tiles)
    width, one = np.uint64(points.shape[1]), np.uint64(1)
    at, feature = tile * points.shape[1] * TILE, np.uint64(0)
    while feature < width:  # two sums for each query hide the latency of one
        lanes = load_wide(tiles, at)
        a0, b0 = _add_square(points[a, feature], lanes, a0), _add_square(points[b, feature], lanes, b0)
        c0, d0 = _add_square(points[c, feature], lanes, c0), _add_square(points[d, feature], lanes, d0)
        feature += one
        if feature == width:
            break
        lanes = load_wide(tiles, at + TILE)
        a1, b1 = _add_square(points[a, feature], lanes, a1), _add_square(points[b, feature], lanes, b1)
        c1, d1 = _add_square(points[c, feature], lanes, c1), _add_square(points[d, feature], lanes, d1)
        at, feature = at + 2 * TILE, feature + one
    ones = splat_wide(1, tiles)
    return multiply_add(a0, ones, a1), multiply_add(b0, ones, b1), multiply_add(c0, ones, c1), multiply_add(d0, ones, d1)


@helper
def _tile_distances(points: Array, rows: Array, first: int, stop: int, tiles: Array, tile: int, out: Array) -> None:
    """The same, into four rows of ``out``."""
    for slot, distances in enumerate(_four_distances(points, _four_of(rows, first, stop), tiles, tile)):
        store(out, slot * TILE, distances)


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
def _insert_next(row: tuple, measured: Array, names: Array, slot: int, passes_on: bool) -> tuple:
    """Put the first marked candidate among sixteen sorted ones, with no branch. With none marked, nothing changes.

    If ``passes_on``, whichever of the seventeen is left over takes the candidate's place, for the next sixteen.
    """
    marks, best, ids = row
    place = np.uint64(slot * STRIDE + lowest_bit(marks))  # with no marks, one that always holds infinity
    value, name = splat_like(measured[place], best), splat_like(names[place], ids)
    if passes_on:
        measured[place] = last_lane(where_less(value, best, best, value))
        names[place] = last_lane(where_less(value, best, ids, name))
    before = shifted(best, splat_like(0, best))
    ids = where_less(value, before, shifted(ids, ids), where_less(value, best, name, ids))
    later = where_less(value, before, before, value)
    return marks & (marks - 1), where_less(later, best, later, best), ids


@helper
def _insert_marked(four: tuple, marks: tuple, found: tuple) -> None:
    """Four queries take in their marked candidates side by side, so that one's steps fill the waits of another's."""
    best, ids, kth, k, measured, names = found
    columns = best.shape[1]
    for column in range(0, columns, TILE):
        a = marks[0], load_wide(best, four[0] * columns + column), load_wide(ids, four[0] * columns + column)
        b = marks[1], load_wide(best, four[1] * columns + column), load_wide(ids, four[1] * columns + column)
        c = marks[2], load_wide(best, four[2] * columns + column), load_wide(ids, four[2] * columns + column)
        d = marks[3], load_wide(best, four[3] * columns + column), load_wide(ids, four[3] * columns + column)
        passes_on = column + TILE < columns
        while a[0] | b[0] | c[0] | d[0]:
            a, b = _insert_next(a, measured, names, 0, passes_on), _insert_next(b, measured, names, 1, passes_on)
            c, d = _insert_next(c, measured, names, 2, passes_on), _insert_next(d, measured, names, 3, passes_on)
        for slot, row in enumerate((a, b, c, d)):
            store(best, four[slot] * columns + column, row[1])
            store(ids, four[slot] * columns + column, row[2])
    for query in four:
        kth[np.uint64(query)] = best[np.uint64(query), np.uint64(k - 1)]


@helper
def _mark(query: int, place: int, distances: Array, tile: int, members: Array, bars: tuple, found: tuple) -> int:
    """Keep the distances to a tile, and give a bit for each point that is allowed and nearer than the k-th so far."""
    positions, groups, window, own = bars
    ids, row = load_wide(members, tile * TILE), np.uint64(query)
    store(found[4], place, distances)
    store(found[5], place, ids)
    marks = less_bits(distances, splat_like(found[2][row], distances))
    if window < 0:
        return marks & ~equal_bits(ids, splat_like(own[row, 0], ids))
    places = load_wide(positions, tile * TILE)
    marks &= less_bits(places, splat_like(own[row, 1], ids)) | less_bits(splat_like(own[row, 2], ids), places)
    return marks & ~equal_bits(load_wide(groups, tile * TILE), splat_like(own[row, 0], ids))


@helper
def _scan_leaf(queries: Array, active: Array, count: int, leaf: int, tree: tuple, bars: tuple, found: tuple) -> int:
    tiles, members, leaf_tiles = tree[0], tree[1], tree[2]
    for start in range(leaf_tiles[leaf], leaf_tiles[leaf + 1], SPAN // TILE):
        for first in range(0, count, 4):
            four, a, b, c, d = _four_of(active, first, count), 0, 0, 0, 0
            for tile in range(start, min(start + SPAN // TILE, leaf_tiles[leaf + 1])):
                distances, at = _four_distances(queries, four, tiles, tile), (tile - start) * TILE
                a |= _mark(four[0], at, distances[0], tile, members, bars, found) << at
                b |= _mark(four[1], at + STRIDE, distances[1], tile, members, bars, found) << at
                c |= _mark(four[2], at + 2 * STRIDE, distances[2], tile, members, bars, found) << at
                d |= _mark(four[3], at + 3 * STRIDE, distances[3], tile, members, bars, found) << at
            if a | b | c | d:
                _insert_marked(four, (a, b, c, d), found)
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
    tiles, members, leaf_tiles, centres, children, plane_scales, max_depth = tree
    positions, groups, window, own_slots = bars
    indices, distances, out_rows = out
    k, width, most, work = indices.shape[1], points.shape[1], 0, 0
    for batch in range(len(batches) - 1):
        most = max(most, batches[batch + 1] - batches[batch])
    columns = (k + TILE - 1) // TILE * TILE
    best, best_ids = np.empty((most, columns), np.float32), np.empty((most, columns), np.int32)
    queries, scratch = np.empty((most + 1, width), np.float32), np.empty((4, TILE), np.float32)
    own, chosen = np.empty((most, 3), np.int32), np.empty(most + 1, np.int32)
    entry_bounds = np.empty(most, np.float32)
    # The stack of a depth-first walk: each level's queries, and their bounds for each child.
    active, bounds = np.empty((max_depth, most), np.int32), np.empty((max_depth, most, TILE), np.float32)
    entrants = np.empty((max_depth, most // SPAN + 1, TILE), np.int64)
    level_node, level_count = np.empty(max_depth, np.int64), np.empty(max_depth, np.int64)
    pending, pivot_distances = np.empty(max_depth, np.int64), np.empty((max_depth, TILE), np.float32)
    kth, measured, names = np.empty(most, np.float32), np.empty(4 * STRIDE, np.float32), np.empty(4 * STRIDE, np.int32)
    for slot in range(4):
        measured[slot * STRIDE + SPAN] = np.inf
    found, zero, nobody = (best, best_ids, kth, k, measured, names), splat_wide(0, best), splat_wide(0, entrants)
    own_bars = positions, groups, window, own
    shrink = np.float32(reach * reach)

    for batch in range(len(batches) - 1):
        start, size = batches[batch], batches[batch + 1] - batches[batch]
        for query in range(size):
            row = np.uint64(rows[start + query])
            _prefetch_row(points, rows[min(start + query + 6, len(rows) - 1)])
            own[query, 0] = members[own_slots[start + query]] if len(own_slots) else -1
            if window >= 0:
                own[query, 0], position = groups[own_slots[start + query]], positions[own_slots[start + query]]
                own[query, 1], own[query, 2] = max(position - window, 0), min(position + window, 2**31 - 1)
            for feature in range(width):
                queries[query, feature] = points[row, feature]
            for column in range(0, columns, TILE):
                store(best, query * columns + column, splat_wide(np.inf, best))
                store(best_ids, query * columns + column, splat_wide(-1, best_ids))
            kth[query] = np.inf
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
                for word in range((level_count[depth] + SPAN - 1) // SPAN):
                    marks = entrants[depth, word, lane]
                    while marks:
                        place = np.uint64(word * SPAN + lowest_bit(marks))
                        marks &= marks - 1
                        entrant, bound = np.uint64(active[depth, place]), bounds[depth, place, lane]
                        chosen[np.uint64(count)], entry_bounds[np.uint64(count)] = entrant, bound
                        count += (bound < shrink * kth[entrant]) & (homes[np.uint64(start) + entrant] != -1 - cell)
            if cell < 0:
                work += _scan_leaf(queries, chosen, count, -1 - cell, tree, own_bars, found)
            elif count:
                depth += 1
                level_node[depth], level_count[depth], pending[depth], chosen[count] = cell, count, 0, size
                work += count * TILE
                entering = nobody
                for slot in range(count + 1):
                    if slot % 4 == 0:
                        _tile_distances(queries, chosen, slot, count + 1, centres, cell, scratch)
                    if slot == count:
                        for lane in range(TILE):
                            pivot_distances[depth, lane] = scratch[slot % 4, lane] if children[cell, lane] >= 0 else -1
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
                    limit, bit = splat_wide(shrink * kth[query], best), splat_like(1 << slot % SPAN, nobody)
                    pending[depth] |= less_bits(plane, limit)
                    entering = entering if slot % SPAN else nobody
                    entering = where_less(plane, limit, bitwise_or(entering, bit), entering)
                    store(entrants, (depth * entrants.shape[1] + slot // SPAN) * TILE, entering)

        for query in range(size):
            row = out_rows[start + query]
            for column in range(k):
                indices[row, column] = best_ids[query, column]
                distances[row, column] = np.sqrt(best[query, column])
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
