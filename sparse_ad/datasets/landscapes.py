"""Pairs of images of one landscape, of which a known part has changed."""

import numpy as np
from scipy import ndimage

N_COVERS = 6


def _field(shape: tuple[int, int], width: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth noise of unit variance, with features about ``width`` pixels across."""
    field = np.fft.ifft2(ndimage.fourier_gaussian(np.fft.fft2(rng.standard_normal(shape)), width)).real
    return (field - field.mean()) / field.std()


def _sense(cover: np.ndarray, texture: np.ndarray, n_bands: int, rng: np.random.Generator) -> np.ndarray:
    """Each band ranks the covers in its own order, and responds to the texture in its own way."""
    levels = rng.permuted(np.tile(np.linspace(0, 1, N_COVERS), (n_bands, 1)), axis=1).T
    return levels[cover] + texture[..., None] * rng.uniform(-0.04, 0.04, levels.shape)[cover]


def two_sensors(
    shape: tuple[int, int] = (200, 200),
    changed: float = 0.05,
    bands: tuple[int, int] = (3, 2),
    noise: float = 0.05,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A landscape of six land covers, seen by a visible sensor and later by a blurrier, thermal-like one.

    The sensors' responses are unrelated, so subtracting the images shows nothing.

    Parameters
    ----------
    shape : (height, width)
    changed : float
        The share of the pixels that get another cover.
    bands : (int, int)
        Of the first image and of the second.
    noise : float
        Its standard deviation, where the covers' levels span 1.
    seed : int

    Returns
    -------
    before, after : float32 arrays of shape (height, width, bands)
    mask : boolean array of shape (height, width)
    """
    rng = np.random.default_rng(seed)
    cover = np.argmax([_field(shape, 8, rng) for _ in range(N_COVERS)], axis=0)
    texture, pressure = _field(shape, 2, rng), _field(shape, 8, rng)
    mask = pressure > np.quantile(pressure, 1 - changed)
    patches, count = ndimage.label(mask)
    later = (cover + mask * rng.integers(1, N_COVERS, count + 1)[patches]) % N_COVERS
    before = _sense(cover, texture, bands[0], rng)
    after = ndimage.gaussian_filter(_sense(later, texture, bands[1], rng), (1, 1, 0))
    before, after = ((image + noise * rng.standard_normal(image.shape)).astype("f4") for image in (before, after))
    return before, after, mask
