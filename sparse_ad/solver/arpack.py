"""Lanczos iteration through ARPACK."""

import numpy as np
from numpy import ndarray as Array
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from sparse_ad.kernel.walk import as_block
from sparse_ad.operators import Operator
from sparse_ad.solver.spectrum import Spectrum, measured, not_converged

MAX_PRODUCTS = 20_000  # for each run


def solve_arpack(operator: Operator, count: int, tolerance: float, seed: int) -> Spectrum:
    n, rng = len(operator.trivial), np.random.default_rng(seed)
    product = operator.product(np.empty((n, 1)))

    def leading(wanted: int, known: Array, accuracy: float) -> tuple[Array, Array]:
        """The leading eigenpairs outside the span of ``known``."""

        def apply(x: Array) -> Array:
            # Adding 2x keeps the spectrum positive, and so above the deflated directions.
            x = np.ascontiguousarray(x).reshape(n, 1)
            image = product(x, np.empty((n, 1))) + 2 * x
            return image - known @ (known.T @ image)

        width = min(n, max(2 * wanted + 1, 32))
        try:
            values, vectors = eigsh(
                LinearOperator((n, n), apply, dtype=np.float64),
                wanted,
                which="LA",
                v0=rng.standard_normal(n),
                ncv=width,
                maxiter=MAX_PRODUCTS // (width - wanted),
                tol=accuracy / 3,
                rng=rng,
            )
        except ArpackNoConvergence as error:
            detail = f"{wanted - len(error.eigenvalues)} residuals exceed {accuracy:.0e} after {MAX_PRODUCTS} products"
            raise not_converged("arpack", detail) from error
        return values - 2, vectors

    trivial = operator.trivial[:, None] / np.sqrt(n)
    accuracy = min(1e-7, tolerance / 100)
    values, vectors = leading(count, trivial, accuracy)
    if (needed := max(tolerance * (1 - values.min()), 1e-14)) < accuracy:  # judged against the gap
        values, vectors = leading(count, trivial, accuracy := needed)
    # One start vector reaches one vector of each eigenspace: look again until nothing was passed over.
    for _ in range(count if count < n - 1 else 0):
        (value,), vector = leading(1, np.c_[trivial, vectors], accuracy)
        if value <= values.min() + 2 * accuracy:
            break
        vectors[:, values.argmin()], values[values.argmin()] = vector[:, 0], value
    return measured(operator, vectors[:, np.argsort(-values, kind="stable")])


class ArpackSolver:
    """ARPACK with the methods of ``MultilevelSolver``. It cannot resume, so each call starts afresh."""

    def __init__(self, operator: Operator, count: int, seed: int) -> None:
        self.operator, self.count, self.seed = operator, count, seed

    def converge(self, tolerance: float, patience: int) -> None:
        count = min(self.count + 2, len(self.operator.trivial) - 1)
        values, vectors, residuals = solve_arpack(self.operator, count, tolerance, self.seed)
        block = as_block(vectors, np.float64, self.operator.runtime)
        padding = (0, block.shape[1] - count)
        self._estimate = Spectrum(np.pad(values, padding), block, np.pad(residuals, padding))

    def suggest(self, vectors: Array, rows: Array) -> None:
        """Lanczos has no use for a block of vectors."""

    def widen(self, count: int, tolerance: float, patience: int) -> bool:
        self.count = count
        self.converge(tolerance, patience)
        return True

    def estimate(self) -> Spectrum:
        """The result of ``converge``, padded with zeros to the width of a block."""
        return self._estimate

    def finish(self, tolerance: float) -> Spectrum:
        return solve_arpack(self.operator, self.count, tolerance, self.seed)
