"""Frames of a video file, decoded by FFmpeg through PyAV."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.frames.source import FrameSource, find_gaps

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".gif")
_EXACT_TIMESTAMPS = {"mp4", "matroska"}


class VideoFrames(FrameSource):
    """The first video track. Its packets are counted first, so that a frame the decoder drops is noticed."""

    length: int

    def __init__(self, path: str) -> None:
        self.name = path
        with self._open() as (container, track):
            times, n_packets, end = array("q"), 0, 0
            self.length = 0
            for packet in container.demux(track):
                n_packets += packet.size > 0
                if packet.size and not packet.is_discard:
                    self.length += 1
                    if packet.pts is not None:
                        times.append(packet.pts)
                        end = max(end, packet.pts + 3 * (packet.duration or end))
            self.times = np.unique(times)
            # Only these containers stamp a packet with the time that its frame is sure to carry.
            is_exact = bool(_EXACT_TIMESTAMPS & set(container.format.name.split(",")))
            self.seekable = is_exact and len(self.times) == self.length
            # Matroska states no count of frames, only a duration, which a sound track may lengthen.
            has_duration = is_exact and not track.frames and len(container.streams) == 1
            ends_early = has_duration and float(end * track.time_base) < (container.duration or 0) / 1e6
            if ends_early or n_packets < track.frames:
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

    def gaps(self) -> np.ndarray:
        return find_gaps(self.times) if self.seekable else super().gaps()

    def read(self, indices: range) -> Iterator[np.ndarray]:
        av = require("av", "images")
        converter = av.video.reformatter.VideoReformatter()
        index = indices.start if self.seekable else 0
        with self._open() as (container, track):
            decoder = track.codec_context
            # Whole ranges on separate threads are quicker than one decoder's threads, where there can be ranges.
            decoder.thread_type, decoder.thread_count = "AUTO", int(self.seekable)
            if decoder.codec.intra_only:
                # These paint over damage unless told not to. The others flag it, and would also stop at a sound seek.
                decoder.options = {"err_detect": "explode"}
            pixel_format = _pixel_format(decoder.format)
            try:
                for frame in self._decode_from(container, track, index):
                    if frame.is_corrupt or (self.seekable and frame.pts != self.times[index]):
                        break
                    if index in indices:
                        yield converter.reformat(frame, format=pixel_format, threads=1).to_ndarray()
                    if index == indices[-1]:
                        return
                    index += 1
            except av.FFmpegError as error:
                raise ValueError(f"cannot read {self.label(index)}: {error.strerror}") from error
        raise ValueError(f"cannot read {self.label(index)}: it is damaged or missing")

    def _decode_from(self, container: Any, track: Any, index: int) -> Iterator[Any]:
        if not index:
            yield from container.decode(track)
            return
        # A frame shown just before a key frame may be stored after it and still need earlier ones,
        # so the seek aims short by the most that a codec may reorder.
        container.seek(int(self.times[max(0, index - 16)]), stream=track)
        yield from (frame for frame in container.decode(track) if frame.pts >= self.times[index])


def _pixel_format(stored: Any) -> str:
    """Grey stays grey, and more than 8 bits stay more than 8 bits."""
    if stored is None:
        return "rgb24"
    is_deep = stored.components[0].bits > 8
    if stored.name.startswith("gray"):
        return "gray16le" if is_deep else "gray"
    return "rgb48le" if is_deep else "rgb24"
