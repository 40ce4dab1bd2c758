"""Frames in image files, one file each."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.frames.dates import times_in_names
from sparse_ad.io.frames.source import FrameSource, Indices, find_gaps
from sparse_ad.io.frames.tiff import TIFF_SUFFIXES, open_tiff, picture
from sparse_ad.io.frames.viewing import ORIENTATION_TAG, by_orientation

_JPEG_SUFFIXES, _JPEG_COLOURS = (".jpg", ".jpeg"), {"Gray": "GRAY", "YCbCr": "RGB", "RGB": "RGB"}
_EXIF_OR_XMP = b"\xff\xe1"  # the marker of their segments, which a picture's own bytes never form
IMAGE_SUFFIXES = (".png", *_JPEG_SUFFIXES, ".jp2", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm", *TIFF_SUFFIXES)
_NUMBER = re.compile(r"(\d+)")


def _natural_key(path: str) -> str:
    """Numbers padded to one width, so that 2 comes before 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(24), _stem(path).lower())


def _stem(path: str) -> str:
    return path.rpartition(".")[0]


def _read_tiff(path: str, as_shown: bool) -> np.ndarray:
    with open_tiff(path) as tiff:
        page = tiff.pages.first
        # A lone page is the picture, whichever other files its OME description may list.
        image = page if tiff.is_ome and len(tiff.pages) == 1 else tiff.series[0]
        if set(image.axes) - set("YXSC") or (image is not page and len(tiff.series) > 1):
            raise ValueError("it holds several frames")
        return picture(image.asarray(maxworkers=1), image.axes, page, as_shown)


def _read_deep_colour(image: Any, path: str) -> np.ndarray | None:
    """The pixels of a colour image that may have more than 8 bits, of which Pillow would keep only 8."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return None
    if image.format == "JPEG2000":  # Pillow does not tell its depth
        return require("imagecodecs", "images").jpeg2k_decode(Path(path).read_bytes())
    if image.format == "PNG" and ";16" in image.tile[0][3]:
        return require("imagecodecs", "images").png_decode(Path(path).read_bytes())
    if image.format == "PPM" and image.tile[0][0] != "raw" and image.tile[0][3][-1] > 255:
        av = require("av", "images")
        (frame,) = av.CodecContext.create("ppm", "r").decode(av.Packet(Path(path).read_bytes()))
        return frame.to_ndarray(format="rgb48le")
    return None


def _read_plain_jpeg(data: bytes) -> np.ndarray | None:
    """The same pixels as Pillow's, in two thirds of the time. None for CMYK, and for any flaw, which Pillow judges."""
    from simplejpeg import decode_jpeg, decode_jpeg_header

    with suppress(ValueError):
        if colours := _JPEG_COLOURS.get(decode_jpeg_header(data)[2]):
            return decode_jpeg(data, colours)
    return None


def _read_image(path: str, as_shown: bool) -> np.ndarray:
    if path.lower().endswith(TIFF_SUFFIXES):
        return _read_tiff(path, as_shown)
    pixels = None
    if path.lower().endswith(_JPEG_SUFFIXES):
        with open(path, "rb", buffering=0) as file:
            pixels = _read_plain_jpeg(data := file.read())
        if pixels is not None and _EXIF_OR_XMP not in data:
            return pixels
    from PIL import Image

    with Image.open(path) as image:
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a JPEG with a preview
            raise ValueError("it holds several frames")
        if pixels is None and (not as_shown or (pixels := _read_deep_colour(image, path)) is None):
            mode = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}.get(image.mode)
            pixels = np.asarray(image.convert(mode) if mode else image)
        is_tagged = as_shown and ("exif" in image.info or "xmp" in image.info)
        return by_orientation(pixels, image.getexif().get(ORIENTATION_TAG)) if is_tagged else pixels


class ImageFiles(FrameSource):
    """One image file a frame, in the order of the dates in their names, or else in natural order.

    Hidden files and files of other kinds are not frames.
    """

    def __init__(self, paths: Iterable[str], name: str) -> None:
        images = (p for p in paths if p.lower().endswith(IMAGE_SUFFIXES) and not os.path.basename(p).startswith("."))
        self.paths = sorted(images, key=_natural_key)
        self.name, self.length = name, len(self.paths)
        if not self.paths:
            raise ValueError(f"found no images in {name} (looked for {' '.join(IMAGE_SUFFIXES)})")
        for first, second in pairwise(self.paths):
            if _stem(first) == _stem(second):
                raise ValueError(f"{first} and {second} name the same frame: choose one kind with a pattern like *.png")
        if (times := times_in_names(map(os.path.basename, self.paths))) is not None:
            order = np.argsort(times, kind="stable")
            self.paths, self.times, self.is_dated = [self.paths[index] for index in order], times[order], True

    def label(self, index: int) -> str:
        return f"frame {index} of {self.name} ({Path(self.paths[index]).name})"

    def files(self) -> list[str]:
        return self.paths

    def gaps(self) -> np.ndarray:
        if self.is_dated:
            return super().gaps()
        try:
            return find_gaps(np.fromiter((_NUMBER.findall(_stem(path))[-1] for path in self.paths), float))
        except IndexError:  # a file without a number
            return super().gaps()

    def read(self, indices: Indices, as_shown: bool = True) -> Iterator[np.ndarray]:
        for index in indices:
            try:
                yield _read_image(self.paths[index], as_shown)
            except ImportError:
                raise
            except Exception as error:  # each format's decoder has its own kinds
                raise ValueError(f"cannot read {self.label(index)}: {error}") from error
