"""How well the views agree on each coordinate, on rows that did not shape it.

On the fitted rows even unrelated views agree, since the solver looked for just that. So a fold of the rows is
taken out of the graphs, and the coordinates settle again without it. Each view then places those rows alone.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.kernel.walk import as_block
from sparse_ad.neighbors import Barrier
from sparse_ad.operators import Operator, PairsOperator

FOLDS = 5
ENOUGH_UNITS, ENOUGH_ROWS = 3000, 40_000  # no more folds are held out than give either
RUN_WINDOWS, FEWEST_UNITS = 12, 25  # runs are long, since the rows at their ends have near copies outside
SETTLING = 18  # products, times the root of the gap: a row hardly moves a slow coordinate, but it makes a fast one
BLOCKS, DOUBT = 32, 3.0  # blocks of rows that err independently, and the standard errors that count as chance
ROWS_PER_COORDINATE = 4  # later coordinates cannot settle on so few rows, and get no agreement
WITHIN_GROUPS = 0.3  # of a coordinate's spread: a smaller ripple within groups is not magnified in full
NONE, REAL = 0.1, 0.3  # agreement below the first is none, and from the second on a coordinate counts in full


class Agreement(NamedTuple):
    by_coordinate: Array  # (count,)
    by_view: Array  # (n_views, count): with the other view that agrees best

    @property
    def trust(self) -> Array:
        """From 0 for a coordinate with no agreement, to 1."""
        return np.clip((self.by_coordinate - NONE) / (REAL - NONE), 0, 1)

    @property
    def weights(self) -> Array:
        """The trust, over the largest. If no coordinate has any, all count alike."""
        return self.trust / self.trust.max() if self.trust.any() else np.ones(len(self.trust))


def _orthonormalise(block: Array) -> None:
    """Each column against the earlier ones, in place, so that none drifts towards a slower one."""
    block -= block.mean(axis=0, dtype=np.float64).astype(block.dtype)
    gram = (block.T @ block).astype(np.float64) / len(block)
    factor = np.linalg.cholesky(gram + np.diag(1e-4 * np.diag(gram) + 1e-30))
    block[:] = block @ np.linalg.inv(factor).T.astype(block.dtype)


def _settled(operator: Operator, functions: Array, is_held: Array, n_steps: int) -> tuple[Array, Array]:
    """The functions without the held rows, beside a column of ones, and how much of each is the same as before."""
    (n, count), runtime = functions.shape, operator.runtime
    out, same = runtime.empty((n, (count // 8 + 1) * 8), np.float32), np.ones(count)
    if not n_steps:
        out[:, :count], out[:, count:] = functions, 1
        out[is_held] = 0
        return out, same
    out.fill(0)
    rest = Core(np.arange(n, dtype=np.int32), [], operator.over(list(operator.walks)))
    rest.drop(np.flatnonzero(is_held))
    if len(rest.rows) <= count + 1:
        return out, same
    before = functions[rest.rows].astype(np.float32, copy=False)
    block, spare = (as_block(before, np.float32, runtime) for _ in range(2))
    product = rest.operator.product(block)
    for _ in range(n_steps):
        block, spare = product(block, spare), block
        _orthonormalise(block[:, :count])
    # Close eigenvalues may have changed places, so each function is looked for among all the settled ones.
    mixture = block[:, :count].T @ before / np.float32(len(before))
    lengths = np.maximum(np.linalg.norm(mixture, axis=0), 1e-20)
    out[rest.rows, :count], out[rest.rows, count] = block[:, :count] @ (mixture / lengths), 1
    return out, np.minimum(lengths / np.maximum(before.std(axis=0), 1e-20), 1)


def _correlation(first: Array, second: Array, blocks: Array) -> Array:
    """Of matching standardised columns, fading to 0 where it is within chance."""
    members = sparse.csc_array((np.ones(len(blocks)), blocks, np.arange(len(blocks) + 1)))
    sums = np.array([members @ product for product in (first * second, first**2, second**2)])
    plain, rest = sums[0].sum(axis=0) / len(first), sums.sum(axis=1, keepdims=True) - sums
    jackknifed = rest[0] / np.sqrt(np.maximum(rest[1] * rest[2], 1e-30))
    errors = (len(jackknifed) - 1) * jackknifed.var(axis=0)
    return plain * np.clip(1 - DOUBT**2 * errors / np.maximum(plain**2, 1e-30), 0, 1)


def _held_out_placings(core: Core, values: Array, functions: Array, folds: Array) -> tuple[Array, list[Array], Array]:
    """The rows that were held out, each view's places for them, and how much of each function outlasted the folds."""
    operator, count = core.operator, functions.shape[1]
    n_steps = round(SETTLING * np.sqrt(np.clip(1 - values.min(), 0, 1)))
    held, placings, sames = list[Array](), list[list[Array]](), []
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(folds == fold)
        settled, same = _settled(operator, functions, folds == fold, n_steps)
        sums = (walk.average(settled, operator.runtime)[rows] for walk in operator.walks)
        placings.append([each[:, :count] / np.maximum(each[:, count, None], 1e-30) for each in sums])
        held.append(rows)
        sames.append(same)
    return (
        np.concatenate(held),
        [np.concatenate(parts) for parts in zip(*placings, strict=True)],
        np.mean(sames, axis=0),
    )


