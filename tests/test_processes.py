"""Threads, forks, caches and quotas, each in a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import sparse_ad
from sparse_ad.runtime import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, affinity and cgroups are Linux's")
FIT = """
import functools
import numpy as np
from sparse_ad import AlternatingDiffusion
from sparse_ad.datasets import circle_r2, loops

scene = functools.cache(loops)  # its rounding depends on BLAS's threads, which another fit may be holding to one

def fit(seed=0, n=20_000):
    views, x = scene(n, seed)
    embedding = AlternatingDiffusion(n_jobs=2).fit_transform(views)
    assert circle_r2(embedding, x) > 0.98
    return embedding
"""
# One small kernel in either precision, so that cold runs stay short.
PRODUCT = """
import sys, numpy as np
from sparse_ad.runtime import Runtime
from sparse_ad.kernel.walk import scale_rows
for dtype in sys.argv[1:]:
    assert (scale_rows(np.ones((3, 8), dtype), np.full(3, 2.0), np.empty((3, 8), dtype), Runtime()) == 2).all()
"""


def start(code, *arguments, cwd=None, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
    environment = {name: value for name, value in (os.environ | environment).items() if value is not None}
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def test_a_read_only_install_and_home(tmp_path):
    # Permissions do not bind root, so a file stands where each cache folder would go.
    package = shutil.copytree(
        Path(sparse_ad.__file__).parent, tmp_path / "sparse_ad", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in (package / "kernel" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    code = PRODUCT + "import numba, os; print(numba.config.CACHE_DIR, oct(os.stat(numba.config.CACHE_DIR).st_mode))"
    home = str(tmp_path / "home")
    folder, mode = finish(start(code, "f4", cwd=tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=None)).split()
    assert mode.endswith("700")
    assert not Path(folder).exists()


def test_cold_jobs_share_one_cache(tmp_path):
    for job in [start(PRODUCT, dtype, NUMBA_CACHE_DIR=str(tmp_path)) for dtype in ("f4", "f8") * 2]:
        finish(job)
    log = finish(start(PRODUCT, "f4", "f8", NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1"))
    assert log.count("data loaded") == 2
    assert "saved" not in log


@pytest.mark.parametrize("edited", ["kernel/walk.py", "runtime/simd.py"])
def test_a_failed_cache_write_leaves_no_old_code(edited, tmp_path):
    package = shutil.copytree(
        Path(sparse_ad.__file__).parent, tmp_path / "sparse_ad", ignore=lambda *_: ["__pycache__"]
    )
    code = PRODUCT.replace("assert (", "print((").replace(" == 2).all()", ").max())")
    assert float(finish(start(code, "f4", cwd=tmp_path, NUMBA_CACHE_DIR=None))) == 2
    old, new = ("splat(scale[row], x), zero", "splat(scale[row], x), splat(2, x)")
    if "simd" in edited:
        old, new = "builder.call(function, arguments)", "builder.call(function, [arguments[1]] * 2 + [arguments[2]])"
    (package / edited).write_text((package / edited).read_text("utf-8").replace(old, new), "utf-8")
    # The small index of Numba's cache fits within this limit, and the compiled code does not.
    nearly_full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    for script in (nearly_full + code, code, code):
        assert float(finish(start(script, "f4", cwd=tmp_path, NUMBA_CACHE_DIR=None, PYTHONDONTWRITEBYTECODE="1"))) == 4


def test_a_kernel_is_compiled_anew_when_a_helper_in_another_file_changes(tmp_path):
    header = "from sparse_ad.runtime.compiling import helper, kernel\n"
    (tmp_path / "outer.py").write_text(header + "from inner import part\n@kernel\ndef whole(): return part()", "utf-8")
    for value in (1, 2):
        (tmp_path / "inner.py").write_text(header + f"@helper\ndef part(): return {value}", "utf-8")
        process = start("from outer import whole; print(whole())", cwd=tmp_path, PYTHONDONTWRITEBYTECODE="1")
        assert int(finish(process)) == value


def test_the_kernels_run_as_plain_python():
    code = """
    from scipy.spatial.distance import cdist
    from sparse_ad import AlternatingDiffusion, common_test
    from sparse_ad.datasets import tori

    first, second = tori(170)[0]
    for metric, view in ("euclidean", second), ("precomputed", cdist(second, second)):
        model = AlternatingDiffusion(metric=["euclidean", metric]).fit([first, view])
        print(*model.eigenvalues_, *model.transform([first[:1] + 0.1, None])[0])
        print(common_test(model, n_resamples=9).pvalue)
    """
    plain, compiled = (finish(start(code, NUMBA_DISABLE_JIT=flag)).split() for flag in "10")
    assert list(map(float, plain)) == pytest.approx(list(map(float, compiled)), abs=1e-4)


def test_fits_in_threads_and_after_a_fork_leave_blas_as_it_was():
    code = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits

alone = [fit(0), fit(1)]
before = threadpool_info()
with ThreadPoolExecutor(2) as pool:
    assert np.array_equal(list(pool.map(fit, (0, 1))), alone)
assert threadpool_info() == before
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert np.array_equal(pool.apply(fit), alone[0])
"""
    finish(start(FIT + code))


