"""Large arrays: in memory while the allowance lasts, and in scratch files after that."""

import math
import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import Message, Parameter

CACHE_LINE = 64
SMALL = 2**20  # arrays below this many bytes are not worth counting


class Allocator:
    def __init__(self, folder: Path | None) -> None:
        self.folder, self.allowance = folder, math.inf
        self.working = 0.0  # of the allowance, kept for arrays that are rewritten: in a file they cost far more
        self._held: dict[int, int] = {}

    def __reduce__(self) -> tuple[type, tuple[None]]:
        return Allocator, (None,)  # a copy in another process holds none of these arrays

    @property
    def in_memory(self) -> int:
        return sum(self._held.copy().values())

    def empty(self, shape: int | tuple[int, ...], dtype: Any, written_once: bool = False) -> np.ndarray:
        count, itemsize = int(np.prod(shape)), np.dtype(dtype).itemsize
        size = count * itemsize
        if size >= SMALL and self.in_memory + size > self.allowance - written_once * self.working:
            return np.frombuffer(self._mapped(size), dtype).reshape(shape)
        raw = np.empty(count + CACHE_LINE // itemsize, dtype)
        if size >= SMALL:
            self._held[id(raw)] = size
            weakref.finalize(raw, self._held.pop, id(raw))
        start = -raw.ctypes.data % CACHE_LINE // itemsize
        return raw[start : start + count].reshape(shape)

    def _mapped(self, size: int) -> mmap.mmap:
        """Memory backed by a file that has no name, and so vanishes however the process ends."""
        folder = self.folder or Path(tempfile.gettempdir())
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as file:
                # Claiming the blocks now turns a full disk into an error, where a later write would be a crash.
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
                else:
                    file.truncate(size)
                return mmap.mmap(file.fileno(), size)
        except OSError as error:
            reason = Message(
                f"{error.strerror}, for a scratch file of {size:,} bytes",
                remedies=[["free some space"], ["choose another ", Parameter("work_dir")]],
            )
            raise OSError(error.errno, reason, str(folder)) from error
