"""How many rows apart two samples must be before time alone stops making them neighbours.

Overlapping windows and slow films have neighbours in time in every view, related or not. Sorted rows look
much the same, and two signs tell them apart. A time series drifts further with every row, where the rows of
one class are all equally far apart. And it comes back to its old states, where sorted rows never do.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.neighbors.graph import Barrier
from sparse_ad.runtime import Runtime

ANCHORS, OTHERS = 256, 2048  # rows whose later rows are followed, and rows that those are compared with
ADJACENT = 0.2  # unless the next row is a neighbour of this share of the rows, time does no harm
FADED = 0.1  # the window is twice the lag at which that share has fallen by this factor
DRIFT = 0.58  # the share of near rows that must be nearer than those twice as late; for sorted classes it is half
LONGEST = 1 / 8  # of the rows


def _squared_distances(first: Any, second: Any, all_pairs: bool) -> Array:
    first, second = first.astype(np.float64), second.astype(np.float64)
    if not all_pairs:
        return ((first - second) ** 2).sum(axis=1)
    products = first @ second.T
    products = products.toarray() if sparse.issparse(products) else products
    return (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * products


def find_window(data: Any, geometry: Geometry, rows: Array, barrier: Barrier, k: int, runtime: Runtime) -> int:
    """The window for one view with ``k`` neighbours, in rows of the input; 0 if it needs none."""
    n, longest = len(rows), int(LONGEST * len(rows))
    if longest < 4:
        return 0
    anchors, others = some_rows(n - longest, ANCHORS), some_rows(n, OTHERS)
    points = geometry.points(data, rows[anchors], runtime)
    to_others = _squared_distances(points, geometry.points(data, rows[others], runtime), all_pairs=True)
    to_others[barrier.bars(anchors[:, None], others)] = np.inf
    rank, apart = min(max(1, k * len(others) // n), len(others) // 4), np.abs(anchors[:, None] - others)

    def later(lag: int) -> tuple[Array, Array]:
        """The distance to the row ``lag`` later, and to the farthest neighbour among rows over twice as far off."""
        distances = _squared_distances(points, geometry.points(data, rows[anchors + lag], runtime), all_pairs=False)
        radii = np.partition(np.where(apart > 2 * lag, to_others, np.inf), rank, axis=1)[:, rank]
        return np.where(barrier.bars(anchors, anchors + lag), np.inf, distances), radii

    lag, (distances, radii), drifts = 1, later(1), []
    adjacent = np.mean(distances < radii)
    while adjacent > ADJACENT and 2 * lag <= longest:
        lag, earlier = 2 * lag, distances
        distances, radii = later(lag)
        is_near = distances < radii
        drifts.append(np.sign(distances - earlier)[np.maximum(distances, earlier) < radii])
        if is_near.mean() < FADED * adjacent + 2 * (rank + 1) / len(others):
            signs = np.concatenate(drifts)
            is_drifting = signs.sum() > max((2 * DRIFT - 1) * len(signs), 3 * np.sqrt(len(signs)))
            return 2 * int(np.median(rows[anchors + lag] - rows[anchors])) if is_drifting else 0
    return 0
