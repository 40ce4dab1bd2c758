"""Time-coupled diffusion maps: one step of each snapshot's walk, in turn."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FirstSteps
from sparse_ad.engine.fit import pose_problem
from sparse_ad.engine.planning import plan_fit
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.result import eigenfunctions
from sparse_ad.estimators.transformers import Transformer
from sparse_ad.inputs.settings import one_of
from sparse_ad.inputs.snapshots import all_blank, list_snapshots, seen_rows
from sparse_ad.inputs.staging import staged
from sparse_ad.inputs.views import Inputs, group_codes
from sparse_ad.operators import ChainOperator
from sparse_ad.operators.recipes import TimeCoupling
from sparse_ad.runtime import serial_blas


class TimeCoupledDiffusion(Transformer):
    """Embed samples by where a walk takes them that steps once through each snapshot.

    ``fit`` takes a list of snapshots in time order, each (n_samples, its own n_features).

    Parameters
    ----------
    n_components : int or "auto"
    anchor : "last" or "first"
        The snapshot in which the walk takes its first step. "last" is ``P_T ⋯ P_1``, and shows the
        present in the light of its past. "first" is ``P_1 ⋯ P_T``, and finds the sets that stay together.
    alpha : float from 0 to 1
        The density normalisation of each snapshot's kernel, as in :class:`DiffusionMap`.
    robust : bool
        Keep copies and tiny cliques from shaping the fit, and link the pieces of a graph that has fallen apart.
    allow_missing : bool
        Take a row of NaN to mean that the sample was not seen in that snapshot. False refuses such rows.

    The other parameters are those of :class:`AlternatingDiffusion`, with a snapshot for a view.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        At the last time.
    embeddings_ : array of shape (n_snapshots, n_samples, n_components)
        At every time. Computed on first use, in time quadratic in the number of snapshots.
    eigenvalues_, residuals_, support_, excluded_
        As in :class:`AlternatingDiffusion`.
    """

    _saved_as = "TimeCoupledDiffusion"
    _noun = "snapshot"
    _is_used: Array = np.empty(0, bool)  # for each snapshot, False if it was blank

    def __init__(
        self,
        n_components: int | str = 2,
        *,
        anchor: str = "last",
        alpha: float = 1.0,
        n_neighbors: Any = 15,
        metric: Any = "euclidean",
        scale: Any = None,
        bandwidth: Any = "self-tuning",
        bandwidth_neighbor: Any = None,
        self_loops: bool = False,
        exclude_window: int = 0,
        robust: bool = True,
        allow_missing: bool = True,
        eigen_solver: str = "auto",
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        scheduler: Any = None,
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.anchor = anchor
        self.alpha = alpha
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.scale = scale
        self.bandwidth = bandwidth
        self.bandwidth_neighbor = bandwidth_neighbor
        self.self_loops = self_loops
        self.exclude_window = exclude_window
        self.robust = robust
        self.allow_missing = allow_missing
        self.eigen_solver = eigen_solver
        self.memory_limit = memory_limit
        self.work_dir = work_dir
        self.scheduler = scheduler
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _split(self, X: Any) -> list[Any]:
        return list_snapshots(X)

    def _recipe(self) -> TimeCoupling:
        return TimeCoupling(one_of("anchor", self.anchor, "last", "first"))

    def _pose(self, X: Any, groups: Any) -> tuple[Problem, Inputs]:
        """Blank snapshots are passed over: the problem has a view for each of the others."""
        self._is_used = np.empty(0, bool)
        (inputs, own_settings, settings), runtime = self._read(X), self._runtime()
        codes = group_codes(groups, inputs.matrices[0].shape[0], inputs.index)
        plan_fit(inputs.matrices, own_settings, self._recipe(), settings, sum(self._counts()), runtime)
        matrices = [staged(matrix, name, runtime) for matrix, name in zip(inputs.matrices, inputs.names, strict=True)]
        snapshots = zip(matrices, inputs.names, own_settings, strict=True)
        self._is_used = np.array([seen_rows(*each, settings.allow_missing, runtime).any() for each in snapshots])
        if not self._is_used.any():
            raise all_blank()
        used = Inputs(self._used(matrices), self._used(inputs.names), self._used(inputs.columns), inputs.index)
        return pose_problem(used, self._used(own_settings), self._recipe(), settings, runtime, codes), used

    def _used(self, each: list[Any]) -> list[Any]:
        return list(compress(each, self._is_used))

    def _names(self, n_views: int) -> list[str]:
        """New samples come without the blank snapshots, but messages keep the user's numbers."""
        if n_views == np.count_nonzero(self._is_used):
            return self._used(super()._names(len(self._is_used)))
        return super()._names(n_views)

    def _read_new(self, X: Any) -> Inputs:
        self._check_fitted()
        if len(snapshots := list_snapshots(X)) != len(self._is_used):
            raise ValueError(f"the model has {len(self._is_used)} snapshots but got {len(snapshots)}")
        return super()._read_new(self._used(snapshots))

    def _coordinates(self, functions: Array) -> Array:
        return functions[:, self._kept] * self._fit.core.operator.amplitudes(self._fit.values[self._kept])

    def distances(self, rows: Any = None, cols: Any = None) -> Array:
        """Euclidean distances between rows of the product of the walks: (len(rows), len(cols))."""
        return self._walk_distances(rows, cols, 1)

    def _column_weights(self) -> float:
        """The search is in float32, where tiny coordinates would vanish. A power of two changes no digit."""
        return 2.0 ** -int(np.frexp(self._fit.values[0] ** 0.5)[1])

    def kneighbors(self, X: Any = None, n_neighbors: int = 10, return_distance: bool = True) -> Any:
        distances, indices = super().kneighbors(X, n_neighbors)
        return (distances / self._column_weights(), indices) if return_distance else indices

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"is_used": self._is_used}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._is_used = state.get("is_used", np.ones(len(self._fit.views), bool))

    @property
    def embeddings_(self) -> Array:
        self._check_fitted()
        if "every_time" not in self._cache:
            runtime, counts = self._fit.runtime, np.maximum(np.cumsum(self._is_used), 1)
            embeddings = runtime.empty((len(counts), *self.embedding_.shape), np.float64)
            embeddings[counts == counts[-1]] = later = self.embedding_
            with serial_blas:
                for count in runtime.progress(range(counts[-1] - 1, 0, -1), "times"):
                    embedding = self._embedding_of_first(count)
                    follows = np.einsum("ij,ij->j", embedding, later) >= 0
                    embeddings[counts == count] = later = embedding * np.where(follows, 1, -1)
            self._cache["every_time"] = embeddings
        return self._cache["every_time"]

    def _embedding_of_first(self, count: int) -> Array:
        """The embedding of the first ``count`` snapshots alone, from the graphs already built."""
        fit, core = self._fit, self._fit.core
        chain = tuple(step for step in core.operator.rounds[0] if step[0] < count)
        operator = ChainOperator(core.operator.walks[:count], [chain], 1, fit.runtime)
        spectrum = fit.solve(self._kept.max() + 1, operator)
        earlier = replace(
            fit,
            core=Core(core.rows, core.kernels[:count], operator),
            outside=FirstSteps(fit.outside.steps[:count], fit.outside.matches),
            values=spectrum.values,
            functions=eigenfunctions(operator, spectrum),
        )
        return earlier.on_every_row(lambda block: (block * operator.amplitudes(spectrum.values))[:, self._kept])
