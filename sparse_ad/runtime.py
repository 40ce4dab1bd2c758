"""Threads, progress and large allocations: the one layer that every stage is handed."""

import copy
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

LOG_SECONDS = 20
logger = logging.getLogger("sparse_ad")
Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cpus() -> int:
    """The cores that affinity, a cgroup quota and SLURM leave to this process."""
    from joblib import cpu_count

    granted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return max(1, min(cpu_count(), int(granted))) if granted.isdigit() else cpu_count()


class _SerialBlas:
    """Holds BLAS to one thread while any fit runs, since our own threads already fill the cores.

    The limit is global, so overlapping fits count themselves in and the last one out restores it.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = threadpool_limits(1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)


class Runtime:
    """How work is run. ``n_jobs`` counts as in scikit-learn; ``timings`` gathers seconds by stage."""

    def __init__(self, n_jobs: int | None = -1, verbose: bool = False) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(f"n_jobs must be a non-zero whole number or None, not {n_jobs!r}")
        n_jobs = 1 if n_jobs is None else int(n_jobs)
        self.n_threads = n_jobs if n_jobs > 0 else max(1, available_cpus() + 1 + n_jobs)
        self.verbose, self._logs = verbose, True
        self.timings: dict[str, float] = {}

    def quiet(self) -> "Runtime":
        """The same resources, for side work that is neither announced nor timed."""
        twin = copy.copy(self)
        twin.verbose, twin.timings, twin._logs = False, {}, False
        return twin

    def log(self, message: str) -> None:
        if self._logs:
            logger.info(message)
        if self.verbose:
            print(f"sparse_ad: {message}", file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str, detail: str = "") -> Iterator[None]:
        """Time a stage and announce it."""
        self.log(f"{name}{detail and f' ({detail})'} ...")
        start = time.perf_counter()
        yield
        self.timings[name] = self.timings.get(name, 0.0) + time.perf_counter() - start

    def progress(self, items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
        """If verbose, show a bar on a terminal while ``items`` are consumed, and a line now and then in a log."""
        if not (self.verbose and label):
            return items
        if not sys.stderr.isatty():
            return self._logged(items, label, total)
        from tqdm import tqdm

        return tqdm(items, desc=label, total=total, leave=False, delay=0.5)

    def _logged(self, items: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
        last = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if time.monotonic() - last > LOG_SECONDS:
                self.log(f"{label}: {done / total:.0%}" if total else f"{label}: {done:,} done")
                last = time.monotonic()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], label: str = "") -> list[Result]:
        """Results in order. The pool lives for one call, which keeps forks and concurrent fits safe."""
        items = list(items)
        if self.n_threads == 1 or len(items) < 2:
            return list(self.progress(map(function, items), label, len(items)))
        with ThreadPoolExecutor(min(self.n_threads, len(items))) as pool:
            return list(self.progress(pool.map(function, items), label, len(items)))

    def blocks(self, function: Callable[[slice], Result], n: int, size: int, label: str = "") -> list[Result]:
        """Map over blocks of rows. Blocks do not depend on the thread count, so neither do results."""
        return self.map(function, (slice(start, min(start + size, n)) for start in range(0, n, size)), label)

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array that grows with the data, aligned to a cache line for the vector kernels."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        raw = np.empty(size + 64, np.uint8)
        start = -raw.ctypes.data % 64
        return raw[start : start + size].view(dtype).reshape(shape)
