"""A whole fit: from checked matrices to eigenfunctions on every sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine import advice
from sparse_ad.engine.extension import Entries, Reference, enter, row_blocks
from sparse_ad.engine.graph_state import core_state, restore_core
from sparse_ad.engine.problem import Core, Problem
from sparse_ad.engine.selection.copies import stand_ins
from sparse_ad.engine.selection.disagreement import Disagreement
from sparse_ad.engine.selection.screening import Attempt, Solved
from sparse_ad.engine.selection.thinning import coarser_problem
from sparse_ad.engine.view import View
from sparse_ad.inputs.settings import Settings, ViewSettings
from sparse_ad.inputs.staging import staged
from sparse_ad.inputs.views import view_name
from sparse_ad.neighbors.geometry import COPY_VALUES, present_rows
from sparse_ad.operators import Landing, Operator
from sparse_ad.runtime import Runtime
from sparse_ad.solver import Spectrum


def eigenfunctions(operator: Operator, spectrum: Spectrum) -> Array:
    """``u / u₀`` (Algorithm 2, step 7), with mean square one and the largest entry positive."""
    vectors, trivial = spectrum.vectors, operator.trivial
    functions = operator.runtime.empty(vectors.shape, vectors.dtype)
    np.multiply(vectors, (np.sqrt(len(vectors)) / trivial).astype(vectors.dtype)[:, None], out=functions)
    # Where u₀ all but vanishes the quotient is rounding noise, so the eigenvalue equation supplies it.
    if len(faint := np.flatnonzero(trivial < 1e-3)):
        walk, ((_, field),) = operator.walks[0], operator.landing(spectrum.values, functions)
        functions[faint] = (walk.affinities()[faint] @ field) / walk.degree[faint, None]
    functions *= np.array([1 if column.max() >= -column.min() else -1 for column in functions.T], functions.dtype)
    return functions


@dataclass
class Fit:
    """Every input row has a slot: first come the core's samples, then those placed by extension."""

    core: Core
    references: list[Reference]
    slots: Array  # (n,); copies share a slot
    outside: Entries  # of the slots after the core's
    values: Array
    residuals: Array
    functions: Array  # (n_core, len(values))
    disagreement: Array  # (n,)
    seed: int

    @property
    def runtime(self) -> Runtime:
        return self.core.operator.runtime

    @property
    def excluded(self) -> Array:
        excluded = np.ones(len(self.slots), bool)
        excluded[self.core.rows] = False
        return excluded

    @property
    def spectrum(self) -> Spectrum:
        trivial = self.core.operator.trivial
        return Spectrum(self.values, self.functions * (trivial / np.sqrt(len(trivial)))[:, None], self.residuals)

    @cached_property
    def landing(self) -> Landing:
        return self.core.operator.landing(self.values, self.functions)

    def on_every_row(self, finish: Callable[[Array], Array], spectrum: Spectrum | None = None) -> Array:
        """``finish`` of the eigenfunctions on the input rows: the fit's, or those of another spectrum."""
        operator, n_core, landing = self.core.operator, len(self.core.rows), Landing()
        functions = self.functions if spectrum is None else eigenfunctions(operator, spectrum)
        if self.outside.matches.shape[0]:
            landing = self.landing if spectrum is None else operator.landing(spectrum.values, functions)

        def on(rows: Array) -> Array:
            slots = self.slots[rows]
            block = np.take(functions, slots, axis=0, mode="clip").astype(np.float64, copy=False)
            if len(others := np.flatnonzero(slots >= n_core)):
                block[others] = self.outside.take(slots[others] - n_core).place(landing, functions)
            return finish(block)

        return self._by_blocks(on, len(self.slots))

    def _by_blocks(self, function: Callable[[Array], Array], n: int) -> Array:
        for rows in row_blocks(np.arange(n)):
            block = function(rows)
            if rows[0] == 0:
                out = self.runtime.empty((n, block.shape[1]), np.float64)
            out[rows[0] : rows[-1] + 1] = block
        return out

    def place(self, views: list[Any], allow_missing: bool, noun: str = "view") -> Array:
        """The eigenfunctions on new samples. A view may be None."""
        n = next(view.shape[0] for view in views if view is not None)
        views, present = list(views), []
        for position, (view, reference) in enumerate(zip(views, self.references, strict=True)):
            name, metric = view_name(position, len(views), noun), reference.geometry.metric
            given, view = view is not None, staged(view, name, self.runtime)
            views[position] = view
            present.append(
                present_rows(view, name, metric, allow_missing, self.runtime) if given else np.zeros(n, bool)
            )
        _require_a_view(present)
        return self._by_blocks(
            lambda rows: enter(self.references, self.core, views, present, rows).place(self.landing, self.functions), n
        )

    def starts(self, rows: Array) -> sparse.csr_array:
        """For each input row, the distribution over the core from which its walk sets out."""
        slots, n_core = self.slots[rows], len(self.core.rows)
        inside = np.flatnonzero(slots < n_core)
        starts = sparse.csr_array((np.ones(len(inside)), (inside, slots[inside])), (len(rows), n_core))
        if len(others := np.flatnonzero(slots >= n_core)):
            spread = self.outside.spread(slots[others] - n_core).tocoo()
            starts += sparse.csr_array((spread.data, (others[spread.row], spread.col)), starts.shape)
        return starts


def _require_a_view(present: list[Array]) -> None:
    if len(lacking := np.flatnonzero(~np.any(present, axis=0))):
        raise ValueError(f"{len(lacking)} samples are NaN in every view, the first at row {lacking[0]}")


