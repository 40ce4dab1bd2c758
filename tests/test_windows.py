import numpy as np
import pytest

from sparse_ad import sliding_windows


@pytest.mark.parametrize(("length", "step"), [(5, 1), (6, 4), (3, 7), (23, 1)])
def test_windows_match_slices_and_overlapping_ones_are_excluded(length, step):
    first, second = np.arange(69.0).reshape(3, 23).T, np.arange(23)
    windows = sliding_windows([first, second], length, step)
    starts = np.arange(0, 23 - length + 1, step)
    np.testing.assert_array_equal(windows.views[0], [first[start : start + length].ravel() for start in starts])
    np.testing.assert_array_equal(windows.views[1][:, length // 2], windows.centers)
    assert (windows.exclude_window + 1) * step > length > (windows.exclude_window - 1) * step


@pytest.mark.parametrize(
    ("signals", "length", "message"),
    [
        ([np.ones(50), np.ones(49)], 5, "signal 1 has 49 time steps"),
        ([np.ones((3, 50))], 5, "one row a time step"),
        (np.ones((50, 2)), 5, "must be a list"),
        ([np.ones(50)], 2.5, "whole numbers"),
    ],
)
def test_bad_signals(signals, length, message):
    with pytest.raises(ValueError, match=message):
        sliding_windows(signals, length)
