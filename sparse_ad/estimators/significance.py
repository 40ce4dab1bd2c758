"""Do the views share anything?

Each view's graph is cut into cells at several scales. If the views share something, pairs of samples
that are in one cell of one view are in one cell of another more often than when the rows are re-paired.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.adaptation import adapt
from sparse_ad.engine.fit import candidate_rows
from sparse_ad.estimators.alternating import AlternatingModel
from sparse_ad.inputs.settings import one_of, whole_number
from sparse_ad.kernel.walk import Walk
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.runtime.compiling import kernel
from sparse_ad.solver.aggregates import aggregate, coarsen, members_by_label, summed_graph

MAX_ROWS = 100_000
FEWEST_CELLS = 2
ORDERED_SCORE = 3.0  # standard deviations above chance, for the rows to count as ordered
EDGE_ROWS = 3000  # up to here cells are too coarse a sieve, so shared edges are counted too
LEVEL = 0.05
Mover = Callable[[Array, np.random.Generator], Array]


@dataclass(frozen=True)
class CommonTestResult:
    """``statistic`` is the excess of shared cells in standard deviations; ``null`` is "permutation" or "shift"."""

    pvalue: float
    statistic: float
    null: str

    @property
    def summary(self) -> str:
        """The verdict at the 5% level, in plain words."""
        if self.pvalue <= LEVEL:
            return f"The views share structure (p = {self.pvalue:.3g})."
        if self.null == "shift":
            return (
                f"Nothing common was found that the order of the rows cannot explain (p = {self.pvalue:.2g}). "
                "This test cannot tell, though, if the rows are sorted or the variable turns at a steady rate."
            )
        return f"Nothing common was found (p = {self.pvalue:.2g}): the embedding is likely noise."


@kernel
def _shared_pairs(members: Array, bounds: Array, labels: Array, counts: Array) -> int:
    """Pairs that are in one cell of ``members`` and have one label. ``counts`` is zero before and after."""
    pairs = 0
    for cell in range(len(bounds) - 1):
        for at in range(bounds[cell], bounds[cell + 1]):
            label = labels[members[at]]
            pairs += counts[label]
            counts[label] += 1
        for at in range(bounds[cell], bounds[cell + 1]):
            counts[labels[members[at]]] = 0
    return pairs


@kernel
def _shared_weight(first: tuple, second: tuple, partners: Array, stride: int, row: Array) -> float:
    """``Σ W₁[i, j] W₂[partner i, partner j]`` over every ``stride``-th i. ``row`` is zero before and after."""
    total = 0.0
    for sample in range(0, len(partners), stride):
        start, stop = second[0][partners[sample]], second[0][partners[sample] + 1]
        for at in range(start, stop):
            row[second[1][at]] = second[2][at]
        for at in range(first[0][sample], first[0][sample + 1]):
            total += first[2][at] * row[partners[first[1][at]]]
        for at in range(start, stop):
            row[second[1][at]] = 0
    return total


def _cells(walk: Walk, rows: Array, rng: np.random.Generator, runtime: Runtime) -> list[Array]:
    """Ever coarser partitions of one view, for ``rows``."""
    # Cells are seeded in a random order, or those of both views would follow the order of the rows.
    labels = aggregate(walk.csr, None, runtime, rng.permutation(np.arange(walk.n, dtype=np.int32)))
    graph = summed_graph([walk.csr], [1 / walk.degree], labels, runtime)
    levels = [labels[rows]]
    while True:
        merged, coarser = coarsen(graph, runtime)
        if not FEWEST_CELLS <= coarser.shape[0] < graph.shape[0]:
            return levels
        graph = coarser
        levels.append(merged[levels[-1]])


def _is_ordered(walk: Walk, in_order: Array) -> bool:
    """Whether the rows after two neighbours tend to be neighbours too, as in any time series."""
    following = np.empty(walk.n, np.int32)
    following[in_order] = np.roll(in_order, -1)
    stride = -(-walk.n // MAX_ROWS)
    shared = _shared_weight(walk.csr, walk.csr, following, stride, np.zeros(walk.n, np.float32))
    expected = walk.degree.mean() ** 2 / stride
    deviation = (2 / stride) ** 0.5 * np.dot(walk.weights, walk.weights) / walk.n
    return bool(shared > expected + ORDERED_SCORE * deviation)


def common_test(
    views: Any, *, n_resamples: int = 199, null: str = "auto", groups: Any = None, **params: Any
) -> CommonTestResult:
    """Test whether any two of the views share anything.

    Parameters
    ----------
    views : list of views, or a fitted AlternatingDiffusion
        A model's neighbour graphs are reused.
    n_resamples : int
        The p-value is at least ``1 / (n_resamples + 1)``.
    null : "auto", "permutation" or "shift"
        Permuting rows is wrong for time series and overlapping windows; circular shifts are right for them,
        but blind to a variable that is sorted or strictly periodic. "auto" shifts if two views are ordered.
    groups, **params
        As for ``AlternatingDiffusion``, when ``views`` is not a model.
    """
    one_of("null", null, "auto", "permutation", "shift")
    whole_number("n_resamples", n_resamples, 1)
    if isinstance(views, AlternatingModel):
        if params or groups is not None:
            raise ValueError("a fitted model has its graphs already, so it takes no groups or estimator parameters")
        views._check_fitted()
        core, seed, codes = views._fit.core, views._fit.seed, views._groups
    else:
        problem, _ = AlternatingModel(**params)._pose(views, groups)
        rows = candidate_rows(problem, 1)[0]
        with serial_blas:
            core, seed, codes = adapt(problem, rows).core(rows), problem.settings.seed, problem.groups
        core.drop_isolated()
    runtime, rng = core.operator.runtime, np.random.default_rng(seed)
    with runtime.stage("test"):
        in_order, walks = np.argsort(core.rows), core.operator.walks
        sample = in_order[:: -(-len(in_order) // MAX_ROWS)]
        cells = [_cells(walk, sample, rng, runtime) for walk in walks]
        if null == "auto":
            null = "shift" if sum(_is_ordered(walk, in_order) for walk in walks) >= 2 else "permutation"
        edges = [walk.take(in_order, runtime) for walk in walks if null == "permutation" and walk.n <= EDGE_ROWS]
        counts = _resampled_counts(
            cells, edges, _mover(null, None if codes is None else codes[core.rows[sample]]), n_resamples, rng, runtime
        )
    # The observed pairing is standardised along with the others, which keeps the test exact.
    scores = (counts - counts.mean(axis=0)) / np.maximum(counts.std(axis=0), 1e-12)
    statistics = scores.max(axis=1)
    return CommonTestResult(float(np.mean(statistics >= statistics[0])), float(statistics[0]), null)


def _mover(null: str, groups: Array | None) -> Mover:
    """Re-pairs rows within their groups, since graphs that both join only different groups resemble each other."""

    def move(rows: Array, rng: np.random.Generator) -> Array:
        return np.roll(rows, rng.integers(len(rows))) if null == "shift" else rng.permutation(rows)

    if groups is None:
        return move
    members, bounds = members_by_label(np.unique(groups, return_inverse=True)[1].astype(np.int32))
    parts = np.split(members, bounds[1:-1])

    def move_within(rows: Array, rng: np.random.Generator) -> Array:
        moved = np.empty_like(rows)
        moved[members] = np.concatenate([move(part, rng) for part in parts])
        return moved

    return move_within


def _resampled_counts(
    cells: list[list[Array]],
    walks: list[Walk],
    moved: Mover,
    n_resamples: int,
    rng: np.random.Generator,
    runtime: Runtime,
) -> Array:
    """Shared pairs at each scale: in row 0 as observed, and below it with the views re-paired."""
    n, n_levels = len(cells[0][0]), max(map(len, cells))
    cells = [levels + levels[-1:] * (n_levels - len(levels)) for levels in cells]
    grouped = [[members_by_label(labels) for labels in levels] for levels in cells[:-1]]
    seeds = rng.integers(2**63, size=n_resamples + 1)

    def count(resample: int) -> Array:
        own, pairs = np.random.default_rng(seeds[resample]), np.zeros(n_levels + 1)
        moves = [np.arange(n, dtype=np.int32)]
        for _ in cells[1:]:
            move = moved(moves[0], own)
            moves.append(move if resample else moves[0])
        for first, second in combinations(range(len(cells)), 2):
            partners = np.empty(n, np.int32)
            partners[moves[first]] = moves[second]
            if walks:
                pairs[-1] += _shared_weight(walks[first].csr, walks[second].csr, partners, 1, np.zeros(n, np.float32))
            for level, labels in enumerate(cells[second]):
                scratch = np.zeros(labels.max() + 1, np.int32)
                pairs[level] += _shared_pairs(*grouped[first][level], labels[partners], scratch)
        return pairs

    return np.array(runtime.map(count, range(n_resamples + 1)))
