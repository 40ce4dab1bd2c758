"""Reads one date, once, and keeps of it only each pixel's cell and the features of a sample of pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.series.cells import UNSEEN, Cells
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import kernel

MOST_FEATURES = 8
SAMPLE, SAMPLE_VALUES = 2**13, 2**18  # what a date's features and cells are learned from: pixels, and at most values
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


@dataclass
class _Features:
    """Principal components of an image's bands, which no gain or offset of a band alters."""

    bands: Array
    centre: Array
    factor: Array
    axes: Array
    detail: Array  # for each feature, the share of a pixel's difference from its neighbours that is kept
    edge: Array  # for each feature, the difference from which a neighbour has no say, as it lies across an edge

    @classmethod
    def fit(cls, patches: Array, bands: Array) -> "_Features | None":
        """From (3, n, 3, all bands) values around pixels that have data. None if those are all equal."""
        values = patches[1, :, 1][:, bands]
        low, centre, high = np.quantile(values, [0.02, 0.5, 0.98], axis=0)
        spread = np.where(high > low, high - low, np.ptp(values, axis=0))
        if not spread.any():
            return None
        factor = np.divide(2, spread, out=np.zeros_like(spread), where=spread > 0)
        self = cls(bands, centre.astype(values.dtype), factor.astype(values.dtype), *np.empty((3, 0)))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(self._standardised(values).T)))
        variances, axes = variances[: -MOST_FEATURES - 1 : -1], axes[:, : -MOST_FEATURES - 1 : -1]
        self.axes = (axes / np.sqrt(variances.sum())).astype(np.float32)
        left, middle, right = self._projected(patches[1]).transpose(1, 0, 2)
        bends = np.abs(left - 2 * middle + right)
        noise = np.median(np.nan_to_num(bends), axis=0) / MEDIAN_NOISE
        self.detail = np.clip(1 - NOISY * noise**2 / np.maximum(middle.var(axis=0), 1e-12), 0, 1).astype(np.float32)
        self.edge = (EDGE * noise).astype(np.float32)
        return self

    def _standardised(self, values: Array) -> Array:
        # Linear over the bulk and a square root beyond, so that glints and radar peaks do not set the scale.
        scaled = np.clip((values - self.centre) * self.factor, -100, 100).astype(np.float32, copy=False)
        return scaled / np.sqrt(np.sqrt(1 + scaled * scaled))

    def _projected(self, values: Array) -> Array:
        rows = values.reshape(-1, values.shape[-1])
        scaled = self._standardised(rows if len(self.bands) == rows.shape[1] else rows[:, self.bands])
        return (scaled * self.axes if self.axes.size == 1 else scaled @ self.axes).reshape(*values.shape[:-1], -1)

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

    def patches(which: slice | Array) -> Array:
        return image[rows[which, None] + np.arange(3)[:, None, None], columns[which, None] + np.arange(3)]

    is_known = np.concatenate([~np.isnan(image[rows[part] + 1, columns[part] + 1]) for part in parts])
    counts = is_known.sum(axis=0)
    bands = np.flatnonzero(2 * counts >= counts.max())  # a band that is mostly empty must not blank the others
    sample = np.flatnonzero(is_known[:, bands].all(axis=1))[:SAMPLE]
    if len(sample) < LEAST_PIXELS or not (features := _Features.fit(patches(sample[: max(step, 1024)]), bands)):
        out.fill(UNSEEN)
        return None
    points = np.concatenate([features.of_patches(patches(part)) for part in parts])
    cells = Cells.fit(points[sample])

    def code(part: slice) -> None:
        block = features.of(image[part.start : part.stop + 2])
        out[part] = cells.of(block.reshape(-1, block.shape[2])).reshape(block.shape[:2])

    runtime.blocks(code, height, max(8, STRIP_VALUES // (width * n_bands)))
    return Coded(points, cells.centres)
