"""From what users pass as a series to one raster for each date, all on one grid."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparse_ad.change_maps.series.listing import check_masks, check_order, files_in, is_path
from sparse_ad.errors import Message, Parameter
from sparse_ad.io.arrays import ARRAY_SUFFIXES, open_array
from sparse_ad.io.location import Location
from sparse_ad.io.rasters import Raster, ignoring, on_common_grid, open_mask, open_raster
from sparse_ad.io.rasters.opening import LEAST_SIDE
from sparse_ad.runtime import Runtime


class _Layer:
    """``stack[position]``, unread: an HDF5 or Zarr array would read all of it at once."""

    def __init__(self, stack: Any, position: int) -> None:
        self.stack, self.position = stack, position
        self.shape, self.ndim, self.dtype = stack.shape[1:], len(stack.shape) - 1, stack.dtype
        self.chunks = stack.chunks and stack.chunks[1:]

    def __getitem__(self, window: tuple[slice, ...]) -> Any:
        return self.stack[(self.position, *window)]


def _layers(stack: Any) -> list[Any]:
    return [_Layer(stack, at) if hasattr(stack, "chunks") else stack[at] for at in range(stack.shape[0])]


def _array_in(source: Any, runtime: Runtime) -> tuple[Any, Location | None]:
    """The array that ``source`` is or names; None if it is a picture or a raster file."""
    if not is_path(source):
        return source if hasattr(source, "chunks") else np.asanyarray(source), None
    location = Location.parse(os.fspath(source))
    return open_array(location, runtime) if location.suffix in ARRAY_SUFFIXES else None, location


def _from_file(raster: Raster, location: Location | None) -> Raster:
    return replace(raster, files=(location.path,)) if location else raster


def _open_stack(source: Any, bands: Sequence[int] | None, nodata: float | None, runtime: Runtime) -> list[Raster]:
    stack, location = _array_in(source, runtime)
    if stack is None:  # one file, with a band for each date
        whole = open_raster(source, bands=bands, nodata=nodata)
        numbers = enumerate(range(1, whole.shape[2] + 1) if bands is None else bands)
        return [replace(whole.with_bands([at]), name=f"band {number}") for at, number in numbers]
    if len(stack.shape) not in (3, 4):
        raise ValueError(
            f"expected several images, or a stack of shape (dates, height, width) or (dates, height, width, bands), "
            f"but {location or 'the array'} has shape {stack.shape}"
        )
    if len(stack.shape) == 3 and stack.shape[2] < LEAST_SIDE <= min(stack.shape[:2]):
        raise ValueError(
            f"{location or 'the array'} has shape {stack.shape}, which looks like one image with its bands last: "
            "put the dates on the first axis, or give a list of images"
        )
    return [
        _from_file(open_raster(layer, f"image {at}", bands=bands, nodata=nodata), location)
        for at, layer in enumerate(_layers(stack))
    ]


def _open_masks(source: Any, count: int, runtime: Runtime) -> list[Raster | None]:
    """One mask for each date, from a list, a stack, a file with a band for each, or one mask for all."""
    if isinstance(source, list | tuple):
        masks = [None if each is None else open_mask(each, f"mask {at}") for at, each in enumerate(source)]
    else:
        stack, location = _array_in(source, runtime)
        if stack is not None and len(stack.shape) > 2 and stack.shape[0] == count:
            return [_from_file(open_mask(layer, f"mask {at}"), location) for at, layer in enumerate(_layers(stack))]
        if stack is not None and stack.shape[2:] not in ((), (1,), (count,)):
            raise ValueError(Message(Parameter("ignore"), f" has shape {stack.shape}, but there are {count} images"))
        whole = open_mask(source)
        if stack is None and whole.shape[2] not in (1, count) and not _is_grey(whole):
            raise ValueError(f"{whole.name} has {whole.shape[2]} bands, but there are {count} images to mask")
        return [whole.with_bands([at]) if whole.shape[2] == count else whole for at in range(count)]
    if len(masks) != count:
        raise ValueError(Message(Parameter("ignore"), f" has {len(masks)} masks for {count} images: give one for each"))
    return masks


def _is_grey(mask: Raster) -> bool:
    """Whether it is one mask that was saved in colour."""
    return not np.ptp(np.nan_to_num(mask.some_rows()), axis=2).any()


def open_series(
    images: Any,
    ignore: Any,
    bands: Sequence[int] | None,
    nodata: float | None,
    ignore_grid: bool,
    runtime: Runtime,
) -> list[Raster]:
    """The arguments are those of ``change_series``. No more than a few rows of each image are read yet."""
    runtime.spare_memory()
    images = iter(images.values()) if isinstance(images, Mapping) else images
    images = list(images) if isinstance(images, Iterator) else files_in(images) or images
    if isinstance(images, list | tuple):
        check_order(images)
        rasters = [open_raster(image, f"image {at}", bands=bands, nodata=nodata) for at, image in enumerate(images)]
    else:
        rasters = _open_stack(images, bands, nodata, runtime)
    if len(rasters) < 2:
        raise ValueError(f"a series needs at least 2 images, but got {len(rasters)}")
    if ignore is not None:
        masks = _open_masks(ignore := files_in(ignore) or ignore, len(rasters), runtime)
        if isinstance(images, list | tuple) and isinstance(ignore, list | tuple):
            check_masks(images, ignore)
        if ignore_grid:
            masks = [mask and replace(mask, place={}) for mask in masks]
        rasters = [ignoring(raster, mask) if mask else raster for raster, mask in zip(rasters, masks, strict=True)]
    return on_common_grid(rasters, ignore_grid)
