"""What the eigensolvers return."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.errors import ConvergenceError, Message, Parameter, increase, use
from sparse_ad.kernel.walk import as_block
from sparse_ad.operators import Operator


class Spectrum(NamedTuple):
    """Leading eigenpairs after the trivial one, in descending order."""

    values: Array
    vectors: Array  # (n, count), of unit norm
    residuals: Array  # ‖A u − λ u‖

    def head(self, count: int) -> "Spectrum":
        return Spectrum(self.values[:count], self.vectors[:, :count], self.residuals[:count])

    def take(self, columns: Array) -> "Spectrum":
        if np.array_equal(columns, np.arange(len(columns))):
            return self.head(len(columns))
        return Spectrum(self.values[columns], self.vectors.take(columns, axis=1), self.residuals[columns])


def measured(operator: Operator, vectors: Array) -> Spectrum:
    """The eigenvalues and residuals that go with unit ``vectors``, from a fresh product."""
    runtime, count = operator.runtime, vectors.shape[1]
    block = as_block(vectors, vectors.dtype, runtime)
    image = operator.product(block)(block, runtime.empty(block.shape, block.dtype))

    def losses(part: slice) -> Array:
        return np.einsum("ij,ij->j", block[part], block[part] - image[part])[:count]

    gaps = np.sum(runtime.blocks(losses, len(block), 8192), axis=0, dtype=np.float64)

    def errors(part: slice) -> Array:
        error = (block[part] - image[part])[:, :count] - gaps * vectors[part]
        return np.einsum("ij,ij->j", error, error)

    return Spectrum(1 - np.maximum(gaps, 0), vectors, np.sqrt(np.sum(runtime.blocks(errors, len(block), 8192), axis=0)))


def not_converged(solver: str, detail: str) -> ConvergenceError:
    return ConvergenceError(
        Message(
            f"the {solver} eigensolver did not converge ({detail}), as the leading eigenvalues are too close",
            remedies=[
                increase("n_neighbors"),
                increase("n_steps"),
                ["lower ", Parameter("n_components")],
                use("eigen_solver", "multilevel" if solver == "arpack" else "arpack"),
            ],
        )
    )
