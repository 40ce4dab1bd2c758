"""From scores to a mask."""

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

SAMPLE = 2**20
LEAST_CHANGE = 1.7  # unchanged ground scores about 1
CERTAIN_CHANGE = 8.0  # higher scores count as this, or the strongest changes would hide the rest
LEAST_SPREADS = 4.0  # above the median, on a logarithmic scale
LEEWAY = 1.2
STABILITY, DECISIVENESS = 2.0, 6.0  # the powers of a level's instability in its merit, and of its merit in its vote


def change_threshold(scores: ArrayLike) -> float:
    """The score above which :func:`change_mask` calls a pixel changed."""
    values = np.asarray(scores).reshape(-1)
    if len(values) > SAMPLE:
        values = values[np.sort(np.random.default_rng(0).integers(len(values), size=SAMPLE))]
    values = np.minimum(np.sort(values[np.isfinite(values)]).astype(np.float64), CERTAIN_CHANGE)
    if not (n := len(values)):
        return LEAST_CHANGE
    # Any scores can be split in two, so the split must stand clear of the noise.
    low, median, high = np.maximum(np.quantile(values, [0.1, 0.5, 0.8]), 0.01)
    spread = min(median / low, high / median)  # change widens the upper side, and very quiet ground the lower
    highest = CERTAIN_CHANGE / LEEWAY
    levels = np.geomspace(np.clip(median * spread**LEAST_SPREADS, LEAST_CHANGE, highest), highest, 100)
    below, far_below, far_above = (np.searchsorted(values, levels * factor) for factor in (1, 1 / LEEWAY, LEEWAY))
    # Otsu's variance between the classes, discounted where a slightly other level would give another mask.
    between = np.r_[0, np.cumsum(values - values.mean())][below] ** 2 / np.maximum(below * (n - below), 1) * (below < n)
    # The padding keeps a handful of extreme pixels, with none near them, from passing for a stable class.
    instability = (far_above - far_below + n / 1000) / (n - below + 1) + 0.1
    merits = between / instability**STABILITY
    if not merits.any():
        return float(levels[0])
    # All levels vote. The best one alone would leap between two of nearly equal merit.
    return float(np.exp(np.average(np.log(levels), weights=(merits / merits.max()) ** DECISIVENESS)))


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
