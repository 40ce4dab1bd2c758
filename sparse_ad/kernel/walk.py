"""One view's random walk, ``P = D⁻¹ W``: the transpose of the paper's K, eq. (22)."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array
from numpy.typing import DTypeLike
from scipy import sparse

from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import (
    LANES,
    WIDE,
    load,
    load_like,
    load_wide,
    multiply_add,
    prefetch,
    splat,
    splat_like,
    splat_wide,
    store,
)

BLOCK_ROWS = 16384


@helper
def _multiply_row(csr: tuple, x: Array, width: int, row: int, column: int, factor: Array, total: Array) -> Array:
    """``total + factor * (W x)`` for one row, in as many columns as these two vectors have lanes."""
    indptr, indices, weights = csr
    at, end = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
    even = odd = splat_like(0, total)
    one, two = np.uint64(1), np.uint64(2)
    while at + one < end:  # two sums hide the latency of one
        even = multiply_add(splat_like(weights[at], total), load_like(x, indices[at] * width + column, total), even)
        odd = multiply_add(
            splat_like(weights[at + one], total), load_like(x, indices[at + one] * width + column, total), odd
        )
        at += two
    if at < end:
        even = multiply_add(splat_like(weights[at], total), load_like(x, indices[at] * width + column, total), even)
    return multiply_add(multiply_add(even, splat_like(1, total), odd), factor, total)


@helper
def _multiply_rows(csr: tuple, x: Array, width: int, scale: Array, share: float, add: bool, out: Array) -> None:
    for row in range(len(out)):
        factor = share * scale[row]
        for column in range(0, width - LANES, WIDE):
            place = row * width + column
            wide = load_wide(out, place) if add else splat_wide(0, x)
            store(out, place, _multiply_row(csr, x, width, row, column, splat_wide(factor, x), wide))
        if width % WIDE:
            place = (row + 1) * width - LANES
            rest = load(out, place) if add else splat(0, x)
            store(out, place, _multiply_row(csr, x, width, row, width - LANES, splat(factor, x), rest))


@kernel
def _multiply(csr: tuple, x: Array, scale: Array, share: float, add: bool, out: Array) -> None:
    """``out = share diag(scale) W x``, or ``out +=`` that, for a block whose width is a multiple of eight."""
    if x.shape[1] == LANES:  # the usual widths are a third faster when the compiler knows them
        _multiply_rows(csr, x, LANES, scale, share, add, out)
    elif x.shape[1] == WIDE:
        _multiply_rows(csr, x, WIDE, scale, share, add, out)
    else:
        _multiply_rows(csr, x, x.shape[1], scale, share, add, out)


@kernel
def _scale_rows(x: Array, scale: Array, out: Array, start: int, stop: int) -> None:
    width, zero = x.shape[1], splat(0, x)
    for row in range(start, stop):
        for place in range(row * width, (row + 1) * width, LANES):
            store(out, place, multiply_add(load(x, place), splat(scale[row], x), zero))


@kernel
def _sum_rows(csr: tuple, x: Array, out: Array, start: int, stop: int) -> None:
    indptr, indices, weights = csr
    for row in range(start, stop):
        total = 0.0
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += weights[at] * x[np.uint64(indices[at])]
        out[row] = total


@kernel
def _take_rows(csr: tuple, rows: Array, names: Array, target: tuple, fill: bool, start: int, stop: int) -> None:
    """Count (into ``indptr[1:]``) or copy the edges of ``rows`` whose far end has a new name."""
    indptr, indices, weights = csr
    new_indptr, new_indices, new_weights = target
    for row in range(start, stop):
        ahead = indptr[rows[min(row + 8, stop - 1)]]
        prefetch(indptr, np.int64(rows[min(row + 16, stop - 1)]))
        for line in (0, 16):
            prefetch(indices, ahead + line)
            prefetch(weights, ahead + line)
        place = new_indptr[row] if fill else 0
        for at in range(indptr[rows[row]], indptr[rows[row] + 1]):
            name = names[indices[at]]
            if name >= 0:
                if fill:
                    new_indices[place], new_weights[place] = name, weights[at]
                place += 1
        if not fill:
            new_indptr[row + 1] = place


@kernel
def _scale_edges(csr: tuple, factor: Array, start: int, stop: int) -> None:
    indptr, indices, weights = csr
    for row in range(start, stop):
        for at in range(indptr[row], indptr[row + 1]):
            weights[at] *= factor[row] * factor[indices[at]]


def scale_rows(x: Array, scale: Array, out: Array, runtime: Runtime) -> Array:
    if x.shape[1] == 1:
        return np.multiply(x, scale[:, None], out=out)
    runtime.blocks(lambda part: _scale_rows(x, scale, out, part.start, part.stop), len(x), 4 * BLOCK_ROWS)
    return out


def empty_edges(count: int, runtime: Runtime) -> tuple[Array, Array]:
    return runtime.empty(count, np.int32, written_once=True), runtime.empty(count, np.float32, written_once=True)


def as_block(values: Array, dtype: DTypeLike, runtime: Runtime) -> Array:
    """Columns padded with zeros to the width that the products take."""
    block = runtime.empty((len(values), -(-values.shape[1] // LANES) * LANES), dtype)

    def fill(part: slice) -> None:
        block[part] = 0
        block[part, : values.shape[1]] = values[part]

    runtime.blocks(fill, len(values), BLOCK_ROWS)
    return block


@dataclass
class Walk:
    """A symmetric affinity matrix W in CSR form. With its degrees it serves as both P and P'."""

    indptr: Array  # int64
    indices: Array  # int32
    weights: Array  # float32
    degree: Array  # float64 row sums, so that rows of P sum to one in either precision

    @classmethod
    def from_csr(cls, csr: tuple[Array, Array, Array], runtime: Runtime) -> "Walk":
        walk = cls(*csr, np.ones(len(csr[0]) - 1))
        walk.degree = walk.sums(walk.degree, runtime)
        return walk

    @property
    def n(self) -> int:
        return len(self.degree)

    @property
    def csr(self) -> tuple[Array, Array, Array]:
        return self.indptr, self.indices, self.weights

    def affinities(self) -> sparse.csr_array:
        """W, sharing this walk's memory: do not change it."""
        indptr = self.indptr.astype(np.int32) if self.indptr[-1] < 2**31 else self.indptr
        return sparse.csr_array((self.weights, self.indices, indptr), (self.n, self.n))

    def sums(self, x: Array, runtime: Runtime) -> Array:
        """``W x`` for one float64 vector."""
        out = np.empty(self.n)
        runtime.blocks(lambda part: _sum_rows(self.csr, x, out, part.start, part.stop), self.n, 4 * BLOCK_ROWS)
        return out

    def multiply(
        self, x: Array, scale: Array, out: Array, runtime: Runtime, share: float = 1.0, add: bool = False
    ) -> Array:
        """``share diag(scale) W x``, into or added to ``out``. ``x`` is from ``as_block``, or one float64 column."""
        if x.shape[1] == 1:
            out[:, 0] = share * scale * self.sums(x.ravel(), runtime) + (out[:, 0] if add else 0)
            return out
        runtime.blocks(
            lambda part: _multiply(self._rows(part), x, scale[part], share, add, out[part]), self.n, BLOCK_ROWS // 4
        )
        return out

    def average(self, block: Array, runtime: Runtime) -> Array:
        """``P x``: each sample's mean over its neighbours."""
        return self.multiply(block, 1 / self.degree, runtime.empty(block.shape, block.dtype), runtime)

    def average_rows(self, block: Array, part: slice) -> Array:
        out = np.empty_like(block[part])
        _multiply(self._rows(part), block, 1 / self.degree[part], 1.0, False, out)
        return out

    def _rows(self, part: slice) -> tuple[Array, Array, Array]:
        return self.indptr[part.start : part.stop + 1], self.indices, self.weights

    def scale_edges(self, factor: Array, runtime: Runtime) -> None:
        """Replace W by ``diag(factor) W diag(factor)``."""
        runtime.blocks(lambda part: _scale_edges(self.csr, factor, part.start, part.stop), self.n, BLOCK_ROWS)
        self.degree = self.sums(np.ones(self.n), runtime)

    def plus(self, edges: sparse.csr_array, runtime: Runtime) -> "Walk":
        """The walk with these symmetric affinities added."""
        total = self.affinities() + edges
        indices, weights = empty_edges(total.nnz, runtime)
        indices[:], weights[:] = total.indices, total.data
        return Walk.from_csr((total.indptr.astype(np.int64), indices, weights), runtime)

    def take(self, rows: Array, runtime: Runtime) -> "Walk":
        """The walk among ``rows``, in their order."""
        rows, names = rows.astype(np.int32), np.full(self.n, -1, np.int32)
        names[rows] = np.arange(len(rows))
        indptr = np.zeros(len(rows) + 1, np.int64)

        def visit(target: tuple, fill: bool) -> None:
            runtime.blocks(
                lambda part: _take_rows(self.csr, rows, names, target, fill, part.start, part.stop),
                len(rows),
                BLOCK_ROWS,
            )

        is_permutation = len(rows) == self.n
        if is_permutation:
            indptr[1:] = np.diff(self.indptr)[rows]
        else:
            visit((indptr, self.indices[:0], self.weights[:0]), False)
        np.cumsum(indptr, out=indptr)
        csr = (indptr, *empty_edges(indptr[-1], runtime))
        visit(csr, True)
        return Walk(*csr, self.degree[rows]) if is_permutation else Walk.from_csr(csr, runtime)
