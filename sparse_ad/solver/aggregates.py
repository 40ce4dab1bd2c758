"""Aggregates of samples, and the small graph between them.

Hopping through one view and then another makes aggregates narrow in the common variable and wide
in the private ones, so that the slow eigenvectors are nearly constant on each.
"""

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import prefetch

STRONG = 0.05  # an edge is followed if it has this share of the heaviest edge at its start
FREE_SHARE = 0.75  # of a seed's neighbours; stricter seeds give fewer, fuller aggregates
Csr = tuple[Array, Array, Array]


@helper
def _heaviest(csr: Csr, row: int) -> np.float32:
    indptr, _, weights = csr
    heaviest = np.float32(0)
    for at in range(indptr[row], indptr[row + 1]):
        heaviest = max(heaviest, weights[at])
    return heaviest


@kernel
def _seed(first: Csr, second: Csr, two_hops: bool, seeds: Array, free_share: float, labels: Array, count: int) -> int:
    indptr, indices, weights = first
    for seed in seeds:
        if labels[seed] >= 0:
            continue
        free = 0
        for at in range(indptr[seed], indptr[seed + 1]):
            free += labels[indices[at]] < 0
        if free < free_share * (indptr[seed + 1] - indptr[seed]):
            continue
        labels[seed], floor = count, STRONG * _heaviest(first, seed)
        for at in range(indptr[seed], indptr[seed + 1]):
            near = indices[at]
            if weights[at] < floor or 0 <= labels[near] != count:
                continue
            labels[near] = count
            if two_hops:
                far_floor = STRONG * _heaviest(second, near)
                for onward in range(second[0][near], second[0][near + 1]):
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
            for at in range(indptr[row], indptr[row + 1]):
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
def _sum_edges(csr: Csr, factor: Array, labels: Array, members: Array, bounds: Array, count: int) -> tuple:
    """Rows of the summed graph, for the aggregates whose members ``bounds`` delimits."""
    indptr, indices, weights = csr
    room = 0
    for at in range(bounds[0], bounds[-1]):
        room += indptr[members[at] + 1] - indptr[members[at]]
    lengths, columns, sums = np.empty(len(bounds) - 1, np.int64), np.empty(room, np.int32), np.empty(room)
    slots, used = np.empty(count, np.int64), 0
    for label in range(count):
        slots[label] = -1
    for which in range(len(bounds) - 1):
        first = used
        for member in range(bounds[which], bounds[which + 1]):
            row, ahead = members[member], indptr[members[min(member + 6, len(members) - 1)]]
            for line in (0, 16):
                prefetch(indices, ahead + line)
                prefetch(weights, ahead + line)
            for at in range(indptr[row], indptr[row + 1]):
                label = labels[indices[at]]
                if slots[label] < first:
                    slots[label], columns[used], sums[used] = used, label, 0
                    used += 1
                sums[slots[label]] += weights[at] * factor[row]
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

    def rows(part: slice) -> sparse.csr_array:
        total = sparse.csr_array((part.stop - part.start, count))
        for csr, factor in zip(graphs, factors, strict=True):
            lengths, columns, sums = _sum_edges(csr, factor, labels, members, bounds[part.start : part.stop + 1], count)
            total += sparse.csr_array((sums, columns, np.r_[0, np.cumsum(lengths)]), total.shape)
        return total

    return sparse.vstack(runtime.blocks(rows, count, max(1, count * 2**15 // len(labels))), format="csr")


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
