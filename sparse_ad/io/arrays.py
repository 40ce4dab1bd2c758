"""Arrays in .npy, .npz, .mat, HDF5 and Zarr files. Nothing is ever unpickled."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.location import Location, reading
from sparse_ad.io.view import listing

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".h5ad", ".h5mu")
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".zarr", *HDF5_SUFFIXES)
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


def open_array(location: Location) -> Any:
    """The named array, or the file's only one. It stays on disk where the format allows."""
    if location.suffix == ".npy":
        with reading(location.path, "a NumPy array"):
            return _only(location, np.lib.format.open_memmap(location.path, mode="r"))
    if location.suffix == ".npz":
        return _read_npz(location)
    if location.suffix == ".mat":
        return _read_mat(location)
    root = open_tree(location)
    if hasattr(root, "shape"):
        return _only(location, root)
    name = location.inner.strip("/")
    if name and hasattr(root.get(name), "shape"):
        return root[name]
    return root[_choose(location, list(_array_names(root)))]


def _only(location: Location, array: Any) -> Any:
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


def _read_npz(location: Location) -> Any:
    with reading(location.path, "a NumPy archive"):
        file: Any = location.path.open("rb")  # the types of NumPy 2.0 wrongly ask for a text file
        archive = np.lib.npyio.NpzFile(file, own_fid=True, allow_pickle=False)
    with archive:
        if {"format", "shape", "data"} <= set(archive.files):
            from scipy.sparse import load_npz

            with reading(location.path, "a SciPy sparse matrix"):
                return _only(location, load_npz(location.path))
        name = _choose(location, archive.files)
        with reading(location.path, "a NumPy archive"):
            return archive[name]


def _read_mat(location: Location) -> Any:
    from scipy.io import loadmat, matlab, whosmat

    with reading(location.path, "a MATLAB file"):
        is_hdf5 = matlab.matfile_version(location.path)[0] == 2
        names = [] if is_hdf5 else [name for name, *_ in whosmat(location.path)]
    if is_hdf5:
        with open_tree(location) as root:
            name = _choose(location, [name for name in root if not name.startswith("#")])
            return _read_mat73(root[name], location.path)
    name = _choose(location, names)
    with reading(location.path, "a MATLAB file"):
        return loadmat(location.path, variable_names=[name], spmatrix=False)[name]


def _read_mat73(node: Any, path: Path) -> Any:
    """Version 7.3 is HDF5, with the axes in MATLAB's reversed order."""
    if hasattr(node, "shape"):
        return node[()].T
    if "MATLAB_sparse" not in node.attrs:
        raise ValueError(f"{node.name.lstrip('/')} in {path} is a structure, not a matrix")
    from scipy.sparse import csc_array

    shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
    return csc_array((node["data"][()], node["ir"][()].astype("i8"), node["jc"][()].astype("i8")), shape=shape)
