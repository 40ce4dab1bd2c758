"""The shift between two images, from the directions of their edges, which unlike sensors agree on."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import fft, ndimage

from sparse_ad.change_maps.features import blur
from sparse_ad.change_maps.windows import Shift, Window, read_around
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime

LARGEST_SHIFT = 16
EDGE_PLANES, EDGE_WIDTH = 3, 0.7
STRONG_EDGE = 3.0  # times the mean; stronger edges count little more
SURE = 5.0  # standard deviations; among the thousand shifts tried, unrelated images seldom pass 4
STEP = 0.25  # pixels. A finer shift changes no score, and would have every image resampled


class Match(NamedTuple):
    shift: Shift  # a place in the first image lies this much further in the second
    strength: float  # how well the edges agree there, in standard deviations of chance


def _edges(planes: Array) -> Array:
    """Each pixel's gradient at twice its angle, so that its sign is lost, and with strong edges held to length 1."""
    valid = ~np.isnan(planes[..., 0])
    if not valid.any():
        return np.zeros(valid.shape, np.complex64)
    down, across = np.gradient(blur(planes[..., :EDGE_PLANES], valid, EDGE_WIDTH), axis=(0, 1))
    edges = np.einsum("...i->...", np.square(across + 1j * down))
    cover = ndimage.uniform_filter(valid.astype(np.float32), 5)
    valid &= cover >= 0.9 * np.median(cover[valid])  # the rim of the data is no edge of the scene
    edges /= np.abs(edges) + STRONG_EDGE * np.mean(np.abs(edges[valid])) + 1e-12
    return np.where(valid, edges - edges[valid].mean(), 0)


def _peak(surface: Array) -> Array:
    """The row and column at which a spline through the surface is highest."""
    nearby = np.mgrid[-1 : 1 + STEP : STEP, -1 : 1 + STEP : STEP].reshape(2, -1)  # type: ignore[misc]
    places = np.clip(nearby + np.c_[list(np.unravel_index(surface.argmax(), surface.shape))], 0, len(surface) - 1)
    return places[:, ndimage.map_coordinates(surface, places, mode="nearest").argmax()]


def find_match(planes: list[Raster], cells: list[Window], runtime: Runtime) -> Match:
    """The shift at which the edges agree best, or none if chance could explain that."""
    reach = min(LARGEST_SHIFT, min(planes[0].shape[:2]) // 4)
    if not reach:
        return Match((0, 0), 0)

    def correlate(cell: Window) -> tuple[Array, float]:
        first, second = (_edges(read_around(image, cell, reach)) for image in planes)
        first = first[reach:-reach, reach:-reach]
        agreement = fft.ifft2(fft.fft2(first, second.shape).conj() * fft.fft2(second)).real
        # Chance is the mean square over all shifts, as if each laid the smaller area of data wholly on the larger.
        chance = np.sum(agreement**2) / max(np.count_nonzero(first), np.count_nonzero(second), 1)
        return agreement[: 2 * reach + 1, : 2 * reach + 1].copy(), float(chance)

    surfaces, variances = zip(*runtime.map(correlate, cells), strict=True)
    surface = np.sum(surfaces, axis=0) / np.sqrt(sum(variances) + 1e-12)
    down, right = (_peak(surface) - reach).tolist() if surface.max() >= SURE else (0, 0)
    return Match((down, right), float(surface.max()))
