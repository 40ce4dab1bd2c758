"""What a pixel looks like: the local means of an image's planes, their local contrast, and how they curve."""

import numpy as np
from numpy import ndarray as Array
from scipy import ndimage

MEAN_WIDTH, TEXTURE_WIDTH = 0.6, 2.0  # in units of ``smoothing``
CURVE_WIDTH = 1.0  # pixels


def _radius(width: float) -> int:
    return int(2.5 * width + 0.5)


def feature_reach(smoothing: float) -> int:
    """How many pixels away a feature looks."""
    return _radius(MEAN_WIDTH * smoothing) + max(_radius(TEXTURE_WIDTH * smoothing), _radius(CURVE_WIDTH))


def blur(values: Array, valid: Array, width: float) -> Array:
    """Gaussian means of (rows, columns, planes) over the valid pixels."""

    def mean(planes: Array) -> Array:
        return ndimage.gaussian_filter(planes, width, radius=_radius(width), axes=(0, 1))

    if valid.all():
        return mean(values)
    return mean(np.where(valid[..., None], values, 0)) / np.maximum(mean(valid[..., None].astype(np.float32)), 1e-12)


def size(vectors: Array) -> Array:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def _steepest_slope(means: Array) -> Array:
    """Among each pixel and its eight neighbours."""
    if min(means.shape[:2]) < 2:
        return np.zeros(means.shape[:2], np.float32)
    return ndimage.maximum_filter(np.hypot(*map(size, np.gradient(means, axis=(0, 1)))), 3)


def pixel_features(planes: list[Array], smoothing: float) -> tuple[list[Array], Array]:
    """Each image's means, contrast, curvatures and slope in one window, and which pixels have data in both."""
    valid, features = ~np.isnan(planes[0][..., 0] + planes[1][..., 0]), []
    for own in planes:
        means = blur(own, valid, MEAN_WIDTH * smoothing)
        texture = blur(size(own - means)[..., None], valid, TEXTURE_WIDTH * smoothing)
        features.append(np.dstack([means, texture, blur(means, valid, CURVE_WIDTH) - means, _steepest_slope(means)]))
    return features, valid


def looks(features: Array) -> Array:
    """The means and the contrast, which are what the walks compare."""
    return features[..., : features.shape[-1] // 2]
