"""``pair_streams`` and ``find_offset``."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sparse_ad.io.frames import FrameProjection, FrameStream, check_aligned
from sparse_ad.io.pairing.times import nearest
from sparse_ad.io.pairing.tracks import Track, elapsed, pair_tracks
from sparse_ad.runtime import Runtime


class PairedStreams(NamedTuple):
    """What `pair_streams` found.

    Attributes
    ----------
    views : list of float32 arrays of shape (n, n_components)
        The projected frames. Row i of each shows the same moment.
    streams : list of FrameStream
        Those frames. Each stream's ``indices`` are their numbers.
    summary : str
        How they were paired, and how many were left out.
    """

    views: list[np.ndarray]
    streams: list[FrameStream]
    summary: str


def track_of(stream: FrameStream, projection: FrameProjection, runtime: Runtime) -> Track:
    if stream.length is None:
        raise ValueError(f"the length of {stream.name} is unknown: make it a FrameStream with n_frames")
    source = stream.source
    track = Track(
        stream.name,
        stream.indices,
        lambda indices: projection.transform_with(stream.at(indices), runtime),
        source.times,
        "dates" if source.is_dated else None,
    )
    if stream.times is not None:
        track.give_times(stream.times, source.length or max(np.size(stream.times), stream.indices[-1] + 1))
    return track


def _as_stream(frames: Any) -> FrameStream:
    return frames if isinstance(frames, FrameStream) else FrameStream(frames)


def pair_streams(
    streams: Sequence[Any],
    projections: Sequence[FrameProjection] | None = None,
    *,
    offset: str | None = None,
    by_position: bool = False,
    **job: Any,
) -> PairedStreams:
    """Pair the frames of cameras by their times, and project them, as ``sparse-ad embed`` does.

    The slowest stream sets the rows, and a moment with no frame near enough in some stream is left out.
    If a stream has no times, all are paired by position.

    Parameters
    ----------
    streams : list of FrameStream, or of anything that FrameStream takes
    projections : list of FrameProjection, optional
        One for each stream. By default, ``FrameProjection()``.
    offset : "auto", optional
        Find from the frames when each stream starts. Raises ``ValueError`` if no lag stands out.
        A known offset belongs to the ``FrameStream``.
    by_position : bool
        Ignore times and gaps, as for cameras that one trigger drives.
    **job
        ``n_jobs``, ``verbose``, ``memory_limit``, ``work_dir`` and ``scheduler``, as for the estimators.
    """
    if offset not in (None, "auto"):
        raise ValueError(f'offset must be "auto" or None, not {offset!r}: give a number as FrameStream(..., offset=)')
    if not isinstance(streams, list | tuple) or not streams or len(projections or streams) != len(streams):
        raise ValueError("streams must be a list, and projections one of the same length")
    runtime, streams = Runtime(**job), list(map(_as_stream, streams))
    projections = projections or [FrameProjection() for _ in streams]
    tracks = [track_of(*both, runtime) for both in zip(streams, projections, strict=True)]
    by_time = not by_position and all(track.times is not None for track in tracks)
    if not by_time and not offset:
        check_aligned(streams, by_position)
    views, indices, summary = pair_tracks(tracks, by_time, bool(offset), runtime)
    paired = [stream.at(own) for stream, own in zip(streams, indices, strict=True)]
    check_aligned(paired, by_time or by_position)  # an offset that was found may have put gaps out of step
    return PairedStreams(views, paired, " ".join(summary) or "Paired by position.")


def _signal_or_stream(source: Any, name: str, runtime: Runtime) -> Track:
    from scipy import sparse

    if isinstance(source, FrameStream | str | os.PathLike) or np.ndim(source) > 2:
        return track_of(_as_stream(source), FrameProjection(), runtime)
    data = sparse.csr_array(source) if sparse.issparse(source) else np.asarray(source)
    if data.dtype.kind not in "buif" or 0 in data.shape or not data.ndim:
        raise ValueError(f"{name} must be rows of numbers, not {data.dtype} values of shape {data.shape}")
    return Track(name, range(data.shape[0]), lambda _: data[:, None] if data.ndim == 1 else data)


def find_offset(first: Any, second: Any, **job: Any) -> int:
    """The number of rows by which the first of two recordings starts earlier.

    Parameters
    ----------
    first, second : arrays of shape (n_times,) or (n_times, n_channels), or streams of frames
        Signals must have one rate; so must streams, unless both have times. The lengths may differ, but at least a
        quarter of the shorter must overlap the other.
    **job
        ``n_jobs``, ``verbose``, ``memory_limit``, ``work_dir`` and ``scheduler``, as for the estimators.

    Returns
    -------
    int
        ``first[offset:]`` starts with ``second``. If it is negative, ``second[-offset:]`` starts with ``first``.

    Raises
    ------
    ValueError
        If no lag stands out, as between unrelated recordings, steady rhythms or slow drifts.

    Examples
    --------
    >>> walk = np.random.default_rng(0).normal(size=1000).cumsum()
    >>> find_offset(walk, 3 - walk[23:])
    23
    """
    from sparse_ad.io.pairing.offsets import Recording, find_starts

    runtime = Runtime(**job)
    tracks = [_signal_or_stream(*both, runtime) for both in ((first, "the first"), (second, "the second"))]
    by_time = all(track.times is not None for track in tracks)
    recordings = [Recording(track.name, track.read(track.candidates), elapsed(track, by_time)) for track in tracks]
    start = find_starts(recordings, runtime)[1].time
    earlier = int(start < 0)
    rows = int(nearest(recordings[earlier].times[:: tracks[earlier].stride], abs(start)))
    return -rows if earlier else rows
