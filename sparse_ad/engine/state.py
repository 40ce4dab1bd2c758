"""Graphs, fits and snapshots as plain arrays and JSON values, and back: for saved models and checkpoints alike.

docs/model-format.md describes the result. Kernels do not check bounds, so every index in a file is
checked before it reaches one.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FirstSteps, FittedView
from sparse_ad.engine.result import Fit
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.kernel import Kernel
from sparse_ad.kernel.walk import Walk
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.neighbors.projection import Projection
from sparse_ad.neighbors.scaling import Scaling
from sparse_ad.operators import AlternatingOperator, DiffusionOperator, Operator, alternating_operator
from sparse_ad.runtime import Runtime

_KERNEL_NAMES = ("n_neighbors", "scale_rank", "typical_scale", "scales", "bias")


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def walk_state(walk: Walk) -> dict[str, Any]:
    return {"affinities": walk.affinities(), "degree": walk.degree}


def restore_walk(state: dict[str, Any], n: int) -> Walk:
    matrix, degree = state["affinities"], state["degree"]
    if matrix.shape != (n, n) or degree.shape != (n,):  # kernels do not check bounds
        raise ValueError("a walk has the wrong size")
    indices, weights = np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, np.float32)
    return Walk(matrix.indptr.astype(np.int64), indices, weights, degree)


def graph_state(kernel: Kernel, walk: Walk) -> dict[str, Any]:
    values = kernel.n_neighbors, kernel.rank, kernel.typical_scale, kernel.scales, kernel.bias
    return dict(zip(_KERNEL_NAMES, values, strict=True)) | {"walk": walk_state(walk)}


def restore_graph(state: dict[str, Any], n: int) -> tuple[Kernel, Walk]:
    _require(state["scales"].shape == state["bias"].shape == (n,), "a kernel has the wrong size")
    return Kernel(*(state[name] for name in _KERNEL_NAMES)), restore_walk(state["walk"], n)


def core_state(rows: np.ndarray, kernels: list[Kernel], operator: Operator) -> dict[str, Any]:
    return {
        "views": [graph_state(*graph) for graph in zip(kernels, operator.walks, strict=True)],
        "rounds": operator.rounds if isinstance(operator, AlternatingOperator) else None,
        "n_steps": getattr(operator, "n_steps", None),
        "rows": rows,
    }


def restore_core(state: dict[str, Any], runtime: Runtime) -> tuple[np.ndarray, list[Kernel], Operator]:
    graphs = [restore_graph(view, len(state["rows"])) for view in state["views"]]
    kernels, walks = [kernel for kernel, _ in graphs], [walk for _, walk in graphs]
    if state["rounds"] is None:
        return state["rows"], kernels, DiffusionOperator(walks, runtime)
    rounds = [tuple(tuple(step) for step in chain) for chain in state["rounds"]]
    return state["rows"], kernels, alternating_operator(walks, rounds, state["n_steps"], runtime)


def geometry_state(geometry: Geometry) -> dict[str, Any]:
    scaling, projection = geometry.scaling, geometry.projection
    return {
        "metric": geometry.metric,
        "sparse": geometry.stays_sparse,
        "unit": geometry.unit,
        "scaling": scaling and {"shift": scaling.shift, "factor": scaling.factor, "knots": scaling.knots},
        "projection": projection and projection._asdict(),
        "thrifty": geometry.is_thrifty,
    }


def restore_geometry(state: dict[str, Any]) -> Geometry:
    scaling = state["scaling"] and Scaling(**state["scaling"])
    projection = state["projection"] and Projection(**state["projection"])
    if projection:
        (width, _), kind = projection.matrix.shape, projection.matrix.dtype
        shapes = {array.shape for array in (projection.centre, *((scaling.shift, scaling.factor) if scaling else ()))}
        _require(shapes == {(width,)} and kind == np.float32, "a projection has the wrong size")
    return Geometry(state["metric"], state["sparse"], scaling, state["unit"], projection, state["thrifty"])


def _view_state(fit: Fit, view: int) -> dict[str, Any]:
    fitted, (share, field) = fit.views[view], fit.extension_terms[view]
    return geometry_state(fitted.geometry) | {
        "points": fitted.points,
        "seen": fitted.seen,
        "whole": fitted.whole,
        "share": share,
        "field": field,
        "outside_step": fit.outside.steps[view],
    }


def fit_state(fit: Fit) -> dict[str, Any]:
    state = core_state(fit.core.rows, fit.core.kernels, fit.core.operator)
    return state | {
        "views": [graph | _view_state(fit, view) for view, graph in enumerate(state["views"])],
        "slots": fit.sample_of_row,
        "outside_matches": fit.outside.matches,
        "values": fit.values,
        "residuals": fit.residuals,
        "functions": fit.functions,
        "disagreement": fit.disagreement,
        "seed": fit.seed,
        "window": fit.window,
        "left_out": fit.left_out,
        "explained": fit.explained,
    }


def _restore_view(view: dict[str, Any], state: dict[str, Any], runtime: Runtime) -> FittedView:
    geometry, points = restore_geometry(view), view["points"]
    n_features, width = geometry.projection.matrix.shape if geometry.projection else (points.shape[1],) * 2
    _require(points.shape[1] == width, "points have the wrong width")
    _require(geometry.metric == "precomputed" or points.shape[0] == len(state["rows"]), "points are missing")
    _require(sparse.issparse(points) or points.dtype == np.float32, "points are not float32")
    fitted = FittedView(geometry, n_features, state["rows"], state["seed"], runtime, seen=view.get("seen"))
    _require(fitted.seen is None or np.isin(fitted.seen, np.arange(len(fitted.rows))).all(), "a sample is unknown")
    fitted.points, fitted.whole = points, view.get("whole")
    _require(fitted.whole is None or fitted.whole.shape == (len(fitted.rows), n_features), "features are missing")
    return fitted


def restore_fit(state: dict[str, Any], eigen_solver: str, runtime: Runtime) -> Fit:
    views, rows = state["views"], state["rows"]
    _require(state["functions"].shape == (len(rows), len(state["values"])), "the eigenfunctions have the wrong size")
    _require(state["disagreement"].shape == state["slots"].shape, "the disagreement has the wrong size")
    _require(all(view["field"].shape == state["functions"].shape for view in views), "a field has the wrong size")
    fit = Fit(
        Core(*restore_core(state, runtime)),
        [_restore_view(view, state, runtime) for view in views],
        state["slots"],
        FirstSteps([view["outside_step"] for view in views], state["outside_matches"]),
        state["values"],
        state["residuals"],
        state["functions"],
        state["disagreement"],
        state["seed"],
        eigen_solver,
        state["window"],
        left_out=state["left_out"],
        explained=state["explained"],
    )
    fit.extension_terms = [(view["share"], view["field"]) for view in views]
    return fit


def snapshot_state(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "values": snapshot.values,
        "vectors": snapshot.vectors,
        "tail": snapshot.tail,
        "rows": snapshot.rows,
        "walk": snapshot.walk and walk_state(snapshot.walk),
        "lift": snapshot.to_all_rows,
    }


def restore_snapshot(state: dict[str, Any], n: int) -> Snapshot:
    snapshot = Snapshot(state["values"], state["vectors"], state["tail"], state["rows"], to_all_rows=state["lift"])
    snapshot.walk = state["walk"] and restore_walk(state["walk"], len(snapshot.rows))
    if snapshot.vectors.shape != (n, len(snapshot.values)):
        raise ValueError("a snapshot's eigenvectors have the wrong size")
    if snapshot.walk and getattr(snapshot.to_all_rows, "shape", None) != (
        n,
        snapshot.walk.n,
    ):  # kernels check no bounds
        raise ValueError("a snapshot's extension has the wrong size")
    return snapshot
