"""The cases of the panel. Each gives only what its user would: views, a number of coordinates, and any subjects.

A case is made from a folder of data, which docs/accuracy.md describes, and a seed.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import confusion_matrix, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from sparse_ad.datasets import circle_r2, loops, twisted_tori

TURN = 2 * np.pi
SCORED_ROWS = 20_000
Score = Callable[[np.ndarray], float]


class Case(NamedTuple):
    views: list[np.ndarray]
    n_components: int
    score: Score
    groups: np.ndarray | None = None


def read(data: Path, name: str) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    arrays = dict(np.load(data / f"{name}.npz"))
    return [arrays[key].astype("f4") for key in sorted(arrays) if key[:4] == "view" and key[4:].isdigit()], arrays


def some_rows(n: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(n)[:SCORED_ROWS])


def neighbour_accuracy(labels: np.ndarray, groups: np.ndarray | None = None) -> Score:
    """Of 10 neighbours in the embedding; with groups, on groups whose labels are hidden."""
    rows = some_rows(len(labels))
    folds = KFold(3, shuffle=True, random_state=0) if groups is None else GroupKFold(4)
    guess = partial(
        cross_val_predict, KNeighborsClassifier(10), cv=folds, groups=None if groups is None else groups[rows]
    )
    return lambda embedding: float(np.mean(guess(embedding[rows], labels[rows]) == labels[rows]))


def cluster_accuracy(labels: np.ndarray) -> Score:
    """Of k-means, with clusters matched to labels."""
    rows, codes = some_rows(len(labels)), np.unique(labels, return_inverse=True)[1]

    def score(embedding: np.ndarray) -> float:
        counts = confusion_matrix(
            codes[rows], KMeans(codes.max() + 1, n_init=10, random_state=0).fit_predict(embedding[rows])
        )
        return float(counts[linear_sum_assignment(-counts)].sum() / len(rows))

    return score


def on_circle(views: list[np.ndarray], x: np.ndarray) -> Case:
    return Case(views, 2, partial(circle_r2, x=x))


def poses(seed: int, private: float = 0.3, n: int = 20_000) -> Case:
    """A stepper motor's 72 positions."""
    rng = np.random.default_rng(seed)
    x = rng.integers(72, size=n) / 72
    seen = (np.c_[np.cos(TURN * x), np.sin(TURN * x), private * rng.random(n)] for _ in range(2))
    return on_circle(
        [z @ np.linalg.qr(rng.normal(size=(20, 3)))[0].T + 0.003 * rng.normal(size=(n, 20)) for z in seen], x
    )


def turntables(data: Path, seed: int, objects: tuple[int, int, int] = (0, 1, 2), n: int = 20_000) -> Case:
    """Two cameras on three COIL-20 objects, the first seen by both, through 64 random projections."""
    images, rng = read(data, "coil20")[1]["images"].reshape(20, 72, -1), np.random.default_rng(seed)
    pose, views = rng.integers(0, 72, (3, n)), []
    for camera in (1, 2):
        view = 4 * np.sqrt(2048) * rng.standard_normal((n, 64))  # 4 grey levels of pixel noise
        for figure in (0, camera):
            view += (images[objects[figure]] @ rng.standard_normal((1024, 64)))[pose[figure]]
        views.append(view.astype("f4"))
    return on_circle(views, pose[0] / 72)


def twisted_noise(seed: int) -> Case:
    """No linear function shows the common angle, and six features of each view are noise."""
    (views, x), rng = twisted_tori(20_000, seed), np.random.default_rng([seed, 1])
    return on_circle([np.c_[view, 4 * rng.standard_normal((len(x), 6))] for view in views], x)


def noisy_pairs(images: np.ndarray, labels: np.ndarray, n: int, seed: int) -> Case:
    """A turned image, and another of its class under noise: the usual benchmark of nonlinear CCA."""
    rng, rows = np.random.default_rng(seed), np.arange(n) % len(images)
    images, labels, partner = images[rows].astype("f4") / 255, labels[rows], np.arange(n)
    for label in np.unique(labels):
        partner[labels == label] = rng.permutation(partner[labels == label])
    turned = [Image.fromarray(image).rotate(rng.uniform(-45, 45), Image.BILINEAR) for image in images]
    noisy = np.minimum(images[partner] + rng.random(images.shape, dtype="f4"), 1)
    return Case([np.array(turned).reshape(n, -1), noisy.reshape(n, -1)], 9, cluster_accuracy(labels))


def halves(images: np.ndarray, labels: np.ndarray) -> Case:
    sides = [side.reshape(len(images), -1).astype("f4") for side in np.split(images, 2, axis=2)]
    return Case(sides, 10, neighbour_accuracy(labels))


