"""Random pixels from which the walks are built, each with a few of the pixels around it."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.features import feature_reach, pixel_features, size
from sparse_ad.change_maps.windows import Shift, Window, check_enough, read_around, widened
from sparse_ad.inputs.rows import some_rows
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime

LANDMARKS, PIXELS_PER_LANDMARK = 4096, 4  # sparse enough that a pixel's neighbours are not just those beside it
LEAST_LANDMARKS = 96
NOISY, LEAST_SMOOTHING = 0.7, 0.3  # a pair is smoothed in full if a linear map leaves this much of it
AROUND = np.array([(0, 0), (-2, -2), (-2, 2), (2, -2), (2, 2), (-4, 0), (4, 0), (0, -4), (0, 4)])  # times ``smoothing``


class Pair(NamedTuple):
    """The planes of two images, and how to read their features."""

    planes: list[Raster]
    shift: Shift
    smoothing: float

    def read(self, window: Window, runtime: Runtime) -> list[Array]:
        shifts = (0, 0), self.shift
        return runtime.map(lambda side: read_around(self.planes[side], window, 0, shifts[side]), range(2))


def needed_smoothing(pair: Pair, cells: list[Window], runtime: Runtime) -> float:
    """The share of ``smoothing`` to use: little if one image's pixels already follow linearly from the other's."""

    def sample(cell: Window) -> list[Array]:
        planes = pair.read(cell, Runtime(1))
        pixels = np.argwhere(~np.isnan(planes[0][..., 0] + planes[1][..., 0]))
        return [own[tuple(pixels[some_rows(len(pixels), 8 * LANDMARKS // len(cells))].T)] for own in planes]

    first, second = (np.concatenate(own).astype(np.float64) for own in zip(*runtime.map(sample, cells), strict=True))
    check_enough(len(first))
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    left = [
        np.median(size(target - source @ np.linalg.lstsq(source, target)[0])) / (np.median(size(target)) + 1e-12)
        for source, target in ((first, second), (second, first))
    ]
    return float(np.clip(np.mean(left) / NOISY, LEAST_SMOOTHING, 1))


def draw_landmarks(pair: Pair, cells: list[Window], seed: int, runtime: Runtime) -> list[Array]:
    """Each image's features, as (landmarks, pixels around, features). The first pixel is the landmark itself."""
    around = np.rint(AROUND * max(pair.smoothing, LEAST_SMOOTHING)).astype(int)
    margin = feature_reach(pair.smoothing) + int(around.max())
    # Landmarks are the pixels with the lowest random keys, so no cell need offer more than a few times its share.
    quota = min(LANDMARKS, 4 * LANDMARKS // len(cells))

    def draw(number: int) -> tuple[int, Array, Array, Array]:
        wide, inner = zip(*map(widened, cells[number], (margin, margin), pair.planes[0].shape), strict=True)
        features, valid = pixel_features(pair.read(wide, Runtime(1)), pair.smoothing)
        pixels = np.argwhere(valid[inner]) + np.array([part.start for part in inner])
        keys = np.random.default_rng([seed, number]).random(len(pixels))
        chosen = np.argsort(keys)[:quota]
        places = np.clip(pixels[chosen, None] + around, 0, np.array(valid.shape) - 1)
        rows, columns = np.moveaxis(np.where(valid[places[..., 0], places[..., 1], None], places, places[:, :1]), 2, 0)
        return len(pixels), keys[chosen], features[0][rows, columns], features[1][rows, columns]

    counts, keys, *features = zip(*runtime.map(draw, range(len(cells))), strict=True)
    n_pixels = sum(counts)
    chosen = np.argsort(np.concatenate(keys))[: np.clip(n_pixels // PIXELS_PER_LANDMARK, LEAST_LANDMARKS, LANDMARKS)]
    return [np.concatenate(own)[chosen] for own in features]
