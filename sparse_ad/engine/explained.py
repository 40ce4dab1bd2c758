"""How much of each view the common coordinates explain."""

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.problem import Problem
from sparse_ad.inputs.rows import block_rows, some_rows
from sparse_ad.neighbors import build_index

NEIGHBORS, FEWEST_ROWS, MOST_ROWS = 8, 100, 1500


def explained_shares(problem: Problem, rows: Array, functions: Array, amplitudes: Array) -> list[float | None]:
    """For each view, the share of its variance that is predicted from the nearest samples in the embedding.

    ``functions`` are those of ``rows``. A view counts in its scaled units, without the learned metric.
    """
    count = int(np.clip(2 * min(block_rows(view.data) for view in problem.views), FEWEST_ROWS, MOST_ROWS))
    chosen, runtime = some_rows(len(rows), count), problem.runtime.quiet()
    rows, k = rows[chosen], min(NEIGHBORS, len(chosen) - 1)
    index = build_index(
        (functions[chosen] * amplitudes).astype(np.float32), "euclidean", problem.settings.seed, runtime
    )
    neighbors = index.graph(k, problem.barrier(rows)).indices
    first, second = np.nonzero(neighbors >= 0)[0], neighbors[neighbors >= 0]
    edges = sparse.csr_array((np.ones(len(first)), (first, second)), (len(rows),) * 2)

    def share(points: Array | sparse.csr_array) -> float | None:
        points = points.astype(np.float64)
        points = points if sparse.issparse(points) else points - points.mean(axis=0)
        squares, centre = (points * points).sum(axis=1), points.mean(axis=0)
        variance = squares.mean() - centre @ centre
        # Half the squared step to a neighbour is the variance that the coordinates leave.
        left = (squares[first].sum() + squares[second].sum()) / 2 - (points * (edges @ points)).sum()
        return float(np.clip(1 - left / len(first) / variance, 0, 1)) if len(first) and variance > 0 else None

    return [
        None if view.is_precomputed else share(view.geometry.unlearned().points(view.data, rows, runtime))
        for view in problem.views
    ]
