"""`sparse-ad embed` as a cluster job: planned, refused, killed and resumed."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sparse_ad import AlternatingDiffusion, cli
from sparse_ad.datasets import loops
from sparse_ad.engine import planning
from sparse_ad.runtime.limits import memory_in_use, parse_size

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals and limits are Linux's")
VIEWS = loops(40_000)[0]
COMMAND = [sys.executable, "-m", "sparse_ad", "embed", "a.npy", "b.h5", "-o", "out.npy", "--work-dir", "work"]


def write_views(views):
    np.save("a.npy", views[0])
    with h5py.File("b.h5", "w") as file:
        file["b"] = views[1]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_views(VIEWS)


def embed(*options, status=0, **how):
    done = subprocess.run([*COMMAND, *options], capture_output=True, text=True, **how)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def is_the_plain_result():
    return np.array_equal(np.load("out.npy"), AlternatingDiffusion().fit_transform(VIEWS))


def test_a_plan_a_refusal_and_the_smallest_limit(tmp_path):
    assert re.search(r"memory: \d+MiB.*\ndisk: .*\ntime: ", embed("--dry-run"))
    refusal = embed("--memory", "50MiB", "--report", "page.html", status=1)
    assert "smallest limit" in refusal
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "b.h5"]
    embed("--memory", refusal.split()[-1], "--report", "page.html")
    assert is_the_plain_result()


def test_the_smallest_limit_does_not_count_on_the_compilers_cache(tmp_path):
    AlternatingDiffusion().fit([view[:3000] for view in VIEWS])
    caches = os.environ, os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "empty")}
    warm, cold = (parse_size(embed("--memory", "50MiB", status=1, env=env).split()[-1]) for env in caches)
    assert abs(warm - cold) < 2**23


def test_tables_are_refused_unread_and_give_the_same_bits_at_the_smallest_limit(capsys):
    ids, order = np.arange(10_000), np.random.default_rng(0).permutation(10_000)
    views = [view[:10_000].astype(float).round(5) for view in VIEWS]
    for name, view, rows in ("a.csv", views[0], ids), ("b.csv", views[1], order):
        pd.DataFrame(view[rows], rows).to_csv(name)
    Path("bad.csv").write_text(Path("b.csv").read_text() + "last,oops\n")
    assert cli.main(["embed", "a.csv", "bad.csv", "-o", "out.npy", "--memory", "50MiB"]) == 1
    assert "smallest limit" in capsys.readouterr().err
    model = AlternatingDiffusion().fit(views)
    for words, expected in [
        ("embed a.csv b.csv --model m", model.embedding_),
        ("transform m - b.csv", model.transform([None, views[1][order]])),
    ]:
        command = [*COMMAND[:3], *words.split(), "-o", "out.npy", "--memory"]
        limit = subprocess.run([*command, "50MiB"], capture_output=True, text=True).stderr.split()[-1]
        subprocess.run([*command, limit], check=True)
        np.testing.assert_array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize("is_narrowed", [True, False])
def test_a_limit_that_suits_only_a_narrowed_view_is_tried_until_focus_has_run(is_narrowed, monkeypatch):
    monkeypatch.setattr(planning, "DISTANCES_PER_THREAD", 2**32)  # for the search of a very sparse view that is whole
    rng, kinds = np.random.default_rng(0), np.arange(3000) % 200
    columns = rng.integers(0, 6000, (200, 60))[kinds[:, None], rng.integers(0, 60, (3000, 30))]
    wide = sparse.csr_array((np.ones(columns.size), (np.arange(3000).repeat(30), columns.ravel())), (3000, 6000))
    views = [wide, rng.normal(size=(3000, 3)) + 9 * is_narrowed * kinds[:, None]]

    def fit(limit):
        return AlternatingDiffusion(memory_limit=limit, n_jobs=1).fit(views)

    with pytest.raises(MemoryError) as refusal:
        fit("1MiB")
    named, lower = parse_size(str(refusal.value).split()[-1]), memory_in_use() + 2**30
    assert named > 2**32 and "leaves a wide view whole" in str(AlternatingDiffusion(memory_limit=lower).plan(views))
    with nullcontext() if is_narrowed else pytest.raises(MemoryError, match="smallest limit"):
        fit(lower)
    assert (fit(named)._fit.views[0].geometry.projection is not None) == is_narrowed


def test_the_smallest_limit_holds_the_measured_peak():
    write_views(loops(250_000)[0])
    command = COMMAND[:-2]
    limit = subprocess.run([*command, "--memory", "50MiB"], capture_output=True, text=True).stderr.split()[-1]
    peaks = {}
    for memory in ("8GiB", limit):
        with subprocess.Popen([*command, "--memory", memory, "--quiet"], stdout=subprocess.DEVNULL) as job:
            status = Path(f"/proc/{job.pid}/status")
            while job.poll() is None:
                sizes = re.findall(r"RssAnon:\s*(\d+)", status.read_text())
                peaks[memory] = max([peaks.get(memory, 0), *(1024 * int(size) for size in sizes)])
                time.sleep(0.002)
        assert job.returncode == 0
    assert peaks[limit] < parse_size(limit) < peaks["8GiB"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_job_resumes(how, tmp_path):
    with subprocess.Popen(COMMAND, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if "checkpoint: graph of a.npy" in line)
        job.send_signal(how)
        last_words = job.stderr.read()
    assert not (tmp_path / "out.npy").exists()
    if how == signal.SIGTERM:
        assert job.returncode == 143
        assert last_words.endswith("run the same command again to resume\n")
    rerun = embed()
    assert "resumed: graph of a.npy" in rerun
    assert "neighbours (a.npy" not in rerun
    assert "neighbours (b.h5" in rerun or "resumed: graph of b.h5" in rerun
    assert is_the_plain_result()
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_signal_that_lands_in_a_destructor_still_stops_the_job():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def job():
        Unlucky()
        for _ in range(500):
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), cli._ending_cleanly():
        job()


def test_a_disk_that_takes_no_more(tmp_path):
    import resource

    message = embed(status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21)))
    assert re.search(r"error: .*/work/.*: File too large", message)
    assert not list(tmp_path.glob("work/graph-*/*.zip"))
    embed()
    assert is_the_plain_result()
