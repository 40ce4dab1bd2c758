"""From each pixel's own evidence to scores and dates, with the help of the pixels around it."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.series.cells import UNSEEN
from sparse_ad.change_maps.series.covers import Covers
from sparse_ad.change_maps.series.evidence import evidence
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import LANES, load, multiply_add, splat, store, where_less

THRESHOLD = 1.0  # the strength from which a change is dated; half of it will do beside changes of the same date
SUPPORT = 3.0  # a neighbour counts for at most this much more than the pixel itself, or changes would have a halo
ALONE = 1 / 3  # what a pixel's evidence counts for when no neighbour shares it
VETO = 4.0  # the most that one pixel's vote can count against a date
SHARPNESS = 4.0  # about how many independent pixels the pooled evidence is the mean of
POOL_REACH, VOTE_REACH = 2, 4
MARGIN = POOL_REACH + VOTE_REACH
TILE_VALUES, LEAST_SIDE = 2**21, 32
_INNER = slice(VOTE_REACH, -VOTE_REACH)
_WINDOW = (np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]).ravel() / 256).astype(np.float32)


class Maps(NamedTuple):
    scores: Array
    strength: Array
    date: Array


@kernel
def _pool(gains: Array, width: int, offsets: Array, weights: Array, support: float, out: Array) -> None:
    """Weighted means around each value of flat images. Those within reach of an image's edge mean nothing."""
    zero, one, reach = splat(0, gains), splat(1, gains), POOL_REACH * (width + 1)
    for start in range(reach, len(gains) - reach, LANES):
        at = min(start, len(gains) - reach - LANES)
        own, total = load(gains, at), zero
        most = multiply_add(where_less(own, zero, zero, own), one, splat(support, gains))
        for position in range(len(offsets)):
            other = load(gains, at + offsets[position])
            total = multiply_add(where_less(other, most, other, most), splat(weights[position], gains), total)
        store(out, at, total)


def _pooled(gains: Array) -> Array:
    """(n_dates, height, width), less a margin of ``POOL_REACH``."""
    width, steps, out = gains.shape[2], np.arange(-POOL_REACH, POOL_REACH + 1), np.empty_like(gains)
    _pool(gains.reshape(-1), width, np.add.outer(width * steps, steps).ravel(), _WINDOW, SUPPORT, out.reshape(-1))
    out, own = (each[:, POOL_REACH:-POOL_REACH, POOL_REACH:-POOL_REACH] for each in (out, gains))
    return np.maximum(out, ALONE * (own - 1), out=out)


def _voted_dates(own: Array, pooled: Array, peaks: Array, seen: Array) -> Array:
    """For the changed pixels inside the margin, the date that the changed pixels around them like best; else -1."""
    is_strong = peaks > THRESHOLD
    ballots = np.zeros((1 + np.count_nonzero(is_strong), len(pooled)), np.float32)
    ballots[1:] = np.maximum(pooled[:, is_strong] - peaks[is_strong], -VETO).T
    ballot_of = np.cumsum(is_strong).reshape(peaks.shape) * is_strong
    rows, columns = np.nonzero(peaks[_INNER, _INNER] > THRESHOLD / 2)
    votes, turnout = np.zeros((len(rows), len(pooled)), np.float32), np.zeros(len(rows))
    for down, across in product(range(-VOTE_REACH, VOTE_REACH + 1, 2), repeat=2):
        weight = np.float32(np.exp(-(down**2 + across**2) / VOTE_REACH**2))
        voters = ballot_of[rows + VOTE_REACH + down, columns + VOTE_REACH + across]
        votes += weight * ballots[voters]
        turnout += weight * (voters > 0)
    best = votes.argmax(axis=1)
    agrees = (turnout >= 1) & (pooled[:, _INNER, _INNER][best, rows, columns] > THRESHOLD / 2)
    agrees &= own[best, rows, columns] > THRESHOLD / 10  # its neighbours alone must not date a pixel
    # A change that happened under a cloud is dated to the first image that shows it.
    own_seen = seen[:, rows, columns].T
    is_shown = own_seen & (np.arange(len(seen)) > best[:, None])
    is_dated = is_shown.any(axis=1) & (own_seen & ~is_shown).any(axis=1)
    is_dated &= agrees | is_strong[_INNER, _INNER][rows, columns]
    dates = np.full(seen.shape[1:], -1)
    dates[rows, columns] = np.where(is_dated, is_shown.argmax(axis=1), -1)
    return dates


def _map_tile(cells: Array, covers: Covers) -> Maps:
    """For the pixels inside a margin of ``MARGIN``."""
    seen = cells[:, MARGIN:-MARGIN, MARGIN:-MARGIN] != UNSEEN
    gains = evidence(cells.reshape(len(cells), -1), *covers).reshape(cells.shape)[1:]
    pooled = _pooled(gains)
    peaks = pooled.max(axis=0)
    dates, peaks = _voted_dates(gains[:, MARGIN:-MARGIN, MARGIN:-MARGIN], pooled, peaks, seen), peaks[_INNER, _INNER]
    strength = np.logaddexp(0, SHARPNESS * peaks) / SHARPNESS  # the peak, but never below zero
    scores = np.zeros(seen.shape, np.float32)
    for before, now, gain in zip(scores[:-1], scores[1:], pooled[:, _INNER, _INNER], strict=True):
        np.add(before, np.exp(SHARPNESS * np.maximum(gain - peaks, -10)), out=now)
    scores *= strength / scores[-1]
    np.copyto(scores, np.nan, where=~seen)
    return Maps(scores, np.where(seen.sum(axis=0) > 1, strength, np.nan), dates)


def tile_side(n_dates: int) -> int:
    return max(LEAST_SIDE, int((TILE_VALUES / n_dates) ** 0.5))


def _mirrored(span: slice, size: int) -> Array:
    """The positions of a span and its margin, mirrored at the image's edge."""
    return np.pad(np.arange(size), MARGIN, "symmetric")[span.start : span.stop + 2 * MARGIN]


def map_changes(cells: Array, used: Array, covers: Covers, runtime: Runtime) -> Maps:
    """From every pixel's cells, (n_dates, height, width). The covers are those of the dates that are ``used``."""
    (_, height, width), side = cells.shape, tile_side(len(used))
    scores, strength = (runtime.empty(shape, np.float32, True) for shape in (cells.shape, (height, width)))
    date = runtime.empty((height, width), np.int32, True)
    runtime.map(lambda blank: scores[blank].fill(np.nan), np.setdiff1d(range(len(cells)), used))

    def run(corner: tuple[int, ...]) -> None:
        rows, columns = (slice(start, start + side) for start in corner)
        down, across = _mirrored(rows, height), _mirrored(columns, width)
        block = cells[used, down.min() : down.max() + 1, across.min() : across.max() + 1]
        tile = _map_tile(block.take(down - down.min(), axis=1).take(across - across.min(), axis=2), covers)
        for position, own in zip(used, tile.scores, strict=True):
            scores[position, rows, columns] = own
        strength[rows, columns], date[rows, columns] = tile.strength, np.append(used, -1)[tile.date]

    runtime.map(run, product(range(0, height, side), range(0, width, side)), "tiles")
    return Maps(scores, strength, date)
