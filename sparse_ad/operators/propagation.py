"""Walks that set out from chosen samples, and the distances between them: eqs. (24) to (27)."""

from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.errors import Message, Parameter
from sparse_ad.kernel.walk import as_block, scale_rows
from sparse_ad.operators.products import Chain, ChainOperator, Operator

DENSE_SHARE = 0.02  # a walk that has reached this share of the samples is cheaper to carry on densely
LONG_CHAIN = 6  # after more steps, walks may be so alike that their differences are lost beside what they share
BLOCK_VALUES = 2**24
MAX_OUTPUT_VALUES = 2**30


def check_output_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_OUTPUT_VALUES:
        size = f"{n_rows:,} x {n_columns:,}"
        raise ValueError(f"a result of {size} exceeds the limit of {MAX_OUTPUT_VALUES:,} values: ask for fewer rows")


def chains_for(operator: Operator, n_steps: float) -> list[Chain]:
    """The steps of each order in ``n_steps`` rounds. A fraction stops midway, as in eq. (25)."""
    length = len(operator.rounds[0])
    walks = round(n_steps * length)
    if abs(walks - n_steps * length) > 1e-6:
        raise ValueError(Message(Parameter("n_steps", n_steps), f" ends inside a walk: use a multiple of 1/{length}"))
    return [(chain * (walks // length + 1))[:walks] for chain in operator.rounds]


class Propagator:
    """Carries distributions, the rows of a sparse matrix, along chains of steps."""

    def __init__(self, operator: Operator) -> None:
        self.walks, self.runtime = operator.walks, operator.runtime
        self.affinities = [walk.affinities() for walk in self.walks]
        self.n = self.walks[0].n

    def _sparse_step(self, mass: sparse.csr_array, view: int) -> sparse.csr_array:
        # Only the rows of W that the walk has reached are read, so the cost does not grow with n.
        reached = np.zeros(self.n, bool)
        reached[mass.indices] = True
        names = (np.cumsum(reached, dtype=np.int32) - 1)[mass.indices]
        rows = self.affinities[view][np.flatnonzero(reached)]
        leaving = mass.data / self.walks[view].degree[mass.indices]
        return sparse.csr_array((leaving, names, mass.indptr), (mass.shape[0], rows.shape[0])) @ rows

    def run(self, mass: sparse.csr_array, chain: Chain, centred: bool = False) -> Any:
        """``mass @ P``, sparse or dense. If ``centred``, less the walk from the uniform distribution."""
        steps = list(chain)
        while steps and not centred and mass.nnz < DENSE_SHARE * mass.shape[0] * self.n:
            step = steps.pop(0)
            mass = sum(self._sparse_step(mass, view) for view in step) / len(step)
        if not steps:
            return mass
        runtime, ones = self.runtime, np.ones(self.n)
        block = as_block(mass.T.toarray(), np.float64, runtime)
        leaving, arrived = (runtime.empty(block.shape, block.dtype) for _ in range(2))
        for step in steps:
            if centred:  # after the first step this removes only rounding, which would otherwise never decay
                block -= block.mean(axis=0)
            for view in step:
                scale_rows(block, 1 / self.walks[view].degree, leaving, runtime)
                self.walks[view].multiply(leaving, ones, arrived, runtime, 1 / len(step), view != step[0])
            block, arrived = arrived, block
        return block[:, : mass.shape[0]].T

    def parts(self, count: int) -> list[slice]:
        size = max(8, BLOCK_VALUES // self.n // 8 * 8)
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def propagate(operator: Operator, starts: sparse.csr_array, n_steps: float, columns: Array, n: int) -> Array:
    """Eq. (26), as the mean over orders. The core's samples are these ``columns`` of the n in the result."""
    propagator, chains = Propagator(operator), chains_for(operator, n_steps)
    out = np.zeros((starts.shape[0], n))
    for part in propagator.parts(len(out)):
        out[part, columns] = _dense(sum(propagator.run(starts[part], chain) / len(chains) for chain in chains))
    return out


def walk_distances(
    operator: Operator, first: sparse.csr_array, second: sparse.csr_array, n_steps: float, weights: Array | None = None
) -> Array:
    """Eq. (27), from the mean square over orders; ``weights`` give each sample's part in the norm."""
    if first.shape[0] > second.shape[0]:
        return walk_distances(operator, second, first, n_steps, weights).T
    propagator, chains = Propagator(operator), chains_for(operator, n_steps)
    root = sparse.diags_array(np.ones(propagator.n) if weights is None else np.sqrt(weights))
    centred = isinstance(operator, ChainOperator) and len(chains[0]) > LONG_CHAIN

    def ends(starts: sparse.csr_array, chain: Chain) -> tuple[Any, Array]:
        mass = propagator.run(starts, chain, centred)
        mass = mass if weights is None else mass @ root
        return mass, (mass.power(2) if sparse.issparse(mass) else mass * mass).sum(axis=1)

    squares = np.zeros((first.shape[0], second.shape[0]))
    for chain in chains:
        held: list[tuple[slice, Any, Array]] = []
        parts = propagator.parts(first.shape[0])
        for part in parts:
            held.append((part, *ends(first[part], chain)))
            if part is not parts[-1] and sum(mass.size for _, mass, _ in held) < 4 * BLOCK_VALUES:
                continue
            for columns in propagator.parts(second.shape[0]):
                other, other_norms = ends(second[columns], chain)
                for rows, mass, norms in held:
                    scale = norms[:, None] + other_norms
                    gaps = scale - 2 * _dense(other @ mass.T).T
                    squares[rows, columns] += np.where(gaps > 1e-14 * scale, gaps, 0)  # the rest is rounding
            held.clear()
    return np.sqrt(squares / len(chains))
