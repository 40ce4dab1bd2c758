"""What form a few coordinates take: clusters, a loop, or a mere function of the row number."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.regression import SmoothBasis, regress
from sparse_ad.inputs.rows import some_rows

SAMPLE_ROWS, HARMONIC_ROWS = 10_000, 1000
HARMONIC = 0.7  # of a column's variance
TIGHT = 0.82  # of the variance lies between clusters; cutting a line or a circle into parts explains 0.81
BY_CHANCE = 0.8  # more than that, over the root of the number of rows
MOST_GAPS, IN_GAPS = 32, 0.7  # a lumpy column has this share of its range in so many gaps
BORDER, ON_BORDERS = 0.2, 0.08  # of the way between two centres, and the most of any cluster that may lie there
HOLE, IN_HOLE = 0.5, 0.05  # a loop has under this share of its samples within this part of its radius; a disc has 0.12
SECTORS, THINNEST = 10, 0.1  # each sector of a loop has at least this part of an even share
PARTS, FOLLOWS = 12, 0.9  # a coordinate follows the rows if its means over so many runs hold this share of its variance
EPISODE, HELD = 0.05, 0.8  # an episode is a run of this share of the rows, which holds this much of a coordinate


def whitening(columns: Array) -> Array:
    """The matrix that gives the columns unit variance and no correlation, and turns them least."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(columns, rowvar=False, bias=True)))
    return axes / np.sqrt(np.maximum(variances, 1e-12 * variances[-1] + 1e-300)) @ axes.T


def _whitened(columns: Array) -> Array:
    return (columns - columns.mean(axis=0)) @ whitening(columns)


def _are_clusters(columns: Array) -> bool:
    """Whether k-means, with one cluster more than there are columns, finds them tight and apart."""
    points = _whitened(columns)
    # Such clusters sit at the corners of a simplex, so each seed is the sample farthest from the span of the others.
    rest, seeds = np.c_[points, np.ones(len(points))], []
    for _ in range(rest.shape[1]):
        seeds.append(np.argmax(np.vecdot(rest, rest)))
        rest -= np.outer(rest @ rest[seeds[-1]], rest[seeds[-1]] / (rest[seeds[-1]] @ rest[seeds[-1]] + 1e-300))
    centres = points[seeds]
    for _ in range(8):
        nearness = points @ centres.T - np.vecdot(centres, centres) / 2
        members = np.eye(len(seeds))[np.argmax(nearness, axis=1)]
        earlier, centres = centres, members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    second, first = np.argsort(nearness, axis=1)[:, -2:].T
    margins = np.ptp(np.sort(nearness, axis=1)[:, -2:], axis=1)
    is_between = margins < BORDER / 2 * np.sum((earlier[first] - earlier[second]) ** 2, axis=1)
    on_borders = np.max(is_between @ members / np.maximum(members.sum(axis=0), 1))
    means = members @ centres
    tightness = np.linalg.eigvalsh(means.T @ means / len(points))[0]  # in the worst direction
    return bool(tightness > TIGHT + BY_CHANCE / np.sqrt(len(points)) and on_borders < ON_BORDERS)


def count_clusters(columns: Array) -> int:
    """Into how many clusters the leading columns part the rows; 1 if they do not."""
    counts = range(min(columns.shape[1], len(columns) // 10), 0, -1)
    return next((count + 1 for count in counts if _are_clusters(columns[:, :count])), 1)


def is_lumpy(column: Array) -> bool:
    """Whether the values gather in lumps with empty gaps between, however many more than the columns could part."""
    gaps = np.sort(np.diff(np.sort(column)[len(column) // 100 : len(column) - len(column) // 100]))
    return bool(gaps[len(gaps) - min(MOST_GAPS, len(column) // 20) :].sum() > IN_GAPS * gaps.sum())


def _is_harmonic(columns: Array, column: int) -> bool:
    """Whether a column is a smooth function of the earlier ones."""
    sample = columns[some_rows(len(columns), HARMONIC_ROWS)]
    earlier, folds = sample[:, :column], np.arange(len(sample)) % 2
    return bool(regress(SmoothBasis.over(earlier).at(earlier), sample[:, [column]], folds).shares[0] > HARMONIC)


def find_loop(columns: Array) -> tuple[int, int] | None:
    """The first two columns whose rows go all the way round a hole. Two harmonics of a line may, and do not count."""
    for pair in ((first, second) for second in range(columns.shape[1]) for first in range(second)):
        x, y = _whitened(columns[:, pair]).T
        radii, sectors = np.hypot(x, y), np.histogram(np.arctan2(y, x), SECTORS, (-np.pi, np.pi))[0]
        is_ring = np.mean(radii < HOLE * np.median(radii)) < IN_HOLE and sectors.min() >= THINNEST * sectors.mean()
        if is_ring and not any(_is_harmonic(columns, column) for column in pair if column):
            return pair
    return None


def follows_rows(column: Array) -> bool:
    """Whether a column, in the order of the rows, is a slow function of the row number."""
    within = np.mean([part.var() for part in np.array_split(column, min(PARTS, len(column)))])
    return len(column) >= 5 * PARTS and bool(within < (1 - FOLLOWS) * column.var())


def find_episode(column: Array) -> tuple[int, int] | None:
    """The start and stop of a short run of rows that holds most of a column."""
    totals = np.cumsum((column - np.median(column)) ** 2)
    start, stop = np.searchsorted(totals, totals[-1] * np.array([1 - HELD, 1 + HELD]) / 2)
    return (int(start), int(stop) + 1) if stop + 1 - start < EPISODE * len(column) else None
