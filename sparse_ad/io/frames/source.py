"""What every source of frames offers, and the two that need no decoder: arrays and iterators."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod
from typing import Any

import numpy as np

_SLAB_VALUES = 1 << 22


class FrameSource:
    """Stored frames, numbered from 0."""

    name: str
    length: int | None = None
    #: Whether reading a range costs no more than its frames, so that ranges can go to different workers.
    seekable = True

    def read(self, indices: range) -> Iterator[np.ndarray]:
        """The frames at rising ``indices``. One that cannot be read raises, and is never skipped."""
        raise NotImplementedError

    def label(self, index: int) -> str:
        return f"frame {index} of {self.name}"

    def files(self) -> list[str]:
        """The files that a decoder reads, if any: they key a checkpoint, and let a worker read the source too."""
        return []

    def gaps(self) -> np.ndarray:
        """Indices of the frames before which the source's own numbering or clock skips."""
        return np.empty(0, int)


def find_gaps(ticks: np.ndarray) -> np.ndarray:
    """Where a mostly regular count of frame numbers or times jumps."""
    steps = np.diff(ticks)
    if not len(steps):
        return np.empty(0, int)
    usual = np.median(steps)
    is_regular = usual > 0 and np.mean(abs(steps - usual) <= 0.25 * usual) >= 0.75
    return np.flatnonzero((steps > 1.5 * usual) & is_regular) + 1


class ArrayFrames(FrameSource):
    """Frames along the first axis of a NumPy, HDF5 or Zarr array."""

    def __init__(self, array: Any, name: str) -> None:
        if len(array.shape) not in (3, 4):
            raise ValueError(
                f"{name} has shape {array.shape}, but frames need (n, height, width) or (n, height, width, channels)"
            )
        self.array, self.name, self.length = array, name, array.shape[0]

    def read(self, indices: range) -> Iterator[np.ndarray]:
        # Whole chunks at a time, or a compressed chunk would be unpacked once for each of its frames.
        chunk = (getattr(self.array, "chunks", None) or (1,))[0]
        chunk = max(chunk) if isinstance(chunk, tuple) else chunk
        count = max(1, chunk // indices.step, _SLAB_VALUES // max(1, prod(self.array.shape[1:])))
        for start in range(0, len(indices), count):
            part = indices[start : start + count]
            try:
                slab = np.asarray(self.array[part.start : part.stop : part.step])
            except (OSError, RuntimeError, ValueError) as error:
                raise ValueError(f"cannot read frames {part[0]} to {part[-1]} of {self.name}: {error}") from error
            yield from slab


class IteratorFrames(FrameSource):
    """Frames from any Python iterable, which is read once."""

    seekable = False

    def __init__(self, frames: Iterable[Any], name: str) -> None:
        self.frames, self.name = frames, name
        self.length = len(frames) if isinstance(frames, list | tuple) else None

    def read(self, indices: range) -> Iterator[np.ndarray]:
        # Copied, since a camera's driver may hand over the same buffer each time.
        return (np.array(frame) for frame in islice(self.frames, indices.start, indices.stop, indices.step))
