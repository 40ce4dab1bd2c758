"""Change between a visible and a thermal-like sensor, and, given their folder, on real pairs of images.

python scripts/change_detection.py [--data FOLDER] [--perturb] [--method diffusion] [-o change_detection.png]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from sparse_ad import change_map, plot
from sparse_ad.datasets import two_sensors

PATCH = 10


def with_noise(image, share, rng):
    return image + share * image.std(axis=(0, 1)) * rng.standard_normal(image.shape)


def hyperspectral_pair(path, rng):
    """Two noisy sensors with disjoint bands. In the second, five patches are of another land cover."""
    with np.load(path) as file:
        cube, labels = file["cube"].astype(float), file["labels"]
    windows = np.lib.stride_tricks.sliding_window_view(labels, (PATCH, PATCH))
    corners = rng.permutation(np.argwhere((np.ptp(windows, axis=(2, 3)) == 0) & (windows[..., 0, 0] > 0)))
    covers, later, mask = labels[tuple(corners.T)], cube.copy(), np.zeros(labels.shape, bool)
    for corner, cover in zip(corners[:5], covers, strict=False):
        donor = rng.choice(corners[covers != cover])
        target, source = (np.s_[row : row + PATCH, column : column + PATCH] for row, column in (corner, donor))
        later[target], mask[target] = cube[source], True
    return with_noise(cube[..., :100], 0.1, rng), with_noise(later[..., 100:], 0.1, rng), mask


def pairs(folder):
    """Each pair's name, images, true mask, and the pixels where the truth is known."""
    generated = {"two sensors": two_sensors()}
    for name in ("sardinia", "yellowriver", "taizhou") if folder else ():
        with np.load(folder / f"cd_{name}.npz") as file:
            yield name, (file["view1"], file["view2"], file["mask"], file.get("labeled", file["mask"] | True))
    if folder:
        generated["indian_pines"] = hyperspectral_pair(folder / "indian_pines.npz", np.random.default_rng(0))
    for name, (before, after, mask) in generated.items():
        yield name, (before, after, mask, mask | True)


def perturbations(before, after, mask, known):
    rng, arrays = np.random.default_rng(0), (before, after, mask, known)
    yield "flipped", [array[::-1].swapaxes(0, 1) for array in arrays]
    yield "cropped", [array[len(mask) // 5 :, : 4 * mask.shape[1] // 5] for array in arrays]
    yield "halved", [array[::2, ::2] for array in arrays]
    yield "doubled", [array.repeat(2, axis=0).repeat(2, axis=1) for array in arrays]
    yield "noisy", (with_noise(before, 0.5, rng), with_noise(after, 0.5, rng), mask, known)
    yield "shifted", (before, ndimage.shift(after, (1, 1, 0), order=0, mode="nearest"), mask, known)
    yield "unchanged", (with_noise(after, 0.3, rng), with_noise(after, 0.3, rng), mask & False, known)


def report(name, before, after, truth, known, method):
    scores, mask = change_map(before, after, method=method, return_mask=True)
    quality = ""
    if truth.any():
        auc, kappa = roc_auc_score(truth[known], scores[known]), cohen_kappa_score(truth[known], mask[known])
        quality = f"AUC {auc:.3f}  kappa {kappa:.2f}"
    print(f"{name:16} masked {mask.mean():6.1%}  {quality}", flush=True)
    return scores, mask


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of cd_*.npz and indian_pines.npz")
    parser.add_argument("--perturb", action="store_true", help="also score altered copies of each pair")
    parser.add_argument("--method", default="residual")
    parser.add_argument("-o", "--output", default="change_detection.png")
    arguments = parser.parse_args()
    cases = dict(pairs(arguments.data))
    figure, axes = plt.subplots(len(cases), 4, figsize=(14, 3 * len(cases)), squeeze=False, layout="constrained")
    for row, (name, case) in zip(axes, cases.items(), strict=True):
        scores, mask = report(name, *case, arguments.method)
        plot.change_map(scores, *case[:2], mask=mask, axes=row[:3])
        row[3].imshow(case[2], cmap="gray")
        row[3].set(title=f"{name}: the truth", xticks=[], yticks=[])
        for kind, altered in perturbations(*case) if arguments.perturb else ():
            report(f"  {kind}", *altered, arguments.method)
    for draw in range(1, 10) if arguments.data else ():
        before, after, mask = hyperspectral_pair(arguments.data / "indian_pines.npz", np.random.default_rng(draw))
        report(f"  draw {draw}", before, after, mask, mask | True, arguments.method)
    for share in (0, 0.005, 0.15, 0.3) if arguments.perturb else ():
        before, after, mask = two_sensors(changed=share)
        report(f"{share:.1%} changed", before, after, mask, mask | True, arguments.method)
    figure.savefig(arguments.output, dpi=80)


if __name__ == "__main__":
    main()
