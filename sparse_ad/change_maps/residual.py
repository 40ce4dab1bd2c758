"""The default score: how far each image's features move when the other image's walk averages them.

A step of one image's walk leads to the pixels that look alike in that image, and so leaves its own features as
they are. Where nothing has changed those pixels look alike in the other image too, and its features stay as well.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.features import looks, size
from sparse_ad.neighbors import build_index
from sparse_ad.runtime import Runtime

NEIGHBORS, PIXEL_NEIGHBORS = 48, 4  # a pixel takes a short step to the landmarks, and a wide one among them
JOINT_NEIGHBORS, JOINT_AXES = 24, 6  # of the walk on both images at once
JOINT_SHARE = 0.6  # of a pixel's score, which comes from the pixels that resemble it in both
REFITS = 4
KEPT_SHARE, KEPT_MEDIANS = 0.85, (1.5, 2.25)  # a refit keeps this share, if its highest score lies between these
RIDGE = 0.02  # of the usual gaps' variance, so that no faint direction outweighs the strong ones
LEAST_NOISE = 0.03  # in standard deviations of an image; rounding and resampling stay below it
SLACK = (0.35, 0.7)  # pixels by which an edge may be out of place: at least, and at most
SLACK_MARGIN = 4.0  # between those, this many times what edges usually are


class _Walk:
    """Steps from any pixel to the landmarks that resemble it."""

    def __init__(self, points: Array, seed: int) -> None:
        self.points, self.index = points, build_index(points, "euclidean", seed, Runtime(1))

    def neighbors(self, points: Array, k: int) -> Array:
        flat = np.ascontiguousarray(points.reshape(-1, points.shape[-1]))
        return self.index.query(flat, min(k, len(self.points))).indices.reshape(*points.shape[:-1], -1)


def _mean(values: Array, neighbors: Array) -> Array:
    total = values.take(neighbors[..., 0], axis=0)
    for column in range(1, neighbors.shape[-1]):
        total += values.take(neighbors[..., column], axis=0)
    return total / neighbors.shape[-1]


def _misplacement(gaps: Array, slopes: Array) -> float:
    """The distance, in pixels, that explains how much larger gaps are on the steepest slopes than on level ground."""
    ranked = np.argsort(slopes)
    level, steep = ranked[: len(ranked) // 2], ranked[-len(ranked) // 8 :]
    ratio = np.median(gaps[steep]) / (np.median(gaps[level]) + LEAST_NOISE)
    return float(np.sqrt(max(ratio**2 - 1, 0)) / (np.median(slopes[steep]) + 1e-12))


class _Expectation:
    """What one image's walk expects of the other's features.

    It learns from the ``trusted`` landmarks. ``alike`` lists each landmark's neighbours among them all.
    """

    def __init__(self, source: Array, target: Array, trusted: Array, alike: Array, seed: int) -> None:
        known, values = source[trusted, 0], looks(target[trusted, 0])
        # A mean over neighbours flattens a trend, so the walk carries only what a linear map leaves. Through the
        # curvatures that map also blurs or sharpens, as far as the sensors differ in focus.
        centred = known[:, :-1] - known[:, :-1].mean(axis=0, dtype=np.float64)
        gram = centred.T @ centred + 1e-4 * len(known) * np.eye(centred.shape[1])
        self.trend, self.walk = np.linalg.solve(gram, centred.T @ values).astype(np.float32), _Walk(looks(known), seed)
        rest = values - known[:, :-1] @ self.trend
        self.field = _mean(rest, self.walk.neighbors(looks(known), NEIGHBORS))
        gaps = (rest - self.field).astype(np.float64)
        variances, axes = np.linalg.eigh(gaps.T @ gaps / len(gaps))
        variances += LEAST_NOISE**2 / len(variances)
        padded = variances + RIDGE * variances.sum()
        self.whitening = (axes / np.sqrt(padded * np.sum(variances / padded))).astype(np.float32)
        contrast = float(size(((values - gaps) @ self.whitening).std(axis=0)))
        misplacement = _misplacement(size(gaps @ self.whitening), contrast * known[:, -1])
        self.slack = contrast * float(np.clip(SLACK_MARGIN * misplacement, *SLACK))
        # Some covers are noisier than others. Noise varies from one pixel to the next, which a change does not.
        around = self._gaps(source, target)[0]
        roughness = np.median(size(around[:, 1:] - around[:, :1]), axis=1)
        noise = np.maximum(np.median(roughness[alike], axis=1) / max(np.median(roughness), 0.1), 1)
        self.noise, self.landmark_gaps = noise[trusted], size(around) / noise[:, None]

    def _gaps(self, source: Array, target: Array) -> tuple[Array, Array]:
        nearest, slope = self.walk.neighbors(looks(source), PIXEL_NEIGHBORS), source[..., -1]
        gaps = looks(target) - source[..., :-1] @ self.trend - _mean(self.field, nearest)
        return gaps @ self.whitening / np.hypot(1, self.slack * slope)[..., None], nearest

    def __call__(self, source: Array, target: Array) -> Array:
        """The size of each pixel's gap, over that which is usual for its like."""
        gaps, nearest = self._gaps(source, target)
        return size(gaps) / _mean(self.noise, nearest)


