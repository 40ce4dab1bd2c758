"""Any metric, and wide sparse data: all pairs for small views, pynndescent for large ones."""

import os
import pickle
import subprocess
import sys
import threading
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numba
import numpy as np
from scipy import sparse

from sparse_ad.errors import Message, Parameter, use
from sparse_ad.neighbors.candidates import nearest_listed
from sparse_ad.neighbors.graph import Barrier, Graph
from sparse_ad.neighbors.overlaps import Overlaps, first_guesses
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import with_writable_cache

EXACT_ROWS = 20_000
EXACT_PRODUCTS = 5e10  # of sparse values: about the time that pynndescent takes to compile
KD_TREE_FEATURES = 8
_MINKOWSKI = {"manhattan": 1, "chebyshev": np.inf}
# SciPy's name, for the metrics that it and pynndescent define alike.
_IN_SCIPY = {"manhattan": "cityblock"} | {name: name for name in ("chebyshev", "canberra", "braycurtis", "hamming")}
_OWN_DISTANCES = use("metric", "precomputed", "with distances of your own")
_REFUSED = [
    ("seuclidean standardised_euclidean", "needs each feature's variance", use("scale", "standard")),
    ("mahalanobis wminkowski weighted_minkowski", "needs weights", ["multiply the features by them first"]),
    ("kantorovich wasserstein sinkhorn", "needs a matrix of costs", _OWN_DISTANCES),
    ("dot inner_product true_angular", "is no distance", use("metric", "cosine")),
    ("bit_hamming bit_jaccard", "needs packed bits", use("metric", "hamming", "or 'jaccard' on unpacked ones")),
]


class _DescentGuard:
    """pynndescent runs on Numba's threading layer, which aborts under concurrent calls or after a fork."""

    def __init__(self) -> None:
        self.lock, self.usable = threading.Lock(), True

    def after_fork(self) -> None:
        self.lock = threading.Lock()
        try:
            self.usable = numba.threading_layer() != "omp"
        except ValueError:  # the parent never started a layer
            self.usable = True


_guard = _DescentGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_guard.after_fork)


@cache
def _pynndescent() -> ModuleType:
    return with_writable_cache(lambda: import_module("pynndescent"))


def _descend(
    points: Any, metric: str, k: int, seed: int, n_threads: int, start: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    if not _guard.usable:  # a freshly started process has a threading layer of its own
        job = pickle.dumps((points, metric, k, seed, n_threads, start))
        return pickle.loads(
            subprocess.run([sys.executable, "-m", __name__], input=job, stdout=subprocess.PIPE, check=True).stdout
        )
    data = sparse.csr_matrix(points) if sparse.issparse(points) else np.require(points, requirements="W")
    with _guard.lock:
        n_jobs = min(n_threads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
        return (
            _pynndescent()
            .NNDescent(data, metric, n_neighbors=k, random_state=seed, n_jobs=n_jobs, init_graph=start)
            .neighbor_graph
        )


@numba.njit(nogil=True)
def _all_pairs(metric: Any, queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    out = np.empty((len(queries), len(points)), np.float32)
    for i in range(len(queries)):
        for j in range(len(points)):
            out[i, j] = metric(queries[i], points[j])
    return out


def check_metric(metric: str) -> None:
    for names, fault, remedy in _REFUSED:
        if metric in names.split():
            raise ValueError(Message(Parameter("metric", metric), f" {fault}", remedies=[remedy]))
    if metric not in _IN_SCIPY and metric not in _pynndescent().distances.named_distances:
        raise ValueError(f"unknown metric {metric!r}: use one of pynndescent's names, or 'precomputed'")


class GeneralIndex:
    """Search among dense or CSR float32 ``points``. Queries are exact, so that batches cannot matter."""

    def __init__(self, points: Any, metric: str, seed: int, runtime: Runtime) -> None:
        self.points, self.metric, self.seed, self.runtime = points, metric, seed, runtime
        self.n, self._kd_tree = points.shape[0], None
        self._overlaps = Overlaps(points) if sparse.issparse(points) and metric == "euclidean" else None
        if metric in _MINKOWSKI and not sparse.issparse(points) and points.shape[1] <= KD_TREE_FEATURES:
            from scipy.spatial import KDTree

            self._kd_tree = KDTree(points)

    def graph(self, k: int, barrier: Barrier) -> Graph:
        everyone = np.arange(self.n)
        if self.n <= EXACT_ROWS or (self._overlaps and self._overlaps.products <= EXACT_PRODUCTS):
            return self._exact(self.points, everyone, k, barrier)
        width = min(self.n, k + 1 if barrier.bars_only_self else 3 * k + 2 * min(barrier.window, 4 * k))
        if self._kd_tree is not None:
            indices, distances = self._kd_query(self.points, width)
        else:
            self.runtime.log("pynndescent may first compile for a minute or two")
            start = first_guesses(self.points, width, self.seed, self.runtime) if sparse.issparse(self.points) else None
            indices, distances = _descend(self.points, self.metric, width, self.seed, self.runtime.n_threads, start)
        found = nearest_listed(
            lambda rows: (indices[rows], distances[rows]),
            everyone,
            everyone,
            width,
            k,
            barrier,
            self.seed,
            self.runtime,
        )
        short = np.flatnonzero(found.indices[:, -1] < 0)
        found.indices[short], found.distances[short], _ = self._exact(self.points, short, k, barrier)
        return found

    def query(self, points: Any, k: int) -> Graph:
        rows = np.arange(points.shape[0])
        if self._kd_tree is None:
            return self._exact(points, rows, k, None)
        width, names = min(k, self.n), np.arange(self.n)
        return nearest_listed(
            lambda at: self._kd_query(points[at], width), rows, names, width, k, None, self.seed, self.runtime
        )

    def _kd_query(self, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        assert self._kd_tree is not None
        return self._kd_tree.query(points, range(1, k + 1), p=_MINKOWSKI[self.metric])[::-1]

    def _exact(self, points: Any, rows: np.ndarray, k: int, barrier: Barrier | None) -> Graph:
        # A pair that is listed as an overlap takes about four times the memory of one in a dense block.
        names, width = np.arange(self.n), 4 * self._overlaps.width if self._overlaps else self.n
        return nearest_listed(
            lambda at: self._distances(points[at]), rows, names, width, k, barrier, self.seed, self.runtime
        )

    def _distances(self, queries: Any) -> Any:
        if self._overlaps:
            return self._overlaps.distances(queries)
        if sparse.issparse(queries) and self.metric == "manhattan":
            from sklearn.metrics.pairwise import manhattan_distances

            return manhattan_distances(queries, self.points.copy())  # it sorts its input in place
        if sparse.issparse(queries):
            step = max(1, 2**22 // queries.shape[1])
            dense = (self.points[start : start + step].toarray() for start in range(0, self.n, step))
            return np.hstack([self._dense_distances(queries.toarray(), points) for points in dense])
        return self._dense_distances(queries, self.points)

    def _dense_distances(self, queries: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.metric in _IN_SCIPY or self.metric == "euclidean":
            from scipy.spatial.distance import cdist

            return cdist(queries, points, _IN_SCIPY.get(self.metric, self.metric))
        function = _pynndescent().distances.named_distances[self.metric]
        return _all_pairs(function, queries, np.require(points, requirements="W"))


if __name__ == "__main__":  # the fresh process of _descend, which reads only what its parent sends
    pickle.dump(_descend(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
