"""Which coordinates are worth keeping."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.result import Fit
from sparse_ad.engine.selection.shape import is_step, support

CANDIDATES = 22  # coordinates that n_components="auto" chooses from
SAMPLE_ROWS, REGRESSION_NEIGHBORS = 4000, 8
NOISE = 0.6  # an eigenvalue below this share of the first belongs to no shared structure
INNER_SUPPORT = 0.25  # beside clusters, a coordinate on a smaller share of the samples describes only one of them


def new_directions(embedding: Any, threshold: float = 0.5) -> Array:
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
    from scipy.spatial import KDTree

    embedding = np.asarray(embedding)
    if embedding.ndim != 2 or len(embedding) < 3:
        raise ValueError(f"expected an embedding of 3 or more rows, but got shape {embedding.shape}")
    sample = np.random.default_rng(0).permutation(len(embedding))[:SAMPLE_ROWS]
    columns = embedding[sample] / np.maximum(embedding[sample].std(axis=0), 1e-300)
    kept, ranks = [0], range(2, min(REGRESSION_NEIGHBORS, len(sample) - 1) + 2)
    while True:
        neighbors = KDTree(columns[:, kept]).query(columns[:, kept], ranks)[1]
        errors = (columns - columns[neighbors].mean(axis=1)).std(axis=0)
        later = np.flatnonzero(errors[kept[-1] + 1 :] > threshold)
        if not len(later):
            return np.array(kept)
        kept.append(kept[-1] + 1 + int(later[0]))


def informative(fit: Fit) -> Array:
    """Every coordinate that parts clusters, and the new directions among those above the noise."""
    operator, functions = fit.core.operator, fit.functions
    steps = is_step(operator, fit.spectrum)
    usable = fit.values >= min(NOISE * fit.values[0], fit.values[0])
    n_steps = int(np.argmin(np.r_[steps & usable, False]))
    if n_steps:
        usable[n_steps:] &= support(functions[:, n_steps:]) > INNER_SUPPORT * len(functions)
    candidates = np.flatnonzero(usable)
    new = candidates[new_directions(functions[:, candidates])] if len(functions) > 2 else candidates
    return np.union1d(np.arange(n_steps), new)
