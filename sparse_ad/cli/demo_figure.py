"""The demo's picture, and the linear method that it compares with."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from sparse_ad import plot


def canonical_correlates(views: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each of two views on its first two canonical directions, in closed form: scikit-learn's CCA iterates."""
    first, second = (np.linalg.qr(view - view.mean(axis=0, dtype=float))[0] for view in views)
    left, _, right = np.linalg.svd(first.T @ second)
    return [first @ left[:, :2], second @ right[:2].T]


def draw_comparison(
    films: Sequence[np.ndarray], angle: np.ndarray, embeddings: Mapping[str, np.ndarray], scores: Mapping[str, float]
) -> Figure:
    """The first embedding with frames around it, and beside it a pair of frames and the other embeddings."""
    figure = Figure((14, 6.4), layout="constrained")
    panels = figure.subplot_mosaic("AAAAAAEEEFFF;AAAAAABBCCDD", height_ratios=(1, 1.15))
    for number, (film, key) in enumerate(zip(films, "EF", strict=True), 1):
        panels[key].imshow(film[0])
        panels[key].set(title=f"Camera {number}", xticks=[], yticks=[])
    for key, (name, embedding) in zip("ABCD", embeddings.items(), strict=True):
        if key == "A":
            plot.frames(embedding, films[0], color=angle, cmap="hsv", ax=panels[key])
        else:
            plot.embedding(embedding, angle, cmap="hsv", ax=panels[key])
        panels[key].set(title=f"{name}\nR² = {scores[name]:.2f}", xticks=[], yticks=[], xlabel="", ylabel="")
    figure.suptitle("Each dot is a moment, coloured by the angle of the dog, which both cameras see", fontsize=14)
    return figure
