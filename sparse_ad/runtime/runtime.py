"""Threads, progress, memory, checkpoints and workers: the one layer that every stage is handed."""

import copy
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sparse_ad.errors import Message, Parameter
from sparse_ad.runtime.blas import serial_blas
from sparse_ad.runtime.limits import (
    available_cpus,
    format_size,
    granted_memory,
    memory_in_use,
    parse_size,
    return_freed_memory,
)
from sparse_ad.runtime.memory import Allocator, GrowingArray
from sparse_ad.runtime.sharing import SharedJob, unless_abandoned

LOG_SECONDS = 20
MARGIN = 2**24  # bytes that no large array may take: a rerun has a slightly different heap, and estimates err
logger = logging.getLogger("sparse_ad")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Budget(NamedTuple):
    limit: int | None
    resident: int  # what the process holds besides the runtime's large arrays
    in_memory: int  # of the large arrays
    scratch: int
    needed: int = 0  # the part of ``resident`` that is yet to be taken

    @property
    def peak(self) -> int:
        return self.resident + self.in_memory

    @property
    def least(self) -> str:
        return format_size(self.resident + MARGIN)


class SetAside(NamedTuple):
    """Resident bytes that a command needs besides those of the step that is being planned."""

    lasting: float = 0  # not yet taken, and then held to the end
    passing: float = 0  # the most that any other step takes while it runs


