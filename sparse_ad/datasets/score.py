"""How well an embedding recovers a known angle."""

import numpy as np
from numpy.typing import ArrayLike

from sparse_ad.datasets.manifolds import TURN


def circle_r2(embedding: ArrayLike, x: np.ndarray) -> float:
    """How much of (cos, sin) of the common angle the first two coordinates explain linearly.

    Parameters
    ----------
    embedding : array of shape (n, 2 or more)
    x : array of shape (n,)
        The true angle, in turns.

    Returns
    -------
    float
        1 for a perfect circle or ellipse, about 0 for coordinates unrelated to ``x``.
    """
    target = np.c_[np.cos(TURN * x), np.sin(TURN * x)]
    coordinates = np.asarray(embedding, dtype="f8")[:, :2]
    design = np.c_[coordinates / coordinates.std(axis=0), np.ones(len(x))]
    error = target - design @ np.linalg.lstsq(design, target, rcond=None)[0]
    return float(1 - error.var(axis=0).sum() / target.var(axis=0).sum())
