"""Two images on one grid, and the windows of them from which a comparison is learned."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array
from scipy import ndimage

from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime

CELL, MOST_CELLS = 128, 64  # a megapixel is seen whole, and a larger image through that many pixels
LEAST_PIXELS = 64
CUBIC_REACH = 2
Window = tuple[slice, slice]
Shift = tuple[float, float]  # rows and columns


def _counts(raster: Raster, runtime: Runtime) -> Array:
    """How many pixels have data, in each cell and band."""
    height, width, bands = raster.shape
    lefts, counts = np.arange(0, width, CELL), np.zeros((-(-height // CELL), -(-width // CELL), bands), np.int32)

    def count(rows: slice) -> list[tuple[int, Array]]:
        present, cells = ~np.isnan(raster.read(rows)), np.arange(rows.start, rows.stop) // CELL
        return [(cell, np.add.reduceat(present[cells == cell].sum(axis=0), lefts)) for cell in np.unique(cells)]

    for parts in runtime.map(count, raster.strips(), raster.name):
        for cell, part in parts:
            counts[cell] += part
    return counts


def survey(rasters: list[Raster], runtime: Runtime) -> tuple[list[Raster], list[Window]]:
    """The images less their empty bands, and cells that are spread evenly over the pixels that both have."""
    kept, shares = [], []
    for raster in rasters:
        counts = _counts(raster, runtime)
        if not len(bands := np.flatnonzero(counts.any(axis=(0, 1)))):
            raise ValueError(f"{raster.name} has no pixel with data, unless under a mask of pixels to ignore")
        kept.append(raster.with_bands(bands.tolist()))
        shares.append(counts[..., bands].min(axis=2))
    shared = np.minimum(*shares)
    cells = np.flatnonzero(shared)
    if len(cells) > MOST_CELLS:
        ends = np.cumsum(shared.ravel(), dtype=np.int64)
        draws = (np.arange(MOST_CELLS) + np.random.default_rng(0).random(MOST_CELLS)) * ends[-1] / MOST_CELLS
        cells = np.unique(np.searchsorted(ends, draws, side="right"))
    corners, (height, width) = CELL * np.column_stack(np.unravel_index(cells, shared.shape)), rasters[0].shape[:2]
    return kept, [
        np.s_[top : min(top + CELL, height), left : min(left + CELL, width)] for top, left in corners.tolist()
    ]


def check_enough(n_pixels: int) -> None:
    if n_pixels < LEAST_PIXELS:
        raise ValueError(f"only {n_pixels} pixels have data in both images, and a change map needs {LEAST_PIXELS}")


def widened(part: slice, margin: int, end: int) -> tuple[slice, slice]:
    """A run with a margin on both sides, as far as the image goes, and where the run lies within that."""
    start = max(part.start - margin, 0)
    return slice(start, min(part.stop + margin, end)), slice(part.start - start, part.stop - start)


def _moved_by_fraction(values: Array, by: float, axis: int) -> Array:
    """Cubic convolution (Keys, 1981). A pixel beside one with no data stays as it is."""
    gaps = np.abs(np.arange(-CUBIC_REACH, CUBIC_REACH + 1) - by)
    weights = np.where(gaps < 1, (1.5 * gaps - 2.5) * gaps**2 + 1, -0.5 * (gaps - 1) * np.minimum(gaps - 2, 0) ** 2)
    moved = ndimage.correlate1d(values, weights, axis)
    return np.where(np.isnan(moved), values, moved)


def read_around(raster: Raster, window: Window, margin: int = 0, shift: Shift = (0, 0)) -> Array:
    """A window that is moved by ``shift`` and widened by ``margin``, with NaN beyond the image's edges."""
    whole = round(shift[0]), round(shift[1])
    if whole != shift:
        values = read_around(raster, window, margin + CUBIC_REACH, whole)
        for axis, by in enumerate(np.subtract(shift, whole)):
            values = _moved_by_fraction(values, by, axis) if by else values
        return values[CUBIC_REACH:-CUBIC_REACH, CUBIC_REACH:-CUBIC_REACH]
    starts = [part.start + move - margin for part, move in zip(window, whole, strict=True)]
    sizes = [part.stop - part.start + 2 * margin for part in window]
    values = np.full((*sizes, raster.shape[2]), np.nan, np.float32)
    inside = [
        slice(max(start, 0), min(start + size, end))
        for start, size, end in zip(starts, sizes, raster.shape, strict=False)
    ]
    if all(part.start < part.stop for part in inside):
        places = (slice(part.start - start, part.stop - start) for part, start in zip(inside, starts, strict=True))
        values[tuple(places)] = raster.read(*inside)
    return values


def mapped(raster: Raster, function: Callable[[Array], Array], n_bands: int) -> Raster:
    """The image whose pixels are a function of this one's, worked out a strip at a time."""

    def window(rows: slice, columns: slice) -> Array:
        values = np.empty((rows.stop - rows.start, columns.stop - columns.start, n_bands), np.float32)
        for part in raster.strips(rows, columns):
            values[part.start - rows.start : part.stop - rows.start] = function(raster.read(part, columns))
        return values

    return replace(raster, shape=(*raster.shape[:2], n_bands), window=window)
