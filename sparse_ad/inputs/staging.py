"""Arrays that are costly to read (HDF5, Zarr, Dask) are read once, a chunk at a time, into the runtime's memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sparse_ad.runtime import Runtime
from sparse_ad.runtime import lazy_sparse as sparse

SLAB_BYTES = 2**22


class Unread:
    """The shape of data that is yet to be read or made, for planning."""

    ndim, chunks = 2, None

    def __init__(self, shape: tuple[int, ...], dtype: Any = np.float32) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)


def unread_sparse(shape: tuple[int, ...], n_values: int, dtype: Any) -> Any:
    """For planning: a sparse matrix that has this many values, but takes no memory for them."""
    kind = index_type(n_values)
    starts: np.ndarray = np.zeros(shape[0] + 1, kind)
    starts[-1] = n_values
    values, columns = (np.broadcast_to(np.zeros((), each), n_values) for each in (dtype, kind))
    return sparse.csr_array((values, columns, starts), shape)


def unread_bytes(data: Any) -> int:
    """What a view will take once it is read; 0 if it has been."""
    if sparse.issparse(data):
        return data.data.nbytes + data.indices.nbytes if data.data.strides == (0,) else 0
    return data.shape[0] * data.shape[1] * data.dtype.itemsize if is_lazy(data) else 0


def index_type(n_values: int) -> type:
    return np.int32 if n_values < 2**31 else np.int64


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


def staging_bytes(data: Any) -> int:
    """What ``staged`` holds besides its result: a slab, packed and unpacked, and for Dask those on their way."""
    if not is_lazy(data) or isinstance(data, Unread):
        return 0
    rows, columns = slabs(data)[0]
    return (8 if hasattr(data, "dask") else 4) * rows.stop * columns.stop * data.dtype.itemsize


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
        array, parts = runtime.empty(data.shape, data.dtype, written_once=True), slabs(data)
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
