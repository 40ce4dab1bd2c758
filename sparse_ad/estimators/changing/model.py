"""Coifman and Hirn's diffusion maps for changing data: each snapshot diffuses alone, and all are compared."""

import copy
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.planning import SIDE_BY_SIDE_SAMPLES, Plan, plan_snapshots
from sparse_ad.engine.selection.shape import broad_first
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.engine.state import restore_snapshot, snapshot_state
from sparse_ad.estimators.changing.graph_of_graphs import global_distances, graph_of_graphs
from sparse_ad.estimators.changing.propagated import PropagatedDistances
from sparse_ad.estimators.changing.snapshot import AUTO_RANK, Job, resumed_or_fitted
from sparse_ad.estimators.changing.spectral import SpectralDistances, powers
from sparse_ad.estimators.changing.times import own_times
from sparse_ad.estimators.storage import Savable
from sparse_ad.inputs.settings import Settings, number, view_settings, whole_number
from sparse_ad.inputs.snapshots import all_blank, list_snapshots, seen_rows
from sparse_ad.inputs.staging import staged
from sparse_ad.inputs.views import read_inputs, row_numbers, view_names
from sparse_ad.operators.propagation import check_output_size
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.solver import Spectrum

QUERY_BYTES, QUERY_BYTES_PER_THREAD = 120, 2**23  # resident; the first is for each sample


class ChangingModel(Savable):
    """:class:`ChangingDiffusion` without scikit-learn, which takes longer to import than a small fit."""

    embeddings_: Array
    _saved_as = "ChangingDiffusion"
    _warns = True  # False for a model that we fit to data of our own making

    def __init__(
        self,
        n_components: int = 2,
        *,
        t: float | str = "auto",
        rank: int | str = "auto",
        reference: int | str = "auto",
        alpha: float = 0.0,
        n_neighbors: Any = "auto",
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
        self.allow_missing = allow_missing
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
        self._plan(jobs, runtime)
        with serial_blas:
            reference = self._reference(jobs, runtime)
            snapshots = _fit_snapshots(jobs, reference, runtime)
            t = max(snapshot.auto_time for snapshot in snapshots) if self.t == "auto" else float(self.t)
            self._adopt(
                snapshots, t, own_times(snapshots, t, self.t == "auto", runtime), jobs[0].settings.seed, runtime
            )
            with runtime.stage("embedding"):
                self._embed(reference, runtime)
        self.timings_, self.metadata_ = dict(runtime.timings), dict[str, Any]()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit, and return ``embeddings_``."""
        return self.fit(X).embeddings_.copy()

    def _reference(self, jobs: list[Job], runtime: Runtime) -> int:
        is_auto = isinstance(self.reference, str) and self.reference == "auto"
        counts = {}
        for a in range(len(jobs)) if is_auto else [_position("reference", self.reference, len(jobs))]:
            name, data, own, settings = jobs[a][:4]
            seen = seen_rows(staged(data, name, runtime), name, own, settings.allow_missing, runtime)
            counts[a] = np.count_nonzero(seen)
            if seen.all():
                break
        if not any(counts.values()):
            raise all_blank() if is_auto else ValueError(f"the reference, {name}, is NaN in all or nearly all its rows")
        return max(counts, key=counts.__getitem__)

    def _embed(self, reference: int, runtime: Runtime) -> None:
        distances, snapshots = self._distances, self._distances.snapshots
        axes = np.ascontiguousarray(snapshots[reference].vectors[:, self._axes(snapshots[reference])], np.float64)
        self.embeddings_ = runtime.empty((len(snapshots), *axes.shape), np.float64)
        for a, embedding in enumerate(self.embeddings_):
            reach = distances.reach(a, distances.shared(a, reference))
            np.divide(distances.diffuse(a, axes).T, reach, out=embedding.T)

    def _axes(self, reference: Snapshot) -> Array:
        """The eigenvectors to embed along. The trivial one comes last, unless nothing else outlasts ``t``."""
        order = np.roll(np.arange(len(reference.values)), 0 if self.t_ == np.inf else -1)
        if self.robust:
            values = powers(reference.values, np.inf) if self.t_ == np.inf else np.r_[0, reference.values[1:]]
            order = order[broad_first(Spectrum(values, reference.vectors, values).take(order))]
        return order[: self.n_components]

    def _adopt(self, snapshots: list[Snapshot], t: float, times: list[float], seed: int, runtime: Runtime) -> None:
        self.t_, self._seed, self._cache = t, seed, dict[str, Array]()
        self.eigenvalues_ = [snapshot.values for snapshot in snapshots]
        self.excluded_, self.missing_ = runtime.empty((2, len(snapshots), len(snapshots[0].vectors)), np.bool_)
        for snapshot, time, excluded, missing in zip(snapshots, times, self.excluded_, self.missing_, strict=True):
            excluded[:], excluded[snapshot.rows] = True, False
            missing[:] = False if snapshot.seen is None else ~snapshot.seen
            if snapshot.is_resolved(time):
                snapshot.walk = snapshot.to_all_rows = None
        runtime = copy.copy(runtime)
        runtime.scheduler = None  # later calls must not need the cluster
        self._distances = SpectralDistances(snapshots, times, runtime)
        if any(snapshot.walk for snapshot in snapshots):
            self._distances = PropagatedDistances(snapshots, times, seed, runtime)

    def _within_limit(self, n_outputs: int = 0) -> AbstractContextManager[None]:
        """Hold a query to the memory limit, given what the process uses by now."""
        n, runtime = self.embeddings_.shape[1], self._distances.runtime
        runtime.reserve(QUERY_BYTES * n + 8 * n_outputs + QUERY_BYTES_PER_THREAD * runtime.n_threads, 800 * n)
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

    def _products(self) -> tuple[Array, Array]:
        self._check_fitted()
        if "products" not in self._cache:
            with self._within_limit():
                self._cache["norms"], self._cache["products"] = self._distances.global_products()
        return self._cache["norms"], self._cache["products"]

    @property
    def global_distances_(self) -> Array:
        return global_distances(*self._products())

    @property
    def snapshot_embedding_(self) -> Array:
        products = self._products()
        if "graph" not in self._cache:
            _, n, count = self.embeddings_.shape
            self._cache["graph"] = graph_of_graphs(*products, n, count, self._seed, self.eigen_solver)
        return self._cache["graph"]

    def _state(self) -> dict[str, Any]:
        return {
            "snapshots": [snapshot_state(snapshot) for snapshot in self._distances.snapshots],
            "t": self.t_,
            "times": np.array(self._distances.times, np.float64),
            "missing": self.missing_ if self.missing_.any() else None,
            "seed": self._seed,
            "embeddings": self.embeddings_,
            "norms": self._cache.get("norms"),
            "products": self._cache.get("products"),
            "timings": self.timings_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.embeddings_, self.timings_ = state["embeddings"], state["timings"]
        snapshots = [restore_snapshot(snapshot, self.embeddings_.shape[1]) for snapshot in state["snapshots"]]
        if (missing := state.get("missing")) is not None:
            if missing.shape != self.embeddings_.shape[:2] or missing.dtype != bool:
                raise ValueError("the mask of missing samples has the wrong size")
            for snapshot, own in zip(snapshots, missing, strict=True):
                snapshot.seen = ~own if own.any() else None
        times = list(state.get("times", [state["t"]] * len(snapshots)))
        self._adopt(snapshots, state["t"], times, state["seed"], self._runtime())
        if (products := state["products"]) is not None:
            norms = state.get("norms", np.broadcast_to(np.diag(products)[:, None], products.shape))
            self._cache |= {"norms": norms, "products": products}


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
