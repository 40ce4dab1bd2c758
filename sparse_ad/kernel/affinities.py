"""Gaussian affinities on a neighbour graph, for fitted samples and for new ones."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.kernel.symmetry import symmetric_walk
from sparse_ad.kernel.walk import Walk
from sparse_ad.neighbors import Graph
from sparse_ad.runtime import Runtime

# Weights stop falling at exp(-50), so that a far sample keeps a row to normalise.
LARGEST_EXPONENT = 50.0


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
        walk = symmetric_walk(graph, weights, runtime)
        if alpha:  # Algorithm 2, steps 2 and 3
            bias = np.where(walk.degree > 0, walk.degree, 1) ** -alpha
            walk.scale_edges(bias, runtime)
            self.bias = bias.astype(np.float32)
        return walk

    def novelty(self, graph: Graph) -> Array:
        """Each new sample's distance to the nearest fitted one, over its neighbours' mean scale; 0 if it has none."""
        listed = graph.indices >= 0
        scales = (self.scales[graph.indices] * listed).sum(axis=1, dtype=np.float64) / np.maximum(listed.sum(axis=1), 1)
        return np.divide(graph.distances[:, 0], scales, out=np.zeros(len(scales)), where=listed[:, 0])

    def first_step(self, graph: Graph) -> sparse.csr_array:
        """The step from new samples to their fitted neighbours. A sample with none has an empty row."""
        indices, listed = graph.indices, graph.indices >= 0
        scales = _local_scales(graph.distances, self.rank) if self.rank else np.full(len(indices), np.nan, np.float32)
        scales = np.nan_to_num(scales, nan=self.typical_scale)
        weights = self._affinities(indices, graph.distances, scales) * self.bias[indices] * listed
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        indptr = np.r_[0, np.cumsum(listed.sum(axis=1))].astype(np.int32 if listed.size < 2**31 else np.int64)
        return sparse.csr_array((weights[listed], indices[listed], indptr), (len(indices), len(self.scales)))
