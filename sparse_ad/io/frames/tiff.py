"""Frames in a TIFF stack, which may hold several series or be spread over several files."""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.frames.source import FrameSource, Indices
from sparse_ad.io.frames.viewing import ORIENTATION_TAG, by_orientation

TIFF_SUFFIXES = (".tif", ".tiff")
_MIN_IS_WHITE, _PALETTE = 0, 3
_OPEN_FILES = 8


def open_tiff(path: str, **flags: bool) -> Any:
    return require("tifffile", "images").TiffFile(path, **flags)


def picture(pixels: np.ndarray, axes: str, page: Any, as_shown: bool) -> np.ndarray:
    """The pixels of a page, or of several like it, with channels last."""
    pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
    if not as_shown:
        return pixels
    if page.photometric == _PALETTE and page.colormap is not None:
        colours = page.colormap.T
        if page.bitspersample <= 8:  # a palette always has 16 bits, though some writers fill only the lower 8
            colours = (colours >> 8 * int(colours.max() > 255)).astype(np.uint8)
        pixels = colours.take(pixels, axis=0).reshape(*pixels.shape[:2], -1)
    elif page.photometric == _MIN_IS_WHITE and pixels.dtype.kind in "bu":
        pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
    return by_orientation(pixels, page.tags.valueof(ORIENTATION_TAG))


def _place(page: Any, files: dict[str, int]) -> tuple[int, int, int]:
    """The file's number, the offset of the tags that describe the page, and that of its pixels if they are plain."""
    if page is None or not any(page.dataoffsets):
        raise ValueError("some of the planes that it lists are missing, or are in a file that is")
    file, model = files.setdefault(page.parent.filehandle.path, len(files)), page.keyframe
    if model.parent is page.parent and model.is_final:
        return file, model.offset, page.dataoffsets[0]
    return file, page.offset, 0


def _planes(series: Any, files: dict[str, int]) -> np.ndarray:
    # ImageJ describes only the first page of a large stack, and stores the others right after it.
    if not series.is_multifile and series.dataoffset is not None:
        count, size = series.size // series.keyframe.size, series.keyframe.nbytes
        return _place(series[0], files) + np.outer(np.arange(count), [0, 0, size])
    return np.array([_place(page, files) for page in series])


def _by_frame(planes: np.ndarray, series: Any) -> np.ndarray:
    """Frames run along time, or else along the first axis that is not the channels'. Other axes become channels."""
    axes = series.axes[: series.ndim - series.keyframe.ndim]
    if not axes or prod(series.shape[: len(axes)]) != len(planes):
        return planes[:, None]
    along = axes.index("T") if "T" in axes else len(axes) - len(axes.lstrip("C")) if axes != "C" else 0
    planes = np.moveaxis(planes.reshape(*series.shape[: len(axes)], 3), along, 0)
    return planes.reshape(len(planes), -1, 3)


class TiffPages(FrameSource):
    """The series of a TIFF one after another, or the one numbered ``series`` from 1."""

    def __init__(self, path: str, series: str = "") -> None:
        self.name = f"{path}:{series}" if series else path
        files = {os.path.realpath(path): 0}
        with open_tiff(path) as tiff:
            n_pages = len(tiff.pages)
            tiff.filehandle.seek(tiff.pages.next_page_offset)
            if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
                raise ValueError(f"{path} is cut short: {self.label(n_pages)} is missing")
            chosen = self._choose(tiff.series, series)
            if chosen[0].kind == "generic":  # with no description, pages were grouped by their looks
                pages = sorted(chain.from_iterable(chosen), key=lambda page: page.index)
                parts = [np.array([[_place(page, files)] for page in pages])]
            else:
                parts = [_by_frame(_planes(each, files), each) for each in chosen]
        if len({part.shape[1] for part in parts}) > 1:
            raise ValueError(f"its {len(parts)} series differ in their channels: choose one, as in {path}:1")
        self.planes = np.concatenate(parts)  # for each frame and channel, its _place
        self.paths, self.length = list(files), len(self.planes)

    def _choose(self, every: list[Any], number: str) -> list[Any]:
        if number:
            if not (number.isdecimal() and 1 <= int(number) <= len(every)):
                raise ValueError(f"it has no series {number!r}: give a number from 1 to {len(every)}")
            return [every[int(number) - 1]]
        if len({series.keyframe.shape for series in every}) > 1:
            raise ValueError(f"its {len(every)} series differ in size: choose one, as in {self.name}:1")
        return every

    def files(self) -> list[str]:
        return self.paths

    def read(self, indices: Indices, as_shown: bool = True) -> Iterator[np.ndarray]:
        opened: dict[int, Any] = {}

        @lru_cache(1)
        def page_at(file: int, offset: int) -> Any:
            if file not in opened:
                if len(opened) == _OPEN_FILES:
                    opened.pop(next(iter(opened))).close()
                opened[file] = open_tiff(self.paths[file])
            opened[file].filehandle.seek(offset)
            return require("tifffile", "images").TiffPage(opened[file], 0)

        try:
            for index in indices:
                places = self.planes[index].tolist()
                yield np.dstack([_plane(page_at(file, tags), data, as_shown) for file, tags, data in places])
        except Exception as error:  # each compression's decoder has its own kinds
            raise ValueError(f"cannot read {self.label(index)}: {error}") from error
        finally:
            for tiff in opened.values():
                tiff.close()


def _plane(page: Any, offset: int, as_shown: bool) -> np.ndarray:
    if not offset:
        return picture(page.asarray(maxworkers=1), page.axes, page, as_shown)
    tiff = page.parent
    tiff.filehandle.seek(offset)
    pixels = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size).reshape(page.shape)
    return picture(pixels, page.axes, page, as_shown)
