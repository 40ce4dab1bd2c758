"""Placing samples that did not shape the fit: new ones, and those that selection left out."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.engine.view import View
from sparse_ad.inputs.rows import is_read_only_file
from sparse_ad.neighbors import Graph, Index
from sparse_ad.neighbors.focus.units import WIDTH
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.operators import ExtensionTerms
from sparse_ad.runtime import Runtime

BLOCK_ROWS = 2**15
WHOLE_VALUES = 2**22


class FirstSteps(NamedTuple):
    """How samples enter the core's graph."""

    steps: list[sparse.csr_array]  # each view's first step; an empty row where the sample lacks the view
    matches: sparse.csr_array  # to the core samples that it equals in all its views, if any

    @classmethod
    def gather(cls, parts: Iterable["FirstSteps"], n: int, core: Core) -> "FirstSteps":
        """Join the first steps of ``n`` samples as they come, in the runtime's memory."""
        runtime, matches, done = core.operator.runtime, [], 0
        rooms = [n * max(2, kernel.n_neighbors) for kernel in core.kernels]
        kind = np.int32 if max(rooms) < 2**31 else np.int64
        lists = [(runtime.empty(room, np.float32), runtime.empty(room, kind), np.zeros(n + 1, kind)) for room in rooms]
        for part in parts:
            for step, (data, indices, indptr) in zip(part.steps, lists, strict=True):
                span = slice(indptr[done], indptr[done] + step.nnz)
                data[span], indices[span] = step.data, step.indices
                indptr[done : done + len(step.indptr)] = step.indptr.astype(kind) + span.start
            matches.append(part.matches)
            done += part.matches.shape[0]
        steps = [sparse.csr_array(arrays, (n, len(core.rows))) for arrays in lists]
        return cls(steps, sparse.vstack(matches, format="csr"))

    def take(self, rows: Array) -> "FirstSteps":
        return FirstSteps([step[rows] for step in self.steps], self.matches[rows])

    @classmethod
    def none(cls, n_views: int, n_core: int) -> "FirstSteps":
        nothing = sparse.csr_array((0, n_core), dtype=np.float32)
        return cls([nothing] * n_views, nothing)

    def place(self, extension_terms: ExtensionTerms, coordinates: Array) -> Array:
        """Nyström's extension: the last step of the eigenvalue equation, taken from outside."""
        total, shares = np.zeros((2, self.matches.shape[0], coordinates.shape[1]))
        for step, (share, field) in zip(self.steps, extension_terms, strict=True):
            total += share * (step @ field).astype(np.float64)
            shares += share * (np.diff(step.indptr) > 0)[:, None]
        total /= np.maximum(shares, 1e-300)
        matched = np.diff(self.matches.indptr) > 0
        total[matched] = (self.matches @ coordinates)[matched]
        return total

    def spread(self, rows: Array) -> sparse.csr_array:
        """The distribution over core samples that stands in for each of ``rows``."""
        matches = self.matches[rows]
        unmatched = sparse.diags_array(np.diff(matches.indptr) == 0, dtype=np.float64)
        return normalized_rows(matches + unmatched @ sum(step[rows] for step in self.steps))


def normalized_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    sums = matrix.sum(axis=1)
    return sparse.csr_array(sparse.diags_array(1 / np.where(sums > 0, sums, 1)) @ matrix)


def _matches(graphs: list[Graph], n_core: int) -> sparse.csr_array:
    """Core samples at distance zero in every view that can tell: one whose list is all ties cannot."""
    n = len(graphs[0].indices)
    votes, voters = sparse.csr_array((n, n_core), dtype=np.float32), np.zeros(n)
    for graph in graphs:
        can_tell = (graph.indices[:, 0] >= 0) & (graph.distances[:, -1] > 0)
        rows, ranks = np.nonzero((graph.distances == 0) & can_tell[:, None])
        votes += sparse.csr_array((np.ones(len(rows), np.float32), (rows, graph.indices[rows, ranks])), votes.shape)
        voters += can_tell
    votes.data = (votes.data == np.repeat(voters, np.diff(votes.indptr))).astype(np.float32)
    votes.eliminate_zeros()
    return normalized_rows(votes).astype(np.float32)


