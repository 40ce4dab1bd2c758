"""Matches the moments of one clock with the nearest of others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray as Array

NEAR_ENOUGH = 0.6  # of a stream's usual interval: half, and a little for jitter
_UNIX_UNITS = (1, 1e3, 1e6, 1e9)


def as_seconds(times: Any, n_rows: int, name: str) -> tuple[Array, bool]:
    """A user's times for the rows of ``name``, checked, and whether they are dates."""
    times = np.asarray(times)
    is_dated = times.dtype.kind == "M"
    if times.dtype.kind in "mM":
        times = (times - np.datetime64(0, "s") if is_dated else times) / np.timedelta64(1, "s")
    if times.shape != (n_rows,):
        raise ValueError(f"{name} needs {n_rows} times, one for each frame or row that it stores, not {times.size}")
    seconds = times.astype(np.float64)
    if (is_wrong := ~np.isfinite(seconds) | (np.diff(seconds, prepend=seconds[0]) < 0)).any():
        raise ValueError(f"the times of {name} must rise, but time {is_wrong.argmax()} (from 0) falls or is missing")
    for unit in _UNIX_UNITS:
        if seconds[0] >= 1e9 * unit and seconds[-1] < 3e9 * unit:  # the years 2001 to 2065, as in a file's name
            seconds, is_dated = seconds / unit, True
    if np.count_nonzero(np.diff(seconds)) < 0.5 * (n_rows - 1):
        raise ValueError(f"most times of {name} repeat the one before, so they are too coarse to pair by")
    return seconds, is_dated


def usual_interval(times: Array) -> float:
    """The time from one frame to the next, where none was dropped."""
    if not len(steps := (steps := np.diff(times))[steps > 0]):
        return 1.0
    short = np.quantile(steps, 0.3, method="lower")
    return float(steps[abs(steps - short) < 0.5 * short].mean())


def nearest(times: Array, moments: Any) -> Array:
    """For each moment, the position of the nearest time."""
    return np.searchsorted((times[:-1] + times[1:]) / 2, moments)


def _partners(times: Array, moments: Array) -> Array:
    """For each moment, the position of a time that is near enough, or -1. None serves twice."""
    reach, positions = NEAR_ENOUGH * usual_interval(times), nearest(times, moments)
    positions[abs(times[positions] - moments) > reach] = -1
    found = np.flatnonzero(positions >= 0)
    if (np.diff(positions[found]) > 0).all():
        return positions
    # Cameras that are half a frame apart have two frames about as near, so a moment can give way to the one before.
    taken = -1
    for at in found.tolist():
        if positions[at] <= taken:
            is_near = taken + 1 < len(times) and times[taken + 1] - moments[at] <= reach
            positions[at] = taken + 1 if is_near else -1
        taken = max(taken, positions[at])
    return positions


def match(moments: Array, others: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The moments that have a partner in each of ``others``, and its position there."""
    found = [_partners(times, moments) for times in others]
    kept = np.flatnonzero(np.min([np.zeros(len(moments)), *found], axis=0) == 0)
    return kept, [positions[kept] for positions in found]
