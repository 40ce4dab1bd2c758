"""Two images, their scores of change and the mask, on one page."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.threshold import CERTAIN_CHANGE
from sparse_ad.estimators.verdict import Finding
from sparse_ad.io.rasters import Raster
from sparse_ad.report.page import Page

LARGEST_SIDE = 640  # of a picture, in pixels
NO_DATA = "#8fb4d6"


def preview(raster: Raster, step: int) -> Array:
    """Every ``step``-th pixel of up to three bands, each stretched between its 2nd and 98th percentiles."""
    count = raster.shape[2]
    raster = raster.with_bands([0] * 3 if count < 3 else [0, 1, 2] if count < 5 else [0, count // 2, count - 1])
    pixels = np.concatenate([raster.read(rows)[-rows.start % step :: step, ::step].copy() for rows in raster.strips()])
    pixels[..., np.isnan(pixels).all(axis=(0, 1))] = 0
    low, high = np.nanpercentile(pixels, (2, 98), axis=(0, 1))
    levels = np.clip((pixels - low) / np.where(high > low, high - low, 1), 0, 1)
    return np.dstack([np.nan_to_num(levels), ~np.isnan(levels).any(axis=2)])


def highest(scores: Array, step: int) -> Array:
    """The highest score in each square, so that a thin change still shows."""
    rows = [np.fmax.reduce(scores[top : top + step]) for top in range(0, len(scores), step)]
    return np.array([np.fmax.reduceat(row, np.arange(0, len(row), step)) for row in rows])


def write_change_report(
    path: str | os.PathLike[str],
    rasters: Sequence[Raster],
    scores: Array,
    threshold: float,
    notes: Sequence[str],
    warnings: Sequence[str],
) -> None:
    """Write the page. ``notes`` are sentences on the result and on what was done to the images."""
    step = -(-max(scores.shape) // LARGEST_SIDE)
    shown, top = highest(scores, step), max(min(2.5 * threshold, CERTAIN_CHANGE), 1.2 * threshold, 1)

    def draw_maps(axes: list[Any]) -> None:
        for ax, raster in zip(axes, rasters, strict=False):
            ax.imshow(preview(raster, step))
        colours = axes[2].imshow(shown, cmap="magma", vmin=0, vmax=top)
        axes[2].figure.colorbar(colours, cax=axes[2].inset_axes((0, -0.06, 1, 0.03)), location="bottom", extend="max")
        axes[3].imshow(np.where(np.isnan(shown), np.nan, shown > threshold), cmap="gray", vmin=0, vmax=1)
        for ax, title in zip(axes, ("before", "after", "scores", "mask"), strict=True):
            ax.set(title=title, xticks=[], yticks=[], facecolor=NO_DATA)

    def draw_histogram(axes: list[Any]) -> None:
        sample = scores[::step, ::step]
        axes[0].hist(np.minimum(sample[~np.isnan(sample)], top), 80, (0, top), log=True, color="#57718c")
        axes[0].axvline(threshold, color="#b3540a")
        axes[0].set(xlabel="score", ylabel="sampled pixels")

    page = Page("Change between two images")
    page.findings(
        [
            *(Finding(f"{text[:1].upper()}{text[1:]}.", True) for text in warnings),
            *(Finding(text, False) for text in notes),
        ]
    )
    sizes = ((role, raster.name, raster.shape[2]) for role, raster in zip(("Before", "After"), rasters, strict=True))
    page.table(("Image", "File", "Bands compared"), sizes)
    page.heading("Where")
    shrunk = f" Each dot of the maps shows the highest score among {step} × {step} pixels." * (step > 1)
    size = f"{scores.shape[0]:,} × {scores.shape[1]:,} pixels"
    page.figure(f"{size}. White in the mask is change, and pale blue is no data.{shrunk}", draw_maps, 4)
    page.heading("How clearly")
    page.figure(
        "Unchanged ground scores about 1, and the line is the mask's threshold. The last bar holds all higher scores. "
        "If the line cuts through a slope and not a valley, the size of the mask depends much on where it is drawn.",
        draw_histogram,
    )
    page.save(path)
