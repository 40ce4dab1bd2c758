"""Nested dicts and lists of arrays, as one zip of .npy files and a JSON index. Nothing is pickled."""

import json
import math
import os
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

from sparse_ad.runtime import lazy_sparse as sparse
from sparse_ad.runtime.atomic import atomic_path

INDEX = "index.json"
# Among them are what zipfile raises for a flag that says "encrypted", and for an offset before the file's start.
DAMAGE = (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError, AttributeError, RuntimeError, OSError)
BLOCK_BYTES = 2**20


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[f"{name}.npy"] = value
        return {"$array": f"{name}.npy"}
    if sparse.issparse(value):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr, "shape": value.shape}
        return {"$csr": _encode(parts, name, arrays)}
    if isinstance(value, dict):
        return {key: _encode(item, f"{name}/{key}".lstrip("/"), arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item, f"{name}/{position}", arrays) for position, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def write_archive(path: str | os.PathLike[str], header: dict[str, Any], state: dict[str, Any]) -> None:
    """``header`` is stored as it is, and must be plain JSON."""
    arrays: dict[str, np.ndarray] = {}
    index = json.dumps(header | {"state": _encode(state, "", arrays)}, indent=1)
    with atomic_path(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(INDEX), index)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)


def read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    """The index, once it is clear that the members hold no more bytes than the file does."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members, which sparse_ad never writes")
    if sum(member.file_size for member in members) > archive.start_dir:
        raise ValueError("its members are larger than the file")
    return dict(json.loads(archive.read(INDEX)))


def read_array_header(member: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type of the open .npy file ``member``."""
    is_short = np.lib.format.read_magic(member) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0)(member)


def read_array(archive: zipfile.ZipFile, name: str, empty: Callable[..., np.ndarray]) -> np.ndarray:
    """The .npy file ``name``, a block at a time, into an array from ``empty``."""
    with archive.open(name) as member:
        shape, is_fortran, dtype = read_array_header(member)
        if dtype.hasobject or math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} is not a whole array of numbers")
        array = empty(shape[::-1] if is_fortran else shape, dtype)
        raw = array.reshape(-1).view(np.uint8)
        for start in range(0, len(raw), BLOCK_BYTES):
            raw[start : start + BLOCK_BYTES] = np.frombuffer(member.read(BLOCK_BYTES), np.uint8)
        return array.T if is_fortran else array


def _stand_in(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        shape, _, dtype = read_array_header(member)
    return np.broadcast_to(np.zeros((), dtype), shape)


def read_state(archive: zipfile.ZipFile, value: Any, empty: Callable[..., np.ndarray] | None = np.empty) -> Any:
    """Decode the header's "state", into arrays from ``empty``. The zip's checksums catch damage.

    Without ``empty`` no values are read: each array is zeros that take no memory, and a sparse one its three parts.
    """
    if isinstance(value, list):
        return [read_state(archive, item, empty) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return read_array(archive, value["$array"], empty) if empty else _stand_in(archive, value["$array"])
    if "$csr" in value and empty:
        parts = read_state(archive, value["$csr"], empty)
        matrix = sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), tuple(parts["shape"]))
        matrix.check_format(full_check=True)
        return matrix
    return {key: read_state(archive, item, empty) for key, item in value.items()}
