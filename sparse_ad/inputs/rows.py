"""Reading a view in blocks of rows, and checking its values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sparse_ad.errors import Message, Parameter, use
from sparse_ad.runtime import Runtime
from sparse_ad.runtime import lazy_sparse as sparse

BLOCK_VALUES = 2**19


def read_rows(data: Any, rows: np.ndarray) -> Any:
    """Rows of an array or a CSR matrix; a run of rows is not copied."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
        block = data[int(rows[0]) : int(rows[-1]) + 1]
    else:
        block = data[rows]
    return block if sparse.issparse(block) else np.asarray(block)


def ascending_order(rows: np.ndarray) -> np.ndarray | None:
    """The positions that sort ``rows``, in linear time unless some repeat; None if they are sorted."""
    if (rows[1:] >= rows[:-1]).all():
        return None
    places = np.full(rows.max() + 1, -1, np.int32)
    places[rows] = np.arange(len(rows), dtype=np.int32)
    return order if len(order := places[places >= 0]) == len(rows) else np.argsort(rows)


def block_rows(data: Any) -> int:
    width = data.nnz // data.shape[0] if sparse.issparse(data) else data.shape[1]
    return max(1, BLOCK_VALUES // max(width, 1))


def in_blocks(block: Callable[[slice], np.ndarray], n: int, size: int, runtime: Runtime) -> np.ndarray:
    """The ``n`` rows that ``block`` gives, in the runtime's memory. The first comes alone, and so may fill caches."""
    first = block(slice(0, 1))
    out = runtime.empty((n, *first.shape[1:]), first.dtype, written_once=True)
    runtime.blocks(lambda part: np.copyto(out[part], block(part)), n, size)
    return out


def present_rows(data: Any, name: str, metric: str, allow_missing: bool, runtime: Runtime) -> np.ndarray:
    """Refuse values that no distance can use; return which rows are not missing."""
    precomputed = metric == "precomputed"

    def check(part: slice) -> np.ndarray:
        block = data[part] if sparse.issparse(data) else np.asarray(data[part])
        values: Any = block.data if sparse.issparse(block) else block
        present = np.ones(block.shape[0], bool)
        if precomputed and (values < -1e-6).any():
            raise ValueError(
                Message(f"{name} holds negative values, but ", Parameter("metric", "precomputed"), " takes distances")
            )
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return present
        entries = sparse.coo_array(block if sparse.issparse(block) else block.astype(np.float64))
        bad = np.isnan(entries.data) if precomputed else ~np.isfinite(entries.data)
        nans = np.bincount(entries.row[np.isnan(entries.data)], minlength=len(present))
        blank = nans >= block.shape[1] - precomputed  # a matrix of distances may keep its zero diagonal
        if allow_missing:  # there, a missing sample's column is NaN too
            bad &= ~(blank[entries.row] | precomputed)
        if bad.any():
            at = np.argmax(bad)
            row, kind = entries.row[at], "NaN" if np.isnan(entries.data[at]) else "infinity"
            remedies = [use("allow_missing", True, "if rows of NaN mark samples that lack this view")]
            fault = f"{name} contains {kind}, first at row {part.start + row}, column {entries.col[at]}"
            raise ValueError(Message(fault, remedies=remedies if blank[row] else []))
        return ~blank

    return np.concatenate(runtime.blocks(check, data.shape[0], block_rows(data)))


def is_read_only_file(data: Any) -> bool:
    """Whether ``data`` is part of a file that is mapped for reading, which no assignment can change."""
    while isinstance(data, np.ndarray) and not isinstance(data, np.memmap):
        data = data.base
    return getattr(data, "mode", None) == "r"


def some_rows(n: int, count: int) -> np.ndarray:
    """Up to ``count`` of n positions, ascending. At random, since a stride can fall in step with the data."""
    return np.arange(n) if n <= count else np.sort(np.random.default_rng(0).choice(n, count, replace=False))
