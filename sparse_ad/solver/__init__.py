"""Leading eigenpairs of an operator."""

import numpy as np

from sparse_ad.operators import ChainOperator, Operator, PairsOperator
from sparse_ad.solver.arpack import ArpackSolver, solve_arpack
from sparse_ad.solver.chain import ChainSolver
from sparse_ad.solver.coarse import CoarseLevel
from sparse_ad.solver.multilevel import MultilevelSolver
from sparse_ad.solver.pairs import solve_pairs
from sparse_ad.solver.spectrum import Spectrum

__all__ = ["Spectrum", "default_tolerance", "solve", "start_solver"]


def default_tolerance(n: int) -> float:
    """The angle to which eigenvectors are found: near rounding while that is free, else far below sampling noise."""
    return 1e-7 if n <= 2500 else 1e-2


def start_solver(
    operator: Operator, coarse: CoarseLevel, count: int, tolerance: float, seed: int, method: str
) -> MultilevelSolver | ArpackSolver | ChainSolver:
    """A solver that can give a rough answer first. The samples must be in ``coarse.order``."""

    def usual() -> MultilevelSolver | ArpackSolver:
        if method == "arpack":
            return ArpackSolver(operator, count, seed)
        return MultilevelSolver(operator, coarse, count, tolerance, seed)

    return ChainSolver(usual, operator, seed) if isinstance(operator, ChainOperator) else usual()


def solve(
    operator: Operator, count: int, seed: int = 0, tolerance: float | None = None, method: str = "auto"
) -> Spectrum:
    """The ``count`` leading eigenpairs after the trivial one. ``method`` is a value of ``eigen_solver``."""
    tolerance = tolerance or default_tolerance(operator.walks[0].n)
    if isinstance(operator, PairsOperator):
        return solve_pairs(operator, count, tolerance, lambda pair, angle: solve(pair, count, seed, angle, method))
    if method == "arpack" and not isinstance(operator, ChainOperator):
        return solve_arpack(operator, count, tolerance, seed)
    coarse = CoarseLevel(operator)
    banded = operator.over([walk.take(coarse.order, operator.runtime) for walk in operator.walks])
    spectrum = start_solver(banded, coarse, count, tolerance, seed, method).finish(tolerance)
    vectors = np.empty_like(spectrum.vectors)
    vectors[coarse.order] = spectrum.vectors
    return spectrum._replace(vectors=vectors)
