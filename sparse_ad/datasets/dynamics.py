"""Snapshots of the same samples under changing dynamics."""

import numpy as np
from numpy.typing import ArrayLike

from sparse_ad.datasets.manifolds import TURN

# The waves exp(i (jθ + kp)) whose time averages describe an orbit, as (j, k).
_MODES = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])


def standard_map(n: int, kicks: ArrayLike, n_steps: int = 100, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Orbits of ``p' = p + K sin θ``, ``θ' = θ + p'`` from the same starting points, for each K.

    Parameters
    ----------
    n : int
        Orbits.
    kicks : array of shape (n_snapshots,)
        The values of K. Chaos spreads through the phase space from about 1.
    n_steps, seed : int

    Returns
    -------
    snapshots : array of shape (n_snapshots, n, 8)
        The time averages of four Fourier modes along each orbit, real and imaginary parts.
    starts : array of shape (n, 2)
        θ and p, from 0 to 2π.
    """
    starts, kick = TURN * np.random.default_rng(seed).random((n, 2)), np.asarray(kicks, dtype=float)[:, None]
    angle, momentum = np.repeat(starts.T[:, None], len(kick), axis=1)
    sums = np.zeros((len(_MODES), len(kick), n), complex)
    for _ in range(n_steps):
        turn, push = np.exp(1j * angle), np.exp(1j * momentum)
        sums += [turn**j * push**k for j, k in _MODES]
        momentum = momentum + kick * turn.imag
        angle = (angle + momentum) % TURN
    return np.moveaxis(np.concatenate([sums.real, sums.imag]), 0, -1) / n_steps, starts


def double_gyre(n: int, n_snapshots: int = 21, duration: float = 10.0, seed: int = 0) -> np.ndarray:
    """Tracers in two gyres on [0, 2] × [0, 1], whose dividing line sways once in each unit of time.

    The stream function is ``sin(π f) sin(π y) / 4``, with ``f = a x² + (1 − 2a) x`` and ``a = sin(2π t) / 4``.
    A core near (0.5, 0.5) and one near (1.5, 0.5) hold together, while the fluid around them mixes.

    Returns
    -------
    array of shape (n_snapshots, n, 2)
        Positions at even times from 0 to ``duration``.
    """
    from scipy.integrate import solve_ivp

    def velocity(time: float, state: np.ndarray) -> np.ndarray:
        (x, y), sway = state.reshape(2, n), np.sin(TURN * time) / 4
        across, slope = np.pi * (sway * x**2 + (1 - 2 * sway) * x), 2 * sway * x + 1 - 2 * sway
        return np.pi / 4 * np.r_[-np.sin(across) * np.cos(np.pi * y), np.cos(across) * np.sin(np.pi * y) * slope]

    starts = np.random.default_rng(seed).random((2, n)) * [[2], [1]]
    times = np.linspace(0, duration, n_snapshots)
    paths = solve_ivp(velocity, (0, duration), starts.ravel(), t_eval=times, rtol=1e-6, atol=1e-8).y
    return np.ascontiguousarray(paths.reshape(2, n, n_snapshots).T)


def evolving_barbell(
    n: int, n_snapshots: int = 20, noise: float = 0.05, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """A long sphere whose waist narrows until it is a barbell, with noise drawn afresh in each snapshot.

    Returns
    -------
    snapshots : array of shape (n_snapshots, n, 3)
    latent : array of shape (n, 3)
        Each sample's place on the unit sphere. The first column runs along the barbell.
    """
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal((n, 3))
    latent /= np.linalg.norm(latent, axis=1, keepdims=True)
    snapshots = np.repeat(latent[None] * [2, 1, 1], n_snapshots, axis=0)
    snapshots[..., 1:] *= (1 - np.linspace(0, 0.7, n_snapshots)[:, None] * np.exp(-8 * latent[:, 0] ** 2))[..., None]
    return snapshots + noise * rng.standard_normal(snapshots.shape), latent
