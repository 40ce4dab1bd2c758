"""Writes embeddings, and refuses a bad output path before any work is done."""

import csv
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.align import INDEX_BYTES, index_by_id, take_rows
from sparse_ad.io.annotated import ANNOTATED_SUFFIXES, names_bytes, row_names
from sparse_ad.io.arrays import open_tree
from sparse_ad.io.frames.images import IMAGE_SUFFIXES
from sparse_ad.io.location import Location, reading, suffix_of
from sparse_ad.io.tables.cells import escape_formula
from sparse_ad.io.view import TEXT_BYTES, LoadedView, listing
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.atomic import atomic_path

_NEEDS = {
    ".npy": None,
    ".csv": None,
    ".tsv": None,
    ".parquet": ("pyarrow.parquet", "tables"),
    ".h5ad": ("anndata", "single-cell"),
    ".h5mu": ("anndata", "single-cell"),
}
_TEXT_VALUES, _PARQUET_VALUES = 2**15, 2**19  # in a block
_PARQUET_BYTES = 32 * 2**20  # Arrow's buffers


def _is_same_file(path: Path, other: Path) -> bool:
    return path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other))


def _is_part_of(path: Path, source: Path) -> bool:
    """Whether ``path`` is in a Zarr store, or is or would become a frame of a folder or pattern."""
    if source.is_dir() and suffix_of(source) == ".zarr":
        return path.resolve().is_relative_to(source.resolve())
    if path.suffix.lower() not in IMAGE_SUFFIXES or source.is_file():
        return False
    if source.is_dir() and _is_same_file(path.parent, source):
        return True
    frames = source.iterdir() if source.is_dir() else map(Path, glob.iglob(str(source), recursive=True))
    return path.exists() and any(_is_same_file(path, frame) for frame in frames)


