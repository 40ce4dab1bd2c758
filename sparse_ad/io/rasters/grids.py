"""Puts images on one grid: that of the coarsest, cut to the ground that they all cover."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.errors import Message, use
from sparse_ad.io.rasters.raster import Raster

TOLERANCE = 0.05  # pixels by which two grids may differ and still be one
COARSER = 1.2  # how much larger its pixels must be for a later image to lend its grid
ANY_CRS = "EPSG:3857"  # warping needs one, and images that name none are taken to share it
_warping = threading.Lock()  # rasterio swaps the process's warning filters while it warps an array


def on_common_grid(rasters: Sequence[Raster], ignore_grid: bool = False) -> list[Raster]:
    """The images with one height, width and place. The notes of each say what was done to it.

    Pixels are paired by position if an image is not georeferenced, or with ``ignore_grid``.
    """
    if ignore_grid or not all(raster.place for raster in rasters):
        for other in rasters[1:]:
            _check_same_size(rasters[0], other)
        placed = [raster for raster in rasters if raster.place]
        if not ignore_grid and not all(_share_a_grid(placed[0], other) for other in placed[1:]):
            bare = next(raster.name for raster in rasters if not raster.place)
            fault = f"the images lie on different map grids, and {bare} is not georeferenced"
            raise ValueError(Message(fault, remedies=[use("ignore_grid", True, "to pair pixels by position")]))
        return [replace(raster, place=placed[0].place if placed else {}) for raster in rasters]
    if all(_share_a_grid(rasters[0], other) for other in rasters[1:]):
        return list(rasters)
    target = _overlap(_coarsest(rasters), rasters)
    return [_onto(raster, target) for raster in rasters]


def ignoring(raster: Raster, mask: Raster, ignore_grid: bool = False) -> Raster:
    """The image with no data wherever a band of ``mask`` is above 0. A mask on another map grid is warped."""
    if raster.place and mask.place and not ignore_grid and not _share_a_grid(raster, mask):
        _bounds(mask, raster)
        mask = _warped(mask, raster, "max")
    _check_same_size(raster, mask)
    blanked = raster.blanked(lambda _, rows, columns: (mask.window(rows, columns) > 0).any(axis=2))
    return replace(blanked, files=raster.files + mask.files)


def _check_same_size(first: Raster, second: Raster) -> None:
    if first.shape[:2] != second.shape[:2]:
        sizes = " and ".join(f"{each.name} is {each.shape[0]} x {each.shape[1]}" for each in (first, second))
        raise ValueError(
            f"images that are paired by position need one height and width, with any bands last, but {sizes}"
        )


def _crs(raster: Raster, other: Raster) -> Any:
    if "crs" not in raster.place:
        return "EPSG:4326"  # of rational polynomial coefficients
    return raster.place["crs"] or other.place.get("crs") or ANY_CRS


def _model(raster: Raster) -> tuple[str, Any]:
    """The best of an image's ways from its pixels to the ground."""
    return next((kind, raster.place[kind]) for kind in ("transform", "gcps", "rpcs") if kind in raster.place)


def _lattice(rows: slice, columns: slice) -> Array:
    return np.mgrid[rows.start : rows.stop : 17j, columns.start : columns.stop : 17j].reshape(2, -1)  # type: ignore[misc]


def _all_over(raster: Raster) -> Array:
    return _lattice(slice(0, raster.shape[0]), slice(0, raster.shape[1]))


def _carry(points: Array, source: Raster, target: Raster) -> Array:
    """Where (rows, columns) of one image lie in another."""
    from rasterio import transform, warp

    try:
        ground = transform.xy(_model(source)[1], *points, offset="ul")
        if (first := _crs(source, target)) != (second := _crs(target, source)):
            ground = warp.transform(first, second, *ground)
        return np.array(transform.rowcol(_model(target)[1], *ground, op=float))
    except Exception as error:  # GDAL's errors share no public class
        raise ValueError(f"cannot place {source.name} on the map of {target.name}: {error}") from error


def _whole_offset(raster: Raster, target: Raster) -> Array | None:
    """The row and column of ``raster`` at which ``target`` starts, if their pixels coincide."""
    moves = _carry(points := _all_over(target), target, raster) - points
    offset = np.rint(moves[:, 0])
    return offset.astype(int) if np.abs(moves - offset[:, None]).max() <= TOLERANCE else None


def _share_a_grid(first: Raster, second: Raster) -> bool:
    if first.shape[:2] != second.shape[:2]:
        return False
    models = [
        [(p.row, p.col, p.x, p.y) for p in model] if kind == "gcps" else model
        for kind, model in map(_model, (first, second))
    ]
    if models[0] == models[1] and _crs(first, second) == _crs(second, first):
        return True
    return (offset := _whole_offset(first, second)) is not None and not offset.any()


def _pixel_size(raster: Raster, unit: Raster) -> float:
    """The side of a pixel, in pixels of ``unit``."""
    points = np.array(raster.shape[:2])[:, None] / 2 + [[0, 1, 0], [0, 0, 1]]
    corners = _carry(points, raster, unit)
    return float(np.sqrt(abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))))


