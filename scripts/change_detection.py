"""How well and how fast change_map finds change, on generated scenes and, given their folder, on real pairs.

python scripts/change_detection.py real held_out scenes shifts altered unchanged speed large [--data FOLDER] [-o FILE]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from change_scenes import altered_copies, flood, replaced_fields, roads, swapped_covers, with_noise
from scipy import ndimage
from skimage.filters import threshold_otsu
from sklearn.metrics import roc_auc_score

from sparse_ad import change_map, change_mask, plot
from sparse_ad.datasets import two_sensors

SHIFTS = [(1, 0), (-2, 2), (3, -4), (5, 5), (0, -5), (2.5, -1.5), (-0.5, 0.5), (-3.3, 4.7)]
SCORE_CHOICES = {
    "residual.JOINT_SHARE": (0.4, 0.6, 0.8),
    "tiles.FIDELITY": (0.2, 0.4, 0.8),
    "tiles.GROWTH": (1, 1.75, 2.5),
}
MASK_CHOICES = {
    "threshold.LEAST_SPREADS": (3, 4, 5),
    "threshold.STABILITY": (0, 1, 2),
    "threshold.DECISIVENESS": (2, 6, 18),
}


def real_pairs(arguments):
    """Each pair's name, images and truth. The truth is NaN where nobody labelled it."""
    for path in sorted(arguments.data.glob("cd_*.npz")) if arguments.data else ():
        if not arguments.only or path.stem[3:] in arguments.only:
            with np.load(path) as file:
                yield (
                    path.stem[3:],
                    file["view1"],
                    file["view2"],
                    np.where(file.get("labeled", True), file["mask"], np.nan),
                )


def kappa(truth, mask):
    """Cohen's, for two boolean arrays."""
    chance = truth.mean() + mask.mean() - 2 * truth.mean() * mask.mean()
    return 1 - np.mean(truth != mask) / chance


def quality(scores, mask, truth):
    known = ~np.isnan(truth)
    return roc_auc_score(truth[known], scores[known]), kappa(truth[known] > 0, mask[known])


def ours(before, after, truth, **options):
    return quality(*change_map(before, after, return_mask=True, **options), truth)


def difference(before, after, truth):
    """The length of the difference of the standardised bands, cut at Otsu's threshold."""
    if before.shape != after.shape:
        return np.nan, np.nan
    first, second = (np.atleast_3d((image - image.mean((0, 1))) / image.std((0, 1))) for image in (before, after))
    scores = np.linalg.norm(first - second, axis=2)
    return quality(scores, scores > threshold_otsu(scores), truth)


def show(name, pairs):
    found = np.array([[*ours(*pair, random_state=seed), *difference(*pair)] for seed, pair in enumerate(pairs)])
    auc, mean, plain_auc, plain_kappa = found.mean(axis=0)
    plain = "" if np.isnan(plain_auc) else f"   difference: AUC {plain_auc:.3f}  kappa {plain_kappa:.2f}"
    print(
        f"{name:34} AUC {auc:.3f}  kappa {mean:.2f} ({found[:, 1].min():.2f} to {found[:, 1].max():.2f}){plain}",
        flush=True,
    )


def real(arguments):
    for name, *pair in real_pairs(arguments):
        show(name, [pair] * arguments.seeds)


