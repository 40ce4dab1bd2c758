"""A neighbour graph that holds only what the views share.

The nearest samples in an embedding follow its finest wrinkles, which are noise or one view's own. So neighbours
are drawn by alternating walks instead, which scramble all that only one view sees.
"""

from functools import partial

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.result import Fit
from sparse_ad.kernel.walk import as_block
from sparse_ad.neighbors import Barrier, Graph
from sparse_ad.neighbors.candidates import nearest_listed
from sparse_ad.runtime.compiling import kernel

SETTLING_ROUNDS, PREFERENCE = 8, 4
ROUNDING = 1e-5  # of the variance: a smaller spread is lost in float32


@kernel
def _step(csr: tuple, totals: Array, places: Array, draws: Array) -> None:
    """Move each walker from its row to one of that row's columns, by weight."""
    indptr, indices, weights = csr
    for walker in range(len(places)):
        row = places[walker]
        at, left = indptr[row], draws[walker] * totals[row]
        while at + 1 < indptr[row + 1] and left >= weights[at]:
            at, left = at + 1, left - weights[at]
        places[walker] = indices[at]


def _walk_from(fit: Fit, rows: Array, count: int) -> Array:
    """The input rows at which ``count`` walks from each of ``rows`` end."""
    operator, rng, starts = fit.core.operator, np.random.default_rng([fit.seed, rows[0]]), fit.starts(rows)
    has_start, ends = np.diff(starts.indptr) > 0, np.full((len(rows), count), -1, np.int32)
    start_csr = starts.indptr.astype(np.int64), starts.indices.astype(np.int32), starts.data.astype(np.float32)
    for walker in range(count):
        chain, places = operator.rounds[walker % len(operator.rounds)], np.flatnonzero(has_start)
        # Half the walks take one step more. Between two groups, an even number always leads back to the first.
        chain += chain[:1] * (walker // len(operator.rounds) % 2)
        _step(start_csr, np.ones(len(rows)), places, rng.random(len(places)))
        for views in chain:
            walk = operator.walks[rng.choice(views)]
            _step(walk.csr, walk.degree, places, rng.random(len(places)))
        ends[has_start, walker] = fit.core.rows[places]
    return ends


def settled_places(fit: Fit, coordinates: Array) -> Array:
    """Each input row, moved again and again to the mean of its neighbours in the view where they lie closest together.

    Two clusters that one view parts cleanly and another only roughly would otherwise be joined by a haze.
    """
    walks, runtime, count = fit.core.operator.walks, fit.runtime, coordinates.shape[1]
    start = coordinates[fit.core.rows].astype(np.float32)
    floor, places = ROUNDING * start.var(axis=0).sum() + 1e-30, start.copy()

    def move(block: Array, part: slice) -> Array:
        means = np.array([walk.average_rows(block, part) for walk in walks])
        centres, squares = means[..., :count], means[..., count]
        spreads = np.maximum(squares - np.vecdot(centres, centres), floor)
        weights = (spreads.min(axis=0) / spreads) ** PREFERENCE
        places[part] = np.einsum("vi,vij->ij", weights / weights.sum(axis=0), centres)
        return places[part].T.astype(np.float64) @ np.c_[places[part], start[part]]

    for _ in range(SETTLING_ROUNDS):
        block = as_block(np.c_[places, np.vecdot(places, places)], np.float32, runtime)
        gram, cross = np.hsplit(np.sum(runtime.blocks(partial(move, block), len(block), 4096), axis=0), 2)
        places @= np.linalg.lstsq(gram, cross, 1e-6)[0].astype(np.float32)  # or the faster coordinates would fade
    return fit.by_row(places)


def common_graph(fit: Fit, coordinates: Array, k: int) -> Graph:
    """Up to ``k`` neighbours for each input row, with their distances in ``coordinates``."""
    everyone, coordinates = np.arange(len(coordinates)), coordinates.astype(np.float32)

    def listed(rows: Array) -> tuple[Array, Array]:
        ends = _walk_from(fit, rows, k)
        return ends, np.array([np.linalg.norm(coordinates[column] - coordinates[rows], axis=1) for column in ends.T]).T

    # It sorts each row's ends, and drops repeats and the row itself.
    return nearest_listed(listed, everyone, everyone, k, k, Barrier.among(everyone), fit.seed, fit.runtime)
