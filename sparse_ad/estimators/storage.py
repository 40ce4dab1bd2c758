"""Saving and loading fitted models. docs/model-format.md describes the file."""

import os
import zipfile
from typing import Any

import numpy as np

import sparse_ad
from sparse_ad.estimators.base import Savable
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.archive import DAMAGE, read_header, read_state, write_archive

FORMAT, VERSION = "sparse_ad model", 1


def _plain(value: Any) -> Any:
    if isinstance(value, slice):
        return {"slice": _plain([value.start, value.stop, value.step])}
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # the seed that was drawn from it is in the state
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def _revived(value: Any) -> Any:
    if isinstance(value, dict):
        return slice(*value["slice"])
    return [_revived(item) for item in value] if isinstance(value, list) else value


def save(model: Savable, path: str | os.PathLike[str]) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": sparse_ad.__version__,
        "estimator": model._saved_as,
        "params": {name: _plain(value) for name, value in model.get_params().items() if name not in Runtime.PARAMETERS},
        "metadata": getattr(model, "metadata_", {}),
    }
    write_archive(path, header, model._state())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. No code in the file is ever run.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is no model, or comes from a newer release.
    """
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            raise ValueError(f"{path} is truncated, or is not a sparse_ad model") from error
        try:
            header = read_header(archive) if "index.json" in archive.namelist() else {}
            if header.get("format") == FORMAT and header["version"] <= VERSION:
                return _build(archive, header)
        except DAMAGE as error:
            raise ValueError(f"{path} is a damaged model file: {error}") from error
    if header.get("format") != FORMAT:
        raise ValueError(f"{path} is not a sparse_ad model")
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer sparse_ad, and this release reads up to "
        f"version {VERSION}: upgrade sparse_ad"
    )


def _build(archive: zipfile.ZipFile, header: dict[str, Any]) -> Savable:
    kind = getattr(sparse_ad, header["estimator"]) if header["estimator"] in sparse_ad.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Savable)):
        raise ValueError(f"it names an unknown estimator, {header['estimator']!r}")
    model = kind(**{name: _revived(value) for name, value in header["params"].items()})
    model._restore(read_state(archive, header["state"]))
    model.metadata_ = header["metadata"]
    return model
