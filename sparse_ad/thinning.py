"""Seeing a graph that has fallen into fragments at the finest scale at which it is one shape again.

A scale is given as a size: the number of samples among which the usual count of neighbours reaches as far.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from sparse_ad.core import Problem
from sparse_ad.screening import Attempt
from sparse_ad.selection.shape import support

SMALLEST_SIZE, AMPLE_SIZE = 500, 50_000
DENSITY = 2  # a thinned graph has this many times the samples and the neighbours, which averages out weak links
MANY_PIECES = 200  # with more, the pieces are taken for grains of one shape and not for clusters


def _smallest_size(whole: Attempt) -> float:
    """Below this a true cluster would have too few members to keep to itself."""
    floor = max(SMALLEST_SIZE, 10 * whole.count)
    if np.sum(1 / whole.piece_sizes) > MANY_PIECES:
        return floor
    smallest = min(whole.piece_sizes.min(), support(whole.solver.estimate().vectors[:, :1])[0])
    return max(floor, 2.5 * whole.n_neighbors * len(whole.core.rows) / smallest)


def coarser_problem(problem: Problem, rows: Array, whole: Attempt) -> tuple[Problem, Array] | None:
    """Settings and rows to fit instead of ``whole``; None if it is sound, or its pieces are true clusters."""
    # A sparse graph from the user cannot be searched again, and a fixed bandwidth fixes the scale.
    can_thin = all(view.can_search_subsets and not view.settings.epsilon for view in problem.views)
    if not (problem.settings.robust and can_thin) or whole.smooth_mode() is not None:
        return None
    n, shuffled = len(rows), np.random.default_rng(problem.settings.seed).permutation(rows)

    def at(size: float) -> tuple[Problem, Array]:
        density = min(DENSITY, n / size)
        views = [replace(view, settings=view.settings.widened(density)) for view in problem.views]
        return replace(problem, views=views), np.sort(shuffled[: round(size * density)])

    def is_one_shape(size: float) -> bool:
        coarser, sample = at(size)
        pilot = Attempt(replace(coarser, runtime=problem.runtime.quiet()), sample, 1, rough=True)
        mode = pilot.smooth_mode()
        # size · gap stays level as a sound shape is sampled more densely, and plunges as it breaks.
        return mode is not None and size * pilot.gap(mode) > 2 * n * whole.gap(mode)

    with problem.runtime.stage("selection", "looking for a coarser scale"):
        sound, broken = _smallest_size(whole), float(n)
        if sound > n / 1.3 or not is_one_shape(sound):
            return None
        # From the top down, since at too coarse a scale short circuits make any shape look whole.
        size = n / 8
        while size > sound and not is_one_shape(size):
            broken, size = size, size / 4
        sound = max(sound, size)
        while broken > 1.5 * sound and sound < AMPLE_SIZE:
            size = (sound * broken) ** 0.5
            sound, broken = (size, broken) if is_one_shape(size) else (sound, size)
    return at(sound)
