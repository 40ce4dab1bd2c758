"""Eigenpairs of one long product of walks, to a relative accuracy however small they are."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array
from scipy.linalg import lapack, solve_triangular

from sparse_ad.kernel.walk import as_block
from sparse_ad.operators import ChainOperator
from sparse_ad.operators.products import DECAYED
from sparse_ad.operators.sweeps import FAINTEST, orthonormalise
from sparse_ad.runtime.simd import LANES
from sparse_ad.solver.arpack import ArpackSolver
from sparse_ad.solver.multilevel import MultilevelSolver
from sparse_ad.solver.spectrum import Spectrum, not_converged

GUARD = 4  # least number of extra vectors
MAX_SWEEPS = 500
ROUGH_TOLERANCE, ROUGH_ITERATIONS = 0.1, 12  # enough to see whether the eigenvalues have decayed
ROUNDING = 1e-13
# So that the fourth power of a coordinate is still a number: the first eigenvalue's floor, and any other's.
LEAST_FIRST, LEAST = 1e-100, 1e-140


def _graded_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """U, s and V of a matrix whose rows differ vastly in size. Jacobi's method finds even the least s accurately."""
    values, right, left, work, _, _ = lapack.dgejsv(matrix.T, joba=0, jobr=0, jobt=0, jobp=0)
    return left, values * work[0] / work[1], right


class SweepSolver:
    """Orthogonal iteration with momentum, which converges as a Chebyshev filter on the unwanted eigenvalues does."""

    def __init__(self, operator: ChainOperator, start: Array, count: int, seed: int) -> None:
        self.operator, self.runtime, n = operator, operator.runtime, len(start)
        width = min(n - 1, -(-(count + GUARD) // LANES) * LANES)
        self.count, self.errors = count, np.full(width, np.inf)
        self.basis, self.before, self.vectors = (self.runtime.empty((n, width), np.float64) for _ in range(3))
        np.random.default_rng(seed).standard_normal(out=self.basis)
        self.basis *= 1e-3 / np.sqrt(n)  # the start may be degenerate
        self.basis[:, : start.shape[1]] += start[:, :width]
        self.before.fill(0)
        orthonormalise(self.basis, self.runtime)

    def _advance(self) -> None:
        out = self.operator.sweep_out(self.basis)
        norm = np.linalg.cholesky(out.basis.T @ (out.basis * self.operator.weights[:, None])).T
        left, sizes, right = _graded_svd(norm @ out.triangle)
        back = self.operator.sweep_back(out.basis @ solve_triangular(norm, left))
        np.matmul(self.basis, right, out=self.vectors)
        # Q vectors = image @ growth, in units of the last eigenvalue.
        image, sizes = back.basis, np.maximum(sizes, FAINTEST**2)
        growth = back.triangle * sizes
        growth /= np.abs(growth[-1, -1])
        self.log_values = 2 * (np.log(sizes) + out.log_scale)
        self.angles = np.linalg.norm(image - self.vectors @ (self.vectors.T @ image), axis=0)
        noise = np.where(sizes < 1e3 * FAINTEST * sizes[0], 1, ROUNDING / np.minimum(out.survival, back.survival))
        self.errors = np.where(self.angles < noise, 0, self.angles / np.maximum(1 - (sizes[-1] / sizes) ** 2, 0.01))
        shrink = solve_triangular(growth, np.eye(len(growth)))
        image -= (self.vectors / 2 + self.before @ (right / 16)) @ shrink
        factor = orthonormalise(image, self.runtime)
        self.basis[:] = image
        np.matmul(self.vectors, shrink @ np.linalg.pinv(factor), out=self.before)

    def converge(self, tolerance: float, patience: int) -> bool:
        for _ in range(patience):
            if self.errors[: self.count].max() <= tolerance:
                return True
            self._advance()
        return False

    def estimate(self) -> Spectrum:
        values = np.clip(np.exp(self.log_values + max(0, np.log(LEAST_FIRST) - self.log_values[0])), LEAST, 1)
        return Spectrum(values, self.vectors, values * self.angles)

    def finish(self, tolerance: float) -> Spectrum:
        if not self.converge(tolerance, MAX_SWEEPS) and self.errors[: self.count].max() > max(tolerance, 1e-4):
            raise not_converged("multilevel", f"errors of {self.errors[: self.count].max():.0e} remain")
        values, vectors, residuals = self.estimate().head(self.count)
        return Spectrum(values, np.ascontiguousarray(vectors), residuals)


class ChainSolver:
    """The usual solver while the wanted eigenvalues are near 1, where it is far quicker, and else sweeps."""

    def __init__(
        self, usual: Callable[[], MultilevelSolver | ArpackSolver], operator: ChainOperator, seed: int
    ) -> None:
        self.solver: MultilevelSolver | ArpackSolver | SweepSolver = usual()  # held here alone, so that it can be freed
        self.operator, self.seed, self.count = operator, seed, self.solver.count
        self.converge(ROUGH_TOLERANCE, ROUGH_ITERATIONS)

    def converge(self, tolerance: float, patience: int) -> None:
        self.solver.converge(tolerance, patience)
        if not isinstance(self.solver, SweepSolver) and self.solver.estimate().values[self.count - 1] < DECAYED:
            self._sweep_from_here(tolerance, patience)

    def _sweep_from_here(self, tolerance: float, patience: int) -> None:
        start = self.solver.estimate().vectors
        del self.solver  # its blocks are large
        self.solver = SweepSolver(self.operator, start, self.count, self.seed)
        self.solver.converge(tolerance, patience)

    def suggest(self, vectors: Array, rows: Array) -> None:
        if not isinstance(self.solver, SweepSolver):
            self.solver.suggest(vectors, rows)

    def widen(self, count: int, tolerance: float, patience: int) -> bool:
        self.count = count
        if isinstance(self.solver, SweepSolver):
            self._sweep_from_here(tolerance, patience)
        elif not self.solver.widen(count, tolerance, patience):
            return False
        self.converge(tolerance, patience)
        return True

    def estimate(self) -> Spectrum:
        """The current iterate, as wide as a block."""
        values, vectors, residuals = self.solver.estimate()
        if padding := -len(values) % LANES:
            vectors = as_block(vectors, vectors.dtype, self.operator.runtime)
        return Spectrum(np.pad(values, (0, padding)), vectors, np.pad(residuals, (0, padding)))

    def finish(self, tolerance: float) -> Spectrum:
        return self.solver.finish(tolerance)
