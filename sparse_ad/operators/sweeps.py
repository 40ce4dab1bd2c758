"""Long products of walks, applied to a basis that is kept orthonormal on the way.

Each step shrinks everything but the constant. After sixty noisy steps what is left can be 1e-30 of it, and each
direction 1e-10 of the one before, so a plain product returns rounding. Here the constant is removed and the
columns are orthonormalised every few steps, and their sizes are kept apart, in a small triangular matrix.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel.walk import Walk, as_block, scale_rows
from sparse_ad.runtime import Runtime

STRIDE = 4  # steps between two orthonormalisations
FAINTEST = 1e-60  # a column's size is not followed below this share of the first
BLOCK_VALUES = 2**15


class Swept(NamedTuple):
    """A product is ``exp(log_scale) · basis @ triangle``, apart from constants."""

    basis: Array  # (n, width), orthonormal and of mean zero
    triangle: Array
    log_scale: float
    survival: Array  # for each column, the least share that outlasted one stride: rounding grows by its inverse


def orthonormalise(block: Array, runtime: Runtime) -> Array:
    """Replace ``block`` by Q and return R, where ``block = Q R + constants``. It needs more rows than columns."""
    n, width = block.shape
    bounds = np.linspace(0, n, max(1, n // max(BLOCK_VALUES // width, 4 * width)) + 1).astype(int)
    parts = [slice(*ends) for ends in pairwise(bounds)]
    firsts = np.empty(n)

    def factorise(part: slice) -> Array:
        q, r = np.linalg.qr(np.column_stack([np.ones(part.stop - part.start), block[part]]))
        firsts[part], block[part] = q[:, 0], q[:, 1:]
        return r

    q, r = np.linalg.qr(np.vstack(runtime.map(factorise, parts)))

    def join(job: tuple[slice, Array]) -> None:
        part, mix = job
        block[part] = firsts[part, None] * mix[0, 1:] + block[part] @ mix[1:, 1:]

    runtime.map(join, zip(parts, np.split(q, len(parts)), strict=True))
    return r[1:, 1:]


def sweep(steps: Sequence[Callable[[Array, Array], Array]], start: Array, runtime: Runtime) -> Swept:
    """Apply ``steps`` in turn to the columns of ``start``. Each maps ``(x, out)`` to ``out``, and may overwrite x."""
    width, block = start.shape[1], as_block(start, np.float64, runtime)
    spare = runtime.empty(block.shape, np.float64)
    triangle, log_scale, survival = np.eye(width), 0.0, np.ones(width)
    for first in range(0, max(len(steps), 1), STRIDE):
        for step in steps[first : first + STRIDE]:
            block, spare = step(block, spare), block
        factor = orthonormalise(block[:, :width], runtime)
        np.fill_diagonal(factor, np.copysign(np.maximum(np.abs(np.diag(factor)), FAINTEST), np.diag(factor)))
        triangle, survival = factor @ triangle, np.minimum(survival, np.abs(np.diag(factor)))
        sizes = np.abs(triangle).max(axis=1)
        triangle /= np.minimum(sizes.max(), sizes / FAINTEST)[:, None]
        log_scale += np.log(sizes.max())
    return Swept(block[:, :width], triangle, log_scale, survival)


def averaging(walk: Walk, runtime: Runtime) -> Callable[[Array, Array], Array]:
    """The step ``P x``."""
    return lambda x, out: walk.multiply(x, 1 / walk.degree, out, runtime)


def spreading(walk: Walk, runtime: Runtime) -> Callable[[Array, Array], Array]:
    """The step ``P' x``, which keeps the sum of x."""
    return lambda x, out: walk.multiply(scale_rows(x, 1 / walk.degree, x, runtime), np.ones(walk.n), out, runtime)
