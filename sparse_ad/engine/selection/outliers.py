"""Gross outliers: samples far from the bulk of a view, and far from each other."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.view import View

FAR, LONELY = 4.0, 0.5  # radii of the bulk: to its centre, and to the sample's own neighbours
MOST_VALUES = 2**22


def gross_outliers(view: View, rows: Array, scales: Array, smallest_cluster: float) -> Array:
    """Positions in ``rows``, whose kernel scales are ``scales``."""
    if view.sample is None or view.geometry.metric != "euclidean" or view.settings.epsilon:
        return np.empty(0, int)
    centre = np.median(view.sample, axis=0)
    radius = np.quantile(np.linalg.norm(view.sample - centre, axis=1), 0.95) or np.inf
    lonely, step = np.flatnonzero(scales > LONELY * radius), max(1, MOST_VALUES // len(centre))
    far, directions = [np.empty(0, int)], np.zeros(len(centre))
    for part in (lonely[start : start + step] for start in range(0, len(lonely), step)):
        offsets = view.geometry.scaled(view.data, rows[part]) - centre
        distances = np.linalg.norm(offsets, axis=1)
        is_far = distances > FAR * radius
        far.append(part[is_far])
        directions += (offsets[is_far] / distances[is_far, None]).sum(axis=0)
    positions = np.concatenate(far)
    # Many samples that lie in one direction are a cluster, however diffuse.
    is_cluster = len(positions) > smallest_cluster and np.linalg.norm(directions) > 0.9 * len(positions)
    return positions[:0] if is_cluster else positions
