"""A view's sample under one scaling of its features, and the choice among scalings."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.neighbors.focus.directions import principal_axes
from sparse_ad.neighbors.focus.pilot import Pilot, proven_gain
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.runtime import Runtime

WIDTH = 32  # columns of a focused view
LEARNING_WIDTH = 96  # a wider view is learned from through this many principal components
UNEVEN = 4.0  # a scaling is tried if features' spreads, or a far row's distance and a usual one's, differ so much
LEAST_GAIN = {None: 0.0, "standard": 0.03, "rank": 0.1}  # in shared neighbours, for which the user's units are given up


def _squared_lengths(rows: Any, centre: Array) -> Array:
    if sparse.issparse(rows):
        return np.maximum(rows.power(2).sum(axis=1) - 2 * (rows @ centre) + centre @ centre, 0)
    return np.vecdot(offsets := rows - centre, offsets)


@dataclass
class ScaledSample:
    """Sample rows of one view as centred features: all of them, or the leading principal components of many."""

    scale: str | None
    geometry: Geometry
    centre: Array  # in the geometry's points
    to_features: Array  # from those points
    features: Array
    axes: Array  # the principal axes, in terms of the features
    scales_to_try: list[str]

    @classmethod
    def of(cls, data: Any, rows: Array, scale: str | None, geometry: Geometry, runtime: Runtime) -> "ScaledSample":
        points = geometry.points(data, rows, runtime)
        n_columns, used = points.shape[1], np.arange(points.shape[1])
        if sparse.issparse(points):
            used = np.unique(np.r_[0, points.indices])
            points = points[:, used].toarray() if len(used) <= LEARNING_WIDTH else points[:, used]
        is_sparse, width, some = sparse.issparse(points), len(used), some_rows(len(rows), 512)
        few = points[some]
        middle = np.asarray(few.mean(axis=0) if is_sparse else np.median(few, axis=0), np.float32)
        lengths = np.sqrt(_squared_lengths(points, middle))
        usual, far, farthest = np.quantile(lengths, [0.5, 0.95, 0.995])
        # Far rows are drawn in, or a few outliers would take the leading components.
        unit = np.float32(far or lengths.max() or 1)
        shrink = (1 / np.maximum(unit, lengths / 2)).astype(np.float32)[:, None]
        middle = np.zeros_like(middle) if is_sparse else middle
        points = sparse.csr_array(points * shrink) if is_sparse else (points - middle) * shrink
        mean = np.asarray(points.mean(axis=0, dtype=np.float64), np.float32)
        few = points[some]
        spreads = np.sqrt(np.maximum((few * few).mean(axis=0) - few.mean(axis=0) ** 2, 0))
        to_try = ["standard"] * bool(spreads.max() > UNEVEN * spreads[spreads > 0].min(initial=np.inf))
        to_try += ["rank"] * bool(farthest > UNEVEN * usual and not geometry.stays_sparse)
        if is_sparse or width > LEARNING_WIDTH:
            basis = principal_axes(points, mean, min(LEARNING_WIDTH, width))
            features, axes = points @ basis - mean @ basis, np.eye(basis.shape[1], dtype=np.float32)
        else:  # each feature gets one size, so that learning does not depend on its units
            deviations = points.std(axis=0)
            deviations[deviations < 1e-20] = 1
            basis, axes = np.diag(1 / deviations), deviations[:, None] * principal_axes(points, mean, width)
            features = (points - mean) / deviations
        centre, to_features = np.zeros(n_columns), np.zeros((n_columns, basis.shape[1]), np.float32)
        centre[used], to_features[used] = middle + unit * mean.astype(np.float64), basis / unit
        return cls(scale, geometry, centre, to_features, features, axes, to_try)

    def leading(self) -> Array:
        return self.features @ self.axes[:, :WIDTH]

    def width_for(self, asked: Array, graph: Array) -> int:
        """``WIDTH``, unless later components vary more among all rows than all do between these neighbours.

        They then hold detail that neighbourhoods resolve. Noise never does, since it parts neighbours too.
        """
        components = self.features @ self.axes
        steps = (components[asked] - components[graph[:, len(graph[0]) // 2]])[graph[:, len(graph[0]) // 2] >= 0]
        is_detailed = len(steps) and np.sum(steps**2) / len(steps) < 2 * components[:, WIDTH:].var(axis=0).sum()
        return components.shape[1] if is_detailed else WIDTH


def choose_scalings(options: list[list[ScaledSample]], pilot: Pilot) -> list[ScaledSample]:
    """For each view, the option under which the views share the most neighbours. The first is as the user gave it."""
    if max(map(len, options)) == 1:
        return [own[0] for own in options]
    jobs = [(view, which) for view, own in enumerate(options) for which in range(len(own))]
    found = pilot.runtime.map(lambda job: pilot.neighbors(options[job[0]][job[1]].leading(), job[0]), jobs)
    graphs = dict(zip(jobs, found, strict=True))

    @cache
    def shared(choice: tuple[int, ...]) -> Array:
        return pilot.shared_neighbors([graphs[job] for job in enumerate(choice)])

    def merit(choice: tuple[int, ...]) -> float:
        costs = [LEAST_GAIN[own[which].scale] * (which > 0) for own, which in zip(options, choice, strict=True)]
        return proven_gain(shared(choice), shared((0,) * len(options))) - float(np.mean(costs))

    # Views of one kind may agree only once all are scaled, so the search starts from the best uniform choice.
    scales = [[option.scale for option in own] for own in options]
    best = max((tuple(own.index(scale) if scale in own else 0 for own in scales) for scale in LEAST_GAIN), key=merit)
    for view, own in enumerate(options):
        best = max(((*best[:view], which, *best[view + 1 :]) for which in range(len(own))), key=merit)
    return [own[which] for own, which in zip(options, best, strict=True)]