class Residual:
    """Learns from ``draw_landmarks`` how the two images usually relate, and then scores any window."""

    def __init__(self, landmarks: list[Array], seed: int, runtime: Runtime) -> None:
        self.order = sorted((0, 1), key=lambda side: landmarks[side].tobytes())  # so that a swap changes no rounding
        landmarks = [landmarks[side] for side in self.order]
        trusted = np.ones(len(landmarks[0]), bool)
        centres = [looks(own[:, 0]) for own in landmarks]
        alike = runtime.map(lambda own: _Walk(own, seed).neighbors(own, NEIGHBORS), centres)

        def fit(side: int) -> _Expectation:
            return _Expectation(landmarks[side], landmarks[1 - side], trusted, alike[side], seed)

        for _ in range(REFITS + 1):  # changed landmarks would teach the walks that their change is normal
            self.expectations = runtime.map(fit, range(2))
            gaps = [expectation.landmark_gaps for expectation in self.expectations]
            # An image counts by how much of its gap is beyond noise over whole neighbourhoods.
            excess = np.sqrt([np.mean(np.maximum(gap.mean(axis=1) - 1, 0) ** 2) + 1e-3 for gap in gaps])
            self.weights = (excess / excess.sum()).tolist()
            # A landmark that only one walk disputes may be a rare kind of ground, so this mean is geometric.
            doubt = (gaps[0] ** self.weights[0] * gaps[1] ** self.weights[1]).mean(axis=1)
            trusted = doubt <= np.clip(np.quantile(doubt, KEPT_SHARE), *np.median(doubt) * np.array(KEPT_MEDIANS))
        nearby = self._combined(gaps).mean(axis=1)
        self.unit = max(float(np.median(nearby)), 0.5)
        points = np.hstack(centres)
        self.axes = np.linalg.eigh(np.cov(points.T))[1][:, -JOINT_AXES:].astype(np.float32)
        self.joint_walk = _Walk(points @ self.axes, seed)
        self.joint_field = _mean(nearby, self.joint_walk.neighbors(self.joint_walk.points, JOINT_NEIGHBORS))

    def _combined(self, gaps: Sequence[Array]) -> Array:
        return self.weights[0] * gaps[0] + self.weights[1] * gaps[1]

    def __call__(self, features: list[Array]) -> Array:
        features = [features[side] for side in self.order]
        gaps = [self.expectations[side](features[side], features[1 - side]) for side in range(2)]
        points = np.dstack([looks(own) for own in features]) @ self.axes
        alike = _mean(self.joint_field, self.joint_walk.neighbors(points, PIXEL_NEIGHBORS))
        return ((1 - JOINT_SHARE) * self._combined(gaps) + JOINT_SHARE * alike) / self.unit
