"""Aggregates of samples, and the small graph between them.

Hopping through one view and then another makes aggregates narrow in the common variable and wide
in the private ones, so that the slow eigenvectors are nearly constant on each.
"""

import operator
from functools import reduce

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.kernel.walk import Csr
from sparse_ad.neighbors.graph import read_only
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import edges_of, prefetch

STRONG = 0.05  # an edge is followed if it has this share of the heaviest edge at its start
FREE_SHARE = 0.75  # of a seed's neighbours; stricter seeds give fewer, fuller aggregates


@helper
def _heaviest(csr: Csr, row: int) -> np.float32:
    indptr, _, weights = csr
    heaviest = np.float32(0)
    for at in edges_of(indptr, row):
        heaviest = max(heaviest, weights[at])
    return heaviest


@kernel
def _seed(first: Csr, second: Csr, two_hops: bool, seeds: Array, free_share: float, labels: Array, count: int) -> int:
    indptr, indices, weights = first
    for seed in seeds:
        if labels[seed] >= 0:
            continue
        free = 0
        for at in edges_of(indptr, seed):
            free += labels[indices[at]] < 0
        if free < free_share * (indptr[seed + 1] - indptr[seed]):
            continue
        labels[seed], floor = count, STRONG * _heaviest(first, seed)
        for at in edges_of(indptr, seed):
            near = indices[at]
            if weights[at] < floor or 0 <= labels[near] != count:
                continue
            labels[near] = count
            if two_hops:
                far_floor = STRONG * _heaviest(second, near)
                for onward in edges_of(second[0], near):
                    if labels[second[1][onward]] < 0 and second[2][onward] >= far_floor:
                        labels[second[1][onward]] = count
        count += 1
    return count


@kernel
def _join(csr: Csr, labels: Array, joined: Array, start: int, stop: int) -> None:
    """Each free sample joins the aggregate at its heaviest strong edge."""
    indptr, indices, weights = csr
    for row in range(start, stop):
        label = labels[row]
        if label < 0:
            best = STRONG * _heaviest(csr, row)
            for at in edges_of(indptr, row):
                if weights[at] >= best and labels[indices[at]] >= 0:
                    best, label = weights[at], labels[indices[at]]
        joined[row] = label


def aggregate(first: Csr, second: Csr | None, runtime: Runtime, seeds: Array | None = None) -> Array:
    """Label each row with its aggregate: a seed, its neighbours in ``first``, and theirs in ``second``.

    ``seeds`` is the order in which rows are tried.
    """
    labels = np.full(len(first[0]) - 1, -1, np.int32)
    hops = (
        first,
        second or first,
        second is not None,
        np.arange(len(labels), dtype=np.int32) if seeds is None else seeds,
    )
    count = _seed(*hops, FREE_SHARE, labels, 0)

    def joined(csr: Csr, labels: Array) -> Array:
        out = np.empty_like(labels)
        runtime.blocks(lambda part: _join(csr, labels, out, part.start, part.stop), len(labels), 2**16)
        return out

    labels = joined(first, joined(second or first, labels))
    _seed(*hops, 0.0, labels, count)
    return labels


@kernel
def _sum_edges(graphs: tuple, n_graphs: int, labels: Array, members: Array, bounds: Array, count: int) -> tuple:
    """Rows of the sum of one or two graphs, for the aggregates whose members ``bounds`` delimits."""
    room, last = 1, len(members) - 1
    for graph in range(n_graphs):
        indptr = graphs[graph][0]
        for at in range(bounds[0], bounds[-1]):
            room += indptr[members[at] + 1] - indptr[members[at]]
    lengths, columns, sums = np.empty(len(bounds) - 1, np.int64), np.empty(room, np.int32), np.empty(room)
    totals, used = np.empty(count), 0
    for other in range(count):
        totals[other] = -1  # until the row at hand reaches it
    for which in range(len(bounds) - 1):
        first = used
        for graph in range(n_graphs):
            indptr, indices, weights, factor = graphs[graph]
            for member in range(bounds[which], bounds[which + 1]):
                prefetch(indptr, np.int64(members[min(member + 16, last)]))
                prefetch(factor, np.int64(members[min(member + 16, last)]))
                row, ahead = members[member], indptr[members[min(member + 8, last)]]
                for line in (0, 16, 28):
                    prefetch(indices, ahead + line)
                    prefetch(weights, ahead + line)
                scale = factor[row]
                for at in edges_of(indptr, row):
                    label = np.uint32(labels[np.uint32(indices[at])])
                    total, columns[np.uint64(used)] = totals[label], label
                    used += total < 0
                    totals[label] = max(total, 0.0) + weights[at] * scale
        for at in range(first, used):
            sums[at], totals[columns[at]] = totals[columns[at]], -1
        lengths[which] = used - first
    return lengths, columns[:used], sums[:used]


@kernel
def _sort_by_label(labels: Array, cursor: Array, members: Array) -> None:
    for row in range(len(labels)):
        members[cursor[labels[row]]] = row
        cursor[labels[row]] += 1


def members_by_label(labels: Array) -> tuple[Array, Array]:
    """The rows sorted by label, and where each label starts."""
    bounds, members = np.r_[0, np.cumsum(np.bincount(labels))], np.empty(len(labels), np.int32)
    _sort_by_label(labels, bounds[:-1].copy(), members)
    return members, bounds


def summed_flows(graphs: list[Csr], factors: list[Array], labels: Array, runtime: Runtime) -> sparse.csr_array:
    """Weights ``W_ij f_i``, summed over the graphs and over each ordered pair of aggregates."""
    members, bounds = members_by_label(labels)
    count = len(bounds) - 1

    def of_two(weighted: list[tuple]) -> sparse.csr_array:
        pair = weighted[0], weighted[-1]
        parts = runtime.blocks(
            lambda part: _sum_edges(pair, len(weighted), labels, members, bounds[part.start : part.stop + 1], count),
            count,
            max(1, count * 2**14 // len(labels)),
        )
        lengths, columns, sums = map(np.concatenate, zip(*parts, strict=True))
        indptr = np.r_[0, np.cumsum(lengths)].astype(np.int32 if len(sums) < 2**31 else np.int64)
        return sparse.csr_array((sums, columns, indptr), (count, count))

    weighted = [(*map(read_only, csr), read_only(factor)) for csr, factor in zip(graphs, factors, strict=True)]
    return reduce(operator.add, (of_two(weighted[at : at + 2]) for at in range(0, len(weighted), 2)))


def summed_graph(graphs: list[Csr], factors: list[Array], labels: Array, runtime: Runtime) -> sparse.csr_array:
    """Weights ``W_ij (f_i + f_j) / 2``, summed over the graphs and over each pair of different aggregates."""
    graph = summed_flows(graphs, factors, labels, runtime)
    graph = (graph + graph.T) / 2
    return graph - sparse.diags_array(graph.diagonal())


def coarsen(graph: sparse.csr_array, runtime: Runtime) -> tuple[Array, sparse.csr_array]:
    """Merge the nodes of a summed graph with their neighbours."""
    csr = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data.astype(np.float32)
    labels = aggregate(csr, None, runtime)
    return labels, summed_graph([csr], [np.ones(len(labels))], labels, runtime)