def scenes(arguments):
    makers = {
        "two sensors": lambda seed: two_sensors(seed=seed),
        "two sensors, 128 pixels, 30%": lambda seed: two_sensors((128, 128), 0.3, seed=seed),
        "two sensors, 600 pixels, 0.2%": lambda seed: two_sensors((600, 600), 0.002, seed=seed),
        "flood, radar of one look": lambda seed: flood(seed=seed),
        "flood, radar, 35%": lambda seed: flood(200, 0.35, 3, seed=seed),
        "flood, optical and radar": lambda seed: flood(400, 0.05, 2, True, seed),
    }
    if folder := arguments.data:
        image = np.load(folder / "indian_pines.npz")["cube"][..., 10:90:20].astype(float)
        makers |= {
            "Indian Pines, disjoint bands": lambda seed: replaced_fields(folder / "indian_pines.npz", seed=seed),
            "Indian Pines, the same bands": lambda seed: replaced_fields(folder / "indian_pines.npz", True, seed),
            "Indian Pines, roads 1 pixel wide": lambda seed: roads(image, 1, seed),
            "Indian Pines, roads 3 pixels wide": lambda seed: roads(image, 3, seed),
            "NDVI, covers swapped": lambda seed: swapped_covers(folder / "ndvi_series.npz", seed),
        }
    for name, make in makers.items():
        show(name, map(make, range(arguments.seeds)))


def shifts(arguments):
    print("The share of kappa that is kept when the second image is moved by", *SHIFTS)
    for name, before, after, truth in [("two sensors", *two_sensors()), *real_pairs(arguments)]:
        moved = (ndimage.shift(np.atleast_3d(after), (*by, 0), order=1, mode="nearest") for by in SHIFTS)
        unmoved = ours(before, after, truth)[1]
        print(f"{name:18}", *(f"{ours(before, image, truth)[1] / unmoved:5.0%}" for image in moved), flush=True)


def altered(arguments):
    table = {
        name: {kind: ours(*copy)[1] for kind, copy in altered_copies(*pair).items()}
        for name, *pair in real_pairs(arguments)
    }
    for kind in next(iter(table.values()), ()):
        kappas = [row[kind] for row in table.values()]
        print(f"{kind:18} mean {np.mean(kappas):.2f}: ", *map("{} {:.2f} ".format, table, kappas))


def settings(choices):
    """Put the package's constants to each combination of these values in turn."""
    for values in product(*choices.values()):
        with ExitStack() as stack:
            for name, value in zip(choices, values, strict=True):
                stack.enter_context(patch(f"sparse_ad.change_maps.{name}", value))
            yield values


def held_out(arguments):
    """Score each real pair with the constants that give the other pairs the highest mean kappa."""
    table = {}
    for name, before, after, truth in real_pairs(arguments):
        known, row = ~np.isnan(truth), table.setdefault(name, {})
        for of_scores in settings(SCORE_CHOICES):
            scores = change_map(before, after)
            for of_mask in settings(MASK_CHOICES):
                row[of_scores + of_mask] = kappa(truth[known] > 0, change_mask(scores)[known])
        row["defaults"] = ours(before, after, truth)[1]
    print("Chosen without each pair:", *SCORE_CHOICES, *MASK_CHOICES)
    for name, row in table.items():
        default, others = row.pop("defaults"), [each for other, each in table.items() if other != name]
        best = max(row, key=lambda values: sum(each[values] for each in others))
        low, high = np.quantile(list(row.values()), [0.1, 0.9])
        print(f"{name:18} held out {row[best]:.3f}, defaults {default:.3f}, most choices {low:.2f} to {high:.2f}", best)


def unchanged(arguments):
    rng = np.random.default_rng(0)
    kinds = {
        "two sensors": [two_sensors(changed=0, seed=seed)[:2] for seed in range(10)],
        "radar": [flood(changed=0, seed=seed)[:2] for seed in range(5)],
        "optical and radar": [flood(300, 0, 2, True, seed)[:2] for seed in range(5)],
    }
    images = [image[:400, :400].astype(float) for _, *pair, _ in real_pairs(arguments) for image in pair]
    for share in (0.05, 0.3) if images else ():
        kinds[f"real images, noise {share}"] = [(with_noise(x, share, rng), with_noise(x, share, rng)) for x in images]
    if images:
        kinds["real, shifted, one noisy"] = [(x[3:, :-2], with_noise(x[:-3, 2:], 0.05, rng)) for x in images]
        kinds["real images, blurred"] = [(x, ndimage.gaussian_filter(x, 1, axes=(0, 1))) for x in images]
    for name, pairs in kinds.items():
        shares = [change_map(*pair, return_mask=True)[1].mean() for pair in pairs]
        print(f"{name:26} masked: median {np.median(shares):.2%}, most {max(shares):.2%}", flush=True)


