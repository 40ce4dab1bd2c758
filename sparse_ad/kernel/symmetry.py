"""From lists of neighbours to a symmetric matrix, on all threads and without locks.

An edge that only one end lists is mailed to the block of rows that holds its other end. Each block then
builds its own rows of the matrix.
"""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel.walk import BLOCK_ROWS, Walk, empty_edges
from sparse_ad.neighbors import Graph
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import WIDE, equal_bits, load_wide, lowest_bit, prefetch, splat_wide

LEAST_BLOCK_BITS, MOST_BLOCKS_BITS = 13, 9  # there is a count for each pair of blocks


@helper
def _slot_of(name: int, indices: Array, row: int) -> int:
    """Where ``indices[row]`` lists ``name``; its length or more if it does not."""
    k = indices.shape[1]
    if k <= WIDE and row * k + WIDE <= indices.size:
        return lowest_bit(equal_bits(load_wide(indices, row * k), splat_wide(name, indices)) | 1 << WIDE)
    slot = k
    for each in range(k):
        slot = each if indices[row, each] == name else slot
    return slot


@kernel
def _find_one_way_edges(indices: Array, weights: Array, rows: Array, reconcile: bool, one_way: Array) -> None:
    """Mark the neighbours that do not list the row in return; ``reconcile`` gives the rest their larger weight."""
    k = indices.shape[1]
    for visit in range(len(rows)):
        row, ahead = rows[visit], rows[min(visit + 8, len(rows) - 1)] * k
        prefetch(indices, ahead)
        prefetch(indices, ahead + k - 1)
        prefetch(one_way, ahead)
        if reconcile:  # such graphs come in no useful order, so each neighbour is a cache miss
            for slot in range(k):
                ahead = indices[rows[min(visit + 2, len(rows) - 1)], slot] * k
                for line in (0, k - 1):
                    prefetch(indices, ahead + line)
                    prefetch(weights, ahead + line)
        for slot in range(k):
            other = indices[np.uint32(row), slot]
            back = _slot_of(row, indices, other) if other >= 0 else k
            one_way[np.uint32(row), slot] = (other >= 0) & (back >= k)
            if reconcile and back < k:
                weights[row, slot] = max(weights[row, slot], weights[other, back])


@kernel
def _send(lists: tuple, bits: int, cursor: Array, mail: tuple, fill: bool, start: int, stop: int) -> None:
    """Count or write the one-way edges of some rows; ``cursor`` has a place for each receiving block."""
    indices, weights, one_way = lists
    receivers, senders, values = mail
    slots = np.empty(indices.shape[1], np.uint32)
    for row in range(np.uint64(start), np.uint64(stop)):
        count = np.uint64(0)
        for slot in range(indices.shape[1]):  # a branch here would be mispredicted time and again
            slots[count] = slot
            count += np.uint64(one_way[row, slot])
        for at in range(count):
            other = np.uint32(indices[row, slots[at]])
            place = np.uint64(cursor[np.uint32(other >> bits)])
            cursor[np.uint32(other >> bits)] = place + np.uint64(1)
            if fill:
                receivers[place], senders[place], values[place] = other, row, weights[row, slots[at]]


@kernel
def _count_edges(indices: Array, receivers: Array, counts: Array, start: int, stop: int) -> None:
    for row in range(start, stop):
        count = 0
        for slot in range(indices.shape[1]):
            count += indices[row, slot] >= 0
        counts[row] = count
    for row in receivers:
        counts[row] += 1


@kernel
def _fill_edges(lists: tuple, mail: tuple, csr: tuple, start: int, stop: int) -> None:
    indices, weights, _ = lists
    receivers, senders, received = mail
    indptr, columns, values = csr
    cursor = np.empty(stop - start, np.uint64)
    for row in range(start, stop):
        place = np.uint64(indptr[row])
        for slot in range(indices.shape[1]):
            if indices[row, slot] >= 0:
                columns[place], values[place] = indices[row, slot], weights[row, slot]
                place += np.uint64(1)
        cursor[row - start] = place
    for at in range(len(receivers)):
        place = cursor[receivers[at] - start]
        columns[place], values[place] = senders[at], received[at]
        cursor[receivers[at] - start] = place + np.uint64(1)


def symmetric_walk(graph: Graph, weights: Array, runtime: Runtime) -> Walk:
    """The walk with an edge wherever either end lists the other."""
    indices, n = np.ascontiguousarray(graph.indices), len(weights)
    # Only our own tree supplies a locality, and only its distances are sure to be symmetric.
    is_foreign = graph.locality is None
    rows = np.arange(n, dtype=np.int32) if graph.locality is None else graph.locality
    lists = indices, weights, (one_way := runtime.empty(indices.shape, np.bool_))
    runtime.blocks(lambda part: _find_one_way_edges(indices, weights, rows[part], is_foreign, one_way), n, BLOCK_ROWS)

    bits = max(LEAST_BLOCK_BITS, n.bit_length() - MOST_BLOCKS_BITS)
    places = np.zeros((((n - 1) >> bits) + 1,) * 2, np.int64)  # for each sending block, and each receiving one

    def send(mail: tuple[Array, Array, Array], fill: bool) -> None:
        runtime.blocks(
            lambda part: _send(lists, bits, places[part.start >> bits], mail, fill, part.start, part.stop), n, 2**bits
        )

    def room_for(count: int) -> tuple[Array, Array, Array]:
        return runtime.empty(count, np.int32), runtime.empty(count, np.int32), runtime.empty(count, np.float32)

    send(room_for(0), False)
    mail = room_for(int(places.sum()))
    places[:] = np.cumsum(places.T).reshape(places.shape).T - places
    starts = places[0].copy()
    send(mail, True)

    def inbox(part: slice) -> tuple[Array, ...]:
        return tuple(array[starts[part.start >> bits] : places[-1, part.start >> bits]] for array in mail)

    indptr = np.zeros(n + 1, np.int64)
    runtime.blocks(lambda part: _count_edges(indices, inbox(part)[0], indptr[1:], part.start, part.stop), n, 2**bits)
    np.cumsum(indptr, out=indptr)
    csr = (indptr, *empty_edges(indptr[-1], runtime))
    runtime.blocks(lambda part: _fill_edges(lists, inbox(part), csr, part.start, part.stop), n, 2**bits)
    return Walk.from_csr(csr, runtime)
