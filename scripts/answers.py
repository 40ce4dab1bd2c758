"""The figures on private coordinates, phases, clusters and maps of several views, in docs/accuracy.md.

python scripts/answers.py private phase several_views leiden cost --data DIR
"""

import argparse
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import panel_cases
import rivals
from accuracy import SEEDS, show
from benchmark_scenes import on_circle
from scipy.signal import butter, sosfiltfilt
from sklearn.metrics import adjusted_rand_score

from sparse_ad import AlternatingDiffusion, DiffusionMap, FrameProjection, sliding_windows, tl
from sparse_ad.datasets import circle_r2, closed_curve, loops, tori, two_cameras

RESOLUTIONS = 0.05, 0.1, 0.2, 0.3, 0.5, 1


def own_loops(n, seed):
    rng = np.random.default_rng(seed)
    x, *own = rng.random((3, n))
    views = [closed_curve(x, rng) / 2 + closed_curve(each, rng) + rng.normal(0, 0.0025, (n, 64)) for each in own]
    return views, x, own


def own_tori(n, seed):
    return *tori(n, seed), np.random.default_rng(seed).random((3, n))[1:]


def cameras(n, seed):
    films, x = two_cameras(n, seed)
    views = [FrameProjection(64, seed).transform(film) for film in films]
    return views, x, np.random.default_rng(seed).random((3, n))[::2]


def beats_per_minute(embedding, rate=250):
    angle = np.unwrap(np.arctan2(*embedding.T))
    return abs(angle[-1] - angle[0]) / (2 * np.pi) / (len(angle) / rate / 60)


def fetal_windows(data, length):
    high_pass, signals = butter(2, 3, "highpass", fs=250, output="sos"), panel_cases.read(data, "daisy_fecg")[0]
    return sliding_windows([sosfiltfilt(high_pass, signal, axis=0) for signal in signals], length)


def private(data):
    for scene, n in (own_loops, 4000), (own_loops, 200_000), (own_tori, 4000), (own_tori, 200_000), (cameras, 4000):
        scores = []
        for seed in SEEDS[: 5 if n < 10**5 else 1]:
            views, x, own = scene(n, seed)
            found = map(AlternatingDiffusion().fit(views).private, range(2))
            scores += [(circle_r2(each, angle), circle_r2(each, x)) for each, angle in zip(found, own, strict=True)]
        show(f"{scene.__name__}, {n:,}: least R² of its own, most of the common", min(scores)[0], np.max(scores, 0)[1])
    for length in (64, 112, 150, 175, 200, 250):
        windows = fetal_windows(data, length)
        model = AlternatingDiffusion(exclude_window=windows.exclude_window).fit(windows.views)
        found = model.embedding_, model.private(0)
        show(f"daisy_fecg, windows of {length}: beats of common, and of private", *map(beats_per_minute, found))


def phase(data):
    def scores(views, score, **settings):
        model = AlternatingDiffusion(**settings).fit(views)
        return score(on_circle(model.phase())), score(on_circle(np.arctan2(*model.embedding_.T) / (2 * np.pi)))

    def report(name, results):
        show(f"{name}: median and least R², and the plain angle's", *np.median(results, 0)[:1], *np.min(results, 0))

    case = panel_cases.head_direction(data)
    report("head-direction", [scores(case.views, case.score, random_state=seed) for seed in range(5)])
    drawn = (cameras(4000, seed) for seed in SEEDS)
    report("cameras", [scores(views, lambda places, x=x: circle_r2(places, x)) for views, x, _ in drawn])
    for name in "loops-6", "loops-12", "faint", "twisted-noise", "poses", "turntables":
        report(name, [scores(*(case := panel_cases.CASES[name](data, seed))[:1], case.score) for seed in SEEDS[:2]])


def several_views(data):
    print(f"{'':60} median least  PCA")
    for name in "motion", "mouse", "cbmc", "ecg", "mnist-halves", "pbmc", "leaves", "activities-19", "sleep-10":
        case = panel_cases.CASES[name](data, 1)
        models = (DiffusionMap(case.n_components, random_state=seed) for seed in range(3))
        ours = [case.score(model.fit_transform(case.views, groups=case.groups)) for model in models]
        show(name, np.median(ours), min(ours), case.score(rivals.pca(case.views, case.n_components)))


def cite_seq(rna, protein, scales_genes=True):
    """Raw counts, prepared as docs/single-cell.md says."""
    import scanpy as sc
    from anndata import AnnData
    from mudata import MuData

    assays = {
        "rna": AnnData(rna.copy()),
        "protein": AnnData(np.log1p(protein) - np.log1p(protein).mean(axis=1)[:, None]),
    }
    sc.pp.normalize_total(assays["rna"])
    sc.pp.log1p(assays["rna"])
    if scales_genes:
        sc.pp.scale(assays["rna"], max_value=10)
    sc.pp.pca(assays["rna"], 30)
    return MuData(assays)


def leiden(data):
    import scanpy as sc

    def scores(cells, labels, seed):
        tl.alternating_diffusion(cells, random_state=seed)
        for resolution in RESOLUTIONS:
            sc.tl.leiden(cells, resolution, neighbors_key="ad", flavor="igraph", n_iterations=2)
            yield adjusted_rand_score(labels, cells.obs["leiden"])

    counts, arrays = panel_cases.read(data, "cite_pbmc")
    for scales_genes, source in product((True, False), ("features", "graphs")):
        cells = cite_seq(*counts, scales_genes)
        for assay in cells.mod.values() if source == "graphs" else ():
            sc.pp.neighbors(assay)
        found = np.array([list(scores(cells, arrays["labels"], seed)) for seed in range(3)])
        show(f"cite_pbmc, {scales_genes=}, {source}: ARI at {RESOLUTIONS}", *np.median(found, axis=0))


def cost(data):
    def seconds(call, *arguments):
        start = time.perf_counter()
        call(*arguments)
        return time.perf_counter() - start

    print(f"{'':60} fit, and over it: private explained phase, a map of both")
    for scene in loops, tori:
        for n in 5000, 10_000, 1_000_000:  # the first warms up
            (views, _), model, ratios = scene(n, SEEDS[0]), AlternatingDiffusion(), []
            fit = seconds(model.fit, views)
            for call, *arguments in (model.private, 0), (model.explained, views[0]), (model.phase,):
                model._cache.clear()  # each pays for the agreement
                ratios.append(seconds(call, *arguments) / fit)
            show(f"{scene.__name__}, {n:,}", fit, *ratios, seconds(DiffusionMap().fit, views) / fit)


if __name__ == "__main__":
    suites = {suite.__name__: suite for suite in (private, phase, several_views, leiden, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.suites:
        suites[name](arguments.data)
