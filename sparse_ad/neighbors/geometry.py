"""A view's rows in the form that the neighbour search takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.inputs.rows import BLOCK_VALUES, ascending_order, block_rows, read_rows, some_rows
from sparse_ad.neighbors import Graph, Index, build_index
from sparse_ad.neighbors.candidates import PrecomputedIndex
from sparse_ad.neighbors.projection import FARTHEST, Projection
from sparse_ad.neighbors.scaling import Scaling
from sparse_ad.runtime import Runtime

_ALIASES = {
    "l2": "euclidean",
    "minkowski": "euclidean",
    "l1": "manhattan",
    "taxicab": "manhattan",
    "cityblock": "manhattan",
    "linf": "chebyshev",
    "linfty": "chebyshev",
    "linfinity": "chebyshev",
}
_ANGULAR = ("cosine", "correlation")  # half the squared Euclidean distance of unit rows
_SHIFT_FREE = ("euclidean", "sqeuclidean", "manhattan", "chebyshev")
SAMPLE_VALUES = 2**22


def _power_of_two(magnitude: float) -> float:
    """A unit near ``magnitude`` that rounds nothing; 1 where float32 has room to spare."""
    return 1.0 if magnitude == 0 or 2.0**-20 < magnitude < 2.0**20 else 2.0 ** round(float(np.log2(magnitude)))


def _directions(block: Any) -> Any:
    """Rows of unit length. Left at the origin, an empty row would be every row's neighbour, so it gets a direction."""
    width = block.shape[1]
    sizes = abs(block).max(axis=1).toarray() if sparse.issparse(block) else np.abs(block).max(axis=1)
    if not sizes.all():
        columns = np.arange(0, width, width // 256 + 1)
        signs = sparse.csr_array(((-1.0) ** np.arange(len(columns)), columns, [0, len(columns)]), (1, width))
        block = block + sparse.csr_array((sizes == 0)[:, None] * 1.0) @ signs
    block = block * (1 / np.where(sizes > 0, sizes, 1))[:, None]
    block = block * (1 / np.sqrt((block * block).sum(axis=1)))[:, None]
    return block.tocsr() if sparse.issparse(block) else block


def _stays_sparse(data: Any, metric: str, scale: str | None) -> bool:
    if not sparse.issparse(data) or scale == "rank" or metric == "correlation":
        return False
    # Dense search is much the faster, so sparse data is expanded while that costs little memory.
    n, width = data.shape
    return metric == "precomputed" or n * width > max(64 * data.nnz, 256 * n, 2**24)


def _filled(
    convert: Callable[[np.ndarray], Any], rows: np.ndarray, width: int, step: int, runtime: Runtime
) -> np.ndarray:
    points = runtime.empty((len(rows), width), np.float32, written_once=True)
    # The data is read front to back, since it may be a file that is larger than memory.
    order = ascending_order(rows) if len(rows) > step else None

    def fill(part: slice) -> None:
        places = part if order is None else order[part]
        points[places] = convert(rows[places])

    runtime.blocks(fill, len(rows), max(1, step))
    return points


def has_linear_metric(metric: str) -> bool:
    """Whether the metric is a function of the Euclidean distance between a view's points."""
    return _ALIASES.get(metric, metric) in (*_ANGULAR, "euclidean", "sqeuclidean")


def searches_by_tree(data: Any, metric: str, scale: str | None) -> bool:
    return has_linear_metric(metric) and not _stays_sparse(data, metric, scale)


@dataclass
class Geometry:
    """How a view's rows become float32 points, and the points' distances those of its metric."""

    metric: str
    stays_sparse: bool
    scaling: Scaling | None = None
    unit: float = 1.0  # one unit of distance between points, in the user's (scaled) units
    projection: Projection | None = None  # the learned metric, applied last
    is_thrifty: bool = True  # False for models of format 1, whose answers came from a more thorough search

    @classmethod
    def learn(cls, data: Any, rows: np.ndarray, metric: str, scale: str | None, runtime: Runtime) -> "Geometry":
        metric = _ALIASES.get(metric, metric)
        width = data.shape[1]
        if metric not in (*_SHIFT_FREE, *_ANGULAR, "precomputed"):
            from sparse_ad.neighbors.general import check_metric

            check_metric(metric)
        self = cls(metric, _stays_sparse(data, metric, scale))
        count = np.clip(SAMPLE_VALUES // width, 64, 2**16 if scale == "rank" else 2048)
        sample = self._read(data, rows[some_rows(len(rows), count)])
        if scale == "rank":
            self.scaling = Scaling.ranks(sample)
        elif scale == "standard":
            self.scaling = self._standardising(data, rows, sample, runtime)
        elif metric == "precomputed" or metric in _SHIFT_FREE:
            self._choose_units(data, sample)
        return self

    def _standardising(self, data: Any, rows: np.ndarray, sample: Any, runtime: Runtime) -> Scaling:
        # Moments about a real row, in units of the sample, neither cancel nor overflow.
        origin = np.zeros(data.shape[1]) if self.stays_sparse else sample[0]
        size = np.ones(data.shape[1]) if self.stays_sparse else np.abs(sample - origin).max(axis=0)
        rough = Scaling(origin, 1 / np.where(size > 0, size, 1))

        def moments(part: slice) -> np.ndarray:
            block = rough.apply(self._read(data, rows[part]))
            return np.array([block.sum(axis=0), (block * block).sum(axis=0)]) / len(rows)

        mean, square = np.sum(runtime.blocks(moments, len(rows), block_rows(data)), axis=0)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        # Sparse rows cannot be centred, so no rows are where that would change the distances.
        is_centred = self.metric in (*_SHIFT_FREE, "correlation")
        return Scaling(
            (origin + mean / rough.factor) * is_centred, rough.factor / np.where(deviation > 1e-7, deviation, 1)
        )

    def _choose_units(self, data: Any, sample: Any) -> None:
        sample = sample[some_rows(sample.shape[0], 256)]
        is_offset_free = self.stays_sparse or self.metric == "precomputed"
        centre = np.zeros(data.shape[1]) if is_offset_free else np.median(sample, axis=0)
        sizes = np.abs(sample.data if self.stays_sparse else sample - centre)
        sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
        self.unit = _power_of_two(float(np.median(sizes)) if sizes.size else 0)
        # Differences of float32 values lose nothing, so such data is searched where it lies.
        if self.unit != 1 or not (data.dtype == np.float32 or self.metric == "precomputed"):
            self.scaling = Scaling(centre, np.full(data.shape[1], 1 / self.unit))
        self.unit **= 2 if self.metric == "sqeuclidean" else 1

    def _read(self, data: Any, rows: np.ndarray) -> Any:
        block = read_rows(data, rows)
        if self.stays_sparse and (sparse.issparse(block) or self.metric != "precomputed"):
            return sparse.csr_array(block, dtype=np.float64)
        expand = sparse.issparse(block) and self.metric != "precomputed"
        return (block.toarray() if expand else block).astype(np.float64)

    def _scaled(self, data: Any, rows: np.ndarray) -> Any:
        block = self._read(data, rows)
        return self.scaling.apply(block) if self.scaling else block

    def _convert(self, data: Any, rows: np.ndarray) -> Any:
        block = self._scaled(data, rows)
        if self.metric == "correlation":
            block = block - block.mean(axis=1, keepdims=True)
        if self.metric in _ANGULAR:
            block = _directions(block)
        values = block.data if sparse.issparse(block) else block
        np.clip(values, *((0.0, np.inf) if self.metric == "precomputed" else (-FARTHEST, FARTHEST)), out=values)
        return block.astype(np.float32)

    def _projected(self, data: Any, rows: np.ndarray, projection: Projection) -> np.ndarray:
        scaling = self.scaling
        if (
            sparse.issparse(data)
            or self.stays_sparse
            or self.metric in _ANGULAR
            or (scaling and scaling.knots is not None)
        ):
            return projection.apply(self._convert(data, rows), np.arange(len(rows)))
        return projection.apply(data, rows, *((scaling.shift, scaling.factor) if scaling else ()))

    def points(self, data: Any, rows: np.ndarray, runtime: Runtime, copy: bool = False) -> Any:
        """The points of these ``rows``. Unless ``copy`` is set, they may be the data itself."""
        if projection := self.projection:
            return _filled(
                lambda part: self._projected(data, part, projection),
                rows,
                projection.matrix.shape[1],
                block_rows(data) if self.stays_sparse else BLOCK_VALUES // data.shape[1],
                runtime,
            )
        unchanged = self.scaling is None and self.metric not in _ANGULAR
        if unchanged and self.metric == "precomputed":
            return read_rows(data, rows)
        if self.stays_sparse or self.metric == "precomputed":
            return self._convert(data, rows)
        unchanged = unchanged and isinstance(data, np.ndarray) and data.dtype == np.float32
        if unchanged and len(rows) == len(data) and data.flags.c_contiguous and not copy:
            return read_rows(data, rows)
        convert = read_rows if unchanged else self._convert
        return _filled(lambda part: convert(data, part), rows, data.shape[1], BLOCK_VALUES // data.shape[1], runtime)

    @property
    def has_dense_points(self) -> bool:
        return self.metric != "precomputed" and (self.projection is not None or not self.stays_sparse)

    def unlearned(self) -> "Geometry":
        return replace(self, projection=None)

    def index(self, points: Any, rows: np.ndarray, seed: int, runtime: Runtime) -> Index:
        """An index over ``points``, which stand for these ``rows`` of the view."""
        if self.metric == "precomputed":
            return PrecomputedIndex(points, rows, seed, runtime)
        is_euclidean = self.metric in (*_ANGULAR, "sqeuclidean")
        return build_index(points, "euclidean" if is_euclidean else self.metric, seed, runtime, self.is_thrifty)

    def in_metric(self, graph: Graph) -> Graph:
        """Turn an index's distances into the metric's, in place."""
        distances = graph.distances
        if self.metric in (*_ANGULAR, "sqeuclidean"):
            distances *= distances
            distances *= 0.5 if self.metric in _ANGULAR else 1
        return graph
