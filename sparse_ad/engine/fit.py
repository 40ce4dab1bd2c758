"""A whole fit: from checked matrices to eigenfunctions on every sample."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine import advice
from sparse_ad.engine.adaptation import adapt
from sparse_ad.engine.core import Core
from sparse_ad.engine.explained import explained_shares
from sparse_ad.engine.extension import FirstSteps, FittedView, neighbors_in_core, row_blocks, step_into_core
from sparse_ad.engine.planning import plan_again
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.result import Fit, eigenfunctions, require_a_view
from sparse_ad.engine.selection.copies import stand_ins
from sparse_ad.engine.selection.disagreement import Disagreement
from sparse_ad.engine.selection.screening import Request, Solved, select_and_solve
from sparse_ad.engine.state import core_state, restore_core
from sparse_ad.engine.view import View
from sparse_ad.errors import Message, Parameter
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
    return Problem(views, groups, recipe, settings, runtime)


def candidate_rows(problem: Problem, count: int, spare: int = 0) -> tuple[Array, Array]:
    """The rows that may shape a fit, and for every row the one that stands for it: copies count once."""
    views, runtime = problem.views, problem.runtime
    originals = np.arange(len(views[0].present), dtype=np.int32)
    enough = np.any if problem.recipe.bridges_gaps else np.all
    rows = complete = np.flatnonzero(enough([view.present for view in views], axis=0)).astype(np.int32)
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


def _solved_or_resumed(problem: Problem, rows: Array, request: Request) -> Solved:
    def solve() -> dict[str, Any]:
        solved = select_and_solve(problem, rows, request)
        return solved._asdict() | {"core": core_state(solved.core.rows, solved.core.kernels, solved.core.operator)}

    state = problem.runtime.checkpoint("eigenvectors", problem.key(rows, request), solve)
    core, spectrum = Core(*restore_core(state["core"], problem.runtime)), Spectrum(*state["spectrum"])
    disagreement = state["disagreement"] and Disagreement(*state["disagreement"])
    return Solved(core, spectrum, disagreement, state["is_linked"], state["left_out"])


def _extend(problem: Problem, solved: Solved, fitted_views: list[FittedView], rows: Array) -> dict[str, Any]:
    """The first steps and disagreement of ``rows``, which are outside the core."""
    matrices, present = [view.data for view in problem.views], [view.present for view in problem.views]
    scores = []

    def parts() -> Iterator[FirstSteps]:
        for block in row_blocks(rows):
            graphs = neighbors_in_core(fitted_views, solved.core, matrices, present, block)
            yield (part := step_into_core(graphs, solved.core))
            scores.append(solved.disagreement.of_others(part.steps) if solved.disagreement else np.zeros(len(block)))

    with problem.runtime.stage("extension", f"{len(rows):,} samples"):
        return {"steps": FirstSteps.gather(parts(), len(rows), solved.core), "scores": np.concatenate(scores)}


def fit_problem(problem: Problem, request: Request) -> Fit:
    """Find the eigenfunctions that are asked for, and how every row enters the graph."""
    rows, originals = candidate_rows(problem, request.count, request.spare)
    problem = adapt(problem, rows)
    plan_again(problem, request.count + request.spare)
    settings, runtime = problem.settings, problem.runtime
    core, spectrum, disagreement, is_linked, left_out = solved = _solved_or_resumed(problem, rows, request)
    n = len(originals)
    window_was_sought = settings.finds_window and not any(view.is_precomputed for view in problem.views)
    if problem.recipe.compares_views and problem.groups is None and not (settings.exclude_window or window_was_sought):
        advice.check_adjacency(core)

    sample_of_row = np.full(n, -1, np.int32)
    sample_of_row[core.rows] = np.arange(len(core.rows))
    others = np.flatnonzero((sample_of_row < 0) & (originals == np.arange(n)))
    sample_of_row[others] = len(core.rows) + np.arange(len(others))
    fitted_views = [FittedView.of(view, core.rows, settings.seed, runtime, keeps_whole=True) for view in problem.views]
    outside = FirstSteps.none(len(fitted_views), len(core.rows))
    scores = disagreement.scores if disagreement else np.zeros(len(core.rows), np.float32)
    if len(others):
        state = runtime.checkpoint(
            "extension", problem.key(rows, request), lambda: _extend(problem, solved, fitted_views, others)
        )
        outside, scores = FirstSteps(*state["steps"]), np.r_[scores, state["scores"]]
    sample_of_row, functions = sample_of_row[originals], eigenfunctions(core.operator, spectrum)
    n_copies, explained = int(np.count_nonzero(originals != np.arange(n))), list[float | None]()
    if problem.recipe.compares_views:
        explained = explained_shares(problem, core.rows, functions, core.operator.amplitudes(spectrum.values))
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
        settings.exclude_window,
        is_linked,
        {"lacking a view": n - len(rows) - n_copies, "repeating another": n_copies, **left_out},
        explained,
    )
