"""Large arrays: in memory while the allowance lasts, and in scratch files after that."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from sparse_ad.errors import Message, Parameter

CACHE_LINE = 64
SMALL = 2**20  # arrays below this many bytes are not worth counting


class ScratchError(OSError):
    """A scratch file could not be written. Readers let it pass, since their input is not at fault."""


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

    def has_room(self, size: int, written_once: bool) -> bool:
        return size < SMALL or self.in_memory + size <= self.allowance - written_once * self.working

    def count(self, array: np.ndarray) -> np.ndarray:
        """Charge an array to the allowance for as long as it, or any view of it, lives."""
        if array.nbytes >= SMALL:
            self._held[id(array)] = array.nbytes
            weakref.finalize(array, self._held.pop, id(array))
        return array

    def empty(self, shape: int | tuple[int, ...], dtype: Any, written_once: bool = False) -> np.ndarray:
        count, itemsize = int(np.prod(shape)), np.dtype(dtype).itemsize
        if not self.has_room(count * itemsize, written_once):
            return np.frombuffer(self._mapped(count * itemsize), dtype).reshape(shape)
        raw = self.count(np.empty(count + CACHE_LINE // itemsize, dtype))
        start = -raw.ctypes.data % CACHE_LINE // itemsize
        return raw[start : start + count].reshape(shape)

    def _mapped(self, size: int) -> mmap.mmap:
        with self.writing(size), self.scratch_file() as file:
            # Claiming the blocks now turns a full disk into an error, where a later write would be a crash.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            else:
                file.truncate(size)
            return mmap.mmap(file.fileno(), size)

    def scratch_file(self) -> IO[bytes]:
        """A file that has no name, and so vanishes however the process ends."""
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.folder)

    @contextmanager
    def writing(self, size: int) -> Iterator[None]:
        """Name the folder and the remedies if a scratch file cannot take ``size`` bytes."""
        try:
            yield
        except OSError as error:
            reason = Message(
                f"{error.strerror}, for a scratch file of {size:,} bytes",
                remedies=[["free some space"], ["choose another ", Parameter("work_dir")]],
            )
            raise ScratchError(error.errno, reason, str(self.folder or tempfile.gettempdir())) from error


class GrowingArray:
    """An array whose length is known only at the end. If it outgrows the allowance it moves to a scratch file."""

    def __init__(self, allocator: Allocator, row_shape: tuple[int, ...], dtype: Any) -> None:
        self._allocator, self._row_shape, self._dtype, self.n_rows = allocator, row_shape, np.dtype(dtype), 0
        self._bytes = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, rows: np.ndarray) -> None:
        raw = np.ascontiguousarray(rows, self._dtype).reshape(-1).view(np.uint8).data
        self.n_rows += len(rows)
        size = self.n_rows * math.prod(self._row_shape) * self._dtype.itemsize
        if self._file is None and self._allocator.has_room(size, written_once=True):
            self._bytes += raw
            return
        with self._allocator.writing(size):
            self._file = self._file or self._allocator.scratch_file()
            self._file.writelines([self._bytes, raw])
            self._file.flush()
            self._bytes.clear()

    def finish(self) -> np.ndarray:
        shape = (self.n_rows, *self._row_shape)
        if self._file is None:
            return self._allocator.count(np.frombuffer(self._bytes, self._dtype)).reshape(shape)
        with self._file as file:
            return np.memmap(file, self._dtype, "r", shape=shape)
