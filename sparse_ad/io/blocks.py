"""Rearranges matrices a block at a time, into the runtime's memory, so that no whole copy escapes a limit."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparse_ad.inputs.rows import BLOCK_VALUES
from sparse_ad.inputs.staging import index_type, slabs, unread_sparse
from sparse_ad.runtime import Runtime
from sparse_ad.runtime import lazy_sparse as sparse

BLOCK_BYTES = 40 * BLOCK_VALUES  # the most that any function here holds at once, besides a few numbers for each row


def _runs(starts: np.ndarray, size: int = BLOCK_VALUES) -> list[tuple[int, int]]:
    """Runs of rows with about ``size`` values each, from where each row's values start."""
    cuts = np.searchsorted(starts, np.arange(size, starts[-1], size))
    return list(pairwise(np.unique(np.r_[0, cuts, len(starts) - 1]).tolist()))


def _stacked(blocks: Iterable[Any], shape: tuple[int, int], most: int, dtype: Any, runtime: Runtime) -> Any:
    """One CSR matrix of blocks that have at ``most`` so many values in all."""
    kind, top = index_type(most), 0
    values, columns = runtime.growing((), dtype), runtime.growing((), kind)
    starts: np.ndarray = np.zeros(shape[0] + 1, kind)
    for block in blocks:
        starts[top : top + len(block.indptr)] = block.indptr.astype(kind) + values.n_rows
        values.append(block.data)
        columns.append(block.indices)
        top += block.shape[0]
    return sparse.csr_array((values.finish(), columns.finish(), starts), shape)


class StoredSparse(NamedTuple):
    """The three arrays of a CSR or CSC matrix, which may still be in a file."""

    values: Any
    indices: Any
    starts: Any
    shape: tuple[int, int]
    is_by_row: bool

    def outline(self, width: int | None = None) -> Any:
        n, width = self.shape[0], width or self.shape[1]
        return unread_sparse((n, width), min(self.values.shape[0], n * width), self.values.dtype)

    def _blocks(self, size: int = BLOCK_VALUES) -> Iterable[tuple[int, Any]]:
        """Runs of the stored rows or columns, each as the rows of a checked matrix, and where it begins."""
        starts, (n, width) = np.asarray(self.starts[...], np.int64), self.shape[:: 1 if self.is_by_row else -1]
        if starts.shape != (n + 1,) or starts[0] or (np.diff(starts) < 0).any():
            raise ValueError("the offsets of its sparse matrix are damaged")
        for first, last in _runs(starts, size):
            part = slice(starts[first], starts[last])
            arrays = self.values[part], self.indices[part], starts[first : last + 1] - part.start
            block = sparse.csr_array(arrays, (last - first, width))
            block.check_format(full_check=True)
            yield first, block

    def load(self, runtime: Runtime, columns: np.ndarray | None = None) -> Any:
        """As a CSR matrix. ``columns`` picks some of a matrix that is stored by row."""
        if not self.is_by_row:
            return self._turned(runtime)
        blocks = (block if columns is None else block[:, columns] for _, block in self._blocks())
        shape = self.shape if columns is None else (self.shape[0], len(columns))
        return _stacked(blocks, shape, self.values.shape[0], self.values.dtype, runtime)

    def _turned(self, runtime: Runtime) -> Any:
        n, kind = self.shape[0], index_type(self.values.shape[0])
        size = max(BLOCK_VALUES, n)  # each block costs a pass over the rows
        counts = sum((np.bincount(block.indices, minlength=n) for _, block in self._blocks(size)), np.zeros(n, int))
        starts = np.r_[0, np.cumsum(counts)].astype(kind)
        values, columns = (runtime.empty(starts[-1], each, written_once=True) for each in (self.values.dtype, kind))
        filled = starts[:-1].copy()
        for first, block in self._blocks(size):
            rows = block.T.tocsr()
            places = np.repeat(filled - rows.indptr[:-1], np.diff(rows.indptr)) + np.arange(rows.nnz)
            values[places], columns[places] = rows.data, rows.indices + first
            filled += np.diff(rows.indptr)
        return sparse.csr_array((values, columns, starts), self.shape)


def gather_rows(data: Any, rows: np.ndarray, runtime: Runtime, columns: Any = None) -> Any:
    """``data[rows][:, columns]``, where the row -1 is one of NaN, or of empty text. It makes a sparse matrix dense."""
    is_absent, is_sparse = rows < 0, sparse.issparse(data)
    data, shape = data.tocsr() if is_sparse else data, (len(rows), data.shape[1] if columns is None else len(columns))

    def take(part: slice) -> Any:
        return data[rows[part]] if columns is None else data[rows[part]][:, columns]

    if data.dtype.kind in "OSU":
        return np.where(is_absent[:, None], "", take(slice(None)).astype(object))
    if is_sparse and not is_absent.any():
        starts = np.r_[0, np.cumsum(np.diff(data.indptr)[rows])]
        return _stacked((take(slice(*run)) for run in _runs(starts)), shape, starts[-1], data.dtype, runtime)
    dtype = np.result_type("f4", data.dtype) if is_absent.any() else data.dtype
    out, step = runtime.empty(shape, dtype, written_once=True), max(1, BLOCK_VALUES // data.shape[1])
    for part in (slice(top, top + step) for top in range(0, len(rows), step)):
        out[part] = take(part).toarray() if is_sparse else take(part)
    if is_absent.any():
        out[is_absent] = np.nan
    return out


def transposed(data: Any, runtime: Runtime) -> np.ndarray:
    """An array in memory or in a file, with its axes reversed."""
    out = runtime.empty(data.shape[::-1], data.dtype, written_once=True)
    if len(data.shape) == 2 and getattr(data, "chunks", None):
        for rows, columns in slabs(data):
            out[columns, rows] = data[rows, columns].T
        return out
    step = max(1, BLOCK_VALUES * len(data) // max(1, out.size))
    for top in range(0, len(data), step):
        out[..., top : top + step] = data[top : top + step].T
    return out
