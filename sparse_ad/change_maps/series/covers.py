"""The land covers of a series: groups of pixels that look alike at each date, however that is.

They are a mixture, fitted by expectation and maximisation. What a cover looks like at one date is where that date's
walk takes its members, so neither seasons nor sensors need a model.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.spatial.distance import cdist

from sparse_ad.change_maps.series.cells import N_CELLS, STRANGE, UNSEEN
from sparse_ad.engine.snapshot import Snapshot
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.simd import LANES

BROAD_COVERS, MOST_COVERS, PIXELS_PER_COVER = 16, 48, 40
STEPS, LAST_STEPS = 5, 2
NEAREST = 3  # landmarks that stand for a cell
ODD = 0.1  # the chance that a date shows something else, such as haze that no mask caught
PERSISTENCE = 0.025  # the correlation between a pixel's departures from its cover on any two dates
NEW_SHARE, NEW_RATIO = 0.01, 4.0  # the cover that stands for anything not seen elsewhere: its share, and its table
TRUSTED_SHARE = 0.7  # at least
TRUSTED_DRIFT = 0.4  # just above log √2, which is the drift of both halves of a cover that splits evenly
OWN_COVER = np.float32(0.03)  # the weight of a pixel's own fine cover in its drift, since that may be the change itself
ENOUGH_DATES = 1 / 3  # of those on which a pixel was seen
BLOCK_VALUES = 2**20


class Covers(NamedTuple):
    tables: Array  # (n_dates, N_CELLS, n_covers): how much likelier a cell is under a cover than among all pixels
    shares: Array


def cell_likeness(snapshot: Snapshot, landmarks: Array, centres: Array) -> Array:
    """One date's ``A^t`` between its cells, each of which takes the place of the landmarks nearest to its centre."""
    likeness, seen = np.eye(N_CELLS, dtype=np.float32), np.flatnonzero(snapshot.vectors[:, 0])
    nearest = np.argpartition(cdist(centres, landmarks[seen]), NEAREST - 1, axis=1)[:, :NEAREST]
    vectors = snapshot.vectors[seen[nearest]].mean(axis=1)
    weights = np.maximum(snapshot.values, 0) ** snapshot.auto_time
    likeness[:STRANGE, :STRANGE] = np.maximum(vectors * weights @ vectors.T, 0)
    return likeness


class _Mixture:
    """``members`` says which cell each pixel is in at each date, and ``steps`` diffuses counts among the cells."""

    def __init__(self, likeness: Array, cells: Array) -> None:
        n_dates, n = cells.shape
        columns, rows = (cells + N_CELLS * np.arange(n_dates)[:, None]).T.ravel(), n_dates * np.arange(n + 1)
        self.members = sparse.csr_array((np.ones(cells.size, np.float32), columns, rows), (n, n_dates * N_CELLS))
        self.sizes = self.members.sum(axis=0).reshape(n_dates, N_CELLS, 1)
        self.n_seen = self.sizes[:, :UNSEEN].sum(axis=1, keepdims=True)
        self.steps = likeness / np.maximum(likeness @ self.sizes, 1e-20)
        # A cover that is all strange pixels explains them as well as the new cover does.
        self.steps[:, STRANGE, STRANGE] = NEW_RATIO / self.n_seen[:, 0, 0]
        self.weight = np.float32(1 / (1 + PERSISTENCE * (self.n_seen.sum() / n - 1)))  # of one date

    def _ratios(self, memberships: Array) -> Array:
        counts = (self.members.T @ memberships).reshape(*self.sizes.shape[:2], -1)
        # One more member, spread evenly, speaks for a cover that clouds have hidden.
        spread = self.steps @ counts * self.n_seen + (np.arange(N_CELLS) != STRANGE)[:, None]
        ratios = spread / (counts[:, :UNSEEN].sum(axis=1, keepdims=True) + 1)
        ratios[:, UNSEEN] = 1
        return ratios

    def _covers(self, ratios: Array, sizes: Array) -> Covers:
        return Covers(((1 - ODD) * ratios + ODD) ** self.weight, (sizes + 1e-3) / (sizes + 1e-3).sum())

    def fit(self, memberships: Array, trusted: Array, n_steps: int) -> Array:
        """Each trusted pixel's chance of being in each cover, from a first guess. The other rows are zero."""
        memberships = memberships * trusted[:, None]
        for _ in range(n_steps):
            tables, shares = self._covers(self._ratios(memberships), memberships.sum(axis=0))
            logs = self.members @ np.log(tables).reshape(-1, len(shares)) + np.log(shares)
            memberships = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -30))
            memberships *= trusted[:, None] / memberships.sum(axis=1, keepdims=True)
        return memberships

    def covers(self, memberships: Array) -> Covers:
        """Those of ``fit``, and one more for whatever they do not show."""
        ratios, sizes = self._ratios(memberships), memberships.sum(axis=0)
        # Diffusion can carry a cover into cells that hold nothing but changed pixels. Take it out of those.
        trusted = ((self.members.T @ memberships.sum(axis=1)).reshape(self.sizes.shape) + 1) / (self.sizes + 1)
        ratios[:, :STRANGE] *= np.minimum(2 * trusted[:, :STRANGE], 1)
        new = NEW_RATIO * np.maximum(1 - NEW_RATIO * (ratios @ (sizes / sizes.sum())), 0)  # where the rest seldom are
        new[:, UNSEEN] = 1
        return self._covers(np.dstack([ratios, new]), np.append(sizes, NEW_SHARE * sizes.sum()))


