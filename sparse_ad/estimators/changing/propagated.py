"""The same distances at times too short for the eigenpairs, by running the walks."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy import ndarray as Array
from scipy import fft, sparse

from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.estimators.changing.spectral import BLOCK_ROWS, SpectralDistances, inner_products, powers, tiles
from sparse_ad.kernel.walk import as_block
from sparse_ad.operators import DiffusionOperator
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.simd import LANES

EXACT_SAMPLES = 2500  # up to here every sample has a probe of its own
PROBES = 512  # a distance then has a relative error of at most about (2 PROBES)^-1/2
WIDTH = 16  # columns that walk together
EXACT_VALUES = 2**24  # ``between`` is exact while its rows of A^t hold no more


@lru_cache
def _chebyshev_series(t: float) -> Array:
    """``λ^t`` in Chebyshev polynomials, of which about ``6 √t`` matter."""
    size = int(8 * t**0.5) + 128
    series = fft.dct(powers(np.cos(np.pi * (np.arange(size) + 0.5) / size), t)) / size
    series[0] /= 2
    return np.polynomial.chebyshev.chebtrim(series, 1e-9)


def _times(matrix: sparse.csr_array, block: Array, runtime: Runtime) -> Array:
    """``matrix @ block``, in the runtime's memory."""
    out = runtime.empty((matrix.shape[0], block.shape[1]), block.dtype)
    runtime.blocks(lambda part: np.copyto(out[part], matrix[part] @ block), len(out), 8 * BLOCK_ROWS)
    return out


class PropagatedDistances(SpectralDistances):
    """Rows of ``A^t`` are compared through ``A^t Ω``, where Ω deals the samples, with random signs, into probes."""

    def __init__(self, snapshots: list[Snapshot], times: Sequence[float], seed: int, runtime: Runtime) -> None:
        super().__init__(snapshots, times, runtime)
        self.seed = seed

    def diffuse(self, a: int, block: Array) -> Array:
        snapshot, runtime = self.snapshots[a], self.runtime
        if snapshot.walk is None or snapshot.to_all_rows is None:
            return super().diffuse(a, block)
        to_all_rows = snapshot.to_all_rows.astype(block.dtype)
        previous = as_block(_times(to_all_rows.T.tocsr(), block, runtime), block.dtype.type, runtime)
        series = _chebyshev_series(self.times[a]).astype(block.dtype)
        product = DiffusionOperator([snapshot.walk], runtime).product(previous)
        current, spare, total = (runtime.empty(previous.shape, previous.dtype) for _ in range(3))
        np.multiply(previous, series[0], out=total)
        total += np.multiply(product(previous, current), series[1], out=spare)
        for coefficient in series[2:]:
            product(current, spare)

            def advance(part: slice, older: Array = previous, coefficient: float = coefficient) -> None:
                older[part] = 2 * spare[part] - older[part]
                total[part] += coefficient * older[part]

            runtime.blocks(advance, len(total), 2 * BLOCK_ROWS)
            previous, current = current, previous
        return _times(to_all_rows, total, runtime)[:, : block.shape[1]]

    def _sketches(self, which: list[int], shared: Array | None) -> Iterator[list[Array]]:
        """``A^t Ω`` of these snapshots, a few columns at a time."""
        count, dtype = (self.n, np.float64) if self.n <= EXACT_SAMPLES else (PROBES, np.float32)
        rng = np.random.default_rng(self.seed)
        probes, signs = rng.permutation(self.n) % count, rng.choice([-1, 1], self.n)
        signs *= 1 if shared is None else shared
        for start in self.runtime.progress(range(0, count, WIDTH), "probes"):
            block = self.runtime.empty((self.n, WIDTH), dtype)
            block.fill(0)
            members = np.flatnonzero((start <= probes) & (probes < start + WIDTH))
            block[members, probes[members] - start] = signs[members]
            yield [self.diffuse(a, block) for a in which]

    def _row_products(self, a: int, b: int, shared: Array | None) -> Array:
        out = self.runtime.empty((3, self.n), np.float64)
        out.fill(0)
        for x, y in self._sketches([a, b], shared):
            for total, pair in zip(out, ((x, x), (y, y), (x, y)), strict=True):
                total += np.einsum("ij,ij->i", *pair, dtype=np.float64)
        return out

    def _rows(self, a: int, rows: Array, shared: Array | None) -> Array:
        out = self.runtime.empty((len(rows), self.n), np.float64)
        for start in range(0, len(rows), LANES):
            some = rows[start : start + LANES]
            units = self.runtime.empty((self.n, len(some)), np.float64)
            units.fill(0)
            units[some, np.arange(len(some))] = 1
            np.multiply(self.diffuse(a, units).T, 1 if shared is None else shared, out=out[start : start + LANES])
        return out

    def _cross_products(self, a: int, rows: Array, b: int, cols: Array, shared: Array | None) -> tuple[Array, ...]:
        row_norms, col_norms, products = np.zeros(len(rows)), np.zeros(len(cols)), np.zeros((len(rows), len(cols)))
        if self.n * (len(rows) + len(cols)) <= EXACT_VALUES:
            x, y = self._rows(a, rows, shared), self._rows(b, cols, shared)
            return np.vecdot(x, x), np.vecdot(y, y), np.matmul(x, y.T, out=products)
        for x, y in self._sketches([a, b], shared):
            row_norms += np.einsum("ij,ij->i", x, x, dtype=np.float64)[rows]
            col_norms += np.einsum("ij,ij->i", y, y, dtype=np.float64)[cols]
            for some, others in tiles(len(rows), len(cols)):
                products[some, others] += x[rows[some]].astype(np.float64) @ y[cols[others]].T
        return row_norms, col_norms, products

    def _frobenius_products(self, which: list[int]) -> Array:
        columns = ([x.reshape(-1, 1) for x in sketches] for sketches in self._sketches(which, None))
        return np.asarray(sum(inner_products(side, side, self.runtime) for side in columns))
