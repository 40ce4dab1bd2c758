"""How our Numba kernels are compiled and cached.

Kernels are serial and release the GIL; ``Runtime`` runs them on a thread pool. Numba's own
threading layers abort under concurrent fits (workqueue) or after a fork (GNU OpenMP).
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import numba
from numba.core.runtime import rtsys

Result = TypeVar("Result")
_njit: Any = partial(numba.jit, nopython=True, error_model="numpy", no_cfunc_wrapper=True)


@cache
def _private_folder() -> str:
    # Caches are pickles, so a predictable shared folder would let others run code as us.
    folder, owner = tempfile.mkdtemp(prefix="sparse_ad-numba-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder


def with_writable_cache(declare: Callable[[], Result]) -> Result:
    """Run code that declares cached kernels, which Numba refuses when it has no folder to write to."""
    try:
        return declare()
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        numba.config.CACHE_DIR = _private_folder()  # type: ignore[attr-defined]
        return declare()


def _save_alone(save: Callable[..., None], folder: str, *compiled: Any) -> None:
    """Numba numbers its files without a lock, so two cold jobs could file different code under one name."""
    from filelock import FileLock

    with suppress(OSError, NotImplementedError), FileLock(os.path.join(folder, "numba.lock"), timeout=30):
        save(*compiled)  # a cache that cannot be written costs only time


def _load_lean(cache: Any, signature: Any, context: Any) -> Any:
    """Numba's own loader first imports its whole compiler, which is a fifth of a small job's time."""
    rtsys.initialize(context)
    with suppress(OSError):
        return cache._load_overload(signature, context)
    return None


def is_cached(dispatcher: Any) -> bool:
    """Whether a kernel has been compiled before, by any process."""
    cache = getattr(dispatcher, "_cache", None)
    return bool(cache and cache._cache_file._load_index())


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls."""
    compiler = _njit(cache=True, nogil=True)
    dispatcher: Any = with_writable_cache(lambda: compiler(function))
    if cache := getattr(dispatcher, "_cache", None):
        cache.save_overload = partial(_save_alone, cache.save_overload, cache.cache_path)
        if hasattr(cache, "_load_overload"):
            cache.load_overload = partial(_load_lean, cache)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It allocates nothing, so it skips reference counts.

    Keep it in its callers' file: the cache misses edits to other files.
    """
    return _njit(no_cpython_wrapper=True, _nrt=False, forceinline=True)(function)
