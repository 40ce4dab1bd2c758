"""Dates and times in text, such as the names of frames' files."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import chain

import numpy as np

_DATE = r"((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_. T]*| at )(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
_UNIX_TIME = r"([12]\d{9})(?=(?:\d{3}){0,3}(?!\d))"  # in seconds, or in thousandths and so on
_STAMP = re.compile(rf"(?<!\d)(?:{_DATE}|{_UNIX_TIME})(?:([-_.,]?)(\d{{1,9}}))?(?!\d)")
_EPOCH = datetime(1970, 1, 1)


def _parse(name: str) -> tuple[float, float, float]:
    """Whole seconds, the digits after them as a fraction, and the last digit's worth if they may be a counter."""
    if not (stamp := _STAMP.search(name)):
        raise ValueError(name)
    *fields, unix_time, mark, digits = stamp.groups("")
    seconds = int(unix_time) if unix_time else (datetime(*map(int, fields)) - _EPOCH) / timedelta(seconds=1)  # type: ignore[arg-type]
    if mark in (".", ","):
        return seconds, float(f".{digits}"), 0
    if len(digits) < 3 and mark:  # as in 130000_07, the seventh frame of that second
        return seconds, 0, 0
    return seconds, float(f"0.{digits}"), 10.0 ** -len(digits)


def times_in_names(names: Iterable[str]) -> np.ndarray | None:
    """Seconds since 1970, if every name holds a date and time and those tell the frames apart."""
    try:
        seconds, fractions, units = np.fromiter(chain.from_iterable(map(_parse, names)), float).reshape(-1, 3).T
    except ValueError:
        return None
    if len(seconds) < 2:
        return None
    # A counter only ever rises, or goes up by one and starts again. A fraction of a second does neither.
    steps = np.diff(fractions)
    is_counter = (steps > 0).all() or np.median(abs(steps)) < 1.5 * units.max()
    times = seconds if is_counter else seconds + fractions
    return times if len(np.unique(times)) > 0.9 * len(times) else None
