"""Diffusion maps of one view: Algorithm 2 of Lederman and Talmon."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.estimators.base import Embedder
from sparse_ad.inputs.rows import read_rows, some_rows
from sparse_ad.inputs.settings import number
from sparse_ad.operators.recipes import Diffusion

SCORE_ROWS = 2000


class DiffusionModel(Embedder):
    """``DiffusionMap``, which describes the parameters, without scikit-learn's base classes."""

    _saved_as = "DiffusionMap"

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        alpha: float = 1.0,
        t: float = 1,
        n_neighbors: int | str = "auto",
        metric: str = "euclidean",
        scale: str | None = None,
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
        return [X]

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

        (matrix,) = self._read_new(X).matrices
        geometry, n = self._fit.views[0].geometry, matrix.shape[0]
        rows = some_rows(n, SCORE_ROWS)
        if len(rows) < 3:
            raise ValueError(f"a score needs at least 3 samples, not {n}")
        places, points = self._place([read_rows(matrix, rows)]), geometry.points(matrix, rows, self._fit.runtime)
        return float(trustworthiness(points, places, n_neighbors=min(10, (len(rows) - 1) // 2)))