def test_pynndescent_in_threads_and_after_a_fork():
    code = """
    import multiprocessing, numpy as np
    from concurrent.futures import ThreadPoolExecutor
    from sparse_ad.neighbors.general import _descend

    def search(_=None):
        return _descend(np.random.default_rng(0).random((500, 4), "f4"), "euclidean", 5, 0, 2)[0].shape

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(search, range(2))) == [(500, 5)] * 2
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(search).get(400) == (500, 5)
    """
    finish(start(code))


@pytest.mark.parametrize(
    "restriction",
    ["os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "os.environ['SLURM_CPUS_PER_TASK'] = '1'"],
)
def test_one_granted_core_means_one_thread(restriction):
    code = f"""
    import os, threading
    from threadpoolctl import threadpool_info
    from sparse_ad.runtime import Runtime, serial_blas
    {restriction}
    with serial_blas:
        assert set(Runtime().map(lambda _: threading.get_ident(), range(9))) == {{threading.get_ident()}}
        assert {{pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}} == {{1}}
    """
    finish(start(code))


CGROUPS = {
    "version 2": {
        "proc/cgroup": "0::/slurm/job_7/step_0",
        "sys/slurm/job_7/memory.max": str(2**31),
        "sys/slurm/job_7/cpu.max": "100000 100000",
        "sys/slurm/job_7/step_0/memory.max": "max",
        "sys/slurm/job_7/step_0/cpu.max": "max 100000",
    },
    "version 1": {
        "proc/cgroup": "5:cpu,cpuacct:/slurm/job_7\n4:memory:/slurm/job_7/step_0",
        "sys/memory/slurm/job_7/memory.limit_in_bytes": str(2**31),
        "sys/memory/slurm/job_7/step_0/memory.limit_in_bytes": str(2**63 - 4096),
        "sys/cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": "50000",
        "sys/cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": "100000",
    },
}
CGROUPS["mounted in another order"] = CGROUPS["version 1"] | {
    "proc/cgroup": "5:cpuacct,cpu:/slurm/job_7\n4:memory:/slurm/job_7/step_0"
}
CGROUPS["throttled below its maximum"] = CGROUPS["version 2"] | {
    "sys/slurm/job_7/memory.max": str(2**33),
    "sys/slurm/job_7/memory.high": str(2**31),
}


@pytest.mark.parametrize("version", CGROUPS)
def test_nested_cgroups(version, tmp_path):
    for name, text in CGROUPS[version].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    code = """
    from pathlib import Path
    from sparse_ad.runtime import limits
    from sparse_ad.runtime import Runtime
    limits.PROC, limits.CGROUP = Path("proc"), Path("sys")
    print(Runtime().n_threads, Runtime().reserve(0, 0).limit)
    """
    assert finish(start(code, cwd=tmp_path)).split() == ["1", str(2**31)]


def test_slurm_variables(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "PROC", tmp_path)
    for name, value, expected in [
        ("CPUS_PER_TASK", 4, None),
        ("MEM_PER_CPU", 500, 2000 * 2**20),
        ("MEM_PER_NODE", 1024, 2**30),
    ]:
        monkeypatch.setenv(f"SLURM_{name}", str(value))
        assert limits.granted_memory() == expected
