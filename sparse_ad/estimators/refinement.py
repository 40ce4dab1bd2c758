"""Distances at a long time, and the diffusion map of them: step 5 of Algorithm 1."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.result import Fit
from sparse_ad.engine.selection.shape import NO_GAP, is_step
from sparse_ad.estimators.diffusion_map import DiffusionModel

COORDINATES = 10  # that carry the distances at a long time
LANDMARKS, LANDMARK_NEIGHBORS = 1000, 50  # the kernel spans a fixed share of the data, however large n is


def long_time_weights(values: Array) -> Array:
    """``λ^(t/2)`` for the first eigenvalues of Q, at a time t of 1 or more.

    By then the last weighs at most 0.1, so those left out do not matter, and the first that decays at
    all weighs at most ``exp(-1/2)``, so that distances keep growing out to the farthest pairs.
    """
    rates = -0.5 * np.log(np.clip(values[:COORDINATES], 1e-300, 1))
    decaying = rates[rates > NO_GAP]
    time = max(1, np.log(10) / decaying[-1], 0.5 / decaying[0]) if len(decaying) else 1
    return np.exp(-time * np.where(rates > NO_GAP, rates, 0))


def fit_refiner(fit: Fit, weights: Array, n_components: int, self_loops: bool) -> DiffusionModel:
    """Algorithm 2 on landmarks, which then places the weighted eigenfunctions."""
    n, count = len(fit.functions), max(LANDMARKS, 10 * n_components)
    landmarks = np.argsort(fit.core.rows)[np.sort(np.random.default_rng(fit.seed).permutation(n)[:count])]
    share = max(kernel.n_neighbors for kernel in fit.core.kernels) / n
    k, places = (
        max(LANDMARK_NEIGHBORS, round(share * len(landmarks))),
        fit.functions[landmarks, : len(weights)] * weights,
    )
    refiner = DiffusionModel(
        n_components,
        self_loops=self_loops,
        robust=False,
        eigen_solver=fit.eigen_solver,
        n_jobs=fit.runtime.n_threads,
        random_state=fit.seed,
    )
    refiner._warns = False
    while True:
        # A variable with few values gathers the landmarks in clumps, which the kernel must span.
        refiner.n_neighbors = k
        if not _leads_with_steps(refiner.fit(places)._fit) or 4 * k > len(landmarks) or _leads_with_steps(fit):
            return refiner
        k *= 2


def _leads_with_steps(fit: Fit) -> bool:
    return bool(is_step(fit.core.operator, fit.spectrum.head(2)).any())
