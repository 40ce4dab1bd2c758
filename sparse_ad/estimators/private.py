"""Coordinates of what only one view sees: a diffusion map of what the other views leave unexplained."""

from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import eigh

from sparse_ad.engine.regression import SmoothBasis, folds_among, regress
from sparse_ad.engine.result import Fit
from sparse_ad.estimators.landmarks import (
    OfSamples,
    fullest_features,
    kept_features,
    landmarks_of,
    map_of_landmarks,
    of_unit_size,
    on_core,
    principal_features,
)
from sparse_ad.inputs.rows import present_rows
from sparse_ad.inputs.staging import staged
from sparse_ad.kernel.walk import as_block
from sparse_ad.neighbors import Barrier
from sparse_ad.neighbors.focus.directions import leading_axes
from sparse_ad.neighbors.focus.units import LEARNING_WIDTH, WIDTH
from sparse_ad.neighbors.geometry import Geometry

COMPONENTS, RESIDUAL_COMPONENTS = 192, 48  # a weak source hides among the later components of a strong one
# A residual may turn with the common variable, as a torus's does, and then meets itself. The common coordinates
# stand beside it to keep such places apart, at a size that leaves the private variables the slowest.
COMMON_SIZE = 0.3
SPARE = 6  # eigenvectors


def view_features(fit: Fit, view: int, name: str, data: Any, allow_missing: bool) -> OfSamples:
    """Those that the model keeps, or else the user's ``data``, in the view's units if it is as wide as the view."""
    fitted, geometry = fit.views[view], fit.views[view].geometry.unlearned()
    if data is None:
        if geometry.metric == "precomputed":
            raise ValueError(f"{name} was given as distances: pass its features as X")
        return fullest_features(fit, view, COMPONENTS)
    data = staged(data, "X", fit.runtime)
    if not present_rows(data, "X", "euclidean", allow_missing, fit.runtime)[fit.core.rows].all():
        raise ValueError("X is NaN for samples that had this view in the fit")
    if geometry.metric == "precomputed" or data.shape[1] != fitted.n_features:
        geometry = Geometry.learn(data, fit.core.rows, "euclidean", None, fit.runtime)
    return principal_features(fit, data, fit.core.rows, geometry, COMPONENTS)


def _seen_from(fit: Fit, view: int, features: OfSamples) -> OfSamples:
    """What stands for a view as a predictor of ``features``: its own, or else their means over its neighbours."""
    if fit.views[view].geometry.metric != "precomputed":
        return kept_features(fit, view, LEARNING_WIDTH)
    leading = on_core(fit, lambda samples: features(samples)[:, :WIDTH])
    means = fit.core.operator.walks[view].average(as_block(leading, np.float32, fit.runtime), fit.runtime)
    return lambda samples: means[samples]


def private_coordinates(
    fit: Fit, groups: Array | None, common: OfSamples, view: int, features: OfSamples, count: int
) -> Array:
    """``count`` coordinates for every input row, from the view's ``features`` and the ``common`` coordinates."""
    landmarks = landmarks_of(fit)
    common = of_unit_size(common, landmarks)
    basis = SmoothBasis.over(common(landmarks))
    # The other views hold sharp detail that the basis lacks, and what only some of the views share.
    parts = [_seen_from(fit, other, features) for other in range(len(fit.views)) if other != view]
    parts = [of_unit_size(part, landmarks) for part in (lambda samples: basis.at(common(samples)), *parts)]

    def predictors(samples: Array) -> Array:
        return np.hstack([part(samples) for part in parts])

    known, folds = predictors(landmarks), folds_among(Barrier.among(fit.core.rows[landmarks], groups, fit.window))
    shared = regress(known, sample := features(landmarks), folds)
    sample = sample - shared.predict(known)
    usual = np.median(lengths := np.linalg.norm(sample, axis=1)) or 1.0
    sample /= np.maximum(lengths, usual)[:, None]
    axes = leading_axes(sample.T @ sample, min(RESIDUAL_COMPONENTS, sample.shape[1]))

    def points(samples: Array) -> Array:
        residuals = features(samples) - shared.predict(predictors(samples))
        # The largest residuals are mostly what is left of a sharp common event, so they are drawn in.
        residuals /= np.maximum(np.sqrt(np.vecdot(residuals, residuals)), usual)[:, None]
        return np.c_[residuals @ axes, COMMON_SIZE * common(samples)]

    model = map_of_landmarks(fit, groups, landmarks, points(landmarks), count + SPARE)
    # The mixtures of its eigenvectors that are slowest, for each unit of variance that the predictors leave.
    left = model.embedding_ - regress(known, model.embedding_, folds).predict(known)
    mixtures = eigh(left.T @ left, np.diag(1 - model.eigenvalues_ + 1e-6))[1][:, : -count - 1 : -1]
    mixtures *= np.sign(mixtures[np.abs(mixtures).argmax(axis=0), np.arange(count)])
    found, smooth = model.embedding_ @ mixtures, parts[0]
    leftover = regress(smooth(landmarks), found, folds)  # of the common variable, if the view has little else
    sizes = (found - leftover.predict(smooth(landmarks))).std(axis=0)

    def place(samples: Array) -> Array:
        return (model._place([points(samples)]) @ mixtures - leftover.predict(smooth(samples))) / sizes

    return fit.by_row(on_core(fit, place), view)
