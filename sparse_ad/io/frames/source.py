"""What every source of frames offers, and the two that need no decoder: arrays and iterators."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from math import gcd, prod
from typing import Any

import numpy as np

_SLAB_VALUES = 1 << 22
Indices = range | np.ndarray


class FrameSource:
    """Stored frames, numbered from 0."""

    name: str
    length: int | None = None
    #: Whether reading a range costs no more than its frames, so that ranges can go to different workers.
    seekable = True
    #: Each frame's time in seconds, if the source has them, and whether they count from 1970.
    times: np.ndarray | None = None
    is_dated = False

    def read(self, indices: Indices, as_shown: bool = True) -> Iterator[np.ndarray]:
        """The frames at rising ``indices``. One that cannot be read raises, and is never skipped.

        Unless ``as_shown``, a file's rotation tag and TIFF palette are ignored, and colour images have 8 bits.
        """
        raise NotImplementedError

    def label(self, index: int) -> str:
        return f"frame {index} of {self.name}"

    def files(self) -> list[str]:
        """The files that a decoder reads, if any: they key a checkpoint, and let a worker read the source too."""
        return []

    def gaps(self) -> np.ndarray:
        """Indices of the frames before which the source's own numbering or clock skips."""
        return np.empty(0, int) if self.times is None else find_gaps(self.times)

    def held_bytes(self, frame_bytes: int) -> int:
        """The most that one call of ``read`` holds at a time."""
        return 6 * frame_bytes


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
        # Whole chunks are read at a time, or a compressed chunk would be unpacked once for each of its frames.
        chunk = (getattr(array, "chunks", None) or (1,))[0]
        chunk = max(chunk) if isinstance(chunk, tuple) else chunk
        self.slab_frames = chunk * max(1, _SLAB_VALUES // max(1, chunk * prod(array.shape[1:])))

    def held_bytes(self, frame_bytes: int) -> int:
        return 4 * min(self.slab_frames, self.array.shape[0]) * frame_bytes  # two slabs, a chunk, and its packed form

    def read(self, indices: Indices, as_shown: bool = True) -> Iterator[np.ndarray]:
        for _, in_slab in groupby(indices, lambda index: index // self.slab_frames):
            part = list(map(int, in_slab))
            step = gcd(*(index - part[0] for index in part)) or 1
            try:
                slab = np.asarray(self.array[part[0] : part[-1] + 1 : step])
            except (OSError, RuntimeError, ValueError) as error:
                raise ValueError(f"cannot read frames {part[0]} to {part[-1]} of {self.name}: {error}") from error
            yield from (slab[(index - part[0]) // step] for index in part)


class IteratorFrames(FrameSource):
    """Frames from any Python iterable, which is read once."""

    seekable = False

    def __init__(self, frames: Iterable[Any], name: str) -> None:
        self.frames, self.name = frames, name
        self.length = len(frames) if isinstance(frames, list | tuple) else None

    def read(self, indices: Indices, as_shown: bool = True) -> Iterator[np.ndarray]:
        frames, position = iter(self.frames), 0
        for index in indices:
            if not (found := list(islice(frames, index - position, index - position + 1))):
                return
            position = index + 1
            yield np.array(found[0])  # copied, since a camera's driver may hand over the same buffer each time
