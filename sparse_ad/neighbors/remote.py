"""The tree's search on Dask workers, each of which maps the tree from the work folder."""

from typing import Any

import numpy as np

from sparse_ad.neighbors._tiles import TILE
from sparse_ad.neighbors._tree_search import search
from sparse_ad.neighbors.graph import Barrier, Graph, kernel_bars, read_only
from sparse_ad.neighbors.tree_building import Tree, leaf_batches, slots_and_homes
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.cluster import SharedArray, sharing

FEWEST_TASKS, TASK_ROWS = 16, 2**15


def _search_leaves(cuts: np.ndarray, shared: list[SharedArray], depth: int, window: int, k: int, reach: float) -> Any:
    *arrays, positions, groups = (read_only(array.open()) for array in shared)
    tree = Tree._make([*arrays, depth])
    (slots, homes), (first, stop) = slots_and_homes(tree, cuts[0], cuts[-1]), tree.leaf_tiles[cuts[[0, -1]]]
    points = np.ascontiguousarray(tree.tiles[first:stop].transpose(0, 2, 1)).reshape((stop - first) * TILE, -1)
    found, rows = Graph.empty(len(slots), k, Runtime(1)), slots - np.int32(first * TILE)
    out, bars = (found.indices, found.distances, np.arange(len(slots), dtype=np.int32)), (positions, groups, window)
    search((read_only(points), rows, homes, slots), np.searchsorted(homes, cuts), (*tree,), bars, reach, out)
    return tree.members[slots], found


def search_on_workers(tree: Tree, n: int, k: int, barrier: Barrier, reach: float, runtime: Runtime) -> Graph:
    found, cuts = Graph.empty(n, k, runtime), leaf_batches(tree, k)
    step = max(1, len(cuts) // max(FEWEST_TASKS, n // TASK_ROWS))
    tasks = [cuts[start : start + step + 1] for start in range(0, len(cuts) - 1, step)]
    positions, groups, window = kernel_bars(barrier, tree.members)
    with sharing(runtime.work_dir) as share:
        shared = [share(array) for array in (*tree[:-1], positions, groups)]
        with runtime.stage("search on workers"):
            for rows, part in runtime.distribute(_search_leaves, tasks, shared, tree.depth, window, k, reach):
                found.indices[rows], found.distances[rows] = part.indices, part.distances
    return found
