"""An image that is read a window at a time, and the rules for which of its pixels have no data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

STRIP_VALUES, LARGEST_STRIP_VALUES = 2**20, 2**23
SAMPLE_ROWS = 32
WHOLE = slice(None)


@dataclass(frozen=True)
class Raster:
    """Pixels that stay where they are until read. It holds no open GDAL file, and threads may read it at once."""

    name: str
    shape: tuple[int, ...]  # height, width, bands
    window: Callable[[slice, slice], Array]  # as ``read``, for slices that have both ends
    place: dict[str, Any] = field(default_factory=dict)  # the georeferencing, as keywords of ``rasterio.open``
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()  # sentences on what was assumed about the image, or done to it
    block_rows: int = 1  # how many rows the file packs together

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> Array:
        """A new float array of shape (rows, columns, bands), with NaN wherever there is no data."""
        return self.window(slice(*rows.indices(self.shape[0])[:2]), slice(*columns.indices(self.shape[1])[:2]))

    def strips(self, rows: slice = WHOLE, columns: slice = WHOLE) -> list[slice]:
        """Runs of rows that cover a window: a few megabytes each, and whole blocks of the file if those are small."""
        (start, stop, _), row_values = rows.indices(self.shape[0]), len(range(self.shape[1])[columns]) * self.shape[2]
        step = self.block_rows * max(1, STRIP_VALUES // (self.block_rows * row_values))
        step = min(step, max(1, LARGEST_STRIP_VALUES // row_values))
        return [slice(max(top, start), min(top + step, stop)) for top in range(start - start % step, stop, step)]

    def some_rows(self) -> Array:
        """The first row, the last, and a few between."""
        rows = np.unique(np.linspace(0, self.shape[0] - 1, SAMPLE_ROWS).astype(int))
        if len(self.strips()) == 1:
            return self.read()[rows]
        return np.concatenate([self.read(slice(row, row + 1)) for row in rows])

    def noting(self, note: str) -> "Raster":
        return replace(self, notes=(*self.notes, note))

    def with_bands(self, bands: Sequence[int]) -> "Raster":
        """Only these bands, counted from 0."""
        if (bands := list(bands)) == list(range(self.shape[2])):
            return self
        return replace(self, shape=(*self.shape[:2], len(bands)), window=lambda *at: self.window(*at)[..., bands])

    def blanked(self, is_blank: Callable[[Array, slice, slice], Any]) -> "Raster":
        """With no data wherever ``is_blank(values, rows, columns)`` is true, for a pixel or for one band of it."""

        def window(rows: slice, columns: slice) -> Array:
            values = self.window(rows, columns)
            values[is_blank(values, rows, columns)] = np.nan
            return values

        return replace(self, window=window)


def as_floats(block: Any) -> Array:
    """A copy in the narrowest float that holds the values, with NaN for those that are masked or infinite."""
    values = np.array(np.ma.getdata(block), np.result_type(block.dtype, np.float32), order="C")
    if np.ma.is_masked(block):
        values[block.mask] = np.nan
    if block.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
    return values.reshape(*values.shape[:2], -1)


def without_value(raster: Raster, nodata: float) -> Raster:
    """Take ``nodata`` for no data. Sensors also clip to 0 and 255, so those count only where all bands have them."""

    def is_blank(values: Array, *_: slice) -> Array:
        with np.errstate(over="ignore"):
            found = values == values.dtype.type(nodata)
        return found.all(axis=2) if nodata in (0, 255) else found

    return raster if np.isnan(nodata) else raster.blanked(is_blank)


def has_border_of_zeros(raster: Raster) -> bool:
    """Whether zeros fill a corner and end abruptly, as around a swath. Dark ground fades into its zeros."""
    if all(raster.read(row)[0, [0, -1]].any(axis=1).all() for row in (slice(1), slice(-1, None))):
        return False
    size = np.abs(np.nan_to_num(raster.some_rows())).max(axis=2)
    lines = [*size, *size[:, ::-1], *size.T, *size.T[:, ::-1]]
    past_the_zeros = [line[np.argmax(line > 0)] for line in lines if not line[:2].any() and line.any()]
    is_flat = (size[:, 1:] == size[:, :-1])[size[:, 1:] > 0]  # a drawing or a map of classes is flat everywhere
    return (
        len(past_the_zeros) >= 8 and is_flat.mean() < 0.8 and np.median(past_the_zeros) > np.median(size[size > 0]) / 3
    )
