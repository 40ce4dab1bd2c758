"""Each input format under a memory limit, and the speed of reading CSV. Memory is as in benchmark_jobs.py (Linux).

python scripts/benchmark_formats.py formats options growth tightest csv [--rows 400000] [--only csv,h5ad] [--folder DIR]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import pyarrow as pa
import zarr
from benchmark_jobs import COMMAND, watched, write_loops
from films import write_images, write_video
from pyarrow import csv, parquet
from scipy import io, sparse

from sparse_ad.datasets import two_cameras
from sparse_ad.io import read_view
from sparse_ad.runtime.limits import parse_size

WIDTHS = (48, 96)
FILMS, ROWS_PER_FRAME = ("mp4", "jpg"), 200


def table(values, ids):
    return pa.table([ids, *np.ascontiguousarray(values.T)], ["barcode", *map("f{}".format, range(values.shape[1]))])


def write_csv(path, values, ids):
    with pa.output_stream(path) as file:  # packed if the name ends in .gz
        csv.write_csv(table(values, ids), file, csv.WriteOptions(quoting_style="none"))


def write_hdf5(path, values, _):
    with h5py.File(path, "w") as file:
        file["x"] = values


def cells(values, ids):
    return anndata.AnnData(values, pd.DataFrame(index=ids))


def thinned(values):
    return sparse.csr_matrix(np.maximum(values, 0))


WRITERS = {
    "csv": write_csv,
    "csv.gz": write_csv,
    "parquet": lambda path, values, ids: parquet.write_table(table(values, ids), path),
    "npy": lambda path, values, _: np.save(path, values),
    "npz": lambda path, values, _: np.savez(path, x=values),
    "sparse.npz": lambda path, values, _: sparse.save_npz(path, thinned(values), compressed=False),
    "mat": lambda path, values, _: io.savemat(path, {"x": values}),
    "h5": write_hdf5,
    "zarr": lambda path, values, _: zarr.save_array(path, values),
    "h5ad": lambda path, values, ids: cells(values, ids).write_h5ad(path),
    "sparse.h5ad": lambda path, values, ids: cells(thinned(values).tocsc(), ids).write_h5ad(path),
    "h5mu": None,
}
WITH_IDS = {"csv": "csv", "csv.gz": "csv", "parquet": "parquet", "h5ad": "h5ad", "sparse.h5ad": "h5ad", "h5mu": "h5mu"}


def write_films(folder, kind, n):
    """The two rendered cameras in VGA, as videos or as folders of images."""
    paths = [folder / f"{name}-{n}{'.mp4' if kind == 'mp4' else ''}" for name in ("left", "right")]
    if not paths[-1].exists():
        for path, film in zip(paths, two_cameras(n)[0], strict=True):
            (write_video if kind == "mp4" else write_images)(path, film, size=(640, 480))
    return paths, folder / "out.csv"


def write_views(folder, kind, n):
    """Two views of `loops`, and the output. Where there are ids, the second lists its rows in another order."""
    if kind in FILMS:
        return write_films(folder, kind, n // ROWS_PER_FRAME)
    folder = folder / f"{kind}-{n}"
    paths = [folder / "both.h5mu"] if kind == "h5mu" else [folder / f"{name}.{kind}" for name in "ab"]
    if not paths[-1].exists():
        folder.mkdir(exist_ok=True)
        ids = np.array([f"CELL{row:012}-1" for row in range(n)], object)
        orders = np.arange(n), np.random.default_rng(0).permutation(n) if kind in WITH_IDS else np.arange(n)
        files, _ = write_loops(folder, n, max(WIDTHS))
        views = [
            (np.load(file)[order, :width], ids[order]) for file, order, width in zip(files, orders, WIDTHS, strict=True)
        ]
        if kind == "h5mu":
            mudata.MuData({"a": cells(*views[0]), "b": cells(*views[1])}).write(paths[0])
        else:
            for path, view in zip(paths, views, strict=True):
                WRITERS[kind](path, *view)
        for file in files:
            file.unlink()
    return paths, folder / f"out.{WITH_IDS.get(kind, 'npy')}"


def embedding(paths, out, *options):
    return [
        "embed",
        *paths,
        "-o",
        out,
        "--model",
        out.with_name("model"),
        "--report",
        out.with_name("r.html"),
        *options,
    ]


def refusal(command):
    """The smallest limit that a refusal names, in MiB, and the seconds that it took."""
    start = time.perf_counter()
    message = subprocess.run([*COMMAND, *command, "--memory", "1MiB", "-q"], capture_output=True, text=True).stderr
    assert "smallest limit" in message, message
    return parse_size(message.split()[-1]) >> 20, time.perf_counter() - start


def within(command, limit):
    before, (_, peak) = os.times(), watched(*command, "--memory", f"{limit}MiB")
    seconds = os.times().children_user + os.times().children_system - before.children_user - before.children_system
    return f"{peak / 2**20:4.0f} of {limit:4} MiB{' OVER' * (peak > limit * 2**20)} in {seconds:5.1f} s of CPU"


def at_the_least(label, command, factors=(1, 2)):
    least, seconds = refusal(command)
    runs = "; ".join(within(command, factor * least) for factor in factors)
    print(f"{label:38} refused in {seconds:.1f} s; {runs}", flush=True)


def uncompiled(label, command):
    """The limit is named with the kernels in the cache, and must hold without them."""
    least, _ = refusal(command)
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        print(f"{label + ', nothing compiled':38} {within(command, least)}", flush=True)


def left_whole(folder, n, n_common=0):
    """A very sparse view beside noise, so that focus finds no gain. Faint common features send it to pynndescent."""
    rng, paths = np.random.default_rng(0), [folder / f"whole-{n}.npz", folder / f"noise-{n}.npy"]
    columns = rng.integers(0, 20_000, (200, 60))[rng.integers(0, 200, (n, 1)), rng.integers(0, 60, (n, 30))]
    columns[:, :n_common] = rng.integers(0, 8, (n, n_common))
    values = 0.5 + rng.random((n, 30), "f4")
    values[:, :n_common] /= 1000
    view = sparse.coo_array((values.ravel(), (np.arange(n).repeat(30), columns.ravel())), (n, 20_000))
    sparse.save_npz(paths[0], view.tocsr(), compressed=False)
    np.save(paths[1], rng.normal(size=(n, 3)))
    return embedding(paths, folder / "out.npy")


def formats(folder, arguments):
    for kind in arguments.only:
        paths, out = write_views(folder, kind, arguments.rows)
        at_the_least(kind, embedding(paths, out))
        if kind == "csv":
            uncompiled(kind, embedding(paths, out))
            print(f"{kind:38} {within(embedding(paths, out), 450)}", flush=True)
            at_the_least("csv, transform", ["transform", out.with_name("model"), *paths, "-o", out])


def options(folder, arguments):
    n = arguments.rows
    paths, out = write_views(folder, "npy", n)
    for given in "--refine --n-components auto", "--n-components 20", "--no-focus --scale rank", "--n-neighbors 40":
        at_the_least(given, embedding(paths, out, *given.split()))
    np.save(groups := out.with_name("groups.npy"), np.arange(n) % 7)
    at_the_least("--groups and --color", embedding(paths, out, "--groups", groups, "--color", groups))
    tied = [path.with_name(f"tied-{path.name}") for path in paths]
    for path, source in zip(tied, paths, strict=True):
        np.save(path, np.round(4 * np.load(source)[:, :8] / np.load(source)[:1000].std()))
    at_the_least("tied rows, --n-components 20", embedding(tied, out, "--n-components", "20"))
    at_the_least("sparse, left whole, 20,000 rows", left_whole(folder, 20_000))


def descent(folder, arguments):
    """The one search that is another library's. It takes some minutes."""
    at_the_least("sparse, left whole, pynndescent", left_whole(folder, arguments.rows // 2, n_common=4))


def tightest(folder, arguments):
    """The cases that come nearest to their limits, in a few minutes."""
    paths, out = write_views(folder, "csv", arguments.rows)
    print(f"{'csv':38} {within(embedding(paths, out), 450)}", flush=True)
    uncompiled("csv", embedding(paths, out))
    at_the_least("csv, transform", ["transform", out.with_name("model"), *paths, "-o", out], factors=[1])
    uncompiled("20 components", embedding(*write_views(folder, "npy", arguments.rows), "--n-components", "20"))
    at_the_least("sparse, left whole, 20,000 rows", left_whole(folder, 20_000), factors=[1])


def growth(folder, arguments):
    for kind in arguments.only:
        for n in arguments.rows // 10, arguments.rows:
            at_the_least(f"{kind}, {n:,} rows", embedding(*write_views(folder, kind, n)), factors=[1])


def csv_speed(folder, arguments):
    for path in write_views(folder, "csv", arguments.rows)[0]:
        times = {read_view: [], csv.read_csv: []}
        for read in [*times] * 7:
            start, cpu = time.perf_counter(), time.process_time()
            read(path)
            times[read].append((time.perf_counter() - start, time.process_time() - cpu))
        (ours, our_cpu), (theirs, their_cpu) = (
            map(statistics.median, zip(*runs, strict=True)) for runs in times.values()
        )
        print(
            f"{path.name}, {path.stat().st_size / 1e6:.0f} MB: read_view {ours:.2f} s, pyarrow {theirs:.2f} s, "
            f"ratio {ours / theirs:.2f} (of CPU time {our_cpu / their_cpu:.2f})"
        )


def main():
    suites = {"formats": formats, "options": options, "growth": growth, "tightest": tightest, "csv": csv_speed}
    suites["descent"] = descent
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=suites)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--only", type=lambda text: text.split(","), default=[*WRITERS, *FILMS], help="these formats")
    parser.add_argument("--folder", type=Path, help="on a disk; the inputs are kept there for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.suites:
            suites[name](arguments.folder or Path(folder), arguments)


if __name__ == "__main__":
    main()
