"""The coarse level: a small Laplacian that orders the samples, starts the solver and preconditions it."""

from functools import partial

import numpy as np
from numpy import ndarray as Array
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from sparse_ad.kernel.walk import BLOCK_ROWS
from sparse_ad.operators import Operator, views_in_turn
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import LANES, load, multiply_add, splat, store
from sparse_ad.solver.aggregates import aggregate, coarsen, members_by_label, summed_graph

SHIFT = 1e-12  # makes the Laplacian invertible; far below any gap that float64 resolves
NEGLIGIBLE = 1e-8  # a link that carries less than this share of an aggregate's mass joins nothing
STRADDLE = 3.0  # times the usual range of an eigenvector within an aggregate
DENSE_AGGREGATES, DENSE_SHARE = 1500, 0.03  # such a Laplacian fills in, and LAPACK is then ten times as fast
FLOPS_PER_SAMPLE = 20_000  # allowed for the factorisation, as estimated from its envelope


@kernel
def _restrict(x: Array, aggregates: tuple, out: Array, start: int, stop: int) -> None:
    trivial, members, bounds = aggregates
    width = x.shape[1]
    for label in range(start, stop):
        for column in range(0, width, LANES):
            total = splat(0, x)
            for at in range(bounds[label], bounds[label + 1]):
                row = members[at]
                total = multiply_add(splat(trivial[row], x), load(x, row * width + column), total)
            store(out, label * width + column, total)


@kernel
def _add_prolonged(coarse: Array, aggregates: tuple, x: Array, start: int, stop: int) -> None:
    trivial, members, bounds = aggregates
    width = x.shape[1]
    for label in range(start, stop):
        for column in range(0, width, LANES):
            value = load(coarse, label * width + column)
            for at in range(bounds[label], bounds[label + 1]):
                row = members[at]
                place = row * width + column
                store(x, place, multiply_add(splat(trivial[row], x), value, load(x, place)))


def _banded_order(graph: sparse.csr_array) -> tuple[Array, float]:
    """An order that keeps edges short, and the flops of a Cholesky factorisation in that order."""
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    place, edges = np.argsort(order), graph.tocoo()
    reach = np.zeros(len(order), np.int64)
    np.maximum.at(reach, edges.row, place[edges.row] - place[edges.col])
    return order, float(np.sum(reach.astype(float) ** 2))


