"""Reads one date, once, and keeps of it only each pixel's cell and the features of a sample of pixels."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.bands import BLOCK, Planes
from sparse_ad.change_maps.series.cells import UNSEEN, Cells
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import kernel

SAMPLE, SAMPLE_VALUES = 2**13, 2**18  # what a date's features and cells are learned from: pixels, and at most values
MOST_BLOCKS = 2048  # in which noise is measured
LEAST_PIXELS = 16  # of the sample, for a date to count
NOISY = 3.0  # a feature is averaged fully with the neighbours' once its variance is only this many times its noise
MEDIAN_NOISE = 0.6745 * 6**0.5  # the median size of a second difference of unit noise
EDGE = 5.0  # standard deviations of the noise
STRIP_VALUES = 2**17


class Coded(NamedTuple):
    features: Array  # of the candidate pixels: (n_candidates, n_features), NaN where there is no data
    centres: Array  # of the cells


@kernel
def _soften(rows: Array, step: int, detail: Array, edge: Array, out: Array) -> None:
    """Each value's binomial mean over 3 x 3 pixels, plus a share of what it differs by. ``rows`` has a margin."""
    for row in range(len(out)):
        centre, total = rows[row + 1, step:], out[row]
        for at in range(len(total)):
            total[at] = 0
        for down in range(3):
            for across in range(3):
                others, weight = rows[row + down, across * step :], np.float32((1 + down % 2) * (1 + across % 2) / 16)
                for at in range(len(total)):
                    gap = others[at] - centre[at]
                    total[at] += weight * gap if abs(gap) < edge[at] else np.float32(0)  # nor has NaN a say
        for at in range(len(total)):
            total[at] = centre[at] + (np.float32(1) - detail[at]) * total[at]


class _Features:
    """An image's planes, as for a change map, averaged over each pixel's neighbours as far as they are noisy."""

    def __init__(self, squares: Array, bands: Array, name: str) -> None:
        """From squares of shape (BLOCK, n, BLOCK, all bands), whose pixel (1, 1) has data."""
        self.bands, blocks = bands, squares[..., bands].swapaxes(0, 1).reshape(-1, BLOCK**2, len(bands))
        whole = np.flatnonzero(~np.isnan(blocks).any(axis=(1, 2)))[:MOST_BLOCKS]
        self.planes = Planes(squares[1, :, 1][:, bands], blocks[whole], name)
        left, middle, right = self._projected(squares[1, :, :3]).swapaxes(0, 1)
        noise = np.median(np.nan_to_num(np.abs(left - 2 * middle + right)), axis=0) / MEDIAN_NOISE
        # The share of a pixel's difference from its neighbours that is kept, and the difference that is an edge.
        self.detail = np.clip(1 - NOISY * noise**2 / np.maximum(middle.var(axis=0), 1e-12), 0, 1).astype(np.float32)
        self.edge = (EDGE * noise).astype(np.float32)

    def _projected(self, window: Array) -> Array:
        return self.planes(window if len(self.bands) == window.shape[2] else window[..., self.bands])

    def of(self, window: Array) -> Array:
        """For (rows, columns, bands) values, the features of all but a margin of one pixel."""
        height, width, count = window.shape[0] - 2, window.shape[1] - 2, len(self.detail)
        out = np.empty((height, width * count), np.float32)
        _soften(self._projected(window).reshape(height + 2, -1), count, *np.tile([self.detail, self.edge], width), out)
        return out.reshape(height, width, count)

    def of_patches(self, patches: Array) -> Array:
        return self.of(patches.reshape(3, -1, patches.shape[-1]))[0, ::3]


def _with_margin(raster: Raster, runtime: Runtime) -> Array:
    """The whole image, inside one pixel of no data."""
    height, width, bands = raster.shape
    image = runtime.empty((height + 2, width + 2, bands), raster.read(slice(1), slice(1)).dtype)
    image[[0, -1]] = image[:, [0, -1]] = np.nan

    def read(rows: slice) -> None:
        image[1:-1, 1:-1][rows] = raster.read(rows)

    runtime.map(read, raster.strips())
    return image


def code_date(raster: Raster, candidates: Array, out: Array, runtime: Runtime) -> Coded | None:
    """Write each pixel's cell into ``out``. None if the date shows too little, or only one value."""
    image, (height, width, n_bands) = _with_margin(raster, runtime), raster.shape
    rows, columns = np.divmod(candidates, width)
    step = max(1, SAMPLE_VALUES // n_bands)
    parts = [slice(start, start + step) for start in range(0, len(candidates), step)]

    def squares(which: slice | Array, side: int) -> Array:
        """Around these candidates, from the pixel above and to the left: (side, n, side, bands)."""
        down = np.minimum(rows[which, None] + np.arange(side)[:, None, None], height + 1)
        across = np.minimum(columns[which, None] + np.arange(side), width + 1)
        return image.reshape(-1, n_bands).take(down * (width + 2) + across, axis=0)

    is_known = np.concatenate([~np.isnan(image[rows[part] + 1, columns[part] + 1]) for part in parts])
    counts = is_known.sum(axis=0)
    bands = np.flatnonzero(2 * counts >= counts.max())  # a band that is mostly empty must not blank the others
    sample = np.flatnonzero(is_known[:, bands].all(axis=1))[:SAMPLE]
    around = squares(sample[: max(step // 4, 1024)], BLOCK)
    if len(sample) < LEAST_PIXELS or not np.ptp(around[1, :, 1][:, bands], axis=0).any():
        out.fill(UNSEEN)
        return None
    features = _Features(around, bands, raster.name)
    points = np.concatenate([features.of_patches(squares(part, 3)) for part in parts])
    cells = Cells.fit(points[sample])

    def code(part: slice) -> None:
        block = features.of(image[part.start : part.stop + 2])
        out[part] = cells.of(block.reshape(-1, block.shape[2])).reshape(block.shape[:2])

    runtime.blocks(code, height, max(8, STRIP_VALUES // (width * n_bands)))
    return Coded(points, cells.centres)
