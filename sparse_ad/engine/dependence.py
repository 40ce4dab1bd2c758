"""Do the views share anything? One test for rows that are shuffled, ordered, drifting or grouped.

Each view gives a few sets of features of its samples: its linear ones, and the cells of its graph at several
scales. Along the rows, each set is whitened, so that slow drifts weigh no more than the little that they prove.
The rows are then cut into blocks. If the views share something, the blocks' cross-products between two views
resemble each other. If not, each block's is as likely to have either sign.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FittedView
from sparse_ad.inputs.rows import block_rows, some_rows
from sparse_ad.kernel import Kernel, Walk
from sparse_ad.neighbors import Barrier, build_index
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.solver.aggregates import aggregate, coarsen, summed_graph

MAX_ROWS = 16_384
WIDTH = 48  # features in a set, at most
CELLS = (8, 48, 400)  # about how many a partition has
BLOCKS = 64
NARROWING, FEWEST_FREQUENCIES = 4, 48  # a slow variable under noise shows only in a band of low frequencies
LEVEL = 0.05


@dataclass(frozen=True)
class CommonTestResult:
    """What ``common_test`` found.

    Attributes
    ----------
    pvalue : float
    statistic : float
        How much the blocks of rows resemble each other, in standard deviations.
    null : "shift" or "permutation"
        Whether the order of the rows was respected, or taken to mean nothing.
    is_undecided : bool
        The test did not reject, but it would have if the order of the rows meant nothing.
    """

    pvalue: float
    statistic: float
    null: str
    is_undecided: bool = False

    @property
    def summary(self) -> str:
        """The verdict at the 5% level, in plain words."""
        if self.pvalue <= LEVEL:
            return f"The views share structure (p = {self.pvalue:.3g})."
        if self.is_undecided:
            return (
                f"Nothing common was found that the order of the rows cannot explain (p = {self.pvalue:.2g}). "
                "The test cannot tell drifting or grouped rows from rows that are sorted by what the views share."
            )
        return f"Nothing common was found (p = {self.pvalue:.2g}): the embedding is likely noise."


def _sample_in_order(core: Core, groups: Array | None) -> Array:
    """Positions in the core, evenly spaced along the rows, with each group in one run."""
    places = np.full(core.rows.max() + 1, -1, np.int32)
    places[core.rows] = np.arange(len(core.rows))
    in_order = places[places >= 0]
    if groups is not None:
        in_order = in_order[np.argsort(groups[core.rows[in_order]], kind="stable")]
    return in_order[:: -(-len(in_order) // MAX_ROWS)]


def _partitions(walk: Walk, rng: np.random.Generator, runtime: Runtime) -> list[tuple[Array, int]]:
    """For each scale, every sample's cell and the number of cells."""
    # Cells are seeded in a random order, or those of both views would follow the order of the rows.
    seeds = rng.permutation(np.arange(walk.n, dtype=np.int32))
    labels = aggregate(walk.csr, walk.csr if walk.n > MAX_ROWS else None, runtime, seeds)
    graph = summed_graph([walk.csr], [1 / walk.degree], labels, runtime)
    levels = [np.arange(graph.shape[0], dtype=np.int32)]
    while True:
        merged, coarser = coarsen(graph, runtime)
        if not 2 <= coarser.shape[0] < graph.shape[0]:
            break
        graph = coarser
        levels.append(merged[levels[-1]])
    scales = [(np.arange(walk.n), walk.n)] * (walk.n <= MAX_ROWS) + [
        (level[labels], level.max() + 1) for level in levels
    ]
    return [min(scales, key=lambda scale: abs(np.log(scale[1] / count))) for count in CELLS]


def _feature_sets(walk: Walk, points: Any, sample: Array, seed: int, runtime: Runtime) -> list[Array | None]:
    """For one view. ``points`` are those of the sample, or None if it has no dense ones."""
    rng, sets = np.random.default_rng(seed), list[Array | None]([None])
    if points is not None and walk.n > 4 * MAX_ROWS:  # a new graph on the sample is cheaper than cutting the whole one
        everyone = np.arange(len(sample))
        graph = build_index(points, "euclidean", seed, runtime, is_thrifty=True).graph(10, Barrier.among(everyone))
        walk, sample = Kernel.fit(graph, 5, None).walk(graph, True, 0, runtime), everyone
    if points is not None:
        # Clipping keeps a few wild rows from being all that is seen.
        low, high = np.quantile(
            points[some_rows(len(points), min(1000, 8 * block_rows(points)))], [0.002, 0.998], axis=0
        )
        spans, size = np.where(high > low, high - low, 1), block_rows(points)
        mixing = rng.standard_normal((points.shape[1], WIDTH)) if points.shape[1] > WIDTH else np.eye(points.shape[1])
        blocks = (np.clip(points[top : top + size], low, high) for top in range(0, len(points), size))
        sets[0] = np.vstack([(block - low) / spans @ mixing for block in blocks], dtype=np.float32)
    # A step of the walk blurs the cells' borders, which fall by chance.
    step = sparse.diags_array(1 / walk.degree[sample]) @ walk.affinities()[sample]
    for cells, count in _partitions(walk, rng, runtime):
        values = rng.standard_normal((count, WIDTH), np.float32) if count > WIDTH else np.eye(count, dtype=np.float32)
        into_cells = sparse.csr_array(
            (step.data.astype(np.float32), cells[step.indices], step.indptr), (len(sample), count)
        )
        sets.append(into_cells @ values)
    return sets


