import numpy as np
import pytest
from camera_pairing import TIME, UNRELATED, N, offset_or_none, walk
from scipy import sparse
from scipy.ndimage import gaussian_filter1d

from sparse_ad import datasets, find_offset
from sparse_ad.io.pairing import offsets


def two_sensors(rng, common, noise=0.05):
    """Each mixes the common signal with a larger one of its own."""
    return [
        np.c_[common, 3 * walk(rng, len(common), 2)] @ rng.normal(size=(common.shape[1] + 2, 6))
        + noise * rng.normal(size=(len(common), 6))
        for _ in range(2)
    ]


@pytest.mark.parametrize("lag", [0, 1, 23, 900])
def test_the_lag_and_its_sign(lag):
    rng = np.random.default_rng(lag)
    first, second = two_sensors(rng, walk(rng, width=1))
    assert find_offset(first, second[lag:]) == lag
    assert find_offset(second[lag:], first[:-40]) == -lag


def test_a_slow_variable_under_noise():
    rng = np.random.default_rng(0)
    slow = gaussian_filter1d(rng.normal(size=(12_000, 3)), 8, axis=0)
    first, second = (slow / slow.std() + 2 * rng.normal(size=slow.shape) for _ in range(2))
    assert abs(find_offset(first, second[300:]) - 300) <= 3


def test_a_peak_just_beyond_the_last_lag_is_not_taken_for_one_at_it():
    rng = np.random.default_rng(0)
    slow = gaussian_filter1d(rng.normal(size=(22_000, 3)), 8, axis=0)
    first, second = (slow / slow.std() + 1.5 * rng.normal(size=slow.shape) for _ in range(2))
    assert abs(find_offset(first[:12_000], second[8960:][:12_000]) - 8960) <= 3
    assert offset_or_none(first[:12_000], second[9008:][:12_000]) is None


def test_a_lamp_among_many_columns_of_noise():
    found = []
    for rng in map(np.random.default_rng, range(8)):
        lamp = np.cumsum(rng.random((400, 1)) < 0.04, axis=0) % 2
        first, second = (lamp * rng.normal(size=64) + 0.3 * rng.normal(size=(400, 64)) for _ in range(2))
        found.append(offset_or_none(first, second[23:]))
    assert found.count(23) >= 5 and set(found) <= {23, None}


def test_a_variable_that_no_linear_map_shows():
    first, second = datasets.twisted_tori(3000)[0]
    assert find_offset(first, second[9:]) == 9


def test_a_shared_drift_and_rhythm_do_not_hide_the_lag():
    rng = np.random.default_rng(0)
    first, second = two_sensors(rng, walk(rng, width=1))
    disturbance = 300 * TIME / N + 20 * np.sin(TIME / 4)
    assert find_offset(first + disturbance, second[50:] + disturbance[:-50]) == 50


def test_a_lag_beyond_the_first_rows(monkeypatch):
    monkeypatch.setattr(offsets, "_FIRST_ROWS", 300)
    rng = np.random.default_rng(0)
    first, second = two_sensors(rng, walk(rng, width=1))
    assert find_offset(first, second[700:]) == 700


def test_wide_sparse_and_missing_rows():
    rng = np.random.default_rng(0)
    states = rng.integers(0, 20, N)
    first = sparse.csr_array((np.ones(N), (np.arange(N), 37 * states)), (N, 1000))
    second = np.sin(states)
    second[rng.random(N) < 0.2] = np.nan
    assert find_offset(first, second[11:]) == 11


@pytest.mark.parametrize("kind", UNRELATED)
def test_no_lag_is_claimed_where_none_is_right(kind):
    pairs = ([UNRELATED[kind](rng) for _ in range(2)] for rng in map(np.random.default_rng, range(12)))
    claims = sum(offset_or_none(*pair) is not None for pair in pairs)
    assert claims <= 1


def test_what_is_no_signal_is_named():
    with pytest.raises(ValueError, match="the second must be rows of numbers"):
        find_offset(np.ones(100), ["a"] * 100)
