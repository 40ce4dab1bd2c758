"""How our Numba kernels are compiled and cached.

Kernels are serial and release the GIL; ``Runtime`` runs them on a thread pool. Numba's own
threading layers abort under concurrent fits (workqueue) or after a fork (GNU OpenMP).
"""

import atexit
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.extending import is_jitted

from sparse_ad.runtime.limits import memory_in_use

Result = TypeVar("Result")
IS_INTERPRETED: bool = numba.config.DISABLE_JIT  # type: ignore[attr-defined]
_njit: Any = partial(numba.jit, nopython=True, error_model="numpy", no_cfunc_wrapper=True)
_LAYOUT_FLAGS = 0x503  # of an array: C-contiguous, Fortran-contiguous, aligned and writable
_ALL_KERNELS, _ONE_MORE_KERNEL = 110 * 2**20, 25 * 2**20  # bytes that compiling takes, and mostly keeps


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


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


@cache
def _code_digest(files: frozenset[str]) -> str:
    """Of all that decides a kernel's machine code, but for its argument types."""
    sources = [Path(name).read_bytes() for name in sorted({*files, __file__, str(Path(__file__).with_name("simd.py"))})]
    options = sorted(item for item in os.environ.items() if item[0].startswith(("NUMBA_CPU", "NUMBA_BOUNDS")))
    return _digest(sources, options, numba.__version__, llvm.get_host_cpu_name())


def _kind(value: Any) -> Any:
    """A quick stand-in for ``numba.typeof``: values of one kind have one type."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
    return tuple(map(_kind, value)) if isinstance(value, tuple) else type(value)


class CompiledKernel:
    """A function that is compiled, or loaded from Numba's cache, when it first meets each set of argument types.

    Numba names its cache files after the function, numbers them without a lock, and lists one before writing
    it. So a failed write, or two cold jobs at once, could leave the wrong code under a name. Here the code
    and the argument types are part of the function's name, so whatever a file holds is right for its name.
    """

    def __init__(self, function: Any) -> None:
        update_wrapper(self, function)
        self._function, self._compiled = function, dict[Any, Any]()

    @cached_property
    def _name(self) -> str:
        helpers = [value.py_func for value in self._function.__globals__.values() if is_jitted(value)]
        files = frozenset(function.__code__.co_filename for function in (self._function, *helpers))
        return f"{self._function.__name__}_{_code_digest(files)}"

    def _declare(self, suffix: str) -> Any:
        named = FunctionType(self._function.__code__, self._function.__globals__)
        named.__qualname__ = f"{self._name}_{suffix}"
        return with_writable_cache(lambda: _njit(cache=True, nogil=True)(named))

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        types = tuple(numba.typeof(argument) for argument in arguments)
        dispatcher = self._declare(_digest([str(each) for each in types]))
        with suppress(OSError):  # a cache that cannot be read or written costs only time
            dispatcher.compile(types)
        return dispatcher if dispatcher.signatures else _njit(nogil=True)(self._function)

    def __call__(self, *arguments: Any) -> Any:
        if IS_INTERPRETED:
            with np.errstate(all="ignore"):  # as in compiled code
                return self._function(*arguments)
        if (kinds := _kind(arguments)) not in self._compiled:
            with _compiling:  # or each thread would compile it
                if kinds not in self._compiled:
                    before = memory_in_use()
                    self._compiled[kinds] = self._compile(arguments)
                    _taken.append(max(0, memory_in_use() - before))
        return self._compiled[kinds](*arguments)


def compiler_bytes() -> int:
    """The memory that compiling may yet take.

    The cache is not counted on: only the data tells which kernels a job will call, and with which types.
    """
    return 0 if IS_INTERPRETED else max(_ALL_KERNELS - sum(_taken), _ONE_MORE_KERNEL)


def kernel(function: Callable[..., Any]) -> CompiledKernel:
    """Compile a function that only Python calls, with arguments by position."""
    return CompiledKernel(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It allocates nothing, so it skips reference counts.

    The cache notices an edit only if the kernel's own file defines or imports some helper of the edited file.
    """
    return _njit(no_cpython_wrapper=True, _nrt=False, forceinline=True)(function)


def _new_lock() -> None:
    global _compiling
    _compiling = threading.Lock()


_compiling, _taken = threading.Lock(), list[int]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)  # the thread that held it does not live on in the child
