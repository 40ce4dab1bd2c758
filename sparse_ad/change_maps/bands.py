"""From an image's bands to a few planes with even noise, which no gain, offset or inversion of a band alters."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.windows import Window, check_enough, mapped
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime

MAX_PLANES = 6
BLOCK = 4  # noise is the spread within squares of this side
LEVELS = 12  # of brightness, at each of which a band's noise is measured
SAMPLE_VALUES = 2**21
TAIL = 2.0  # values turn logarithmic this many spreads from the median, so that glints do not set the scale


def as_planes(rasters: list[Raster], cells: list[Window], runtime: Runtime) -> list[Raster]:
    """The principal components of each image's evened bands, of total variance one."""
    quota = max(SAMPLE_VALUES // max(raster.shape[2] for raster in rasters), 2**14) // max(len(cells), 1)

    def sample(cell: Window) -> list[tuple[Array, Array]]:
        images = [raster.read(*cell) for raster in rasters]
        valid, rng = ~np.isnan(images[0]).any(axis=2) & ~np.isnan(images[1]).any(axis=2), np.random.default_rng(0)
        pixels = rng.permutation(np.flatnonzero(valid))[: min(quota, valid.size // 4 + 256)]
        blocks = rng.permutation(np.flatnonzero(_blocks(valid[..., None]).all(axis=(1, 2))))[: quota // BLOCK**2 + 1]
        return [(image.reshape(valid.size, -1)[pixels], _blocks(image)[blocks]) for image in images]

    samples, planes = runtime.map(sample, cells), []
    check_enough(sum(len(each[0][0]) for each in samples))
    for side, raster in enumerate(rasters):
        pixels, blocks = (np.concatenate([each[side][kind] for each in samples]) for kind in (0, 1))
        recipe = Planes(pixels, blocks, raster.name)
        planes.append(mapped(raster, recipe, recipe.axes.shape[1]))
    return planes


def _blocks(image: Array) -> Array:
    """Whole squares, as (n_blocks, pixels, bands)."""
    rows, columns, bands = image.shape[0] // BLOCK, image.shape[1] // BLOCK, image.shape[2]
    squares = image[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK, bands)
    return squares.swapaxes(1, 2).reshape(-1, BLOCK**2, bands)


class _Scale:
    """Puts each band's median at 0, and its 2nd and 98th percentiles 1 apart."""

    def __init__(self, pixels: Array) -> None:
        low, self.centre, high = np.quantile(pixels, [0.02, 0.5, 0.98], axis=0).astype(pixels.dtype)
        spread = np.where(high > low, high - low, np.ptp(pixels, axis=0))
        self.factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)

    def __call__(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((values - self.centre) * self.factor, -100, 100).astype(np.float32, copy=False)


def _own_shares(detail: Array) -> Array:
    """The share of each band's fine detail that no other band has. Speckle is a band's own; texture is shared."""
    detail = detail / (np.sqrt(np.mean(detail**2, axis=(0, 1))) + 1e-12)
    detail = (detail / (np.sqrt(np.mean(detail**2, axis=(1, 2), keepdims=True)) + 1e-12)).reshape(-1, detail.shape[2])
    detail = detail.astype(np.float64) / (np.linalg.norm(detail, axis=0) + 1e-12)
    correlations = detail.T @ detail
    original = np.argmax(np.abs(correlations) > 0.999, axis=0)  # grey is often saved as three equal bands
    distinct, position = np.unique(original, return_inverse=True)
    inverse = np.linalg.inv(correlations[np.ix_(distinct, distinct)] + 1e-6 * np.eye(len(distinct)))
    return np.minimum(1 / np.diag(inverse)[position], 1)


def _noise_lines(blocks: Array) -> Array:
    """For each band, ``intercept + slope * value``: its noise at that value, over the least that it has anywhere."""
    lines = np.tile(np.array([[1], [0]], np.float32), blocks.shape[2])
    if len(blocks) < 8 * LEVELS:
        return lines
    means, spreads = blocks.mean(axis=1), blocks.std(axis=1)
    for band, own in enumerate(_own_shares(blocks - means[:, None])):
        ranked = np.argsort(means[:, band])[len(blocks) % LEVELS // 2 :][: len(blocks) // LEVELS * LEVELS].reshape(
            LEVELS, -1
        )
        levels, noise = np.median(means[ranked, band], axis=1), np.quantile(spreads[ranked, band], 0.25, axis=1)
        # Levels that the sensor has clipped show no noise, and say nothing of it.
        levels, noise = levels[noise > 1e-6], noise[noise > 1e-6]
        if len(noise) > LEVELS // 2:
            noise = own * noise + (1 - own) * np.median(noise)
            lines[:, band] = (
                np.linalg.lstsq(np.column_stack([1 / noise, levels / noise]), np.ones(len(noise)))[0] / noise.min()
            )
    return lines


class Planes:
    def __init__(self, pixels: Array, blocks: Array, name: str) -> None:
        self.first_scale = _Scale(pixels)
        if not self.first_scale.factor.any():
            raise ValueError(f"{name} has all its pixels equal, so it says nothing about the scene")
        self.intercept, slope = _noise_lines(self.first_scale(blocks))
        self.slope = np.copysign(np.maximum(np.abs(slope), 0.01), slope)  # so small a slope gives a straight line
        self.second_scale = _Scale(self._evened(pixels))
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(self._standard(pixels).T)))
        self.axes = (axes[:, : -MAX_PLANES - 1 : -1] / np.sqrt(variances[-MAX_PLANES:].sum())).astype(np.float32)

    def _evened(self, values: Array) -> Array:
        """The integral of 1 / noise, which makes noise even: a logarithm for speckle, and a line for plain noise."""
        noise = self.intercept + self.slope * self.first_scale(values)
        return np.log(np.maximum(noise, 0.5)) + np.minimum(2 * noise - 1, 0)  # no level has under half the least

    def _standard(self, values: Array) -> Array:
        return np.arcsinh(self.second_scale(self._evened(values)) / TAIL)

    def __call__(self, values: Array) -> Array:
        return (self._standard(values).reshape(-1, values.shape[2]) @ self.axes).reshape(*values.shape[:2], -1)