class CoarseLevel:
    """Aggregates Z and their Laplacian L. Its methods expect the samples to be put in ``order`` first."""

    def __init__(self, operator: Operator) -> None:
        runtime = self.runtime = operator.runtime
        graphs = [operator.walks[view].csr for view in views_in_turn(operator)]
        labels = aggregate(graphs[0], graphs[1 % len(graphs)], runtime)
        graph = self._summed(operator, labels)
        order, flops = _banded_order(graph)
        # A graph that fills in this badly has a high dimension, so a wide gap, and needs less help.
        while flops > self._flops_allowed(len(labels)):
            merged, graph = coarsen(graph, runtime)
            labels, (order, flops) = merged[labels], _banded_order(graph)
        self.order, bounds = members_by_label(np.argsort(order).astype(np.int32)[labels])
        self._factorise(
            graph[order][:, order], operator.trivial[self.order], np.arange(len(labels), dtype="i4"), bounds
        )

    @staticmethod
    def _flops_allowed(n: int) -> float:
        return 1e9 + FLOPS_PER_SAMPLE * n

    def _summed(self, operator: Operator, labels: Array) -> sparse.csr_array:
        views = views_in_turn(operator)
        graphs, factors = [operator.walks[v].csr for v in views], [operator.edge_factors[v] for v in views]
        return summed_graph(graphs, factors, labels, self.runtime)

    def _factorise(self, graph: sparse.csr_array, trivial: Array, members: Array, bounds: Array) -> None:
        self._aggregates = trivial, members, bounds
        self.mass = np.add.reduceat(trivial[members] ** 2, bounds[:-1])
        self.laplacian = sparse.diags_array(graph.sum(axis=1)) - graph
        self._invert(SHIFT)
        self._block_labels = max(1, 4 * BLOCK_ROWS * len(self.mass) // len(members))

    def _invert(self, shift: float) -> None:
        shifted = (self.laplacian + sparse.diags_array(shift * self.mass)).tocsc()
        if len(self.mass) <= DENSE_AGGREGATES and shifted.nnz > DENSE_SHARE * len(self.mass) ** 2:
            factors = linalg.lu_factor(shifted.toarray("F"), overwrite_a=True, check_finite=False)
            self._inverse = partial(linalg.lu_solve, factors, check_finite=False)
        else:
            self._inverse = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve

    def split_straddlers(self, operator: Operator, iterate: Array) -> bool:
        """Cut the aggregates across which the iterate jumps: they hide a bottleneck from the coarse level."""
        trivial, members, bounds = self._aggregates
        sizes, starts = np.diff(bounds), bounds[:-1]
        labels, count = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), len(sizes)
        for column in iterate.T[: 4 * LANES]:
            values = column[members] / trivial[members]
            high, low = np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts)
            straddles = high - low > STRADDLE * max(np.average(high - low, weights=sizes), 1e-6 * np.ptp(values))
            moved = np.flatnonzero(values > np.repeat(np.where(straddles, (high + low) / 2, np.inf), sizes))
            parents, parts = np.unique(labels[moved], return_inverse=True)
            labels[moved], count = count + parts, count + len(parents)
        if count == len(sizes):
            return False
        by_sample = np.empty_like(labels)
        by_sample[members] = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        graph = self._summed(operator, by_sample)
        if _banded_order(graph)[1] > 2 * self._flops_allowed(len(labels)):
            return False
        self._factorise(graph, trivial, *members_by_label(by_sample))
        return True

    def components(self) -> Array:
        """For each sample, its connected component of the joint graph."""
        edges = self.laplacian.tocoo()
        real = -edges.data > NEGLIGIBLE * np.minimum(self.mass[edges.row], self.mass[edges.col])
        graph = sparse.csr_array((edges.data[real], (edges.row[real], edges.col[real])), edges.shape)
        pieces, sizes = connected_components(graph, directed=False)[1], np.diff(self._aggregates[2])
        return np.repeat(pieces, sizes)

    def _solve(self, right: Array) -> Array:
        """``L⁺ right``, free of the trivial vector."""
        right = right - np.outer(self.mass, right.sum(axis=0) / self.mass.sum())
        solution = self._inverse(right)
        return solution - self.mass @ solution / self.mass.sum()

    def slow_modes(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Rough lowest eigenpairs of L, by block inverse iteration, which misses no repeated eigenvalue."""
        root = np.sqrt(self.mass)[:, None]
        basis = rng.standard_normal((len(root), min(count, len(root) - 1)))
        for _ in range(4):
            basis = linalg.qr(np.c_[root, root * self._solve(root * basis)], mode="economic")[0][:, 1:]
        modes = basis / root
        gaps, rotation = np.linalg.eigh(modes.T @ (self.laplacian @ modes))
        if len(gaps) and gaps[0] < 1e-3 * gaps[-1]:
            # The block holds these modes already; magnifying them further would drown the others in rounding.
            self._invert(SHIFT + 0.01 * gaps[-1])
        return gaps, modes @ rotation

    def add_prolonged(self, coarse: Array, x: Array) -> None:
        """``x += Z coarse``"""
        coarse = np.ascontiguousarray(coarse, x.dtype)
        self.runtime.blocks(
            lambda part: _add_prolonged(coarse, self._aggregates, x, part.start, part.stop),
            len(coarse),
            self._block_labels,
        )

    def precondition(self, residuals: Array, gain: float) -> Array:
        """Add ``gain Z L⁺ Z' r`` to each column r, and return its product with r."""
        sums = np.empty((len(self.mass), residuals.shape[1]), residuals.dtype)
        self.runtime.blocks(
            lambda part: _restrict(residuals, self._aggregates, sums, part.start, part.stop),
            len(sums),
            self._block_labels,
        )
        correction = gain * self._solve(sums.astype(np.float64))
        self.add_prolonged(correction, residuals)
        return np.abs(np.einsum("ij,ij->j", sums, correction))
