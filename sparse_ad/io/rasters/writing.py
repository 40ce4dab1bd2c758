"""Maps to files, a strip at a time, whole or not at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.io.frames.tiff import TIFF_SUFFIXES
from sparse_ad.io.rasters.gdal import dataset
from sparse_ad.io.rasters.raster import STRIP_VALUES
from sparse_ad.runtime.atomic import atomic_path

MAP_SUFFIXES = (".npy", *TIFF_SUFFIXES, ".png")
MASK_NO_DATA = 255
SIDECARS = (".aux.xml", ".ovr", ".msk")  # GDAL would take an older map's for this one's


def write_map(
    path: Path,
    values: Array,
    place: dict[str, Any],
    *,
    scores: Array | None = None,
    nodata: float | None = None,
    band_names: Sequence[str] = (),
) -> None:
    """Write a map in the format that the suffix names.

    Parameters
    ----------
    path : Path
        Ends in one of ``MAP_SUFFIXES``. A PNG holds one band, scaled so that its highest value is white.
    values : array of shape (height, width) or (bands, height, width)
        Floats, with NaN for no data; whole numbers; or a boolean mask, which a GeoTIFF holds as 0, 1 and 255.
    place : dict
        ``Raster.place``.
    scores : array of shape (height, width), optional
        The map has no data where these are NaN.
    nodata : float, optional
        What stands for no data among whole numbers.
    band_names : sequence of str
    """
    suffix, bands = path.suffix.lower(), values.reshape(-1, *values.shape[-2:])
    if suffix == ".png" and len(bands) > 1:
        raise ValueError(f"cannot write {path}: a PNG holds one band, and this map has {len(bands)}")
    annex = None
    with atomic_path(path) as scratch:
        if suffix == ".npy":
            with scratch.open("wb") as file:
                np.save(file, values)
        elif suffix == ".png":
            _write_picture(scratch, bands[0], bands[0] if scores is None else scores)
        else:
            try:
                _write_tiff(scratch, bands, place, scores, nodata, band_names)
            finally:  # GDAL puts a CRS that no TIFF can hold beside the file
                if (beside := Path(f"{scratch}.aux.xml")).exists():
                    annex = beside.read_bytes()
                    beside.unlink()
    for sidecar in SIDECARS if suffix in TIFF_SUFFIXES else ():
        Path(f"{path}{sidecar}").unlink(missing_ok=True)
    if annex:
        Path(f"{path}.aux.xml").write_bytes(annex)


def _strips(bands: Array) -> list[slice]:
    count, height, width = bands.shape
    rows = max(1, STRIP_VALUES // (count * width))
    return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]


def _write_picture(path: Path, values: Array, scores: Array) -> None:
    from PIL import Image

    strips, pixels = _strips(values[None]), np.empty((*values.shape, 2), np.uint8)
    white = max(np.nan_to_num(values[rows].astype(np.float32)).max(initial=1e-6) for rows in strips)
    for rows in strips:
        pixels[rows, :, 0] = np.rint(np.fmax(values[rows], 0) * (255 / white))
        pixels[rows, :, 1] = np.where(np.isnan(scores[rows]), 0, 255)
    Image.fromarray(pixels[..., 0] if pixels[..., 1].all() else pixels).save(path)


def _write_tiff(
    path: Path, bands: Array, place: dict[str, Any], scores: Array | None, nodata: float | None, names: Sequence[str]
) -> None:
    dtype = np.dtype(np.uint8) if bands.dtype == bool else bands.dtype
    nodata = MASK_NO_DATA if bands.dtype == bool else np.nan if dtype.kind == "f" else nodata
    count, height, width = bands.shape
    size = {"count": count, "height": height, "width": width, "dtype": dtype, "nodata": nodata}
    with dataset(
        str(path), "w", driver="GTiff", photometric="minisblack", **size, **place, **_crs_options(place)
    ) as file:
        for band, name in enumerate(names, 1):
            file.set_band_description(band, name)
        for rows in _strips(bands):
            block = bands[:, rows].astype(dtype)
            if scores is not None and nodata is not None:
                block[:, np.isnan(scores[rows])] = nodata
            file.write(block, window=((rows.start, rows.stop), (0, width)))


def _crs_options(place: dict[str, Any]) -> dict[str, str]:
    """GeoTIFF's own keys cannot name some projections, such as Equal Earth, which its ESRI text can."""
    return {"GEOTIFF_KEYS_FLAVOR": "ESRI_PE"} if place.get("crs") and not place["crs"].to_epsg(100) else {}
