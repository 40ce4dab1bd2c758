"""Neighbours picked from listed distances: the user's own, a library's, or all pairs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.neighbors.graph import Barrier, Graph, kernel_bars
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import kernel

PRIME = 2**31 - 1
BLOCK_PAIRS = 2**22  # distances held at once by each thread


@kernel
def _keep_nearest(
    indptr: Array,
    columns: Array,
    values: Array,
    names: Array,
    own: Array,
    stride: int,
    bars: tuple,
    indices: Array,
    best: Array,
) -> None:
    positions, groups, window = bars
    k = indices.shape[1]
    for row in range(len(indices)):
        for slot in range(k):
            indices[row, slot], best[row, slot] = -1, np.inf
        # Each row starts at a place of its own, or the first rows would win the ties in every view.
        start, stop = indptr[row], indptr[row + 1]
        at = start + np.int64(max(own[row], 0)) * stride % PRIME % max(stop - start, 1)
        for _ in range(stop - start):
            at = at + 1 if at + 1 < stop else start
            value = values[at]
            if not value < best[row, k - 1] or columns[at] < 0 or names[columns[at]] < 0:
                continue
            name, me = names[columns[at]], own[row]
            if me >= 0 and (
                name == me
                or (window >= 0 and (groups[name] == groups[me] or abs(positions[name] - positions[me]) <= window))
            ):
                continue
            slot = 0
            while slot < k - 1 and indices[row, slot] >= 0 and indices[row, slot] != name:
                slot += 1
            if indices[row, slot] == name and best[row, slot] <= value:
                continue
            while slot and best[row, slot - 1] > value:
                indices[row, slot], best[row, slot] = indices[row, slot - 1], best[row, slot - 1]
                slot -= 1
            indices[row, slot], best[row, slot] = name, value


def _as_lists(listed: Any) -> tuple[Array, Array, Array]:
    """CSR arrays of a sparse matrix, a full matrix of distances, or a pair of index and distance arrays."""
    if sparse.issparse(listed):
        indptr, columns, values = listed.indptr, listed.indices, listed.data
    else:
        columns, values = listed if isinstance(listed, tuple) else (np.indices(listed.shape, np.int32)[1], listed)
        indptr = np.arange(len(values) + 1) * values.shape[1]
    return indptr.astype(np.int64), columns.astype(np.int32).ravel(), values.astype(np.float32).ravel()


def nearest_listed(
    listed: Callable[[Array], Any],
    rows: Array,
    names: Array,
    width: int,
    k: int,
    barrier: Barrier | None,
    seed: int,
    runtime: Runtime,
) -> Graph:
    """Keep the k nearest of about ``width`` candidates that ``listed`` gives for each of ``rows``.

    ``names`` maps its columns to reference rows, or to -1. With a barrier, ``rows`` are reference rows.
    """
    found = Graph.empty(len(rows), k, runtime)
    own = rows.astype(np.int32) if barrier else np.full(len(rows), -1, np.int32)
    names, bars = names.astype(np.int32), kernel_bars(barrier)

    def run(part: slice) -> None:
        lists = _as_lists(listed(rows[part]))
        _keep_nearest(
            *lists,
            names,
            own[part],
            (seed + 1) * 1_327_217_885 % PRIME,
            bars,
            found.indices[part],
            found.distances[part],
        )

    runtime.blocks(run, len(rows), int(np.clip(BLOCK_PAIRS // max(width, 1), 1, 2**15)), "neighbours")
    return found


class PrecomputedIndex:
    """Search among the ``columns`` of the user's distances, whose rows ``distances`` holds."""

    def __init__(self, distances: Any, columns: Array, seed: int, runtime: Runtime) -> None:
        self.distances, self.seed, self.runtime = distances, seed, runtime
        self.names = np.full(distances.shape[1], -1)
        self.names[columns] = np.arange(len(columns))

    def graph(self, k: int, barrier: Barrier) -> Graph:
        return self._nearest(self.distances, k, barrier)

    def query(self, points: Any, k: int) -> Graph:
        return self._nearest(points, k, None)

    def _nearest(self, distances: Any, k: int, barrier: Barrier | None) -> Graph:
        n, width = distances.shape
        if sparse.issparse(distances):
            width = distances.nnz // max(n, 1)

        def listed(rows: Array) -> Any:
            return distances[rows[0] : rows[-1] + 1]

        return nearest_listed(listed, np.arange(n), self.names, width, k, barrier, self.seed, self.runtime)
