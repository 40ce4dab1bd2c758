"""Settings that are found from the data before any graph is built: the window in time, and each view's metric."""

from dataclasses import replace
from typing import Any

from numpy import ndarray as Array

from sparse_ad.engine import advice
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.state import geometry_state, restore_geometry
from sparse_ad.errors import Message, Parameter
from sparse_ad.inputs.settings import ViewSettings
from sparse_ad.neighbors.focus.learning import ViewToFocus, learn_geometries
from sparse_ad.neighbors.geometry import has_linear_metric
from sparse_ad.neighbors.window import find_window


def can_focus(settings: ViewSettings) -> bool:
    return has_linear_metric(settings.metric) and not settings.epsilon


def views_to_focus(problem: Problem) -> list[int]:
    """Those whose metric a linear map can serve, if there are two or more to learn from each other."""
    chosen = [at for at, view in enumerate(problem.views) if can_focus(view.settings)]
    if problem.settings.focus is True and len(chosen) < 2:
        fault = " needs two views with a Euclidean, cosine or correlation metric and a self-tuning bandwidth"
        raise ValueError(Message(Parameter("focus", True), fault))
    return chosen if problem.settings.focus and len(chosen) > 1 else []


def _with_window(problem: Problem, rows: Array) -> Problem:
    """Time passes for a common variable only if it picks the neighbours in two views."""
    barrier = replace(problem, settings=replace(problem.settings, exclude_window=0)).barrier(rows)
    windows = problem.runtime.map(
        lambda view: find_window(
            view.data, view.geometry, rows, barrier, view.settings.least_neighbors, problem.runtime
        ),
        [view for view in problem.views if not view.is_precomputed],
    )
    window = (
        max(problem.settings.exclude_window, *windows)
        if sum(map(bool, windows)) > 1
        else problem.settings.exclude_window
    )
    return replace(problem, settings=replace(problem.settings, exclude_window=window))


def _with_focus(problem: Problem, rows: Array, chosen: list[int]) -> Problem:
    seed, views = problem.settings.seed, list(problem.views)
    given = [
        ViewToFocus(view.data, view.geometry, not view.settings.scale, view.own_seed(seed))
        for view in (views[at] for at in chosen)
    ]
    for at, geometry in zip(
        chosen, learn_geometries(given, rows, problem.barrier(rows), seed, problem.runtime.quiet()), strict=True
    ):
        views[at] = replace(views[at], geometry=geometry)
    return replace(problem, views=views)


def adapt(problem: Problem, rows: Array) -> Problem:
    """The problem with the window and the geometries that suit these rows."""
    settings, runtime, chosen = problem.settings, problem.runtime, views_to_focus(problem)
    for at, view in enumerate(problem.views):
        if at not in chosen and settings.warns:
            advice.check_units(view, runtime)
    if not (chosen or settings.finds_window):
        return problem

    def learn() -> dict[str, Any]:
        with runtime.stage("focus"):
            adapted = timed = _with_window(problem, rows) if settings.finds_window else problem
            if chosen:
                adapted = _with_focus(timed, rows, chosen)
            # New units or directions may uncover a slow drift, and what was learned from it must then be unlearned.
            if chosen and settings.finds_window and not timed.settings.exclude_window:
                checked = _with_window(adapted, rows).settings
                adapted = (
                    _with_focus(replace(problem, settings=checked), rows, chosen) if checked.exclude_window else adapted
                )
        return {
            "window": adapted.settings.exclude_window,
            "views": [geometry_state(view.geometry) for view in adapted.views],
        }

    state = runtime.checkpoint("focus", problem.key(rows), learn)
    if state["window"] != settings.exclude_window:
        runtime.log(f"the rows are a time series: those within {state['window']:,} of each other are never neighbours")
    views = [
        replace(view, geometry=restore_geometry(own)) for view, own in zip(problem.views, state["views"], strict=True)
    ]
    return replace(problem, views=views, settings=replace(settings, exclude_window=state["window"]))
