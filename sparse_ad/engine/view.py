"""One view, from its data to its walk."""

import warnings
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.errors import DataWarning, Message, Parameter, use
from sparse_ad.inputs.rows import block_rows, present_rows, read_rows, some_rows
from sparse_ad.inputs.settings import Settings, ViewSettings
from sparse_ad.inputs.staging import staged
from sparse_ad.kernel import Kernel
from sparse_ad.kernel.walk import Walk
from sparse_ad.neighbors import Barrier, Index
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.runtime import Runtime

# With a fixed bandwidth, n_neighbors="auto" lists neighbours down to a weight of exp(-9), in at most so many edges.
KERNEL_REACH, MAX_AUTO_EDGES = 9.0, 10**8


@dataclass
class View:
    name: str
    data: Any
    settings: ViewSettings
    present: np.ndarray  # False where a sample lacks this view
    geometry: Geometry
    content_hash: str = ""  # of the data, once a checkpoint has needed it

    @classmethod
    def prepare(cls, name: str, data: Any, settings: ViewSettings, allow_missing: bool, runtime: Runtime) -> "View":
        """Check the data and learn its scaling."""
        n, is_precomputed = data.shape[0], settings.metric == "precomputed"
        if n < 2:
            raise ValueError(f"{name} has 1 sample, and an embedding needs at least 2")
        if is_precomputed and data.shape[1] != n:
            raise ValueError(
                Message(
                    f"{name} has shape {data.shape}, but ",
                    Parameter("metric", "precomputed"),
                    " takes an n x n matrix of distances or a tuple (indices, distances)",
                )
            )
        data = staged(data, name, runtime)
        present = present_rows(data, name, settings.metric, allow_missing, runtime)
        rows = np.flatnonzero(present)
        if len(rows) < 2:
            raise ValueError(f"{name} is missing for all but {len(rows)} of the samples")
        if not is_precomputed and _all_equal(data, rows):
            raise ValueError(f"{name} has all its rows equal, so it says nothing about the samples")
        return cls(name, data, settings, present, Geometry.learn(data, rows, settings.metric, settings.scale, runtime))

    @property
    def is_precomputed(self) -> bool:
        return self.geometry.metric == "precomputed"

    @property
    def can_search_subsets(self) -> bool:
        return not (self.is_precomputed and sparse.issparse(self.data))

    def sample(self, runtime: Runtime) -> np.ndarray | None:
        """The points of some rows, if they are dense."""
        if not self.geometry.has_dense_points:
            return None
        rows, count = np.flatnonzero(self.present), int(np.clip(2**20 // self.data.shape[1], 32, 1000))
        return self.geometry.points(self.data, rows[some_rows(len(rows), count)], runtime).astype(np.float64)

    def own_seed(self, seed: int) -> int:
        """A seed for breaking ties, which must differ between views but not depend on their order or units."""
        rows = np.flatnonzero(self.present)
        block = read_rows(self.data, rows[some_rows(len(rows), 64)])
        rises = np.asarray((block[1:] > block[:-1]).sum(axis=1), np.int64)
        return (seed + zlib.crc32(rises.tobytes())) % 2**31

    def fingerprint(self, runtime: Runtime) -> tuple[str, ViewSettings]:
        from sparse_ad.runtime.checkpoints import fingerprint

        self.content_hash = self.content_hash or fingerprint(self.data, runtime)
        return self.content_hash, self.settings

    def walk(
        self, rows: np.ndarray, groups: np.ndarray | None, settings: Settings, runtime: Runtime
    ) -> tuple[Kernel, Walk]:
        """The kernel and walk among ``rows``, in their order. Those of a precomputed view must ascend."""
        geometry, epsilon = self.geometry, self.settings.epsilon
        epsilon = epsilon and epsilon / geometry.unit / geometry.unit
        with runtime.stage("neighbours", f"{self.name}, {len(rows):,} samples"):
            points = geometry.points(self.data, rows, runtime)
            index = geometry.index(points, rows, self.own_seed(settings.seed), runtime)
            k = min(self.settings.least_neighbors, len(rows) - 1)
            if epsilon and self.settings.n_neighbors == "auto":
                k = self._neighbors_within_kernel(index, points, k, epsilon)
            graph = geometry.in_metric(index.graph(k, Barrier.among(rows, groups, settings.exclude_window)))
            del index, points
        if (graph.indices[:, 0] < 0).all():
            raise ValueError(
                Message(
                    f"{self.name} gives no sample a neighbour",
                    remedies=[
                        ["lower ", Parameter("exclude_window")],
                        ["check the groups and any distances that you gave"],
                    ],
                )
            )
        with runtime.stage("kernel", self.name):
            kernel = Kernel.fit(graph, min(k, self.settings.bandwidth_neighbor or max(1, k // 2)), epsilon)
            return kernel, kernel.walk(graph, settings.self_loops, settings.alpha, runtime)

    def _neighbors_within_kernel(self, index: Index, points: Any, k: int, epsilon: float) -> int:
        n = points.shape[0]
        probes, most = points[some_rows(n, 256)], min(n - 1, max(k, MAX_AUTO_EDGES // n))
        while True:
            exponents = self.geometry.in_metric(index.query(probes, min(most, 2 * k))).distances ** 2 / epsilon
            needed = int((exponents < KERNEL_REACH).sum(axis=1).max())
            if needed < exponents.shape[1] or exponents.shape[1] == n - 1:
                return max(k, needed)
            k = exponents.shape[1]
            if k == most:
                message = f"the bandwidth of {self.name} spans more than {k} neighbours, and is cut off there"
                warnings.warn(Message(message, remedies=[["narrow it"], use("n_neighbors")]), DataWarning, stacklevel=2)
                return k


def _all_equal(data: Any, rows: np.ndarray) -> bool:
    first, step = read_rows(data, rows[:1]), min(1024, block_rows(data))
    for start in range(0, len(rows), step):
        block = read_rows(data, rows[start : start + step])
        differences = (block != first[np.zeros(block.shape[0], int)]) if sparse.issparse(block) else block != first
        if differences.sum():
            return False
    return True