class Runtime:
    """How work is run. ``n_jobs`` counts as in scikit-learn; ``timings`` gathers seconds by stage."""

    PARAMETERS = ("n_jobs", "verbose", "memory_limit", "work_dir", "scheduler")

    def __init__(
        self,
        n_jobs: int | None = -1,
        verbose: bool = False,
        memory_limit: str | float | None = None,
        work_dir: str | os.PathLike[str] | None = None,
        scheduler: Any = None,
    ) -> None:
        if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
            raise ValueError(Message(Parameter("n_jobs"), f" must be a whole number other than 0, not {n_jobs!r}"))
        n_jobs = 1 if n_jobs is None else int(n_jobs)
        self.n_threads = n_jobs if n_jobs > 0 else max(1, available_cpus() + 1 + n_jobs)
        self.verbose, self._is_main, self._chooses_threads = verbose, True, n_jobs < 0
        self.timings: dict[str, float] = {}
        self.memory_limit = None if memory_limit is None else parse_size(memory_limit)
        self.work_dir, self.scheduler = None if work_dir is None else Path(work_dir).absolute(), scheduler
        self._allocator, self.keeps_checkpoints = Allocator(self.work_dir), True
        self._aside = SetAside()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"scheduler": None}  # a connection cannot travel

    def __copy__(self) -> "Runtime":
        twin = object.__new__(Runtime)
        vars(twin).update(vars(self))
        return twin

    def quiet(self) -> "Runtime":
        """The same resources, for side work that is not announced, timed or sent to workers."""
        twin = copy.copy(self)
        twin.verbose, twin.timings, twin._is_main, twin.scheduler = False, {}, False, None
        return twin

    def without_checkpoints(self) -> "Runtime":
        """The same runtime, for the inside of a stage that is saved as a whole."""
        twin = copy.copy(self)
        twin.keeps_checkpoints = False
        return twin

    def log(self, message: str) -> None:
        if self._is_main:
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
        """Results in order, from this thread and its helpers."""
        function, items = partial(unless_abandoned, function), list(items)
        if self.n_threads == 1 or len(items) < 2:
            return list(self.progress(map(function, items), label, len(items)))
        with serial_blas:
            job = SharedJob(function, items)
            with closing(job.run(serial_blas.pool(self.n_threads - 1), self.n_threads - 1)) as ticks:
                deque(self.progress(ticks, label, len(items)), 0)
        return job.results()

    def ahead(self, function: Callable[[Item], Result], items: Iterable[Item], n_threads: int) -> Iterator[Result]:
        """Results in order, as they are wanted. Up to ``n_threads`` helpers work a few items ahead."""
        with ThreadPoolExecutor(n_threads) as pool:
            waiting = deque[Future[Result]]()
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * n_threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def blocks(self, function: Callable[[slice], Result], n: int, size: int, label: str = "") -> list[Result]:
        """Map over blocks of rows. Blocks do not depend on the thread count, so neither do results."""
        return self.map(function, (slice(start, min(start + size, n)) for start in range(0, n, size)), label)

    def empty(self, shape: int | tuple[int, ...], dtype: Any, written_once: bool = False) -> np.ndarray:
        """An array that grows with the data. Under a memory limit it may be backed by a scratch file.

        Those that are ``written_once`` and then only read are the first to go there.
        """
        return self._allocator.empty(shape, dtype, written_once)

    def growing(self, row_shape: tuple[int, ...], dtype: Any) -> GrowingArray:
        """Like ``empty``, for rows that are written once and whose number is not yet known."""
        return GrowingArray(self._allocator, row_shape, dtype)

    @property
    def limit(self) -> int | None:
        """The user's memory limit, or else the system's."""
        return self.memory_limit or granted_memory()

    def set_aside(self, lasting: float = 0, passing: float = 0) -> None:
        """From now on, ``reserve`` leaves room for the other steps of a command. See ``SetAside``."""
        self._aside = SetAside(lasting, passing)

    def spare_memory(self) -> None:
        """Under a limit, put every large array in a scratch file until ``reserve`` has found room."""
        if self.limit is not None:
            self._allocator.allowance = 0

    def reserve(self, resident: float, large: float, working: float = 0) -> Budget:
        """Make room for ``resident`` more bytes, and give what is left to ``large`` bytes of arrays from ``empty``.

        ``working`` of those bytes are rewritten again and again.
        """
        limit, held = self.limit, self._allocator.in_memory
        if limit is not None:
            return_freed_memory()
        needed = int(self._aside.lasting + max(resident, self._aside.passing))
        resident, large = max(0, memory_in_use() - held) + needed, int(large + held)
        if limit is None:
            return Budget(None, resident, large, 0, needed)
        room = self._allocator.allowance = max(0, limit - resident - MARGIN)
        self._allocator.working = working
        budget = Budget(limit, resident, min(large, room), large if large > room else 0, needed)
        if resident > limit:
            raise MemoryError(
                f"this job does not fit in {format_size(limit)}: the smallest limit that would do is {budget.least}"
            )
        return budget

    def with_threads_that_fit(self, plan: Callable[[], Result]) -> Result:
        """Make a plan. If it is refused, try fewer threads, down to two, unless the user set their number."""
        while True:
            tried = self.n_threads
            try:
                return plan()
            except MemoryError:
                if tried <= 2 or not self._chooses_threads:
                    raise
                self.n_threads = 2 ** ((tried - 1).bit_length() - 1)

    @property
    def is_short_of_memory(self) -> bool:
        return self._allocator.allowance < 2**32

    def checkpoint(self, name: str, key: Callable[[], Any], compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The arrays and JSON values that ``compute`` gives, or that it gave before for the same ``key``."""
        if self.work_dir is None or not self.keeps_checkpoints:
            return compute()
        from sparse_ad.runtime.checkpoints import resume_or_run

        return resume_or_run(self.work_dir, name, key(), compute, self)

    def distribute(self, function: Callable[..., Result], items: Sequence[Any], *shared: Any) -> Iterable[Result]:
        """``function(item, *shared)`` for each item in order: on the Dask workers if there are any, else here."""
        if self.scheduler is None:
            return (function(item, *shared) for item in items)
        from sparse_ad.runtime.cluster import in_order

        call = partial(_call, function, shared)  # so that Dask does not look for its own keys among the arguments
        results = in_order(self.scheduler, lambda client, item: client.submit(partial(call, item), pure=False), items)
        return self.progress(results, "tasks on workers", len(items))


def _call(function: Callable[..., Result], shared: tuple[Any, ...], item: Any) -> Result:
    with serial_blas:
        return function(item, *shared)
