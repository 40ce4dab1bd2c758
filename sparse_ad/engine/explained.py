"""How much of a view, or of any other values, the common coordinates explain."""

from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.problem import Problem
from sparse_ad.engine.regression import SmoothBasis, folds_among, regress
from sparse_ad.inputs.rows import block_rows, some_rows
from sparse_ad.inputs.variables import variable_blocks
from sparse_ad.neighbors import Barrier

FEWEST_ROWS, VIEW_ROWS, VARIABLE_ROWS = 100, 1500, 12_000  # a sum over columns needs fewer rows than one column does
FEWEST_KNOWN, MIXTURES = 8, 128


def explained_shares(problem: Problem, rows: Array, functions: Array, amplitudes: Array) -> list[float | None]:
    """For each view, the share of its variance, in its scaled units. ``functions`` are those of ``rows``."""
    count = int(np.clip(2 * min(block_rows(view.data) for view in problem.views), FEWEST_ROWS, VIEW_ROWS))
    chosen, runtime = some_rows(len(rows), count), problem.runtime.quiet()
    rows, coordinates = rows[chosen], functions[chosen] * amplitudes
    basis, folds = SmoothBasis.over(coordinates).at(coordinates), folds_among(problem.barrier(rows))

    def share(points: Any) -> float | None:
        if points.shape[1] > MIXTURES:  # random mixtures of the columns keep every variance, and cost less
            points = points @ np.random.default_rng(0).standard_normal((points.shape[1], MIXTURES), np.float32)
        fitted = regress(basis, points, folds)
        total = fitted.variances.sum()
        return float(np.nansum(fitted.shares * fitted.variances) / total) if total > 0 else None

    return runtime.map(
        lambda view: None if view.is_precomputed else share(view.geometry.unlearned().points(view.data, rows, runtime)),
        problem.views,
    )


def explained_variables(coordinates: Array, barrier: Barrier, variables: Any, rows: Array) -> Array:
    """The share of each variable. Its ascending ``rows`` go with those of ``coordinates`` and ``barrier``.

    Rows where a variable is missing are left out.
    """
    basis, folds = SmoothBasis.over(coordinates).at(coordinates), folds_among(barrier)
    explained, total = np.zeros((2, variables.shape[1]))
    for matrix, positions in variable_blocks(variables, rows):
        for known, columns in _by_known_rows(matrix):
            if len(known) >= FEWEST_KNOWN:
                fitted = regress(basis[known], matrix[known][:, columns], folds[known])
                np.add.at(explained, positions[columns], np.nan_to_num(fitted.shares) * fitted.variances)
                np.add.at(total, positions[columns], fitted.variances)
    return np.divide(explained, total, out=np.full(len(total), np.nan), where=total > 0)


def _by_known_rows(block: Any) -> list[tuple[Array, Any]]:
    """The columns that are finite in the same rows, with those rows."""
    if np.isfinite(block.data if sparse.issparse(block) else block).all():
        return [(np.arange(block.shape[0]), slice(None))]
    is_known, alike = np.isfinite(block.toarray() if sparse.issparse(block) else block), dict[bytes, list[int]]()
    for column, known in enumerate(is_known.T):
        alike.setdefault(known.tobytes(), []).append(column)
    return [(np.flatnonzero(is_known[:, columns[0]]), columns) for columns in alike.values()]
