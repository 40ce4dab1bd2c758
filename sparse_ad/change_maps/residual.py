"""The default score: how differently the two images' walks average the images' features.

A step of one image's walk leads to the pixels that look alike in that image. Where nothing has
changed these look alike in the other image too, so ``(P_before − P_after) F`` is small.
"""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel import Kernel
from sparse_ad.neighbors import build_index
from sparse_ad.runtime import Runtime

LANDMARKS, PIXELS_PER_LANDMARK = 4096, 4  # sparse enough that a pixel's neighbours are not just those beside it
NEIGHBORS, PIXEL_NEIGHBORS = 48, 4  # a pixel takes a short step to the landmarks, and a wide one among them
REFITS = 4
RIDGE = 0.002  # of the usual gaps' variance, so that no direction is taken to be free of noise
KEPT_SHARE, KEPT_MEDIANS = 0.7, 1.5  # a refit drops only the landmarks that score above both
BLOCK_PIXELS = 2**16


class _LandmarkWalk:
    """Steps from any pixel to the landmarks that resemble it in one image."""

    def __init__(self, points: Array, seed: int, runtime: Runtime) -> None:
        self.index, self.k = build_index(points, "euclidean", seed, runtime), min(NEIGHBORS, len(points))
        self.kernel = Kernel.fit(self.index.query(points, self.k), self.k, None)

    def average(self, points: Array, values: Array, k: int = NEIGHBORS) -> Array:
        return self.kernel.first_step(self.index.query(points, min(k, self.k))) @ values


class _Norm:
    """The size of a gap between the two walks' means, against the gaps that are usual where nothing has changed."""

    def __init__(self, usual_gaps: Array, split: int) -> None:
        self.split, self.whitenings = split, []
        sides = np.hsplit(usual_gaps.astype(np.float64), [split])
        covariances = [side.T @ side / len(side) + 1e-18 * np.eye(side.shape[1]) for side in sides]
        # Each image counts the same, however noisy, and the scores stay in standard deviations of an image.
        unit = (np.trace(covariances[0]) * np.trace(covariances[1])) ** 0.25 / 2
        for covariance in covariances:
            variances, axes = np.linalg.eigh(covariance)
            padded = variances + RIDGE * variances.sum()
            self.whitenings.append((unit * axes / np.sqrt(padded * np.sum(variances / padded))).astype(np.float32))

    def __call__(self, gaps: Array) -> Array:
        sides = zip(np.hsplit(gaps, [self.split]), self.whitenings, strict=True)
        first, second = (np.ascontiguousarray(side) @ whitening for side, whitening in sides)
        return np.sqrt(np.vecdot(first, first)) + np.sqrt(np.vecdot(second, second))


def residual_scores(features: list[Array], pixels: Array, out: Array, seed: int, runtime: Runtime) -> None:
    """Write the scores of ``pixels``, which are rows of both ``features``, into ``out``."""
    count = min(LANDMARKS, max(len(pixels) // PIXELS_PER_LANDMARK, min(len(pixels), 2 * NEIGHBORS)))
    landmarks = np.random.default_rng(seed).choice(pixels, count, replace=False)
    points, split = [np.ascontiguousarray(own[landmarks]) for own in features], features[0].shape[1]
    values, trusted, serial = np.hstack(points), np.ones(count, bool), Runtime(1)
    with runtime.stage("landmarks", f"{count:,} pixels"):
        for refit in range(REFITS + 1):

            def fit(own: Array, kept: Array = trusted) -> tuple[_LandmarkWalk, Array]:
                walk = _LandmarkWalk(own[kept], seed, serial)
                return walk, walk.average(own, values[kept])

            walks, means = map(list, zip(*runtime.map(fit, points), strict=True))
            norm = _Norm((means[0] - means[1])[trusted], split)
            if refit < REFITS:  # changed landmarks would teach the walks that their change is normal
                scores = norm(means[0] - means[1])
                trusted = scores <= max(np.quantile(scores, KEPT_SHARE), KEPT_MEDIANS * np.median(scores))
    fields = [mean[trusted] for mean in means]

    def score(part: slice) -> None:
        rows = pixels[part]
        sides = zip(walks, features, fields, strict=True)
        first, second = (walk.average(own[rows], field, PIXEL_NEIGHBORS) for walk, own, field in sides)
        out[rows] = norm(first - second)

    with runtime.stage("scores", f"{len(pixels):,} pixels"):
        runtime.blocks(score, len(pixels), BLOCK_PIXELS, "pixels")
