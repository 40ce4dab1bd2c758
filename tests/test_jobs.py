"""Memory limits, checkpoints and Dask give the result of a plain run."""

import logging
import os
import re
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from dense import angle
from distributed import Client, LocalCluster
from films import write_video
from numpy.testing import assert_array_equal

from sparse_ad import AlternatingDiffusion, ChangingDiffusion, DiffusionMap, FrameProjection, change_map
from sparse_ad.datasets import loops
from sparse_ad.runtime import Runtime, checkpoints
from sparse_ad.runtime.limits import memory_in_use, parse_size, return_freed_memory

VIEWS = loops(30_000)[0]
VIEWS[1][:300] = VIEWS[1][300:600]  # so that some samples are left out, and placed by extension


@pytest.fixture(scope="module")
def plain():
    return AlternatingDiffusion().fit_transform(VIEWS)


@pytest.fixture
def stages(caplog):
    """Gives the stages that were saved, and those resumed, since it was last called."""
    caplog.set_level(logging.INFO, "sparse_ad")

    def since():
        found = [re.findall(f"{word}: (.*)", caplog.text) for word in ("checkpoint", "resumed")]
        caplog.clear()
        return found

    return since


@pytest.mark.parametrize(
    ("text", "size"), [("2GiB", 2**31), ("2G", 2**31), ("1.5 gb", 1.5e9), ("500MB", 5e8), (4096, 4096)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["lots", "-1GiB", 0, "2 GiBs"])
def test_bad_sizes(text):
    with pytest.raises(ValueError, match="memory_limit"):
        AlternatingDiffusion(memory_limit=text).fit(VIEWS)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells its anonymous memory")
def test_arrays_move_to_scratch_files_and_back():
    return_freed_memory()  # as reserving does
    job = Runtime(memory_limit=memory_in_use() + 2**27)
    job.reserve(0, 0)

    def filled():
        before, array = memory_in_use(), job.empty(100 * 2**20, np.uint8)
        array.fill(1)
        return array, (memory_in_use() - before) / array.nbytes

    held, resident_share = filled()
    assert resident_share > 0.9
    assert filled()[1] < 0.1
    del held
    assert filled()[1] > 0.9


def test_many_cores_need_no_higher_limit(plain, monkeypatch):
    monkeypatch.setattr("sparse_ad.runtime.runtime.available_cpus", lambda: 48)
    with pytest.raises(MemoryError, match="smallest limit") as refusal:
        AlternatingDiffusion(memory_limit="1MiB", n_jobs=2).fit(VIEWS)
    limit = str(refusal.value).split()[-1]
    with pytest.raises(MemoryError, match="smallest limit"):
        AlternatingDiffusion(memory_limit=limit, n_jobs=48).fit(VIEWS)
    assert_array_equal(AlternatingDiffusion(memory_limit=limit).fit_transform(VIEWS), plain)


def test_a_refusal_names_a_limit_that_does(plain, tmp_path):
    with pytest.raises(MemoryError, match="smallest limit") as refusal:
        AlternatingDiffusion(memory_limit="1MiB").fit(VIEWS)
    model = AlternatingDiffusion(memory_limit=str(refusal.value).split()[-1], work_dir=tmp_path)
    plan = model.plan(VIEWS)
    assert plan.budget.scratch > 0
    assert plan.memory <= parse_size(model.memory_limit)
    assert not list(tmp_path.iterdir())
    assert_array_equal(model.fit_transform(VIEWS), plain)


def test_no_room_for_scratch_files(monkeypatch, tmp_path):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    job = Runtime(memory_limit=memory_in_use() + 2**24, work_dir=tmp_path)
    job.reserve(0, 0)
    with pytest.raises(OSError, match=r"No space.*work_dir"):
        job.empty(2**26, np.uint8)


def test_views_on_disk(plain, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        first = file.create_dataset("a", data=VIEWS[0], chunks=(7000, 20))
        second = zarr.create_array(tmp_path / "b.zarr", data=VIEWS[1], chunks=(4000, 64))
        model = AlternatingDiffusion().fit([first, second])
        assert_array_equal(model.embedding_, plain)
    assert_array_equal(model.transform([None, second])[1000:], model.transform([None, VIEWS[1][1000:]]))


def test_reruns_reuse_just_what_still_holds(plain, stages, tmp_path):
    def fit(views=VIEWS, **params):
        return AlternatingDiffusion(work_dir=tmp_path, **params).fit_transform(views)

    graphs, rest = ["graph of view 0", "graph of view 1"], ["eigenvectors", "extension"]
    assert_array_equal(fit(), plain)
    assert stages() == [["focus", *graphs, *rest], []]
    assert_array_equal(fit(n_jobs=1), plain)
    assert stages() == [[], ["focus", *rest]]
    fit(n_components=3)
    assert stages() == [rest, ["focus", *graphs]]
    fit(n_neighbors=[15, 12])
    assert stages() == [["focus", graphs[1], *rest], graphs[:1]]
    changed = [VIEWS[0].copy(), VIEWS[1]]
    changed[0][12_345, 50] += 0.01
    fit(changed)
    assert stages()[0][:2] == ["focus", graphs[0]]
    fit([VIEWS[0][::-1], VIEWS[1]])  # the second view is the same, but what it learns from the first is not
    assert stages()[1] == []
    fit(focus=False, exclude_window=0)
    stages()
    fit(changed, focus=False, exclude_window=0)
    assert stages() == [graphs[:1] + rest, graphs[1:]]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:9000] + bytes(64) + data[9064:], lambda _: b""]
)
def test_a_damaged_checkpoint_is_made_again(damage, stages, tmp_path):
    model = DiffusionMap(work_dir=tmp_path)
    expected = model.fit_transform(VIEWS[0][:3000])
    (path,) = tmp_path.glob("eigenvectors-*/state.zip")
    path.write_bytes(damage(path.read_bytes()))
    stages()
    assert_array_equal(model.fit_transform(VIEWS[0][:3000]), expected)
    assert stages() == [["eigenvectors"], ["graph of X"]]


