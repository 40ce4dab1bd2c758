"""Coordinates of what only one view sees: a diffusion map of what the other views leave unexplained."""

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import eigh

from sparse_ad.engine.regression import SmoothBasis, folds_among, regress
from sparse_ad.engine.result import Fit
from sparse_ad.estimators.landmarks import (
    OfSamples,
    kept_features,
    landmarks_of,
    map_of_landmarks,
    of_unit_size,
    on_core,
)
from sparse_ad.neighbors import Barrier
from sparse_ad.neighbors.focus.directions import leading_axes
from sparse_ad.neighbors.focus.units import LEARNING_WIDTH

COMPONENTS, RESIDUAL_COMPONENTS = 192, 48  # a weak source hides among the later components of a strong one
# A residual may turn with the common variable, as a torus's does, and then meets itself. The common coordinates
# stand beside it to keep such places apart, at a size that leaves the private variables the slowest.
COMMON_SIZE = 0.3
SPARE = 6  # eigenvectors


def _predictors(fit: Fit, common: OfSamples, view: int, landmarks: Array) -> OfSamples:
    """Smooth functions of the common coordinates, and the other views' features, which hold the sharp detail."""
    basis = SmoothBasis.over(common(landmarks))
    others = [at for at, other in enumerate(fit.views) if at != view and other.geometry.metric != "precomputed"]
    parts = [lambda samples: basis.at(common(samples)), *(kept_features(fit, at, LEARNING_WIDTH) for at in others)]
    parts = [of_unit_size(part, landmarks) for part in parts]
    return lambda samples: np.hstack([part(samples) for part in parts])


def private_coordinates(
    fit: Fit, groups: Array | None, common: OfSamples, view: int, features: OfSamples, count: int
) -> Array:
    """``count`` coordinates for every input row, from the view's ``features`` and the ``common`` coordinates."""
    landmarks = landmarks_of(fit)
    common = of_unit_size(common, landmarks)
    predictors = _predictors(fit, common, view, landmarks)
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
    mixtures /= (model.embedding_ @ mixtures).std(axis=0)
    mixtures *= np.sign(mixtures[np.abs(mixtures).argmax(axis=0), np.arange(count)])
    return fit.by_row(on_core(fit, lambda samples: model._place([points(samples)]) @ mixtures), view)