def _standardise(places: Array, groups: Array) -> None:
    """In place, about each group's mean."""
    size = np.maximum(places.std(axis=0, dtype=np.float64), 1e-20)
    for group in np.unique(groups):
        places[groups == group] -= places[groups == group].mean(axis=0, dtype=np.float64).astype(places.dtype)
    places /= np.maximum(places.std(axis=0, dtype=np.float64), WITHIN_GROUPS * size).astype(places.dtype)


def measure_agreement(core: Core, values: Array, functions: Array, barrier: Barrier, seed: int) -> Agreement:
    """For eigenfunctions on the core, whose samples have this ``barrier``."""
    (n, count), n_views = functions.shape, len(core.operator.walks)
    measured = max(1, min(count, n // ROWS_PER_COORDINATE))
    centred_by = np.zeros(n, np.int8)
    if barrier.groups is not barrier.positions and len(np.unique(barrier.groups)) < FEWEST_UNITS:
        # So few groups cannot be spared, nor can they prove anything. Only agreement within them counts.
        centred_by, barrier = barrier.groups, barrier._replace(groups=barrier.positions)
    units = barrier.units(RUN_WINDOWS, FEWEST_UNITS)
    units = (np.cumsum(np.bincount(units) > 0) - 1)[units]
    folds = (np.random.default_rng(seed).permutation(units.max() + 1) % FOLDS).astype(np.int8)[units]
    folds[folds >= FOLDS * min(ENOUGH_UNITS / (units.max() + 1), ENOUGH_ROWS / n)] = -1
    rows, views, same = _held_out_placings(core, values[:measured], functions[:, :measured], folds)
    own, blocks = functions[rows, :measured], np.unique(units[rows] % BLOCKS, return_inverse=True)[1]
    for places in (*views, own):
        _standardise(places, centred_by[rows])
    # Under groups, the views also agree on which group a row is not in. They then place it opposite its own value.
    faithful = np.clip(4 * np.max([np.mean(view * own, axis=0) for view in views], axis=0), 0, 1)
    pairs = np.zeros((n_views, n_views, count))
    for first, second in combinations(range(n_views), 2):
        correlations = np.clip(_correlation(views[first], views[second], blocks) * same * faithful, 0, 1)
        pairs[first, second, :measured] = pairs[second, first, :measured] = correlations
    best = pairs.max(axis=1)
    is_pairwise = isinstance(core.operator, PairsOperator)  # each coordinate then belongs to only some of the views
    return Agreement(best.max(axis=0) if is_pairwise else pairs.sum(axis=(0, 1)) / (n_views * (n_views - 1)), best)
