"""`sparse-ad embed` as a cluster job. Memory is the peak anonymous resident memory of the process tree (Linux).

python scripts/benchmark_jobs.py limits [--largest 10000000] estimates images kills dask [--folder DIR]
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from sparse_ad.datasets import circle_r2, closed_curve, loops, two_sensors
from sparse_ad.runtime.limits import parse_size

COMMAND = [sys.executable, "-m", "sparse_ad"]


def write_loops(folder, n, width=64, n_views=2, seed=5):
    """The `loops` scene, a block at a time, so that it need not fit in memory."""
    rng = np.random.default_rng(seed)
    x, paths = rng.random(n), [folder / f"view{view}.npy" for view in range(n_views)]
    for view, path in enumerate(paths):
        out = np.lib.format.open_memmap(path, "w+", np.float32, (n, width))
        for start in range(0, n, 2**17):
            common, shapes = x[start : start + 2**17], np.random.default_rng([seed, view])
            block = closed_curve(common, shapes, width) / 2 + closed_curve(rng.random(len(common)), shapes, width)
            out[start : start + 2**17] = block + 0.02 / width**0.5 * rng.standard_normal(block.shape, "f4")
        out.flush()
    return paths, x


def watched(*arguments):
    """(seconds, peak bytes) of one run."""
    start, peak = time.perf_counter(), 0
    job = psutil.Popen([*COMMAND, *arguments, "-q"], stdout=subprocess.DEVNULL)
    tree, looks = [job], 0
    while job.poll() is None:
        with suppress(psutil.Error):
            tree, looks = [job, *job.children(recursive=True)] if looks % 50 == 0 else tree, looks + 1
            peak = max(peak, sum(info.rss - info.shared for info in (process.memory_info() for process in tree)))
        time.sleep(0.005)
    assert job.returncode == 0
    return time.perf_counter() - start, peak


def estimated(*arguments):
    plan = subprocess.run([*COMMAND, *arguments, "--dry-run"], capture_output=True, text=True, check=True).stdout
    return parse_size(re.search(r"memory: (\S+)", plan)[1]), float(re.search(r"about (\d+) s", plan)[1])


def report(label, paths, x, *options):
    out = paths[0].with_name("out.npy")
    (estimate, expected), (seconds, peak) = (run("embed", *paths, "-o", out, *options) for run in (estimated, watched))
    print(
        f"{label:44}{seconds:7.1f} s (plan {expected:.0f}) {peak / 2**20:6.0f} MiB, estimate {estimate / peak:.2f}x, "
        f"R² {circle_r2(np.load(out), x):.4f}",
        flush=True,
    )


def limits(folder, arguments):
    for n, limit in [(1_000_000, "1GiB"), (5_000_000, "2GiB"), (10_000_000, "4GiB")]:
        if n <= arguments.largest:
            report(f"{n:,} x 64 x 2 within {limit}", *write_loops(folder, n), "--memory", limit)


def estimates(folder, arguments):
    for n, width, n_views, *options in [
        (5000, 64, 2),
        (100_000, 8, 2),
        (100_000, 512, 2, "--metric", "cosine"),
        (200_000, 32, 5),
        (200_000, 64, 2, "--n-components", "20"),
        (400_000, 16, 3, "--scale", "standard"),
        (400_000, 64, 2, "--memory", "400MiB"),
        (1_000_000, 64, 2),
    ]:
        report(f"{n:,} x {width} x {n_views} {' '.join(options)}", *write_loops(folder, n, width, n_views), *options)


def images(folder, arguments):
    paths = [folder / "before.npy", folder / "after.npy"]
    for side, *options in [(1000,), (3000,), (3000, "--memory", "600MiB"), (400, "--method", "diffusion")]:
        for path, image in zip(paths, two_sensors((500, 500)), strict=False):
            np.save(path, np.tile(image, (6, 6, 1))[:side, :side])
        (estimate, _), (seconds, peak) = (
            run("change", *paths, "-o", folder / "out.npy", *options) for run in (estimated, watched)
        )
        label = f"change, {side:,} x {side:,} {' '.join(options)}"
        print(f"{label:44}{seconds:7.1f} s {peak / 2**20:6.0f} MiB, estimate {estimate / peak:.2f}x", flush=True)


def kills(folder, arguments):
    paths, _ = write_loops(folder, 150_000)
    out, work, rng = folder / "out.npy", folder / "work", np.random.default_rng(0)
    options = ["embed", *paths, "-o", out, "--work-dir", work, "--no-test"]
    seconds, _ = watched(*options)
    expected, same, repeated, partial, resumed = np.load(out), 0, 0, 0, 0
    for moment in rng.uniform(0.3, 1, 20) * seconds:  # the first third is Python's start
        shutil.rmtree(work)
        out.unlink()
        job = subprocess.Popen([*COMMAND, *options], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        time.sleep(moment)
        job.kill()
        finished = set(re.findall("checkpoint: (.*)", job.communicate()[1]))
        partial += out.exists() and not np.array_equal(np.load(out), expected)
        log = subprocess.run([*COMMAND, *options], capture_output=True, text=True, check=True).stderr
        repeated += len(finished & set(re.findall("checkpoint: (.*)", log)))
        same, resumed = same + np.array_equal(np.load(out), expected), resumed + ("resumed" in log)
    print(
        f"20 kills: {same} gave the same bits, {resumed} resumed, {repeated} stages repeated, {partial} partial outputs"
    )


def dask(folder, arguments):
    from distributed import LocalCluster
    from films import write_video
    from scipy.linalg import subspace_angles

    from sparse_ad import AlternatingDiffusion, ChangingDiffusion, FrameProjection

    views, film = loops(400_000, 5, n_private=3)[0], folder / "film.mp4"
    write_video(film, (np.roll(np.indices((480, 640, 3), np.uint8).sum(axis=0, dtype="u1"), i, 1) for i in range(3000)))
    snapshots, local = [loops(30_000, seed)[0][0] for seed in range(9)], AlternatingDiffusion().fit_transform(views)
    for n_workers in (1, 2):
        private = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
        with LocalCluster(n_workers=n_workers, threads_per_worker=1, **private) as cluster:
            job = {"scheduler": cluster.scheduler_address}
            ChangingDiffusion(**job).fit([snapshot[:3000] for snapshot in snapshots])  # warms the workers
            model, start = AlternatingDiffusion(**job).fit(views), time.perf_counter()
            FrameProjection().transform(film, **job)
            decoded = time.perf_counter()
            changing = ChangingDiffusion(**job).fit(snapshots)
            print(
                f"{n_workers} worker(s): search {model.timings_['search on workers']:.1f} s, "
                f"frames {decoded - start:.1f} s, snapshots {changing.timings_['other snapshots']:.1f} s; "
                f"angle to the local embedding {subspace_angles(model.embedding_, local).max():.1e}",
                flush=True,
            )


def main():
    suites = {suite.__name__: suite for suite in (limits, estimates, images, kills, dask)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--largest", type=int, default=5_000_000)
    parser.add_argument("--folder", type=Path, help="on a disk, with 15 GB free for 10,000,000 samples")
    arguments = parser.parse_args()
    for name in arguments.suites:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            suites[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
