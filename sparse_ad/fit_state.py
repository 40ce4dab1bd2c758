"""A ``Fit`` as plain arrays and JSON values, and back. docs/model-format.md describes the result.

Kernels do not check bounds, so every index in a file is checked here before it reaches one.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.core import Core
from sparse_ad.engine import Fit
from sparse_ad.extension import Entries, Reference
from sparse_ad.geometry import Geometry
from sparse_ad.kernel import Kernel
from sparse_ad.operators import AlternatingOperator, DiffusionOperator, Operator, alternating_operator
from sparse_ad.runtime import Runtime
from sparse_ad.scaling import Scaling
from sparse_ad.walk import Walk


def walk_state(walk: Walk) -> dict[str, Any]:
    return {"affinities": walk.affinities(), "degree": walk.degree}


def restore_walk(state: dict[str, Any], n: int) -> Walk:
    matrix, degree = state["affinities"], state["degree"]
    _require(matrix.shape == (n, n) and degree.shape == (n,), "a walk has the wrong size")
    indices, weights = np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, np.float32)
    return Walk(matrix.indptr.astype(np.int64), indices, weights, degree)


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _view_state(fit: Fit, view: int) -> dict[str, Any]:
    reference, kernel, (share, field) = fit.references[view], fit.core.kernels[view], fit.landing[view]
    geometry, scaling = reference.geometry, reference.geometry.scaling
    return {
        "metric": geometry.metric,
        "sparse": geometry.stays_sparse,
        "unit": geometry.unit,
        "scaling": scaling and {"shift": scaling.shift, "factor": scaling.factor, "knots": scaling.knots},
        "points": reference.points,
        "n_neighbors": kernel.n_neighbors,
        "scale_rank": kernel.rank,
        "typical_scale": kernel.typical_scale,
        "scales": kernel.scales,
        "bias": kernel.bias,
        "walk": walk_state(fit.core.operator.walks[view]),
        "share": share,
        "field": field,
        "outside_step": fit.outside.steps[view],
    }


def fit_state(fit: Fit) -> dict[str, Any]:
    operator = fit.core.operator
    is_product = isinstance(operator, AlternatingOperator)
    return {
        "views": [_view_state(fit, view) for view in range(len(fit.references))],
        "rounds": operator.rounds if is_product else None,
        "n_steps": getattr(operator, "n_steps", None),
        "rows": fit.core.rows,
        "slots": fit.slots,
        "outside_matches": fit.outside.matches,
        "values": fit.values,
        "residuals": fit.residuals,
        "functions": fit.functions,
        "disagreement": fit.disagreement,
        "seed": fit.seed,
    }


def _restore_reference(view: dict[str, Any], state: dict[str, Any], runtime: Runtime) -> Reference:
    scaling, points = view["scaling"] and Scaling(**view["scaling"]), view["points"]
    geometry = Geometry(view["metric"], view["sparse"], scaling, view["unit"])
    _require(geometry.metric == "precomputed" or points.shape[0] == len(state["rows"]), "points are missing")
    _require(sparse.issparse(points) or points.dtype == np.float32, "points are not float32")
    reference = Reference(geometry, points.shape[1], state["rows"], state["seed"], runtime)
    reference.points = points
    return reference


def restore_fit(state: dict[str, Any], runtime: Runtime) -> Fit:
    views, rows = state["views"], state["rows"]
    walks = [restore_walk(view["walk"], len(rows)) for view in views]
    _require(state["functions"].shape == (len(rows), len(state["values"])), "the eigenfunctions have the wrong size")
    operator: Operator = DiffusionOperator(walks, runtime)
    if state["rounds"] is not None:
        rounds = [tuple(tuple(step) for step in chain) for chain in state["rounds"]]
        operator = alternating_operator(walks, rounds, state["n_steps"], runtime)
    fields = ("n_neighbors", "scale_rank", "typical_scale", "scales", "bias")
    fit = Fit(
        Core(rows, [Kernel(*(view[name] for name in fields)) for view in views], operator),
        [_restore_reference(view, state, runtime) for view in views],
        state["slots"],
        Entries([view["outside_step"] for view in views], state["outside_matches"]),
        *(state[name] for name in ("values", "residuals", "functions", "disagreement", "seed")),
    )
    fit.landing = [(view["share"], view["field"]) for view in views]
    return fit
