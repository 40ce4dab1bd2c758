"""Arrays that are costly to read (HDF5, Zarr, Dask) are read once, a chunk at a time, into the runtime's memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sparse_ad.runtime import Runtime

SLAB_BYTES = 2**24


class Unread:
    """The shape of float32 data that is yet to be made, for planning."""

    ndim, chunks, dtype = 2, None, np.dtype(np.float32)

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape


def is_lazy(data: Any) -> bool:
    return hasattr(data, "chunks")


def slabs(data: Any) -> list[tuple[slice, slice]]:
    """Rectangles of whole chunks, so that none is unpacked twice."""
    (n, width), chunks = data.shape, data.chunks or (1, data.shape[1])
    height, breadth = (max(size) if isinstance(size, tuple) else size for size in chunks)
    breadth = min(width, breadth * max(1, SLAB_BYTES // (height * breadth * data.dtype.itemsize)))
    height *= max(1, SLAB_BYTES // (height * breadth * data.dtype.itemsize))
    rows = [slice(top, min(top + height, n)) for top in range(0, n, height)]
    return [(part, slice(left, min(left + breadth, width))) for part in rows for left in range(0, width, breadth)]


def _able_to_hold_nan(array: np.ndarray, runtime: Runtime) -> np.ndarray:
    if array.dtype.kind == "f":
        return array
    floats = runtime.empty(array.shape, np.float64)
    floats[:] = array
    return floats


def staged(data: Any, name: str, runtime: Runtime) -> Any:
    if not is_lazy(data):
        return data
    with runtime.stage("reading", name):
        array, parts = runtime.empty(data.shape, data.dtype), slabs(data)
        blocks: Iterable[Any] = (data[part] for part in parts)
        if runtime.scheduler is not None and hasattr(data, "dask"):
            from sparse_ad.runtime.cluster import in_order

            blocks = in_order(runtime.scheduler, lambda client, block: client.compute(block), blocks)
        elif hasattr(data, "dask"):
            blocks = (block.compute() for block in blocks)  # a plain conversion would drop a mask
        try:
            for part, block in zip(parts, runtime.progress(blocks, name, len(parts)), strict=True):
                if np.ma.is_masked(block):  # as for a masked NumPy array, those values are missing
                    array, block = _able_to_hold_nan(array, runtime), block.astype(np.float64).filled(np.nan)
                array[part] = block
        except (OSError, RuntimeError) as error:
            raise ValueError(f"cannot read {name}: {error}") from error
        return array
