"""Passes over a whole image, a row of tiles at a time."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array
from scipy import ndimage
from skimage.restoration import denoise_tv_bregman

from sparse_ad.change_maps.features import feature_reach, pixel_features
from sparse_ad.change_maps.landmarks import Pair
from sparse_ad.change_maps.windows import Window, widened
from sparse_ad.runtime import Runtime

TILE = 256
FIDELITY, SWEEPS = 0.4, 20  # of the denoising by total variation
GROWTH, GROWTH_REACH = 1.75, 8  # so many pixels from a higher score, one may rise this many times as far above 1
FLATTENING_REACH = 16 + GROWTH_REACH


def _runs(end: int) -> list[slice]:
    count = -(-end // TILE)
    return [slice(end * number // count, end * (number + 1) // count) for number in range(count)]


def for_each_tile(pair: Pair, visit: Callable[[Window, list[Array], Array], None], runtime: Runtime) -> None:
    """Call ``visit`` with each tile's place, its features in both images, and which of its pixels have data."""
    (height, width), margin = pair.planes[0].shape[:2], feature_reach(pair.smoothing)

    def run_across(rows: slice) -> None:
        wide_rows, inner_rows = widened(rows, margin, height)
        planes = pair.read((wide_rows, slice(0, width)), runtime)

        def run(columns: slice) -> None:
            wide, inner = widened(columns, margin, width)
            features, valid = pixel_features([own[:, wide] for own in planes], pair.smoothing)
            visit((rows, columns), [own[inner_rows, inner] for own in features], valid[inner_rows, inner])

        runtime.map(run, _runs(width))

    for rows in runtime.progress(runs := _runs(height), "rows of tiles", len(runs)):
        run_across(rows)


def _grown(scores: Array) -> Array:
    """Hysteresis for every threshold at once: a weak score rises towards a strong one that it is joined to."""
    highest = np.maximum(scores, 1 + GROWTH * (scores - 1))
    for _ in range(GROWTH_REACH):
        scores = np.minimum(ndimage.maximum_filter(scores, 3), highest)
    return scores


def flatten(scores: Array, smoothing: float, runtime: Runtime) -> None:
    """Denoise in place by total variation, which wears down weak specks and keeps edges, and then grow."""
    height, width = scores.shape

    def run_across(rows: slice, above: Array) -> Array:
        band = np.vstack([above, scores[rows.start : rows.stop + FLATTENING_REACH]])
        inner_rows = slice(len(above), len(above) + rows.stop - rows.start)

        def run(columns: slice) -> None:
            wide, inner = widened(columns, FLATTENING_REACH, width)
            if not (blank := np.isnan(tile := band[:, wide])).all():
                if blank.any():
                    tile = tile[
                        tuple(ndimage.distance_transform_edt(blank, return_distances=False, return_indices=True))
                    ]
                padded = np.pad(tile, 1, "edge")  # scikit-image reads a second row and column, even if there is none
                flat = denoise_tv_bregman(padded, FIDELITY / max(smoothing**2, 1e-6), SWEEPS, eps=0)[1:-1, 1:-1]
                scores[rows, columns] = np.where(blank, np.nan, _grown(np.maximum(flat, 0)))[inner_rows, inner]

        runtime.map(run, _runs(width))
        return band[: inner_rows.stop][-FLATTENING_REACH:]

    above = scores[:0]  # the rows above, as they were before they were flattened
    for rows in _runs(height) if smoothing else ():
        above = run_across(rows, above)
