"""Lederman and Talmon's algorithms with dense matrices, as independent answers for the sparse engine."""

from itertools import permutations

import numpy as np
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist


def affinities(distances, epsilon=None, rank=None, n_neighbors=None):
    """Eq. (21), or eq. (81) with the distance to neighbour ``rank``. With ``n_neighbors``, the diagonal is zero."""
    ordered = np.sort(distances, axis=1)
    scales = np.full(len(distances), epsilon**0.5) if epsilon else ordered[:, rank]
    weights = np.exp(-(distances**2) / np.outer(scales, scales))
    if n_neighbors:
        listed = distances <= ordered[:, [n_neighbors]]
        weights *= (listed | listed.T) & ~np.eye(len(distances), dtype=bool)
    return weights


def markov(view, **kernel):
    """Eq. (22): columns sum to one."""
    weights = affinities(cdist(view, view), **kernel)
    return weights / weights.sum(axis=0)


def propagated(kernels, n_walks):
    """Eq. (25): column i is the walk from sample i."""
    state = np.eye(len(kernels[0]))
    for step in range(n_walks):
        state = kernels[step % len(kernels)] @ state
    return state


def diffusion_distances(kernels, n_walks):
    """Eq. (27)."""
    columns = propagated(kernels, n_walks).T
    return cdist(columns, columns)


def diffusion_map(weights, t=1, alpha=1):
    """Algorithm 2: (eigenvalues, all n - 1 coordinates)."""
    q = weights.sum(axis=1) ** -alpha
    normalised = q[:, None] * weights * q
    root = normalised.sum(axis=1) ** -0.5
    values, vectors = np.linalg.eigh(root[:, None] * normalised * root)
    values, vectors = values[::-1], vectors[:, ::-1]
    return values[1:], values[1:] ** t * vectors[:, 1:] / vectors[:, :1]


def principal_coordinates(kernels, count):
    """Eigenpairs of the walk forward and back, averaged over every order of the views."""
    walks = [propagated(order, len(kernels)).T for order in permutations(kernels)]
    values, vectors = np.linalg.eigh(np.mean([walk / walk.sum(axis=0) @ walk.T for walk in walks], axis=0))
    values, vectors = values[::-1][1 : count + 1], vectors[:, ::-1][:, 1 : count + 1]
    return values, vectors * np.sqrt(values * len(vectors))


def with_signs_of(reference, columns):
    return columns * np.sign(np.sum(reference * columns, axis=0))


def angle(first, second):
    return subspace_angles(first, second).max()


def explained(embedding, target):
    """The share of ``target``'s variance that is linear in the embedding."""
    design = np.c_[embedding, np.ones(len(embedding))]
    return 1 - (target - design @ np.linalg.lstsq(design, target)[0]).var(axis=0).sum() / target.var(axis=0).sum()


def on_circle(turns):
    return np.c_[np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]
