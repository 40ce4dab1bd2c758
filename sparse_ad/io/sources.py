"""Chooses the reader for a source, by its suffix."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sparse_ad.errors import Message, Parameter
from sparse_ad.io.annotated import OpenedAnnotated, is_annotated
from sparse_ad.io.arrays import ARRAY_SUFFIXES, OpenedArray, find_array
from sparse_ad.io.cell_ranger import OpenedCellRanger, is_cell_ranger
from sparse_ad.io.frames.opening import open_images
from sparse_ad.io.frames.source import ArrayFrames, FrameSource
from sparse_ad.io.location import Location
from sparse_ad.io.tables import TABLE_SUFFIXES, OpenedTable
from sparse_ad.io.view import MISSING, LoadedView, Opened, Outline, TableOptions

_BLANKS = {*MISSING, "<NA>"}


def _open_matrix(location: Location, options: TableOptions, as_labels: bool = False) -> Opened | None:
    """None for a video or images."""
    if not location.path.exists():
        return None
    if location.suffix in TABLE_SUFFIXES:
        return OpenedTable(location, options, as_labels)
    if options.transpose:
        raise ValueError(Message(Parameter("transpose", True), f" is for tables, and {location} is none"))
    if is_cell_ranger(location):
        return OpenedCellRanger(location, options.runtime)
    if is_annotated(location):
        return OpenedAnnotated(location, options.runtime)
    return OpenedArray(location, find_array(location), options.runtime) if location.suffix in ARRAY_SUFFIXES else None


def outline_source(source: str, options: TableOptions, as_labels: bool = False) -> Outline:
    """What a source will take, without reading its values."""
    opened = _open_matrix(Location.parse(source), options, as_labels)
    return opened.outline() if opened else Outline(None)


def _open(location: Location, options: TableOptions, as_labels: bool = False) -> LoadedView | FrameSource:
    path = location.path
    if opened := _open_matrix(location, options, as_labels):
        view = opened.read()
        return ArrayFrames(view.data, view.name) if len(view.data.shape) > 2 else view
    if (frames := open_images(location)) is not None:
        return frames
    raise ValueError(
        f"cannot tell how to read {path}: give a table ({' '.join(TABLE_SUFFIXES)}), an array "
        f"({' '.join(ARRAY_SUFFIXES)}), a video, a TIFF, or a folder or quoted pattern of images"
    )


def open_source(source: str | os.PathLike[str], options: TableOptions | None = None) -> LoadedView | FrameSource:
    """Read a table, or open a stream of frames without decoding it.

    Parameters
    ----------
    source : path
        ``PATH``, or ``PATH:NAME`` for an array or columns inside it.
    options : TableOptions, optional
    """
    view = _open(Location.parse(os.fspath(source)), options or TableOptions())
    if isinstance(view, FrameSource):
        return view
    if view.data.dtype.kind not in "buif" or not view.data.shape:
        raise ValueError(f"{view.name} holds {view.data.dtype} values of shape {view.data.shape}, not rows of numbers")
    return replace(view, data=view.data[:, None]) if view.data.ndim == 1 else view


def read_view(source: str | os.PathLike[str], options: TableOptions | None = None) -> LoadedView:
    """Read a table or a matrix, with its rows' ids if it has any. A .npy file is memory-mapped.

    Parameters
    ----------
    source : path
        ``PATH``, or ``PATH:NAME`` for an array or columns inside it.
    options : TableOptions, optional
    """
    view = open_source(source, options)
    if isinstance(view, FrameSource):
        raise ValueError(f"{view.name} holds frames: turn them into a table with FrameProjection")
    return replace(view, data=view.data[...]) if hasattr(view.data, "chunks") else view


def _read_column(source: str | os.PathLike[str], options: TableOptions) -> LoadedView:
    view = _open(Location.parse(os.fspath(source)), replace(options, transpose=None), as_labels=True)
    if isinstance(view, FrameSource) or hasattr(view.data, "nnz") or view.data.size not in view.data.shape:
        raise ValueError(f"{source} is not one column of labels: name one, as in samples.csv:subject")
    return replace(view, data=np.asarray(view.data).reshape(-1, 1))


def _is_blank(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "buif":
        return np.isnan(labels[:, 0])
    return np.fromiter((str(label) in _BLANKS for label in labels[:, 0]), bool, len(labels))


def read_labels(source: str | os.PathLike[str], options: TableOptions | None = None) -> LoadedView:
    """Read one label a sample, numbers or text, as a view of one column."""
    view = _read_column(source, options or TableOptions())
    if (is_blank := _is_blank(view.data)).any():
        raise ValueError(f"{source} has no label for sample {is_blank.argmax()}, counting from 0")
    return view


def read_values(source: str, options: TableOptions) -> LoadedView:
    """Like ``read_labels``, with blanks allowed: floats and NaN if all are numbers, or else text and ""."""
    view = _read_column(source, replace(options, allow_missing=True))
    if view.data.dtype.kind in "uif":
        return replace(view, data=view.data.astype(np.float64))
    is_blank, cells = _is_blank(view.data), view.data[:, 0]
    cells = np.char.decode(cells, "utf-8") if cells.dtype.kind == "S" else cells
    texts = ["" if blank else str(cell) for blank, cell in zip(is_blank, cells, strict=True)]
    # Other formats say themselves what is text, such as the clusters "0" and "1" of scanpy.
    if Location.parse(source).suffix in TABLE_SUFFIXES:
        with suppress(ValueError):
            return replace(view, data=np.array([float(text.replace("_", "?") or "nan") for text in texts])[:, None])
    return replace(view, data=np.array(texts, object)[:, None])
