"""What any two views share, from each pair's own eigenvectors.

Summing the pairs' operators does not work at scale: chance overlaps of order 1/√n between different
pairs' eigenvectors outgrow gaps of order 1/n, and mix each variable with the harmonics of the others.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from sparse_ad.operators import AlternatingOperator, Operator, PairsOperator, rounds_for, views_in_turn
from sparse_ad.solver.spectrum import Spectrum

ROUGH_TOLERANCE = 0.1  # enough to tell a pair that shares nothing
NEW_SHARE = 0.5  # of a vector's square that must lie outside those already taken


def _slowest_distinct(spectra: list[Spectrum], count: int) -> tuple[Spectrum, set[int]]:
    """The leading vectors of all pairs, without repeats, and the pairs that they come from."""
    values, residuals = (np.concatenate([spectrum[part] for spectrum in spectra]) for part in (0, 2))
    basis, taken = np.zeros((count, len(spectra[0].vectors))), list[int]()
    for needed in (NEW_SHARE, 1e-6):
        for which in np.argsort(-values, kind="stable"):
            vector = spectra[which // count].vectors[:, which % count]
            vector = vector - (basis @ vector) @ basis
            if len(taken) < count and which not in taken and vector @ vector > needed:
                basis[len(taken)] = vector / np.linalg.norm(vector)
                taken.append(int(which))
    return Spectrum(values[taken], np.ascontiguousarray(basis.T), residuals[taken]), {at // count for at in taken}


def solve_pairs(
    operator: PairsOperator, count: int, tolerance: float, solve: Callable[[Operator, float], Spectrum]
) -> Spectrum:
    pairs = []
    for views in combinations(views_in_turn(operator), 2):
        walks = [operator.walks[view] for view in views]
        pairs.append(AlternatingOperator(walks, rounds_for("average", walks), operator.n_steps, operator.runtime))
    spectra, rough = [solve(pair, ROUGH_TOLERANCE) for pair in pairs], set(range(len(pairs)))
    while True:
        spectrum, used = _slowest_distinct(spectra, count)
        if not used & rough:
            return spectrum
        for which in used & rough:
            spectra[which] = solve(pairs[which], tolerance)
        rough -= used
