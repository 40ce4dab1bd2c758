"""Dense algebra on several tall blocks as if they stood side by side. BLAS would need them copied together first."""

from functools import cache

import numpy as np
from numpy import ndarray as Array

from sparse_ad.runtime.compiling import helper, kernel
from sparse_ad.runtime.simd import LANES, WIDE, add_product, load, load_like, load_wide, splat_like, splat_wide, store

CACHED_VALUES = 2**11  # of each block, which are gone over again and again
_upper_half = cache(np.triu_indices)


@helper
def _add_tile(left: Array, right: Array, rows: range, first: int, column: int, a: Array, out: Array) -> None:
    """Add ``left[rows, first:first + 8]' right[rows, column:]`` to ``out``, in as many columns as ``a`` has lanes."""
    width, at = left.shape[1], first * left.shape[1] + column
    b = c = d = e = f = g = h = a = splat_like(0, a)
    for row in rows:
        lanes, factors = load_like(right, row * width + column, a), left[np.uint64(row), first:]
        a, b = add_product(factors[0], lanes, a), add_product(factors[1], lanes, b)
        c, d = add_product(factors[2], lanes, c), add_product(factors[3], lanes, d)
        e, f = add_product(factors[4], lanes, e), add_product(factors[5], lanes, f)
        g, h = add_product(factors[6], lanes, g), add_product(factors[7], lanes, h)
    for total in (a, b, c, d, e, f, g, h):
        store(out, at, add_product(1, total, load_like(out, at, a)))
        at += width


@kernel
def _inner_products(lefts: tuple, rights: tuple, out: Array, start: int, stop: int) -> None:
    width = out.shape[1]
    step = max(64, CACHED_VALUES // width)
    for row in range(start, stop, step):
        rows = range(row, min(row + step, stop))
        for pair in range(len(out)):
            left, right, total = lefts[pair], rights[pair], out[pair]
            for first in range(0, width, LANES):
                for column in range(0, width - LANES, WIDE):
                    _add_tile(left, right, rows, first, column, load_wide(total, 0), total)
                if width % WIDE:
                    _add_tile(left, right, rows, first, width - LANES, load(total, 0), total)


def symmetric_products(lefts: list[Array], rights: list[Array], part: slice) -> Array:
    """``L' R`` over some rows, which must be symmetric, as only half is computed."""
    (first, second), width = _upper_half(len(lefts)), lefts[0].shape[1]
    half = np.zeros((len(first), width, width), lefts[0].dtype)
    _inner_products(tuple(lefts[at] for at in first), tuple(rights[at] for at in second), half, part.start, part.stop)
    whole = np.empty((len(lefts), width, len(lefts), width))
    whole[second, :, first], whole[first, :, second] = half.transpose(0, 2, 1), half
    return whole.reshape(len(lefts) * width, -1)


@kernel
def _combine(blocks: tuple, matrix: Array, vector: Array, outs: tuple, start: int, stop: int) -> None:
    width, columns = blocks[0].shape[1], matrix.shape[1]
    sums = np.empty((4, columns), matrix.dtype)
    for first in range(start, stop, 4):
        rows = np.uint64(first), np.uint64(min(first + 1, stop - 1))
        more = np.uint64(min(first + 2, stop - 1)), np.uint64(min(first + 3, stop - 1))
        for column in range(0, columns, WIDE):
            lanes, zero, at = load_wide(matrix, matrix.size - columns + column), splat_wide(0, sums), column
            a = add_product(vector[rows[0]], lanes, zero)
            b = add_product(vector[rows[1]], lanes, zero)
            c = add_product(vector[more[0]], lanes, zero)
            d = add_product(vector[more[1]], lanes, zero)
            for block in blocks:
                for feature in range(width):
                    lanes, at = load_wide(matrix, at), at + columns
                    a = add_product(block[rows[0], feature], lanes, a)
                    b = add_product(block[rows[1], feature], lanes, b)
                    c = add_product(block[more[0], feature], lanes, c)
                    d = add_product(block[more[1], feature], lanes, d)
            for slot, total in enumerate((a, b, c, d)):
                store(sums, slot * columns + column, total)
        for which in range(2):
            out = outs[which]
            for slot in range(min(4, stop - first)):
                for column in range(0, width, LANES):
                    store(out, (first + slot) * width + column, load(sums, slot * columns + which * width + column))


def combine(blocks: list[Array], vector: Array, matrix: Array, outs: tuple[Array, Array], part: slice) -> None:
    """Two blocks ``outs = [blocks, vector] @ matrix`` in some rows. They may be among ``blocks``."""
    _combine(tuple(blocks), np.ascontiguousarray(matrix, vector.dtype), vector, outs, part.start, part.stop)
