"""Which snapshots are alike. ``norms[a, b]`` is ``‖A_a^t‖²`` on the samples that snapshots a and b share."""

import numpy as np
from numpy import ndarray as Array
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

from sparse_ad.estimators.changing.spectral import root_of_gap
from sparse_ad.estimators.diffusion_map import DiffusionModel
from sparse_ad.solver import default_tolerance

ROUNDING = 1e-4  # of a distance between snapshots of unit norm, whose points are in float32
UNRELATED = 2**0.5  # the greatest such distance


def global_distances(norms: Array, products: Array) -> Array:
    return root_of_gap(norms + norms.T, products)


def unit_distances(norms: Array, products: Array) -> Array:
    """Each chance break in a graph adds to its norm, and so to its distance from all others: scale that away."""
    return global_distances(np.ones_like(norms), products / np.sqrt(norms * norms.T))


def graph_of_graphs(
    norms: Array, products: Array, n_samples: int, n_components: int, seed: int, eigen_solver: str
) -> Array:
    """A diffusion map of the snapshots. Axes that do not exist are zero, and blank snapshots are NaN."""
    embedding, kept = np.full((len(norms), n_components), np.nan), np.flatnonzero(np.isfinite(np.diag(norms)))
    distances, n = unit_distances(norms, products)[np.ix_(kept, kept)], len(kept)
    distances[distances < max(ROUNDING, default_tolerance(n_samples) / 2)] = 0  # or rounding would be drawn as shape
    if (unknown := np.isnan(distances)).any():  # two that share no samples are compared by way of others
        distances[unknown] = np.minimum(shortest_path(csgraph_from_dense(distances, np.nan)), UNRELATED)[unknown]
    embedding[kept] = 0
    if distances.any():
        model = DiffusionModel(
            min(n_components, n - 1),
            n_neighbors=n - 1,
            metric="precomputed",
            bandwidth=0.1,  # of the squared median, since distances level off between unlike snapshots
            self_loops=n <= 4,  # among so few, a walk that cannot rest has no slow mode
            robust=False,
            eigen_solver=eigen_solver,
            n_jobs=1,
            random_state=seed,
        )
        model._warns = False  # one odd snapshot may well take an axis
        embedding[kept, : n - 1] = model.fit(distances / np.median(distances[distances > 0])).embedding_
    return embedding
