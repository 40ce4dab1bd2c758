"""Rows that are identical in every view."""

from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.inputs.rows import block_rows, read_rows, some_rows
from sparse_ad.runtime import Runtime

ANOMALY = 0.2  # of the rows
FEW_COLUMNS = 8  # a few columns already tell most rows apart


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


def _hash_view(data: Any, rows: np.ndarray, columns: Any, seed: int, runtime: Runtime) -> np.ndarray:
    def run(part: slice) -> np.ndarray:
        return _hash_rows(read_rows(data, rows[part])[:, columns], seed)

    return np.concatenate([np.empty(0, np.uint64), *runtime.blocks(run, len(rows), block_rows(data))])


def _repeated(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(hashes), bool)
    return repeated[np.minimum(np.searchsorted(repeated, hashes), len(repeated) - 1)] == hashes


def _counts(hashes: np.ndarray) -> np.ndarray:
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[kinds]


def _varied_columns(data: Any, rows: np.ndarray) -> Any:
    """The columns with the most distinct values. The first may well be the blank edge of an image."""
    if sparse.issparse(data):
        return slice(None)
    ordered = np.sort(read_rows(data, rows[some_rows(len(rows), 64)]), axis=0)
    return np.argsort(-(ordered[1:] != ordered[:-1]).sum(axis=0), kind="stable")[:FEW_COLUMNS]


def stand_ins(views: list[Any], rows: np.ndarray, n_neighbors: int, at_random: bool, runtime: Runtime) -> np.ndarray:
    """For each of ``rows``, the one that stands for its block of copies: the first, or a random one.

    In discrete data rows also coincide by chance, and how often they do is the very evidence of
    something common. So a block counts only if it makes up most of its ties in some view.
    """
    suspects = _repeated(_hash_view(views[0], rows, _varied_columns(views[0], rows), 0, runtime))
    if not _repeated(_hash_view(views[0], rows[suspects], slice(None), 0, runtime)).any():
        return rows
    joint, ties = np.zeros(len(rows), np.uint64), np.full(len(rows), len(rows))
    for seed, view in enumerate(views):
        hashes = _hash_view(view, rows, slice(None), seed, runtime)
        if not (tied := _repeated(hashes)).any():
            return rows
        joint += hashes
        ties[~tied], ties[tied] = 1, np.minimum(ties[tied], _counts(hashes[tied]))
    copies = np.flatnonzero(_repeated(joint))
    sizes, ties = _counts(joint[copies]), ties[copies]
    merged = 2 * sizes > ties
    if merged.sum() > ANOMALY * len(rows):  # then they are the rule, and only blocks with next to no other ties count
        merged &= ties - sizes < n_neighbors / 2
    copies = np.random.default_rng(0).permutation(copies[merged]) if at_random else copies[merged]
    _, firsts, kinds = np.unique(joint[copies], return_index=True, return_inverse=True)
    originals = rows.copy()
    originals[copies] = rows[copies[firsts]][kinds]
    return originals
