"""Coifman and Hirn's diffusion maps for changing data: each snapshot diffuses alone, and all are compared."""

import copy
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray as Array
from sklearn.base import BaseEstimator

from sparse_ad.engine.planning import SIDE_BY_SIDE_SAMPLES, Plan, plan_query, plan_snapshots
from sparse_ad.engine.selection.shape import broad_first
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.engine.state import restore_snapshot, snapshot_state
from sparse_ad.estimators.changing.propagated import PropagatedDistances
from sparse_ad.estimators.changing.snapshot import AUTO_RANK, Job, resumed_or_fitted
from sparse_ad.estimators.changing.spectral import SpectralDistances, powers, root_of_gap
from sparse_ad.estimators.diffusion_map import DiffusionModel
from sparse_ad.estimators.storage import Savable
from sparse_ad.inputs.settings import Settings, number, view_settings, whole_number
from sparse_ad.inputs.snapshots import list_snapshots
from sparse_ad.inputs.views import read_inputs, row_numbers, view_names
from sparse_ad.operators.propagation import check_output_size
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.solver import Spectrum, default_tolerance

ROUNDING = 1e-4  # of a distance between snapshots of unit norm, whose points are in float32


class ChangingDiffusion(BaseEstimator, Savable):
    """Diffusion distances between snapshots of the same samples, and one space that holds them all.

    ``fit`` takes a list of snapshots, each (n_samples, its own n_features).

    Parameters
    ----------
    n_components : int
        Coordinates of ``embeddings_`` and ``snapshot_embedding_``.
    t : float of at least 1, ``numpy.inf`` or "auto"
        The diffusion time. "auto" is the first whole time at which the eigenpairs that are held carry the distances.
    rank : int or "auto"
        Eigenpairs held for each snapshot, the trivial one included. "auto" is 29, or more for a graph in many pieces.
    reference : int
        The snapshot whose eigenvectors are the axes of ``embeddings_``.
    alpha : float from 0 to 1
        The density normalisation of each snapshot's kernel, as in :class:`DiffusionMap`.
    robust : bool
        Count copies once, give no axis to a tiny clique, and link a graph that has more pieces than ``rank``.

    The other parameters are those of :class:`AlternatingDiffusion`, with a snapshot for a view.

    Attributes
    ----------
    embeddings_ : array of shape (n_snapshots, n_samples, n_components)
    global_distances_ : array of shape (n_snapshots, n_snapshots)
        ``‖A_a^t − A_b^t‖`` in the Frobenius norm. Computed on first use.
    snapshot_embedding_ : array of shape (n_snapshots, n_components)
        The graph of graphs: a diffusion map of the global distances, with each ``A^t`` scaled to unit norm.
    t_ : float
    eigenvalues_ : list of arrays
        Those held for each snapshot, starting with the trivial 1.
    excluded_ : boolean array of shape (n_snapshots, n_samples)
        Samples that did not shape a snapshot's graph, and were placed on it afterwards.
    """

    _saved_as = "ChangingDiffusion"
    _warns = True  # False for a model that we fit to data of our own making

    def __init__(
        self,
        n_components: int = 2,
        *,
        t: float | str = "auto",
        rank: int | str = "auto",
        reference: int = 0,
        alpha: float = 0.0,
        n_neighbors: Any = "auto",
        metric: Any = "euclidean",
        scale: Any = None,
        bandwidth: Any = "self-tuning",
        bandwidth_neighbor: Any = None,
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
        self.t = t
        self.rank = rank
        self.reference = reference
        self.alpha = alpha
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

    def _jobs(self, X: Any) -> list[Job]:
        params, snapshots = self.get_params(), list_snapshots(X)
        settings, own_settings = Settings.from_params(params, self._warns), view_settings(params, len(snapshots))
        count = whole_number("n_components", self.n_components, 1)
        rank = whole_number("rank", self.rank, max(2, count), "auto")
        t = self.t if np.ndim(self.t) == 0 and self.t in ("auto", np.inf) else number("t", self.t, 1)
        matrices = read_inputs(
            snapshots, [own.metric for own in own_settings], view_names(len(snapshots), "snapshot")
        ).matrices
        return [
            Job(f"snapshot {position}", matrix, own, settings, t, rank, count)
            for position, (matrix, own) in enumerate(zip(matrices, own_settings, strict=True))
        ]

    def _plan(self, jobs: list[Job], runtime: Runtime) -> Plan:
        n = jobs[0].data.shape[0]
        rank = AUTO_RANK if self.rank == "auto" else min(int(self.rank), n)
        return plan_snapshots(n, len(jobs), rank, self.n_components, runtime)

    def plan(self, X: Any) -> Plan:
        """The memory, disk and time that ``fit(X)`` would take, from shapes alone. ``MemoryError`` if it cannot fit."""
        return self._plan(self._jobs(X), self._runtime())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find each snapshot's eigenpairs, and embed them all in the reference's space."""
        jobs, runtime = self._jobs(X), self._runtime()
        reference, seed = _position("reference", self.reference, len(jobs)), jobs[0].settings.seed
        self._plan(jobs, runtime)
        with serial_blas:
            snapshots = _fit_snapshots(jobs, reference, runtime)
            self._adopt(snapshots, max(s.auto_time for s in snapshots) if self.t == "auto" else float(self.t), seed)
            axes = np.ascontiguousarray(snapshots[reference].vectors[:, self._axes(snapshots[reference])], np.float64)
            self.embeddings_ = runtime.empty((len(snapshots), *axes.shape), np.float64)
            with runtime.stage("embedding"):
                for a in range(len(snapshots)):
                    self.embeddings_[a] = self._distances.diffuse(a, axes)
        self.timings_, self.metadata_ = dict(runtime.timings), dict[str, Any]()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return ``embeddings_``."""
        return self.fit(X).embeddings_.copy()

    def _axes(self, reference: Snapshot) -> Array:
        """The eigenvectors to embed along. The trivial one comes last, unless nothing else outlasts ``t``."""
        order = np.roll(np.arange(len(reference.values)), 0 if self.t_ == np.inf else -1)
        if self.robust:
            values = powers(reference.values, np.inf) if self.t_ == np.inf else np.r_[0, reference.values[1:]]
            order = order[broad_first(Spectrum(values, reference.vectors, values).take(order))]
        return order[: self.n_components]

    def _adopt(self, snapshots: list[Snapshot], t: float, seed: int) -> None:
        runtime, self.t_, self._seed, self._cache = self._runtime(), t, seed, dict[str, Array]()
        self.eigenvalues_ = [snapshot.values for snapshot in snapshots]
        self.excluded_ = runtime.empty((len(snapshots), len(snapshots[0].vectors)), np.bool_)
        for snapshot, excluded in zip(snapshots, self.excluded_, strict=True):
            excluded[:], excluded[snapshot.rows] = True, False
            if snapshot.is_resolved(t):
                snapshot.walk = snapshot.to_all_rows = None
        self._distances = SpectralDistances(snapshots, t, runtime)
        if any(snapshot.walk for snapshot in snapshots):
            self._distances = PropagatedDistances(snapshots, t, seed, runtime)

    def _within_limit(self, n_outputs: int = 0) -> AbstractContextManager[None]:
        """Hold a query to the memory limit, given what the process uses by now."""
        plan_query(self.embeddings_.shape[1], n_outputs, self._distances.runtime)
        return serial_blas

    def _pair(self, a: int, b: int) -> tuple[int, int]:
        self._check_fitted()
        return _position("a", a, len(self.embeddings_)), _position("b", b, len(self.embeddings_))

    def change(self, a: int = 0, b: int = -1) -> Array:
        """The diffusion distance from each sample in snapshot ``a`` to itself in snapshot ``b``: (n_samples,)."""
        a, b = self._pair(a, b)
        with self._within_limit():
            return self._distances.change(a, b)

    def distances(self, a: int, rows: Any, b: int, cols: Any) -> Array:
        """``‖A_a^t[x] − A_b^t[y]‖`` for x in ``rows`` and y in ``cols``, where None is all: (len(rows), len(cols))."""
        (a, b), n = self._pair(a, b), self.embeddings_.shape[1]
        rows, cols = row_numbers(rows, n, "rows"), row_numbers(cols, n, "cols")
        check_output_size(len(rows), len(cols))
        with self._within_limit(len(rows) * len(cols)):
            return self._distances.between(a, rows, b, cols)

    def _products(self) -> Array:
        self._check_fitted()
        if "products" not in self._cache:
            with self._within_limit():
                self._cache["products"] = self._distances.frobenius_products()
        return self._cache["products"]

    @property
    def global_distances_(self) -> Array:
        return _distances_from(self._products())

    @property
    def snapshot_embedding_(self) -> Array:
        products = self._products()
        if "graph" not in self._cache:
            _, n, count = self.embeddings_.shape
            self._cache["graph"] = _graph_of_graphs(products, n, count, self._seed, self.eigen_solver)
        return self._cache["graph"]

    def _state(self) -> dict[str, Any]:
        return {
            "snapshots": [snapshot_state(snapshot) for snapshot in self._distances.snapshots],
            "t": self.t_,
            "seed": self._seed,
            "embeddings": self.embeddings_,
            "products": self._cache.get("products"),
            "timings": self.timings_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.embeddings_, self.timings_ = state["embeddings"], state["timings"]
        snapshots = [restore_snapshot(snapshot, self.embeddings_.shape[1]) for snapshot in state["snapshots"]]
        self._adopt(snapshots, state["t"], state["seed"])
        if state["products"] is not None:
            self._cache["products"] = state["products"]


def _position(name: str, value: Any, count: int) -> int:
    if not isinstance(value, int | np.integer) or not -count <= value < count:
        raise ValueError(f"{name} must be the position of one of the {count} snapshots, not {value!r}")
    return int(value) % count


def _fit_snapshots(jobs: list[Job], reference: int, runtime: Runtime) -> list[Snapshot]:
    """The reference comes first: if its pieces are linked, all are, so that a step of time means the same in each."""
    first, is_linked = resumed_or_fitted(jobs[reference], runtime)
    others = [job._replace(link=is_linked) for position, job in enumerate(jobs) if position != reference]
    across, within = copy.copy(runtime), runtime.quiet()
    across.n_threads = max(1, min(runtime.n_threads, len(others), SIDE_BY_SIDE_SAMPLES // len(first.vectors)))
    across.n_threads = 1 if runtime.is_short_of_memory else across.n_threads
    within.n_threads = runtime.n_threads // across.n_threads
    with runtime.stage("other snapshots"):
        if runtime.scheduler is None:
            fitted = across.map(partial(resumed_or_fitted, runtime=within), others, "snapshots")
        else:
            fitted = list(runtime.distribute(resumed_or_fitted, others, within))
    snapshots = [snapshot for snapshot, _ in fitted]
    return [*snapshots[:reference], first, *snapshots[reference:]]


def _distances_from(products: Array) -> Array:
    return root_of_gap(np.add.outer(np.diag(products), np.diag(products)), products)


def _graph_of_graphs(products: Array, n_samples: int, n_components: int, seed: int, eigen_solver: str) -> Array:
    """A diffusion map of the snapshots, from their inner products. Axes that do not exist are zero."""
    # Each chance break in a graph adds to its norm, and so to its distance from all others: scale that away.
    norms = np.sqrt(np.diag(products))
    distances = _distances_from(products / np.outer(norms, norms))
    distances[distances < max(ROUNDING, default_tolerance(n_samples) / 2)] = 0  # or rounding would be drawn as shape
    n, embedding = len(distances), np.zeros((len(distances), n_components))
    if distances.any():
        model = DiffusionModel(
            min(n_components, n - 1),
            n_neighbors=n - 1,
            metric="precomputed",
            bandwidth=0.1,  # of the squared median, since distances level off between unlike snapshots
            self_loops=n <= 4,  # among so few, a walk that cannot rest has no slow mode
            robust=False,
            eigen_solver=eigen_solver,
            n_jobs=1,
            random_state=seed,
        )
        model._warns = False  # one odd snapshot may well take an axis
        embedding[:, : n - 1] = model.fit(distances / np.median(distances[distances > 0])).embedding_
    return embedding
