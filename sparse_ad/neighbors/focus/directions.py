"""Directions in a view's features that matter, each set as a matrix to multiply rows by.

Rows are centred float32 arrays, but for those that ``principal_axes`` takes.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

RIDGE = 0.01  # of the mean variance: fainter directions are not magnified in full
SPARE_AXES = 8
ROUNDS, FUNCTIONS = 12, 12  # of the rough alternating diffusion whose gradients are taken


def _whitening(covariance: Array, ridge: float = RIDGE) -> Array:
    variances, axes = np.linalg.eigh(covariance.astype(np.float64))
    variances = np.maximum(variances, 0)
    return (axes / np.sqrt(variances + ridge * variances.mean() + 1e-30)).astype(np.float32)


def _covariance(rows: Array) -> Array:
    return rows.T @ rows / len(rows)


def covariance_root(rows: Array) -> Array:
    """As few rows as there are features, with the same products between columns as these."""
    variances, axes = np.linalg.eigh(_covariance(rows.astype(np.float64)))
    return (axes * np.sqrt(np.maximum(variances, 0))).T


def leading_axes(covariance: Array, count: int) -> Array:
    """The ``count`` directions of most variance, the first first."""
    return np.linalg.eigh(covariance.astype(np.float64))[1][:, : -count - 1 : -1].astype(np.float32)


def principal_axes(rows: Any, centre: Array, count: int) -> Array:
    """The same for dense or sparse rows, by subspace iteration. Their covariance is formed only if that is quicker."""
    (n, width), columns = rows.shape, count + SPARE_AXES
    is_narrow = not sparse.issparse(rows) and width < 10 * columns
    covariance = rows.T @ rows - n * np.outer(centre, centre) if is_narrow else None

    def combine(scores: Array) -> Array:
        return rows.T @ scores - np.outer(centre, scores.sum(axis=0))

    images = combine(np.random.default_rng(0).standard_normal((n, columns), np.float32))
    for _ in range(3):
        images = images / (np.linalg.norm(images.astype(np.float64), axis=0) + 1e-300)
        variances, rotation = np.linalg.eigh(images.T @ images)
        axes = (images @ (rotation / np.sqrt(np.maximum(variances, 1e-12)))).astype(np.float32)
        images = combine(rows @ axes - centre @ axes) if covariance is None else covariance @ axes
    return axes @ leading_axes(axes.T @ images, count)


def canonical_directions(views: list[Array]) -> list[Array]:
    """Each view's directions that the others predict linearly, weighted by the share of variance predicted."""
    whitenings = [_whitening(_covariance(view)) for view in views]
    white, n, maps = [view @ whitening for view, whitening in zip(views, whitenings, strict=True)], len(views[0]), []
    joint = _covariance(np.hstack(white))
    owners = np.repeat(np.arange(len(views)), [view.shape[1] for view in views])
    for view, whitening in enumerate(whitenings):
        cross = joint[owners == view][:, owners != view]
        if len(views) > 2:
            cross = cross @ _whitening(joint[owners != view][:, owners != view])
        squares, axes = np.linalg.eigh((cross @ cross.T).astype(np.float64))
        by_chance = 1.3 * np.sqrt(cross.shape).sum() ** 2 / n  # a little above the largest between unrelated views
        maps.append(whitening @ (axes * np.maximum(squares - by_chance, 0)).astype(np.float32))
    return maps


def steady_directions(rows: Array, other_walks: list[sparse.csr_array]) -> Array:
    """Directions that change little between neighbours in other views, weighted by the root of that correlation.

    They may depend on the common variable in any way, where canonical ones need a linear partner.
    """
    whitening = _whitening(_covariance(rows))
    white = rows @ whitening
    lagged = white.T @ sum(walk @ white for walk in other_walks) / (len(rows) * len(other_walks))
    correlations, axes = np.linalg.eigh((lagged + lagged.T).astype(np.float64) / 2)
    by_chance = 3 * np.sqrt(rows.shape[1] / max(other_walks[0].nnz, 1))
    return whitening @ (axes * np.sqrt(np.maximum(correlations - by_chance, 0))).astype(np.float32)


def common_functions(walks: list[sparse.csr_array]) -> list[Array]:
    """For each view, the slowest functions of a rough alternating diffusion, as the other views place them."""
    n, n_views = walks[0].shape[0], len(walks)
    blocks = [np.random.default_rng(0).standard_normal((n, FUNCTIONS), np.float32)] * n_views

    def from_others(view: int) -> Array:
        return np.sum(blocks[:view] + blocks[view + 1 :], axis=0)

    for _ in range(ROUNDS):
        for view, walk in enumerate(walks):
            blocks[view] = walk @ from_others(view)
            blocks[view] -= np.full(n, 1 / n, np.float32) @ blocks[view]
        whitening = _whitening(_covariance(np.vstack(blocks)), 1e-6)
        blocks[:] = [block @ whitening for block in blocks]
    placed = [from_others(view) for view in range(n_views)]
    agreement = np.vstack(blocks).T @ np.vstack(placed)
    values, rotation = np.linalg.eigh(agreement + agreement.T)
    return [block @ (rotation * (np.maximum(values, 0) / max(values[-1], 1e-30)) ** 2) for block in placed]


def gradient_directions(rows: Array, graph: Array, functions: Array) -> Array:
    """Directions along which ``functions`` change within the view's own neighbourhoods, weighted by how surely.

    They show a common variable that no linear function does, such as the twist of a torus.
    """
    width = rows.shape[1]
    signal, noise = np.zeros((2, width, width))
    for start in range(0, len(graph), 512):
        steps, changes = rows[graph[start : start + 512]], functions[graph[start : start + 512]]
        centring = np.eye(graph.shape[1], dtype=np.float32) - np.float32(1 / graph.shape[1])
        steps, changes = centring @ steps, centring @ changes
        slopes = (changes.transpose(0, 2, 1) @ steps).reshape(-1, width)
        unrelated = (steps * np.sqrt(np.vecdot(changes, changes))[..., None]).reshape(-1, width)
        signal += slopes.T @ slopes
        noise += unrelated.T @ unrelated  # what ``signal`` would be if steps and changes were independent
    whitening = _whitening(noise)
    ratios, axes = np.linalg.eigh(whitening.T @ signal @ whitening)
    by_chance = max(1.0, np.quantile(ratios, 0.5) if width > 6 else 0)
    return whitening @ (axes * np.sqrt(np.maximum(ratios - by_chance, 0))).astype(np.float32)
