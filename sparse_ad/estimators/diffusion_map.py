"""Diffusion maps of one view, or of several as one: Algorithm 2 of Lederman and Talmon."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.joining import Joining, joined_width, require_linear_metrics
from sparse_ad.engine.state import geometry_state, restore_geometry
from sparse_ad.engine.view import View
from sparse_ad.estimators.base import Embedder
from sparse_ad.inputs.rows import present_rows, read_rows, some_rows
from sparse_ad.inputs.settings import ViewSettings, number
from sparse_ad.inputs.staging import Unread, staged
from sparse_ad.inputs.views import Inputs
from sparse_ad.operators.recipes import Diffusion
from sparse_ad.runtime import Runtime

SCORE_ROWS = 2000
JOINED_NEIGHBORS = 20  # all within the kernel's width, since several views bring more noise to average


def _is_matrix(view: Any) -> bool:
    return (len(view.shape) if hasattr(view, "shape") else np.ndim(view)) >= 2


class DiffusionModel(Embedder):
    """``DiffusionMap``, which describes the parameters, without scikit-learn's base classes."""

    _saved_as = "DiffusionMap"
    _joining: Joining | None = None  # if there are several views

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        alpha: float = 1.0,
        t: float = 1,
        n_neighbors: int | str = "auto",
        metric: Any = "euclidean",
        scale: Any = None,
        bandwidth: float | str = "self-tuning",
        bandwidth_neighbor: int | None = None,
        self_loops: bool = False,
        exclude_window: int = 0,
        robust: bool = True,
        eigen_solver: str = "auto",
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        scheduler: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.t = t
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.scale = scale
        self.bandwidth = bandwidth
        self.bandwidth_neighbor = bandwidth_neighbor
        self.self_loops = self_loops
        self.exclude_window = exclude_window
        self.robust = robust
        self.eigen_solver = eigen_solver
        self.memory_limit = memory_limit
        self.work_dir = work_dir
        self.scheduler = scheduler
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _split(self, X: Any) -> list[Any]:
        number("t", self.t, 0)
        views = list(X.values()) if isinstance(X, Mapping) else X
        is_lists = isinstance(X, tuple) and self.metric == "precomputed"  # of neighbours, and of their distances
        if isinstance(views, list | tuple) and not is_lists and any(_is_matrix(view) for view in views[:2]):
            return list(views)
        return [X]

    def _joined_settings(self, inputs: Inputs, own: list[ViewSettings]) -> tuple[Unread, ViewSettings]:
        """The shape of several views once they are joined, and the settings for that one view."""
        require_linear_metrics([settings.metric for settings in own])
        if len({replace(settings, metric="euclidean", scale=None) for settings in own}) > 1:
            raise ValueError("several views make one graph, so only metric and scale take a value for each")
        settings = replace(own[0], metric="euclidean", scale=None)
        if settings.n_neighbors == "auto" and not (settings.epsilon or settings.bandwidth_neighbor):
            settings = replace(settings, n_neighbors=JOINED_NEIGHBORS, bandwidth_neighbor=JOINED_NEIGHBORS)
        n, widths = inputs.matrices[0].shape[0], [matrix.shape[1] for matrix in inputs.matrices]
        return Unread((n, joined_width(widths))), settings

    def _planned(self, inputs: Inputs, own: list[ViewSettings]) -> tuple[list[Any], list[ViewSettings]]:
        if len(own) == 1:
            return inputs.matrices, own
        outline, settings = self._joined_settings(inputs, own)
        return [outline], [settings]

    def _for_engine(
        self, inputs: Inputs, own: list[ViewSettings], runtime: Runtime
    ) -> tuple[Inputs, list[ViewSettings]]:
        self._joining = None
        if len(own) == 1:
            return inputs, own
        with runtime.stage("joining"):
            views = [
                View.prepare(*view, False, runtime) for view in zip(inputs.names, inputs.matrices, own, strict=True)
            ]
            self._joining = Joining.learn(views, runtime)
            joined = self._joining.apply([view.data for view in views], runtime)
        return Inputs([joined], ["the joined views"], [None], None), [self._joined_settings(inputs, own)[1]]

    def _expected_views(self) -> tuple[list[str], list[int]]:
        if not self._joining:
            return super()._expected_views()
        return [geometry.metric for geometry in self._joining.geometries], self._joining.widths

    def _joined(self, matrices: list[Any]) -> Any:
        """New samples as the one view that was fitted."""
        if not self._joining:
            return matrices[0]
        runtime, names = self._fit.runtime, self._names(len(matrices))
        matrices = [staged(matrix, name, runtime) for matrix, name in zip(matrices, names, strict=True)]
        for matrix, name in zip(matrices, names, strict=True):
            if matrix is None:
                raise ValueError(f"{name} is None, but a diffusion map of several views needs them all")
            present_rows(matrix, name, "euclidean", False, runtime)
        return self._joining.apply(matrices, runtime)

    def _place_and_judge(self, matrices: list[Any]) -> tuple[Array, Array]:
        return super()._place_and_judge([self._joined(matrices)])

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"joining": self._joining and list(map(geometry_state, self._joining.geometries))}

    def _restore(self, state: dict[str, Any]) -> None:
        self._joining = state.get("joining") and Joining(list(map(restore_geometry, state["joining"])))
        super()._restore(state)

    def _recipe(self) -> Diffusion:
        return Diffusion()

    def _coordinates(self, functions: Array) -> Array:
        values = self._fit.values[self._kept]
        signs = np.where(values < 0, -1.0, 1.0) ** round(self.t)  # a fractional t has no real power of these
        return functions[:, self._kept] * (signs * np.abs(values) ** self.t)  # step 8

    def distances(self, rows: Any = None, cols: Any = None, n_steps: int | None = None) -> Array:
        """Diffusion distances over all coordinates (step 9), at time ``t`` or ``n_steps``: (len(rows), len(cols))."""
        self._check_fitted()
        degree = self._fit.core.operator.walks[0].degree
        return self._walk_distances(rows, cols, self.t if n_steps is None else n_steps, degree.sum() / degree)

    def score(self, X: Any, y: Any = None) -> float:
        """Trustworthiness of the embedding of ``X``, from 0 to 1: whether its neighbours there are real ones."""
        from sklearn.manifold import trustworthiness

        matrices = self._read_new(X).matrices
        geometry, n = self._fit.views[0].geometry, matrices[0].shape[0]
        rows = some_rows(n, SCORE_ROWS)
        if len(rows) < 3:
            raise ValueError(f"a score needs at least 3 samples, not {n}")
        matrices = [read_rows(matrix, rows) for matrix in matrices]
        points = geometry.points(self._joined(matrices), np.arange(len(rows)), self._fit.runtime)
        places = self._place(matrices)
        return float(trustworthiness(points, places, n_neighbors=min(10, (len(rows) - 1) // 2)))
