"""The figures in docs/accuracy.md, under default settings unless a line names one.

python scripts/accuracy.py scenes faults reuse significance unrelated
python scripts/accuracy.py panel sizes agreement turntables tables --data DIR      the page says what DIR holds
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import panel_cases
import rivals
from benchmark_scenes import on_circle, recorded
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import subspace_angles
from scipy.signal import lfilter
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import KFold, LeaveOneGroupOut, StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from sparse_ad import AlternatingDiffusion, DataWarning, common_test
from sparse_ad.datasets import circle_r2, closed_curve, loops, tori, twisted_tori

SEEDS = range(20, 25)


def show(label, *values):
    print(f"{label:60}", *(f"{value:.4f}" for value in values), flush=True)


def embed(views, **settings):
    return AlternatingDiffusion(**settings).fit_transform(views)


def explained(embedding, target):
    design = np.c_[embedding, np.ones(len(target))]
    return 1 - (target - design @ np.linalg.lstsq(design, target)[0]).var(axis=0).sum() / target.var(axis=0).sum()


def product_score(case, seed=0):
    model = AlternatingDiffusion(case.n_components, random_state=seed)
    return case.score(model.fit_transform(case.views, groups=case.groups))


def panel(data):
    print(f"{'':60} median least  PCA    CCA    kernel CCA")
    for name, make in panel_cases.CASES.items():
        case = make(data, 1)
        if name in panel_cases.SEEDED:
            ours = [product_score(make(data, seed)) for seed in range(1, 6)]
        else:
            ours = [product_score(case, seed) for seed in range(5)]
        theirs = (rival(case.views, case.n_components) for rival in (rivals.pca, rivals.cca, rivals.kernel_cca))
        show(name, np.median(ours), min(ours), *map(case.score, theirs))


def sizes(data):
    counts = np.geomspace(4000, 200_000, 12).astype(int)
    show("poses, 4,000 to 200,000: R²", *(product_score(panel_cases.poses(n, n=n)) for n in counts))
    show("turntables: R²", *(product_score(panel_cases.turntables(data, n, n=n)) for n in counts))
    show("poses, 20 seeds: least R²", min(product_score(panel_cases.poses(seed)) for seed in range(20)))


def unrelated(data):
    for width, n in ((3, 5000), (64, 300), (64, 5000), (784, 5000)):
        views = np.random.default_rng([SEEDS[0], width]).standard_normal((2, n + 2000, width))
        models = [AlternatingDiffusion(focus=focus).fit(list(views[:, :n])) for focus in (True, False)]
        label = f"noise, {n:,} x {width}: eigenvalue, with focus=False, score"
        show(label, *(model.eigenvalues_[0] for model in models), models[0].score(list(views[:, n:])))


def scenes(data):
    for scene in (tori, twisted_tori, loops):
        for n in (1000, 20_000, 200_000, 1_000_000):
            drawn = (scene(n, seed) for seed in SEEDS[: 5 if n <= 20_000 else 1])
            scores = [[circle_r2(embed(views, refine=on), x) for on in (False, True)] for views, x in drawn]
            show(f"{scene.__name__}, {n:,}: R², and with refine=True", *np.median(scores, axis=0))
        views, _ = scene(20_000, SEEDS[0])
        both = (embed(views, n_components=4, eigen_solver=name) for name in ("multilevel", "arpack"))
        show(f"{scene.__name__}, 20,000: angle between the solvers", subspace_angles(*both).max())


def turntables(data):
    for objects in ((0, 1, 2), (3, 5, 8), (12, 6, 9)):
        for n in (4000, 10_000, 60_000, 200_000):
            scores = [product_score(panel_cases.turntables(data, seed, objects, n)) for seed in SEEDS]
            show(f"turntables {objects}, {n:,}: median and least R²", np.median(scores), min(scores))


def faults(data):
    rng = np.random.default_rng([SEEDS[0], 1])
    for n in (20_000, 200_000):
        for fault, share in (("shuffled", 0.02), ("frozen", 0.05), ("gross outliers", 0.01)):
            (views, x), bad = loops(n, SEEDS[0]), rng.random(n) < share
            rows = views[1][bad]
            wild = 30 * views[1].std() * rng.standard_normal(rows.shape)
            views[1][bad] = {"shuffled": rng.permutation(rows), "frozen": rows[0]}.get(fault, wild)
            model, naive = AlternatingDiffusion().fit(views), embed(views, robust=False)
            scores = (circle_r2(embedding[~bad], x[~bad]) for embedding in (model.embedding_, naive))
            label = f"{n:,}, {share:.0%} {fault}: R², with robust=False, AUC"
            show(label, *scores, roc_auc_score(bad, model.disagreement_))
    (views, x), rare = loops(200_000, SEEDS[0]), np.arange(200_000) < 600
    for view in views:
        view[rare] = rng.standard_normal(64) / 4 + 0.02 * rng.standard_normal((600, 64))
    embedding = embed(views, n_components=3)
    label = "a cluster of 0.3%: R² of it, and of the circle"
    show(label, explained(embedding, rare[:, None] * 1.0), explained(embedding[~rare], on_circle(x[~rare])))


def reuse(data):
    (first, second), x = loops(25_000, SEEDS[0])
    model = AlternatingDiffusion().fit([first[:20_000], second[:20_000]])
    fitted = np.linalg.lstsq(np.c_[model.embedding_, np.ones(20_000)], on_circle(x[:20_000]))[0]
    places = map(model.transform, ([first[20_000:], second[20_000:]], [first[20_000:], None], [None, second[20_000:]]))
    errors = (np.c_[place, np.ones(5000)] @ fitted - on_circle(x[20_000:]) for place in places)
    show("new samples: R² from both views, and from each", *(1 - 2 * np.mean(error**2) for error in errors))
    rng = np.random.default_rng([SEEDS[0], 1])
    second[rng.random(25_000) < 0.3] = np.nan
    show(
        "30% of a view missing: R²", circle_r2(embed([first[:20_000], second[:20_000]], allow_missing=True), x[:20_000])
    )
    x, y = rng.random((2, 20_000))
    views = [closed_curve(seen, rng) / 2 + closed_curve(rng.random(20_000), rng) for seen in (x, x, y, y)]
    embedding = embed(views, n_components=4, order="pairs")
    show("pairs: R² of each variable", *(explained(embedding, on_circle(seen)) for seen in (x, y)))


def significance(data):
    rng = np.random.default_rng([SEEDS[0], 1])
    normal = rng.standard_normal

    def smooth(memory, *shape):
        return lfilter([1], [1, -memory], normal(shape), axis=0)

    def twice(draw, **settings):
        return lambda: common_test([draw(), draw()], **settings)

    subjects = np.repeat(np.arange(10), 150)
    for name, trial in {
        "loops": twice(lambda: loops(1000, int(rng.integers(2**31)))[0][0]),
        "windows, AR 0.9": twice(lambda: sliding_window_view(smooth(0.9, 2049), 50)),
        "windows, AR 0.99": twice(lambda: sliding_window_view(smooth(0.99, 2049), 50)),
        "long, smooth windows": twice(lambda: sliding_window_view(lfilter([1], [1, -1.9, 0.905], normal(3199)), 200)),
        "AR 0.99, one noisy": lambda: common_test(
            [smooth(0.99, 2000, 10) + size * normal((2000, 10)) for size in (0, 17.7)]
        ),
        "random walks": twice(lambda: normal((1000, 3)).cumsum(axis=0)),
        "sums of random walks": twice(lambda: normal((1000, 3)).cumsum(axis=0).cumsum(axis=0)),
        "noise, exclude_window=60": twice(lambda: normal((600, 3)), exclude_window=60),
        "offsets of 10 subjects": twice(lambda: 2 * normal((10, 6))[subjects] + normal((1500, 6)), groups=subjects),
    }.items():
        show(f"independent {name}: share rejected at 5%", np.mean([trial().pvalue <= 0.05 for _ in range(200)]))
    weak = (common_test(loops(n, seed, 0.1, n_private=2)[0]).pvalue for n in (1000, 20_000) for seed in SEEDS)
    show("faint: largest p", max(weak))
    shared = (normal((5000, 1)).cumsum(axis=0) * [1, 0, 0, 0] for _ in range(50))
    found = [common_test(list(walk + normal((2, 5000, 4)).cumsum(axis=1))).pvalue <= 0.05 for walk in shared]
    show("a shared walk beside four private ones: share found", np.mean(found))


def agreement(data):
    for name in list(panel_cases.CASES)[:11]:
        (first, second), count = (case := panel_cases.CASES[name](data, 1)).views, case.n_components
        model = AlternatingDiffusion(count).fit([first[4000:], second[4000:]])
        places = model.transform([first[:4000], None]), model.transform([None, second[:4000]])
        fresh = np.diag(np.corrcoef(*places, rowvar=False), count)
        show(
            f"{name}: least agreement, farthest from fresh rows'",
            model.agreement_.min(),
            np.abs(model.agreement_ - fresh).max(),
        )
    rng = np.random.default_rng([SEEDS[0], 2])
    for name, draw in {
        "300 x 3": lambda: rng.standard_normal((300, 3)),
        "2,000 x 784": lambda: rng.standard_normal((2000, 784)),
        "windows, AR 0.9": lambda: sliding_window_view(lfilter([1], [1, -0.9], rng.standard_normal(2049)), 50),
        "windows, AR 0.99": lambda: sliding_window_view(lfilter([1], [1, -0.99], rng.standard_normal(2049)), 50),
    }.items():
        largest = np.array([AlternatingDiffusion().fit([draw(), draw()]).agreement_.max() for _ in range(40)])
        show(f"independent {name}: share above 0.15, largest", np.mean(largest > 0.15), largest.max())


def tables(data):
    def predicted(embedding, scene, cv, **how):
        return cross_val_predict(KNeighborsClassifier(10), embedding, scene.truth, cv=cv, **how)

    folds = StratifiedKFold(3, shuffle=True, random_state=0), StratifiedKFold(3)
    for name, settings in ("leaves100", {"n_components": 60, "scale": "standard"}), ("cite_cbmc", {"n_components": 13}):
        scene = recorded(data / f"{name}.npz")
        both = [embed(scene.views, robust=robust, **settings) for robust in (True, False)]
        accuracies = (np.mean(predicted(both[0], scene, cv) == scene.truth) for cv in folds)
        recalls = [recall_score(scene.truth, predicted(one, scene, folds[0]), average=None) for one in both]
        show(f"{name}: shuffled folds, ordered folds, most recall lost", *accuracies, np.max(recalls[1] - recalls[0]))
    scene = recorded(data / "sleep_hmc.npz")
    chances = predicted(embed(scene.views, scale="rank"), scene, KFold(3), method="predict_proba")[:, 1]
    show("sleep_hmc, scale='rank': AUC", roc_auc_score(scene.truth, chances))
    scene = recorded(data / "dsa_activity.npz")
    for count in (2, 19):
        embedding = AlternatingDiffusion(count, scale="standard").fit_transform(scene.views, groups=scene.groups)
        hits = predicted(embedding, scene, LeaveOneGroupOut(), groups=scene.groups) == scene.truth
        show(f"dsa_activity, {count} coordinates: accuracy", hits.mean())
    for name in ("sleep_hmc", "dsa_activity"):
        views = recorded(data / f"{name}.npz").views
        _, kinds, counts = np.unique(np.hstack(views), axis=0, return_inverse=True, return_counts=True)
        squares = embed(views) ** 2
        shares = squares[kinds == counts.argmax()].sum(axis=0) / squares.sum(axis=0)
        show(f"{name}: identical rows' share of rows, of coordinates", counts.max() / len(kinds), *shares)


if __name__ == "__main__":
    suites = {
        suite.__name__: suite
        for suite in (panel, sizes, unrelated, scenes, turntables, faults, reuse, significance, agreement, tables)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)
    for name in arguments.suites:
        suites[name](arguments.data)