def check_output(path: Path, inputs: Sequence[Path] = (), suffixes: Collection[str] = ()) -> None:
    """Raise unless ``path`` can be written, ends in one of ``suffixes``, and would destroy none of ``inputs``."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    for source in inputs:
        if _is_same_file(path, source):
            raise ValueError(f"cannot write {path}: this command also uses that file")
        if _is_part_of(path, source):
            raise ValueError(f"cannot write {path}: it is part of the input {source}")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        reason = error.strerror if path.parent.is_dir() else f"there is no folder {path.parent}"
        raise ValueError(f"cannot write {path}: {reason}") from error


def _has_positions(view: LoadedView) -> bool:
    """Whether its ids are the numbers that pairing gave its frames or rows."""
    return view.ids is not None and view.id_name in ("frame", "row") and view.ids.dtype != object


class Destination:
    """Where an embedding will go. Making one checks that it can be written there."""

    def __init__(self, path: str | os.PathLike[str], key: str = "ad", inputs: Sequence[Path] = ()) -> None:
        self.path, self.key, self.inputs = Path(path), key, inputs
        self.suffix = self.path.suffix.lower()
        is_annotated = self.suffix in ANNOTATED_SUFFIXES  # such an input is added to, and loses nothing
        check_output(self.path, () if is_annotated else inputs, _NEEDS)
        if not re.fullmatch(r"\w[\w.-]*", key):
            raise ValueError(f"the key {key!r} must be made of letters, digits and underscores")
        if needs := _NEEDS[self.suffix]:
            require(*needs)
        if self.suffix == ".parquet":
            require("pyarrow", "tables").array([])  # this imports pandas, which a plan must find in memory already
        candidates = [self.path, *inputs] if is_annotated else []
        self.container = next((p for p in candidates if p.suffix.lower() == self.suffix and p.exists()), None)
        if self.suffix == ".h5mu" and self.container is None:
            raise ValueError(f"cannot write {path}: no input is a MuData file to add to; write .h5ad instead")

    def check_rows(self, view: LoadedView) -> np.ndarray | None:
        """For each observation of the AnnData or MuData that is added to, its row in ``view``, or -1."""
        if self.container is None:
            return None
        with open_tree(Location(self.container)) as root, reading(self.container, "AnnData or MuData"):
            names, heading = row_names(root), root["obs"].attrs["_index"]
        if _has_positions(view):  # they can be matched only with those of an earlier output
            view = replace(view, ids=np.asarray(view.ids, str).astype(object) if heading == view.id_name else None)
        if view.ids is None or np.array_equal(names, view.ids):
            if len(names) != len(view):
                raise ValueError(f"cannot add {len(view)} rows without ids to the {len(names)} of {self.container}")
            return np.arange(len(names))
        row_of = index_by_id(view)
        order = np.fromiter((row_of.get(name, -1) for name in names), int, len(names))
        if len(unknown := view.ids[np.setdiff1d(np.arange(len(view)), order)]):
            raise ValueError(f"cannot add to {self.container}: it lacks {len(unknown)} ids ({listing(unknown, 3)})")
        return order

    def writing_bytes(self, n: int) -> float:
        """What checking and writing ``n`` rows holds, besides the runtime's arrays."""
        if self.container is not None:
            with open_tree(Location(self.container)) as root, reading(self.container, "AnnData or MuData"):
                return 2 * names_bytes(root) + INDEX_BYTES * n
        return {".h5ad": 3 * TEXT_BYTES * n, ".parquet": _PARQUET_BYTES}.get(self.suffix, 200 * _TEXT_VALUES)

    def write(self, view: LoadedView, runtime: Runtime | None = None) -> None:
        with atomic_path(self.path) as scratch:
            if self.suffix == ".npy":
                with scratch.open("wb") as file:  # given a name, NumPy would add .npy to .NPY
                    np.save(file, view.data)
            elif self.container is not None:
                self._add_to_copy(self.container, scratch, view, runtime)
            elif self.suffix == ".h5ad":
                names = np.array(list(map(str, range(len(view)) if view.ids is None else view.ids)), object)
                obs, obsm = require("pandas", "tables").DataFrame(index=names), {f"X_{self.key}": view.data}
                obs.index.name = view.id_name if _has_positions(view) else None
                require("anndata", "single-cell").AnnData(obs=obs, obsm=obsm).write_h5ad(scratch)
            elif self.suffix == ".parquet":
                self._write_parquet(scratch, view)
            else:
                self._write_text(scratch, view)

    def _add_to_copy(self, container: Path, scratch: Path, view: LoadedView, runtime: Runtime | None) -> None:
        order = self.check_rows(view)
        assert order is not None
        placed = take_rows(LoadedView(view.name, view.data), order, runtime).data
        shutil.copyfile(container, scratch)
        with require("h5py", "single-cell").File(scratch, "r+") as root:
            require("anndata.io", "single-cell").write_elem(root.require_group("obsm"), f"X_{self.key}", placed)

    def _headings(self, view: LoadedView) -> list[str]:
        return [view.id_name] * (view.ids is not None) + [f"{self.key}_{at + 1}" for at in range(view.data.shape[1])]

    def _write_text(self, scratch: Path, view: LoadedView) -> None:
        with scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="\t" if self.suffix == ".tsv" else ",", lineterminator=os.linesep)
            writer.writerow(map(escape_formula, self._headings(view)))
            for part in _parts(view, _TEXT_VALUES):
                block = np.asarray(view.data[part])
                cells = (block.astype(object) if block.dtype == np.float64 else block.astype(str).astype(object)).T
                cells[np.isnan(block.T)] = ""
                ids = [] if view.ids is None else [[escape_formula(str(name)) for name in view.ids[part]]]
                writer.writerows(zip(*ids, *cells.tolist(), strict=True))

    def _write_parquet(self, scratch: Path, view: LoadedView) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        def table(part: slice) -> Any:
            columns = [pa.array(column, from_pandas=True) for column in view.data[part].T]
            if view.ids is not None:
                ids = np.asarray(view.ids[part])
                columns.insert(0, pa.array(ids) if ids.dtype.kind in "iu" else pa.array(map(str, ids), pa.string()))
            return pa.table(columns, self._headings(view))

        with parquet.ParquetWriter(scratch, table(slice(0)).schema, use_dictionary=False) as writer:
            for part in _parts(view, _PARQUET_VALUES):
                writer.write_table(table(part))
        pa.default_memory_pool().release_unused()


def _parts(view: LoadedView, n_values: int) -> list[slice]:
    step = max(1, n_values // (view.data.shape[1] + 1))
    return [slice(top, top + step) for top in range(0, len(view), step)]


def write_embedding(
    path: str | os.PathLike[str], embedding: np.ndarray, ids: np.ndarray | None = None, key: str = "ad"
) -> None:
    """Write an embedding whole or not at all, in the format that its suffix names.

    Parameters
    ----------
    path : path
        Ends in .npy, .csv, .tsv, .parquet, .h5ad or .h5mu. An existing .h5ad or .h5mu file is added to.
    embedding : array of shape (n, n_components)
    ids : array of shape (n,), optional
        The rows' names, which every format but .npy keeps.
    key : str
        Columns are named ``ad_1``, ``ad_2`` and so on, and the entry in AnnData or MuData ``obsm["X_ad"]``.
    """
    Destination(path, key).write(LoadedView("the embedding", np.asarray(embedding), ids))
