"""Distances between rows of ``A_a^t`` and ``A_b^t``, from eigenpairs: ``A^t = ψ λ^t ψ'``."""

from collections import deque
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.selection.shape import NO_GAP
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.runtime import Runtime

BLOCK_ROWS = 4096
TILE_COLUMNS = 256  # of eigenvectors, multiplied at once for the global distances
TILE_SIDE = 512  # of the distances that are found at once
LEAST_SHARED = 16  # samples, for two snapshots to be compared
LEAST_REACH = 0.01  # a smaller chance is within the error of the eigenpairs


def powers(values: Array, t: float) -> Array:
    """``λ^t``. A negative eigenvalue has no real fractional power, and takes the sign of the nearest whole one."""
    if t == np.inf:
        return (1 - values < NO_GAP).astype(np.float64)
    sizes = np.where(1 - np.abs(values) < NO_GAP, 1, np.abs(values)) ** t
    return np.where(values < 0, (-1) ** (round(t) % 2) * sizes, sizes)


def root_of_gap(norms: Array, products: Array) -> Array:
    """``‖u − v‖`` from ``‖u‖² + ‖v‖²`` and ``u'v``. What the cancellation leaves of rounding becomes zero."""
    squares = norms - 2 * products
    return np.sqrt(np.where(squares <= 1e-14 * norms, 0, squares))


def tiles(height: int, width: int) -> list[tuple[slice, slice]]:
    corners = ((top, left) for top in range(0, height, TILE_SIDE) for left in range(0, width, TILE_SIDE))
    return [(slice(top, top + TILE_SIDE), slice(left, left + TILE_SIDE)) for top, left in corners]


