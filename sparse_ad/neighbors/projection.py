"""A linear map of a view's rows, whose result for a row does not depend on the rows beside it."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import read_rows
from sparse_ad.neighbors.graph import read_only
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import WIDE, add_product, load_wide, prefetch, splat_wide, store

FARTHEST = 1e15  # in units of the view's spread; its square still fits float32
ROWS = 6  # projected side by side: more sums would not fit the registers of AVX2


@kernel
def _project(data: Array, chosen: Array, shift: Array, factor: Array, matrix: Array, out: Array) -> None:
    """``((data[chosen] - shift) * factor) @ matrix``, in one order of summation, which BLAS does not promise."""
    n, width, columns = len(chosen), data.shape[1], matrix.shape[1]
    rows, sums = np.empty((ROWS, width), np.float32), np.empty((ROWS, columns), np.float32)
    for first in range(0, n, ROWS):
        for slot in range(ROWS):
            row = np.uint64(chosen[min(first + slot, n - 1)])
            for feature in range(width):
                rows[slot, feature] = min(
                    max((data[row, feature] - shift[feature]) * factor[feature], -FARTHEST), FARTHEST
                )
        for column in range(0, columns, WIDE):
            a = b = c = d = e = f = splat_wide(0, sums)
            for feature in range(width):
                # This fetches the next rows, line by line, while the sums are busy.
                prefetch(data, chosen[min(first + ROWS + feature % ROWS, n - 1)] * width + feature)
                lanes, values = load_wide(matrix, feature * columns + column), rows[:, feature]
                a, b = add_product(values[0], lanes, a), add_product(values[1], lanes, b)
                c, d = add_product(values[2], lanes, c), add_product(values[3], lanes, d)
                e, f = add_product(values[4], lanes, e), add_product(values[5], lanes, f)
            for slot, total in enumerate((a, b, c, d, e, f)):
                store(sums, slot * columns + column, total)
        for slot in range(min(ROWS, n - first)):
            for column in range(out.shape[1]):
                out[first + slot, column] = sums[slot, column]


class Projection(NamedTuple):
    """``(x - centre) @ matrix``."""

    centre: Array  # (n_features,)
    matrix: Array  # (n_features, n_directions), float32

    def apply(self, data: Any, rows: Array, shift: Any = 0.0, factor: Any = 1.0) -> Array:
        """Of ``(data[rows] - shift) * factor``; sparse rows take neither."""
        if sparse.issparse(data):
            return (read_rows(data, rows) @ self.matrix - self.centre @ self.matrix).astype(np.float32)
        if data.dtype not in (np.float32, np.float64) or not data.flags.c_contiguous:
            kind = np.float32 if np.can_cast(data.dtype, np.float32) else np.float64
            data, rows = np.ascontiguousarray(read_rows(data, rows), kind), np.arange(len(rows))
        matrix = np.pad(np.ascontiguousarray(self.matrix), ((0, 0), (0, -self.matrix.shape[1] % WIDE)))
        out, factor = np.empty((len(rows), self.matrix.shape[1]), np.float32), np.full(len(matrix), factor, np.float64)
        _project(read_only(data), rows.astype(np.int64), shift + self.centre / factor, factor, matrix, out)
        return out
