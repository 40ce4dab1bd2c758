"""The compiled search: batches of queries walk a k-means tree together, depth first."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.neighbors._leaf_scan import SPAN, STRIDE, Batch, scan_leaf
from sparse_ad.neighbors._tiles import TILE, nearest_lane, prefetch_row, tile_distances
from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import (
    bitwise_or,
    less_bits,
    load_wide,
    lowest_bit,
    multiply_add,
    splat_wide,
    store,
    subtract,
    where_less,
)


class Stack(NamedTuple):
    """The queries that enter the next cell, and then for each depth the node that is open there."""

    chosen: Array
    entry_bounds: Array  # the least squared distance from each to that cell
    scratch: Array
    nodes: Array
    counts: Array
    queries: Array  # (depth, n): those in the node
    bounds: Array  # (depth, n, 16): from each of them to each child
    entrants: Array  # (depth, n / 64, 16): for each child, a bit for each query that may enter it
    pending: Array  # a bit for each child that is still to be visited
    ranks: Array  # (depth, 16): from the batch's pivot to each child; the nearest goes first


@helper
def _start_batch(points: Array, rows: Array, own_slots: Array, members: Array, bars: tuple, batch: Batch) -> None:
    (positions, groups, window), columns = bars, batch.best.shape[1]
    for query in range(len(rows)):
        prefetch_row(points, rows[min(query + 6, len(rows) - 1)])
        for feature in range(points.shape[1]):
            batch.points[query, feature] = points[np.uint64(rows[query]), feature]
        if window < 0:
            batch.bars[query, 0] = members[own_slots[query]] if len(own_slots) else -1
        else:
            batch.bars[query, 0], position = groups[own_slots[query]], positions[own_slots[query]]
            batch.bars[query, 1], batch.bars[query, 2] = max(position - window, 0), min(position + window, 2**31 - 1)
        for place in range(query * columns, (query + 1) * columns, TILE):
            store(batch.best, place, splat_wide(np.inf, batch.best))
            store(batch.ids, place, splat_wide(-1, batch.ids))
        batch.kth[query] = np.inf


@helper
def _open_node(
    node: int, count: int, pivot: int, depth: int, tree: tuple, reach: float, batch: Batch, stack: Stack
) -> None:
    """Bound the distance from each of the chosen queries to each of the node's children."""
    centres, plane_scales = tree[3], tree[5]
    chosen, scratch, shrink = stack.chosen, stack.scratch, np.float32(reach * reach)
    zero, pending = splat_wide(0, scratch), 0
    entering = nobody = splat_wide(0, stack.entrants)
    chosen[count] = pivot
    for slot in range(count + 1):
        if slot % 4 == 0:
            tile_distances(batch.points, chosen, slot, count + 1, centres, node, scratch)
        if slot == count:
            break
        stack.queries[depth, slot] = query = chosen[slot]
        nearest = nearest_lane(scratch, slot % 4)
        least, entry = splat_wide(scratch[slot % 4, nearest], scratch), splat_wide(stack.entry_bounds[slot], scratch)
        # Distance to the plane midway between the nearest centre and each other one.
        excess = subtract(load_wide(scratch, slot % 4 * TILE), least)
        plane = multiply_add(excess, load_wide(plane_scales, (node * TILE + nearest) * TILE), zero)
        # The larger of this and the parent's bound is safe; their sum, as at right angles, is sharper.
        plane = multiply_add(plane, plane, entry if reach < 1 else zero)
        plane = where_less(plane, entry, entry, plane)
        store(stack.bounds, (depth * stack.bounds.shape[1] + slot) * TILE, plane)
        limit, bit = splat_wide(shrink * batch.kth[query], scratch), splat_wide(1 << slot % SPAN, stack.entrants)
        pending |= less_bits(plane, limit)
        entering = entering if slot % SPAN else nobody
        entering = where_less(plane, limit, bitwise_or(entering, bit), entering)
        store(stack.entrants, (depth * stack.entrants.shape[1] + slot // SPAN) * TILE, entering)
    stack.nodes[depth], stack.counts[depth], stack.pending[depth] = node, count, pending
    store(stack.ranks, depth * TILE, load_wide(scratch, count % 4 * TILE))


@helper
def _next_child(depth: int, homes: Array, children: Array, reach: float, kth: Array, stack: Stack) -> tuple[int, int]:
    """A cell under the open node, and how many queries are chosen for it."""
    pending, count, shrink = stack.pending[depth], 0, np.float32(reach * reach)
    lane = lowest_bit(pending)
    for other in range(lane + 1, TILE):
        if pending >> other & 1 and stack.ranks[depth, other] < stack.ranks[depth, lane]:
            lane = other
    stack.pending[depth] ^= 1 << lane
    cell = children[stack.nodes[depth], lane]
    for word in range((stack.counts[depth] + SPAN - 1) // SPAN):
        marks = stack.entrants[depth, word, lane]
        while marks:
            slot = np.uint64(word * SPAN + lowest_bit(marks))
            marks &= marks - 1
            query, bound = np.uint64(stack.queries[depth, slot]), stack.bounds[depth, slot, lane]
            stack.chosen[np.uint64(count)], stack.entry_bounds[np.uint64(count)] = query, bound
            count += (bound < shrink * kth[query]) & (homes[query] != -1 - cell)
    return cell, count


@helper
def _search_batch(homes: Array, tree: tuple, bars: tuple, reach: float, batch: Batch, stack: Stack) -> int:
    tiles, leaf_tiles, children = tree[0], tree[2], tree[4]
    size, at_home, depth, work = len(homes), 0, -1, 0
    for feature in range(tiles.shape[1]):
        batch.points[size, feature] = tiles[leaf_tiles[homes[0]], feature, 0]
    while True:
        if at_home < size:  # first each query's own leaf, then the tree
            cell, count = -1 - homes[at_home], 0
            while at_home < size and homes[at_home] == -1 - cell:
                stack.chosen[count] = at_home
                count, at_home = count + 1, at_home + 1
        elif depth < 0:
            cell, count = 0, size
            for query in range(size):
                stack.chosen[query], stack.entry_bounds[query] = query, 0
        else:
            while depth >= 0 and not stack.pending[depth]:
                depth -= 1
            if depth < 0:
                return work
            cell, count = _next_child(depth, homes, children, reach, batch.kth, stack)
        if cell < 0:
            work += scan_leaf(stack.chosen, count, -1 - cell, tree, bars, batch)
        elif count:
            depth, work = depth + 1, work + count * TILE
            _open_node(cell, count, size, depth, tree, reach, batch, stack)


@kernel
def search(queries: tuple, batches: Array, tree: tuple, bars: tuple, reach: float, out: tuple) -> int:
    """Find the neighbours of ``points[rows]``, batch by batch; returns the number of pairs compared.

    ``queries`` holds points, rows, each row's home leaf, and its own slot if it is in the tree. ``bars`` is in the
    order of the slots. ``out`` holds indices, distances, and the row of them that each query fills.

    A query enters a cell if the planes that bound it are nearer than ``reach`` times its current k-th
    distance, so ``reach=1`` is exact. Cells are taken in order of distance from the first point of the
    batch's first home leaf: in batches of one home, no result depends on the other queries.
    """
    (points, rows, homes, own_slots), (indices, distances, out_rows) = queries, out
    k, depth, n, work = indices.shape[1], tree[6], 0, 0
    for which in range(len(batches) - 1):
        n = max(n, batches[which + 1] - batches[which])
    columns = (k + TILE - 1) // TILE * TILE
    batch = Batch(
        points=np.empty((n + 1, points.shape[1]), np.float32),
        bars=np.empty((n, 3), np.int32),
        best=np.empty((n, columns), np.float32),
        ids=np.empty((n, columns), np.int32),
        kth=np.empty(n, np.float32),
        k=k,
        measured=np.empty(4 * STRIDE, np.float32),
        names=np.empty(4 * STRIDE, np.int32),
    )
    stack = Stack(
        chosen=np.empty(n + 1, np.int32),
        entry_bounds=np.empty(n, np.float32),
        scratch=np.empty((4, TILE), np.float32),
        nodes=np.empty(depth, np.int32),
        counts=np.empty(depth, np.int32),
        queries=np.empty((depth, n), np.int32),
        bounds=np.empty((depth, n, TILE), np.float32),
        entrants=np.empty((depth, n // SPAN + 1, TILE), np.int64),
        pending=np.empty(depth, np.int32),
        ranks=np.empty((depth, TILE), np.float32),
    )
    for slot in range(4):
        batch.measured[slot * STRIDE + SPAN] = np.inf
    for which in range(len(batches) - 1):
        start, stop = batches[which], batches[which + 1]
        _start_batch(points, rows[start:stop], own_slots[start:stop], tree[1], bars, batch)
        work += _search_batch(homes[start:stop], tree, bars, reach, batch, stack)
        for query in range(stop - start):
            row = out_rows[start + query]
            for column in range(k):
                indices[row, column] = batch.ids[query, column]
                distances[row, column] = np.sqrt(batch.best[query, column])
    return work