def _coarsest(rasters: Sequence[Raster]) -> Raster:
    """The image whose grid all will take, made regular if it has only control points."""
    from rasterio.warp import calculate_default_transform

    best, *others = sorted(rasters, key=lambda raster: "transform" not in raster.place)
    for other in others:
        best = other if _pixel_size(other, best) > COARSER else best
    kind, model = _model(best)
    if kind == "transform":
        return best
    crs = _crs(best, best)
    grid, width, height = calculate_default_transform(crs, crs, best.shape[1], best.shape[0], **{kind: model})
    return replace(best, shape=(height, width, 1), place={"transform": grid, "crs": crs})


def _bounds(raster: Raster, target: Raster) -> tuple[Array, Array]:
    """The corners of the box of ``target``'s pixels that ``raster`` covers."""
    points = _carry(_all_over(raster), raster, target)
    low, high = (np.rint(np.clip(end, 0, target.shape[:2])) for end in (points.min(axis=1), points.max(axis=1)))
    if not (low < high).all():
        fault = f"these images cannot be compared, since {raster.name} and {target.name} cover different ground"
        raise ValueError(Message(fault, remedies=[use("ignore_grid", True, "if their georeferencing is wrong")]))
    return low.astype(int), high.astype(int)


def _overlap(target: Raster, rasters: Sequence[Raster]) -> Raster:
    """A grid only: it is not to be read."""
    lows, highs = zip(*(_bounds(raster, target) for raster in rasters), strict=True)
    (top, left), (bottom, right) = np.max(lows, axis=0).tolist(), np.min(highs, axis=0).tolist()
    if top >= bottom or left >= right:
        raise ValueError("these images cannot be compared, since no ground lies in all of them")
    place = {"transform": _from_pixel("transform", target.place["transform"], top, left), "crs": target.place["crs"]}
    return replace(target, shape=(bottom - top, right - left, 1), place=place)


def _from_pixel(kind: str, model: Any, top: int, left: int) -> Any:
    """The georeferencing of a window that starts at this pixel."""
    if kind == "gcps":
        return [type(point)(point.row - top, point.col - left, point.x, point.y, point.z) for point in model]
    if kind == "rpcs":
        return type(model)(**model.to_dict() | {"line_off": model.line_off - top, "samp_off": model.samp_off - left})
    a, b, c, d, e, f = model[:6]
    return type(model)(a, b, c + a * left + b * top, d, e, f + d * left + e * top)


def _onto(raster: Raster, target: Raster) -> Raster:
    size, offset = (
        f"{target.shape[0]:,} x {target.shape[1]:,} pixels that the images share",
        _whole_offset(raster, target),
    )
    if offset is None:
        method = "average" if _pixel_size(target, raster) > COARSER else "bilinear"
        note = f"{raster.name} was warped ({method}) to the {size}, on the grid of {target.name}."
        return _warped(raster, target, method).noting(note)
    top, left = offset.tolist()

    def window(rows: slice, columns: slice) -> Array:
        return raster.window(slice(rows.start + top, rows.stop + top), slice(columns.start + left, columns.stop + left))

    cut = replace(raster, shape=(*target.shape[:2], raster.shape[2]), window=window, place=target.place)
    return cut if cut.shape == raster.shape else cut.noting(f"{raster.name} was cut to the {size}.")


def _warped(raster: Raster, target: Raster, method: str) -> Raster:
    from rasterio.warp import Resampling, reproject

    (kind, model), (target_kind, grid) = _model(raster), _model(target)
    if target_kind != "transform":
        raise ValueError(f"{raster.name} must lie on the grid of {target.name}, which has only control points")
    scale = min(1.0, _pixel_size(raster, target))

    def window(rows: slice, columns: slice) -> Array:
        points, margin = _carry(_lattice(rows, columns), target, raster), 3 / scale
        top, left = np.clip(points.min(axis=1) - margin, 0, raster.shape[:2]).astype(int).tolist()
        bottom, right = np.clip(points.max(axis=1) + margin, 0, raster.shape[:2]).astype(int).tolist()
        shape = (raster.shape[2], rows.stop - rows.start, columns.stop - columns.start)
        if top == bottom or left == right:
            return np.full((*shape[1:], shape[0]), np.nan, np.float32)
        values = np.ascontiguousarray(raster.window(slice(top, bottom), slice(left, right)).transpose(2, 0, 1))
        with _warping:
            warped, _ = reproject(
                values,
                np.full(shape, np.nan, values.dtype),
                **{"src_transform" if kind == "transform" else kind: _from_pixel(kind, model, top, left)},
                src_crs=_crs(raster, target),
                src_nodata=np.nan,
                dst_transform=_from_pixel("transform", grid, rows.start, columns.start),
                dst_crs=_crs(target, raster),
                dst_nodata=np.nan,
                resampling=Resampling[method],
                XSCALE=1,  # or GDAL widens the kernel by a guess from each window's shape
                YSCALE=1,
                UNIFIED_SRC_NODATA="NO",
            )
        return np.ascontiguousarray(warped.transpose(1, 2, 0))

    def in_pieces(rows: slice, columns: slice) -> Array:
        """A long strip may cross a finer or a turned image in a box many times its own size."""
        step = max(16, int(512 * scale))
        lefts = range(columns.start, columns.stop, step)
        return np.hstack([window(rows, slice(left, min(left + step, columns.stop))) for left in lefts])

    return replace(
        raster, shape=(*target.shape[:2], raster.shape[2]), window=in_pieces, place=target.place, block_rows=128
    )
