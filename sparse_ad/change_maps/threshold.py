"""From scores to a mask."""

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

SAMPLE = 2**20
LEAST_CHANGE = 0.5  # in standard deviations of an image; rounding and unequal blur mostly stay below it
LEAST_MEDIANS = 3.0  # noise alone seldom scores this many times the median


def change_threshold(scores: ArrayLike) -> float:
    """The score above which :func:`change_mask` calls a pixel changed."""
    values = np.asarray(scores).ravel()
    values = values[np.isfinite(values)]
    values = np.sort(values[:: len(values) // SAMPLE + 1]).astype(np.float64)
    if len(values) < 2:
        return np.inf
    # Otsu's split, exactly. It always finds two classes, so it must also stand clear of the noise.
    below = np.arange(1, len(values))
    between = np.cumsum(values - values.mean())[:-1] ** 2 / (below * (len(values) - below))
    return float(max(values[between.argmax()], LEAST_MEDIANS * np.median(values), LEAST_CHANGE))


def change_mask(scores: ArrayLike) -> Array:
    """Which pixels have changed, by an automatic threshold.

    Parameters
    ----------
    scores : array of shape (height, width)
        From :func:`change_map`.

    Returns
    -------
    boolean array of shape (height, width)
        False where the score is NaN. It may be False everywhere.
    """
    return np.asarray(scores) > change_threshold(scores)
