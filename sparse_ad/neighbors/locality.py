"""An order of the rows in which neighbours lie close in memory, found before any neighbour is."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.inputs.rows import block_rows, some_rows
from sparse_ad.neighbors import _tree_kernels as kernels
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.neighbors.graph import read_only
from sparse_ad.neighbors.tree_building import build_tree
from sparse_ad.runtime import Runtime

CACHED_ROWS = 2**17  # the graph of fewer rows stays in a processor's cache in any order
THINNING = 32  # a tree on one row in so many has cells of a few thousand rows


def in_local_order(data: Any, geometry: Geometry, rows: Array, seed: int, runtime: Runtime) -> Array:
    """``rows``, sorted by their cell in a rough tree over one view's dense points."""
    sample = geometry.points(data, rows[some_rows(len(rows), min(len(rows) // THINNING, 2**15))], runtime)
    tree, cells = build_tree(read_only(sample), seed, runtime), np.empty(len(rows), np.int32)

    def place(part: slice) -> None:
        points = read_only(geometry.points(data, rows[part], runtime))
        kernels.find_leaves(points, tree.centres, tree.children, cells[part])

    runtime.blocks(place, len(rows), block_rows(data))
    return rows[np.argsort(cells.astype(np.int16), kind="stable")]
