"""Two cameras on three rotating figures, after section 6.3 of Lederman and Talmon."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sparse_ad.datasets.manifolds import TURN, Scene

# A figure is a list of balls: (sideways, up, forward, radius, colour), in a picture that spans -1 to 1.
Ball = tuple[float, float, float, float, tuple[int, int, int]]
_GREEN, _LIME, _RED = (70, 190, 80), (200, 240, 120), (230, 70, 50)
_BROWN, _CREAM, _WHITE, _PINK = (200, 140, 80), (240, 215, 170), (235, 235, 245), (245, 130, 170)
_PARROT: list[Ball] = [
    (0, -0.25, 0, 0.48, _GREEN),
    (0, 0.42, 0.30, 0.36, _LIME),
    (0, 0.36, 0.72, 0.19, _RED),
    (0, -0.55, -0.48, 0.28, _GREEN),
    (0, -0.72, -0.76, 0.19, _RED),
    (0.52, -0.05, -0.05, 0.26, _LIME),
]
_DOG: list[Ball] = [
    (0, -0.50, 0.08, 0.27, _BROWN),
    (0, -0.52, -0.16, 0.25, _BROWN),
    (0, -0.18, 0.28, 0.22, _CREAM),
    (0, -0.22, 0.49, 0.10, _BROWN),
    (0, -0.28, -0.40, 0.09, _CREAM),
    (0.20, -0.05, 0.22, 0.10, _BROWN),
]
_RABBIT: list[Ball] = [
    (0, -0.40, -0.15, 0.47, _WHITE),
    (0, 0.12, 0.40, 0.33, _WHITE),
    (0, 0.06, 0.76, 0.13, _PINK),
    (0.20, 0.55, 0.30, 0.19, _PINK),
    (0.27, 0.80, 0.22, 0.16, _PINK),
    (-0.33, 0.46, 0.32, 0.19, _PINK),
    (0, -0.50, -0.72, 0.21, _PINK),
]
_BACKGROUND = (25, 28, 36)
_POSES = 120
_SPEEDS = np.array([-0.8, 1.1, 0.65])  # turns a second, on average


def _render_poses(figure: list[Ball], size: int) -> np.ndarray:
    """One full turn seen from slightly above, as (poses, size, size, 3), drawn at twice the size to smooth edges."""
    grid = np.linspace(-1, 1, 2 * size, dtype="f4")
    angle = (TURN * np.arange(_POSES, dtype="f4") / _POSES)[:, None, None]
    nearest = np.full((_POSES, 2 * size, 2 * size), -np.inf, "f4")
    picture = np.empty((*nearest.shape, 3), "f4")
    picture[:] = _BACKGROUND
    for sideways, up, forward, radius, colour in figure:
        across = sideways * np.cos(angle) + forward * np.sin(angle)
        depth = forward * np.cos(angle) - sideways * np.sin(angle)
        bulge = radius**2 - (grid - across) ** 2 - (grid[::-1, None] - (0.9 * up - 0.3 * depth)) ** 2
        height = np.sqrt(np.maximum(bulge, 0))
        seen = (bulge > 0) & (depth + height > nearest)
        nearest[seen] = (depth + height)[seen]
        picture[seen] = (0.35 + 0.65 * height[seen, None] / radius) * np.array(colour, "f4")
    return np.mean([picture[:, row::2, column::2] for row in (0, 1) for column in (0, 1)], axis=0)


def _film(figure: list[Ball], angles: np.ndarray, size: int) -> np.ndarray:
    """Blend the two nearest rendered poses, so that the figure turns continuously."""
    poses = _render_poses(figure, size)
    steps = np.roll(poses, -1, axis=0) - poses
    fraction, pose = np.modf(angles * _POSES)
    pose = pose.astype(int) % _POSES
    frames = np.empty((len(angles), size, size, 3), np.uint8)
    for start in range(0, len(angles), 64):
        block = slice(start, start + 64)
        frames[block] = poses[pose[block]] + fraction[block, None, None, None].astype("f4") * steps[pose[block]] + 0.5
    return frames


def _irregular_angles(times: Sequence[ArrayLike], rng: np.random.Generator) -> list[np.ndarray]:
    """For each camera, the three figures' angles. Every second, each figure heads for a new speed."""
    from scipy.interpolate import make_interp_spline

    seconds = np.arange(int(max(np.asarray(each).max() for each in times)) + 2)
    speeds = _SPEEDS * rng.uniform(0.3, 1.7, (len(seconds), 3))
    start, angles = rng.random(3), make_interp_spline(seconds, speeds, k=1).antiderivative()
    return [(start + angles(each)).T % 1 for each in times]


def two_cameras(
    n: int = 4000,
    seed: int = 0,
    size: int = 32,
    turns: Sequence[float] | None = None,
    times: Sequence[ArrayLike] | None = None,
) -> Scene:
    """Rendered frames of two cameras that both see a small dog, and each a larger figure of its own.

    Camera 1 sees a parrot and the dog, and camera 2 the dog and a rabbit. All three stand on turntables.

    Parameters
    ----------
    n, seed : int
    size : int
        Height of a frame in pixels. It is twice as wide.
    turns : three numbers, optional
        Turns that the parrot, the dog and the rabbit make over the ``n`` frames, such as
        ``(-310.3, 450.2, 269.7)``. With whole numbers the frames repeat. By default each frame
        has independent random angles.
    times : two arrays, optional
        The seconds, from 0, at which each camera takes a frame, in place of ``n`` and ``turns``. The figures then
        turn at irregular speeds of about one turn a second, and ``x`` belongs to the first camera's frames.

    Returns
    -------
    views : list of two uint8 arrays of shape (n, size, 2 * size, 3)
    x : array of shape (n,)
        The dog's angle, in turns.
    """
    rng = np.random.default_rng(seed)
    if times is not None:
        if turns is not None or len(times) != 2 or min(np.asarray(each).min() for each in times) < 0:
            raise ValueError("times needs the seconds, from 0, of each of two cameras, and does not go with turns")
        first, second = _irregular_angles(times, rng)
    elif turns is None:
        first = second = rng.random((3, n))
    elif len(turns) == 3:
        first = second = (rng.random((3, 1)) + np.outer(turns, np.arange(n) / n)) % 1
    else:
        raise ValueError(f"turns needs one number for each of the three figures, not {turns!r}")
    # The second camera sees the dog from another side, so the two pictures of it differ.
    shots = [(_PARROT, first[0]), (_DOG, first[1])], [(_DOG, (second[1] + 0.3) % 1), (_RABBIT, second[2])]
    return [np.concatenate([_film(*shot, size) for shot in both], axis=2) for both in shots], first[1]
