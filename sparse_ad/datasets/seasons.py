"""Many dates of one landscape, with seasons, clouds, and changes whose dates are known."""

import numpy as np
from scipy import ndimage

from sparse_ad.datasets.landscapes import _field

DATES_A_YEAR = 12
HAZE = 0.1  # of the clouds' area: the fringe that their mask misses


def seasonal_landscape(
    shape: tuple[int, int] = (120, 120),
    n_dates: int = 24,
    bands: int = 3,
    changed: float = 0.05,
    clouds: float = 0.2,
    noise: float = 0.05,
    n_covers: int = 5,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Monthly images of land covers that each have their own seasons. Some patches take another cover for good.

    Parameters
    ----------
    shape : (height, width)
    n_dates, bands : int
    changed : float
        The share of the pixels that get another cover, in the middle two thirds of the series.
    clouds : float
        The mean share of the pixels that are NaN. A fringe of haze around them is not masked.
    noise : float
        Its standard deviation, where the covers' levels span 1.
    n_covers : int
    seed : int

    Returns
    -------
    images : float32 array of shape (n_dates, height, width, bands)
    date : int array of shape (height, width)
        The first image with the new cover, or -1.
    """
    rng = np.random.default_rng(seed)
    cover = np.argmax([_field(shape, 8, rng) for _ in range(n_covers)], axis=0)
    texture, pressure = _field(shape, 2, rng)[..., None].astype(np.float32), _field(shape, 5, rng)
    patches, count = ndimage.label(pressure > np.quantile(pressure, 1 - changed))
    margin = max(1, n_dates // 6)
    date = np.r_[-1, rng.integers(margin, n_dates - margin + 1, count)][patches]
    later = (cover + np.r_[0, rng.integers(1, n_covers, count)][patches]) % n_covers
    levels = rng.permuted(np.tile(np.linspace(0, 1, n_covers), (bands, 1)), axis=1).T
    swings, phases, grains = rng.random((3, n_covers, bands))
    images = np.empty((n_dates, *shape, bands), np.float32)
    for position, image in enumerate(images):
        now = np.where(position >= date, later, cover)
        image[:] = (levels + 0.4 * swings * np.sin(2 * np.pi * (position / DATES_A_YEAR + phases)))[now]
        image += texture * (0.1 * grains - 0.05)[now] + noise * rng.standard_normal(image.shape, np.float32)
        image[:] = rng.uniform(0.7, 1.3, bands) * image + rng.normal(0, 0.2, bands)  # the light of the day
        if clouds:
            sky, hidden = _field(shape, 12, rng), rng.beta(0.5, 0.5 / clouds - 0.5)
            fringe, edge = np.quantile(sky, [max(0, 1 - hidden * (1 + HAZE)), 1 - hidden])
            image[sky > fringe] = (image[sky > fringe] + 1.5) / 2
            image[sky > edge] = np.nan
    return images, date
