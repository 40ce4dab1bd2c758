"""Time sparse_ad beside other tools, each in its own process, warm. Needs the `bench` extra, and Linux for memory.

python scripts/benchmark.py headline one_view wide awkward growth scaling calls startup serial verdict
                            [--data DIR] [--only sparse_ad] [--plot FILE]
python scripts/benchmark.py loops:200000 tori:50000          any scenes and sizes
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmark_scenes import make_scene, quality
from scipy import sparse
from scipy.spatial.distance import cdist

HERE = Path(__file__).resolve().parent
WARM_ROWS = 6000


def run_sparse_ad(views, timings, n_components=4, **settings):
    from sparse_ad import AlternatingDiffusion, DiffusionMap

    kind, X = (AlternatingDiffusion, views) if len(views) > 1 else (DiffusionMap, views[0])
    model = kind(n_components, **settings).fit(X)
    timings.update(model.timings_)
    return model.embedding_


def run_baseline(views, timings, **settings):
    from baseline import baseline

    return baseline(views, timings=timings, **settings)


def run_faiss(views, timings, **settings):
    from baseline import faiss_neighbors

    return run_baseline(views, timings, search=faiss_neighbors, **settings)


def run_graph_alone(views, timings, n_components=4):
    from baseline import descent_neighbors

    descent_neighbors(views[0], 15, "euclidean")


def run_manifolds(views, timings, n_components=4):
    from manifolds_rs import DiffusionMaps

    return DiffusionMaps(n_components=n_components, k=15, t=1).fit_transform(views[0])


def run_scanpy(views, timings, n_components=4):
    import scanpy
    from pynndescent import PyNNDescentTransformer

    class Search(PyNNDescentTransformer):  # scanpy's own choice, but giving the sparse type that scanpy expects
        def fit_transform(self, X, y=None):
            return sparse.csr_matrix(super().fit_transform(X))

    cells = scanpy.AnnData(views[0])
    scanpy.pp.neighbors(cells, n_neighbors=16, use_rep="X", transformer=Search(16, n_jobs=-1))
    scanpy.tl.diffmap(cells, n_comps=n_components + 1)
    return cells.obsm["X_diffmap"][:, 1:]


def run_scikit_learn(views, timings):
    from sklearn.manifold import SpectralEmbedding

    return SpectralEmbedding(4, n_neighbors=16, n_jobs=-1, random_state=0).fit_transform(views[0])


def run_dense(views, timings):
    """Algorithm 1 as printed, with m = 8 and step 5."""

    def affinities(points, rank):
        squares = (points**2).sum(axis=1)
        distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0))
        scales = np.partition(distances, rank)[:, rank]
        return np.exp(-(distances**2) / np.outer(scales, scales))

    first, second = (weights / weights.sum(axis=0) for weights in (affinities(v.astype("f8"), 7) for v in views))
    weights = affinities(np.linalg.matrix_power(second @ first, 8).T, len(first) // 50)
    weights /= np.outer(weights.sum(axis=1), weights.sum(axis=1))
    vectors = np.linalg.eigh(weights / np.sqrt(np.outer(weights.sum(axis=1), weights.sum(axis=1))))[1]
    return vectors[:, -2:-6:-1] / vectors[:, -1:]


def neighbor_graph(view, metric="euclidean"):
    from sparse_ad.neighbors import Barrier
    from sparse_ad.neighbors.geometry import Geometry
    from sparse_ad.runtime import Runtime

    rows, runtime = np.arange(view.shape[0]), Runtime()
    geometry = Geometry.learn(view, rows, metric, None, runtime)
    return geometry.index(geometry.points(view, rows, runtime), rows, 0, runtime).graph(15, Barrier.among(rows))[:2]


def recall(view, metric="euclidean"):
    """Of 200 rows, against all pairs in float64."""
    from sklearn.metrics import pairwise_distances

    view, n = sparse.csr_array(view) if sparse.issparse(view) else view, view.shape[0]
    rows, indices = np.arange(0, n, n // 200), neighbor_graph(view, metric)[0]
    measure = pairwise_distances if sparse.issparse(view) or view.shape[1] > 8 else cdist
    blocks = (view[start : start + 50_000].astype("f8") for start in range(0, n, 50_000))
    exact = np.hstack([measure(view[rows].astype("f8"), block, metric=metric) for block in blocks])
    found = np.take_along_axis(exact, indices[rows], 1)
    return float(np.mean(found <= np.partition(exact, 15)[:, [15]] * (1 + 1e-5) + 1e-7))


CONTENDERS = {
    "sparse_ad": run_sparse_ad,
    "sparse_ad, one core": lambda views, timings: run_sparse_ad(views, timings, n_jobs=1),
    "sparse_ad, robust=False": lambda views, timings: run_sparse_ad(views, timings, robust=False),
    "sparse_ad, graphs in hand": lambda views, timings: run_sparse_ad(views, timings, metric="precomputed"),
    "baseline": run_baseline,
    "faiss": run_faiss,
    "pynndescent's graph": run_graph_alone,
    "manifolds-rs": run_manifolds,
    "scanpy": run_scanpy,
    "scikit-learn": run_scikit_learn,
    "dense": run_dense,
}
OURS, BASELINE = list(CONTENDERS)[:4], ["sparse_ad", "baseline"]
WIDE = "heavy_noise common_2d common_3d 50_clusters 5_views 30_components 768_cosine"
REAL = [("noisy-mnist", 100_000), ("mnist-halves", 0), ("ecg", 0), ("motion", 0), ("turntables", 200_000)]
GENERATED = [("loops", 4000), ("3_private", 500_000), ("loops", 1_000_000), ("tori", 1_000_000)]
ONE_VIEW = ["sparse_ad", "pynndescent's graph", "manifolds-rs", "scanpy"]
SUITES = {
    "headline": [(scene, n, [*BASELINE, "faiss"]) for scene, n in REAL + GENERATED],
    "one_view": [("one_mnist", 0, ONE_VIEW), ("one_motion", 0, ONE_VIEW), ("one_view", 200_000, ONE_VIEW)],
    "wide": [(scene, 100_000, BASELINE) for scene in WIDE.split()],
    "awkward": [(scene, 100_000, OURS[:1]) for scene in ("sparse", "ties", "sleep_hmc", "dsa_activity")],
    "growth": [
        *(("noisy-mnist", n, OURS[:1]) for n in (100_000, 450_000)),
        ("loops", 1_000_000, OURS),
        ("loops", 5_000_000, OURS[:1]),
    ],
    "dense": [("loops", 4000, ["sparse_ad", "dense"]), ("one_view", 200_000, ["sparse_ad", "scikit-learn"])],
    "scaling": [("loops", n, BASELINE) for n in (10_000, 30_000, 100_000)],
}


def peak_memory():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(contender, name, n, seed, data):
    """In the child process: warm up on a few rows, then run once."""
    scene, timings = make_scene(name, n, seed, data), {}
    views, few = scene.views, [view[: 500 if contender == "dense" else WARM_ROWS] for view in scene.views]
    size = sum(view.data.nbytes for view in views)
    if "in hand" in contender:
        views, few = ([neighbor_graph(view) for view in some] for some in (views, few))
    CONTENDERS[contender](few, {}, **scene.settings)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    print("warm", flush=True)
    before, start = peak_memory(), time.perf_counter()
    embedding = CONTENDERS[contender](views, timings, **scene.settings)
    result = {"seconds": time.perf_counter() - start, "memory": peak_memory() - size, "stages": timings}
    result["added"] = peak_memory() - before
    if contender == "sparse_ad" and len(views) == 1:  # with more views, the metric is not the user's
        result["recall"] = recall(views[0], scene.settings.get("metric", "euclidean"))
    print(json.dumps(result | {"quality": np.nan if embedding is None else quality(embedding, scene.truth)}))


def run_child(contender, name, n, arguments):
    job = json.dumps([contender, name, n, arguments.seed, str(arguments.data)])
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [sys.executable, "-W", "ignore", __file__, "--child", job], stdout=-1, stderr=log, text=True
        )
        child.stdout.readline()
        try:
            lines = child.communicate(timeout=arguments.limit if contender != "baseline" else 5 * arguments.limit)[0]
        except subprocess.TimeoutExpired:
            child.kill()
            return "stopped at the time limit"
        log.seek(0)
        return f"failed: {log.read().splitlines()[-1][:90]}" if child.returncode else json.loads(lines.splitlines()[-1])


def compare(jobs, arguments):
    results = {}
    for name, n, contenders in jobs:
        for contender in (contender for contender in contenders if contender.startswith(arguments.only)):
            result, head = run_child(contender, name, n, arguments), f"{name:14}{n:>10,}  {contender:26}"
            if isinstance(result, str):
                print(head + result, flush=True)
                continue
            results[name, n, contender] = result
            ratio = result["seconds"] / results.get((name, n, "sparse_ad"), result)["seconds"]
            stages = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in result["stages"].items())
            print(
                f"{head}{result['seconds']:8.2f} s {ratio:6.2f}x {result['memory'] / 1e6:6.0f} MB above the input, "
                f"{result['added'] / 1e6:5.0f} added  quality "
                f"{result['quality']:.4f}  recall {result.get('recall', np.nan):.3f}  {stages}",
                flush=True,
            )
    return results


def time_calls(seed):
    from sparse_ad import AlternatingDiffusion, common_test

    for n in (WARM_ROWS, 200_000):
        views = make_scene("loops", n + n // 2, seed, None).views
        old, new = [view[:n] for view in views], [view[n:] for view in views]
        model, rows = AlternatingDiffusion(4), np.arange(100)
        for name, call, *inputs in [
            ("fit", model.fit, old),
            ("transform, half as many rows", model.transform, new),
            ("transform, one row", model.transform, [view[:1] for view in new]),
            ("distances, 100 x all, first call", model.distances, rows, None),
            ("distances, 100 x all", model.distances, rows, None),
            ("distances, 100 x 100, 3 steps", model.distances, rows, rows + 100, 3),
            ("propagate, 100 rows, 3 steps", model.propagate, rows, 3),
            ("summary, first call", model.summary),
            ("kneighbors", model.kneighbors),
            ("common_test on the model", common_test, model),
            ("fit with refine=True", AlternatingDiffusion(4, refine=True).fit, old),
        ]:
            start = time.perf_counter()
            call(*inputs)
            if n > WARM_ROWS:
                print(f"loops {n:,}: {name:36}{time.perf_counter() - start:7.3f} s", flush=True)


def time_verdict(seed, data):
    from sparse_ad import AlternatingDiffusion

    for name, n in [("loops", WARM_ROWS), ("loops", 1_000_000), ("3_private", 500_000), *(REAL if data else ())]:
        scene, start = make_scene(name, n, seed, data), time.perf_counter()
        model, fitted = AlternatingDiffusion(**scene.settings).fit(scene.views), time.perf_counter()
        model.summary()
        added = time.perf_counter() - fitted
        if n != WARM_ROWS:
            print(
                f"{name:14}fit {fitted - start:.2f} s, summary {added:.2f} s, {added / (fitted - start):.0%}",
                flush=True,
            )


def time_serial(seed):
    """Fit on one thread, and count the time that more threads could not share."""
    from sparse_ad import AlternatingDiffusion
    from sparse_ad.runtime import Runtime

    plain_map, shared, depth = Runtime.map, 0.0, 0

    def timed_map(self, function, items, label=""):
        nonlocal shared, depth
        items, start = list(items), time.perf_counter()
        depth += len(items) > 1
        results = plain_map(self, function, items, label)
        depth -= len(items) > 1
        shared += (time.perf_counter() - start) * (len(items) > 1 and not depth)
        return results

    Runtime.map = timed_map
    for n in (WARM_ROWS, 1_000_000):
        views, shared, start = make_scene("loops", n, seed, None).views, 0.0, time.perf_counter()
        AlternatingDiffusion(4, n_jobs=1).fit(views)
    Runtime.map, seconds = plain_map, time.perf_counter() - start
    print(f"loops {n:,}: {seconds - shared:.2f} s of {seconds:.2f} s is serial, {1 - shared / seconds:.1%}")


def time_startup(seed):
    def whole_process(name, *command, cache, repeats=5):
        environment, seconds = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache)}, []
        for _ in range(repeats):
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True, cwd=folder, env=environment)
            seconds.append(time.perf_counter() - start)
        print(f"{name:44}{np.median(seconds):7.2f} s", flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder, command = Path(name), shutil.which("sparse-ad", path=Path(sys.executable).parent)
        for file, view in zip("ab", make_scene("loops", 4000, seed, None).views, strict=True):
            np.save(folder / file, view)
        script = sys.executable, HERE / "baseline.py", "a.npy", "b.npy", "out.npy"
        whole_process("import numpy", sys.executable, "-c", "import numpy", cache="ours")
        whole_process("sparse-ad --help", command, "--help", cache="ours")
        whole_process("sparse-ad demo, nothing compiled", command, "demo", cache="ours", repeats=1)
        whole_process("sparse-ad demo", command, "demo", cache="ours", repeats=1)
        whole_process(
            "sparse-ad embed, 4,000 samples", command, "embed", "a.npy", "b.npy", "-o", "out.npy", cache="ours"
        )
        whole_process("baseline, 4,000 samples, nothing compiled", *script, cache="theirs", repeats=1)
        whole_process("baseline, 4,000 samples", *script, cache="theirs", repeats=3)


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for contender in BASELINE:
        points = sorted(
            (key[1], result["seconds"]) for key, result in results.items() if key[::2] == ("loops", contender)
        )
        axes.loglog(*np.reshape(points, (-1, 2)).T, "o-", label=contender)
    axes.set(xlabel="samples of loops (two views of 64 features)", ylabel="seconds")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)}, calls, startup, serial, verdict, or SCENE:N")
    parser.add_argument("--data", type=Path, help="the folder of real data that docs/accuracy.md describes")
    parser.add_argument("--only", default="", help="run the contenders whose names start so")
    parser.add_argument("--limit", type=float, default=90, help="seconds for a run; the baseline gets five times that")
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        *job, data = json.loads(arguments.child)
        return measure(*job, Path(data))
    results = {}
    for suite in arguments.suites:
        if suite == "verdict":
            time_verdict(arguments.seed, arguments.data)
        elif timer := {"calls": time_calls, "startup": time_startup, "serial": time_serial}.get(suite):
            timer(arguments.seed)
        else:
            name, _, n = suite.partition(":")
            results |= compare(SUITES.get(suite) or [(name, int(n or 100_000), BASELINE)], arguments)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
