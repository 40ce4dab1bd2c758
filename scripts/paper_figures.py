"""Draws figures 3 to 16 of Lederman and Talmon (2015) from this package's own scenes.

    python scripts/paper_figures.py FOLDER

The two cameras are written to video files and read back. The script prints where each first
coordinate's spectrum peaks, and fails unless that is at the right figure's number of turns.
"""

import sys
from pathlib import Path

import numpy as np
from films import write_video
from matplotlib.figure import Figure

from sparse_ad import AlternatingDiffusion, DiffusionMap, FrameProjection, FrameStream, datasets, plot
from sparse_ad.cli.demo_figure import canonical_correlates

TURNS = {"Camera 1": -310.3, "Alternating diffusion": 450.2, "Camera 2": 269.7}
ANGLE = {"cmap": "hsv", "vmin": 0, "vmax": 1}


class Figures:
    def __init__(self, folder):
        self.folder, self.open = folder, {}

    def new(self, number, title, columns=1, rows=1, size=5, **axes):
        figure = self.open[number] = Figure((size * columns, 0.9 * size * rows), layout="constrained")
        figure.suptitle(f"Figure {number}. {title}")
        return figure.subplots(rows, columns, squeeze=False, subplot_kw=axes).ravel()

    def save(self):
        for number, figure in self.open.items():
            figure.savefig(self.folder / f"figure{number:02}.png", dpi=100)


def draw_tori(axes, views, colors, **style):
    for ax, view in zip(axes, views, strict=True):
        ax.scatter(*view.T, c=colors, s=8, depthshade=False, **style)
        ax.set(aspect="equal", xticks=[], yticks=[], zticks=[])


def simulation(figures, scene, numbers):
    """The views, the embedding and CCA."""
    views, x = scene(1000)
    draw_tori(figures.new(numbers[0], "The views, by common angle", 2, projection="3d"), views, x, **ANGLE)
    model = AlternatingDiffusion().fit(views)
    plot.embedding(model, x, ax=figures.new(numbers[1], "Alternating diffusion")[0], **ANGLE)
    for ax, correlates in zip(figures.new(numbers[2], "CCA of each view", 2), canonical_correlates(views), strict=True):
        plot.embedding(correlates, x, ax=ax, **ANGLE)
    print(f"{scene.__name__}: R^2 = {datasets.circle_r2(model.embedding_, x):.3f}")
    return model, views, x


def propagation(figures, model, views, x):
    row = int(np.argmin(abs(x - 0.5)))
    axes = figures.new(6, "One sample, and where it is after 10 steps", 2, 2, projection="3d")
    draw_tori(axes[:2], views, "0.75")
    for ax, view in zip(axes, views, strict=False):
        ax.plot(*view[row], "*", color="limegreen", markeredgecolor="black", markersize=18, zorder=10)
    draw_tori(axes[2:], views, model.propagate([row], n_steps=10)[0], cmap="coolwarm")
    minor_angles = (np.arctan2(view[:, 2], np.hypot(view[:, 0], view[:, 1]) - 10) / (2 * np.pi) % 1 for view in views)
    axes = figures.new(7, "The same, in the hidden variables", 2)
    plot.propagation(model, [np.c_[x, minor] for minor in minor_angles], row, 10, axes=axes)
    for ax, private in zip(axes, "YZ", strict=True):
        ax.set(xlabel="X", ylabel=private)


def embed_cameras(videos, n_projections):
    views = [FrameProjection(n_projections).transform(video) for video in videos]
    first, second = (DiffusionMap().fit_transform(view) for view in views)
    return views, dict(zip(TURNS, (first, AlternatingDiffusion().fit_transform(views), second), strict=True))


def spectra(axes, embeddings, features):
    """Draw each first coordinate's spectrum, and return whether all peak where they should."""
    peaks = {}
    for ax, (name, embedding) in zip(axes, embeddings.items(), strict=True):
        magnitude = abs(np.fft.rfft(embedding[:, 0] - embedding[:, 0].mean()))
        peaks[name] = int(magnitude.argmax())
        ax.plot(magnitude[:1000] / magnitude.max())
        ax.set(title=f"{name}, {features}: {peaks[name]}", xlabel="turns")
    print(f"{features}: peaks at {peaks}")
    return peaks == {name: round(abs(turns)) for name, turns in TURNS.items()}


def cameras(figures):
    films, x = datasets.two_cameras(4000, turns=list(TURNS.values()))
    videos = [write_video(figures.folder / f"camera{n}.mp4", film, crf="18") for n, film in enumerate(films, 1)]
    raw, (projections, projected) = embed_cameras(videos, None)[1], embed_cameras(videos, 64)
    common = raw["Alternating diffusion"]
    same_dog = list(np.argsort(abs(x - 0.25))[:6])
    axes = figures.new(11, "Each camera's diffusion map scatters frames with the dog at one angle", 2, size=6.5)
    for ax, name, video in zip(axes, ("Camera 1", "Camera 2"), videos, strict=True):
        plot.frames(raw[name], video, rows=same_dog, ax=ax).set_title(name)
    axes = figures.new(12, "Alternating diffusion puts those frames together", 2, size=6.5)
    for ax, video in zip(axes, videos, strict=True):
        plot.frames(common, video, rows=same_dog, ax=ax)
    plot.frames(common, videos[0], ax=figures.new(13, "The dog turns along the embedding", size=7)[0])
    axes = figures.new(14, "The spectrum of the first coordinate", 3, 2, size=4.5)
    are_right = [spectra(axes[:3], raw, "raw pixels"), spectra(axes[3:], projected, "64 projections")]
    axes = figures.new(15, "Frames and their 64 projections", 2, 2, size=3.5, xticks=[], yticks=[])
    for camera, (video, view) in enumerate(zip(videos, projections, strict=True)):
        axes[camera].imshow(next(iter(FrameStream(video))))
        axes[2 + camera].imshow(view[0].reshape(8, 8))
    ax = figures.new(16, "Alternating diffusion of the projections")[0]
    plot.embedding(projected["Alternating diffusion"], x, label="the dog's angle", ax=ax, **ANGLE)
    return all(are_right)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    figures = Figures(folder)
    propagation(figures, *simulation(figures, datasets.tori, (3, 4, 5)))
    simulation(figures, datasets.twisted_tori, (8, 9, 10))
    peaks_are_right = cameras(figures)
    figures.save()
    return None if peaks_are_right else "a spectrum peaks at the wrong number of turns"


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