def pose_problem(
    matrices: list[Any],
    view_settings: list[ViewSettings],
    settings: Settings,
    runtime: Runtime,
    groups: Array | None,
    noun: str = "view",
) -> Problem:
    """Check the views and learn their scaling."""
    names = [view_name(position, len(matrices), noun) for position in range(len(matrices))]
    matrices = [staged(matrix, name, runtime) for matrix, name in zip(matrices, names, strict=True)]
    with runtime.stage("checks"):
        views = [
            View.prepare(*view, settings.allow_missing, runtime)
            for view in zip(names, matrices, view_settings, strict=True)
        ]
        _require_a_view([view.present for view in views])
        for view in views:
            advice.check_units(view)
    return Problem(views, groups, settings, runtime)


def candidate_rows(problem: Problem, count: int, spare: int = 0) -> tuple[Array, Array]:
    """The rows that may shape a fit, and for every row the one that stands for it: copies count once."""
    views, runtime = problem.views, problem.runtime
    originals = np.arange(len(views[0].present), dtype=np.int32)
    rows = complete = np.flatnonzero(np.all([view.present for view in views], axis=0)).astype(np.int32)
    if not len(rows):
        raise ValueError("no sample has every view, and only such samples can shape a fit")
    if count >= len(rows):
        raise ValueError(f"n_components={count} needs more than {count} samples, but there are {len(rows)}")
    if problem.settings.robust and not any(view.is_precomputed for view in views):
        with runtime.stage("selection", "identical rows"):
            # Under groups, the first of each block could leave a later group with no rows.
            k, at_random = min(view.settings.least_neighbors for view in views), problem.groups is not None
            firsts = stand_ins([view.data for view in views], complete, k, at_random, runtime)
        if np.count_nonzero(firsts == complete) > count + spare:
            originals[complete], rows = firsts, complete[firsts == complete]
    if len(rows) < len(originals):
        runtime.log(f"{len(originals) - len(complete):,} samples lack a view; {len(complete) - len(rows):,} are copies")
    return rows, originals


def solve_core(problem: Problem, rows: Array, count: int) -> Solved:
    """Choose the samples among ``rows`` that shape the fit, and find their ``count`` leading eigenpairs."""
    attempt = Attempt(problem, rows, count)
    if coarser := coarser_problem(problem, rows, attempt):
        del attempt
        (problem, rows), k = coarser, coarser[0].views[0].settings.n_neighbors
        problem.runtime.log(
            f"the graph falls into fragments of one shape: fitting {len(rows):,} samples, {k} neighbours"
        )
        attempt = Attempt(problem, rows, count)
    return attempt.finish()


def _solved_or_resumed(problem: Problem, rows: Array, count: int) -> Solved:
    def solve() -> dict[str, Any]:
        core, spectrum, disagreement = solve_core(problem, rows, count)
        return core_state(core.rows, core.kernels, core.operator) | {"spectrum": spectrum, "disagreement": disagreement}

    state = problem.runtime.checkpoint("eigenvectors", problem.key(rows, count), solve)
    disagreement = state["disagreement"] and Disagreement(*state["disagreement"])
    return Solved(Core(*restore_core(state, problem.runtime)), Spectrum(*state["spectrum"]), disagreement)


def _extend(problem: Problem, solved: Solved, references: list[Reference], rows: Array) -> dict[str, Any]:
    """The entries and disagreement of ``rows``, which are outside the core."""
    matrices, present = [view.data for view in problem.views], [view.present for view in problem.views]
    scores = []

    def parts() -> Iterator[Entries]:
        for block in row_blocks(rows):
            yield (part := enter(references, solved.core, matrices, present, block))
            scores.append(solved.disagreement.of_others(part.steps) if solved.disagreement else np.zeros(len(block)))

    with problem.runtime.stage("extension", f"{len(rows):,} samples"):
        return {"entries": Entries.gather(parts(), len(rows), solved.core), "scores": np.concatenate(scores)}


def fit_problem(problem: Problem, count: int, spare: int = 0) -> Fit:
    """Fit ``count`` eigenfunctions, and up to ``spare`` more where there are samples enough."""
    settings, runtime = problem.settings, problem.runtime
    rows, originals = candidate_rows(problem, count, spare)
    count, n = min(count + spare, len(rows) - 1), len(originals)
    core, spectrum, disagreement = solved = _solved_or_resumed(problem, rows, count)
    if settings.order and problem.groups is None and not settings.exclude_window:
        advice.check_adjacency(core)

    slots = np.full(n, -1, np.int32)
    slots[core.rows] = np.arange(len(core.rows))
    others = np.flatnonzero((slots < 0) & (originals == np.arange(n)))
    slots[others] = len(core.rows) + np.arange(len(others))
    references = [_reference(view, core.rows, settings.seed, runtime) for view in problem.views]
    outside = Entries.none(len(references), len(core.rows))
    scores = disagreement.scores if disagreement else np.zeros(len(core.rows), np.float32)
    if len(others):
        state = runtime.checkpoint(
            "extension", problem.key(rows, count), lambda: _extend(problem, solved, references, others)
        )
        outside, scores = Entries(*state["entries"]), np.r_[scores, state["scores"]]
    slots, functions = slots[originals], eigenfunctions(core.operator, spectrum)
    return Fit(
        core, references, slots, outside, spectrum.values, spectrum.residuals, functions, scores[slots], settings.seed
    )


def _reference(view: View, rows: Array, seed: int, runtime: Runtime) -> Reference:
    data = None if view.is_precomputed else view.data
    if data is not None and data.size <= COPY_VALUES:
        data = data.copy()
    return Reference(view.geometry, view.data.shape[1], rows, seed, runtime, data)
