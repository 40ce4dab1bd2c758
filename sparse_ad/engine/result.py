"""A finished fit: its eigenfunctions, and their values on any row, fitted or new."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FirstSteps, FittedView, neighbors_in_core, row_blocks, step_into_core
from sparse_ad.inputs.rows import present_rows
from sparse_ad.inputs.staging import staged
from sparse_ad.operators import ExtensionTerms, Operator
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.solver import Spectrum, solve


def eigenfunctions(operator: Operator, spectrum: Spectrum) -> Array:
    """``u / u₀`` (Algorithm 2, step 7), with mean square one and the largest entry positive."""
    vectors, trivial = spectrum.vectors, operator.trivial
    functions = operator.runtime.empty(vectors.shape, vectors.dtype)
    np.multiply(vectors, (np.sqrt(len(vectors)) / trivial).astype(vectors.dtype)[:, None], out=functions)
    # Where u₀ all but vanishes the quotient is rounding noise, so the eigenvalue equation supplies it.
    if len(faint := np.flatnonzero(trivial < 1e-3)):
        walk, ((_, undone),) = operator.walks[0], operator.extension_terms(spectrum.values, functions)
        functions[faint] = (walk.affinities()[faint] @ undone) / walk.degree[faint, None]
    functions *= np.array([1 if column.max() >= -column.min() else -1 for column in functions.T], functions.dtype)
    return functions


@dataclass
class Fit:
    """Samples are numbered with those of the core first, and then those placed by extension."""

    core: Core
    views: list[FittedView]
    sample_of_row: Array  # (n,); copies are one sample
    outside: FirstSteps  # of the samples after the core's
    values: Array
    residuals: Array
    functions: Array  # (n_core, len(values))
    disagreement: Array  # (n,)
    seed: int
    eigen_solver: str
    window: int  # rows this close in order were never neighbours
    is_linked: bool = False  # whether the graph was in pieces, and links were added between them
    left_out: dict[str, int] = field(default_factory=dict)  # how many rows are outside the core, for each reason
    explained: list[float | None] = field(default_factory=list)  # the share of each view, if they are compared

    @property
    def runtime(self) -> Runtime:
        return self.core.operator.runtime

    @property
    def excluded(self) -> Array:
        excluded = np.ones(len(self.sample_of_row), bool)
        excluded[self.core.rows] = False
        return excluded

    @property
    def spectrum(self) -> Spectrum:
        trivial = self.core.operator.trivial
        vectors = self.runtime.empty(self.functions.shape, self.functions.dtype)
        np.multiply(self.functions, (trivial / np.sqrt(len(trivial)))[:, None], out=vectors)
        return Spectrum(self.values, vectors, self.residuals)

    @cached_property
    def extension_terms(self) -> ExtensionTerms:
        return self.core.operator.extension_terms(self.values, self.functions)

    def solve(self, count: int, operator: Operator | None = None) -> Spectrum:
        """Other eigenpairs, of the fit's operator or of another on the core, found as the fit's own were."""
        with serial_blas:
            return solve(operator or self.core.operator, count, self.seed, method=self.eigen_solver)

    def on_every_row(self, finish: Callable[[Array], Array], spectrum: Spectrum | None = None) -> Array:
        """``finish`` of the eigenfunctions on the input rows: the fit's, or those of another spectrum."""
        operator, n_core, extension_terms = self.core.operator, len(self.core.rows), ExtensionTerms()
        functions = self.functions if spectrum is None else eigenfunctions(operator, spectrum)
        if self.outside.matches.shape[0]:
            extension_terms = (
                self.extension_terms if spectrum is None else operator.extension_terms(spectrum.values, functions)
            )

        def on(rows: Array) -> Array:
            samples = self.sample_of_row[rows]
            block = np.take(functions, samples, axis=0, mode="clip").astype(np.float64, copy=False)
            if len(others := np.flatnonzero(samples >= n_core)):
                block[others] = self.outside.take(samples[others] - n_core).place(extension_terms, functions)
            return finish(block)

        for rows in row_blocks(np.arange(n := len(self.sample_of_row))):
            block = on(rows)
            if rows[0] == 0:
                out = self.runtime.empty((n, block.shape[1]), np.float64)
            out[rows[0] : rows[-1] + 1] = block
        return out

    def place(self, views: list[Any], names: list[str], allow_missing: bool) -> tuple[Array, Array]:
        """The eigenfunctions on new samples, and each sample's novelty. A view may be None."""
        n = next(view.shape[0] for view in views if view is not None)
        views, present = list(views), []
        for position, (view, fitted) in enumerate(zip(views, self.views, strict=True)):
            name, metric = names[position], fitted.geometry.metric
            given, view = view is not None, staged(view, name, self.runtime)
            views[position] = view
            present.append(
                present_rows(view, name, metric, allow_missing, self.runtime) if given else np.zeros(n, bool)
            )
        require_a_view(present)
        places, novelty = self.runtime.empty((n, len(self.values)), np.float64), np.empty(n)
        for rows in row_blocks(np.arange(n)):
            graphs = neighbors_in_core(self.views, self.core, views, present, rows)
            places[rows] = step_into_core(graphs, self.core).place(self.extension_terms, self.functions)
            novelty[rows] = np.max(
                [kernel.novelty(graph) for kernel, graph in zip(self.core.kernels, graphs, strict=True)], axis=0
            )
        return places, novelty

    def by_row(self, on_core: Array, view: int | None = None, source: Array | None = None) -> Array:
        """Values on the core, for the input rows.

        The other rows get the mean of ``source``, by default the same values, over their neighbours: in every view
        that they have, or in just one, and NaN if they lack it.
        """
        outside = self.outside
        step = outside.spread(np.arange(outside.matches.shape[0])) if view is None else outside.steps[view]
        others = np.where(np.diff(step.indptr)[:, None] > 0, step @ (on_core if source is None else source), np.nan)
        return np.vstack([on_core, others])[self.sample_of_row]

    def starts(self, rows: Array) -> sparse.csr_array:
        """For each input row, the distribution over the core from which its walk sets out."""
        samples, n_core = self.sample_of_row[rows], len(self.core.rows)
        inside = np.flatnonzero(samples < n_core)
        starts = sparse.csr_array((np.ones(len(inside)), (inside, samples[inside])), (len(rows), n_core))
        if len(others := np.flatnonzero(samples >= n_core)):
            spread = self.outside.spread(samples[others] - n_core).tocoo()
            starts += sparse.csr_array((spread.data, (others[spread.row], spread.col)), starts.shape)
        return starts


def require_a_view(present: list[Array]) -> None:
    if len(lacking := np.flatnonzero(~np.any(present, axis=0))):
        raise ValueError(f"{len(lacking)} samples are NaN in every view, the first at row {lacking[0]}")
