"""``FrameProjection``: decodes a stream on threads or workers, and projects each frame as it comes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from sparse_ad.io.frames.matrix import BATCH, BUCKETS, ROWS_PER_SUM, Matrix
from sparse_ad.io.frames.options import FrameOptions
from sparse_ad.io.frames.stream import FrameStream, describe_shape
from sparse_ad.runtime import Runtime, serial_blas

_MOST_VALUES = 2**18  # of the table, in one batch
_TASK_FRAMES = 4096  # at most, for one worker at a time
_MOST_DECODERS = 16  # each holds its own reference frames
_WORTH_COMPILING = 7e9  # values for one thread; for fewer, loading Numba takes longer than it saves
_COMPILER_BYTES = 100 * 2**20
_Projector = Callable[[Iterable[np.ndarray]], np.ndarray]


def _flatten(frames: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([frame.reshape(-1) for frame in frames], "f4")


class FrameProjection:
    """Turns a stream of frames into a table, in memory that does not grow with the stream.

    Parameters
    ----------
    n_components : int or None
        Columns of the result. None keeps the raw pixels.
    seed : int
        The same seed gives the same numbers on every machine and in every release.
    crop : (left, top, width, height), optional
        In pixels of the frame as it is shown. Applied first, then ``grey``, then ``resize``.
    grey : bool
        Keep only the brightness.
    resize : (width, height), optional
        Each new pixel is the mean of those that it covers.
    frame_shape : (height, width, channels), optional
        The shape that prepared frames must have. By default the first stream sets it.
    as_shown : bool, optional
        Read files as a viewer shows them: turned by their rotation tag, through their palette, and at full depth.
        True by default, unless ``frame_shape`` is given: settings that were saved without ``as_shown`` belong
        to frames as they are stored.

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
        frame_shape: tuple[int, ...] | EllipsisType | None = ...,
        as_shown: bool | None = None,
    ) -> None:
        if n_components is not None and n_components < 1:
            raise ValueError(f"a projection needs at least one component, not {n_components}")
        self.n_components = n_components
        self.seed = seed
        self.options = FrameOptions(crop, grey, resize, frame_shape is ... if as_shown is None else as_shown)
        self.frame_shape = None if frame_shape is None or frame_shape is ... else tuple(frame_shape)

    def settings(self) -> dict[str, Any]:
        """JSON-ready arguments that rebuild this projection, as for a model's ``metadata_``."""
        return dict(
            n_components=self.n_components, seed=self.seed, frame_shape=self.frame_shape, **asdict(self.options)
        )

    def transform(self, frames: Any, n_jobs: int | None = -1, verbose: bool = False, **job: Any) -> np.ndarray:
        """Project every frame.

        Parameters
        ----------
        frames : FrameStream, or anything that FrameStream takes
        n_jobs : int or None
            Threads, counted as in scikit-learn.
        verbose : bool
            Show progress on standard error.
        **job
            ``memory_limit``, ``work_dir`` and ``scheduler``, as for the estimators.

        Returns
        -------
        float32 array of shape (n_frames, n_components)
        """
        stream = frames if isinstance(frames, FrameStream) else FrameStream(frames)
        return self.transform_with(stream, Runtime(n_jobs, verbose, **job))

    def transform_with(self, stream: FrameStream, runtime: Runtime) -> np.ndarray:
        """`transform`, as one part of a larger job."""
        files = stream.source.files()

        def key() -> list[Any]:
            return [[Path(file) for file in files], stream.name, stream.indices, self.settings()]

        def project() -> dict[str, Any]:
            with runtime.stage("reading frames", stream.name), serial_blas:
                return {"rows": self._rows(stream, runtime), "frame_shape": self.frame_shape}

        state = runtime.checkpoint(f"frames of {stream.name}", key, project) if files else project()
        self.frame_shape = tuple(state["frame_shape"])
        return state["rows"]

    def width(self, stream: FrameStream) -> int:
        """The columns that the stream's table will have."""
        return self.n_components or next(stream.read(self.options)).size

    def decoding_bytes(self, stream: FrameStream, n_threads: int) -> int:
        """The most that projecting the stream holds, besides the table."""
        return self._held_bytes(stream, next(stream.read(self.options)), n_threads)

    def _held_bytes(self, stream: FrameStream, first: np.ndarray, n_threads: int) -> int:
        n_parts = _n_parts(stream, n_threads)
        if self.n_components is None:
            shared, each = 0, 12 * max(first.size, _MOST_VALUES)
        else:  # the signs and the Gaussian matrix; a piece that is being folded, and the buckets
            shared = 4 * first.size + 24 * BUCKETS * self.n_components
            each = (1 if first.dtype == np.uint8 else 16) * min(first.size, ROWS_PER_SUM * BUCKETS) + 2**22
        shared += _COMPILER_BYTES * (bool(self.n_components) and _is_compiled(stream, first, n_parts))
        copies = 8 * stream.frame_values * bool(self.options.grey or self.options.resize)
        return shared + n_parts * (stream.source.held_bytes(stream.frame_bytes) + copies + each)

    def _rows(self, stream: FrameStream, runtime: Runtime) -> np.ndarray:
        # Once glibc has freed a block this large, it reuses a frame's memory rather than return it to the kernel.
        np.empty(30 * 2**20, np.uint8)
        frames = stream.read(self.options)
        first = next(frames)
        width = self.n_components or first.size
        runtime.with_threads_that_fit(
            lambda: runtime.reserve(
                self._held_bytes(stream, first, runtime.n_threads), 4 * (stream.length or 0) * width
            )
        )
        n_parts = _n_parts(stream, runtime.n_threads)
        project = self._projector(first, stream, n_parts)
        if stream.length is None:
            batches = runtime.progress(_batches(project, chain([first], frames), width), "batches of frames")
            return np.concatenate(list(batches))
        rows = runtime.empty((stream.length, width), "f4", written_once=True)
        if runtime.scheduler is not None and stream.source.seekable and stream.source.files():
            size, portable = int(np.clip(stream.length // 16, BATCH, _TASK_FRAMES)), stream.with_absolute_paths()
            starts = range(0, stream.length, size)
            tasks = [portable.part(start, start + size) for start in starts]
            for start, batch in zip(starts, runtime.distribute(_project_on_worker, tasks, self), strict=True):
                rows[start : start + size] = batch
            return rows
        starts = range(0, stream.length, size := -(-stream.length // n_parts))
        parts: list[Iterator[np.ndarray]] = [chain([first], islice(frames, size - 1))]
        parts += [stream.part(start, start + size).read(self.options) for start in starts[1:]]
        n_batches = sum(-(-min(size, stream.length - start) // _batch_frames(width)) for start in starts)
        for _ in runtime.progress(_fill(rows, project, dict(zip(starts, parts, strict=True))), "frames", n_batches):
            pass
        return rows

    def _projector(self, first: np.ndarray, stream: FrameStream, n_parts: int) -> _Projector:
        if self.frame_shape is None:
            self.frame_shape = first.shape
        elif first.shape != self.frame_shape:
            raise ValueError(
                f"{stream.name} has frames of {describe_shape(first.shape)}, "
                f"but the projection was made for {describe_shape(self.frame_shape)}"
            )
        if self.n_components is None:
            return _flatten
        return Matrix(first.size, self.n_components, self.seed, _is_compiled(stream, first, n_parts)).project


def _n_parts(stream: FrameStream, n_threads: int) -> int:
    return min(n_threads, _MOST_DECODERS) if stream.source.seekable else 1


def _is_compiled(stream: FrameStream, first: np.ndarray, n_parts: int) -> bool:
    return first.dtype == np.uint8 and (stream.length or 0) * first.size >= _WORTH_COMPILING * n_parts


def _project_on_worker(stream: FrameStream, projection: FrameProjection) -> np.ndarray:
    return projection._rows(stream, Runtime(1))


def _batch_frames(width: int) -> int:
    return max(1, min(BATCH, _MOST_VALUES // width))


def _batches(project: _Projector, frames: Iterator[np.ndarray], width: int) -> Iterator[np.ndarray]:
    while len(batch := project(islice(frames, _batch_frames(width)))):
        yield batch


def _fill(rows: np.ndarray, project: _Projector, parts: dict[int, Iterator[np.ndarray]]) -> Iterator[None]:
    """Project each part on a thread, to the rows from its start. Yields once a batch; an error soon stops them all."""

    def advance(start: int, batches: Iterator[np.ndarray]) -> tuple[int, Iterator[np.ndarray]] | None:
        if (batch := next(batches, None)) is None:
            return None
        rows[start : start + len(batch)] = batch
        return start + len(batch), batches

    with ThreadPoolExecutor(len(parts)) as pool:
        running = {pool.submit(advance, start, _batches(project, part, rows.shape[1])) for start, part in parts.items()}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for rest in filter(None, [future.result() for future in done]):
                running.add(pool.submit(advance, *rest))
                yield
