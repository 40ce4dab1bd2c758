"""Neighbour graphs. ``build_index`` picks the search that suits a view's points."""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.neighbors.graph import Barrier, Graph, Index
from sparse_ad.neighbors.reduced import LEAST_WIDTH, ReducedIndex
from sparse_ad.neighbors.tree import EXACT_ROWS, TreeIndex
from sparse_ad.runtime import Runtime

__all__ = ["Barrier", "Graph", "Index", "build_index"]


def build_index(points: Any, metric: str, seed: int, runtime: Runtime, is_thrifty: bool = False) -> Index:
    """An index over ``points``: a float32 array or CSR matrix. A thrifty one finds just what an embedding needs."""
    if metric == "euclidean" and not sparse.issparse(points):
        points = np.ascontiguousarray(points)
        if is_thrifty and len(points) > EXACT_ROWS and points.shape[1] >= LEAST_WIDTH:
            if (index := ReducedIndex(points, seed, runtime)).surplus:
                return index
            del index
        return TreeIndex(points, seed, runtime, is_thrifty)
    from sparse_ad.neighbors.general import GeneralIndex

    return GeneralIndex(points, metric, seed, runtime)
