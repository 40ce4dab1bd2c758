"""How well the command pairs two cameras that differ in rate, drop frames or start apart.

    python scripts/camera_pairing.py FOLDER [PART ...] [--seeds 0 1 2] [--real FILMS.npz]

The cameras are rendered, written as H.264 files in FOLDER, and embedded with no option but those shown.
FILMS.npz holds real footage for the part `real`: two arrays of frames on one clock, `view1` and `view2`.
"""

import argparse
import contextlib
import io
from pathlib import Path

import numpy as np
import pandas as pd
from films import write_video
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from sparse_ad import cli, datasets, find_offset

SECONDS, N = 150, 1500
TIME = np.arange(N)[:, None]
# The second camera's rate, the share of each camera's frames that is dropped, and the second's late start in frames.
CASES = {
    "30 and 30": (30, 0, 0),
    "30 and 25": (25, 0, 0),
    "30 and 29.83": (29.83, 0, 0),
    "2% dropped": (30, 0.02, 0),
    "30% dropped": (30, 0.3, 0),
    **{f"{late} late": (30, 0, late) for late in (7, 23, 100, 500)},
    "30 and 25, 30% dropped, 100.5 late": (25, 0.3, 100.5),
}


def walk(rng, n=N, width=3):
    return rng.normal(size=(n, width)).cumsum(axis=0)


# Between two draws of one of these, no lag is right.
UNRELATED = {
    "walks": walk,
    "smooth": lambda rng: gaussian_filter1d(rng.normal(size=(N, 3)), 15, axis=0),
    "noisy": lambda rng: lfilter([0.1], [1, -0.99], rng.normal(size=(N, 3)), axis=0) + rng.normal(size=(N, 3)),
    "one drift": lambda rng: TIME / N + np.exp(-5 * TIME / N) + 0.02 * rng.normal(size=(N, 3)),
    "one rhythm": lambda rng: np.sin(TIME / 5.3 + 6 * rng.random(3)),
    "one step": lambda rng: (rng.integers(N) < TIME) * rng.normal(size=3) + 0.01 * rng.normal(size=(N, 3)),
    "heavy tails": lambda rng: rng.standard_cauchy((N, 3)),
    "constant": lambda rng: np.ones(N),
    "short": lambda rng: np.arange(20),
}


def film_cameras(folder, seed, rate=30, dropped=0, late=0, light=None):
    """The two files, and the dog's angle in each frame of the first."""
    rng, rates = np.random.default_rng(seed), (30, rate)
    ticks = [np.flatnonzero(np.r_[True, rng.random(int(SECONDS * own)) >= dropped]) for own in rates]
    times = [ticks[0] / 30, ticks[1] / rate + late / 30]
    films, angle = datasets.two_cameras(seed=seed, times=times)
    if light:
        bright = (255 - film for film in films)  # where a change of light is largest
        films = [(film * light(own)[:, None, None, None]).astype("u1") for film, own in zip(bright, times, strict=True)]
    paths = [folder / "left.mp4", folder / "right.mp4"]
    for path, film, own, own_rate in zip(paths, films, ticks, rates, strict=True):
        write_video(path, film, times=own, rate=own_rate)
    return paths, angle


def embed(paths, angle, *options):
    """R² of the dog's angle."""
    output = paths[0].parent / "out.csv"
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(["embed", *map(str, paths), "-o", str(output), "--quiet", *options]):
            return np.nan
    table = pd.read_csv(output, index_col="frame")
    return datasets.circle_r2(table, angle[table.index])


def offset_or_none(first, second):
    try:
        return find_offset(first, second)
    except ValueError as error:
        if "no lag stands out" not in str(error):
            raise
        return None


def pairing(arguments):
    for name, (rate, dropped, late) in CASES.items():
        options = ["--offset", "auto"] * bool(late)
        scores = [
            embed(*film_cameras(arguments.folder, seed, rate, dropped, late), *options) for seed in arguments.seeds
        ]
        print(f"{name}: R2", *(f"{score:.3f}" for score in scores), *options, flush=True)


def unrelated(arguments):
    for seed in arguments.seeds:
        first = film_cameras(arguments.folder, seed)[0][0].replace(arguments.folder / "first.mp4")
        print("another scene: offset", offset_or_none(first, film_cameras(arguments.folder, seed + 1000)[0][1]))


def signals(arguments):
    for name, draw in UNRELATED.items():
        rngs = (np.random.default_rng([seed, draws]) for seed in arguments.seeds for draws in range(40))
        claims = [offset_or_none(draw(rng), draw(rng)) is not None for rng in rngs]
        print(f"{name}: {sum(claims)} offsets claimed in {len(claims)} pairs", flush=True)


def light(arguments):
    for seed in arguments.seeds:
        paths, angle = film_cameras(arguments.folder, seed, light=lambda times: 1 - 0.3 * times / SECONDS)
        for options in [], ["--metric", "cosine"], ["--no-focus"], ["--no-focus", "--metric", "cosine"]:
            print(f"the light falls by 30%: R2 {embed(paths, angle, *options):.3f}", *options, flush=True)


def real(arguments):
    def video(name, film):
        film = film[:, : film.shape[1] // 2 * 2, : film.shape[2] // 2 * 2]  # H.264 needs even sizes
        return write_video(arguments.folder / name, np.stack([film] * 3, axis=3) if film.ndim == 3 else film.copy())

    if not arguments.real:
        return print("real: give --real FILMS.npz")
    with np.load(arguments.real) as films:
        first, second = films["view1"], films["view2"]
    for late in 7, 23, 100:
        print(f"real, {late} late: offset", offset_or_none(video("a.mp4", first), video("b.mp4", second[late:])))
    half, rendered = len(first) // 2, film_cameras(arguments.folder, 0)[0][0]
    print("real, other halves: offset", offset_or_none(video("a.mp4", first[:half]), video("b.mp4", second[half:])))
    print("real, one backwards: offset", offset_or_none(video("a.mp4", first), video("b.mp4", second[::-1])))
    print("real and rendered: offset", offset_or_none(video("a.mp4", first), rendered))


def main():
    parts = {part.__name__: part for part in (pairing, unrelated, signals, light, real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--real", type=Path, metavar="FILMS.npz")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments)


if __name__ == "__main__":
    main()
