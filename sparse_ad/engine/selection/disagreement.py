"""Samples whose views do not belong together, and so are shortcuts across the common variable."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.kernel.walk import Walk
from sparse_ad.operators import Operator
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.simd import LANES
from sparse_ad.solver.spectrum import Spectrum

THRESHOLD = 6.0  # times the mismatch that is usual nearby; on a line, 3 standard deviations are 5.7
SURROUNDED = 4.0  # a whole neighbourhood with this score is as unlikely as one sample at the threshold
FLOOR = 0.01  # mismatches below this share of the embedding's size are all alike
HARMLESS = 0.1  # flagged samples that hold less of the summed squared mismatch than this bend nothing


def _mismatch(landings: list[Array], seen: Array | None = None) -> Array:
    """How far apart the views' steps land: for two views, ``‖(P₁U)ᵢ − (P₂U)ᵢ‖``."""
    stack = np.stack(landings)
    weights = np.ones((len(stack), 1), stack.dtype) if seen is None else seen.astype(stack.dtype)
    count = np.maximum(weights.sum(axis=0), 1)
    stack -= stack.sum(axis=0) / count[:, None]
    squares = (np.einsum("vij,vij->vi", stack, stack) * weights).sum(axis=0)
    return np.sqrt(2 * squares / np.maximum(count - 1, 1))


def _is_continuum(sample: Array) -> Array:
    """For each column, whether its values fill their range, rather than gather in clusters."""
    widths = np.sort(np.diff(np.quantile(sample, np.linspace(0.002, 0.998, 101), axis=0), axis=0), axis=0)
    return widths[-10:].sum(axis=0) < 0.5 * widths.sum(axis=0)  # the sparsest tenth spans less than half


def _means(walk: Walk, values: Array, runtime: Runtime) -> Array:
    sums = walk.sums(values, runtime)
    return np.divide(sums, walk.degree, out=sums).astype(np.float32)


def _relative(mismatch: Array, usual_logs: Iterable[Array]) -> Array:
    # The calmest view counts: all of a frozen block's neighbours in the frozen view disagree too.
    return (mismatch / np.exp(reduce(np.minimum, usual_logs))).astype(np.float32)


class Disagreement(NamedTuple):
    """Each sample's mismatch on the leading eigenvectors, and its score: that over what is usual nearby."""

    probes: Array
    mismatch: Array
    scores: Array

    @classmethod
    def measure(cls, operator: Operator, estimate: Spectrum) -> "Disagreement":
        runtime, n = operator.runtime, len(estimate.vectors)
        # A high power of the eigenvalues mutes the vectors that hold no common variable.
        weights = np.maximum(estimate.values[:LANES], 1e-9) ** 4
        weights *= np.sqrt(n) / np.linalg.norm(weights)
        probes, diagonal = runtime.empty((n, LANES), np.float32), np.diag(weights).astype(np.float32)
        runtime.blocks(lambda part: np.matmul(estimate.vectors[part, :LANES], diagonal, out=probes[part]), n, 2**15)

        def measure(part: slice) -> Array:
            return _mismatch([walk.average_rows(probes, part) for walk in operator.walks])

        mismatch = np.concatenate(runtime.blocks(measure, n, 8192))
        logs = np.log(mismatch + FLOOR, dtype=np.float64)
        return cls(probes, mismatch, _relative(mismatch, (_means(walk, logs, runtime) for walk in operator.walks)))

    def shortcuts(self, operator: Operator) -> Array:
        """The samples to leave out, worst first.

        Only a continuum is bent by them. Between clusters they are the bridges that say which lie close.
        """
        sample = self.probes[some_rows(len(self.probes), 20_000)]
        if np.sum(sample[:, _is_continuum(sample)] ** 2) < np.sum(sample**2) / 2:
            return np.empty(0, int)
        _, mismatch, scores = self
        rows = np.flatnonzero(scores > THRESHOLD)
        if np.sum(mismatch[rows] ** 2) < HARMLESS * np.sum(mismatch**2):
            return rows[:0]
        # The rest of a frozen block goes too: those few agree only by chance, and would still distort the walk.
        logs = np.log(np.maximum(scores, 1), dtype=np.float64)
        is_surrounded = [_means(walk, logs, operator.runtime) > np.log(SURROUNDED) for walk in operator.walks]
        rows = np.flatnonzero((scores > THRESHOLD) | np.any(is_surrounded, axis=0))
        return rows[np.argsort(-scores[rows], kind="stable")]

    def of_others(self, steps: list[sparse.csr_array]) -> Array:
        """Scores of samples outside the fit, from their first steps into it."""
        seen, logs = np.array([np.diff(step.indptr) > 0 for step in steps]), np.log(self.mismatch + FLOOR)
        usual = (np.where(has_view, step @ logs, np.inf) for step, has_view in zip(steps, seen, strict=True))
        return _relative(_mismatch([step @ self.probes for step in steps], seen), usual)
