"""Gaussian affinities on a neighbour graph, for fitted samples and for new ones."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.kernel.walk import BLOCK_ROWS, Walk, empty_edges
from sparse_ad.neighbors import Graph
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import prefetch

# Weights stop falling at exp(-50), so that a far sample keeps a row to normalise.
LARGEST_EXPONENT = 50.0


@kernel
def _find_one_way_edges(indices: Array, weights: Array, rows: Array, reconcile: bool, one_way: Array) -> None:
    """Mark the neighbours that do not list the row in return; ``reconcile`` gives the rest their larger weight."""
    k = indices.shape[1]
    for visit in range(len(rows)):
        row, ahead = rows[visit], rows[min(visit + 8, len(rows) - 1)] * k
        prefetch(indices, ahead)
        prefetch(indices, ahead + k - 1)
        if reconcile:  # such graphs come in no useful order, so each neighbour is a cache miss
            for slot in range(k):
                ahead = indices[rows[min(visit + 2, len(rows) - 1)], slot] * k
                for line in (0, k - 1):
                    prefetch(indices, ahead + line)
                    prefetch(weights, ahead + line)
        for slot in range(k):
            other, listed = indices[row, slot], 0
            if other >= 0:
                for back in range(k):
                    listed += (back + 1) * (indices[np.uint64(other), back] == row)
            one_way[visit, slot] = (other >= 0) & (listed == 0)
            if reconcile and listed:
                weights[row, slot] = max(weights[row, slot], weights[other, listed - 1])


@kernel
def _count_edges(indices: Array, rows: Array, one_way: Array, counts: Array) -> None:
    for visit in range(len(rows)):
        row = rows[visit]
        prefetch(indices, rows[min(visit + 8, len(rows) - 1)] * indices.shape[1])
        for slot in range(indices.shape[1]):
            counts[row] += indices[row, slot] >= 0
            if one_way[visit, slot]:
                counts[indices[row, slot]] += 1


@kernel
def _fill_edges(
    indices: Array, weights: Array, rows: Array, one_way: Array, scattered: bool, cursor: Array, csr: tuple
) -> None:
    _, columns, values = csr
    k = indices.shape[1]
    for visit in range(len(rows)):
        row, ahead = rows[visit], rows[min(visit + 8, len(rows) - 1)]
        prefetch(cursor, np.int64(rows[min(visit + 16, len(rows) - 1)]))
        for line in (0, k - 1):
            prefetch(indices, ahead * k + line)
            prefetch(weights, ahead * k + line)
            prefetch(columns, cursor[ahead] + line)
            prefetch(values, cursor[ahead] + line)
        for slot in range(k if scattered else 0):
            far, near = min(visit + 6, len(rows) - 1), min(visit + 3, len(rows) - 1)
            prefetch(cursor, indices[rows[far], slot] * one_way[far, slot])
            place = cursor[indices[rows[near], slot] * one_way[near, slot]]
            prefetch(columns, place)
            prefetch(values, place)
        for slot in range(k):
            other = indices[row, slot]
            if other >= 0:
                columns[cursor[row]], values[cursor[row]] = other, weights[row, slot]
                cursor[row] += 1
                if one_way[visit, slot]:
                    columns[cursor[other]], values[cursor[other]] = row, weights[row, slot]
                    cursor[other] += 1


def _symmetric_walk(graph: Graph, weights: Array, runtime: Runtime) -> Walk:
    """An edge exists where either end lists the other."""
    indices, n = graph.indices, len(weights)
    # Only our own tree supplies a locality, and only its distances are sure to be symmetric.
    is_foreign = graph.locality is None
    rows = np.arange(n, dtype=np.int32) if graph.locality is None else graph.locality
    one_way = runtime.empty(indices.shape, np.bool_)
    runtime.blocks(
        lambda part: _find_one_way_edges(indices, weights, rows[part], is_foreign, one_way[part]), n, BLOCK_ROWS
    )
    indptr = np.zeros(n + 1, np.int64)
    _count_edges(indices, rows, one_way, indptr[1:])
    np.cumsum(indptr, out=indptr)
    csr = (indptr, *empty_edges(indptr[-1], runtime))
    _fill_edges(indices, weights, rows, one_way, is_foreign, indptr[:-1].copy(), csr)
    return Walk.from_csr(csr, runtime)


def _local_scales(distances: Array, rank: int) -> Array:
    """The ``rank``-th positive distance of each row, or its last; NaN where it has none."""
    scales = distances[:, min(rank, distances.shape[1]) - 1].copy()
    odd = np.flatnonzero((distances[:, 0] == 0) | np.isinf(scales))
    rows = distances[odd]
    ties, listed = (rows == 0).sum(axis=1), np.isfinite(rows).sum(axis=1)
    scales[odd] = np.where(listed > ties, rows[np.arange(len(odd)), np.minimum(ties + rank, listed) - 1], np.nan)
    return scales


def _no_bias(n: int) -> Array:
    return np.broadcast_to(np.float32(1), n)


@dataclass
class Kernel:
    """Eq. (81). With ``rank=0`` every scale is ``typical_scale``, which is eq. (21)."""

    n_neighbors: int
    rank: int  # sqrt(eps_i) is the distance to this neighbour
    typical_scale: float  # also the scale of a sample whose neighbours are all its copies
    scales: Array  # sqrt(eps_i) of each fitted sample
    bias: Array  # each fitted sample's density correction, q^-alpha

    @classmethod
    def fit(cls, graph: Graph, rank: int, epsilon: float | None) -> "Kernel":
        n, k = graph.indices.shape
        if epsilon is not None:
            return cls(k, 0, epsilon**0.5, np.full(n, epsilon**0.5, np.float32), _no_bias(n))
        scales = _local_scales(graph.distances, rank)
        known = scales[~np.isnan(scales)]
        typical = float(np.median(known[some_rows(len(known), 2**14)])) if len(known) else 1.0
        return cls(k, rank, typical, np.nan_to_num(scales, nan=typical), _no_bias(n))

    def take(self, rows: Array) -> "Kernel":
        return replace(
            self, scales=self.scales[rows], bias=self.bias[rows] if self.bias.strides[0] else _no_bias(len(rows))
        )

    def _affinities(self, indices: Array, distances: Array, scales: Array) -> Array:
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            exponent = distances * distances
            exponent /= scales[:, None] * self.scales[indices]
        exponent[distances == 0] = 0
        return np.exp(np.negative(np.fmin(exponent, LARGEST_EXPONENT, out=exponent), out=exponent), out=exponent)

    def walk(self, graph: Graph, self_loops: bool, alpha: float, runtime: Runtime) -> Walk:
        """The walk on the graph that this kernel was fitted to, whose distances it overwrites."""
        n = len(self.scales)
        if self_loops:
            graph = graph._replace(
                indices=np.column_stack([graph.indices, np.arange(n, dtype=np.int32)]),
                distances=np.column_stack([graph.distances, np.zeros(n, np.float32)]),
            )
        weights = graph.distances

        def weigh(part: slice) -> None:
            weights[part] = self._affinities(graph.indices[part], graph.distances[part], self.scales[part])

        runtime.blocks(weigh, n, max(1, 2**17 // weights.shape[1]))
        walk = _symmetric_walk(graph, weights, runtime)
        if alpha:  # Algorithm 2, steps 2 and 3
            bias = np.where(walk.degree > 0, walk.degree, 1) ** -alpha
            walk.scale_edges(bias, runtime)
            self.bias = bias.astype(np.float32)
        return walk

    def first_step(self, graph: Graph) -> sparse.csr_array:
        """The step from new samples to their fitted neighbours. A sample with none has an empty row."""
        indices, listed = graph.indices, graph.indices >= 0
        scales = _local_scales(graph.distances, self.rank) if self.rank else np.full(len(indices), np.nan, np.float32)
        scales = np.nan_to_num(scales, nan=self.typical_scale)
        weights = self._affinities(indices, graph.distances, scales) * self.bias[indices] * listed
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        indptr = np.r_[0, np.cumsum(listed.sum(axis=1))].astype(np.int32 if listed.size < 2**31 else np.int64)
        return sparse.csr_array((weights[listed], indices[listed], indptr), (len(indices), len(self.scales)))
