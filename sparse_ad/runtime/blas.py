"""While a fit runs, our own threads fill the cores, and so BLAS is held to one."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


@lru_cache(1)
def _libraries(n_modules: int) -> tuple[Any, Any]:
    """The BLAS libraries that have one limit for the process, and those that have one for each thread.

    Finding them takes milliseconds, so it is repeated only after an import.
    """
    blas = ThreadpoolController().select(user_api="blas")
    own = [
        info["filepath"]
        for info in blas.info()
        if info["internal_api"] == "mkl" or info.get("threading_layer") == "openmp"
    ]
    return blas.select(filepath=[info["filepath"] for info in blas.info() if info["filepath"] not in own]), blas.select(
        filepath=own
    )


def limit_this_thread() -> Any:
    return _libraries(len(sys.modules))[1].limit(limits=1)


class _SerialBlas:
    """Overlapping fits count themselves in, and the last one out restores the caller's settings.

    threadpoolctl lets only the thread that set a process-wide limit lift it, so one keeper thread does both.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._users, self._own = threading.Lock(), 0, threading.local()
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def pool(self, size: int) -> ThreadPoolExecutor:
        """Threads that last until the last fit is over. Starting them anew takes as long as a small product."""
        with self._lock:
            if size not in self._pools:
                self._pools[size] = ThreadPoolExecutor(size, initializer=limit_this_thread)
            return self._pools[size]

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._keeper, self._held, shared = ThreadPoolExecutor(1), ExitStack(), _libraries(len(sys.modules))[0]
                self._keeper.submit(lambda: self._held.enter_context(shared.limit(limits=1))).result()
            self._users += 1
        vars(self._own).setdefault("limits", []).append(limit_this_thread())

    def __exit__(self, *_: object) -> None:
        self._own.limits.pop().restore_original_limits()
        with self._lock:
            self._users -= 1
            if not self._users:
                while self._pools:
                    self._pools.popitem()[1].shutdown()
                self._keeper.submit(self._held.close)
                self._keeper.shutdown()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)