def speed(_):
    change_map(*two_sensors()[:2])  # loads the compiled kernels
    for side, bands in ((200, 6), (1000, 1), (1000, 4), (1000, 6)):
        pair, start, used = (
            two_sensors((side, side), bands=(bands, bands))[:2],
            time.perf_counter(),
            time.process_time(),
        )
        change_map(*pair)
        print(
            f"{side} x {side} x {bands}: {time.perf_counter() - start:.2f} s, {time.process_time() - used:.2f} s of CPU"
        )


def large(arguments):
    """The command on two GeoTIFFs of 4 bands, which repeat one generated scene."""
    import rasterio

    *images, truth = two_sensors((1000, 1000), bands=(4, 4))
    side, grid = 1000 * arguments.repeats, rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
    with tempfile.TemporaryDirectory() as folder:
        for name, image in zip("ab", images, strict=True):
            strip = np.tile((2000 + 3000 * image).astype(np.uint16).transpose(2, 0, 1), arguments.repeats)
            with rasterio.open(
                f"{folder}/{name}.tif", "w", "GTiff", side, side, 4, "EPSG:32633", grid, "uint16"
            ) as file:
                for top in range(0, side, 1000):
                    file.write(strip, window=((top, top + 1000), (0, side)))
        command = [
            "change",
            "a.tif",
            "b.tif",
            "-o",
            "scores.tif",
            "--mask",
            "mask.tif",
            "--report",
            "report.html",
            "-q",
            "--memory",
        ]
        start, peak = time.perf_counter(), {"RssAnon": 0, "VmHWM": 0}
        process = subprocess.Popen([sys.executable, "-m", "sparse_ad", *command, arguments.memory], cwd=folder)
        while process.poll() is None:
            for key, size in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak[key] = max(peak[key], int(size) // 1024)
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        with rasterio.open(f"{folder}/mask.tif") as file:
            found = kappa(truth, file.read(1, window=((side - 1000, side),) * 2) == 1)
    print(f"{side} x {side} x 4: {seconds:.0f} s, {sum(os.times()[2:4]):.0f} s of CPU, kappa {found:.2f}")
    print(f"peak {peak['RssAnon']} MiB, or {peak['VmHWM']} MiB with mapped files")


def draw(arguments):
    from matplotlib.figure import Figure

    cases = [("two sensors", *two_sensors()), *real_pairs(arguments)]
    figure = Figure((14, 3 * len(cases)), layout="constrained")
    for row, (name, before, after, truth) in zip(figure.subplots(len(cases), 4, squeeze=False), cases, strict=True):
        scores, mask = change_map(before, after, return_mask=True)
        plot.change_map(scores, before, after, mask=mask, axes=row[:3])
        row[3].imshow(truth, cmap="cividis")
        row[3].set(title=f"{name}: the truth", xticks=[], yticks=[])
    figure.savefig(arguments.output, dpi=80)


def main():
    parts = {part.__name__: part for part in (real, held_out, scenes, shifts, altered, unchanged, speed, large)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["real", "scenes"], help=", ".join(parts))
    parser.add_argument("--data", type=Path, help="the folder of cd_*.npz, indian_pines.npz and ndvi_series.npz")
    parser.add_argument("--only", nargs="+", help="the names of the real pairs to use")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=10, help="the side of the large pair, in thousands of pixels")
    parser.add_argument("--memory", default="1GiB", help="the limit for the large pair")
    parser.add_argument("-o", "--output", help="draw the pairs and their maps to this file")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)
    if arguments.output:
        draw(arguments)


if __name__ == "__main__":
    main()
