"""How well change_series finds and dates lasting changes: in generated series, and planted in a real one.

python scripts/series_detection.py [--real FILE.npz] [--seeds 100 101 102 103 104]

The real series is the example patch of eo-learn (Sinergise; Copernicus Sentinel data), saved with the arrays
``stack`` (dates, height, width, 1), ``cloud`` (dates, height, width) and ``labels`` (height, width).
"""

import argparse
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.metrics import roc_auc_score

from sparse_ad import change_series
from sparse_ad.datasets import seasonal_landscape

FOREST, GRASS, SHRUB, BUILT = 2, 3, 4, 8
USUAL = ((FOREST, GRASS), (FOREST, GRASS), (GRASS, FOREST))
GENERATED = {
    "24 dates, 3 bands": {},
    "1 band, noise 0.15": {"bands": 1, "noise": 0.15},
    "6 bands, noise 0.4": {"bands": 6, "noise": 0.4},
    "4 clear dates": {"n_dates": 4, "clouds": 0},
    "120 dates": {"n_dates": 120, "bands": 1},
    "14 covers, 40% cloud": {"n_covers": 14, "bands": 4, "clouds": 0.4},
    "30% changed": {"changed": 0.3},
    "600 x 600 pixels": {"shape": (600, 600)},
    "nothing changed": {"changed": 0},
}


def planted(real, seed, side=8, count=6, swaps=USUAL, whole=False, dates=...):
    """Squares of one cover that take, from some date on, the pixels of another: scattered, or a ``whole`` square."""
    rng, labels = np.random.default_rng(seed), real["labels"]
    original = np.where(real["cloud"][..., None], np.nan, real["stack"])[dates]
    images, date = original.copy(), np.full(labels.shape, -1)

    def square_of(mask):
        shares = sliding_window_view(mask, (side, side)).mean(axis=(2, 3))
        top, left = rng.choice(np.argwhere(shares >= min(0.9, shares.max())))
        return tuple(np.mgrid[top : top + side, left : left + side])

    for position in range(count):
        before, after = swaps[position % len(swaps)]
        start, target = rng.integers(len(images) // 6, 5 * len(images) // 6), square_of((labels == before) & (date < 0))
        scattered = np.moveaxis(rng.choice(np.argwhere(labels == after), (side, side)), 2, 0)
        images[start:, *target] = original[start:, *(square_of(labels == after) if whole else scattered)]
        date[target] = start
    return images, date


def shuffled(real, seed):
    """In a random order of dates nothing lasts, but every season, cloud and haze is still there."""
    return planted(real, seed, count=0, dates=np.random.default_rng(seed).permutation(len(real["stack"])))


def marks(images, date, series):
    """AUC, the share of changes that are dated to within one clear image, and the share of other pixels dated."""
    changed, is_dated = date >= 0, series.date >= 0
    if not changed.any():
        return np.nan, np.nan, is_dated.mean()
    is_clear = np.isfinite(images[..., 0])
    clear_before = np.cumsum(is_clear, axis=0) - is_clear
    found, true = (np.take_along_axis(clear_before, each[None], 0)[0] for each in (series.date, date))
    auc = roc_auc_score(changed.ravel(), np.nan_to_num(series.scores).max(axis=0).ravel())
    return auc, (is_dated & (np.abs(found - true) <= 1))[changed].mean(), is_dated[~changed].mean()


def real_cases(real):
    others = ((FOREST, BUILT), (GRASS, BUILT), (FOREST, SHRUB), (GRASS, SHRUB))
    return {
        "real, 8 x 8 squares": partial(planted, real),
        "real, whole 8 x 8 squares": partial(planted, real, whole=True),
        "real, 4 x 4 squares": partial(planted, real, side=4, count=12),
        "real, 20 x 20 squares": partial(planted, real, side=20, count=2),
        "real, to shrub and built land": partial(planted, real, swaps=others, count=4),
        "real, single pixels": partial(planted, real, side=1, count=150),
        "real, every third date": partial(planted, real, dates=slice(None, None, 3)),
        "real, nothing planted": partial(planted, real, count=0),
        "real, dates shuffled": partial(shuffled, real),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real", type=lambda path: dict(np.load(path)))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    arguments = parser.parse_args()
    cases = real_cases(arguments.real) if arguments.real else {}
    cases |= {name: partial(seasonal_landscape, **options) for name, options in GENERATED.items()}
    print("| Series | AUC (worst) | Dated (worst) | Others dated |\n|---|---|---|---|")
    for name, make in cases.items():
        made = ((*make(seed=seed), seed) for seed in arguments.seeds)
        rows = [marks(images, date, change_series(images, random_state=seed)) for images, date, seed in made]
        (auc, dated, others), (worst_auc, worst_dated, _) = np.mean(rows, axis=0), np.min(rows, axis=0)
        found = f"{auc:.3f} ({worst_auc:.3f}) | {dated:.0%} ({worst_dated:.0%})" if np.isfinite(auc) else " | "
        print(f"| {name} | {found} | {others:.2%} |", flush=True)


if __name__ == "__main__":
    main()
