"""Graphs and operators as plain arrays and JSON values, for saved models and checkpoints alike."""

from typing import Any

import numpy as np

from sparse_ad.kernel import Kernel
from sparse_ad.kernel.walk import Walk
from sparse_ad.operators import AlternatingOperator, DiffusionOperator, Operator, alternating_operator
from sparse_ad.runtime import Runtime

_KERNEL_NAMES = ("n_neighbors", "scale_rank", "typical_scale", "scales", "bias")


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
