"""Time and memory of change_series and of the estimators of changing data, each case in a process of its own.

python scripts/benchmark_changing.py [changing] [coupled] [series] [--samples N] [--snapshots 5 10 50]
"""

import argparse
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import sparse_ad
from sparse_ad import datasets


def seconds(function, *arguments):
    start, work = time.perf_counter(), time.process_time()
    function(*arguments)
    return f"{time.perf_counter() - start:.2f} s ({time.process_time() - work:.2f} s of CPU)"


def snapshots(kind, n, count):
    model = {"changing": sparse_ad.ChangingDiffusion, "coupled": sparse_ad.TimeCoupledDiffusion}[kind]()
    model.fit(datasets.evolving_barbell(6000, 2)[0])
    line = f"{type(model).__name__}, {n:,} x {count}: fit {seconds(model.fit, datasets.evolving_barbell(n, count)[0])}"
    if kind == "changing":
        line += f", change {seconds(model.change)}, global distances {seconds(getattr, model, 'global_distances_')}"
    return line


def series(side, count, bands):
    small = datasets.seasonal_landscape((100, 100), count, bands)[0]
    sparse_ad.change_series(small[:6])  # loads the compiled kernels
    stack = np.tile(small, (1, side // 100, side // 100, 1))
    line = f"change_series, {count} dates of {side} x {side} x {bands}: {seconds(sparse_ad.change_series, stack)}"
    return f"{line}, distances {seconds(getattr, sparse_ad.change_series(small), 'distances')}"


def with_peak(case, *arguments):
    line, unit = case(*arguments), 1 if sys.platform == "darwin" else 1024
    return f"{line}; peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


SERIES = [(series, 100, 68, 1), (series, 1000, 68, 1), (series, 1000, 24, 4), (series, 3000, 12, 4)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["changing", "coupled", "series"])
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--snapshots", type=int, nargs="+", default=[5, 10, 50])
    arguments = parser.parse_args()
    for part in arguments.parts:
        cases = [(snapshots, part, arguments.samples, count) for count in arguments.snapshots]
        for case in SERIES if part == "series" else cases:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print(pool.submit(with_peak, *case).result(), flush=True)


if __name__ == "__main__":
    main()
