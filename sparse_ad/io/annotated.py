"""AnnData and MuData files. Only the elements that are asked for are read or written."""

import warnings
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.arrays import open_tree
from sparse_ad.io.location import Location, reading
from sparse_ad.io.view import LoadedView, listing, refuse_affinities

ANNOTATED_SUFFIXES = (".h5ad", ".h5mu")
_SLOTS = ("obsm", "layers", "obsp", "obs")


def is_annotated(location: Location) -> bool:
    """Whether this is AnnData or MuData, in HDF5 or Zarr."""
    if location.suffix != ".zarr":
        return location.suffix in ANNOTATED_SUFFIXES
    return str(open_tree(location).attrs.get("encoding-type")).lower() in ("anndata", "mudata")


def modalities(location: Location) -> list[str]:
    """The modalities of a MuData file; none for AnnData."""
    root = open_tree(location)
    return sorted(root["mod"].keys()) if "mod" in root else []


def _read_element(node: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # notices about early layouts, which are read correctly
        return require("anndata.io", "single-cell").read_elem(node)


def row_names(group: Any, axis: str = "obs") -> np.ndarray:
    """The names of the observations or the variables."""
    return np.asarray(_read_element(group[axis][group[axis].attrs["_index"]]), dtype=object)


def _elements(group: Any) -> list[str]:
    slots = [f"{slot}/{name}" for slot in _SLOTS if slot in group for name in sorted(group[slot].keys())]
    return ["X"] * ("X" in group) + [name for name in slots if not name.startswith("obs/_")]


def read_annotated(location: Location) -> LoadedView:
    """Read ``[MODALITY/][SLOT/]NAME``, by default ``X``."""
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
    slot, _, name = matches[0].partition("/")
    with reading(location.path, "AnnData or MuData"):
        data = _read_element(group["obs"])[name] if slot == "obs" else _read_element(group[matches[0]])
        columns = list(row_names(group, "var")) if slot in ("X", "layers") else None
        data = data.to_numpy() if hasattr(data, "to_numpy") else data
        if slot == "obsp":
            refuse_affinities(str(location))
        return LoadedView(str(location), data, row_names(group), columns=columns, is_graph=slot == "obsp")
