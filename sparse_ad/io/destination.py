"""Writes embeddings, and refuses a bad output path before any work is done."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.align import index_by_id, take_rows
from sparse_ad.io.annotated import ANNOTATED_SUFFIXES, row_names
from sparse_ad.io.arrays import open_tree
from sparse_ad.io.frames.images import IMAGE_SUFFIXES
from sparse_ad.io.ids import escape_formula
from sparse_ad.io.location import Location, reading, suffix_of
from sparse_ad.io.view import LoadedView, listing
from sparse_ad.runtime.atomic import atomic_path

_NEEDS = {
    ".npy": None,
    ".csv": ("pandas", "tables"),
    ".tsv": ("pandas", "tables"),
    ".parquet": ("pyarrow", "tables"),
    ".h5ad": ("anndata", "single-cell"),
    ".h5mu": ("anndata", "single-cell"),
}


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
        candidates = [self.path, *inputs] if is_annotated else []
        self.container = next((p for p in candidates if p.suffix.lower() == self.suffix and p.exists()), None)
        if self.suffix == ".h5mu" and self.container is None:
            raise ValueError(f"cannot write {path}: no input is a MuData file to add to; write .h5ad instead")

    def check_rows(self, view: LoadedView) -> list[int] | None:
        """For each observation of the AnnData or MuData that is added to, its row in ``view``, or -1."""
        if self.container is None:
            return None
        with open_tree(Location(self.container)) as root, reading(self.container, "AnnData or MuData"):
            names = row_names(root)
        if view.ids is None or np.array_equal(names, view.ids):
            if len(names) != len(view):
                raise ValueError(f"cannot add {len(view)} rows without ids to the {len(names)} of {self.container}")
            return list(range(len(names)))
        row_of = index_by_id(view)
        if unknown := sorted(row_of.keys() - set(names)):
            raise ValueError(f"cannot add to {self.container}: it lacks {len(unknown)} ids ({listing(unknown, 3)})")
        return [row_of.get(name, -1) for name in names]

    def write(self, view: LoadedView) -> None:
        with atomic_path(self.path) as scratch:
            if self.suffix == ".npy":
                with scratch.open("wb") as file:  # given a name, NumPy would add .npy to .NPY
                    np.save(file, view.data)
            elif self.container is not None:
                self._add_to_copy(self.container, scratch, view)
            elif self.suffix == ".h5ad":
                names = np.asarray(range(len(view)) if view.ids is None else view.ids).astype(str).astype(object)
                obs, obsm = require("pandas", "tables").DataFrame(index=names), {f"X_{self.key}": view.data}
                require("anndata", "single-cell").AnnData(obs=obs, obsm=obsm).write_h5ad(scratch)
            else:
                self._write_table(scratch, view)

    def _add_to_copy(self, container: Path, scratch: Path, view: LoadedView) -> None:
        placed = take_rows(LoadedView(view.name, view.data), self.check_rows(view) or []).data
        shutil.copyfile(container, scratch)
        with require("h5py", "single-cell").File(scratch, "r+") as root:
            require("anndata.io", "single-cell").write_elem(root.require_group("obsm"), f"X_{self.key}", placed)

    def _write_table(self, scratch: Path, view: LoadedView) -> None:
        columns = [f"{self.key}_{index + 1}" for index in range(view.data.shape[1])]
        table = require("pandas", "tables").DataFrame(view.data, columns=columns)
        as_text = str if self.suffix == ".parquet" else lambda name: escape_formula(str(name))
        if view.ids is not None:
            table.insert(0, as_text(view.id_name), [as_text(name) for name in view.ids])
        if self.suffix == ".parquet":
            table.to_parquet(scratch, index=False)
        else:
            table.to_csv(scratch, sep="\t" if self.suffix == ".tsv" else ",", index=False)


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
