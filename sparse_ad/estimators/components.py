"""Which coordinates are worth keeping."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.agreement import NONE, REAL
from sparse_ad.engine.result import Fit
from sparse_ad.engine.selection.shape import is_step, support
from sparse_ad.estimators.form import count_clusters, find_loop
from sparse_ad.inputs.rows import some_rows

CANDIDATES = 22  # coordinates that n_components="auto" chooses from
SAMPLE_ROWS, REGRESSION_NEIGHBORS = 4000, 8
NOISE = 0.6  # an eigenvalue below this share of the first belongs to no shared structure
INNER_SUPPORT = 0.25  # beside clusters, a coordinate on a smaller share of the samples describes only one of them
SUDDEN, CLIFF = 0.5, 0.6  # from one coordinate to the next: a fall in agreement, and a ratio of eigenvalues
LEVELS = 5  # to which a coordinate that parts clusters is rounded
NEW = 0.5  # standard deviations of a column that the earlier ones must leave unexplained


def new_directions(embedding: Any, threshold: float = NEW) -> Array:
    """The columns of an embedding that are not functions of the ones kept before them.

    On a long strip the second and third eigenvectors merely repeat the first at higher frequencies.
    Each column is predicted from the nearest samples in the columns already kept, and is kept if the
    error exceeds ``threshold`` standard deviations.

    Parameters
    ----------
    embedding : array of shape (n_samples, n_components)
    threshold : float

    Returns
    -------
    array of int
        Column numbers, starting with 0.
    """
    embedding = np.asarray(embedding)
    if embedding.ndim != 2 or len(embedding) < 3:
        raise ValueError(f"expected an embedding of 3 or more rows, but got shape {embedding.shape}")
    return _new_after(embedding[np.random.default_rng(0).permutation(len(embedding))[:SAMPLE_ROWS]], [0], threshold)


def _new_after(sample: Array, kept: list[int], thresholds: Array | float) -> Array:
    """The columns ``kept``, and those that add a direction to them and to the earlier ones."""
    from scipy.spatial import KDTree

    columns, start = sample / np.maximum(sample.std(axis=0), 1e-300), 0
    # Few rows need narrow neighbourhoods, or no fast harmonic could be predicted.
    ranks = range(2, int(np.clip(len(sample) // 100, 2, REGRESSION_NEIGHBORS)) + 2)
    while True:
        neighbors = KDTree(columns[:, kept]).query(columns[:, kept], ranks)[1]
        is_new = (columns - columns[neighbors].mean(axis=1)).std(axis=0) > thresholds
        is_new[:start] = is_new[kept] = False
        if not is_new.any():
            return np.sort(kept)
        kept = [*kept, start := int(np.argmax(is_new))]


def above_noise(fit: Fit) -> Array:
    """The candidates where there are no views to compare: slow coordinates, but none within one of many clusters."""
    is_usable = fit.values >= min(NOISE * fit.values[0], fit.values[0])
    if n_steps := int(np.argmin(np.r_[is_step(fit.core.operator, fit.spectrum) & is_usable, False])):
        is_usable[n_steps:] &= support(fit.functions[:, n_steps:]) > INNER_SUPPORT * len(fit.functions)
    return np.flatnonzero(is_usable)


def informative(fit: Fit, candidates: Array, thresholds: Array | float = NEW) -> Array:
    """Of the ``candidates``, every coordinate that parts clusters, and those that add a direction."""
    if len(fit.functions) <= 2:
        return candidates
    sample = fit.functions[some_rows(len(fit.functions), SAMPLE_ROWS)][:, candidates].astype(np.float64)
    n_steps = int(np.argmin(np.r_[is_step(fit.core.operator, fit.spectrum)[candidates], False]))
    n_steps = max(n_steps, count_clusters(sample) - 1)
    parting = [at for at in range(len(candidates)) if at < n_steps or count_clusters(sample[:, [at]]) > 1]
    # Within a cluster its own coordinates ripple with what varies there, and would seem to hold that already.
    sample[:, parting] = np.round(sample[:, parting] / np.ptp(sample[:, parting], axis=0).clip(1e-9) * LEVELS)
    # A harmonic decays four times as fast as its base, so the slowest of the rest are none.
    rates = -np.log(np.clip(fit.values[candidates], 1e-9, 1))
    is_kept = rates <= 2 * np.delete(rates, parting).min(initial=np.inf)
    is_kept[parting] = True
    return candidates[_new_after(sample, np.flatnonzero(is_kept).tolist(), thresholds)]


def agreed(fit: Fit, agreement: Array) -> Array:
    """The coordinates that the views agree on, or else the first. A continuum's harmonics are left out."""
    real = np.flatnonzero(agreement >= min(REAL, max(NONE, agreement.max() / 2)))
    if not len(real):
        return np.arange(1)
    # Harmonics go on and on. Agreement that ends at once marks the last of a few overlapping classes.
    later, leading = agreement[real[-1] + 1 :], fit.functions[some_rows(len(fit.functions), SAMPLE_ROWS)][:, real[:2]]
    is_cliff = len(later) and fit.values[real[-1] + 1] < CLIFF * fit.values[real[-1]]
    if is_cliff and agreement[real[-1]] - later.max() > SUDDEN and not find_loop(leading):
        return real
    noise = (1 - agreement[real]) / (1 + agreement[real])  # the share of a coordinate that nothing could predict
    return informative(fit, real, np.sqrt(NEW**2 + noise))
