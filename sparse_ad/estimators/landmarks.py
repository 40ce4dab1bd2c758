"""What questions about a fit start from: the core's features in each view's own geometry, and small maps of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.result import Fit
from sparse_ad.estimators.diffusion_map import DiffusionModel
from sparse_ad.inputs.rows import in_blocks, some_rows
from sparse_ad.neighbors.focus.learning import sample_size
from sparse_ad.neighbors.focus.units import ScaledSample
from sparse_ad.neighbors.geometry import Geometry

LANDMARKS, BLOCK_ROWS = 3000, 8192
OfSamples = Callable[[Array], Array]  # a row for each of some positions in the core


def landmarks_of(fit: Fit, count: int = LANDMARKS) -> Array:
    """Positions in the core, in the order of the input."""
    position_of_row = np.full(len(fit.sample_of_row), -1, np.int32)
    position_of_row[fit.core.rows] = np.arange(len(fit.core.rows))
    return position_of_row[position_of_row >= 0][some_rows(len(fit.core.rows), count)]


def principal_features(fit: Fit, data: Any, rows: Array, geometry: Geometry, most: int) -> OfSamples:
    """Up to about ``most`` principal components of ``data``, in which the core's samples are ``rows``."""
    chosen = rows[landmarks_of(fit, sample_size(LANDMARKS, [(data, geometry)]))]
    sample = ScaledSample.of(data, chosen, None, geometry, fit.runtime, min(most, data.shape[1], len(chosen)))
    reduced = sample.projecting(sample.axes)
    return lambda samples: reduced.points(data, rows[samples], fit.runtime)


def _of_points(fit: Fit, points: Any, most: int) -> OfSamples:
    plain = Geometry("euclidean", sparse.issparse(points))
    return principal_features(fit, points, np.arange(len(fit.core.rows)), plain, most)


def fullest_features(fit: Fit, view: int, most: int) -> OfSamples:
    whole = fit.views[view].whole
    return kept_features(fit, view, most) if whole is None else _of_points(fit, whole, most)


def kept_features(fit: Fit, view: int, most: int) -> OfSamples:
    """What the model keeps of a view, without the weights that the learned metric put on some directions."""
    fitted = fit.views[view]
    if not fitted.geometry.projection:
        return _of_points(fit, fitted.points, most)
    _, sizes, axes = np.linalg.svd(fitted.geometry.projection.matrix.astype(np.float64), full_matrices=False)
    undo = (axes.T * sizes[0] / sizes.clip(1e-30))[:, sizes > 1e-12 * sizes[0]].astype(np.float32)
    return lambda samples: fitted.dense_points(samples) @ undo


def of_unit_size(features: OfSamples, landmarks: Array) -> OfSamples:
    """Centred, and with a total variance of one."""
    sample = features(landmarks).astype(np.float64)
    centre, size = sample.mean(axis=0), np.sqrt(sample.var(axis=0).sum()) or 1.0
    return lambda samples: ((features(samples) - centre) / size).astype(np.float32)


def map_of_landmarks(
    fit: Fit, groups: Array | None, landmarks: Array, points: Array, count: int, **kernel: Any
) -> DiffusionModel:
    """A diffusion map of the landmarks' ``points``, which bars the same neighbours as the fit did."""
    window, rows = fit.window * len(landmarks) // len(fit.sample_of_row), fit.core.rows[landmarks]
    model = DiffusionModel(
        min(count, len(landmarks) - 2),
        t=0,
        exclude_window=window,
        n_jobs=fit.runtime.n_threads,
        random_state=fit.seed,
        **kernel,
    )
    model._warns = False
    return model.fit(points, groups=None if groups is None else groups[rows])


def on_core(fit: Fit, function: OfSamples) -> Array:
    return in_blocks(
        lambda part: function(np.arange(part.start, part.stop)), len(fit.core.rows), BLOCK_ROWS, fit.runtime
    )
