"""A ``Fit`` as plain arrays and JSON values, and back. docs/model-format.md describes the result.

Kernels do not check bounds, so every index in a file is checked here before it reaches one.
"""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.engine.extension import Entries, Reference
from sparse_ad.engine.fit import Fit
from sparse_ad.engine.graph_state import core_state, restore_core
from sparse_ad.engine.problem import Core
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.neighbors.scaling import Scaling
from sparse_ad.runtime import Runtime


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _view_state(fit: Fit, view: int) -> dict[str, Any]:
    reference, (share, field) = fit.references[view], fit.landing[view]
    geometry, scaling = reference.geometry, reference.geometry.scaling
    return {
        "metric": geometry.metric,
        "sparse": geometry.stays_sparse,
        "unit": geometry.unit,
        "scaling": scaling and {"shift": scaling.shift, "factor": scaling.factor, "knots": scaling.knots},
        "points": reference.points,
        "share": share,
        "field": field,
        "outside_step": fit.outside.steps[view],
    }


def fit_state(fit: Fit) -> dict[str, Any]:
    state = core_state(fit.core.rows, fit.core.kernels, fit.core.operator)
    return state | {
        "views": [graph | _view_state(fit, view) for view, graph in enumerate(state["views"])],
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
    _require(state["functions"].shape == (len(rows), len(state["values"])), "the eigenfunctions have the wrong size")
    fit = Fit(
        Core(*restore_core(state, runtime)),
        [_restore_reference(view, state, runtime) for view in views],
        state["slots"],
        Entries([view["outside_step"] for view in views], state["outside_matches"]),
        *(state[name] for name in ("values", "residuals", "functions", "disagreement", "seed")),
    )
    fit.landing = [(view["share"], view["field"]) for view in views]
    return fit
