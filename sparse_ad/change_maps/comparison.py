"""The stages of a change map, from two rasters on one grid to their scores."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.bands import MAX_PLANES, as_planes
from sparse_ad.change_maps.features import feature_reach
from sparse_ad.change_maps.landmarks import Pair, draw_landmarks, needed_smoothing
from sparse_ad.change_maps.registration import LARGEST_SHIFT, SURE, find_match
from sparse_ad.change_maps.residual import Residual
from sparse_ad.change_maps.tiles import TILE, flatten, for_each_tile
from sparse_ad.change_maps.windows import Shift, Window, read_around, survey
from sparse_ad.engine.planning import START_UP, Plan, overhead, plan_snapshots, sheds_threads
from sparse_ad.errors import DataWarning, Message, Parameter
from sparse_ad.inputs.rows import some_rows
from sparse_ad.inputs.settings import number, one_of
from sparse_ad.io.rasters import Raster
from sparse_ad.runtime import Runtime, serial_blas

MAX_SMOOTHING = 100
LEAST_DISTANCE = 0.1  # the diffusion distance, times √n, that rounding alone stays below
LEAST_RATIO, DISTANCE_POWER = 0.9, 1.5  # spread the distances as the default scores are, so that one threshold serves


class Comparison(NamedTuple):
    scores: Array
    notes: list[str]  # what was assumed about the images, or done to them
    is_comparable: bool


class Options(NamedTuple):
    method: str
    smoothing: float
    t: float | str
    align: bool
    seed: int

    def check(self) -> None:
        if one_of("method", self.method, "residual", "diffusion") == "residual" and self.t != "auto":
            raise ValueError(Message(Parameter("t"), " applies only to ", Parameter("method", "diffusion")))
        number("smoothing", self.smoothing, 0, MAX_SMOOTHING)


@sheds_threads
def plan_change(rasters: list[Raster], options: Options, runtime: Runtime) -> Plan:
    """Plan a change map, and hold the runtime to it."""
    options.check()
    height, width = rasters[0].shape[:2]
    if options.method == "diffusion":
        from sparse_ad.estimators.changing.snapshot import AUTO_RANK

        return plan_snapshots(height * width, 2, AUTO_RANK + 4, 1, runtime)  # the features weigh as four eigenvectors
    side, planes = TILE + 2 * feature_reach(options.smoothing), sum(min(MAX_PLANES, each.shape[2]) for each in rasters)
    strip = max((rows.stop - rows.start) * width * each.shape[2] for each in rasters for rows in each.strips()[:1])
    tile = min(side, height) * min(side, width) * (2 * planes + 4)
    resident = 8 * min(side, height) * width * planes + runtime.n_threads * max(20 * strip, 32 * tile) + 2**25
    budget = runtime.reserve(resident + overhead(runtime), 5 * height * width)
    return Plan(budget, 0, {"start-up": START_UP, "scores": 3e-6 * height * width / runtime.n_threads})


def compare(rasters: list[Raster], options: Options, runtime: Runtime) -> Comparison:
    plan_change(rasters, options, runtime)
    first, second = (raster.name for raster in rasters)
    notes = [note for raster in rasters for note in raster.notes]
    with serial_blas:
        with runtime.stage("bands"):
            rasters, cells = survey(rasters, runtime)
            planes = as_planes(rasters, cells, runtime)
        with runtime.stage("registration"):
            match = find_match(planes, cells, runtime)
        if any(match.shift):
            outcome = "which was corrected" if options.align else "and was left there"
            notes.append(f"The scene in {second} lies {_in_words(match.shift)} from that in {first}, {outcome}.")
        pair = Pair(planes, match.shift if options.align else (0, 0), options.smoothing)
        pair = pair._replace(smoothing=options.smoothing * needed_smoothing(pair, cells, runtime))
        scores = runtime.empty(planes[0].shape[:2], np.float32)
        (_residual_scores if options.method == "residual" else _diffusion_scores)(pair, cells, options, scores, runtime)
        with runtime.stage("denoising"):
            flatten(scores, pair.smoothing, runtime)
        _extend_to_edges(scores, pair)
    if match.strength < SURE:
        warnings.warn(
            f"these images cannot be compared: no edges of {first} match those of {second}, even after a shift of up "
            f"to {LARGEST_SHIFT} pixels. Unless they show the same place, the scores mean nothing",
            DataWarning,
            stacklevel=3,
        )
    return Comparison(scores, notes, match.strength >= SURE)


def _in_words(shift: Shift) -> str:
    ways = zip(shift, (("up", "down"), ("left", "right")), strict=True)
    return " and ".join(f"{abs(by):g} pixel{'s' * (abs(by) != 1)} {words[by > 0]}" for by, words in ways if by)


def _residual_scores(pair: Pair, cells: list[Window], options: Options, out: Array, runtime: Runtime) -> None:
    with runtime.stage("landmarks"):
        residual = Residual(draw_landmarks(pair, cells, options.seed, runtime), options.seed, runtime)

    def score(tile: Window, features: list[Array], valid: Array) -> None:
        out[tile] = np.where(valid, residual(features), np.nan) if valid.any() else np.nan

    with runtime.stage("scores", f"{out.size:,} pixels"):
        for_each_tile(pair, score, runtime)


def _diffusion_scores(pair: Pair, _: list[Window], options: Options, out: Array, runtime: Runtime) -> None:
    from sparse_ad.estimators.changing.decoupled import ChangingDiffusion

    means = [runtime.empty(planes.shape, np.float32) for planes in pair.planes]

    def keep(tile: Window, features: list[Array], valid: Array) -> None:
        out[tile] = np.where(valid, 0, np.nan)
        for whole, own in zip(means, features, strict=True):
            whole[tile] = own[..., : whole.shape[2]]

    for_each_tile(pair, keep, runtime)
    model = ChangingDiffusion(
        1,
        t=options.t,
        memory_limit=runtime.memory_limit,
        work_dir=runtime.work_dir,
        scheduler=runtime.scheduler,
        n_jobs=runtime.n_threads,
        random_state=options.seed,
        verbose=runtime.verbose,
    )
    model._warns = False  # they would be about our own features
    valid = out == 0
    distances = model.fit([whole[valid] for whole in means]).change() * np.sqrt(np.count_nonzero(valid))
    usual = max(np.median(distances[some_rows(len(distances), 2**20)]), LEAST_DISTANCE)
    out[valid] = np.maximum(distances / usual, LEAST_RATIO) ** DISTANCE_POWER


def _extend_to_edges(scores: Array, pair: Pair) -> None:
    """A shift leaves a rim that only the first image covers. It takes the scores beside it."""
    for axis, by in enumerate(map(round, pair.shift)):
        if by:
            end = scores.shape[axis]
            rim, last = (slice(end - by, end), end - by - 1) if by > 0 else (slice(0, -by), -by)
            window = (rim, slice(0, scores.shape[1])) if axis == 0 else (slice(0, scores.shape[0]), rim)
            blank = np.isnan(read_around(pair.planes[0], window)[..., 0])
            scores[window] = np.where(blank, np.nan, scores.take([last], axis))
