"""The lag at which two series agree, if one stands out.

Plain correlation misleads: any two smooth series agree well at some lag, and a rhythm or a drift agrees at many.
So each series is first given a flat spectrum, and their squared canonical correlations are summed at every lag.
The best lag must beat chance, beat every other lag, and hold in many stretches of time. A slow variable under
noise shows only at low frequencies, so narrower bands are tried in turn.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import fft

from sparse_ad.runtime import Runtime

LEAST_OVERLAP = 0.25  # of the shorter series
# Rivals count a little farther out, or the foot of a peak that lies beyond the last lag would pass for a peak.
_RIVALS_OVERLAP = LEAST_OVERLAP / 2
FEWEST_FREQUENCIES = 48
# The best lag stands out if it reaches all three.
HEIGHT = 6.0  # standard deviations above the usual lag
MARGIN = 1.7  # times as far above it as the best rival
STEADINESS = 5.0  # standard deviations by which the agreement is alike in separate stretches of time
_PEAK_WIDTH, _EDGE = 6, 4  # in a band's own rows, which are longer the narrower it is
_NARROWING = 4
_FREQUENCIES_PER_COLUMN = 16
_LANDMARKS = 24
_STRETCHES = 32
_TINY = np.float32(1e-30)


class Series(NamedTuple):
    """Rows at a regular rate."""

    values: Array  # float32, with no mean
    is_seen: Array  # false for the rows that only fill a gap


class Scan(NamedTuple):
    """How well two series agree in one band."""

    lags: Array  # rows of the first series before the second begins
    heights: Array  # in standard deviations above the usual lag
    blur: int  # rows that the band cannot tell apart
    stands_out: bool  # of the best lag


def principal_axes(values: Array) -> tuple[Array, Array]:
    """The sums of squares and the axes, largest first."""
    squares, axes = np.linalg.eigh((values.T @ values).astype(np.float64))
    return abs(squares[::-1]).astype(np.float32), axes[:, ::-1].astype(np.float32)


def _nearness_to_landmarks(values: Array, count: int, rng: np.random.Generator) -> Array:
    """Features that can show a common variable of which neither series is a linear function."""
    landmarks = values[rng.choice(len(values), count)]
    squares = abs(np.vecdot(values, values)[:, None] - 2 * values @ landmarks.T + np.vecdot(landmarks, landmarks))
    nearness = np.exp(-squares / np.float32(np.quantile(squares, 0.2) + 1e-3 * squares.mean() + _TINY))
    return nearness - nearness.mean(axis=0)


def _spectrum(values: Array, rng: np.random.Generator) -> Array:
    # Without a little noise, a smooth series would hold at high frequencies only the echo of its two ends.
    noise = rng.standard_normal(values.shape, np.float32) * np.float32(1e-3 * values.std() or 1)
    return fft.dct(values + noise, axis=0, norm="ortho")


def _flattened(spectrum: Array) -> Array:
    """Each frequency over the size of those around it. Dividing by its own would give each event false echoes."""
    at = np.arange(len(spectrum))
    low, high = np.maximum(at - 6 - at // 5, 0), np.minimum(at + 7 + at // 5, len(at))
    above = np.r_[np.cumsum(np.vecdot(spectrum, spectrum)[::-1], dtype=np.float64)[::-1], 0]
    return spectrum / np.sqrt((above[low] - above[high]) / (high - low) + _TINY).astype(np.float32)[:, None]


def _whitened(spectrum: Array, is_seen: Array, blur: int, step: int) -> Array:
    """Every ``step``-th row of the lowest ``1 / blur`` of the band, with flat spectra and uncorrelated columns."""
    band = _flattened(spectrum[: len(spectrum) // blur])
    band[0] = 0
    for _ in range(2):
        squares, axes = principal_axes(band)
        scaled = axes / np.sqrt(squares + 1e-3 * squares.mean() + _TINY)
        band = _flattened(band @ scaled[:, : len(band) // _FREQUENCIES_PER_COLUMN])
    # Slow directions are parted from fast ones, so that each can be flattened by itself.
    band = band @ principal_axes(band / np.arange(1, len(band) + 1, dtype=np.float32)[:, None] ** 0.25)[1]
    band = np.hstack([_flattened(column[:, None]) for column in band.T])
    band *= np.minimum(1, np.linspace(4, 0, len(band), dtype=np.float32))[:, None]  # a sharp end would ring
    rows = fft.idct(band, n=len(spectrum), axis=0, norm="ortho")[::step] * is_seen[::step, None]
    rows[: _EDGE * blur // step] = rows[-_EDGE * blur // step :] = 0
    return rows


def _tamed(rows: Array) -> Array:
    """A few wild rows, such as cuts or a video's key frames, must not outweigh the rest."""
    sizes = np.sqrt(np.vecdot(rows, rows))
    return rows / np.maximum(sizes, sizes.mean() + _TINY)[:, None]