def whole_bytes(n: int, width: int) -> int:
    """What a model spends on keeping all of a view, so that sources too weak for its metric can still be found."""
    return 4 * n * width if width > 2 * WIDTH and n * width <= WHOLE_VALUES else 0


@dataclass
class FittedView:
    """One view of the core samples, for others to find their neighbours in."""

    geometry: Geometry
    n_features: int
    rows: Array
    seed: int
    runtime: Runtime
    data: Any = None  # the user's array, until ``points`` are first needed
    seen: Array | None = None  # the positions in ``rows`` of the samples that have this view, if some lack it
    whole: Array | None = None  # the points without the learned metric, if that drops much and they take little room

    @classmethod
    def of(cls, view: View, rows: Array, seed: int, runtime: Runtime, keeps_whole: bool = False) -> "FittedView":
        geometry, width, whole = view.geometry, view.data.shape[1], None
        seen = None if (present := view.present[rows]).all() else np.flatnonzero(present)
        if keeps_whole and geometry.projection and not geometry.stays_sparse and whole_bytes(len(rows), width):
            whole = geometry.unlearned().points(view.data, rows, runtime, copy=True)
        return cls(geometry, width, rows, seed, runtime, view.data, seen, whole)

    @cached_property
    def points(self) -> Any:
        data, self.data = self.data, None
        if self.geometry.metric == "precomputed":
            return np.empty((0, self.n_features), np.float32)
        return self.geometry.points(data, self.rows, self.runtime, copy=True)

    def dense_points(self, samples: Array) -> Array | None:
        """Those of some core samples; None if the view's points are sparse, or if it has none."""
        if not self.geometry.has_dense_points:
            return None
        if self.data is None:
            out = self.runtime.empty((len(samples), self.points.shape[1]), np.float32, written_once=True)
            return np.take(self.points, samples, axis=0, out=out, mode="clip")
        return self.geometry.points(self.data, self.rows[samples], self.runtime)

    def copy_points(self) -> None:
        """Stop depending on the user's array, which may be changed after the fit."""
        if not is_read_only_file(self.data) or self.geometry.metric == "precomputed":
            _ = self.points

    @cached_property
    def index(self) -> Index:
        if self.seen is None:
            return self.geometry.index(self.points, self.rows, self.seed, self.runtime)
        points = self.points[self.seen] if self.points.shape[0] else self.points
        return self.geometry.index(points, self.rows[self.seen], self.seed, self.runtime)

    def neighbors(self, data: Any, rows: Array, present: Array, k: int) -> Graph:
        """Of ``data[rows]``; where a row is not ``present``, it has none."""
        graph = Graph(np.full((len(rows), k), -1, np.int32), np.full((len(rows), k), np.inf, np.float32))
        if present.any():
            points = self.geometry.points(data, rows[present], self.runtime)
            found = self.geometry.in_metric(self.index.query(points, k))
            indices = found.indices if self.seen is None else np.append(self.seen, -1)[found.indices]
            graph.indices[present], graph.distances[present] = indices, found.distances
        return graph


def neighbors_in_core(
    fitted_views: list[FittedView], core: Core, views: list[Any], present: list[Array], rows: Array
) -> list[Graph]:
    """For these ``rows`` of ``views``; ``present`` marks, for each view, the rows that have it."""
    return [
        fitted.neighbors(data, rows, has_view[rows], max(2, kernel.n_neighbors))
        for fitted, kernel, data, has_view in zip(fitted_views, core.kernels, views, present, strict=True)
    ]


def step_into_core(graphs: list[Graph], core: Core) -> FirstSteps:
    steps = [kernel.first_step(graph) for kernel, graph in zip(core.kernels, graphs, strict=True)]
    return FirstSteps(steps, _matches(graphs, len(core.rows)))


def row_blocks(rows: Array) -> list[Array]:
    return [rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS)]
