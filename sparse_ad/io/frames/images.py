"""Frames in image files: one file each, or the pages of a TIFF."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.frames.source import FrameSource, find_gaps

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", *TIFF_SUFFIXES)
_NUMBER = re.compile(r"(\d+)")


def _natural_key(path: str) -> str:
    """Numbers padded to one width, so that 2 comes before 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(24), _stem(path).lower())


def _stem(path: str) -> str:
    return path.rpartition(".")[0]


def _channels_last(image: np.ndarray, axes: str) -> np.ndarray:
    return np.moveaxis(image, (axes.index("Y"), axes.index("X")), (0, 1))


def _read_image(path: str) -> np.ndarray:
    if path.lower().endswith(TIFF_SUFFIXES):
        with require("tifffile", "images").TiffFile(path) as tiff:
            if len(tiff.series) > 1 or set(tiff.series[0].axes) - set("YXSC"):
                raise ValueError("it holds several frames")
            return _channels_last(tiff.series[0].asarray(), tiff.series[0].axes)
    from PIL import Image

    with Image.open(path) as image:
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a JPEG with a preview
            raise ValueError("it holds several frames")
        mode = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
        return np.asarray(image.convert(mode) if mode else image)


class ImageFiles(FrameSource):
    """One image file a frame, in natural order. Hidden files and files of other kinds are not frames."""

    def __init__(self, paths: Iterable[str], name: str) -> None:
        images = (p for p in paths if p.lower().endswith(IMAGE_SUFFIXES) and not Path(p).name.startswith("."))
        self.paths = sorted(images, key=_natural_key)
        self.name, self.length = name, len(self.paths)
        if not self.paths:
            raise ValueError(f"found no images in {name} (looked for {' '.join(IMAGE_SUFFIXES)})")
        for first, second in pairwise(self.paths):
            if _stem(first) == _stem(second):
                raise ValueError(f"{first} and {second} name the same frame: choose one kind with a pattern like *.png")

    def label(self, index: int) -> str:
        return f"frame {index} of {self.name} ({Path(self.paths[index]).name})"

    def files(self) -> list[str]:
        return self.paths

    def gaps(self) -> np.ndarray:
        try:
            return find_gaps(np.fromiter((_NUMBER.findall(_stem(path))[-1] for path in self.paths), float))
        except IndexError:  # a file without a number
            return super().gaps()

    def read(self, indices: range) -> Iterator[np.ndarray]:
        for index in indices:
            try:
                yield _read_image(self.paths[index])
            except ImportError:
                raise
            except Exception as error:  # each format's decoder has its own kinds
                raise ValueError(f"cannot read {self.label(index)}: {error}") from error


class TiffPages(FrameSource):
    """The pages of a TIFF. In a stack with several channels, a frame spans one page for each."""

    def __init__(self, path: str) -> None:
        self.name = path
        with require("tifffile", "images").TiffFile(path) as tiff:
            n_pages, series = len(tiff.pages), tiff.series[0]
            tiff.filehandle.seek(tiff.pages.next_page_offset)
            if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
                raise ValueError(f"{path} is cut short: {self.label(n_pages)} is missing")
            leading = series.shape[: series.ndim - series.keyframe.ndim] if len(tiff.series) == 1 else ()
            self.pages_per_frame = int(np.prod(leading[1:]))
            self.length = leading[0] if leading else n_pages
            # ImageJ describes only the first page of a large stack, and stores the others right after it.
            self.is_contiguous = self.length * self.pages_per_frame > n_pages

    def files(self) -> list[str]:
        return [self.name]

    def read(self, indices: range) -> Iterator[np.ndarray]:
        with require("tifffile", "images").TiffFile(self.name) as tiff:
            for index in indices:
                try:
                    pages = range(index * self.pages_per_frame, (index + 1) * self.pages_per_frame)
                    yield np.dstack([self._page(tiff, page) for page in pages])
                except Exception as error:  # each compression's decoder has its own kinds
                    raise ValueError(f"cannot read {self.label(index)}: {error}") from error

    def _page(self, tiff: Any, number: int) -> np.ndarray:
        page = tiff.pages[0 if self.is_contiguous else number]
        if self.is_contiguous:
            tiff.filehandle.seek(page.dataoffsets[0] + number * page.nbytes)
            image = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size).reshape(page.shape)
        else:
            image = page.asarray()
        return _channels_last(image, page.axes)
