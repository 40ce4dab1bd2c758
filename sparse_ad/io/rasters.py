"""Images from files and maps to files, with their no-data pixels and their place on the ground."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparse_ad.errors import Message, require, use
from sparse_ad.io.arrays import ARRAY_SUFFIXES, open_array
from sparse_ad.io.frames.images import TIFF_SUFFIXES
from sparse_ad.io.location import Location, reading
from sparse_ad.runtime.atomic import atomic_path

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
ENVI_SUFFIXES = ("", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw")
SCORE_SUFFIXES = (".npy", *TIFF_SUFFIXES, ".png")
MASK_NO_DATA = 255
GRID_TOLERANCE = 0.5  # pixels


class Raster(NamedTuple):
    pixels: Any  # (height, width) or (height, width, bands), masked where there is no data
    place: dict[str, Any]  # the georeferencing, as keywords of ``rasterio.open``
    files: list[Path]


def read_raster(source: str) -> Raster:
    """Read an array (``FILE`` or ``FILE:NAME``), a picture, a GeoTIFF, or an ENVI image by its data or its header."""
    location = Location.parse(source)
    path = location.path
    if location.suffix in ARRAY_SUFFIXES:
        return Raster(open_array(location), {}, [path])
    if location.inner:
        raise ValueError(f"{path} has no named parts: leave out ':{location.inner}'")
    if location.suffix in PICTURE_SUFFIXES:
        with reading(path, "a picture"):
            return Raster(_read_picture(path), {}, [path])
    if location.suffix in TIFF_SUFFIXES:
        return _read_with_gdal(path, "GTiff")
    if location.suffix == ".hdr":
        names = (path.with_name(path.stem + suffix) for suffix in ENVI_SUFFIXES)
        if not (data := next((name for name in names if name.is_file()), None)):
            raise ValueError(f"the ENVI header {path} has no data file beside it")
        return _read_with_gdal(data, "ENVI")
    if location.suffix in ENVI_SUFFIXES:
        return _read_with_gdal(path, "ENVI")
    raise ValueError(f"cannot tell how to read {path}: give .npy, .npz, .mat, PNG, JPEG, BMP, GeoTIFF or ENVI")


def _read_picture(path: Path) -> np.ndarray:
    from PIL import Image

    with Image.open(path) as image:
        if image.has_transparency_data:
            pixels = np.asarray(image.convert("RGBA"))
            return np.ma.masked_array(pixels[..., :3], np.repeat(pixels[..., 3:] == 0, 3, axis=2))
        return np.asarray(image.convert("RGB") if image.mode == "P" else image)


def _open(path: Path, mode: str, **options: Any) -> Any:
    rasterio = require("rasterio", "geo")
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path.absolute(), mode, **options)


def _read_with_gdal(path: Path, driver: str) -> Raster:
    # Naming the driver keeps GDAL from taking the file for a format that points at other files or servers.
    with reading(path, "ENVI" if driver == "ENVI" else "TIFF"), _open(path, "r", driver=driver) as file:
        bands = [band for band, kind in zip(file.indexes, file.colorinterp, strict=True) if kind.name != "alpha"]
        pixels, (points, points_crs) = file.read(bands, masked=True), file.gcps
        place = {"gcps": points, "crs": points_crs} if points else {}
        if not file.transform.is_identity:
            place = {"transform": file.transform, "crs": file.crs}
        place |= {"rpcs": file.rpcs} if file.rpcs else {}
        return Raster(pixels.transpose(1, 2, 0), place, [Path(name) for name in file.files])


def common_place(before: Raster, after: Raster) -> dict[str, Any]:
    """The georeferencing of a map of both. Two grids that differ are an error."""
    first, second = before.place, after.place
    if "transform" in first and "transform" in second:
        height, width = before.pixels.shape[:2]
        between = np.linalg.solve(*(np.reshape(place["transform"], (3, 3)) for place in (second, first)))
        drift = np.abs((between - np.eye(3)) @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]).max()
        if drift > GRID_TOLERANCE or (first["crs"] and second["crs"] and first["crs"] != second["crs"]):
            raise ValueError(
                Message(
                    "the images lie on different map grids",
                    remedies=[["warp one onto the other"], use("ignore_grid", True)],
                )
            )
    return first or second


def write_map(path: Path, values: np.ndarray, valid: np.ndarray, place: dict[str, Any]) -> None:
    """Write scores, or a boolean mask, in the format that the suffix names."""
    suffix, is_mask = path.suffix.lower(), values.dtype == bool
    with atomic_path(path) as scratch:
        if suffix == ".npy":
            with scratch.open("wb") as file:
                np.save(file, values)
        elif suffix == ".png":
            from PIL import Image

            levels = np.where(valid, values, 0).astype(np.float32)
            grey = np.rint(levels * (255 / levels.max(initial=1e-6))).astype(np.uint8)
            Image.fromarray(grey if valid.all() else np.dstack([grey, valid * np.uint8(255)])).save(scratch)
        else:
            band = np.where(valid, values, MASK_NO_DATA).astype(np.uint8) if is_mask else values
            size = {"height": band.shape[0], "width": band.shape[1], "count": 1, "dtype": band.dtype}
            nodata = MASK_NO_DATA if is_mask else np.nan
            with _open(scratch, "w", driver="GTiff", nodata=nodata, **size, **place) as file:
                file.write(band, 1)
