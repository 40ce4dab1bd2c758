"""A view as read from a file, and the settings for reading tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "None")


@dataclass
class LoadedView:
    """One row a sample.

    Attributes
    ----------
    name : str
        The source, as the user named it.
    data : array, memory map or SciPy sparse matrix
    ids : array of str, optional
        The rows' names.
    id_name : str
        The heading of the ids.
    columns : list of str, optional
        The features' names.
    empty_rows : tuple of int
        Rows before which the file had a row of empty cells, which was left out.
    is_graph : bool
        Whether the columns are samples too, as in a matrix of distances.
    """

    name: str
    data: Any
    ids: np.ndarray | None = None
    id_name: str = "id"
    columns: list[str] | None = None
    empty_rows: tuple[int, ...] = ()
    is_graph: bool = False

    def __len__(self) -> int:
        return self.data.shape[0]


@dataclass(frozen=True)
class TableOptions:
    """Answers to what a table may leave ambiguous.

    Parameters
    ----------
    header : bool, optional
        Whether the first row holds the columns' names.
    id_column : str, optional
        The id column's name or its number, counting from 1; or ``"none"``.
    decimal : {".", ","}, optional
    drop_columns : tuple of str
        Columns that are not features, in whichever tables have them.
    allow_missing : bool
        Keep a row of empty cells, as a sample that lacks this view.
    """

    header: bool | None = None
    id_column: str | None = None
    decimal: str | None = None
    drop_columns: tuple[str, ...] = ()
    allow_missing: bool = False


def listing(names: Any, most: int = 8) -> str:
    """Names for a one-line message."""
    names = list(names)
    return ", ".join(repr(str(name)) for name in names[:most]) + ", ..." * (len(names) > most)


def refuse_affinities(name: str) -> None:
    """scanpy keeps both kinds of graph side by side, and only their names tell them apart."""
    if name.lower().endswith("connectivities"):
        raise ValueError(f"{name} holds affinities, which are large for near samples: give the matching distances")
