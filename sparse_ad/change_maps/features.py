"""From an image to a few features a pixel, which no gain, offset or inversion of a band alters."""

from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import ndimage

from sparse_ad.inputs.rows import BLOCK_VALUES
from sparse_ad.runtime import Runtime

MAX_COMPONENTS = 6
SAMPLE_VALUES = 2**21
STRIP_PIXELS = 2**18


def as_image(data: Any, name: str) -> Any:
    """An image of shape (height, width) or (height, width, bands). Arrays on disk stay there."""
    image = data if hasattr(data, "chunks") else np.asanyarray(data)
    if image.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {image.dtype} values, not real numbers")
    if image.ndim not in (2, 3) or 0 in image.shape:
        raise ValueError(f"{name} has shape {image.shape}, not (height, width) or (height, width, bands)")
    return image


def _strip(image: Any, part: slice, nodata: float | None) -> Array:
    """Rows of the image as float64 (rows, width, bands), with NaN wherever there is no data."""
    block = np.asanyarray(image[part])
    values = np.array(np.ma.getdata(block), np.float64, order="C").reshape(*block.shape[:2], -1)
    if np.ma.is_masked(block):
        values[block.mask.reshape(values.shape)] = np.nan
    if nodata is not None:
        values[(np.ma.getdata(block) == nodata).reshape(values.shape).all(axis=2)] = np.nan
    return values


def _strip_rows(image: Any) -> int:
    return max(1, BLOCK_VALUES // int(np.prod(image.shape[1:])))


def usable_bands(image: Any, name: str, nodata: float | None, valid: Array, runtime: Runtime) -> Array:
    """The bands that hold any data. Pixels that lack one of these are cleared in ``valid``."""
    height, rows = image.shape[0], _strip_rows(image)
    counts = sum(runtime.blocks(lambda part: np.isfinite(_strip(image, part, nodata)).sum((0, 1)), height, rows))
    if not len(bands := np.flatnonzero(counts)):
        raise ValueError(f"{name} has no pixel with data")

    def clear(part: slice) -> None:
        valid[part] &= np.isfinite(_strip(image, part, nodata)[..., bands]).all(axis=2)

    if np.asarray(counts)[bands].min() < valid.size:
        runtime.blocks(clear, height, rows)
    return bands


def principal_planes(image: Any, name: str, bands: Array, valid: Array, runtime: Runtime) -> Array:
    """Principal components of the standardised bands, of total variance one: (components, height, width)."""
    height, rows = image.shape[0], _strip_rows(image)
    stride = np.count_nonzero(valid) // max(SAMPLE_VALUES // len(bands), 2048) + 1

    def read(part: slice) -> Array:
        values = _strip(image, part, None)
        return values if len(bands) == values.shape[2] else values[..., bands]

    sample = np.concatenate(runtime.blocks(lambda part: read(part)[valid[part]][::stride].copy(), height, rows))
    low, centre, high = np.quantile(sample[:: len(sample) // 2**16 + 1], [0.02, 0.5, 0.98], axis=0)
    spread = np.where(high > low, high - low, np.ptp(sample, axis=0))
    if not spread.any():
        raise ValueError(f"{name} has all its pixels equal, so it says nothing about the scene")
    factor = np.divide(2, spread, out=np.zeros_like(spread), where=spread > 0)

    def standardise(values: Array) -> Array:
        # Linear over the bulk and logarithmic beyond, so that glints and radar peaks do not set the scale.
        return np.arcsinh(np.clip((values - centre) * factor, -100, 100), dtype=np.float32)

    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(standardise(sample).T)))
    axes = (axes[:, : -MAX_COMPONENTS - 1 : -1] / np.sqrt(variances[-MAX_COMPONENTS:].sum())).astype(np.float32)
    planes = runtime.empty((axes.shape[1], *valid.shape), np.float32)

    def project(part: slice) -> None:
        values = read(part)
        values[~valid[part]] = centre
        planes[:, part] = np.moveaxis(standardise(values) @ axes, 2, 0)

    runtime.blocks(project, height, rows)
    return planes


def blur(planes: Array, valid: Array, width: float, out: Array, runtime: Runtime) -> None:
    """Gaussian means over the valid pixels, from (n_planes, height, width) into ``out`` of that shape."""
    reach = int(3 * width + 0.5)

    def run(part: slice) -> None:
        start = max(0, part.start - reach)
        wide, inner = slice(start, part.stop + reach), slice(part.start - start, part.stop - start)

        def mean(values: Array) -> Array:
            return ndimage.gaussian_filter(values, width, radius=reach)[inner]

        weights = 1 if valid[wide].all() else np.maximum(mean(valid[wide].astype(np.float32)), 1e-12)
        for plane, target in zip(planes, out, strict=True):
            target[part] = mean(np.where(valid[wide], plane[wide], 0)) / weights

    runtime.blocks(run, len(valid), max(4 * reach, STRIP_PIXELS // valid.shape[1], 1))


def pixel_features(planes: Array, valid: Array, smoothing: float, runtime: Runtime) -> Array:
    """Each plane's local means: (n_pixels, n_planes)."""
    features = runtime.empty((*valid.shape, len(planes)), np.float32)
    blur(planes, valid, smoothing, np.moveaxis(features, 2, 0), runtime)
    return features.reshape(valid.size, -1)
