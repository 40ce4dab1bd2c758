"""Chooses the reader for a source, by its suffix."""

import os
from dataclasses import replace

import numpy as np

from sparse_ad.io.annotated import is_annotated, read_annotated
from sparse_ad.io.arrays import ARRAY_SUFFIXES, open_array
from sparse_ad.io.frames.opening import open_images
from sparse_ad.io.frames.source import ArrayFrames, FrameSource
from sparse_ad.io.location import Location, reading
from sparse_ad.io.tables import TABLE_SUFFIXES, read_table
from sparse_ad.io.view import MISSING, LoadedView, TableOptions


def _open(location: Location, options: TableOptions, as_labels: bool = False) -> LoadedView | FrameSource:
    path, is_pattern = location.path, not location.path.exists()
    suffix = "" if is_pattern else location.suffix
    if suffix in TABLE_SUFFIXES:
        return read_table(location, options, as_labels)
    if not is_pattern and is_annotated(location):
        return read_annotated(location)
    if suffix in ARRAY_SUFFIXES:
        array = open_array(location)
        if len(array.shape) > 2:
            return ArrayFrames(array, str(location))
        stays_on_disk = isinstance(array, np.ndarray) or hasattr(array, "nnz") or (array.ndim == 2 and not as_labels)
        with reading(path, "an array"):
            return LoadedView(str(location), array if stays_on_disk else array[...])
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


def read_labels(source: str | os.PathLike[str], options: TableOptions | None = None) -> LoadedView:
    """Read one label a sample, numbers or text, as a view of one column."""
    view = _open(Location.parse(os.fspath(source)), options or TableOptions(), as_labels=True)
    if isinstance(view, FrameSource) or hasattr(view.data, "nnz") or view.data.size not in view.data.shape:
        raise ValueError(f"{source} is not one column of labels: name one, as in samples.csv:subject")
    labels = view.data.reshape(-1, 1)
    if (is_blank := np.isin(labels.astype(str), (*MISSING, "<NA>"))).any():
        raise ValueError(f"{source} has no label for sample {is_blank.argmax()}, counting from 0")
    return replace(view, data=labels)
