"""The same distances at times too short for the eigenpairs, by running the walks."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy import ndarray as Array
from scipy import fft

from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.estimators.changing.spectral import BLOCK_ROWS, SpectralDistances, inner_products, powers, root_of_gap
from sparse_ad.kernel.walk import as_block
from sparse_ad.operators import DiffusionOperator
from sparse_ad.runtime import Runtime

EXACT_SAMPLES = 2500  # up to here every sample has a probe of its own
PROBES = 512  # a distance then has a relative error of at most about (2 PROBES)^-1/2
WIDTH = 16  # columns that walk together
EXACT_VALUES = 2**24  # ``between`` is exact while its rows of A^t hold no more


class PropagatedDistances(SpectralDistances):
    """Rows of ``A^t`` are compared through ``A^t Ω``, where Ω deals the samples, with random signs, into probes."""

    def __init__(self, snapshots: list[Snapshot], t: float, seed: int, runtime: Runtime) -> None:
        super().__init__(snapshots, t, runtime)
        self.seed, self.n = seed, len(snapshots[0].vectors)

    @cached_property
    def _series(self) -> Array:
        """``λ^t`` in Chebyshev polynomials, of which about ``6 √t`` matter."""
        size = int(8 * self.t**0.5) + 128
        series = fft.dct(powers(np.cos(np.pi * (np.arange(size) + 0.5) / size), self.t)) / size
        series[0] /= 2
        return np.polynomial.chebyshev.chebtrim(series, 1e-9)

    def diffuse(self, a: int, block: Array) -> Array:
        snapshot, runtime = self.snapshots[a], self.runtime
        if snapshot.walk is None or snapshot.to_all_rows is None:
            return super().diffuse(a, block)
        to_all_rows = snapshot.to_all_rows.astype(block.dtype)
        previous, series = as_block(to_all_rows.T @ block, block.dtype.type, runtime), self._series.astype(block.dtype)
        product = DiffusionOperator([snapshot.walk], runtime).product(previous)
        current, spare, total = (runtime.empty(previous.shape, previous.dtype) for _ in range(3))
        np.multiply(previous, series[0], out=total)
        total += series[1] * product(previous, current)
        for coefficient in series[2:]:
            product(current, spare)

            def advance(part: slice, older: Array = previous, coefficient: float = coefficient) -> None:
                older[part] = 2 * spare[part] - older[part]
                total[part] += coefficient * older[part]

            runtime.blocks(advance, len(total), 2 * BLOCK_ROWS)
            previous, current = current, previous
        out = runtime.empty(block.shape, block.dtype)
        out[:] = to_all_rows @ total[:, : block.shape[1]]
        return out

    def _sketches(self, which: list[int]) -> Iterator[list[Array]]:
        """``A^t Ω`` of these snapshots, a few columns at a time."""
        count, dtype = (self.n, np.float64) if self.n <= EXACT_SAMPLES else (PROBES, np.float32)
        rng = np.random.default_rng(self.seed)
        probes, signs = rng.permutation(self.n) % count, rng.choice([-1, 1], self.n)
        for start in self.runtime.progress(range(0, count, WIDTH), "probes"):
            block = self.runtime.empty((self.n, WIDTH), dtype)
            block.fill(0)
            members = np.flatnonzero((start <= probes) & (probes < start + WIDTH))
            block[members, probes[members] - start] = signs[members]
            yield [self.diffuse(a, block) for a in which]

    def change(self, a: int, b: int) -> Array:
        squares = self.runtime.empty(self.n, np.float64)
        squares.fill(0)
        for x, y in self._sketches([a, b]):
            x -= y
            squares += np.vecdot(x, x)
        return np.sqrt(squares, out=squares)

    def _rows(self, a: int, rows: Array) -> Array:
        out = self.runtime.empty((len(rows), self.n), np.float64)
        for start in range(0, len(rows), WIDTH):
            some = rows[start : start + WIDTH]
            units = np.zeros((self.n, len(some)))
            units[some, np.arange(len(some))] = 1
            out[start : start + WIDTH] = self.diffuse(a, units).T
        return out

    def between(self, a: int, rows: Array, b: int, cols: Array) -> Array:
        pairs: Iterator[tuple[Array, Array]]
        if min(len(rows), len(cols)) > 0 and self.n * (len(rows) + len(cols)) <= EXACT_VALUES:  # few enough to be exact
            pairs = iter([(self._rows(a, rows), self._rows(b, cols))])
        else:
            pairs = ((x[rows].astype(np.float64), y[cols].astype(np.float64)) for x, y in self._sketches([a, b]))
        row_norms, col_norms, products = np.zeros(len(rows)), np.zeros(len(cols)), np.zeros((len(rows), len(cols)))
        for x, y in pairs:
            row_norms, col_norms = row_norms + np.vecdot(x, x), col_norms + np.vecdot(y, y)
            products += x @ y.T
        return root_of_gap(row_norms[:, None] + col_norms, products)

    def frobenius_products(self) -> Array:
        columns = (
            [x.reshape(-1, 1) for x in sketches] for sketches in self._sketches(list(range(len(self.snapshots))))
        )
        products = np.asarray(sum(inner_products(side, side, self.runtime) for side in columns))
        return (products + products.T) / 2
