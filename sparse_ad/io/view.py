"""A view as read from a file, and the settings for reading tables."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from sparse_ad.runtime import Runtime

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null", "None")
TEXT_BYTES = 80  # that Python takes for a string in an array, besides its characters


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
    left_out : tuple of str
        The table's columns that are neither its features nor its ids, unless the features were named.
    """

    name: str
    data: Any
    ids: np.ndarray | None = None
    id_name: str = "id"
    columns: list[str] | None = None
    empty_rows: tuple[int, ...] = ()
    is_graph: bool = False
    left_out: tuple[str, ...] = ()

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
    transpose : bool, optional
        Whether the samples are the table's columns, as where each row is a gene.
    features : tuple of str
        In a table that has all these columns, they are the features, whatever they look like.
    label_columns : tuple of str
        Columns that are not features, though one may hold the ids. One with no heading goes by its number.
    runtime : Runtime
        The threads and the memory to read with.
    """

    header: bool | None = None
    id_column: str | None = None
    decimal: str | None = None
    drop_columns: tuple[str, ...] = ()
    allow_missing: bool = False
    transpose: bool | None = None
    features: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    runtime: Runtime = field(default_factory=Runtime, compare=False, repr=False)


class Outline(NamedTuple):
    """What a source will take, known before it is read."""

    data: Any  # stands for its matrix in a plan; None for frames
    names: float = 0  # bytes of its ids and headings
    reading: float = 0  # bytes that are held only while it is read


class Opened(Protocol):
    """A table or a matrix that has been found in its file, but not yet read."""

    def outline(self) -> Outline: ...
    def read(self) -> LoadedView: ...


def listing(names: Any, most: int = 8) -> str:
    """Names for a one-line message."""
    names = list(names)
    return ", ".join(repr(str(name)) for name in names[:most]) + ", ..." * (len(names) > most)


def refuse_affinities(name: str) -> None:
    """scanpy keeps both kinds of graph side by side, and only their names tell them apart."""
    if name.lower().endswith("connectivities"):
        raise ValueError(f"{name} holds affinities, which are large for near samples: give the matching distances")
