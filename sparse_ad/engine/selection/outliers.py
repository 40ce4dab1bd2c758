"""Gross outliers: samples far from the bulk of a view, and far from each other."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.view import View
from sparse_ad.inputs.rows import block_rows
from sparse_ad.runtime import Runtime

FAR = 4.0  # radii of the bulk, from its centre
LONELY = 1 / 3  # of that distance, to the sample's own neighbours; the members of a far cluster are much closer


def gross_outliers(view: View, rows: Array, scales: Array, runtime: Runtime) -> Array:
    """Positions in ``rows``, whose kernel scales are ``scales``."""
    if view.geometry.metric != "euclidean" or view.settings.epsilon or (sample := view.sample(runtime)) is None:
        return np.empty(0, int)
    centre = np.median(sample, axis=0)
    reach = FAR * np.quantile(np.linalg.norm(sample - centre, axis=1), 0.95) or np.inf
    suspects, step, far = np.flatnonzero(scales > LONELY * reach), block_rows(view.data), [np.empty(0, int)]
    for part in (suspects[start : start + step] for start in range(0, len(suspects), step)):
        distances = np.linalg.norm(view.geometry.points(view.data, rows[part], runtime) - centre, axis=1)
        far.append(part[(distances > reach) & (scales[part] > LONELY * distances)])
    return np.concatenate(far)
