"""The shift between two images, from the directions of their edges, which unlike sensors agree on."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import fft, ndimage

from sparse_ad.change_maps.features import blur
from sparse_ad.change_maps.windows import Window, read_around
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime

LARGEST_SHIFT = 16
EDGE_PLANES, EDGE_WIDTH = 3, 0.7
STRONG_EDGE = 3.0  # times the mean; stronger edges count little more
SURE = 5.0  # standard deviations; among the thousand shifts tried, unrelated images seldom pass 4
LEAST_GAIN = 2.0  # in those units: how much better than no shift one of a single pixel must fit


class Match(NamedTuple):
    shift: tuple[int, int]  # a place at (row, column) in the first image lies this much further in the second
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


def find_match(planes: list[Raster], cells: list[Window], runtime: Runtime) -> Match:
    """The whole shift at which the edges agree best, or none unless it is clearly better."""
    reach = min(LARGEST_SHIFT, min(planes[0].shape[:2]) // 4)
    if not reach:
        return Match((0, 0), 0)

    def correlate(cell: Window) -> tuple[Array, float]:
        first, second = (_edges(read_around(image, cell, reach)) for image in planes)
        spectrum = fft.fft2(first[reach:-reach, reach:-reach], second.shape).conj() * fft.fft2(second)
        agreement = fft.ifft2(spectrum).real
        return agreement[: 2 * reach + 1, : 2 * reach + 1].copy(), float(
            np.sum(agreement**2) / max(np.count_nonzero(second), 1)
        )

    surfaces, variances = zip(*runtime.map(correlate, cells), strict=True)
    surface = np.sum(surfaces, axis=0) / np.sqrt(sum(variances) + 1e-12)
    down, right = (int(index) - reach for index in np.unravel_index(surface.argmax(), surface.shape))
    is_slight = max(abs(down), abs(right)) == 1 and surface.max() < LEAST_GAIN + surface[reach, reach]
    return Match((0, 0) if is_slight or surface.max() < SURE else (down, right), float(surface.max()))
