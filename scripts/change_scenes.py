"""Pairs of images with known changes: generated, or planted in real images. Each is (before, after, truth)."""

import numpy as np
from scipy import ndimage
from skimage.measure import block_reduce

PATCH = 10


def with_noise(image, share, rng):
    return image + share * image.std(axis=(0, 1)) * rng.standard_normal(image.shape)


def altered_copies(before, after, truth):
    """One pair as it might also have come. The truth may be NaN."""
    pair, rng = (
        [np.atleast_3d(before).astype(float), np.atleast_3d(after).astype(float), truth],
        np.random.default_rng(0),
    )
    height, width = truth.shape
    thirds = [block_reduce(x[: height // 3 * 3, : width // 3 * 3], (3, 3, 1)[: x.ndim], np.mean) for x in pair]
    corners = [(top * height // 8, left * width // 8) for top in range(5) for left in range(5)]
    quarters = [np.s_[top : top + height // 2, left : left + width // 2] for top, left in corners]
    shares = [np.mean(truth[quarter] == 1) for quarter in quarters]
    changed = [quarters[at] for at in np.argsort(shares) if shares[at] > 0.005]
    return {
        "as it is": pair,
        "flipped": [x[::-1].swapaxes(0, 1) for x in pair],
        "swapped": [pair[1], pair[0], truth],
        "cropped": [x[: 5 * height // 6, width // 6 :] for x in pair],
        "3 times coarser": [*thirds[:2], thirds[2].round()],
        "2 times finer": [x.repeat(2, axis=0).repeat(2, axis=1) for x in pair],
        "middle band": [*(x[..., x.shape[2] // 2] for x in pair[:2]), truth],
        "speckle, 50 looks": [*(x * rng.gamma(50, 1 / 50, (height, width, 1)) for x in pair[:2]), truth],
        "most changed part": [x[changed[-1]] for x in pair],
        "least changed part": [x[changed[0]] for x in pair],
    }


def _field(shape, width, rng):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width, mode="wrap")
    return field / field.std()


def flood(side=300, changed=0.1, looks=1, optical_before=False, seed=0):
    """Five covers under radar speckle, of which the darkest, water, spreads."""
    rng, shape = np.random.default_rng(seed), (side, side)
    cover = np.argmax([_field(shape, 10, rng) for _ in range(5)], axis=0)
    depth, texture = _field(shape, 10, rng) + 0.3 * _field(shape, 3, rng), np.exp(0.25 * _field(shape, 2, rng))
    truth = (depth > np.quantile(depth, 1 - changed)) & (cover > 0)

    def radar(cover):
        return np.sqrt(np.array([0.03, 0.3, 0.5, 1, 2])[cover] * texture * rng.gamma(looks, 1 / looks, shape))

    optical = rng.random((5, 3))[cover] * texture[..., None] + 0.03 * rng.standard_normal((*shape, 3))
    return optical if optical_before else radar(cover), radar(np.where(truth, 0, cover)), truth


def roads(image, width=1, seed=0):
    """Two noisy copies of an image. Three bright lines cross the second."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices(image.shape[:2])
    offsets = (rows - len(image) // 4, columns - 2 * image.shape[1] // 3, rows - columns)
    truth = np.any([(offset >= 0) & (offset < width) for offset in offsets], axis=0)
    later = np.where(truth[..., None], np.quantile(image, 0.9, axis=(0, 1)), image)
    return with_noise(image, 0.15, rng), with_noise(later, 0.15, rng), truth


def replaced_fields(path, same_bands=False, seed=0):
    """Indian Pines by two noisy sensors, with disjoint bands or the same. Five patches get another land cover."""
    rng = np.random.default_rng(seed)
    with np.load(path) as file:
        cube, labels = file["cube"].astype(float), file["labels"]
    windows = np.lib.stride_tricks.sliding_window_view(labels, (PATCH, PATCH))
    corners = rng.permutation(np.argwhere((np.ptp(windows, axis=(2, 3)) == 0) & (windows[..., 0, 0] > 0)))
    covers, later, truth = labels[tuple(corners.T)], cube.copy(), np.zeros(labels.shape, bool)
    for corner, cover in zip(corners[:5], covers, strict=False):
        donor = rng.choice(corners[covers != cover])
        target, source = (np.s_[row : row + PATCH, column : column + PATCH] for row, column in (corner, donor))
        later[target], truth[target] = cube[source], True
    first, second = (np.s_[10:90:20],) * 2 if same_bands else (np.s_[:100], np.s_[100:])
    return with_noise(cube[..., first], 0.1, rng), with_noise(later[..., second], 0.1, rng), truth


def swapped_covers(path, seed=0):
    """Six clear dates of an NDVI series, dealt in turn to two images. Patches of the second get another cover."""
    rng = np.random.default_rng(seed)
    with np.load(path) as file:
        labels, stack = file["labels"], file["stack"].astype(float)
        clear = stack.reshape(-1, *labels.shape)[~file["cloud"].reshape(len(stack), -1).any(axis=1)]
    dates = np.moveaxis(clear[rng.integers(len(clear) - 6) :][:6], 0, 2)
    pressure = _field(labels.shape, 4, rng)
    truth = (labels != np.roll(labels, (40, 50), (0, 1))) & (pressure > np.quantile(pressure, 0.8))
    return dates[..., ::2], np.where(truth[..., None], np.roll(dates, (40, 50), (0, 1)), dates)[..., 1::2], truth
