"""A whole fit: from checked matrices to eigenfunctions on every sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad import advice
from sparse_ad.core import Core, Problem
from sparse_ad.extension import Entries, Reference, enter, row_blocks
from sparse_ad.geometry import present_rows
from sparse_ad.inputs import view_name
from sparse_ad.operators import Landing, Operator
from sparse_ad.runtime import Runtime
from sparse_ad.screening import Attempt, Solved
from sparse_ad.selection.copies import first_copies
from sparse_ad.settings import Settings, ViewSettings
from sparse_ad.solver import Spectrum
from sparse_ad.thinning import coarser_problem
from sparse_ad.view import View

COPY_VALUES = 2**24  # a view with more values is not copied into the model, but read again when needed


def eigenfunctions(operator: Operator, spectrum: Spectrum) -> Array:
    """``u / u₀`` (Algorithm 2, step 7), with mean square one and the largest entry positive."""
    vectors, trivial = spectrum.vectors, operator.trivial
    functions = vectors * (np.sqrt(len(vectors)) / trivial).astype(vectors.dtype)[:, None]
    # Where u₀ all but vanishes the quotient is rounding noise, so the eigenvalue equation supplies it.
    if len(faint := np.flatnonzero(trivial < 1e-3)):
        walk, ((_, field),) = operator.walks[0], operator.landing(spectrum.values, functions)
        functions[faint] = (walk.affinities()[faint] @ field) / walk.degree[faint, None]
    functions *= [1 if column.max() >= -column.min() else -1 for column in functions.T]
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

    @cached_property
    def landing(self) -> Landing:
        return self.core.operator.landing(self.values, self.functions)

    def on_every_row(self, spectrum: Spectrum | None = None) -> Array:
        """The fit's eigenfunctions, or those of another spectrum of its operator, on the input rows."""
        operator = self.core.operator
        functions = self.functions if spectrum is None else eigenfunctions(operator, spectrum)
        if self.outside.matches.shape[0]:
            landing = self.landing if spectrum is None else operator.landing(spectrum.values, functions)
            functions = np.vstack([functions, self.outside.place(landing, functions)])
        return np.take(functions, self.slots, axis=0).astype(np.float64, copy=False)

    def place(self, views: list[Any], allow_missing: bool, noun: str = "view") -> Array:
        """The eigenfunctions on new samples. A view may be None."""
        n = next(view.shape[0] for view in views if view is not None)
        present = []
        for position, (view, reference) in enumerate(zip(views, self.references, strict=True)):
            name, metric = view_name(position, len(views), noun), reference.geometry.metric
            given = view is not None
            present.append(
                present_rows(view, name, metric, allow_missing, self.runtime) if given else np.zeros(n, bool)
            )
        _require_a_view(present)
        return np.vstack(
            [
                enter(self.references, self.core, views, present, rows).place(self.landing, self.functions)
                for rows in row_blocks(np.arange(n))
            ]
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
    with runtime.stage("checks"):
        views = [
            View.prepare(view_name(position, len(matrices), noun), matrix, own, settings.allow_missing, runtime)
            for position, (matrix, own) in enumerate(zip(matrices, view_settings, strict=True))
        ]
        _require_a_view([view.present for view in views])
        for view in views:
            advice.check_units(view)
    return Problem(views, groups, settings, runtime)


def candidate_rows(problem: Problem, count: int, spare: int = 0) -> tuple[Array, Array]:
    """The rows that may shape a fit, and for every row the one that stands for it: copies count once."""
    views, runtime = problem.views, problem.runtime
    originals = np.arange(len(views[0].present))
    rows = complete = np.flatnonzero(np.all([view.present for view in views], axis=0))
    if count >= len(rows):
        raise ValueError(f"n_components={count} needs more than {count} samples, but there are {len(rows)}")
    if problem.settings.robust and not any(view.is_precomputed for view in views):
        with runtime.stage("selection", "identical rows"):
            firsts = first_copies([view.data for view in views], complete, runtime)
        # With hardly any distinct rows, the repeats are all that there is to go by.
        least = max(count + spare, *(view.settings.least_neighbors for view in views)) + 1
        if np.count_nonzero(firsts == complete) > least:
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


def fit_problem(problem: Problem, count: int, spare: int = 0) -> Fit:
    """Fit ``count`` eigenfunctions, and up to ``spare`` more where there are samples enough."""
    views, settings, runtime = problem.views, problem.settings, problem.runtime
    rows, originals = candidate_rows(problem, count, spare)
    n, matrices, present = len(originals), [view.data for view in views], [view.present for view in views]
    core, spectrum, disagreement = solve_core(problem, rows, min(count + spare, len(rows) - 1))
    if settings.order and problem.groups is None and not settings.exclude_window:
        advice.check_adjacency(core)

    slots = np.full(n, -1, np.int32)
    slots[core.rows] = np.arange(len(core.rows))
    others = np.flatnonzero((slots < 0) & (originals == np.arange(n)))
    slots[others] = len(core.rows) + np.arange(len(others))
    references = [_reference(view, core.rows, settings.seed, runtime) for view in views]
    outside = Entries.none(len(views), len(core.rows))
    scores = [disagreement.scores if disagreement else np.zeros(len(core.rows) + len(others), np.float32)]
    if len(others):
        with runtime.stage("extension", f"{len(others):,} samples"):
            parts = [enter(references, core, matrices, present, rows) for rows in row_blocks(others)]
            scores += [disagreement.of_others(part.steps) for part in parts] if disagreement else []
            outside = Entries.stack(parts)
    slots, functions = slots[originals], eigenfunctions(core.operator, spectrum)
    values, _, residuals = spectrum
    return Fit(
        core, references, slots, outside, values, residuals, functions, np.concatenate(scores)[slots], settings.seed
    )


def _reference(view: View, rows: Array, seed: int, runtime: Runtime) -> Reference:
    data = None if view.is_precomputed else view.data
    if isinstance(data, np.ndarray | sparse.csr_array) and data.size <= COPY_VALUES:
        data = data.copy()
    return Reference(view.geometry, view.data.shape[1], rows, seed, runtime, data)