def _agreement(first: Array, second: Array, runtime: Runtime) -> tuple[Array, Array, Array]:
    """Each lag, the share of the shorter series that overlaps, and the squared cross-products over those of chance."""
    size = fft.next_fast_len(len(first) + len(second), real=True)
    theirs = fft.rfft(second.T, size).conj()

    def squares(column: Array) -> Array:
        products = fft.irfft(fft.rfft(column, size) * theirs, size)
        return np.einsum("ij,ij->j", products, products)

    total = np.zeros(size)
    for start in range(0, first.shape[1], 2):  # two at a time, so that memory does not grow with the threads
        total += sum(runtime.map(squares, first.T[start : start + 2]))
    energies = [fft.rfft(np.vecdot(rows, rows).astype(np.float64), size) for rows in (first, second)]
    chance = fft.irfft(energies[0] * energies[1].conj(), size)
    lags = np.arange(1 - len(second), len(first))
    overlaps = (np.minimum(len(first), len(second) + lags) - np.maximum(lags, 0)) / min(len(first), len(second))
    return lags, overlaps, total[lags] / (np.maximum(chance[lags], 0.05 * chance.max()) + _TINY)


def _steadiness(first: Array, second: Array, lag: int) -> float:
    """Any two series with one event each agree at some lag, but then in only one stretch of time."""
    first, second = first[max(lag, 0) :], second[max(-lag, 0) :]
    bounds = np.linspace(0, min(len(first), len(second)), _STRETCHES + 1).astype(int)
    products = np.array([(first[start:stop].T @ second[start:stop]).ravel() for start, stop in pairwise(bounds)])
    likeness = np.triu(products @ products.T, 2).astype(np.float64)  # adjacent stretches may share an event
    return likeness.sum() / (np.linalg.norm(likeness) + _TINY)


def _scan(spectra: Sequence[Array], both: Sequence[Series], blur: int, runtime: Runtime) -> Scan:
    step = max(1, blur // _NARROWING)
    first, second = (_whitened(own, series.is_seen, blur, step) for own, series in zip(spectra, both, strict=True))
    all_lags, overlaps, all_scores = _agreement(_tamed(first), _tamed(second), runtime)
    lags, scores = all_lags[overlaps >= LEAST_OVERLAP], all_scores[overlaps >= LEAST_OVERLAP]
    best, usual = int(np.argmax(scores)), np.median(scores)
    roots = np.cbrt(scores) - np.cbrt(usual)  # of a sum of squares, nearly normal
    heights = roots / (1.4826 * np.median(abs(roots)) + _TINY)
    is_apart = abs(all_lags - lags[best]) > _PEAK_WIDTH * blur // step
    rival = all_scores[(overlaps >= _RIVALS_OVERLAP) & (is_apart | (all_scores > scores[best]))].max()
    stands_out = (
        heights[best] >= HEIGHT
        and scores[best] - usual >= MARGIN * (rival - usual)
        # The stretches of a short overlap are short too, and then one episode can fill several.
        and _steadiness(first, second, lags[best]) * overlaps[lags[best] - all_lags[0]] ** 0.25 >= STEADINESS
    )
    return Scan(lags * step, heights, blur, stands_out)


def _scans(both: Sequence[Series], width: int, runtime: Runtime) -> Iterator[Scan]:
    """Each band, sharpest first: of the series, and then of up to ``width`` nonlinear features."""
    for is_linear in True, False:
        spectra = []
        for seed, (values, _) in enumerate(both):
            rng = np.random.default_rng(seed)
            features = values if is_linear else _nearness_to_landmarks(values, min(width, _LANDMARKS), rng)
            spectra.append(_spectrum(features, rng))
        blur = 1
        while min(map(len, spectra)) // blur >= FEWEST_FREQUENCIES:
            yield _scan(spectra, both, blur, runtime)
            blur *= _NARROWING


def _top(scans: Sequence[Scan]) -> float:
    """The last scan's best lag, sharpened by the others as far as each of them also sees it."""
    last = scans[-1]
    rough = last.lags[np.argmax(last.heights)]
    near = rough + np.arange(-2 * last.blur, 2 * last.blur + 1)
    profiles = np.array([np.interp(near, scan.lags, scan.heights) for scan in scans])
    total = np.maximum(profiles.mean(axis=1), 0) @ profiles
    best = 1 + int(np.argmax(total[1:-1]))
    before, top, after = total[best - 1 : best + 2]
    # The top of a parabola, since cameras do not start a whole frame apart.
    return float(near[best] + np.clip(0.5 * (before - after) / (before - 2 * top + after - _TINY), -0.5, 0.5))


def find_lag(both: Sequence[Series], width: int, runtime: Runtime) -> tuple[float, int] | None:
    """The lag in the sharpest band where one stands out, and that band's blur."""
    scans = []
    for scan in _scans(both, width, runtime):
        scans.append(scan)
        if scan.stands_out:
            return _top(scans), scan.blur
    return None
