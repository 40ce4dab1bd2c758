"""A checked run of frames from any source."""

import copy
import os
import sys
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparse_ad.errors import Message, use
from sparse_ad.io.frames.opening import open_frames
from sparse_ad.io.frames.options import FrameOptions
from sparse_ad.io.frames.source import ArrayFrames, FrameSource, Indices, IteratorFrames


def describe_shape(shape: Sequence[int]) -> str:
    """A frame's shape in words, width first."""
    return f"{shape[1]}x{shape[0]} pixels in {shape[2]} channel{'s' * (shape[2] != 1)}"


def _as_source(frames: Any) -> FrameSource:
    if isinstance(frames, str | os.PathLike):
        return open_frames(os.fspath(frames))
    if isinstance(frames, FrameSource):
        return frames
    return ArrayFrames(frames, "the array") if hasattr(frames, "shape") else IteratorFrames(frames, "the stream")


class FrameStream:
    """Frames that all have one size, read lazily. Iterating gives arrays of shape (height, width, channels).

    Parameters
    ----------
    frames : path, array or iterable
        A video, a folder or pattern of images, a multi-page TIFF, an array of frames in memory or
        in a file (``"scan.h5:frames"``), or any iterable of images.
    offset : int
        Frames to skip at the start.
    stride : int
        Keep every ``stride``-th frame after that.
    n_frames : int, optional
        Keep this many. By default, all that remain.
    times : array of shape (n_stored_frames,), optional
        Each stored frame's time, in seconds or as ``datetime64``, for `pair_streams`. By default they are
        a video's timestamps, or the dates and times in the files' names.

    Attributes
    ----------
    indices : sequence of int
        The numbers of its frames among those stored, from 0.
    """

    def __init__(
        self, frames: Any, offset: int = 0, stride: int = 1, n_frames: int | None = None, times: ArrayLike | None = None
    ) -> None:
        if offset < 0 or stride < 1 or (n_frames is not None and n_frames < 1):
            raise ValueError("offset must be 0 or more, and stride and the number of frames 1 or more")
        self.source = _as_source(frames)
        self.name = self.source.name
        stored = self.source.length
        available = range(offset, sys.maxsize if stored is None else stored, stride)
        if len(available) < (n_frames or 1):
            raise ValueError(f"{self.name} has {len(available)} frames to take, not the {n_frames or 1} needed")
        self.indices: Indices = available[:n_frames]
        self.times = times
        self.length = None if stored is None and n_frames is None else len(self.indices)
        self._first: tuple[int, tuple[int, ...], np.dtype] | None = None

    def part(self, start: int, stop: int) -> "FrameStream":
        """The stream's frames ``start`` to ``stop``, which cost no more than their share if ``source.seekable``."""
        return self.at(self.indices[start:stop])

    def at(self, indices: Indices) -> "FrameStream":
        """The stream of the stored frames with these rising numbers."""
        stream = copy.copy(self)
        stream.indices, stream.length = indices, len(indices)
        return stream

    def with_absolute_paths(self) -> "FrameStream":
        """The same stream for a process that has another working folder."""
        stream = copy.copy(self)
        stream.source = copy.copy(self.source)
        stream.source.name = os.path.abspath(self.name)
        if hasattr(stream.source, "paths"):
            stream.source.paths = [os.path.abspath(path) for path in stream.source.paths]
        return stream

    @property
    def frame_values(self) -> int:
        """Of a stored frame; 0 until one has been read."""
        return int(np.prod(self._first[1])) if self._first else 0

    @property
    def frame_bytes(self) -> int:
        return self.frame_values * self._first[2].itemsize if self._first else 0

    def gaps(self) -> list[int]:
        """Rows before which frames seem to be missing, going by file numbers or timestamps."""
        first, last = self.indices[0], self.indices[-1]
        return [bisect_left(self.indices, index) for index in self.source.gaps() if first < index <= last]

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.read(FrameOptions())

    def read(self, options: FrameOptions) -> Iterator[np.ndarray]:
        """The frames, cropped, turned grey and resized."""
        count = 0
        for index, frame in zip(self.indices, self.source.read(self.indices, options.as_shown), strict=False):
            try:
                prepared = self._prepare(index, frame, options)
            except ValueError as error:
                raise ValueError(f"{self.source.label(index)}: {error}") from error
            count += 1
            yield prepared
        if count < (self.length or 1):
            raise ValueError(f"{self.name} ended after {count} frames")

    def _prepare(self, index: int, frame: np.ndarray, options: FrameOptions) -> np.ndarray:
        if frame.ndim not in (2, 3) or frame.dtype.kind not in "buif" or not frame.size:
            raise ValueError(f"it is not an image, but {frame.dtype} values of shape {frame.shape}")
        if frame.ndim == 2:
            frame = frame[:, :, None]
        if self._first is None:
            self._first = index, frame.shape, frame.dtype
        first, shape, dtype = self._first
        if frame.shape[:2] != shape[:2] or (frame.shape != shape and not options.grey):
            raise ValueError(f"it has {describe_shape(frame.shape)}, but frame {first} has {describe_shape(shape)}")
        if frame.dtype != dtype:
            raise ValueError(f"its pixels are {frame.dtype}, but those of frame {first} are {dtype}")
        prepared = options.apply(frame)
        if prepared.dtype.kind == "f" and not np.isfinite(prepared).all():
            raise ValueError("it contains NaN or infinity")
        return prepared


def check_aligned(streams: Sequence[FrameStream], ignore_gaps: bool = False) -> None:
    """Raise ``ValueError`` unless the streams have one length and skip the same frames, without decoding any."""
    known = [stream for stream in streams if stream.length is not None]
    for stream in known[1:]:
        first, missing = known[0], ""
        if not ignore_gaps and (rows := set(first.gaps()) ^ set(stream.gaps())):
            broken = stream if min(rows) in stream.gaps() else first
            missing = (
                f"frames are missing just before {broken.source.label(broken.indices[min(rows)])}, going by file "
                "numbers or timestamps, and not in the other stream"
            )
        if stream.length != first.length:
            raise ValueError(
                Message(
                    f"{first.name} gives {first.length} frames and {stream.name} gives {stream.length}",
                    missing and f"; {missing}",
                    remedies=[
                        use("offset", "auto", "if one starts later"),
                        use("times", ..., "if their rates differ or frames were dropped"),
                        use("n_frames", min(len(first.indices), len(stream.indices)), "if one only stops later"),
                    ],
                )
            )
        if missing:
            remedies = [["restore them"], use("times"), use("ignore_gaps", True, "if the frames do pair up")]
            raise ValueError(Message(missing, remedies=remedies))
