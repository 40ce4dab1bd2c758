"""Multichannel signals as views: one row a window."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Windows(NamedTuple):
    """Aligned windows of several signals.

    Attributes
    ----------
    views : list of arrays of shape (n_windows, length * n_channels)
    exclude_window : int
        For the estimator's parameter of that name. Without it, windows that overlap are
        neighbours in every view, and time passes for a common variable.
    centers : array of shape (n_windows,)
        The time step in the middle of each window.
    """

    views: list[np.ndarray]
    exclude_window: int
    centers: np.ndarray


def sliding_windows(signals: Sequence[ArrayLike], length: int, step: int = 1) -> Windows:
    """Cut signals that were recorded together into aligned windows.

    Parameters
    ----------
    signals : list of arrays of shape (n_times,) or (n_times, n_channels)
        One for each sensor, all on the same clock.
    length : int
        Time steps in a window.
    step : int
        Time steps from one window's start to the next. A tail too short for a window is left out.

    Returns
    -------
    Windows
        The views are read-only, and share the signals' memory however much the windows overlap.

    Examples
    --------
    >>> windows = sliding_windows([np.zeros((1000, 3)), np.zeros(1000)], length=50, step=10)
    >>> [view.shape for view in windows.views], windows.exclude_window
    ([(96, 150), (96, 50)], 5)
    """
    if not isinstance(signals, list | tuple) or not signals:
        raise ValueError("signals must be a list with one array for each sensor")
    if not all(isinstance(value, int | np.integer) and value >= 1 for value in (length, step)):
        raise ValueError(f"length and step must be whole numbers of time steps, not {length!r} and {step!r}")
    arrays = [np.ascontiguousarray(signal) for signal in signals]
    n_times = len(arrays[0])
    views = []
    for number, signal in enumerate(arrays):
        if signal.ndim > 2 or len(signal) < length:
            raise ValueError(
                f"signal {number} has shape {signal.shape}: it needs one row a time step, and at least {length} rows"
            )
        if len(signal) != n_times:
            raise ValueError(f"signal {number} has {len(signal)} time steps and signal 0 has {n_times}: resample one")
        n_channels = signal.size // n_times
        every_start = np.lib.stride_tricks.sliding_window_view(signal.ravel(), length * n_channels)
        views.append(every_start[:: step * n_channels])
    return Windows(views, -(-length // step), np.arange(len(views[0])) * step + length // 2)
