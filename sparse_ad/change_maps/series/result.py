"""``change_series``: from images of many dates to what has changed for good, and when."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.bands import MAX_PLANES
from sparse_ad.change_maps.series.alignment import aligned
from sparse_ad.change_maps.series.cells import BLUR, N_CELLS, UNSEEN
from sparse_ad.change_maps.series.coding import SAMPLE, Coded, code_date
from sparse_ad.change_maps.series.covers import MOST_COVERS, Covers, cell_likeness, learn_covers
from sparse_ad.change_maps.series.dating import MARGIN, map_changes, tile_side
from sparse_ad.change_maps.series.stack import open_series
from sparse_ad.engine.planning import MIB, START_UP, Plan, overhead, sheds_threads
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.estimators.changing.graph_of_graphs import unit_distances
from sparse_ad.estimators.changing.model import ChangingModel
from sparse_ad.estimators.changing.spectral import SpectralDistances
from sparse_ad.inputs.settings import DEFAULT_NEIGHBORS, seed_from
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime, serial_blas

CANDIDATES = 4 * SAMPLE  # pixels, so that a sample is left where most of the scene has no data
LANDMARKS = 1024
LONGER = 4  # times, for the distances: at the finest scale, noise makes all dates about equally unlike
LEAST_PIXELS = 64
FEW_DATES = 4  # with fewer, one side of a change is a single date, which might be haze
SIDE_BY_SIDE_VALUES = 2**24  # dates are read at once, a thread each, while they hold this many values together


@dataclass
class ChangeSeries:
    """What :func:`change_series` found.

    Attributes
    ----------
    scores : float32 array of shape (n_dates, height, width)
        How much each pixel has changed for good by each date: it rises from 0 to ``strength`` at the change.
        NaN where the pixel was not seen.
    strength : float32 array of shape (height, width)
        The evidence for a lasting change, which is dated from about 1 up. NaN for a pixel seen fewer than twice.
    date : int32 array of shape (height, width)
        The position of the first image that shows the change, or -1 for none.
    distances : array of shape (n_dates, n_dates)
        How differently two dates group the pixels, from 0 to √2. NaN if they share too few. Computed on first use.
    clear : array of shape (n_dates,)
        The share of each date's pixels that were used.
    counts : array of shape (n_dates,)
        The number of pixels with each ``date``.
    place : dict
        The maps' georeferencing, as keywords of ``rasterio.open``.
    notes : tuple of str
        What was assumed about the images, or done to them.
    timings : dict
        Seconds by stage.
    """

    scores: Array
    strength: Array
    date: Array
    clear: Array
    place: dict[str, Any]
    notes: tuple[str, ...]
    timings: dict[str, float]
    _walks: SpectralDistances = field(repr=False)

    @cached_property
    def distances(self) -> Array:
        with serial_blas:
            return unit_distances(*self._walks.global_products())

    @cached_property
    def counts(self) -> Array:
        return np.asarray(sum(np.bincount(row + 1, minlength=len(self.clear) + 1)[1:] for row in self.date))

    def summary(self) -> str:
        """The result in plain words, on two lines."""
        n_changed, n_blank = self.counts.sum(), np.count_nonzero(self.clear == 0)
        n_seen = sum(np.count_nonzero(np.isfinite(row)) for row in self.strength)
        changes = (
            f"{n_changed:,} pixels ({n_changed / n_seen:.1%}) have changed for good. The commonest date, with "
            f"{self.counts.max():,} of them, is image {self.counts.argmax()}, counting from 0."
        )
        blanks = f", and {n_blank} of the {len(self.clear)} show too little to be used" * bool(n_blank)
        clouds = f"On average {self.clear.mean():.0%} of an image is clear{blanks}."
        return f"{changes if n_changed else 'No lasting change was found.'}\n{clouds}"


def change_series(
    images: Any,
    *,
    ignore: Any = None,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    ignore_grid: bool = False,
    align: bool = True,
    memory_limit: str | float | None = None,
    work_dir: Any = None,
    scheduler: Any = None,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    verbose: bool = False,
) -> ChangeSeries:
    """Find and date the lasting changes in images of one place, through seasons and clouds.

    Parameters
    ----------
    images : list of arrays or paths, a folder or pattern, or one stack
        In order of time. Each is (height, width) or (height, width, its own bands). A stack is an array with the
        dates first, or a file with a band for each date. NaN, infinite and masked values are no data.
    ignore : as ``images``, optional
        Masks of clouds: pixels above 0 have no data. Give one for each date, or one for all.
    bands : sequence of int, optional
        The bands to use, counted from 1.
    nodata : float, optional
        A value that means no data, besides a file's own.
    ignore_grid : bool
        Pair pixels by position. By default, georeferenced images are warped to the ground that they share.
    align : bool
        Correct shifts of up to 16 pixels. The maps lie on the pixels that most of the images share.
    memory_limit, work_dir, scheduler, n_jobs, random_state, verbose
        As in :class:`AlternatingDiffusion`. The work folder holds only scratch files.

    Returns
    -------
    ChangeSeries
        With ``scores``, ``strength``, ``date`` and ``distances``.
    """
    runtime = Runtime(n_jobs, verbose, memory_limit, work_dir, scheduler)
    rasters = open_series(images, ignore, bands, nodata, ignore_grid, runtime)
    return analyse_series(rasters, align, seed_from(random_state), runtime)


def _dates_at_once(rasters: list[Raster], runtime: Runtime) -> int:
    return int(np.clip(SIDE_BY_SIDE_VALUES // max(np.prod(raster.shape) for raster in rasters), 1, runtime.n_threads))


@sheds_threads
def plan_series(rasters: list[Raster], runtime: Runtime) -> Plan:
    """Plan a series, and hold the runtime to it."""
    (height, width, _), count, bands = rasters[0].shape, len(rasters), max(raster.shape[2] for raster in rasters)
    n, threads = height * width, runtime.n_threads
    strip = max(raster.strips()[0].stop * width * raster.shape[2] for raster in rasters)
    reading = 24 * max(strip, 10 * width * bands) + 24 * MIB
    tile = 28 * count * np.prod(np.minimum([height, width], tile_side(count)) + 2 * MARGIN)
    a_date = 4 * min(n, CANDIDATES) * min(bands, MAX_PLANES) + 8 * N_CELLS * (N_CELLS + 4 * MOST_COVERS) + MIB // 2
    resident = overhead(runtime) + count * a_date + threads * max(reading, tile)
    budget = runtime.reserve(resident, n * (6 * count + 8 + 4 * bands * _dates_at_once(rasters, runtime)))
    stages = {
        "start-up": START_UP,
        "alignment and reading": count * (0.015 + 2.5e-8 * n * (1 + bands)) / threads,
        "walks and covers": 0.04 * count,
        "scores and dates": 4e-8 * n * count / threads,
    }
    return Plan(budget, 0, stages)


def analyse_series(rasters: list[Raster], align: bool, seed: int, runtime: Runtime) -> ChangeSeries:
    """``change_series`` of images that are open, and on one grid."""
    plan_series(rasters, runtime)
    (height, width, _), rng = rasters[0].shape, np.random.default_rng(seed)
    candidates = rng.choice(height * width, min(height * width, CANDIDATES), replace=False)
    cells = runtime.empty((len(rasters), height, width), np.uint16, written_once=True)
    with serial_blas:
        if align:
            with runtime.stage("alignment"):
                rasters = aligned(rasters, runtime)
        with runtime.stage("reading", f"{len(rasters)} images of {height:,} x {width:,} pixels"):
            dates, step = list[Coded | None](), _dates_at_once(rasters, runtime)
            for start in runtime.progress(range(0, len(rasters), step), "images", -(-len(rasters) // step)):
                batch = range(len(rasters))[start : start + step]
                dates += runtime.map(lambda at: code_date(rasters[at], candidates, cells[at], runtime), batch)
        with runtime.stage("walks and covers"):
            snapshots, times, used, covers = _learn(dates, cells.reshape(len(cells), -1)[:, candidates], rng, runtime)
        with runtime.stage("scores and dates"):
            maps = map_changes(cells, used, covers, runtime)
    clear = np.zeros(len(rasters))
    clear[used] = [sum(np.count_nonzero(cells[at, rows] != UNSEEN) for rows in rasters[0].strips()) for at in used]
    notes = tuple(dict.fromkeys(note for raster in rasters for note in raster.notes))
    if len(used) < FEW_DATES:
        notes += (f"With {len(used)} usable images only stark changes are found. A change map of two finds more.",)
    walks = SpectralDistances(snapshots, [LONGER * time for time in times], runtime.quiet())
    return ChangeSeries(*maps, clear / (height * width), rasters[0].place, notes, dict(runtime.timings), walks)


def _learn(
    dates: list[Coded | None], cells: Array, rng: np.random.Generator, runtime: Runtime
) -> tuple[list[Snapshot], Sequence[float], Array, Covers]:
    """Each date's walk among the landmarks and its time, the dates that have one, and their covers."""
    sample = np.flatnonzero(np.count_nonzero(cells != UNSEEN, axis=0) > 1)[:SAMPLE]
    chosen = sample[:LANDMARKS]
    used = np.flatnonzero(np.count_nonzero(cells[:, chosen] != UNSEEN, axis=1) > DEFAULT_NEIGHBORS)
    if len(sample) < LEAST_PIXELS or len(used) < 2:
        raise ValueError(
            f"these images cannot be compared: of {cells.shape[1]:,} pixels tried, {len(sample)} have data on two "
            f"dates, and a series needs {LEAST_PIXELS}. An image whose pixels are all equal counts as having no data"
        )
    dither = BLUR * rng.standard_normal((len(chosen), MAX_PLANES), np.float32)  # parts equal values
    landmarks = [np.full((len(chosen), 1), np.nan, np.float32)] * len(dates)
    centres = {}
    for at, date in enumerate(dates):
        if date:
            count, centres[at] = date.features.shape[1], date.centres
            landmarks[at] = date.features[chosen] + dither[:, :count] / np.float32(count**0.5)
    seed = int(rng.integers(2**31))
    model = ChangingModel(1, scheduler=runtime.scheduler, n_jobs=runtime.n_threads, random_state=seed)
    model._warns = False  # they would be about our own features
    walks = model.fit(landmarks)._distances
    likeness = np.array([cell_likeness(walks.snapshots[at], landmarks[at], centres[at]) for at in used.tolist()])
    covers = learn_covers(likeness, cells[np.ix_(used, sample)], seed, runtime)
    return walks.snapshots, walks.times, used, covers