def _drift(covers: Covers, all_cells: Array, own_covers: Array, part: slice) -> Array:
    """For each pixel, at its worst date, how little its peers before and its peers after overlap: -log of a cosine.

    A change that is common gets a cover of its own, under which it is no surprise. Its pixels still change peers.
    """
    cells, floor = all_cells[:, part], np.float32(1e-15)
    prior = covers.shares * np.where(own_covers[part, None] == np.arange(len(covers.shares)), OWN_COVER, np.float32(1))

    def chances(order: slice) -> Iterator[Array]:
        chance = prior
        for table, own in zip(covers.tables[order], cells[order], strict=True):
            chance = chance * table[own] + floor
            yield (chance := chance / (chance @ np.ones_like(covers.shares))[:, None])

    seen, worst = np.cumsum(cells != UNSEEN, axis=0), np.zeros(cells.shape[1])
    later = list(chances(slice(None, 0, -1)))[::-1]
    for before, after, share in zip(chances(slice(-1)), later, seen[:-1] / np.maximum(seen[-1], 1), strict=True):
        pairs = (before, after), (before, before), (after, after)
        both, first, second = (np.log(x * y @ (1 / covers.shares)) for x, y in pairs)
        # A side that has few dates has many peers merely because little is known of it. That is no drift.
        trust = np.minimum(np.where(first < second, share, 1 - share) / ENOUGH_DATES, 1) ** 2
        np.maximum(worst, np.minimum(first, second) + trust * np.abs(first - second) / 2 - both, out=worst)
    return worst


def learn_covers(likeness: Array, cells: Array, seed: int, runtime: Runtime) -> Covers:
    """From each date's ``cell_likeness``, and the cells of a sample of pixels: (n_dates, n).

    Pixels that have changed would teach the covers that their change is normal. So a few broad covers pick the
    pixels to trust, many fine ones pick them again, and only those pixels shape the result.
    """
    mixture, rng, n = _Mixture(likeness, cells), np.random.default_rng(seed), cells.shape[1]
    most = int(np.clip(n // PIXELS_PER_COVER // LANES * LANES, LANES, MOST_COVERS))
    trusted, block = np.ones(n, bool), max(64, BLOCK_VALUES // (len(cells) * most))
    for is_fine in False, True:
        count = (most if is_fine else min(BROAD_COVERS, most)) - 1  # one place is kept for the new cover
        seeds = np.zeros((n, count), np.float32)
        seeds[rng.choice(np.flatnonzero(trusted), count, replace=False), np.arange(count)] = 1
        memberships = mixture.fit(seeds, trusted, STEPS)
        own_covers = np.where(trusted & is_fine, memberships.argmax(axis=1), -1)
        drift_of = partial(_drift, mixture.covers(memberships), cells, own_covers)
        drift = np.concatenate(runtime.blocks(drift_of, n, block))
        trusted = drift <= max(np.quantile(drift, TRUSTED_SHARE), TRUSTED_DRIFT)
    return mixture.covers(mixture.fit(memberships, trusted, LAST_STEPS))
