"""Undoes small shifts between the dates. One that lasts would pass for a change along every edge."""

from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.registration import EDGE_PLANES, LARGEST_SHIFT, SURE, find_match
from sparse_ad.change_maps.windows import read_around
from sparse_ad.io.rasters import Raster, open_mask
from sparse_ad.runtime import Runtime

SIDE = 160  # of the window in which edges are matched
SURER = 1.5 * SURE  # among many dates, chance gives stronger matches than in one pair
JITTER = 2  # pixels. Shadows and a sensor's aim move edges to and fro by this much, which is no lasting change
LASTING = 6  # so small a shift counts if it holds for this many of the first or last dates, or for a quarter of them


def _middle(raster: Raster) -> Array:
    """A few bands of the middle of an image, each of unit spread."""
    values = raster.read(*(slice(max(0, size - SIDE) // 2, (size + SIDE) // 2) for size in raster.shape[:2]))
    bands = np.flatnonzero(~np.isnan(values).all(axis=(0, 1)))
    values = values[..., np.unique(bands[np.arange(EDGE_PLANES) * len(bands) // EDGE_PLANES]) if len(bands) else [0]]
    is_seen = ~np.isnan(values).any(axis=2, keepdims=True)
    if is_seen.any():
        low, high = np.quantile(values[is_seen[..., 0]], [0.02, 0.98], axis=0)
        values = np.clip(values - low, 0, high - low) / np.where(high > low, high - low, 1)
    return np.where(is_seen, values, np.nan).astype(np.float32)


def _moved(raster: Raster, shift: tuple[int, int]) -> Raster:
    moved = replace(raster, window=lambda rows, columns: read_around(raster, (rows, columns), shift=shift))
    return moved.noting(
        f"{raster.name} was moved by {-shift[0]:+} rows and {-shift[1]:+} columns, to match the others."
    )


def aligned(rasters: list[Raster], runtime: Runtime) -> list[Raster]:
    """The images, each moved by whole pixels to where most of them lie."""
    if min(rasters[0].shape[:2]) < 2 * LARGEST_SHIFT:
        return rasters
    middles = runtime.map(_middle, rasters)
    reference = max(middles, key=lambda values: np.count_nonzero(np.diff(values[..., 0]) > 0))  # the clearest

    def shift_of(middle: Array) -> tuple[float, float]:
        pair = [open_mask(reference), open_mask(middle)]  # as they are: zeros here are no border
        match = find_match(pair, [(slice(0, middle.shape[0]), slice(0, middle.shape[1]))], runtime)
        return match.shift if match.strength > SURER else (np.nan, np.nan)

    shifts = np.array(runtime.map(shift_of, middles), np.float64)
    if len(matched := np.flatnonzero(~np.isnan(shifts[:, 0]))) < 2:
        return rasters
    known = np.rint(shifts[matched]).astype(int)
    known -= np.quantile(np.vstack([known, known[0]]), 0.5, axis=0, method="lower")  # the first date breaks a tie
    is_off, least = np.abs(known).max(axis=1) > 0, min(LASTING, len(known) / 4)
    runs = np.logical_and.accumulate(is_off), np.logical_and.accumulate(is_off[::-1])[::-1]  # from either end
    early, late = (run & (run.sum() >= least) for run in runs)
    known[~(early | late) & (np.abs(known).max(axis=1) <= JITTER)] = 0
    # A date that clouds or the season leave unmatched is taken to lie as the nearest matched one does.
    shifts = known[np.abs(np.arange(len(shifts))[:, None] - matched).argmin(axis=1)]
    return [
        _moved(raster, tuple(shift.tolist())) if shift.any() else raster
        for raster, shift in zip(rasters, shifts, strict=True)
    ]
