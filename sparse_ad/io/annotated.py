"""AnnData and MuData files. Only the elements that are asked for are read, and matrices a block at a time."""

from functools import partial
from typing import Any

import numpy as np

from sparse_ad.inputs.staging import Unread, staged, staging_bytes
from sparse_ad.io.arrays import StoredArray, open_tree, read_texts, texts_bytes
from sparse_ad.io.blocks import StoredSparse
from sparse_ad.io.cell_ranger import feature_types, is_cell_ranger
from sparse_ad.io.location import Location, reading
from sparse_ad.io.view import TEXT_BYTES, LoadedView, Outline, listing, refuse_affinities
from sparse_ad.runtime import Runtime

ANNOTATED_SUFFIXES = (".h5ad", ".h5mu")
_SLOTS = ("obsm", "layers", "obsp", "obs")


def is_annotated(location: Location) -> bool:
    """Whether this is AnnData or MuData, in HDF5 or Zarr, or Cell Ranger's matrix, which is much like them."""
    if location.suffix != ".zarr":
        return location.suffix in ANNOTATED_SUFFIXES or is_cell_ranger(location)
    return str(open_tree(location).attrs.get("encoding-type")).lower() in ("anndata", "mudata")


def modalities(location: Location) -> list[str]:
    """The modalities of a MuData file, or the feature types of Cell Ranger's; none for AnnData."""
    if is_cell_ranger(location):
        return feature_types(location)
    root = open_tree(location)
    return sorted(root["mod"].keys()) if "mod" in root else []


def _read_column(frame: Any, name: str) -> np.ndarray:
    """A column of a stored data frame: plain, categorical or nullable. A blank is NaN, or empty text."""
    node = frame[name]
    if hasattr(node, "shape") and "categories" not in node.attrs:
        return node[...] if node.dtype.kind in "buif" else read_texts(node)
    if hasattr(node, "shape"):  # before version 0.8 of AnnData
        codes, categories = node[...], _read_column(frame["__categories"], name)
    elif "codes" in node:
        codes, categories = node["codes"][...], _read_column(node, "categories")
    else:
        categories, is_blank = _read_column(node, "values"), node["mask"][...]
        codes = np.where(is_blank, -1, np.arange(len(categories)))
    if (codes >= 0).all():
        return categories[codes]
    return np.append(categories, np.nan if categories.dtype.kind in "uif" else np.array([""], object))[codes]


def _index(group: Any, axis: str) -> Any:
    node = group[axis][group[axis].attrs["_index"]]
    return node if hasattr(node, "shape") else node["values" if "values" in node else "codes"]


def row_names(group: Any, axis: str = "obs") -> np.ndarray:
    """The names of the observations or the variables."""
    return np.asarray(_read_column(group[axis], group[axis].attrs["_index"]), dtype=object)


def names_bytes(group: Any, axis: str = "obs") -> float:
    """The memory that ``row_names`` will take."""
    return texts_bytes(_index(group, axis))


def _elements(group: Any) -> list[str]:
    slots = [f"{slot}/{name}" for slot in _SLOTS if hasattr(group.get(slot), "keys") for name in sorted(group[slot])]
    return ["X"] * ("X" in group) + [name for name in slots if not name.startswith("obs/_")]


def _frame_as_matrix(frame: Any, names: list[str], n: int, runtime: Runtime) -> np.ndarray:
    matrix = runtime.empty((n, len(names)), np.float64, written_once=True)
    for at, name in enumerate(names):
        if (column := _read_column(frame, name)).dtype.kind not in "buif":
            raise ValueError(f"the column {name!r} holds text")
        matrix[:, at] = column
    return matrix


class OpenedAnnotated:
    """``[MODALITY/][SLOT/]NAME``, by default ``X``."""

    def __init__(self, location: Location, runtime: Runtime) -> None:
        group, inner = open_tree(location), location.inner.strip("/").removeprefix("mod/")
        known = modalities(location)
        modality, _, rest = inner.partition("/")
        if modality in known:
            group, inner, known = group["mod"][modality], rest, []
        elements = _elements(group)
        matches = [name for name in elements if (inner or "X") in (name, name.partition("/")[2])]
        if len(matches) != 1:
            choices = matches or known + elements
            problem = "is ambiguous" if matches else "names nothing to read"
            raise ValueError(f"{location} {problem}: after the colon, give one of {listing(choices, 12)}")
        self.location, self.runtime, self._group = location, runtime, group
        self._slot, self._columns = matches[0].partition("/")[0], list[str]()
        if self._slot == "obsp":
            refuse_affinities(str(location))
        with reading(location.path, "AnnData or MuData"):
            self._stored = self._find(matches[0])

    def _find(self, element: str) -> StoredArray:
        node, n = self._group[element], _index(self._group, "obs").shape[0]
        if self._slot == "obs":
            column = partial(_read_column, self._group["obs"], element.removeprefix("obs/"))
            return StoredArray(Unread((n, 1)), lambda _: column(), 2 * TEXT_BYTES * n)
        if hasattr(node, "shape") and node.ndim == 2:
            load = partial(staged, node, str(self.location))
            return StoredArray(
                Unread(node.shape, node.dtype), lambda runtime: load(runtime.quiet()), staging_bytes(node)
            )
        if hasattr(node, "shape"):
            return StoredArray(Unread((n, 1)), lambda _: node[...], node.size * node.dtype.itemsize)
        if "indptr" in node:
            kind = str(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format")))
            height, width = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
            arrays = node["data"], node["indices"], node["indptr"]
            return StoredArray.of_sparse(StoredSparse(*arrays, (height, width), "csr" in kind))
        self._columns = [str(name) for name in node.attrs["column-order"]]
        outline = Unread((n, len(self._columns)), np.float64)
        return StoredArray(outline, partial(_frame_as_matrix, node, self._columns, n), 32 * n)

    @property
    def _has_variables(self) -> bool:
        return self._slot in ("X", "layers")

    def outline(self) -> Outline:
        with reading(self.location.path, "AnnData or MuData"):
            names = names_bytes(self._group) + (names_bytes(self._group, "var") if self._has_variables else 0)
        return Outline(self._stored.outline, names, self._stored.reading)

    def read(self) -> LoadedView:
        with reading(self.location.path, "AnnData or MuData"):
            data, ids = self._stored.load(self.runtime), row_names(self._group)
            if data.shape[0] != len(ids):
                raise ValueError(f"it has {len(ids)} observations, but {data.shape[0]} rows")
            columns = list(row_names(self._group, "var")) if self._has_variables else self._columns or None
        return LoadedView(str(self.location), data, ids, columns=columns, is_graph=self._slot == "obsp")
