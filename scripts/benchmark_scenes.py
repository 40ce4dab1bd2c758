"""The benchmark's inputs. Each scene gives its views, what the embedding should explain, and any settings."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import panel_cases
from scipy import sparse

from sparse_ad import datasets
from sparse_ad.datasets import closed_curve


class Scene(NamedTuple):
    views: list
    truth: Any  # columns that should be linear in the first coordinates, class labels, or a function that scores
    settings: dict[str, Any] = {}  # noqa: RUF012 - never changed
    groups: np.ndarray | None = None


def on_circle(turns):
    return np.c_[np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]


def of_circle(views, x, **settings):
    return Scene(views, on_circle(x), settings)


def sensors(rng, n, shared, n_views=2, dim=64):
    """Views made as in ``loops``; ``shared(dim)`` gives each its weaker, common part."""
    noise = (0.02 / dim**0.5 * rng.standard_normal((n, dim), "f4") for _ in range(n_views))
    return [shared(dim) / 2 + closed_curve(rng.random(n), rng, dim) + part for part in noise]


def loop_seen_by(rng, n, n_views=2, dim=64, **settings):
    x = rng.random(n)
    return of_circle(sensors(rng, n, lambda dim: closed_curve(x, rng, dim), n_views, dim), x, **settings)


def common_torus(rng, n, dimensions):
    angles = rng.random((dimensions, n))
    views = sensors(rng, n, lambda dim: sum(closed_curve(x, rng, dim) for x in angles))
    return Scene(views, np.hstack([on_circle(x) for x in angles]), {"n_components": 2 * dimensions})


def one_view(rng, n):
    x, y = rng.random((2, n))
    return of_circle([closed_curve(x, rng) / 2 + closed_curve(y, rng) + rng.standard_normal((n, 64), "f4") / 400], y)


def clusters(rng, n):
    labels = rng.integers(0, 50, n)
    return Scene(sensors(rng, n, lambda dim: rng.standard_normal((50, dim), "f4")[labels] / 4), labels)


def sparse_features(rng, n, side=100):
    """Each sample lights a 5 x 5 patch of a 100 x 100 torus of features."""
    x, offsets = rng.random(n), np.stack(np.meshgrid(*[np.arange(-2, 3)] * 2), -1).reshape(-1, 2)
    views = []
    for _ in range(2):
        centres = side * np.c_[x, rng.random(n)][:, None]
        cells = np.round(centres).astype(int) + offsets
        values = np.exp(-((cells - centres) ** 2).sum(axis=2) / 2).astype("f4")
        columns = (cells % side @ [side, 1]).astype("i4")
        views.append(sparse.csr_matrix((values.ravel(), columns.ravel(), np.arange(n + 1) * 25), (n, side**2)))
        views[-1].sort_indices()
    return of_circle(views, x)


def ties(seed, n):
    views, x = datasets.tori(n, seed)
    return of_circle([np.round(4 * view) / 4 for view in views], x)


def of_case(case, n_views=None):
    return Scene(case.views[:n_views], case.score, {"n_components": case.n_components})


def whole_digits(data):
    images, labels = panel_cases.mnist(data)
    return Scene(
        [images.reshape(len(images), -1).astype("f4")], panel_cases.neighbour_accuracy(labels), {"n_components": 10}
    )


def recorded(path, **settings):
    with np.load(path) as file:
        views = [file[name] for name in sorted(file) if name[:-1] == "view"]
        return Scene(views, file["labels"], settings, file.get("subject"))


def make_scene(name: str, n: int, seed: int, data: Path) -> Scene:
    rng = np.random.default_rng(seed)
    return {
        "loops": lambda: of_circle(*datasets.loops(n, seed)),
        "tori": lambda: of_circle(*datasets.tori(n, seed)),
        "twisted_tori": lambda: of_circle(*datasets.twisted_tori(n, seed)),
        "one_view": lambda: one_view(rng, n),
        "3_private": lambda: of_circle(*datasets.loops(n, seed, n_private=3)),
        "heavy_noise": lambda: of_circle(*datasets.loops(n, seed, noise=1.0)),
        "common_2d": lambda: common_torus(rng, n, 2),
        "common_3d": lambda: common_torus(rng, n, 3),
        "50_clusters": lambda: clusters(rng, n),
        "5_views": lambda: loop_seen_by(rng, n, n_views=5),
        "30_components": lambda: loop_seen_by(rng, n, n_components=30),
        "768_cosine": lambda: loop_seen_by(rng, n, dim=768, metric="cosine"),
        "sparse": lambda: sparse_features(rng, n),
        "ties": lambda: ties(seed, n),
        "turntables": lambda: of_case(panel_cases.turntables(data, seed, n=n)),
        "noisy-mnist": lambda: of_case(panel_cases.noisy_pairs(*panel_cases.mnist(data), n, seed)),
        "mnist-halves": lambda: of_case(panel_cases.halves(*panel_cases.mnist(data))),
        "ecg": lambda: of_case(panel_cases.ecg(data, 1, by_subject=False)),
        "motion": lambda: of_case(panel_cases.motion(data, 4, spectra=False)),
        "one_motion": lambda: of_case(panel_cases.motion(data, 4, spectra=False), n_views=1),
        "one_mnist": lambda: whole_digits(data),
        "sleep_hmc": lambda: recorded(data / "sleep_hmc.npz"),
        "dsa_activity": lambda: recorded(data / "dsa_activity.npz"),
    }[name]()


def quality(embedding, truth):
    """R² of the truth on as many leading coordinates; for labels, balanced 3-fold 10-neighbour accuracy."""
    embedding = np.asarray(embedding, "f8")
    if callable(truth):
        return truth(embedding)
    if truth.ndim == 1:
        from sklearn.model_selection import cross_val_score
        from sklearn.neighbors import KNeighborsClassifier

        return cross_val_score(KNeighborsClassifier(10), embedding, truth, cv=3, scoring="balanced_accuracy").mean()
    leading = embedding[:, : truth.shape[1]]
    design = np.c_[leading / leading.std(axis=0), np.ones(len(truth))]
    return 1 - (truth - design @ np.linalg.lstsq(design, truth)[0]).var(axis=0).sum() / truth.var(axis=0).sum()
