"""Seeing a graph that has fallen into fragments at the finest scale at which it is one shape again.

A scale is given as a size: the number of samples among which the usual count of neighbours reaches as far.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.problem import Problem
from sparse_ad.engine.selection.screening import Screening
from sparse_ad.engine.selection.shape import STEP_SPREAD, support

SMALLEST_SIZE, AMPLE_SIZE = 500, 50_000
DENSITY = 2  # a thinned graph has this many times the samples and the neighbours, which averages out weak links
MARGIN = 1.2  # accuracy starts to fall a little before the fall can be seen
LEAST_SPREAD = 0.03  # pieces that are this distinct even at the coarsest scale are true clusters
LEAST_SUPPORT = 0.1  # of the samples; a leading coordinate on fewer shows one leaky cluster, not a shape
MANY_PIECES = 200  # with more, the pieces are taken for grains of one shape and not for clusters


class _Pilot(NamedTuple):
    spread: float  # of the leading coordinates' variation
    has_plunged: bool  # the whole graph's conductance, against this one's
    share: float  # of the samples that the leading coordinate lives on


def _smallest_size(whole: Screening) -> float:
    """Below this a true cluster would have too few members to keep to itself."""
    floor = max(SMALLEST_SIZE, 10 * whole.count)
    if np.sum(1 / whole.piece_sizes) > MANY_PIECES:
        return floor
    smallest = min(whole.piece_sizes.min(), support(whole.solver.estimate().vectors[:, :1])[0])
    return max(floor, 2.5 * whole.n_neighbors * len(whole.core.rows) / smallest)


def coarser_problem(problem: Problem, rows: Array, whole: Screening) -> tuple[Problem, Array] | None:
    """Settings and rows to fit instead of ``whole``; None if it is sound, or its pieces are true clusters."""
    # A sparse graph from the user cannot be searched again, and a fixed bandwidth fixes the scale.
    can_thin = all(view.can_search_subsets and not view.settings.epsilon for view in problem.views)
    if not (problem.settings.robust and can_thin) or whole.smoothness()[1] >= STEP_SPREAD:
        return None
    n, shuffled = len(rows), np.random.default_rng(problem.settings.seed).permutation(rows)

    def at(size: float) -> tuple[Problem, Array]:
        density = min(DENSITY, n / size)
        views = [replace(view, settings=view.settings.widened(density)) for view in problem.views]
        return replace(problem, views=views), np.sort(shuffled[: round(size * density)])

    @cache
    def pilot(size: float) -> _Pilot:
        coarser, sample = at(size)
        attempt = Screening(replace(coarser, runtime=problem.runtime.quiet(checkpoints=False)), sample, 1, rough=True)
        mode, spread = attempt.smoothness()
        # size · gap stays level as a sound shape is sampled more densely, and plunges as it breaks.
        has_plunged = size * attempt.gap(mode) > 2 * n * whole.gap(mode)
        share = support(attempt.solver.estimate().vectors[:, mode : mode + 1])[0] / len(sample)
        return _Pilot(spread, has_plunged, share)

    with problem.runtime.stage("selection", "looking for a coarser scale"):
        sound = smallest = _smallest_size(whole)
        if smallest > n / 1.3 or pilot(smallest).spread < LEAST_SPREAD or not pilot(smallest).has_plunged:
            return None
        # From the top down, since at too coarse a scale short circuits make any shape look whole.
        enough, broken, size = min(STEP_SPREAD, pilot(smallest).spread / 2), float(n), n / 8
        while size > sound and pilot(size).spread < enough:
            broken, size = size, size / 4
        sound = max(sound, size)
        while broken > 1.5 * sound and sound < AMPLE_SIZE:
            size = (sound * broken) ** 0.5
            sound, broken = (size, broken) if pilot(size).spread >= enough else (sound, size)
    is_shape = pilot(sound).has_plunged and pilot(sound).share > LEAST_SUPPORT
    return at(max(smallest, sound / MARGIN)) if is_shape else None
