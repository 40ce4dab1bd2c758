"""Neighbour graphs. ``build_index`` picks the search that suits a view's points."""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.neighbors.graph import Barrier, Graph, Index
from sparse_ad.neighbors.tree import TreeIndex
from sparse_ad.runtime import Runtime

__all__ = ["Barrier", "Graph", "Index", "build_index"]

# Past this many comparisons a row, which takes high intrinsic dimension and many rows, NN-descent is faster.
TREE_PAIRS_LIMIT = 150_000


class _EuclideanIndex(TreeIndex):
    def graph(self, k: int, barrier: Barrier) -> Graph:
        effort = self.effort(k, barrier)
        # pynndescent holds all its work in this process's memory, and knows no barriers.
        is_free = barrier.bars_only_self and self.runtime.scheduler is None and not self.runtime.is_short_of_memory
        if effort.pairs_per_row > TREE_PAIRS_LIMIT and is_free:
            return _general_index(self.points, "euclidean", self.seed, self.runtime).graph(k, barrier)
        return self.graph_at(effort.reach, k, barrier)


def _general_index(points: Any, metric: str, seed: int, runtime: Runtime) -> Index:
    from sparse_ad.neighbors.general import GeneralIndex

    return GeneralIndex(points, metric, seed, runtime)


def build_index(points: Any, metric: str, seed: int, runtime: Runtime) -> Index:
    """An index over ``points``: a float32 array or CSR matrix."""
    if metric == "euclidean" and not sparse.issparse(points):
        return _EuclideanIndex(np.ascontiguousarray(points), seed, runtime)
    return _general_index(points, metric, seed, runtime)
