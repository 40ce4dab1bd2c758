"""Neighbour graphs on a few thousand rows, and how well the views agree on them."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.neighbors.graph import Barrier
from sparse_ad.neighbors.tree import TreeIndex
from sparse_ad.runtime import Runtime

NEIGHBORS = 15
CHANCE = 0.8  # just under 1, so that a gain over mere chance is large but finite
BLOCKS = 16  # runs of rows that are taken to err independently, which holds for time series too
DOUBTFUL, CERTAIN = 2.5, 4.0  # standard errors, between which a gain comes to count in full


class Pilot(NamedTuple):
    """Some rows of the sample, among which neighbours are found."""

    rows: Array
    barrier: Barrier
    seeds: list[int]  # one for each view, so that they break ties differently
    runtime: Runtime

    def neighbors(self, points: Array, view: int, asked: Array | None = None) -> Array:
        """The neighbours in one view of each row, or of those that the mask ``asked`` marks; -1 if it has too few."""
        index = TreeIndex(
            np.ascontiguousarray(points[self.rows], np.float32), self.seeds[view], self.runtime, is_thrifty=True
        )
        k = min(NEIGHBORS, len(self.rows) // 8)
        found = index.graph_at(index.effort(k, self.barrier, exact_rows=1000, free=0), k, self.barrier, asked).indices
        return found if asked is None else found[asked]

    def graphs(self, views: list[Array], asked: Array | None = None) -> list[Array]:
        return self.runtime.map(lambda view: self.neighbors(views[view], view, asked), range(len(views)))

    def shared_neighbors(self, graphs: list[Array]) -> Array:
        """In each block of rows, the neighbours that two views both list, over the number due to chance."""
        k, pairs, counts = graphs[0].shape[1], list(combinations(graphs, 2)), np.zeros(len(graphs[0]))
        for first, second in pairs:
            both = np.sort(np.hstack([first, second]), axis=1)
            counts += ((both[:, 1:] == both[:, :-1]) & (both[:, 1:] >= 0)).sum(axis=1)
        by_chance = k * k * len(pairs) / len(self.rows)
        return np.array([block.mean() for block in np.array_split(counts, BLOCKS)]) / by_chance


def proven_gain(new: Array, old: Array) -> float:
    """The log of the ratio of two results of ``shared_neighbors`` above chance, fading to 0 where it is in doubt."""
    gains = np.log((new + 1) / (old + 1))
    score = gains.mean() / (gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-12)
    trust = np.clip((score - DOUBTFUL) / (CERTAIN - DOUBTFUL), 0, 1)
    return float(trust * max(0, np.log((max(new.mean(), 1) - CHANCE) / (max(old.mean(), 1) - CHANCE))))


def squared_reach(points: Array, asked: Any, graph: Array) -> float:
    """Half the usual squared distance to a middling neighbour, which compares with a variance."""
    middling = graph[:, graph.shape[1] // 2]
    steps = (points[asked] - points[middling])[middling >= 0]
    return float(np.sum(steps**2) / 2 / len(steps)) if len(steps) else np.inf


def walk_on(graph: Array) -> sparse.csr_array:
    """The random walk on the edges that either end lists."""
    n, k = graph.shape
    edges = sparse.csr_array(
        (
            (graph.ravel() >= 0).astype(np.float32),
            np.maximum(graph.ravel(), 0),
            np.arange(0, n * k + 1, k, dtype=np.int32),
        ),
        (n, n),
    )
    edges = edges + edges.T
    edges.data /= np.repeat(edges.sum(axis=1), np.diff(edges.indptr))
    return edges
