"""Nested dicts and lists of arrays, as one zip of .npy files and a JSON index. Nothing is pickled."""

import json
import os
import zipfile
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.atomic import atomic_path

INDEX = "index.json"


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
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    return dict(json.loads(archive.read(INDEX)))


def read_state(archive: zipfile.ZipFile, value: Any) -> Any:
    """Decode the header's "state", or a part of it. The zip's checksums catch damage."""
    if isinstance(value, list):
        return [read_state(archive, item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        with archive.open(value["$array"]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    if "$csr" in value:
        parts = read_state(archive, value["$csr"])
        matrix = sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), tuple(parts["shape"]))
        matrix.check_format(full_check=True)
        return matrix
    return {key: read_state(archive, item) for key, item in value.items()}
