"""From an array or the name of a file to a raster."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.errors import Message, Parameter
from sparse_ad.io.arrays import ARRAY_SUFFIXES, open_array
from sparse_ad.io.frames.tiff import TIFF_SUFFIXES
from sparse_ad.io.location import Location, reading
from sparse_ad.io.rasters.gdal import open_with_gdal
from sparse_ad.io.rasters.raster import Raster, as_floats, has_border_of_zeros, without_value

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
ENVI_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw")
LEAST_SIDE = 17  # a shorter first axis, before a longer last one, counts bands and not rows


def open_raster(
    source: Any, name: str = "the image", *, bands: Sequence[int] | None = None, nodata: float | None = None
) -> Raster:
    """An image, of which no more than a few rows are read yet.

    Parameters
    ----------
    source : array, path or Raster
        An array of shape (height, width) or (height, width, bands), which may be masked or on disk. Or an array in
        a file (``FILE`` or ``FILE:NAME``), a picture, a GeoTIFF, or an ENVI image by its data or its header.
        A ``Raster`` is returned as it is.
    name : str
        What messages call an array. A file goes by its own name.
    bands : sequence of int, optional
        The bands to keep, counted from 1 as GDAL does.
    nodata : float, optional
        A value that means no data, besides the file's own. If there is neither, a border of zeros is no data.
    """
    if isinstance(source, Raster):
        return source
    raster, tagged = _open(source, name)
    values = [float(value) for value in (tagged, nodata) if value is not None]
    if not values and has_border_of_zeros(raster):
        values, raster = [0], raster.noting(f"{raster.name} has a border of zeros, so 0 was taken for no data.")
    for value in values:
        raster = without_value(raster, value)
    if bands is None:
        return raster
    if not len(bands) or not all(isinstance(band, Integral) and 1 <= band <= raster.shape[2] for band in bands):
        count = raster.shape[2]
        raise ValueError(Message(Parameter("bands"), f" must lie between 1 and {count} for {raster.name}, not {bands}"))
    return raster.with_bands([band - 1 for band in bands])


def open_mask(source: Any, name: str = "the mask") -> Raster:
    """As ``open_raster``, but with every value as it is stored, even where a GeoTIFF gives each a colour."""
    return source if isinstance(source, Raster) else _open(source, name, in_colour=False)[0]


def _open(source: Any, name: str, in_colour: bool = True) -> tuple[Raster, float | None]:
    if not isinstance(source, str | os.PathLike):
        return _from_array(source, name), None
    location = Location.parse(name := os.fspath(source))
    path = location.path
    if location.suffix in ARRAY_SUFFIXES:
        return replace(_from_array(open_array(location), name), files=(path,)), None
    if location.inner:
        raise ValueError(f"{path} has no named parts: leave out ':{location.inner}'")
    if location.suffix in PICTURE_SUFFIXES:
        with reading(path, "a picture"):
            return replace(_from_array(_read_picture(path), name), files=(path,)), None
    if location.suffix in TIFF_SUFFIXES:
        return open_with_gdal(path, name, "GTiff", in_colour)
    if location.suffix == ".hdr":
        names = (path.with_name(path.stem + suffix) for suffix in ENVI_SUFFIXES)
        if not (data := next((each for each in names if each.is_file()), None)):
            raise ValueError(f"the ENVI header {path} has no data file beside it")
        return open_with_gdal(data, name, "ENVI", in_colour)
    if location.suffix in ENVI_SUFFIXES:
        return open_with_gdal(path, name, "ENVI", in_colour)
    raise ValueError(f"cannot tell how to read {path}: give .npy, .npz, .mat, PNG, JPEG, BMP, GeoTIFF or ENVI")


def _from_array(data: Any, name: str) -> Raster:
    image = data if hasattr(data, "chunks") else np.asanyarray(data)
    if image.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {image.dtype} values, not real numbers")
    if image.ndim not in (2, 3) or 0 in image.shape:
        raise ValueError(f"{name} has shape {image.shape}, not (height, width) or (height, width, bands)")
    shape = (*image.shape, 1)[:3]
    has_bands_first = shape[0] < min(LEAST_SIDE, shape[1]) and shape[2] >= LEAST_SIDE

    def window(rows: slice, columns: slice) -> Array:
        block = image[:, rows, columns] if has_bands_first else image[rows, columns]
        block = np.asanyarray(block.compute() if hasattr(block, "dask") else block)
        return as_floats(block.transpose(1, 2, 0) if has_bands_first else block)

    if has_bands_first:
        note = f"{name} has shape {shape}, which was read as (bands, height, width)."
        return Raster(name, (shape[1], shape[2], shape[0]), window, notes=(note,))
    chunks = getattr(image, "chunks", None) or (1,)
    return Raster(name, shape, window, block_rows=int(np.max(chunks[0])))


def _read_picture(path: Path) -> Array:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            pixels = np.asarray(image.convert("RGBA"))
            return np.ma.masked_array(pixels[..., :3], np.repeat(pixels[..., 3:] == 0, 3, axis=2))
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)
