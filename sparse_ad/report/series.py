"""The report on a series of images."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad._version import __version__
from sparse_ad.change_maps.series.dating import THRESHOLD
from sparse_ad.change_maps.series.result import ChangeSeries
from sparse_ad.estimators.verdict import Finding
from sparse_ad.io.rasters import Raster
from sparse_ad.report.change import LARGEST_SIDE, NO_DATA, highest, preview
from sparse_ad.report.page import Page

_UNCHANGED, _BARS = "#f1f1f1", "#57718c"


def _show(ax: Any, values: Array, title: str, label: str = "", **options: Any) -> None:
    ax.set(title=title, xticks=[], yticks=[], facecolor=NO_DATA)
    image = ax.imshow(values, interpolation="nearest", **options)
    if label:
        ax.figure.colorbar(image, ax=ax, label=label, shrink=0.8)


def _add_maps(page: Page, series: ChangeSeries, rasters: Sequence[Raster]) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap

    step, halves = -(-max(series.date.shape) // LARGEST_SIDE), np.array_split(np.flatnonzero(series.clear), 2)
    # The clearest image of each half, and of equally clear ones the outermost.
    ends = [half[np.argmax(series.clear[half].round(2))] for half in (halves[0], halves[1][::-1])]
    strength, date = highest(series.strength, step), highest(series.date, step)

    def draw(axes: list[Any]) -> None:
        for ax, position in zip(axes, ends, strict=False):
            _show(ax, preview(rasters[position], step), f"Image {position}")
        brightest = max(2 * THRESHOLD, np.quantile(np.nan_to_num(strength), 0.995))
        _show(axes[2], strength, "Strength", "evidence of a lasting change", cmap="magma", vmin=0, vmax=brightest)
        _show(axes[3], 0 * strength, "", cmap=ListedColormap([_UNCHANGED]))
        colours = {"cmap": colormaps["turbo"].resampled(len(rasters)), "vmin": -0.5, "vmax": len(rasters) - 0.5}
        _show(axes[3], np.ma.masked_less(date, 0), "Date", "first image that shows the change", **colours)

    page.heading("Where and when")
    page.figure(
        "An early and a late image, and the lasting changes. Light grey has not changed, and pale blue has no data."
        + f" Each dot shows the strongest and the latest change among {step} × {step} pixels." * (step > 1),
        draw,
        4,
    )


def _add_dates(page: Page, series: ChangeSeries) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    def draw(axes: list[Any]) -> None:
        bars, matrix = axes
        bars.bar(range(len(series.clear)), series.counts / series.date.size, color=_BARS)
        bars.set(title="Pixels that change", xlabel="image", ylim=(0, None if series.counts.any() else 0.01))
        bars.yaxis.set_major_formatter(PercentFormatter(1))
        others = np.where(np.eye(len(series.clear), dtype=bool), np.nan, series.distances)
        matrix.set(title="Distances between dates", xlabel="image", ylabel="image", facecolor=NO_DATA)
        matrix.figure.colorbar(matrix.imshow(others, cmap="viridis", interpolation="nearest"), ax=matrix, shrink=0.8)
        for axis in bars.xaxis, matrix.xaxis, matrix.yaxis:
            axis.set_major_locator(MaxNLocator(integer=True))

    page.heading("Dates")
    page.figure(
        "Left: the share of the scene whose change each image is the first to show. Right: dark pairs of dates group "
        "the pixels alike, as one season does in two years. Pale blue is the diagonal, or too little in common.",
        draw,
        2,
    )


def write_series_report(
    path: str | os.PathLike[str], series: ChangeSeries, rasters: Sequence[Raster], warnings: Sequence[str] = ()
) -> None:
    """Write one self-contained HTML page. ``rasters`` are the images that ``series`` was found from."""
    page, (height, width) = Page("Change through a series"), series.date.shape
    page.paragraph(f"{len(rasters)} images of {height:,} × {width:,} pixels, numbered from 0")
    page.heading("Findings")
    notes = (Finding(text, False) for text in (*series.summary().splitlines(), *series.notes))
    page.findings([*notes, *(Finding(text, True) for text in warnings)])
    _add_maps(page, series, rasters)
    _add_dates(page, series)
    by_date = enumerate(zip(rasters, series.clear, series.counts, strict=True))
    page.table(
        ("Image", "Name", "Clear", "Pixels that change"),
        ((at, raster.name, f"{clear:.0%}", f"{count:,}") for at, (raster, clear, count) in by_date),
    )
    page.heading("Timings")
    page.table(("Stage", "Seconds"), ((stage, f"{value:.2f}") for stage, value in series.timings.items()))
    page.paragraph(f"sparse_ad {__version__}")
    page.save(path)
