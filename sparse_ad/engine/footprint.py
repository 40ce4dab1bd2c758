"""The resident bytes of the stages that work on a sample of rows, or on a block at a time.

They are upper bounds for ordinary data, fitted to the peaks that ``scripts/benchmark_formats.py`` measures.
"""

from typing import Any, NamedTuple

from scipy import sparse

from sparse_ad.engine.dependence import MAX_ROWS as TEST_ROWS
from sparse_ad.engine.extension import BLOCK_ROWS
from sparse_ad.inputs.settings import ViewSettings
from sparse_ad.neighbors import geometry
from sparse_ad.neighbors.focus import learning
from sparse_ad.neighbors.focus.units import LEARNING_WIDTH
from sparse_ad.neighbors.reduced import SAMPLE_ROWS as PRINCIPAL_ROWS


class ViewOutline(NamedTuple):
    points: Any  # has their shape, and takes no memory
    has_dense_points: bool


class ModelOutline(NamedTuple):
    """What a saved model will take, known before it is loaded."""

    views: list[ViewOutline]
    n_inputs: int  # of the views, those that take new samples as they are given
    n_neighbors: int  # in all the views together
    n_functions: int
    resident: float
    large: float


def values_per_row(data: Any) -> float:
    return data.nnz / data.shape[0] if sparse.issparse(data) else data.shape[1]


def scaling_bytes(n_rows: int, width: int) -> float:
    """A scaling is learned from a sample of up to ``n_rows`` rows, of which it holds three copies in float64."""
    return 24 * min(n_rows * width, geometry.SAMPLE_VALUES)


def survey_bytes(data: Any) -> float:
    """A few thousand dense rows show a view's spreads and principal components, however wide it is."""
    return 20 * min(data.shape[0], PRINCIPAL_ROWS) * data.shape[1]


def focus_bytes(views: list[tuple[Any, ViewSettings]], n_threads: int) -> float:
    """For the largest sample that learning may take, which it does if a smaller one shows nothing in common."""
    is_dense = [geometry.searches_by_tree(data, own.metric, own.scale) for data, own in views]
    widest = max((data.shape[1] for (data, _), dense in zip(views, is_dense, strict=True) if dense), default=1)
    n = min(views[0][0].shape[0], learning.THOROUGH_ROWS, max(learning.SCALING_ROWS, learning.SAMPLE_VALUES // widest))
    choosing, sampling = list[float](), list[float]()
    for (data, _), dense in zip(views, is_dense, strict=True):
        width = data.shape[1]
        choosing.append(max(scaling_bytes(n, width), survey_bytes(data)) if dense else 0)
        sampling.append(5 * n * width if dense else 30 * n * values_per_row(data) + 24 * LEARNING_WIDTH * width)
    kept = n * sum(12 * min(data.shape[1], LEARNING_WIDTH) + 400 for data, _ in views)
    return max(sum(sorted(choosing)[-n_threads:]), kept + sum(sorted(sampling)[-n_threads:]))


def extension_bytes(n: int, n_neighbors: int, count: int) -> float:
    """For a block of samples that are placed through this many neighbours, in all the views together."""
    return min(n, BLOCK_ROWS) * (30 * n_neighbors + 40 * count)


def fitted_bytes(n: int, n_views: int) -> float:
    """What a finished fit holds for its samples."""
    return n * (50 + 20 * n_views)


def verdict_bytes(n: int, n_views: int, count: int) -> float:
    """The test and the agreement, beside the fit."""
    return fitted_bytes(n, n_views) + min(n, TEST_ROWS) * (1200 + 1500 * n_views) + n * (25 + 9 * count)
