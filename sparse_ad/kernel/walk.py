"""One view's random walk, ``P = D⁻¹ W``: the transpose of the paper's K, eq. (22)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import ndarray as Array
from numpy.typing import DTypeLike
from scipy import sparse

from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import (
    LANES,
    WIDE,
    edges_of,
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
Csr = tuple[Array, Array, Array]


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
        for at in edges_of(indptr, row):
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
        for line in (0, 16, 28):
            prefetch(indices, ahead + line)
            prefetch(weights, ahead + line)
        place = new_indptr[row] if fill else 0
        for at in edges_of(indptr, rows[row]):
            name = names[np.uint32(indices[at])]
            if name >= 0:
                if fill:
                    new_indices[np.uint64(place)], new_weights[np.uint64(place)] = name, weights[at]
                place += 1
        if not fill:
            new_indptr[row + 1] = place


@kernel
def _scale_edges(csr: tuple, factor: Array, start: int, stop: int) -> None:
    indptr, indices, weights = csr
    for row in range(start, stop):
        for at in edges_of(indptr, row):
            weights[at] *= factor[row] * factor[indices[at]]


@kernel
def _add_rows(csr: tuple, extra: tuple, target: tuple, fill: bool, start: int, stop: int) -> None:
    """Count (into ``indptr[1:]``) or write the edges of a sum of two matrices, of which ``extra`` has few."""
    indptr, indices, weights = csr
    new_indptr, new_indices, new_weights = target
    for row in range(start, stop):
        first, length = np.uint64(indptr[row]), np.uint64(indptr[row + 1] - indptr[row])
        place, count = np.uint64(new_indptr[row] if fill else 0), length
        for at in range(length if fill else np.uint64(0)):
            new_indices[place + at], new_weights[place + at] = indices[first + at], weights[first + at]
        for added in edges_of(extra[0], row):
            name, twin = extra[1][added], count
            for at in range(length):
                twin = np.uint64(at) if indices[first + at] == name else twin
            if fill:
                before = new_weights[place + twin] if twin < count else np.float32(0)
                new_indices[place + twin], new_weights[place + twin] = name, before + extra[2][added]
            count += np.uint64(twin == count)
        if not fill:
            new_indptr[row + 1] = count


def scale_rows(x: Array, scale: Array, out: Array, runtime: Runtime) -> Array:
    if x.shape[1] == 1:
        return np.multiply(x, scale[:, None], out=out)
    runtime.blocks(lambda part: _scale_rows(x, scale, out, part.start, part.stop), len(x), 4 * BLOCK_ROWS)
    return out


def empty_edges(count: int, runtime: Runtime) -> tuple[Array, Array]:
    return runtime.empty(count, np.int32, written_once=True), runtime.empty(count, np.float32, written_once=True)


def _written(write: Callable[..., None], n: int, lengths: Array | None, runtime: Runtime) -> Csr:
    """The CSR arrays whose rows ``write`` counts, unless their ``lengths`` are known, and then fills."""
    indptr = np.zeros(n + 1, np.int64)
    if lengths is None:
        empty = indptr, np.empty(0, np.int32), np.empty(0, np.float32)
        runtime.blocks(lambda part: write(empty, False, part.start, part.stop), n, BLOCK_ROWS)
    np.cumsum(indptr[1:] if lengths is None else lengths, out=indptr[1:])
    csr = (indptr, *empty_edges(indptr[-1], runtime))
    runtime.blocks(lambda part: write(csr, True, part.start, part.stop), n, BLOCK_ROWS)
    return csr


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
    def from_csr(cls, csr: Csr, runtime: Runtime) -> "Walk":
        walk = cls(*csr, np.ones(len(csr[0]) - 1))
        walk.degree = walk.sums(walk.degree, runtime)
        return walk

    @property
    def n(self) -> int:
        return len(self.degree)

    @property
    def csr(self) -> Csr:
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

    def _rows(self, part: slice) -> Csr:
        return self.indptr[part.start : part.stop + 1], self.indices, self.weights

    def scale_edges(self, factor: Array, runtime: Runtime) -> None:
        """Replace W by ``diag(factor) W diag(factor)``."""
        runtime.blocks(lambda part: _scale_edges(self.csr, factor, part.start, part.stop), self.n, BLOCK_ROWS)
        self.degree = self.sums(np.ones(self.n), runtime)

    def plus(self, edges: sparse.csr_array, runtime: Runtime) -> "Walk":
        """The walk with these symmetric affinities added."""
        edges.sum_duplicates()
        edges.eliminate_zeros()
        extra = edges.indptr.astype(np.int64), edges.indices.astype(np.int32), edges.data.astype(np.float32)
        return Walk.from_csr(_written(partial(_add_rows, self.csr, extra), self.n, None, runtime), runtime)

    def take(self, rows: Array, runtime: Runtime) -> "Walk":
        """The walk among ``rows``, in their order."""
        rows, names = rows.astype(np.int32), np.full(self.n, -1, np.int32)
        names[rows] = np.arange(len(rows))
        is_permutation = len(rows) == self.n
        lengths = np.diff(self.indptr)[rows] if is_permutation else None
        csr = _written(partial(_take_rows, self.csr, rows, names), len(rows), lengths, runtime)
        return Walk(*csr, self.degree[rows]) if is_permutation else Walk.from_csr(csr, runtime)
