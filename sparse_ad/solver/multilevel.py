"""LOBPCG on ``I − A``, started and preconditioned by the coarse level."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.operators import Operator
from sparse_ad.runtime.simd import LANES
from sparse_ad.solver.blocks import combine, symmetric_products
from sparse_ad.solver.coarse import CoarseLevel
from sparse_ad.solver.ritz import fresh_directions, ritz_step
from sparse_ad.solver.spectrum import Spectrum, measured, not_converged

GUARD = 2  # least number of extra vectors, so that a pair of eigenvalues is never cut in two
MAX_ITERATIONS = 500
SAFE_INDEPENDENCE = 3e-3  # once a basis was nearer than this to dependent, W is orthogonalised
ROUNDING = 1e-16  # of an eigenvalue, whose error the energy of its residual estimates
DAMPING = 0.35  # a full coarse correction would bring large steps between aggregates
STALL, HEADWAY = 10, 0.1  # unless so many iterations cut the error to this share, the aggregates are checked
FLOAT32_GAP = 2e-6  # below this coarse gap, float32 rounding would swamp the residuals
FLOAT32_TOLERANCE = 1e-4
SHARPEN_GAP = 0.2


class MultilevelSolver:
    """Iterates towards the ``count`` leading eigenpairs. ``converge`` can be called again, more strictly.

    SciPy's ``lobpcg`` is not used: it judges residuals without the gap, cannot resume, and holds
    several times the memory.
    """

    def __init__(self, operator: Operator, coarse: CoarseLevel, count: int, tolerance: float, seed: int) -> None:
        self.operator, self.coarse, self.count, self.runtime = operator, coarse, count, operator.runtime
        n, width = len(operator.trivial), -(-(count + GUARD) // LANES) * LANES
        rng = np.random.default_rng(seed)
        self.coarse_gaps, modes = coarse.slow_modes(width, rng)
        gap = self.coarse_gaps[0] if len(self.coarse_gaps) else 1.0
        self.dtype: Any = np.dtype(np.float32 if gap > FLOAT32_GAP and tolerance >= FLOAT32_TOLERANCE else np.float64)
        is_slow = len(self.coarse_gaps) == width and self.coarse_gaps[-1] < SHARPEN_GAP
        self.power = operator.sharp_power if is_slow else 1
        # The iterate X, the search direction W and the last move P; then I − A applied to each.
        self.basis, self.images = ([self.runtime.empty((n, width), self.dtype) for _ in range(3)] for _ in range(2))
        self.n, self.width = n, width
        self.unit_trivial = (operator.trivial / np.sqrt(n)).astype(self.dtype)
        self.block_rows = max(256, 2**17 // width)
        self.product = operator.product(self.basis[0], self.power)
        self.iterations, self.errors = 0, np.full(count, np.inf)
        self.independence = 1.0
        self._start(modes, rng)
        self.checked_error = self.errors.max()

    def _start(self, modes: Array, rng: np.random.Generator) -> None:
        (x, w, _), n, width, known = self.basis, self.n, self.width, modes.shape[1]
        self.runtime.map(lambda block: block.fill(0), self.basis + self.images)
        if known < width:
            w[:, known:] = rng.standard_normal((n, width - known)) / np.sqrt(n)
        self.coarse.add_prolonged(np.pad(modes, ((0, 0), (0, width - known))), w)
        if known == width:  # one product smooths the steps between aggregates
            self.product(w, x)
            w[:] = x
            x.fill(0)
        self._advance()

    def _summed(self, function: Callable[[slice], Array]) -> Any:
        return np.sum(self.runtime.blocks(function, self.n, self.block_rows), axis=0, dtype=np.float64)

    def _gram(self, part: slice) -> Array:
        """The basis's products with itself, and in a last row those with the trivial vector."""
        overlap = np.concatenate([self.unit_trivial[part] @ block[part] for block in self.basis])
        return np.vstack([symmetric_products(self.basis, self.basis, part), overlap])

    def _orthogonalise_search(self) -> None:
        sums, search = self._summed(self._gram), self.basis[1]
        fresh = np.tile(fresh_directions(sums[:-1], sums[-1], 10 * np.finfo(self.dtype).eps), 2)
        matrix = np.vstack([fresh, -sums[-1] @ fresh])
        self.runtime.blocks(
            lambda part: combine(self.basis, self.unit_trivial, matrix, (search, search), part), self.n, self.block_rows
        )

    def _advance(self) -> None:
        """Move X to the best block in the span of X, W and P, and leave its preconditioned residuals in W."""
        basis, images, width = self.basis, self.images, self.width
        if self.independence < SAFE_INDEPENDENCE:  # else rounding in the images would grow with every step
            self._orthogonalise_search()
        self.product(basis[1], images[1])

        def products(part: slice) -> Array:
            np.subtract(basis[1][part], images[1][part], out=images[1][part])
            return np.vstack([symmetric_products(basis, images, part), self._gram(part)])

        stiffness, gram, (overlap,) = np.split(self._summed(products), [3 * width, 6 * width])
        step = ritz_step(gram, overlap, stiffness, np.finfo(self.dtype).eps ** 0.5)
        self.gaps, self.rank, self.independence = step.gaps, step.rank, min(self.independence, step.independence)
        both, diagonal = np.c_[step.iterate, step.move], np.diag(self.gaps).astype(self.dtype)
        # The last row takes out the trivial part, of which the images have none.
        matrices = np.vstack([both, -overlap @ both]), np.vstack([both, np.zeros(2 * width)])

        def update(part: slice) -> Array:
            for blocks, matrix in zip((basis, images), matrices, strict=True):
                combine(blocks, self.unit_trivial, matrix, (blocks[0], blocks[2]), part)
            np.subtract(images[0][part], basis[0][part] @ diagonal, out=basis[1][part])
            return np.diag(symmetric_products([basis[1]], [basis[1]], part))

        squares = self._summed(update)
        self.residuals = np.sqrt(squares)
        energy = squares + self.coarse.precondition(basis[1], self._gain())
        # The residual in the preconditioner's norm, against the gap, estimates the angle still to go.
        yardsticks = np.maximum(self.gaps, max(0.01 * self.gaps[-1], 1e-11))
        is_settled = (energy < ROUNDING) | (self.gaps < 1e3 * ROUNDING)  # no gap is below zero
        self.errors = np.where(is_settled, 0, np.sqrt(energy / yardsticks))[: self.count]
        self.iterations += 1

    def _gain(self) -> float:
        """The coarse correction's weight, from how much stiffer that level is on the modes that both hold."""
        gaps = self.gaps[: len(self.coarse_gaps)]
        usable = (self.coarse_gaps > 1e-10) & (gaps > 0)
        stiffness = np.median(self.coarse_gaps[usable] / gaps[usable]) if usable.any() else 1.0
        return DAMPING * float(np.clip(stiffness, 0.01, 100))

    def converge(self, tolerance: float, patience: int) -> bool:
        """Iterate until the estimated angle of each wanted vector is below ``tolerance``."""
        for _ in range(patience):
            # A vector whose eigenvalue lies close to those outside the block needs a smaller residual.
            separation = np.clip(1 - self.gaps[: self.count] / max(self.gaps[-1], 1e-300), 0.2, 1)
            if self.rank >= self.count and (self.errors <= np.maximum(tolerance * separation, 3e-8)).all():
                return True
            if self.rank < min(self.width, self.n - 1):
                self._refill()
            if self._has_stalled() and self.coarse.split_straddlers(self.operator, self.basis[0]):
                self.coarse_gaps = self.coarse.slow_modes(self.width, np.random.default_rng(0))[0]
            self._advance()
        return False

    def _has_stalled(self) -> bool:
        if self.iterations % STALL:
            return False
        before, self.checked_error = self.checked_error, self.errors.max()
        return self.checked_error > HEADWAY * before

    def suggest(self, vectors: Array, rows: Array) -> None:
        """Take a step towards ``vectors[rows]``, which solved a problem much like this one."""
        search, width = self.basis[1], min(self.width, vectors.shape[1])

        def fill(part: slice) -> None:
            search[part, :width] = vectors[rows[part], :width]

        self.runtime.blocks(fill, self.n, self.block_rows)
        self._orthogonalise_search()
        self._advance()

    def widen(self, count: int, tolerance: float, patience: int) -> bool:
        """Converge more vectors, if the block has room for them."""
        if count + GUARD > self.width:
            return False
        self.count = count
        self._advance()
        self.converge(tolerance, patience)
        return True

    def _refill(self) -> None:
        spare = self.basis[1][:, self.rank :]
        spare[:] = np.random.default_rng(self.iterations).standard_normal(spare.shape)

    def estimate(self) -> Spectrum:
        """The current iterate, guard vectors included. It is overwritten by further iterations."""
        values = 1 - np.maximum(self.gaps, 0)
        return Spectrum(np.sign(values) * np.abs(values) ** (1 / self.power), self.basis[0], self.residuals)

    def finish(self, tolerance: float) -> Spectrum:
        if not self.converge(tolerance, MAX_ITERATIONS) and not (self.errors <= max(tolerance, 1e-4)).all():
            residuals = np.array2string(self.residuals[: self.count], precision=1, threshold=8)
            raise not_converged("multilevel", f"residuals {residuals} remain after {self.iterations} iterations")
        vectors = self.runtime.empty((self.n, self.count), self.dtype)
        vectors[:] = self.basis[0][:, : self.count]
        del self.basis, self.images, self.product
        if self.power > 1:
            return measured(self.operator, vectors)
        return Spectrum(1 - np.maximum(self.gaps, 0), vectors, self.residuals).head(self.count)
