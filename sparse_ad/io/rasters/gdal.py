"""GeoTIFF and ENVI files, through rasterio."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.errors import require
from sparse_ad.io.location import reading
from sparse_ad.io.rasters.raster import Raster, as_floats


@contextmanager
def dataset(name: str, mode: str = "r", **options: Any) -> Iterator[Any]:
    """An open file. GDAL caches blocks until it is closed, so keep it open only for one window."""
    rasterio = require("rasterio", "geo")
    # An image need not be georeferenced. Without ``rasterio.open`` in between, the warning that it is not is
    # charged to this module, so the filter hides it from nobody else and need never be undone.
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning, module=re.escape(__name__))
    with rasterio.Env():
        file = (
            rasterio.io.DatasetReader(name, **options)
            if mode == "r"
            else rasterio.io.DatasetWriter(name, mode, **options)
        )
        with file:
            yield file


def open_with_gdal(path: Path, name: str, driver: str, in_colour: bool) -> tuple[Raster, float | None]:
    """The image less its alpha band, and the file's no-data value, which is yet to be applied."""
    kind, location = "ENVI" if driver == "ENVI" else "TIFF", str(path.absolute())
    # Naming the driver keeps GDAL from taking the file for a format that points at other files or servers.
    with reading(path, kind), dataset(location, driver=driver) as file:
        if file.dtypes[0].startswith("complex"):
            raise ValueError("its values are complex, so save their amplitude")
        size, nodata, place, files = file.shape, file.nodata, _place(file), tuple(map(Path, file.files))
        roles = [role.name for role in file.colorinterp]
        has_palette = in_colour and roles == ["palette"]
        palette = np.array(list(file.colormap(1).values()), np.uint8)[:, :3] if has_palette else None
        has_mask = [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"]
        block_rows, pages = file.block_shapes[0][0], _pages(file) or {location: file.count}

    def window(rows: slice, columns: slice) -> Array:
        parts, at = [], ((rows.start, rows.stop), (columns.start, columns.stop))
        for page in pages:
            with reading(path, kind), dataset(page, driver=driver) as file:
                block = file.read(window=at).transpose(1, 2, 0)
                parts.append(values := as_floats(block if palette is None else palette[block[..., 0]]))
                if has_mask:
                    values[file.read_masks(1, window=at) == 0] = np.nan
                if palette is not None:
                    values[block[..., 0] == nodata] = np.nan
        return parts[0] if len(parts) == 1 else np.dstack(parts)

    count = sum(pages.values()) if palette is None else 3 * len(pages)
    raster = Raster(name, (size[0], size[1], count), window, place, files, (), block_rows)
    if len(pages) > 1:
        raster = raster.noting(f"The {len(pages)} pages of {name} were read as the bands of one image.")
    elif "alpha" in roles:
        raster = _with_alpha_applied(raster, roles.index("alpha"))
    return raster, nodata if palette is None else None


def _place(file: Any) -> dict[str, Any]:
    points, points_crs = file.gcps
    place = {"gcps": points, "crs": points_crs} if points else {}
    if not file.transform.is_identity:
        place = {"transform": file.transform, "crs": file.crs}
    return place | ({"rpcs": file.rpcs} if file.rpcs else {})


def _pages(file: Any) -> dict[str, int]:
    """The number of bands on each page of a TIFF that has several. Pages of another size are previews."""
    pages = {}
    for page in (name for key, name in file.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")):
        with dataset(page, driver="GTiff") as opened:
            if opened.shape == file.shape:
                pages[page] = opened.count
    return dict(sorted(pages.items(), key=lambda item: int(item[0].split(":")[1])))


def _with_alpha_applied(raster: Raster, band: int) -> Raster:
    """GDAL tags any fourth band of bytes as alpha. A true one is opaque in most places where it is not clear."""
    alpha = raster.some_rows()[..., band]
    if (alpha := alpha[alpha > 0]).size and np.mean(alpha == alpha.max()) < 0.5:
        return raster
    others = [other for other in range(raster.shape[2]) if other != band]
    return raster.blanked(lambda values, *_: ~(values[..., band] > 0)).with_bands(others)
