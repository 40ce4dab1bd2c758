"""Arrays in .npy, .npz, .mat, HDF5 and Zarr files. Nothing is ever unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparse_ad.errors import require
from sparse_ad.inputs.staging import Unread, is_lazy, staging_bytes, unread_sparse
from sparse_ad.io.blocks import BLOCK_BYTES, StoredSparse, transposed
from sparse_ad.io.location import Location, reading
from sparse_ad.io.view import TEXT_BYTES, LoadedView, Outline, listing
from sparse_ad.runtime import Runtime
from sparse_ad.runtime import lazy_sparse as sparse
from sparse_ad.runtime.archive import read_array, read_array_header

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".h5ad", ".h5mu")
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".zarr", *HDF5_SUFFIXES)
_TEXTS_AT_ONCE = 2**15
_DEEPEST = 8  # groups that are searched for arrays; links can form a circle


def open_tree(location: Location) -> Any:
    """The root of an HDF5 file or a Zarr store, read-only."""
    if location.suffix == ".zarr":
        with reading(location.path, "Zarr"):
            return require("zarr", "containers").open(str(location.path), mode="r")
    with reading(location.path, "HDF5"):
        return require("h5py", "single-cell" if location.suffix in (".h5ad", ".h5mu") else "containers").File(
            location.path, "r"
        )


def read_texts(node: Any, stop: int | None = None) -> np.ndarray:
    """An array of strings in HDF5 or Zarr, as Python's."""
    texts = np.empty(min(node.shape[0], stop or node.shape[0]), object)
    for top in range(0, len(texts), _TEXTS_AT_ONCE):
        part = slice(top, min(top + _TEXTS_AT_ONCE, len(texts)))
        texts[part] = [text.decode() if isinstance(text, bytes) else str(text) for text in node[part].tolist()]
    return texts


def texts_bytes(node: Any) -> float:
    """The memory that ``read_texts`` will take."""
    return node.shape[0] * (TEXT_BYTES + max(map(len, read_texts(node, 100)), default=0))


class StoredArray(NamedTuple):
    """An array that has been found in its file."""

    outline: Any  # has its shape and type
    load: Callable[[Runtime], Any]
    reading: float = BLOCK_BYTES  # what ``load`` holds besides the runtime's arrays

    @classmethod
    def as_it_lies(cls, array: Any) -> "StoredArray":
        return cls(array, lambda _: array, staging_bytes(array) if array.ndim == 2 and array.size else 0)

    @classmethod
    def of_sparse(cls, matrix: StoredSparse) -> "StoredArray":
        return cls(matrix.outline(), matrix.load, BLOCK_BYTES + 60 * max(matrix.shape))


def find_array(location: Location) -> StoredArray:
    """The named array, or the file's only one."""
    if location.suffix == ".npy":
        with reading(location.path, "a NumPy array"):
            array = np.lib.format.open_memmap(location.path, mode="r")
        return _only(location, StoredArray.as_it_lies(array))
    if location.suffix == ".npz":
        return _find_in_npz(location)
    if location.suffix == ".mat":
        return _find_in_mat(location)
    root = open_tree(location)
    if hasattr(root, "shape"):
        return _only(location, StoredArray.as_it_lies(root))
    name = location.inner.strip("/")
    if not (name and hasattr(root.get(name), "shape")):
        name = _choose(location, list(_array_names(root)))
    return StoredArray.as_it_lies(root[name])


def open_array(location: Location, runtime: Runtime | None = None) -> Any:
    """The named array, or the file's only one. It stays on disk where the format allows."""
    stored = find_array(location)
    with reading(location.path, "an array"):
        return stored.load(runtime or Runtime())


def _only(location: Location, array: StoredArray) -> StoredArray:
    if location.inner:
        raise ValueError(f"{location.path} holds one array, which has no name: leave out ':{location.inner}'")
    return array


def _array_names(group: Any, prefix: str = "") -> Iterator[str]:
    for name in sorted(group.keys()):
        node = group.get(name)  # None for a link to nothing
        if hasattr(node, "shape"):
            yield prefix + name
        elif hasattr(node, "keys") and prefix.count("/") < _DEEPEST:
            yield from _array_names(node, f"{prefix}{name}/")


def _choose(location: Location, names: list[str]) -> str:
    if location.inner in names:
        return location.inner
    if not names:
        raise ValueError(f"{location.path} holds no arrays")
    if location.inner:
        raise ValueError(f"{location.path} has no array {location.inner!r}; it has {listing(names)}")
    if len(names) > 1:
        raise ValueError(f"{location.path} holds {listing(names)}: name one, as in {location.path}:{names[0]}")
    return names[0]


