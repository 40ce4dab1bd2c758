"""A table beside a stream may name the frames in its ids, and list them in any order."""

from collections.abc import Iterable

import numpy as np

from sparse_ad.io import LoadedView
from sparse_ad.io.frames import FrameStream
from sparse_ad.io.frames.images import IMAGE_SUFFIXES, ImageFiles


def _stem(path: str) -> str:
    """Either slash may part the folders."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def frame_order(table: LoadedView, streams: Iterable[FrameStream]) -> np.ndarray | None:
    """The table's rows in the order of the frames, if its ids are a stream's file names or are headed as frames."""
    if table.ids is None or table.is_graph:
        return None
    if all(map(str.isdecimal, table.ids)):
        numbers = table.ids.astype(np.float64)
        is_whole_run = np.ptp(numbers) == len(numbers) - 1  # a counter that starts again is in order as it stands
        return _order(numbers) if is_whole_run and table.id_name.lower().startswith("frame") else None
    for source in (stream.source for stream in streams):
        if isinstance(source, ImageFiles):
            index_of = {_stem(path): index for index, path in enumerate(source.paths)}
            indices = np.fromiter((index_of.get(_stem(name), -1) for name in table.ids), int, len(table))
            if indices.min() >= 0:
                return _order(indices)
    return None


def _order(numbers: np.ndarray) -> np.ndarray | None:
    distinct, order = np.unique(numbers, return_index=True)
    return order if len(distinct) == len(numbers) else None
