"""Frames of a video file, decoded by FFmpeg through PyAV."""

import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.frames.source import FrameSource, Indices
from sparse_ad.io.frames.viewing import by_display_matrix

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".gif")
_EXACT_TIMESTAMPS = {"mp4", "matroska"}
_TRANSPORT_PACKETS = (188, 192, 204)  # bytes; a whole transport stream is a multiple of one of these
_MOST_THREADS = 16  # that FFmpeg gives one decoder
_INTRA = 1  # FFmpeg's picture type
_REFERENCES = 16  # the most frames that a codec may refer to or reorder


class VideoFrames(FrameSource):
    """The first video track. Its packets are counted first, so that a frame the decoder drops is noticed."""

    length: int

    def __init__(self, path: str) -> None:
        self.name = path
        with self._open() as (container, track):
            kinds = set(container.format.name.split(","))
            stamps, n_packets, self.length = array("q"), 0, 0
            ends: dict[int, int] = {}
            for packet in container.demux() if "matroska" in kinds else container.demux(track):
                number, stamp = packet.stream_index, packet.dts if "avi" in kinds else packet.pts
                if stamp is not None:  # three packets' grace, for a codec's delay; with no duration, nothing is known
                    ends[number] = max(ends.get(number, 0), stamp + 3 * (packet.duration or stamp))
                if number == track.index and packet.size:
                    n_packets += 1
                    if not packet.is_discard:
                        self.length += 1
                        stamps.extend([stamp] * (stamp is not None))
            self.stamps = np.unique(stamps)
            # Only these containers stamp a packet with the time that its frame is sure to carry.
            self.seekable = bool(_EXACT_TIMESTAMPS & kinds) and len(self.stamps) == self.length
            if "mpeg" in kinds and track.guessed_rate:  # it has one rate, and stamps only some of its frames
                self.times = np.arange(self.length) / float(track.guessed_rate)
            elif len(self.stamps) == self.length > 1:
                # AVI stamps a frame as it goes into the decoder, which gives it out a few frames later.
                delay = track.codec_context.reorder_depth if "avi" in kinds else 0
                self.times = np.r_[self.stamps, self.stamps[-1] + 1 + np.arange(delay)][delay:] * float(track.time_base)
            if "matroska" in kinds:  # it states no count of frames, only the duration of its longest track
                end = max((end * container.streams[number].time_base for number, end in ends.items()), default=0)
                is_cut = end < (container.duration or 0) / 1e6
            elif "mpegts" in kinds:
                is_cut = all(os.path.getsize(path) % size for size in _TRANSPORT_PACKETS)
            else:  # AVI also counts the places that dropped frames left empty
                is_cut = (self.stamps.max(initial=-1) + 1 if "avi" in kinds else n_packets) < track.frames
            if is_cut:
                raise ValueError(f"{path} is cut short or lacks frames: only {self.length} of them can be read")

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        av = require("av", "images")
        try:
            # The prefix keeps FFmpeg from taking a name with a colon for a network address.
            with av.open(f"file:{self.name}") as container:
                if not container.streams.video:
                    raise ValueError(f"{self.name} has no video track")
                yield container, container.streams.video[0]
        except av.FFmpegError as error:
            raise ValueError(f"cannot read {self.name} as a video: {error.strerror}") from error

    def files(self) -> list[str]:
        return [self.name]

    def held_bytes(self, frame_bytes: int) -> int:
        n_threads = 0 if self.seekable else min(os.cpu_count() or 1, _MOST_THREADS)
        return (_REFERENCES + 4 + 2 * n_threads) * frame_bytes

    def read(self, indices: Indices, as_shown: bool = True) -> Iterator[np.ndarray]:
        av = require("av", "images")
        converter = av.video.reformatter.VideoReformatter()
        index, n_given = int(indices[0]) if self.seekable else 0, 0
        with self._open() as (container, track):
            decoder = track.codec_context
            # Whole ranges on separate threads are quicker than one decoder's threads, where there can be ranges.
            decoder.thread_type, decoder.thread_count = "AUTO", int(self.seekable)
            if decoder.codec.intra_only:
                # These paint over damage unless told not to. The others flag it, and would also stop at a sound seek.
                decoder.options = {"err_detect": "explode"}
            pixel_format = _pixel_format(decoder.format)
            try:
                matrix = self._display_matrix if as_shown else None
                for frame in self._decode_from(container, track, index):
                    if frame.is_corrupt or (self.seekable and frame.pts != self.stamps[index]):
                        break
                    if index == indices[n_given]:
                        pixels = converter.reformat(frame, format=pixel_format, threads=1).to_ndarray()
                        yield pixels if matrix is None else by_display_matrix(pixels, matrix)
                        if (n_given := n_given + 1) == len(indices):
                            return
                    index += 1
            except av.FFmpegError as error:
                raise ValueError(f"cannot read {self.label(index)}: {error.strerror}") from error
        raise ValueError(f"cannot read {self.label(index)}: it is damaged or missing")

    @cached_property
    def _display_matrix(self) -> np.ndarray | None:
        """Of the first frame, which holds for all."""
        with self._open() as (container, track):
            track.codec_context.thread_count = 1
            first = next(container.decode(track), None)
            matrix = first and first.side_data.get("DISPLAYMATRIX")
            return None if matrix is None else np.frombuffer(bytes(matrix), np.int32)

    def _decode_from(self, container: Any, track: Any, index: int) -> Iterator[Any]:
        # A frame shown just before a key frame may be stored after it and still need earlier ones, so seeks aim short.
        if index > _REFERENCES:
            container.seek(int(self.stamps[index - _REFERENCES]), stream=track)
            frames = container.decode(track)
            early = takewhile(lambda frame: frame.pts < self.stamps[index], frames)
            # With intra refresh, key frames are no whole pictures, and the decoder may pass off what it lacks as sound.
            if any(frame.key_frame and frame.pict_type == _INTRA for frame in early):
                yield from (frame for frame in frames if frame.pts >= self.stamps[index])
                return
            container.seek(int(self.stamps[0]), stream=track)
        yield from (frame for frame in container.decode(track) if not index or frame.pts >= self.stamps[index])


def _pixel_format(stored: Any) -> str:
    """Grey stays grey, and more than 8 bits stay more than 8 bits."""
    if stored is None:
        return "rgb24"
    is_deep = stored.components[0].bits > 8
    if stored.name.startswith("gray"):
        return "gray16le" if is_deep else "gray"
    return "rgb48le" if is_deep else "rgb24"
