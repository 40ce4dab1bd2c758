"""Do the views share anything?

Each view's graph is cut into cells at several scales. If the views share something, pairs of samples
that are in one cell of one view are in one cell of another more often than when the rows are re-paired.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy import ndarray as Array
from sklearn.utils.validation import check_is_fitted

from sparse_ad._jit import kernel
from sparse_ad.alternating import AlternatingDiffusion
from sparse_ad.engine import candidate_rows
from sparse_ad.runtime import Runtime
from sparse_ad.settings import one_of, whole_number
from sparse_ad.solver.aggregates import aggregate, coarsen, members_by_label, summed_graph
from sparse_ad.walk import Walk

MAX_ROWS = 100_000
FEWEST_CELLS = 2
ORDERED_SCORE = 3.0  # standard deviations by which near rows must share cells too often to count as ordered
CUTS = 3
LEVEL = 0.05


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
                f"Nothing common was found beyond what the order of the rows explains (p = {self.pvalue:.2g}). "
                "If the rows are merely sorted, this test cannot tell."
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


def _cells(walk: Walk, rows: Array, runtime: Runtime) -> list[Array]:
    """Ever coarser partitions of one view, for ``rows``."""
    labels = aggregate(walk.csr, None, runtime)
    graph = summed_graph([walk.csr], [1 / walk.degree], labels, runtime)
    levels = [labels[rows]]
    while True:
        merged, coarser = coarsen(graph, runtime)
        if not FEWEST_CELLS <= coarser.shape[0] < graph.shape[0]:
            return levels
        graph = coarser
        levels.append(merged[levels[-1]])


def _is_ordered(levels: list[Array]) -> bool:
    """Whether rows that are close in order share cells more often than chance has it."""
    for labels in levels:
        chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
        for reach in (1, 4):
            same = sum(np.count_nonzero(labels[lag:] == labels[:-lag]) for lag in range(1, reach + 1))
            expected = reach * len(labels) * chance
            if same > expected + ORDERED_SCORE * np.sqrt(expected):
                return True
    return False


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
        but blind to what only shows in sorted rows. "auto" shifts if near rows are alike in two views.
    groups, **params
        As for ``AlternatingDiffusion``, when ``views`` is not a model.
    """
    one_of("null", null, "auto", "permutation", "shift")
    whole_number("n_resamples", n_resamples, 1)
    if isinstance(views, AlternatingDiffusion):
        if params or groups is not None:
            raise ValueError("a fitted model has its graphs already, so it takes no groups or estimator parameters")
        check_is_fitted(views)
        core, seed = views._fit.core, views._fit.seed
    else:
        problem, _ = AlternatingDiffusion(**params)._pose(views, groups)
        core, seed = problem.core(candidate_rows(problem, 1)[0]), problem.settings.seed
        core.drop(core.rows[:0])
    runtime, rng = core.operator.runtime, np.random.default_rng(seed)
    with runtime.stage("test"):
        in_order = np.argsort(core.rows)
        # Cells are grown in a random order, or those of both views would follow the order of the rows.
        walks = core.operator.walks
        shuffles = [rng.permutation(len(in_order)) for _ in walks]
        rows = in_order[:: -(-len(in_order) // MAX_ROWS)]
        cells = [
            _cells(walk.take(shuffle, runtime), np.argsort(shuffle)[rows], runtime)
            for walk, shuffle in zip(walks, shuffles, strict=True)
        ]
        if null == "auto":
            null = "shift" if sum(map(_is_ordered, cells)) >= 2 else "permutation"
        counts = _resampled_counts(cells, null, n_resamples, rng, runtime)
    # The observed pairing is standardised along with the others, which keeps the test exact.
    scores = (counts - counts.mean(axis=0)) / np.maximum(counts.std(axis=0), 1e-12)
    statistics = scores.max(axis=1)
    return CommonTestResult(float(np.mean(statistics >= statistics[0])), float(statistics[0]), null)


def _shifted(n: int, rng: np.random.Generator) -> Array:
    """Rows shifted round in a few long stretches. One shift alone would only rotate a periodic variable."""
    stretches = np.split(np.roll(np.arange(n, dtype=np.int32), rng.integers(n)), np.sort(rng.integers(n, size=CUTS)))
    return np.concatenate([stretches[which] for which in rng.permutation(len(stretches))])


def _resampled_counts(
    cells: list[list[Array]], null: str, n_resamples: int, rng: np.random.Generator, runtime: Runtime
) -> Array:
    """Shared pairs at each scale: in row 0 as observed, and below it with the views re-paired."""
    n, n_levels = len(cells[0][0]), max(map(len, cells))
    cells = [levels + levels[-1:] * (n_levels - len(levels)) for levels in cells]
    grouped = [[members_by_label(labels) for labels in levels] for levels in cells[:-1]]
    seeds = rng.integers(2**63, size=n_resamples + 1)

    def count(resample: int) -> Array:
        own, pairs = np.random.default_rng(seeds[resample]), np.zeros(n_levels)
        moves = [np.arange(n, dtype=np.int32)]
        for _ in cells[1:]:
            move = _shifted(n, own) if null == "shift" else own.permutation(moves[0])
            moves.append(move if resample else moves[0])
        for first, second in combinations(range(len(cells)), 2):
            partners = np.empty(n, np.int32)
            partners[moves[first]] = moves[second]
            for level, labels in enumerate(cells[second]):
                scratch = np.zeros(labels.max() + 1, np.int32)
                pairs[level] += _shared_pairs(*grouped[first][level], labels[partners], scratch)
        return pairs

    return np.array(runtime.map(count, range(n_resamples + 1)))
