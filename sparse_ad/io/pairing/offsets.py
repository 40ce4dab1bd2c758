"""When each of several recordings began, going by what they show."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.errors import Message, Parameter
from sparse_ad.inputs.rows import BLOCK_VALUES
from sparse_ad.io.pairing.lags import FEWEST_FREQUENCIES, Series, find_lag, principal_axes
from sparse_ad.io.pairing.times import usual_interval
from sparse_ad.runtime import Runtime, serial_blas

_WIDTH, _LEAST_WIDTH, _BUCKETS = 64, 8, 128
_FIRST_ROWS = 2**14  # most lags show in these, so they are searched first, and at the full width
_SAMPLE_ROWS = 2048
_STEPS_PER_ROW = 2  # at most, where gaps are filled
_BYTES_PER_VALUE = 76


class Recording(NamedTuple):
    name: str
    data: Any  # a matrix whose rows can be sliced
    times: Array  # of the rows, from 0


class Start(NamedTuple):
    """On the first recording's clock."""

    time: float
    doubt: float = 0  # where the views agree only on slow changes


def _width(n_rows: int) -> int:
    return int(np.clip(2 * _WIDTH * _FIRST_ROWS // n_rows, _LEAST_WIDTH, _WIDTH))


def search_bytes(n_rows: int) -> int:
    """The most that `find_starts` holds."""
    n_steps = _STEPS_PER_ROW * max(n_rows, 1)
    return _BYTES_PER_VALUE * n_steps * _width(n_steps) + 2**24


def _features(data: Any, n_rows: int, width: int) -> Array:
    """Principal components of the first rows, each column in its own units. A row with a missing value is NaN."""
    columns = np.arange(data.shape[1])
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(columns))
    folding = sparse.csr_array((signs, (columns, columns % _BUCKETS)))

    def folded(rows: slice) -> Array:
        block = data[rows] @ folding if sparse.issparse(data) else np.asarray(data[rows]) @ folding
        return block.toarray() if sparse.issparse(block) else block

    size = max(1, BLOCK_VALUES // 4 // len(columns))
    blocks = [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]
    sample = np.vstack([folded(rows)[:: -(-n_rows // _SAMPLE_ROWS)] for rows in blocks])
    if not len(sample := sample[np.isfinite(sample).all(axis=1)]):
        return np.full((n_rows, 1), np.nan, np.float32)
    mean, spread = sample.mean(axis=0), np.where(np.ptp(sample, axis=0) > 0, sample.std(axis=0), 1)
    axes = principal_axes((sample - mean) / spread)[1][:, :width] / spread[:, None]
    return np.vstack([((folded(rows) - mean) @ axes).astype(np.float32) for rows in blocks])


def _series(recording: Recording, step: float, n_steps: int, width: int) -> Series:
    """The recording's features every ``step`` in time."""
    from scipy.ndimage import uniform_filter1d

    grid = step * np.arange(min(n_steps, int(recording.times[-1] / step + 1.001)))
    times = recording.times[: np.searchsorted(recording.times, grid[-1]) + 1]
    values = _features(recording.data, len(times), width)
    is_whole = np.isfinite(values).all(axis=1)
    if np.count_nonzero(is_whole) < 2:
        return Series(np.zeros((len(grid), 1), np.float32), np.zeros(len(grid), bool))
    values, times = values[is_whole], times[is_whole]
    interval = usual_interval(times)
    values = uniform_filter1d(values, int(step / interval) | 1, axis=0)
    regular = np.stack([np.interp(grid, times, column).astype(np.float32) for column in values.T], axis=1)
    gaps = np.diff(times)[np.clip(np.searchsorted(times, grid) - 1, 0, len(times) - 2)]
    return Series(regular - regular.mean(axis=0), gaps < 4.5 * max(step, interval))


def later_by(first: Recording, second: Recording, runtime: Runtime) -> Start | None:
    """When the second began on the clock of the first, or None if no lag stands out."""
    both = first, second
    if min(len(each.times) for each in both) < FEWEST_FREQUENCIES:
        return None
    # At the slower one's rate, unless long pauses would make that many times more rows than there are.
    span, n_rows = max(each.times[-1] for each in both), max(len(each.times) for each in both)
    step = max(*(usual_interval(each.times) for each in both), span / (_STEPS_PER_ROW * n_rows))
    attempts, n_steps = [(_FIRST_ROWS, _WIDTH)], int(span / step) + 2
    if max(each.data.shape[1] for each in both) > _LEAST_WIDTH:  # among many columns, chance can drown one strong one
        attempts.append((_FIRST_ROWS, _LEAST_WIDTH))
    with serial_blas:
        for most, width in attempts + [(n_steps, _width(n_steps))] * (n_steps > _FIRST_ROWS):
            if found := find_lag([_series(each, step, most, width) for each in both], width, runtime):
                lag, blur = found
                return Start(lag * step, (blur > 1) * blur * step)
    return None


def find_starts(recordings: Sequence[Recording], runtime: Runtime) -> list[Start]:
    """Each is compared with the first, and failing that with any other that has been placed."""
    starts, tried = {0: Start(0)}, set()
    while len(starts) < len(recordings):
        unplaced = [at for at in range(len(recordings)) if at not in starts]
        if not (pair := next((pair for pair in product(starts, unplaced) if pair not in tried), None)):
            placed = " or ".join(recordings[at].name for at in starts)
            raise ValueError(
                Message(
                    f"no lag stands out between {placed} and {recordings[unplaced[0]].name}. They may share nothing, "
                    "overlap too little, or show only a steady rhythm or a slow drift, which fits many lags",
                    remedies=[["give each view's ", Parameter("offset"), " as a number"]],
                )
            )
        tried.add(pair)
        if later := later_by(recordings[pair[0]], recordings[pair[1]], runtime):
            starts[pair[1]] = Start(starts[pair[0]].time + later.time, starts[pair[0]].doubt + later.doubt)
    return [starts[at] for at in range(len(recordings))]


def is_in_order(data: Any) -> bool:
    """Whether the first rows resemble those next to them, as a signal's do."""
    values = np.nan_to_num(_features(data, min(data.shape[0], 512), _LEAST_WIDTH))
    return bool((np.vecdot(values[1:].T, values[:-1].T) > 0.4 * np.vecdot(values.T, values.T)).any())
