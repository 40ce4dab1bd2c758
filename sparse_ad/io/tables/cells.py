"""What the readers of text and of Parquet have in common: cells as text or as numbers."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sparse_ad.io.view import MISSING
from sparse_ad.runtime import Runtime

FLAGS = {"true": 1.0, "false": 0.0}
_FORMULA = re.compile(r"'*[-=+@\t\r]")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0+|-?\d\.\d+e\+\d\d")
_SWAPPED_MARKS = str.maketrans(",.", ".,")


class Cells(NamedTuple):
    """Some columns of a table, without its empty rows."""

    numbers: np.ndarray  # NaN where a cell is empty
    texts: dict[int, list[str]]
    empty_rows: tuple[int, ...] = ()  # for each that was left out, the number of rows before it


class NoNumber(Exception):
    """A cell that should hold a number holds other text."""

    def __init__(self, place: str, column: int, text: str) -> None:
        self.place, self.column, self.text = place, column, text


class TableFile(Protocol):
    names: list[str]  # empty where there is no heading
    decimal: str

    def head(self, column: int) -> list[str]:
        """The column's first cells."""

    def starts_with_number(self, column: int) -> bool: ...

    def count_rows(self) -> int:
        """The number of rows, or a little more."""

    def number_type(self, columns: list[int]) -> np.dtype: ...

    def reading_bytes(self, n_threads: int) -> float:
        """What ``read`` holds besides its result."""

    def read(self, numbers: list[int], texts: list[int], runtime: Runtime) -> Cells: ...

    def place(self, row: int) -> str:
        """Where the user finds a row, which counts from 0 and includes empty rows."""


def as_number(cell: str, decimal: str) -> float | None:
    """NaN for an empty cell, and None for text."""
    text = (cell.translate(_SWAPPED_MARKS) if decimal == "," else cell).strip().replace("−", "-")
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return math.nan if text in MISSING else FLAGS.get(text.lower())


def as_numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """NaN for whatever is no number."""
    return np.array([as_number(cell, decimal) for cell in cells], float)


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from running an id or a heading as a formula. Reading the table back undoes it."""
    is_risky = _FORMULA.match(text) and not re.fullmatch(r"[-+][\d.]+", text)
    return f"'{text}" if is_risky else text


def as_ids(cells: list[str], escaped: bool = False) -> np.ndarray:
    """Text that is the same whichever format held the ids."""
    if all(_WHOLE_FLOAT.fullmatch(text) and float(text).is_integer() for text in cells):
        cells = [str(int(float(text))) for text in cells]  # whole numbers that went through floats
    if escaped:
        cells = [text[1:] if text[:1] == "'" and _FORMULA.match(text) else text for text in cells]
    return np.array(cells, object)
