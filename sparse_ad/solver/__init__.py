"""Leading eigenpairs of an operator."""

import numpy as np

from sparse_ad.operators import Operator
from sparse_ad.solver.coarse import CoarseLevel
from sparse_ad.solver.multilevel import MultilevelSolver
from sparse_ad.solver.spectrum import Spectrum

__all__ = ["Spectrum", "default_tolerance", "solve"]


def default_tolerance(n: int) -> float:
    """The angle to which eigenvectors are found: near rounding while that is free, else far below sampling noise."""
    return 1e-7 if n <= 2500 else 5e-3


def solve(operator: Operator, count: int, seed: int = 0, tolerance: float | None = None) -> Spectrum:
    """The ``count`` leading eigenpairs after the trivial one, by the multilevel solver."""
    runtime, coarse = operator.runtime, CoarseLevel(operator)
    tolerance = tolerance or default_tolerance(len(coarse.order))
    banded = operator.over([walk.take(coarse.order, runtime) for walk in operator.walks])
    spectrum = MultilevelSolver(banded, coarse, count, tolerance, seed).finish(tolerance)
    vectors = np.empty_like(spectrum.vectors)
    vectors[coarse.order] = spectrum.vectors
    return spectrum._replace(vectors=vectors)
