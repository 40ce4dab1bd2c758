"""Rows that are identical in every view."""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.geometry import block_rows, read_rows
from sparse_ad.runtime import Runtime

FIRST_COLUMNS = 4  # a few columns already tell most rows apart


def _hash_rows(block: Any, seed: int) -> np.ndarray:
    is_sparse = sparse.issparse(block)
    bits = ((block.data if is_sparse else block).astype(np.float64) + 0.0).view(np.uint64)  # -0 becomes 0
    odd = np.random.default_rng(seed).integers(2**64, size=block.shape[1], dtype=np.uint64) | np.uint64(1)
    # Two rounds of shift and multiply, so that the few bits in which round numbers differ reach all 64.
    mixed = (bits ^ (bits >> np.uint64(32))) * (odd[block.indices] if is_sparse else odd)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    if is_sparse:
        return np.diff(np.r_[np.uint64(0), np.cumsum(mixed)][block.indptr])
    return mixed.sum(axis=1)


def _hash_view(data: Any, rows: np.ndarray, columns: slice, seed: int, runtime: Runtime) -> np.ndarray:
    def run(part: slice) -> np.ndarray:
        return _hash_rows(read_rows(data, rows[part])[:, columns], seed)

    return np.concatenate(runtime.blocks(run, len(rows), block_rows(data)))


def first_copies(views: list[Any], rows: np.ndarray, runtime: Runtime) -> np.ndarray:
    """For each of ``rows``, the first of them that equals it in all ``views``, by a 64-bit hash."""
    suspects, hashes = np.arange(len(rows)), np.zeros(len(rows), np.uint64)
    passes = [(views[0], slice(FIRST_COLUMNS)), *((view, slice(None)) for view in views)]
    for seed, (data, columns) in enumerate(passes):
        hashes += _hash_view(data, rows[suspects], columns, seed, runtime)
        ordered = np.sort(hashes)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(repeated):
            return rows
        shared = repeated[np.minimum(np.searchsorted(repeated, hashes), len(repeated) - 1)] == hashes
        suspects, hashes = suspects[shared], hashes[shared]
    _, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True)
    originals = rows.copy()
    originals[suspects] = rows[suspects[firsts]][kinds]
    return originals
