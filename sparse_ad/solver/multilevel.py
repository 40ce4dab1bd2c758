"""LOBPCG on ``I − A``, started and preconditioned by the coarse level."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad._simd import LANES
from sparse_ad.operators import Operator
from sparse_ad.solver.coarse import CoarseLevel
from sparse_ad.solver.spectrum import Spectrum, measured, not_converged

GUARD = 2  # least number of extra vectors, so that a pair of eigenvalues is never cut in two
MAX_ITERATIONS = 500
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
        self.dtype = np.dtype(np.float32 if gap > FLOAT32_GAP and tolerance >= FLOAT32_TOLERANCE else np.float64)
        is_slow = len(self.coarse_gaps) == width and self.coarse_gaps[-1] < SHARPEN_GAP
        self.power = operator.sharp_power if is_slow else 1
        # The iterate X, the search direction W and the last move P; then I − A applied to each.
        self.state = self.runtime.empty((2, 3, n, width), self.dtype)
        self.unit_trivial = (operator.trivial / np.sqrt(n)).astype(self.dtype)
        self.block_rows = max(256, 2**15 // width)
        self.product = operator.product(self.state[0, 0], self.power)
        self.iterations, self.errors = 0, np.full(count, np.inf)
        self._start(modes, rng)

    def _start(self, modes: Array, rng: np.random.Generator) -> None:
        (x, w, _), (n, width), known = self.state[0], self.state.shape[2:], modes.shape[1]
        self.runtime.blocks(lambda part: self.state[:, :, part].fill(0), n, 16 * self.block_rows)
        if known < width:
            w[:, known:] = rng.standard_normal((n, width - known)) / np.sqrt(n)
        self.coarse.add_prolonged(np.pad(modes, ((0, 0), (0, width - known))), w)
        if known == width:  # one product smooths the steps between aggregates
            self.product(w, x)
            w[:] = x
            x.fill(0)
        self._advance()

    def _advance(self) -> None:
        """Move X to the best block in the span of X, W and P, and leave its residuals in W."""
        basis, images = self.state
        n, width = basis.shape[1:]
        self.product(basis[1], images[1])

        def side_by_side(blocks: Array, part: slice) -> Array:
            # Rows are copied whole, as opaque items, which is several times faster than by element.
            rows = blocks[:, part].view((np.void, width * self.dtype.itemsize))[..., 0]
            return np.ascontiguousarray(rows.T).view(self.dtype)

        def gram(part: slice) -> Array:
            np.subtract(basis[1, part], images[1, part], out=images[1, part])
            both = side_by_side(self.state.reshape(6, n, width), part)
            span = both[:, : 3 * width]
            return np.vstack([both.T @ span, self.unit_trivial[part] @ span])

        sums = np.sum(self.runtime.blocks(gram, n, self.block_rows), axis=0, dtype=np.float64)
        overlap = sums[-1]  # the trivial vector is projected out of the whole span
        self.gaps, mix = self._ritz(sums[: 3 * width] - np.outer(overlap, overlap), sums[3 * width : -1], sums)
        move = mix.copy()
        move[:width] = 0
        drift, drift_of_move = ((overlap @ matrix).astype(self.dtype) for matrix in (mix, move))
        mix, move, diagonal = (matrix.astype(self.dtype) for matrix in (mix, move, np.diag(self.gaps)))

        def update(part: slice) -> Array:
            for blocks in self.state:
                span = side_by_side(blocks, part)
                np.matmul(span, mix, out=blocks[0, part])
                np.matmul(span, move, out=blocks[2, part])
            trivial = self.unit_trivial[part, None]
            basis[0, part] -= trivial @ drift[None]
            basis[2, part] -= trivial @ drift_of_move[None]
            residuals = np.subtract(images[0, part], basis[0, part] @ diagonal, out=basis[1, part])
            return np.diag(residuals.T @ residuals)

        squares = np.sum(self.runtime.blocks(update, n, self.block_rows), axis=0, dtype=np.float64)
        self.residuals = np.sqrt(squares)
        energy = squares + self.coarse.precondition(basis[1], self._gain())
        # The residual in the preconditioner's norm, against the gap, estimates the angle still to go.
        self.errors = np.sqrt(energy / np.maximum(self.gaps, 1e-11))[: self.count] * (energy > 1e-19)[: self.count]
        self.iterations += 1

    def _ritz(self, gram: Array, stiffness: Array, sums: Array) -> tuple[Array, Array]:
        """Rayleigh–Ritz. Dependent directions are dropped, or a graph in pieces would break it down."""
        width, floor = len(gram) // 3, 100 * np.finfo(self.dtype).eps
        lengths = np.sqrt(np.diag(sums))
        scale = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        spread, directions = np.linalg.eigh(gram * np.outer(scale, scale))
        kept = spread > max(floor, 1e-11)
        whitening = scale[:, None] * directions[:, kept] / np.sqrt(spread[kept])
        gaps, rotation = np.linalg.eigh(whitening.T @ (stiffness + stiffness.T) @ whitening / 2)
        spare = max(0, width - len(gaps))
        self.rank = width - spare
        return np.pad(gaps[:width], (0, spare), "edge"), np.pad(whitening @ rotation[:, :width], ((0, 0), (0, spare)))

    def _gain(self) -> float:
        """How much stiffer the coarse level is than the operator, on the modes that both hold."""
        gaps = self.gaps[: len(self.coarse_gaps)]
        usable = (self.coarse_gaps > 1e-10) & (gaps > 0)
        return float(np.clip(np.median(self.coarse_gaps[usable] / gaps[usable]), 0.01, 100)) if usable.any() else 1.0

    def converge(self, tolerance: float, patience: int = MAX_ITERATIONS) -> bool:
        """Iterate until the estimated angle of each wanted vector is below ``tolerance``."""
        for _ in range(patience):
            # A vector whose eigenvalue lies close to those outside the block needs a smaller residual.
            separation = np.clip(1 - self.gaps[: self.count] / max(self.gaps[-1], 1e-300), 0.05, 1)
            if self.rank >= self.count and (self.errors <= np.maximum(tolerance * separation, 3e-8)).all():
                return True
            if self.rank < min(self.state.shape[3], self.state.shape[2] - 1):
                self._refill()
            self._advance()
        return False

    def _refill(self) -> None:
        spare = self.state[0, 1, :, self.rank :]
        spare[:] = np.random.default_rng(self.iterations).standard_normal(spare.shape)

    def estimate(self) -> Spectrum:
        """The current iterate, guard vectors included. It is overwritten by further iterations."""
        values = 1 - np.maximum(self.gaps, 0)
        return Spectrum(np.sign(values) * np.abs(values) ** (1 / self.power), self.state[0, 0], self.residuals)

    def finish(self, tolerance: float) -> Spectrum:
        if not self.converge(tolerance) and not (self.errors <= max(tolerance, 1e-4)).all():
            residuals = np.array2string(self.residuals[: self.count], precision=1, threshold=8)
            raise not_converged("multilevel", f"residuals {residuals} remain after {self.iterations} iterations")
        vectors = self.runtime.empty((self.state.shape[2], self.count), self.dtype)
        vectors[:] = self.state[0, 0, :, : self.count]
        del self.state, self.product
        if self.power > 1:
            return measured(self.operator, vectors)
        return Spectrum(1 - np.maximum(self.gaps, 0), vectors, self.residuals).head(self.count)