def test_other_code_reuses_no_checkpoint(stages, tmp_path, monkeypatch):
    package = shutil.copytree(
        Path(checkpoints.__file__).parents[1], tmp_path / "package", ignore=lambda *_: ["__pycache__"]
    )
    monkeypatch.setattr(checkpoints, "__file__", str(package / "runtime" / "checkpoints.py"))
    monkeypatch.setattr(checkpoints, "_code_identity", checkpoints._code_identity.__wrapped__)
    for edit, resumed in [("", []), ("", ["eigenvectors"]), ("EDITED = True", [])]:
        with (package / "kernel" / "walk.py").open("a") as file:
            file.write(edit)
        DiffusionMap(work_dir=tmp_path / "work").fit(VIEWS[0][:500])
        assert stages()[1] == resumed


def test_two_jobs_share_a_folder(plain, stages, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda _: AlternatingDiffusion(work_dir=tmp_path).fit_transform(VIEWS), range(2)):
            assert_array_equal(result, plain)
    assert len(stages()[0]) == 5


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_dask_arrays_on_workers(plain, client, tmp_path):
    model = AlternatingDiffusion(scheduler=client.scheduler.address, work_dir=tmp_path)
    assert angle(model.fit_transform([da.from_array(view, (4000, 64)) for view in VIEWS]), plain) < 0.02
    assert "search on workers" in model.timings_
    assert not list(tmp_path.glob("shared-*"))
    model.save(tmp_path / "model")


def test_groups_on_workers(client):
    views, groups = [view[:8000] for view in VIEWS], np.arange(8000) % 3
    model = AlternatingDiffusion(scheduler=client).fit(views, groups=groups)
    assert angle(model.embedding_, AlternatingDiffusion().fit_transform(views, groups=groups)) < 0.02
    assert not model.propagate([1000], 0.5)[0, groups == groups[1000]].any()


def test_a_worker_that_dies_midway(plain, client, monkeypatch):
    victim, submit, count = next(iter(client.run(os.getpid).values())), client.submit, iter(range(10**6))
    killed = threading.Event()

    def submit_and_kill(*arguments, **options):
        if next(count) == 9:
            os.kill(victim, 9)
            killed.set()
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "submit", submit_and_kill)
    assert angle(AlternatingDiffusion(scheduler=client).fit_transform(VIEWS), plain) < 0.02
    assert killed.is_set()


def test_frames_are_decoded_on_workers_and_checkpointed(client, stages, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = np.random.default_rng(0).integers(0, 255, (200, 16, 24, 3), np.uint8)
    write_video("film.mp4", frames)
    expected = FrameProjection().transform("film.mp4")
    assert_array_equal(FrameProjection().transform("film.mp4", scheduler=client, work_dir="work"), expected)
    assert_array_equal(FrameProjection().transform("film.mp4", work_dir="work"), expected)
    assert stages() == [["frames of film.mp4"]] * 2
    write_video("film.mp4", frames[::-1])
    assert not np.array_equal(FrameProjection().transform("film.mp4", work_dir="work"), expected)


def test_snapshots_on_workers(client):
    snapshots = [loops(3000, common=weight)[0][0] for weight in (0.3, 0.5, 0.7)]
    remote, local = (ChangingDiffusion(scheduler=scheduler).fit(snapshots) for scheduler in (client, None))
    assert_array_equal(remote.change(0, 2), local.change(0, 2))


def test_changing_data_is_planned_bounded_and_resumed(stages, tmp_path):
    snapshots = [view[:12_000] for view in VIEWS]
    expected = ChangingDiffusion().fit(snapshots).change()
    model = ChangingDiffusion(
        memory_limit=ChangingDiffusion(memory_limit="1TiB").plan(snapshots).budget.resident + 2**23, work_dir=tmp_path
    )
    assert model.plan(snapshots).budget.scratch > 0
    assert_array_equal(model.fit(snapshots).change(), expected)
    stages()
    model.set_params(memory_limit=ChangingDiffusion(memory_limit="1TiB").plan(snapshots).budget.resident + 2**23)
    assert_array_equal(model.fit(snapshots).change(), expected)
    assert stages() == [[], ["eigenpairs of snapshot 0"]]  # the others are fitted quietly
    assert len(list(tmp_path.glob("eigenpairs-*/state.zip"))) == 2
    with pytest.raises(MemoryError, match="smallest limit"):
        change_map(*np.ones((2, 9000, 9000), np.uint8), memory_limit=memory_in_use() + 20 * 2**20)