def _cosine_transform(values: Array, lengths: Array, is_inverse: bool = False) -> Array:
    """Along each run of rows, and then across the runs' means. It is orthogonal."""
    from scipy import fft

    transform, out, starts = fft.idct if is_inverse else fft.dct, values.copy(), np.cumsum(lengths) - lengths
    if is_inverse:
        out[starts] = transform(out[starts], axis=0, norm="ortho")
    for length in np.unique(lengths):
        runs = starts[lengths == length, None] + np.arange(length)
        out[runs] = transform(out[runs], axis=1, norm="ortho")
    if not is_inverse:
        out[starts] = transform(out[starts], axis=0, norm="ortho")
    return out


def _unit_rows(values: Array) -> Array:
    return values / (np.sqrt(np.vecdot(values, values))[:, None] + np.float32(1e-20))


def _white_bands(features: Array, lengths: Array, is_linear: bool) -> Iterator[tuple[Array, Array]]:
    """The features with a flat spectrum, by frequency and by row: first in full, then in ever narrower bands.

    Linear features are also made uncorrelated, or the noisiest would hide the rest. They get no narrow bands:
    there, those of any two smooth signals look a little alike.
    """
    spectrum = _unit_rows(_cosine_transform(features - features.mean(axis=0), lengths))
    # Centring leaves a hole at frequency 0. All views would share it, so it is filled at random.
    rng = np.random.default_rng(zlib.crc32(spectrum[-1].tobytes()))
    spectrum[0] = _unit_rows(rng.standard_normal((1, len(spectrum)), np.float32) @ spectrum)
    if is_linear:
        variances, axes = np.linalg.eigh((spectrum.T @ spectrum).astype(np.float64))
        ridge = variances.mean() * (0.01 + 4 * spectrum.shape[1] / len(spectrum)) + 1e-20
        spectrum = _unit_rows(spectrum @ (axes / np.sqrt(np.maximum(variances, 0) + ridge)).astype(np.float32))
    while True:
        yield spectrum, _cosine_transform(spectrum, lengths, is_inverse=True)
        frequencies = np.arange(len(spectrum)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        kept = -(-lengths // NARROWING)
        if is_linear or not FEWEST_FREQUENCIES <= kept.sum() < len(spectrum):
            return
        spectrum, lengths = spectrum[frequencies < np.repeat(kept, lengths)], kept


def _likeness(first: Array, second: Array) -> Array:
    """Between each two blocks, the inner product of their cross-products, scaled to a sum of variance one."""
    bounds = np.linspace(0, len(first), BLOCKS + 1).astype(int)
    products = np.array([(first[start:stop].T @ second[start:stop]).ravel() for start, stop in pairwise(bounds)])
    likeness = (products @ products.T).astype(np.float64)
    # Adjacent blocks may share the two sides of one jump.
    likeness[np.abs(np.subtract.outer(np.arange(BLOCKS), np.arange(BLOCKS))) <= 1] = 0
    return likeness / (np.sqrt(2 * np.sum(likeness**2)) + 1e-300)


def _sign_test(
    views: list[list[Array | None]], order: Array, lengths: Array, n_resamples: int, seed: int, runtime: Runtime
) -> tuple[float, float]:
    """The p-value and statistic, for the views' sets of features with rows in this order and runs of these lengths."""
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (n_resamples + 1, BLOCKS))
    signs[0] = 1

    def scores(kind: int) -> list[list[Array]]:
        banded = [_white_bands(sets[kind][order], lengths, kind == 0) for sets in views if sets[kind] is not None]  # type: ignore[index]
        return [
            [np.vecdot(signs @ _likeness(*both), signs) for both in zip(*pair, strict=True)]
            for band in zip(*banded, strict=True)
            for pair in combinations(band, 2)
        ]

    statistics = np.max([each for kind in runtime.map(scores, range(len(views[0]))) for each in kind], axis=0)
    # Blocks of rows can be fooled by a rhythm, and blocks of frequencies by a jump. So both must reject.
    pvalues = np.mean(statistics >= statistics[:, :1] - 1e-9, axis=1)
    return float(pvalues.max()), float(statistics[:, 0].min())


def measure_dependence(
    core: Core, views: list[FittedView], groups: Array | None, n_resamples: int = 199, is_ordered: bool = True
) -> CommonTestResult:
    runtime, seed = core.operator.runtime, views[0].seed
    with serial_blas, runtime.stage("test"):
        sample = _sample_in_order(core, groups)

        def features(view: int) -> list[Array | None]:
            walk = core.operator.walks[view]
            own_seed = seed + int(walk.degree.sum() * 1000) % 2**31  # differs between views, whatever their order
            return _feature_sets(walk, views[view].dense_points(sample), sample, own_seed, runtime.quiet())

        sets = runtime.map(features, range(len(views)))

        def shuffled() -> tuple[float, float]:
            order = np.random.default_rng(seed).permutation(len(sample))
            return _sign_test(sets, order, np.array([len(sample)]), n_resamples, seed, runtime)

        if not is_ordered:
            return CommonTestResult(*shuffled(), "permutation")
        labels = np.zeros(len(sample)) if groups is None else groups[core.rows[sample]]
        lengths = np.unique(labels, return_counts=True)[1]
        pvalue, statistic = _sign_test(sets, np.arange(len(sample)), lengths, n_resamples, seed, runtime)
        # Shuffled rows that are dependent reach the least p-value; a near miss is only chance.
        is_undecided = pvalue > LEVEL and shuffled()[0] * (n_resamples + 1) < 1.5
        return CommonTestResult(pvalue, statistic, "shift", is_undecided)
