"""Pairs of manifolds that share one circular variable."""

import numpy as np

TURN = 2 * np.pi
Scene = tuple[list[np.ndarray], np.ndarray]


def _torus(radius: np.ndarray | float, minor: np.ndarray, major: np.ndarray) -> np.ndarray:
    ring = 10 + radius * np.cos(TURN * minor)
    return np.c_[ring * np.cos(TURN * major), ring * np.sin(TURN * major), radius * np.sin(TURN * minor)]


def tori(n: int, seed: int = 0) -> Scene:
    """Two tori that share their major angle: Lederman and Talmon, eqs. (83)-(84).

    Returns
    -------
    views : list of two arrays of shape (n, 3)
    x : array of shape (n,)
        The common angle, in turns.
    """
    x, y, z = np.random.default_rng(seed).random((3, n))
    return [_torus(4, y, x), _torus(2, z, x)], x


def twisted_tori(n: int, seed: int = 0) -> Scene:
    """Two tori around which the common angle winds: Lederman and Talmon, eqs. (85)-(86).

    A misplaced parenthesis of (85) is mended, so that the first view is a torus.

    Returns
    -------
    views : list of two arrays of shape (n, 3)
    x : array of shape (n,)
        The common angle, in turns.
    """
    x, y, z = np.random.default_rng(seed).random((3, n))
    return [_torus(4 * (1 + 0.25 * np.cos(TURN * x)), x + 4 * y, y), _torus(2, x - 2 * z, z)], x


def closed_curve(angle: np.ndarray, rng: np.random.Generator, dim: int = 64) -> np.ndarray:
    """A random smooth loop: what one rotating object looks like after a random projection.

    Parameters
    ----------
    angle : array of shape (n,)
        Positions along the loop, in turns.
    rng : numpy.random.Generator
        Draws the loop's shape.
    dim : int
        Columns of the result.
    """
    harmonics = np.arange(1, 13)
    phase = TURN * angle[:, None] * harmonics
    waves = (np.c_[np.cos(phase), np.sin(phase)] / np.tile(harmonics, 2) ** 1.5).astype("f4")
    return waves @ (rng.standard_normal((24, dim)) / np.sqrt(dim)).astype("f4")


def loops(n: int, seed: int = 0, common: float = 0.5, n_private: int = 1, noise: float = 0.02) -> Scene:
    """Two 64-dimensional views, each a weak common loop plus stronger private ones.

    Parameters
    ----------
    n, seed : int
    common : float
        Size of the common loop, where a private one has size 1.
    n_private : int
        Private loops in each view.
    noise : float
        Typical length of a sample's noise vector.

    Returns
    -------
    views : list of two float32 arrays of shape (n, 64)
    x : array of shape (n,)
        The common angle, in turns.
    """
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    views = []
    for _ in range(2):
        view = common * closed_curve(x, rng) + noise / 8 * rng.standard_normal((n, 64), dtype="f4")
        for _ in range(n_private):
            view += closed_curve(rng.random(n), rng)
        views.append(view)
    return views, x