def mnist(data: Path, n: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    arrays = read(data, "mnist")[1]
    return arrays["images"][:n], arrays["labels"][:n]


def table(data: Path, name: str, n_components: int) -> Case:
    views, arrays = read(data, name)
    return Case(views, n_components, neighbour_accuracy(arrays["labels"], arrays.get("subject")), arrays.get("subject"))


def pbmc(data: Path) -> Case:
    (rna, protein), arrays = read(data, "cite_pbmc")
    protein = np.log1p(protein)
    views = [np.log1p(1e3 * rna / rna.sum(axis=1, keepdims=True)), protein - protein.mean(axis=1, keepdims=True)]
    return Case(views, 6, cluster_accuracy(arrays["labels"]))


def sleep(data: Path, n_components: int) -> Case:
    views, arrays = read(data, "sleep_hmc")
    rem = arrays["labels"][::3]
    chances = partial(cross_val_predict, KNeighborsClassifier(10), y=rem, cv=KFold(3), method="predict_proba")
    return Case(views, n_components, lambda embedding: roc_auc_score(rem, chances(embedding[::3])[:, 1]))


def head_direction(data: Path) -> Case:
    counts, arrays = read(data, "head_direction")
    x = arrays["angle"][::10].astype("f8") / TURN
    return on_circle(
        [np.sqrt(gaussian_filter1d(view, 5, axis=0))[::10][np.isfinite(x)] for view in counts], x[np.isfinite(x)]
    )


def mouse(data: Path, seed: int) -> Case:
    """R² of the paws' positions, from 64 random projections of each film."""
    (films, arrays), rng = read(data, "mirror_mouse"), np.random.default_rng(seed)
    views = [film.reshape(1000, -1) @ rng.standard_normal((film[0].size, 64), dtype="f4") for film in films]
    paws = arrays["keypoints"][:, :4, 0]
    guess = partial(cross_val_predict, KNeighborsRegressor(10), y=paws, cv=KFold(5))
    return Case(views, 4, lambda embedding: 1 - np.mean((guess(embedding) - paws) ** 2) / paws.var(axis=0).mean())


def ecg(data: Path, step: int, by_subject: bool) -> Case:
    leads, arrays = read(data, "ecg_beats")
    views, subject = (
        [lead[::step] - np.median(lead[::step], axis=1, keepdims=True) for lead in leads],
        arrays["subject"][::step],
    )
    if by_subject:
        return Case(views, 8, neighbour_accuracy(arrays["labels"][::step], subject), subject)
    return Case(views, 8, neighbour_accuracy(subject))


def motion(data: Path, step: int, spectra: bool) -> Case:
    """Overlapping windows of a phone's accelerometer and gyroscope, scored where one activity fills them."""
    signals, arrays = read(data, "hapt")
    length = 128 if spectra else 64
    labels, subject = sliding_window_view(arrays["labels"], length)[::step], arrays["subject"][: 1 - length : step]
    is_pure = (labels.min(axis=1) == labels.max(axis=1)) & np.isin(labels[:, 0], range(1, 7))
    windows = [sliding_window_view(signal, length, axis=0)[::step] for signal in signals]
    score = neighbour_accuracy(labels[is_pure, 0], subject[is_pure])
    if not spectra:
        return Case(
            [window.reshape(len(window), -1) for window in windows], 6, lambda embedding: score(embedding[is_pure])
        )
    powers = (np.abs(np.fft.rfft(window[is_pure] * np.hanning(length)))[..., :32] for window in windows)
    return Case(
        [np.log(power + 0.01).reshape(len(power), -1).astype("f4") for power in powers], 6, score, subject[is_pure]
    )


CASES: dict[str, Callable[[Path, int], Case]] = {
    "loops-3": lambda data, seed: on_circle(*loops(20_000, seed, n_private=3)),
    "loops-6": lambda data, seed: on_circle(*loops(20_000, seed, n_private=6)),
    "loops-12": lambda data, seed: on_circle(*loops(20_000, seed, n_private=12)),
    "faint": lambda data, seed: on_circle(*loops(20_000, seed, common=0.1, n_private=2)),
    "twisted": lambda data, seed: on_circle(*twisted_tori(20_000, seed)),
    "twisted-noise": lambda data, seed: twisted_noise(seed),
    "poses": lambda data, seed: poses(seed),
    "poses-alone": lambda data, seed: poses(seed, private=0),
    "turntables": lambda data, seed: turntables(data, seed),
    "turntables-hard": lambda data, seed: turntables(data, seed, (12, 6, 9)),
    "noisy-mnist": lambda data, seed: noisy_pairs(*mnist(data), 20_000, seed),
    "mnist-halves": lambda data, _: halves(*mnist(data, 20_000)),
    "leaves": lambda data, _: table(data, "leaves100", 60),
    "cbmc": lambda data, _: table(data, "cite_cbmc", 13),
    "pbmc": lambda data, _: pbmc(data),
    "activities-2": lambda data, _: table(data, "dsa_activity", 2),
    "activities-19": lambda data, _: table(data, "dsa_activity", 19),
    "sleep-2": lambda data, _: sleep(data, 2),
    "sleep-10": lambda data, _: sleep(data, 10),
    "head-direction": lambda data, _: head_direction(data),
    "mouse": mouse,
    "ecg": lambda data, _: ecg(data, 4, by_subject=True),
    "motion": lambda data, _: motion(data, 32, spectra=True),
}
SEEDED = {*list(CASES)[:11], "mouse"}  # generated, or randomly projected
