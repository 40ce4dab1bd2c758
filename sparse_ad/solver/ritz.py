"""The small dense problems inside LOBPCG. Each works on coefficients of the basis [X, W, P]."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array


def _whitening(gram: Array, lengths: Array, floor: float) -> tuple[Array, float]:
    """Coefficients of an orthonormal basis, without dependent directions, and how near to dependent it was."""
    used = np.flatnonzero(lengths > 0)
    spread, directions = np.linalg.eigh(gram[np.ix_(used, used)] / np.outer(lengths[used], lengths[used]))
    kept = spread > floor
    whitening = np.zeros((len(gram), kept.sum()))
    whitening[used] = directions[:, kept] / np.sqrt(spread[kept]) / lengths[used, None]
    return whitening, float(spread.min(initial=1.0))


def _padded(columns: Array, width: int) -> Array:
    return np.pad(columns, ((0, 0), (0, width - columns.shape[1])))


class RitzStep(NamedTuple):
    gaps: Array  # Ritz values of I − A, ascending
    iterate: Array  # coefficients of the new X
    move: Array  # coefficients of the new P, orthonormal and orthogonal to X
    rank: int  # columns of X that are not zero
    independence: float  # the smallest eigenvalue of the basis's correlation matrix


def ritz_step(gram: Array, overlap: Array, stiffness: Array, floor: float) -> RitzStep:
    """Rayleigh–Ritz outside the trivial vector, whose products with the basis are ``overlap``."""
    width, deflated = len(gram) // 3, gram - np.outer(overlap, overlap)
    whitening, independence = _whitening(deflated, np.sqrt(np.diag(gram)), floor)
    gaps, rotation = np.linalg.eigh(whitening.T @ (stiffness + stiffness.T) @ whitening / 2)
    vectors, rank = whitening @ rotation, min(width, len(gaps))
    # The old X, less its part in the new one, spans the last move.
    others = vectors[:, rank:]
    directions, sizes, _ = np.linalg.svd(others.T @ deflated[:, :width], full_matrices=False)
    move = others @ directions[:, sizes > 0]
    gaps = np.pad(gaps[:rank], (0, width - rank), constant_values=gaps[rank - 1] if rank else 1)
    return RitzStep(gaps, _padded(vectors[:, :rank], width), _padded(move, width), rank, independence)


def fresh_directions(gram: Array, overlap: Array, floor: float) -> Array:
    """Coefficients that make W orthonormal, and orthogonal to X and P."""
    width, deflated = len(gram) // 3, gram - np.outer(overlap, overlap)
    search = slice(width, 2 * width)
    projected = -deflated[:, search]
    projected[search] = np.eye(width)
    whitening, _ = _whitening(projected.T @ deflated @ projected, np.sqrt(np.diag(gram)[search]), floor)
    return _padded(projected @ whitening, width)
