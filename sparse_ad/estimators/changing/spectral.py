"""Distances between rows of ``A_a^t`` and ``A_b^t``, from eigenpairs: ``A^t = ψ λ^t ψ'``."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.selection.shape import NO_GAP
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.runtime import Runtime

BLOCK_ROWS = 4096
TILE_COLUMNS = 512  # of eigenvectors, multiplied at once for the global distances


def powers(values: Array, t: float) -> Array:
    """``λ^t``. A negative eigenvalue has no real fractional power, and takes the sign of the nearest whole one."""
    if t == np.inf:
        return (1 - values < NO_GAP).astype(np.float64)
    sizes = np.where(1 - np.abs(values) < NO_GAP, 1, np.abs(values)) ** t
    return np.where(values < 0, (-1) ** (round(t) % 2) * sizes, sizes)


def root_of_gap(norms: Array, products: Array) -> Array:
    """``‖u − v‖`` from ``‖u‖² + ‖v‖²`` and ``u'v``. What the cancellation leaves of rounding becomes zero."""
    squares = norms - 2 * products
    return np.sqrt(np.where(squares > 1e-14 * norms, squares, 0))


def inner_products(first: Sequence[Array], second: Sequence[Array], runtime: Runtime) -> Array:
    """``[first]' [second]`` in float64, for two lists of tall arrays set side by side."""

    def block(part: slice) -> Array:
        left, right = (np.hstack([array[part] for array in side], dtype=np.float64) for side in (first, second))
        return left.T @ right

    n, size = len(first[0]), max(BLOCK_ROWS, 2**17 // sum(array.shape[1] for array in first))
    starts = range(0, n, 16 * size)  # so that few partial sums are held at once
    spans = ([slice(at, at + size) for at in range(start, n, size)[:16]] for start in starts)
    return np.asarray(sum(sum(runtime.map(block, parts)) for parts in spans))


class SpectralDistances:
    """Exact where the eigenpairs that are left out have decayed by time ``t``.

    Eigenvectors are not taken to be orthonormal: those extended to samples outside the core are not.
    """

    def __init__(self, snapshots: list[Snapshot], t: float, runtime: Runtime) -> None:
        self.snapshots, self.t, self.runtime = snapshots, t, runtime

    def _weights(self, a: int) -> Array:
        return powers(self.snapshots[a].values, self.t)

    def _coupling(self, a: int, b: int) -> Array:
        """M such that ``A_a^t[x] · A_b^t[y] = ψ_a(x)' M ψ_b(y)``."""
        overlap = inner_products([self.snapshots[a].vectors], [self.snapshots[b].vectors], self.runtime)
        return self._weights(a)[:, None] * overlap * self._weights(b)

    def diffuse(self, a: int, block: Array) -> Array:
        """``A_a^t block``"""
        vectors, out = self.snapshots[a].vectors, self.runtime.empty(block.shape, block.dtype)
        mix = self._weights(a)[:, None] * inner_products([vectors], [block], self.runtime)
        self.runtime.blocks(lambda part: np.matmul(vectors[part], mix, out=out[part]), len(out), BLOCK_ROWS)
        return out

    def change(self, a: int, b: int) -> Array:
        own, mixed, other = self._coupling(a, a), self._coupling(a, b), self._coupling(b, b)
        out = self.runtime.empty(len(self.snapshots[a].vectors), np.float64)

        def fill(part: slice) -> None:
            x, y = (self.snapshots[which].vectors[part].astype(np.float64) for which in (a, b))
            out[part] = root_of_gap(np.vecdot(x @ own, x) + np.vecdot(y @ other, y), np.vecdot(x @ mixed, y))

        self.runtime.blocks(fill, len(out), BLOCK_ROWS)
        return out

    def between(self, a: int, rows: Array, b: int, cols: Array) -> Array:
        x, y = self.snapshots[a].vectors[rows].astype(np.float64), self.snapshots[b].vectors[cols].astype(np.float64)
        row_norms, col_norms = np.vecdot(x @ self._coupling(a, a), x), np.vecdot(y @ self._coupling(b, b), y)
        x, out = x @ self._coupling(a, b), np.empty((len(rows), len(cols)))

        def fill(part: slice) -> None:
            out[part] = root_of_gap(row_norms[part, None] + col_norms, x[part] @ y.T)

        self.runtime.blocks(fill, len(rows), max(1, 2**20 // max(len(cols), 1)))
        return out

    def frobenius_products(self) -> Array:
        """``⟨A_a^t, A_b^t⟩ = Σ λ_ai^t λ_bj^t G_ij²`` for every pair of snapshots."""
        count = len(self.snapshots)
        size = max(1, TILE_COLUMNS // max(len(snapshot.values) for snapshot in self.snapshots))
        tiles, products = (
            [range(count)[start : start + size] for start in range(0, count, size)],
            np.zeros((count,) * 2),
        )
        pairs = [(first, second) for position, first in enumerate(tiles) for second in tiles[position:]]
        for pair in self.runtime.progress(pairs, "global distances"):
            left, right = ([self.snapshots[a].vectors for a in tile] for tile in pair)
            sums = np.square(inner_products(left, right, self.runtime))
            for tile in pair:  # sum over the eigenpairs of one side, then of the other
                weights = [self._weights(a) for a in tile]
                starts = np.cumsum([0, *map(len, weights[:-1])])
                sums = np.add.reduceat(sums * np.concatenate(weights)[:, None], starts).T
            products[np.ix_(*pair)] = sums
        return np.triu(products) + np.triu(products, 1).T
