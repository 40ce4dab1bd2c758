"""Walks on all the samples, for snapshots in which some were not seen.

If a walker simply waited at an unseen sample it would diffuse less than the others, and after many snapshots the
coordinates would show the clouds. So it borrows a step from the nearest snapshot in which its sample was seen.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.kernel import Kernel, Walk
from sparse_ad.runtime import Runtime


def _among_all(walk: Walk, seen: Array) -> Walk:
    """The same edges, with the samples numbered as all are."""
    counts, degree = np.zeros(len(seen), np.int64), np.zeros(len(seen))
    counts[seen], degree[seen] = np.diff(walk.indptr), walk.degree
    return Walk(np.r_[0, np.cumsum(counts)], np.flatnonzero(seen).astype(np.int32)[walk.indices], walk.weights, degree)


def _strongest_neighbors(walk: Walk) -> Array:
    """Each sample's most similar other; itself if it has none."""
    owners = np.repeat(np.arange(walk.n, dtype=np.int32), np.diff(walk.indptr))
    weights, heaviest = walk.weights * (walk.indices != owners), np.zeros(walk.n, np.float32)
    np.maximum.at(heaviest, owners, weights)
    strongest, best = np.arange(walk.n, dtype=np.int32), weights == heaviest[owners]
    strongest[owners[best]] = walk.indices[best]
    return strongest


def _borrowed_edges(walks: list[Walk], position: int) -> sparse.csr_array:
    """From each unseen sample to where its neighbours of another time are now, or to them if they are unseen too."""
    own = walks[position]
    waiting, onward, parts = np.flatnonzero(own.degree == 0), _strongest_neighbors(own), []
    for other in sorted(range(len(walks)), key=lambda other: abs(other - position)):
        degree = walks[other].degree
        found, waiting = waiting[degree[waiting] > 0], waiting[degree[waiting] == 0]
        edges = walks[other].affinities()[found].tocoo()
        parts.append((edges.data / degree[found][edges.row], found[edges.row], onward[edges.col]))
        if not len(waiting):
            break
    shares, first, second = map(np.concatenate, zip(*parts, strict=True))
    weights = shares * (np.median(own.degree[own.degree > 0]) / 2)  # each edge is then entered from both ends
    half = sparse.csr_array((weights.astype(np.float32), (first, second)), (own.n, own.n))
    return half + half.T


def bridged(graphs: list[tuple[Kernel, Walk]], seen: list[Array], runtime: Runtime) -> list[tuple[Kernel, Walk]]:
    """Graphs on all the samples, in order of time, from graphs among those that each snapshot has ``seen``."""
    walks = [walk if own.all() else _among_all(walk, own) for (_, walk), own in zip(graphs, seen, strict=True)]
    for position, own in enumerate(seen):
        if not own.all():
            kernel = graphs[position][0]
            scales, bias = np.full(len(own), kernel.typical_scale, np.float32), np.ones(len(own), np.float32)
            scales[own], bias[own] = kernel.scales, kernel.bias
            walk = walks[position].plus(_borrowed_edges(walks, position), runtime)
            graphs[position] = replace(kernel, scales=scales, bias=bias), walk
    return graphs