def _npz_member(path: Path, name: str) -> StoredArray:
    def load(runtime: Runtime) -> np.ndarray:
        with zipfile.ZipFile(path) as archive:
            return read_array(archive, f"{name}.npy", partial(runtime.empty, written_once=True))

    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
        shape, _, dtype = read_array_header(member)
    if dtype.hasobject:
        raise ValueError(f"{name} holds Python objects, which are never unpickled")
    return StoredArray(Unread(shape, dtype), load)


def _find_in_npz(location: Location) -> StoredArray:
    with reading(location.path, "a NumPy archive"), zipfile.ZipFile(location.path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    if {"format", "shape", "data"} <= set(names):
        with reading(location.path, "a SciPy sparse matrix"):
            matrix = _sparse_npz(location.path)
        return _only(location, matrix)
    name = _choose(location, names)
    with reading(location.path, "a NumPy archive"):
        return _npz_member(location.path, name)


def _sparse_npz(path: Path) -> StoredArray:
    kind, shape = (_npz_member(path, name).load(Runtime()).tolist() for name in ("format", "shape"))
    values = _npz_member(path, "data").outline
    outline = unread_sparse(tuple(shape), math.prod(values.shape), values.dtype)
    if kind not in (b"csr", b"csc"):
        return _read_whole(outline, lambda: sparse.load_npz(path))

    def load(runtime: Runtime) -> Any:
        data, indices, starts = (_npz_member(path, name).load(runtime) for name in ("data", "indices", "indptr"))
        return StoredSparse(data, indices, starts, outline.shape, kind == b"csr").load(runtime)

    return StoredArray(outline, load, BLOCK_BYTES + 60 * max(shape))


def _read_whole(outline: Any, read: Callable[[], Any]) -> StoredArray:
    """For a format whose library reads no parts. The plan counts it, and it then moves to the runtime's memory."""

    def load(runtime: Runtime) -> Any:
        if not sparse.issparse(array := read()):
            return transposed(array.T, runtime) if array.dtype.kind in "buif" else array
        array = array.tocsr()
        return StoredSparse(array.data, array.indices, array.indptr, array.shape, True).load(runtime)

    size = 40 * outline.nnz if sparse.issparse(outline) else 2 * math.prod(outline.shape) * outline.dtype.itemsize
    return StoredArray(outline, load, size + BLOCK_BYTES)


def _find_in_mat(location: Location) -> StoredArray:
    from scipy.io import loadmat, matlab, whosmat

    with reading(location.path, "a MATLAB file"):
        is_hdf5 = matlab.matfile_version(location.path)[0] == 2
        variables = {} if is_hdf5 else {name: rest for name, *rest in whosmat(location.path)}
    if is_hdf5:
        root = open_tree(location)
        name = _choose(location, [name for name in root if not name.startswith("#")])
        return _find_in_mat73(root[name], location.path)
    shape, kind = variables[name := _choose(location, list(variables))]
    if kind == "sparse":  # the number of values is not told, but packing leaves each at least a byte or so
        outline = unread_sparse(shape, min(math.prod(shape), location.path.stat().st_size), np.float64)
    else:
        outline = Unread(shape, kind if kind == "single" or "int" in kind else np.float64)
    return _read_whole(outline, lambda: loadmat(location.path, variable_names=[name], spmatrix=False)[name])


def _find_in_mat73(node: Any, path: Path) -> StoredArray:
    """Version 7.3 is HDF5, with the axes in MATLAB's reversed order."""
    if hasattr(node, "shape"):
        return StoredArray(Unread(node.shape[::-1], node.dtype), partial(transposed, node))
    if "MATLAB_sparse" not in node.attrs:
        raise ValueError(f"{node.name.lstrip('/')} in {path} is a structure, not a matrix")
    with reading(path, "a MATLAB file"):
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        return StoredArray.of_sparse(StoredSparse(node["data"], node["ir"], node["jc"], shape, is_by_row=False))


class OpenedArray:
    """A matrix with no ids."""

    def __init__(self, location: Location, stored: StoredArray, runtime: Runtime) -> None:
        self.location, self.stored, self.runtime = location, stored, runtime

    def outline(self) -> Outline:
        data = self.stored.outline
        if len(data.shape) < 2:
            data = Unread((math.prod(data.shape), 1), data.dtype)
        is_numeric = data.dtype.kind in "buif" and 0 not in data.shape
        return Outline(data if is_numeric and len(data.shape) == 2 else None, 0, self.stored.reading)

    def read(self) -> LoadedView:
        with reading(self.location.path, "an array"):
            array = self.stored.load(self.runtime)
            return LoadedView(str(self.location), array[...] if is_lazy(array) and array.ndim < 2 else array)
