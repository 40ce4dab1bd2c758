"""Which coordinates are worth keeping."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.agreement import REAL
from sparse_ad.engine.result import Fit
from sparse_ad.engine.selection.shape import is_step, support
from sparse_ad.estimators.form import count_clusters
from sparse_ad.inputs.rows import some_rows

CANDIDATES = 22  # coordinates that n_components="auto" chooses from
SAMPLE_ROWS, REGRESSION_NEIGHBORS = 4000, 8
NOISE = 0.6  # an eigenvalue below this share of the first belongs to no shared structure
INNER_SUPPORT = 0.25  # beside clusters, a coordinate on a smaller share of the samples describes only one of them
SUDDEN = 0.5  # a fall in agreement from one coordinate to the next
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
    return _new_after(embedding[np.random.default_rng(0).permutation(len(embedding))[:SAMPLE_ROWS]], 1, threshold)


def _new_after(sample: Array, n_kept: int, threshold: float) -> Array:
    """The first ``n_kept`` columns, and the later ones that add a direction."""
    from scipy.spatial import KDTree

    columns = sample / np.maximum(sample.std(axis=0), 1e-300)
    kept, ranks = list(range(n_kept)), range(2, min(REGRESSION_NEIGHBORS, len(sample) - 1) + 2)
    while True:
        neighbors = KDTree(columns[:, kept]).query(columns[:, kept], ranks)[1]
        errors = (columns - columns[neighbors].mean(axis=1)).std(axis=0)
        later = np.flatnonzero(errors[kept[-1] + 1 :] > threshold)
        if not len(later):
            return np.array(kept)
        kept.append(kept[-1] + 1 + int(later[0]))


def above_noise(fit: Fit) -> Array:
    """The candidates where there are no views to compare: slow coordinates, but none within one of many clusters."""
    is_usable = fit.values >= min(NOISE * fit.values[0], fit.values[0])
    if n_steps := int(np.argmin(np.r_[is_step(fit.core.operator, fit.spectrum) & is_usable, False])):
        is_usable[n_steps:] &= support(fit.functions[:, n_steps:]) > INNER_SUPPORT * len(fit.functions)
    return np.flatnonzero(is_usable)


def informative(fit: Fit, candidates: Array) -> Array:
    """Of the ``candidates``, every coordinate that parts clusters, and then those that add a direction."""
    if len(fit.functions) <= 2:
        return candidates
    sample = fit.functions[some_rows(len(fit.functions), SAMPLE_ROWS)][:, candidates].astype(np.float64)
    n_steps = int(np.argmin(np.r_[is_step(fit.core.operator, fit.spectrum)[candidates], False]))
    n_steps = max(n_steps, count_clusters(sample) - 1)
    # Within a cluster its own coordinates ripple with what varies there, and would seem to hold that already.
    sample[:, :n_steps] = np.round(3 * sample[:, :n_steps])
    return candidates[_new_after(sample, max(1, n_steps), NEW)]


def agreed(fit: Fit, agreement: Array) -> Array:
    """The coordinates that the views agree on, or else the first. A continuum's harmonics are left out."""
    real = np.flatnonzero(agreement >= REAL)
    if not len(real):
        return np.arange(1)
    # Harmonics fade slowly. Agreement that ends at once marks the last of a few classes.
    ends_at_once = real[-1] + 1 < len(agreement) and agreement[real[-1]] - agreement[real[-1] + 1 :].max() > SUDDEN
    return real if ends_at_once else informative(fit, real)
