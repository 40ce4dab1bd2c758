"""Draw the pictures in the guides and the README.

python scripts/guide_figures.py docs --data DIR      docs/accuracy.md says what DIR holds
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import panel_cases
import scanpy as sc
from answers import cite_seq, fetal_windows
from matplotlib.figure import Figure

from sparse_ad import AlternatingDiffusion, DiffusionMap, FrameProjection, datasets, plot, tl


def cells(data, axes):
    counts, arrays = panel_cases.read(data, "cite_pbmc")
    tl.alternating_diffusion(assays := cite_seq(*counts))
    sc.tl.leiden(assays, 0.1, neighbors_key="ad", flavor="igraph", n_iterations=2)
    sc.tl.umap(assays, neighbors_key="ad")
    for ax, title, labels in zip(
        axes, ("Leiden", "Published types"), (assays.obs["leiden"], arrays["labels"]), strict=True
    ):
        plot.embedding(assays.obsm["X_umap"], np.asarray(labels).astype(str), ax=ax)
        ax.set(title=title, xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])


def heartbeats(data, axes):
    windows = fetal_windows(data, 175)
    model = AlternatingDiffusion(exclude_window=windows.exclude_window).fit(windows.views)
    for ax, title, found in zip(
        axes, ("Common: the mother", "Private: the fetus"), (model, model.private(0)), strict=True
    ):
        plot.timeline(found, rows=range(1000), ax=ax).set(title=title, xlabel="time step, at 250 Hz")


def spikes(data, axes):
    case = panel_cases.head_direction(data)
    model, angle = AlternatingDiffusion().fit(case.views), case.score.keywords["x"]
    plot.embedding(model, angle, cmap="hsv", label="head direction, in turns", ax=axes[0])
    plot.embedding(np.c_[angle, model.phase()], ax=axes[1], s=1, alpha=0.4)
    axes[1].set(xlabel="head direction, in turns", ylabel="phase()")


def mouse(data, axes):
    films, arrays = panel_cases.read(data, "mirror_mouse")
    model = AlternatingDiffusion(4).fit([FrameProjection(64).transform(film) for film in films])
    plot.embedding(model, arrays["keypoints"][:, 0, 0], label="a paw's position, in pixels", ax=axes[0])
    plot.timeline(model, ax=axes[1]).set(xlabel="frame")


def overview(data, axes):
    films, dog = datasets.two_cameras()
    views = [FrameProjection(64).transform(film) for film in films]
    models = DiffusionMap().fit(views[0]), AlternatingDiffusion().fit(views)
    titles = "One camera: the parrot leads", "Two cameras: only the dog, which both see"
    for ax, model, title in zip(axes, models, titles, strict=True):
        plot.frames(model, films[0], color=dog, cmap="hsv", ax=ax).set_title(title)
        ax.set_axis_off()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for draw in cells, heartbeats, spikes, mouse, overview:
        figure = Figure((9, 3.6), layout="constrained")
        draw(arguments.data, figure.subplots(1, 2))
        figure.savefig(arguments.folder / f"{draw.__name__}.png", dpi=90)
