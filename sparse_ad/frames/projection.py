"""A seeded Gaussian random projection of frames (Lederman and Talmon, section 6.4).

A dense matrix for full-HD colour would take 1.6 GB. So a frame's values get random signs and are
summed into a few thousand buckets, and the buckets go through a dense Gaussian matrix. Every entry
of the implied matrix is still Gaussian and any two are uncorrelated, so distances are kept on average.

Saved models hold only the seed: the numbers drawn here must never change.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from sparse_ad.frames.options import FrameOptions
from sparse_ad.frames.stream import FrameStream, describe_shape
from sparse_ad.runtime import Runtime, serial_blas

_BUCKETS = 4099  # a prime, so that a column of pixels does not fall into a few buckets
_BATCH_VALUES = 1 << 21
_FILES_PER_TASK = 32
_ROWS_PER_SUM = 256  # this many bytes cannot overflow 16 bits


class _Matrix:
    """The projection of frames of one size."""

    def __init__(self, n_values: int, n_components: int, seed: int) -> None:
        random = np.random.RandomState(seed)  # unlike Generator, frozen across NumPy's releases
        self.width = min(n_values, _BUCKETS)
        # On this grid, sums of whole pixel values are exact in float64, whatever order BLAS adds them in.
        self.gaussian = np.round(random.standard_normal((self.width, n_components)) * 1024) / 1024
        bits = np.unpackbits(np.frombuffer(random.bytes((n_values + 7) // 8), np.uint8), count=n_values)
        self.flips = bits * np.uint8(255)
        self.bias = self._fold(self.flips[None])

    def _fold(self, values: np.ndarray, signed: bool = False) -> np.ndarray:
        """Sum value i of each frame into bucket i mod width, a cache-sized piece at a time."""
        is_bytes = values.dtype == np.uint8
        buckets = np.zeros((len(values), self.width))
        for start in range(0, values.shape[1], _ROWS_PER_SUM * self.width):
            columns = slice(start, start + _ROWS_PER_SUM * self.width)
            piece, flips = values[:, columns], self.flips[columns]
            if signed:
                # x ^ 255 is 255 - x: a change of sign that stays in bytes, plus a bias that is removed later.
                piece = piece ^ flips if is_bytes else piece * (flips.view(np.int8) | 1).astype("f4")
            whole, rest = divmod(piece.shape[1], self.width)
            rows = piece[:, : whole * self.width].reshape(len(values), whole, self.width)
            buckets += rows.sum(axis=1, dtype=np.uint16 if is_bytes else np.float64)
            buckets[:, :rest] += piece[:, whole * self.width :]
        return buckets

    def __call__(self, values: np.ndarray) -> np.ndarray:
        buckets = self._fold(values, signed=True)
        if values.dtype == np.uint8:
            buckets -= self.bias
        return (buckets @ self.gaussian / np.sqrt(self.gaussian.shape[1])).astype("f4")


class FrameProjection:
    """Turns a stream of frames into a table, in memory that does not grow with the stream.

    Parameters
    ----------
    n_components : int or None
        Columns of the result. None keeps the raw pixels.
    seed : int
        The same seed gives the same numbers on every machine and in every release.
    crop : (left, top, width, height), optional
        In pixels of the stored frame. Applied first, then ``grey``, then ``resize``.
    grey : bool
        Keep only the brightness.
    resize : (width, height), optional
        Each new pixel is the mean of those that it covers.
    frame_shape : (height, width, channels), optional
        The shape that prepared frames must have. By default the first stream sets it.

    Examples
    --------
    >>> frames = (np.full((48, 64, 3), level, np.uint8) for level in range(10))
    >>> FrameProjection(16).transform(frames).shape
    (10, 16)
    """

    def __init__(
        self,
        n_components: int | None = 64,
        seed: int = 0,
        *,
        crop: tuple[int, int, int, int] | None = None,
        grey: bool = False,
        resize: tuple[int, int] | None = None,
        frame_shape: tuple[int, ...] | None = None,
    ) -> None:
        if n_components is not None and n_components < 1:
            raise ValueError(f"a projection needs at least one component, not {n_components}")
        self.n_components = n_components
        self.seed = seed
        self.options = FrameOptions(crop, grey, resize)
        self.frame_shape = None if frame_shape is None else tuple(frame_shape)

    def settings(self) -> dict[str, Any]:
        """JSON-ready arguments that rebuild this projection, as for a model's ``metadata_``."""
        return dict(
            n_components=self.n_components, seed=self.seed, frame_shape=self.frame_shape, **asdict(self.options)
        )

    def transform(self, frames: Any, n_jobs: int | None = -1, verbose: bool = False) -> np.ndarray:
        """Project every frame.

        Parameters
        ----------
        frames : FrameStream, or anything that FrameStream takes
        n_jobs : int or None
            Threads, counted as in scikit-learn.
        verbose : bool
            Show progress on standard error.

        Returns
        -------
        float32 array of shape (n_frames, n_components)
        """
        stream = frames if isinstance(frames, FrameStream) else FrameStream(frames)
        runtime = Runtime(n_jobs, verbose)
        with runtime.stage("reading frames", stream.name), serial_blas:
            blocks = _run_in_order(self._tasks(stream), runtime.n_threads)
            rows = runtime.progress(chain.from_iterable(blocks), "frames", stream.length)
            first = next(rows := iter(rows))
            return np.fromiter(chain([first], rows), ("f4", first.shape), stream.length or -1)

    def _tasks(self, stream: FrameStream) -> Iterator[Callable[[], np.ndarray]]:
        """Pieces of work in the order of the frames. Separate files are decoded inside their piece."""
        frames = stream.read(self.options)
        first = next(frames)
        if self.frame_shape is None:
            self.frame_shape = first.shape
        elif first.shape != self.frame_shape:
            raise ValueError(
                f"{stream.name} has frames of {describe_shape(first.shape)}, "
                f"but the projection was made for {describe_shape(self.frame_shape)}"
            )
        matrix = _Matrix(first.size, self.n_components, self.seed) if self.n_components else None
        batch_size = max(1, _BATCH_VALUES // max(first.size, 2 * _BUCKETS))

        def project(batch: list[np.ndarray]) -> np.ndarray:
            values = (np.array(batch) if len(batch) > 1 else batch[0]).reshape(len(batch), -1)
            return matrix(values) if matrix else values.astype("f4")

        def decode_and_project(part: FrameStream) -> np.ndarray:
            return np.concatenate([project(batch) for batch in _batches(part.read(self.options), batch_size)])

        if stream.source.separate_files:
            for start in range(0, stream.length or 0, _FILES_PER_TASK):
                yield partial(decode_and_project, stream.part(start, start + _FILES_PER_TASK))
        else:
            for batch in _batches(chain([first], frames), batch_size):
                yield partial(project, batch)


def _batches(frames: Iterator[np.ndarray], size: int) -> Iterator[list[np.ndarray]]:
    while batch := list(islice(frames, size)):
        yield batch


def _run_in_order(tasks: Iterator[Callable[[], np.ndarray]], n_threads: int) -> Iterator[np.ndarray]:
    """Like a pool's map, but taking tasks only as fast as they are done, which bounds the frames held."""
    if n_threads == 1:
        yield from (task() for task in tasks)
        return
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[np.ndarray]] = deque()
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > n_threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
