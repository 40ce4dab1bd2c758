"""A view's sample under one scaling of its features, and the choice among scalings."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.neighbors.focus.directions import leading_axes, principal_axes
from sparse_ad.neighbors.focus.pilot import Pilot, proven_gain, squared_reach
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.neighbors.projection import Projection
from sparse_ad.runtime import Runtime

WIDTH = 32  # columns of a focused view
LEARNING_WIDTH = 96  # a wider view is learned from through this many principal components
UNEVEN = 4.0  # a scaling is tried if features' spreads, or a far row's distance and a usual one's, differ so much
ROUNDING = 1e-12  # of the widest feature's spread: less is what arithmetic leaves in a constant one
LEAST_GAIN = {None: 0.0, "standard": 0.03, "rank": 0.1}  # in shared neighbours, for which the user's units are given up


def _squared_lengths(rows: Any, centre: Array) -> Array:
    if sparse.issparse(rows):
        return np.maximum(rows.power(2).sum(axis=1) - 2 * (rows @ centre) + centre @ centre, 0)
    return np.vecdot(offsets := rows - centre, offsets)


def _spreads(points: Any) -> Array:
    points = points.astype(np.float64)
    if sparse.issparse(points):
        return np.sqrt(np.maximum((points * points).mean(axis=0) - points.mean(axis=0) ** 2, 0))
    return points.std(axis=0)


def _is_rounding(spreads: Array) -> Array:
    return spreads <= ROUNDING * spreads.max()


def few_points(data: Any, rows: Array, geometry: Geometry, runtime: Runtime) -> Any:
    """Enough to tell the features' spreads."""
    return geometry.points(data, rows[some_rows(len(rows), np.clip(2**21 // data.shape[1], 200, 1000))], runtime)


def scaled_geometry(data: Any, rows: Array, given: Geometry, scale: str, runtime: Runtime) -> Geometry:
    """``given`` under another scaling, which does not magnify what rounding has left in constant features."""
    geometry = Geometry.learn(data, rows, given.metric, scale, runtime)
    spreads = _spreads(few_points(data, rows, given, runtime))
    assert geometry.scaling is not None
    geometry.scaling.factor[_is_rounding(spreads) & (spreads > 0)] *= ROUNDING / 10
    return geometry


def scales_to_try(points: Any) -> list[str]:
    """The scalings that would much change the distances among these few points."""
    is_sparse, points = sparse.issparse(points), points.astype(np.float64)
    squares = _squared_lengths(points, np.zeros(points.shape[1]) if is_sparse else np.median(points[::4], axis=0))
    usual, most, far = np.quantile(squares, [0.5, 0.95, 0.995])
    spreads = _spreads(points[np.flatnonzero(squares <= (UNEVEN**2 * most or np.inf))])  # one wild value is no unit
    scales = ["standard"] * bool(spreads.max() > UNEVEN * spreads[~_is_rounding(spreads)].min(initial=np.inf))
    return scales + ["rank"] * bool(far > UNEVEN**2 * usual and not is_sparse)  # ranks would fill in the zeros


def unit_variance(features: Array, matrix: Array, floor: float = 0) -> Array:
    """``matrix``, without its zero columns, scaled to give the features a total variance of one."""
    matrix = matrix[:, matrix.any(axis=0)]
    return matrix / np.float32(np.linalg.norm(features @ matrix) / np.sqrt(len(features)) + floor + 1e-30)


class _Taming(NamedTuple):
    """Brings points to about unit size, and draws far ones in, or a few outliers would take the leading components."""

    middle: Array
    radius: np.float32

    @classmethod
    def of(cls, points: Any) -> "_Taming":
        few = points[some_rows(points.shape[0], 256)]
        middle = np.zeros(few.shape[1], np.float32) if sparse.issparse(few) else np.median(few, axis=0)
        squares = _squared_lengths(points[some_rows(points.shape[0], 1024)], middle)
        return cls(middle, np.float32(np.sqrt(np.quantile(squares, 0.95) or squares.max() or 1)))

    def apply(self, points: Any) -> Any:
        if sparse.issparse(points):
            lengths = np.sqrt(points.power(2).sum(axis=1))
            return sparse.csr_array(points * (1 / np.maximum(self.radius, lengths / 2))[:, None])
        points = points - self.middle
        points *= (1 / np.maximum(self.radius, np.sqrt(np.vecdot(points, points)) / 2))[:, None]
        return points


@dataclass
class ScaledSample:
    """Sample rows of one view as centred features: all of them, or the leading principal components of many."""

    scale: str | None
    geometry: Geometry
    centre: Array  # in the geometry's points
    to_features: Array  # from those points
    features: Array
    axes: Array  # the principal axes, in terms of the features

    @classmethod
    def of(
        cls,
        data: Any,
        rows: Array,
        scale: str | None,
        geometry: Geometry,
        runtime: Runtime,
        count: int = LEARNING_WIDTH,
    ) -> "ScaledSample":
        """A wide view gets ``count`` components."""
        points = geometry.points(data, rows, runtime)
        n_columns, used = points.shape[1], np.arange(points.shape[1])
        if sparse.issparse(points):
            used = np.unique(np.r_[0, points.indices])
            points = points[:, used].toarray() if len(used) <= LEARNING_WIDTH else points[:, used]
        taming, width = _Taming.of(points), len(used)
        points = taming.apply(points)
        mean = np.asarray(points.mean(axis=0, dtype=np.float64), np.float32)
        if width <= LEARNING_WIDTH:  # each feature gets one size, so that learning does not depend on its units
            points -= mean
            deviations = points.std(axis=0)
            deviations[_is_rounding(deviations) | (deviations < 1e-20)] = 1
            basis, features = np.diag(1 / deviations), points / deviations
            axes = deviations[:, None] * leading_axes(points.T @ points, width)
        else:
            basis = principal_axes(points, mean, count)
            features, axes = points @ basis - mean @ basis, np.eye(basis.shape[1], dtype=np.float32)
        centre, to_features = np.zeros(n_columns), np.zeros((n_columns, basis.shape[1]), np.float32)
        centre[used], to_features[used] = taming.middle + taming.radius * mean.astype(np.float64), basis / taming.radius
        return cls(scale, geometry, centre, to_features, features, axes)

    def projecting(self, matrix: Array) -> Geometry:
        """The geometry whose points are ``features @ matrix``."""
        return replace(self.geometry, projection=Projection(self.centre, self.to_features @ matrix))

    def leading(self) -> Array:
        return self.features @ self.axes[:, :WIDTH]

    def width_for(self, asked: Array, graph: Array) -> int:
        """``WIDTH``, unless later components vary more among all rows than all do between these neighbours.

        They then hold detail that neighbourhoods resolve. Noise never does, since it parts neighbours too.
        """
        components = self.features @ self.axes
        is_detailed = squared_reach(components, asked, graph) < components[:, WIDTH:].var(axis=0).sum()
        return components.shape[1] if is_detailed else WIDTH


def choose_scalings(options: list[list[ScaledSample]], pilot: Pilot) -> list[ScaledSample]:
    """For each view, the option under which the views share the most neighbours. The first is as the user gave it."""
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
