"""Smooth functions of an embedding, fitted by ridge regression and judged on held-out rows.

Nearest neighbours in an embedding would not do: they follow its finest wrinkles, which are one view's own.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import some_rows
from sparse_ad.neighbors import Barrier

MOST_CENTRES, ROWS_PER_CENTRE, CANDIDATES = 128, 8, 1024
FINEST = 0.12  # of the embedding's radius: about the tenth harmonic of a loop
RIDGES = 1e-4, 1e-3, 1e-2, 0.1, 1.0  # of the mean variance of the predictors
FOLDS, RUN_WINDOWS, FEWEST_UNITS = 4, 4, 16


class SmoothBasis(NamedTuple):
    """The coordinates themselves, and Gaussian bumps that cover them evenly."""

    centres: Array
    radius: float
    width: float

    @classmethod
    def over(cls, coordinates: Array) -> "SmoothBasis":
        points = coordinates[some_rows(len(coordinates), CANDIDATES)].astype(np.float64)
        radius = float(np.sqrt(points.var(axis=0).sum())) or 1.0
        chosen, squares = [0], np.full(len(points), np.inf)
        for _ in range(min(MOST_CENTRES, len(coordinates) // ROWS_PER_CENTRE + 1)):
            offsets = points - points[chosen[-1]]
            squares = np.minimum(squares, np.vecdot(offsets, offsets))
            chosen.append(int(np.argmax(squares)))
            if squares[chosen[-1]] < (FINEST * radius / 2) ** 2:
                break
        return cls(points[chosen[:-1]], radius, max(FINEST * radius, 2 * float(np.sqrt(squares.mean()))))

    def at(self, coordinates: Array) -> Array:
        points, centres = ((each / self.width).astype(np.float32) for each in (coordinates, self.centres))
        exponents = points @ centres.T - (np.vecdot(points, points)[:, None] + np.vecdot(centres, centres)) / 2
        return np.c_[np.exp(np.maximum(exponents, -30)), points * np.float32(self.width / self.radius)]


class Regression(NamedTuple):
    coefficients: Array  # (n_predictors, n_columns)
    intercepts: Array
    variances: Array  # of each column
    shares: Array  # of each column's variance, predicted on held-out rows; NaN for a constant one

    def predict(self, predictors: Array) -> Array:
        return predictors @ self.coefficients.astype(predictors.dtype) + self.intercepts.astype(predictors.dtype)


def folds_among(barrier: Barrier) -> Array:
    """A fold for each row. Rows of one group, or close in time, share one."""
    units = np.unique(barrier.units(RUN_WINDOWS, FEWEST_UNITS), return_inverse=True)[1]
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % FOLDS


def regress(predictors: Array, values: Any, folds: Array) -> Regression:
    """Each column of ``values``, dense or sparse, with the ridge that serves it best."""
    n, centre = len(predictors), predictors.mean(axis=0, dtype=np.float64)
    predictors, values = predictors - centre, values.astype(np.float64)
    means = values.mean(axis=0)
    values, offsets = (values, means) if sparse.issparse(values) else (values - means, 0)
    squares = (values * values).sum(axis=0) - n * offsets**2
    parts = [(predictors[folds == fold], values[folds == fold]) for fold in np.unique(folds)]
    grams = [x.T @ x for x, _ in parts]
    crosses = [x.T @ y - np.outer(x.sum(axis=0), offsets) for x, y in parts]
    gram, cross = np.sum(grams, axis=0), np.sum(crosses, axis=0)
    ridges = np.multiply(RIDGES, np.trace(gram) / len(gram) + 1e-300)
    gains = np.zeros((len(ridges), len(means)))
    for held_gram, held_cross in zip(grams, crosses, strict=True):
        variances, axes = np.linalg.eigh(gram - held_gram)
        known, held_gram, held_cross = axes.T @ (cross - held_cross), axes.T @ held_gram @ axes, axes.T @ held_cross
        for gain, ridge in zip(gains, ridges, strict=True):
            weights = known / (variances + ridge)[:, None]
            gain += np.einsum("ij,ij->j", weights, 2 * held_cross - held_gram @ weights)
    variances, axes = np.linalg.eigh(gram)
    is_predicted = gains.max(axis=0) > 0
    coefficients = axes @ (axes.T @ cross / (variances[:, None] + ridges[gains.argmax(axis=0)])) * is_predicted
    is_constant = squares <= 1e-24 * n * means**2 + 1e-12 * n * offsets**2
    shares = np.where(is_constant, np.nan, np.clip(gains.max(axis=0) / np.where(is_constant, 1, squares), 0, 1))
    return Regression(coefficients, means - centre @ coefficients, squares / n * ~is_constant, shares)
