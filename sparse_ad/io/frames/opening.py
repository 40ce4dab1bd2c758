"""Chooses the reader for a stream of frames, by its suffix."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from sparse_ad.io.arrays import ARRAY_SUFFIXES, open_array
from sparse_ad.io.frames.images import ImageFiles
from sparse_ad.io.frames.source import ArrayFrames, FrameSource
from sparse_ad.io.frames.tiff import TIFF_SUFFIXES, TiffPages, open_tiff
from sparse_ad.io.frames.video import VIDEO_SUFFIXES, VideoFrames
from sparse_ad.io.location import Location, reading


def _open_files(paths: Iterable[str], name: str) -> FrameSource:
    """Each file is a frame, unless together they are one OME-TIFF, whose description then says what each holds."""
    images = ImageFiles(paths, name)
    if (first := images.paths[0]).lower().endswith(TIFF_SUFFIXES):
        with reading(Path(first), "TIFF"), open_tiff(first) as tiff:
            if tiff.is_ome and tiff.series[0].is_multifile:
                stack = TiffPages(first)
                if set(stack.paths) == set(map(os.path.realpath, images.paths)):
                    stack.name = name
                    return stack
    return images


def open_images(location: Location) -> FrameSource | None:
    """A video, a TIFF, or a folder or pattern of images; None for any other file."""
    path, suffix = location.path, location.suffix
    if not path.exists():
        return _open_files(glob.iglob(str(path), recursive=True), str(path))
    if suffix in TIFF_SUFFIXES and not path.is_dir():
        with reading(path, "TIFF"):
            return TiffPages(str(path), location.inner)
    if location.inner:
        raise ValueError(f"{path} has no named parts: leave out ':{location.inner}'")
    if path.is_dir():
        return _open_files((os.path.join(path, name) for name in os.listdir(path)), str(path))
    if suffix in VIDEO_SUFFIXES:
        return VideoFrames(str(path))
    return None


def open_frames(source: str) -> FrameSource:
    """Open a source that must hold frames."""
    location = Location.parse(source)
    if location.path.exists() and location.suffix in ARRAY_SUFFIXES:
        array = open_array(location)
        if len(array.shape) <= 2:
            raise ValueError(f"{location} is a table of shape {array.shape}; frames need (n, height, width)")
        return ArrayFrames(array, str(location))
    if (frames := open_images(location)) is None:
        raise ValueError(f"{location} is no video, TIFF, array of frames, or folder or pattern of images")
    return frames
