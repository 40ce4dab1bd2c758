"""A whole fit: from checked matrices to eigenfunctions on every sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine import advice
from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FirstSteps, FittedView, row_blocks, step_into_core
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.result import Fit, eigenfunctions, require_a_view
from sparse_ad.engine.selection.copies import stand_ins
from sparse_ad.engine.selection.disagreement import Disagreement
from sparse_ad.engine.selection.screening import Screening, Solved
from sparse_ad.engine.selection.thinning import coarser_problem
from sparse_ad.engine.state import core_state, restore_core
from sparse_ad.engine.view import View
from sparse_ad.errors import Message, Parameter
from sparse_ad.inputs.rows import is_read_only_file
from sparse_ad.inputs.settings import Settings, ViewSettings
from sparse_ad.inputs.staging import staged
from sparse_ad.inputs.views import Inputs
from sparse_ad.operators.recipes import Recipe
from sparse_ad.runtime import Runtime
from sparse_ad.solver import Spectrum


def pose_problem(
    inputs: Inputs,
    view_settings: list[ViewSettings],
    recipe: Recipe,
    settings: Settings,
    runtime: Runtime,
    groups: Array | None,
) -> Problem:
    """Check the views and learn their scaling."""
    matrices = [staged(matrix, name, runtime) for matrix, name in zip(inputs.matrices, inputs.names, strict=True)]
    with runtime.stage("checks"):
        views = [
            View.prepare(*view, settings.allow_missing, runtime)
            for view in zip(inputs.names, matrices, view_settings, strict=True)
        ]
        require_a_view([view.present for view in views])
        for view in views:
            advice.check_units(view)
    return Problem(views, groups, recipe, settings, runtime)


def candidate_rows(problem: Problem, count: int, spare: int = 0) -> tuple[Array, Array]:
    """The rows that may shape a fit, and for every row the one that stands for it: copies count once."""
    views, runtime = problem.views, problem.runtime
    originals = np.arange(len(views[0].present), dtype=np.int32)
    rows = complete = np.flatnonzero(np.all([view.present for view in views], axis=0)).astype(np.int32)
    if not len(rows):
        raise ValueError("no sample has every view, and only such samples can shape a fit")
    if count >= len(rows):
        raise ValueError(
            Message(Parameter("n_components", count), f" needs more than {count} samples, but there are {len(rows)}")
        )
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
    attempt = Screening(problem, rows, count)
    if coarser := coarser_problem(problem, rows, attempt):
        del attempt
        (problem, rows), k = coarser, coarser[0].views[0].settings.n_neighbors
        problem.runtime.log(
            f"the graph falls into fragments of one shape: fitting {len(rows):,} samples, {k} neighbours"
        )
        attempt = Screening(problem, rows, count)
    return attempt.finish()


def _solved_or_resumed(problem: Problem, rows: Array, count: int) -> Solved:
    def solve() -> dict[str, Any]:
        core, spectrum, disagreement = solve_core(problem, rows, count)
        return core_state(core.rows, core.kernels, core.operator) | {"spectrum": spectrum, "disagreement": disagreement}

    state = problem.runtime.checkpoint("eigenvectors", problem.key(rows, count), solve)
    disagreement = state["disagreement"] and Disagreement(*state["disagreement"])
    return Solved(Core(*restore_core(state, problem.runtime)), Spectrum(*state["spectrum"]), disagreement)


def _extend(problem: Problem, solved: Solved, fitted_views: list[FittedView], rows: Array) -> dict[str, Any]:
    """The first steps and disagreement of ``rows``, which are outside the core."""
    matrices, present = [view.data for view in problem.views], [view.present for view in problem.views]
    scores = []

    def parts() -> Iterator[FirstSteps]:
        for block in row_blocks(rows):
            yield (part := step_into_core(fitted_views, solved.core, matrices, present, block))
            scores.append(solved.disagreement.of_others(part.steps) if solved.disagreement else np.zeros(len(block)))

    with problem.runtime.stage("extension", f"{len(rows):,} samples"):
        return {"steps": FirstSteps.gather(parts(), len(rows), solved.core), "scores": np.concatenate(scores)}


def fit_problem(problem: Problem, count: int, spare: int = 0) -> Fit:
    """Fit ``count`` eigenfunctions, and up to ``spare`` more where there are samples enough."""
    settings, runtime = problem.settings, problem.runtime
    rows, originals = candidate_rows(problem, count, spare)
    count, n = min(count + spare, len(rows) - 1), len(originals)
    core, spectrum, disagreement = solved = _solved_or_resumed(problem, rows, count)
    if problem.recipe.compares_views and problem.groups is None and not settings.exclude_window:
        advice.check_adjacency(core)

    sample_of_row = np.full(n, -1, np.int32)
    sample_of_row[core.rows] = np.arange(len(core.rows))
    others = np.flatnonzero((sample_of_row < 0) & (originals == np.arange(n)))
    sample_of_row[others] = len(core.rows) + np.arange(len(others))
    fitted_views = [_fitted_view(view, core.rows, settings.seed, runtime) for view in problem.views]
    outside = FirstSteps.none(len(fitted_views), len(core.rows))
    scores = disagreement.scores if disagreement else np.zeros(len(core.rows), np.float32)
    if len(others):
        state = runtime.checkpoint(
            "extension", problem.key(rows, count), lambda: _extend(problem, solved, fitted_views, others)
        )
        outside, scores = FirstSteps(*state["steps"]), np.r_[scores, state["scores"]]
    sample_of_row, functions = sample_of_row[originals], eigenfunctions(core.operator, spectrum)
    return Fit(
        core,
        fitted_views,
        sample_of_row,
        outside,
        spectrum.values,
        spectrum.residuals,
        functions,
        scores[sample_of_row],
        settings.seed,
        settings.eigen_solver,
    )


def _fitted_view(view: View, rows: Array, seed: int, runtime: Runtime) -> FittedView:
    fitted = FittedView(view.geometry, view.data.shape[1], rows, seed, runtime, view.data)
    if view.is_precomputed or not is_read_only_file(view.data):
        fitted.copy_points()
    return fitted