def inner_products(
    first: Sequence[Array], second: Sequence[Array], runtime: Runtime, among: Array | None = None
) -> Array:
    """``[first]' [second]`` in float64, for two lists of tall arrays set side by side. ``among`` is a mask of rows."""

    def block(part: slice) -> Array:
        def joined(side: Sequence[Array]) -> Array:
            values = np.hstack([array[part] for array in side], dtype=np.float64)
            return values if among is None else values[among[part]]

        left = joined(first)
        return left.T @ (left if second is first else joined(second))

    n, size = len(first[0]), max(TILE_SIDE, 2**18 // sum(array.shape[1] for array in first))
    starts = range(0, n, 8 * size)  # so that few partial sums are held at once
    spans = ([slice(at, at + size) for at in range(start, n, size)[:8]] for start in starts)
    return np.asarray(sum(sum(runtime.map(block, parts)) for parts in spans))


class SpectralDistances:
    """Exact where the eigenpairs that are left out have decayed by each snapshot's time.

    Eigenvectors are not taken to be orthonormal: those extended to samples outside the core are not.
    Where samples are missing, two walks are compared given that they end on a sample that both snapshots have.
    """

    def __init__(self, snapshots: list[Snapshot], times: Sequence[float], runtime: Runtime) -> None:
        self.snapshots, self.times, self.runtime, self.n = snapshots, times, runtime, len(snapshots[0].vectors)
        self._weights = [powers(snapshot.values, t) for snapshot, t in zip(snapshots, times, strict=True)]

    def diffuse(self, a: int, block: Array) -> Array:
        """``A_a^t block``"""
        vectors, out = self.snapshots[a].vectors, self.runtime.empty(block.shape, block.dtype)
        mix = self._weights[a][:, None] * inner_products([vectors], [block], self.runtime)
        self.runtime.blocks(lambda part: np.matmul(vectors[part], mix, out=out[part]), len(out), BLOCK_ROWS)
        return out

    def shared(self, a: int, b: int) -> Array | None:
        """A mask of the samples that both snapshots have, or None for all. Too few to compare count as none."""
        masks = [seen for seen in (self.snapshots[a].seen, self.snapshots[b].seen) if seen is not None]
        if not masks:
            return None
        shared = masks[0] & masks[-1]
        return shared & (np.count_nonzero(shared) >= min(LEAST_SHARED, self.n / 4))

    def reach(self, a: int, shared: Array | None) -> Array | float:
        """The chance that each sample's walk ends on a ``shared`` sample. NaN if it is missing, or none is shared."""
        if shared is None:
            return 1.0
        root = self.snapshots[a].vectors[:, 0].astype(np.float64)
        arriving, is_known = self.diffuse(a, (root * shared)[:, None])[:, 0], (root > 0) & shared.any()
        return np.maximum(np.divide(arriving, root, out=np.full(self.n, np.nan), where=is_known), LEAST_REACH)

    def _factors(self, a: int, shared: Array | None) -> Array:
        """For each row of ``A_a^t``: what makes its shared part a whole walk, as long as one over all the samples."""
        share = 1.0 if shared is None else np.count_nonzero(shared) / self.n
        return np.broadcast_to(share**0.5 / self.reach(a, shared), self.n)

    def _couplings(self, a: int, b: int, shared: Array | None) -> list[Array]:
        """For (a, a), (b, b) and (a, b), M such that ``A_a^t[x] · A_b^t[y] = ψ_a(x)' M ψ_b(y)``."""
        both, weights = (
            [self.snapshots[a].vectors, self.snapshots[b].vectors],
            np.r_[self._weights[a], self._weights[b]],
        )
        whole, split = weights[:, None] * inner_products(both, both, self.runtime, shared) * weights, both[0].shape[1]
        return [whole[:split, :split], whole[split:, split:], whole[:split, split:]]

    def _row_products(self, a: int, b: int, shared: Array | None) -> Array:
        """For each sample, the squared norms of its rows in the two snapshots, and their product: (3, n)."""
        (own, other, mixed), out = self._couplings(a, b, shared), self.runtime.empty((3, self.n), np.float64)

        def fill(part: slice) -> None:
            x, y = (self.snapshots[which].vectors[part].astype(np.float64) for which in (a, b))
            out[:, part] = np.vecdot(x @ own, x), np.vecdot(y @ other, y), np.vecdot(x @ mixed, y)

        self.runtime.blocks(fill, self.n, max(TILE_SIDE, 2**17 // len(mixed)))
        return out

    def _whole_row_products(self, a: int, b: int, shared: Array | None) -> Array:
        products, first, second = self._row_products(a, b, shared), self._factors(a, shared), self._factors(b, shared)
        for product, factor in zip(products, (first * first, second * second, first * second), strict=True):
            product *= factor
        return products

    def change(self, a: int, b: int) -> Array:
        own, other, mixed = self._whole_row_products(a, b, self.shared(a, b))
        return root_of_gap(own + other, mixed)

    def _cross_products(self, a: int, rows: Array, b: int, cols: Array, shared: Array | None) -> tuple[Array, ...]:
        """The squared norms of these rows of ``A_a^t`` and of ``A_b^t``, and all their products."""
        own, other, mixed = self._couplings(a, b, shared)
        row_norms, col_norms, products = np.empty(len(rows)), np.empty(len(cols)), np.empty((len(rows), len(cols)))

        def fill(tile: tuple[slice, slice]) -> None:
            some, others = tile
            x, y = self.snapshots[a].vectors[rows[some]], self.snapshots[b].vectors[cols[others]]
            row_norms[some], col_norms[others] = np.vecdot(x @ own, x), np.vecdot(y @ other, y)
            products[tile] = x @ mixed @ y.T

        self.runtime.map(fill, tiles(len(rows), len(cols)))
        return row_norms, col_norms, products

    def between(self, a: int, rows: Array, b: int, cols: Array) -> Array:
        shared = self.shared(a, b)
        first, second = self._factors(a, shared)[rows, None], self._factors(b, shared)[cols]
        row_norms, col_norms, out = self._cross_products(a, rows, b, cols, shared)

        def finish(tile: tuple[slice, slice]) -> None:
            some, others = tile
            norms = row_norms[some, None] * first[some] ** 2 + col_norms[others] * second[others] ** 2
            out[tile] = root_of_gap(norms, out[tile] * first[some] * second[others])

        self.runtime.map(finish, tiles(len(rows), len(cols)))
        return out

    def global_products(self) -> tuple[Array, Array]:
        """For each pair of snapshots, ``‖A_a^t‖²`` and ``⟨A_a^t, A_b^t⟩`` on the samples that they share."""
        count = len(self.snapshots)
        norms, products = np.full((2, count, count), np.nan)
        if whole := [a for a in range(count) if self.snapshots[a].seen is None]:
            products[np.ix_(whole, whole)] = self._frobenius_products(whole)
            norms[np.ix_(whole, whole)] = np.diag(products)[whole, None]

        def compare(pair: tuple[int, int]) -> None:
            a, b = pair
            if (shared := self.shared(a, b)) is not None and shared.any():
                sums = self.n * self._whole_row_products(a, b, shared).mean(axis=1, where=shared)
                norms[a, b], norms[b, a], products[[a, b], [b, a]] = sums

        pairs = combinations_with_replacement(range(count), 2)
        if self.n <= BLOCK_ROWS:  # a pair is then one block, and would keep only one thread busy
            self.runtime.map(compare, pairs, "global distances")
        else:
            deque(map(compare, self.runtime.progress(list(pairs), "global distances")), 0)
        return norms, products

    def _frobenius_products(self, which: list[int]) -> Array:
        """``⟨A_a^t, A_b^t⟩ = Σ λ_ai^t λ_bj^t G_ij²`` for every pair of these snapshots."""
        size = max(1, TILE_COLUMNS // max(len(snapshot.values) for snapshot in self.snapshots))
        groups = [which[start : start + size] for start in range(0, len(which), size)]
        products = np.zeros((len(self.snapshots),) * 2)
        for pair in self.runtime.progress(list(combinations_with_replacement(groups, 2)), "global distances"):
            left, right = ([self.snapshots[a].vectors for a in group] for group in pair)
            sums = np.square(inner_products(left, right, self.runtime))
            for group in pair:  # sum over the eigenpairs of one side, then of the other
                weights = [self._weights[a] for a in group]
                starts = np.cumsum([0, *map(len, weights[:-1])])
                sums = np.add.reduceat(sums * np.concatenate(weights)[:, None], starts).T
            products[np.ix_(*pair)] = sums
        return (np.triu(products) + np.triu(products, 1).T)[np.ix_(which, which)]
