"""The feature-barcode matrix that Cell Ranger writes in HDF5. Each type of feature is a view."""

from typing import Any

import numpy as np

from sparse_ad.io.arrays import StoredArray, open_tree, read_texts, texts_bytes
from sparse_ad.io.blocks import StoredSparse
from sparse_ad.io.location import Location, reading
from sparse_ad.io.view import LoadedView, Outline, listing
from sparse_ad.runtime import Runtime

_MEMBERS = {"barcodes", "data", "indices", "indptr", "shape"}


def _matrices(root: Any) -> dict[str, Any]:
    """Since version 3 there is one, "matrix". Before that there was one for each genome."""
    groups = {name: root.get(name) for name in root}
    return {name: group for name, group in groups.items() if hasattr(group, "keys") and set(group) >= _MEMBERS}


def is_cell_ranger(location: Location) -> bool:
    if location.suffix != ".h5" or not location.path.is_file():
        return False
    with open_tree(location) as root:
        return bool(_matrices(root))


def _types(name: str, group: Any) -> np.ndarray:
    if "features" in group:
        return read_texts(group["features/feature_type"])
    return np.full(group["shape"][0], name, object)


def feature_types(location: Location) -> list[str]:
    """Such as "Gene Expression" and "Antibody Capture", in the file's order."""
    with open_tree(location) as root, reading(location.path, "Cell Ranger's matrix"):
        return list(dict.fromkeys(kind for matrix in _matrices(root).items() for kind in _types(*matrix)))


class OpenedCellRanger:
    """The counts of the type that is named after the colon, by its first letters in any case."""

    def __init__(self, location: Location, runtime: Runtime) -> None:
        known, wanted = feature_types(location), location.inner.lower()
        matches = [kind for kind in known if kind.lower() == wanted]
        matches = matches or [kind for kind in known if kind.lower().startswith(wanted)]
        if len(matches) != 1:
            raise ValueError(f"{location.path} is Cell Ranger's matrix: after the colon, give one of {listing(known)}")
        self.location, self.runtime = location, runtime
        with reading(location.path, "Cell Ranger's matrix"):
            for name, group in _matrices(open_tree(location)).items():
                if len(columns := np.flatnonzero(_types(name, group) == matches[0])):
                    self._group, self._columns = group, columns
            group = self._group
            width, n = map(int, group["shape"])  # stored by column, with a column for each barcode
            self._matrix = StoredSparse(group["data"], group["indices"], group["indptr"], (n, width), is_by_row=True)
            self._names = group["features/name" if "features" in group else "gene_names"]

    def outline(self) -> Outline:
        names = texts_bytes(self._group["barcodes"]) + texts_bytes(self._names)
        return Outline(self._matrix.outline(len(self._columns)), names, StoredArray.of_sparse(self._matrix).reading)

    def read(self) -> LoadedView:
        with reading(self.location.path, "Cell Ranger's matrix"):
            data, ids = self._matrix.load(self.runtime, self._columns), read_texts(self._group["barcodes"])
            return LoadedView(str(self.location), data, ids, "barcode", list(read_texts(self._names)[self._columns]))
