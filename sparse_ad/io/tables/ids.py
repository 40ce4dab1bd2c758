"""Tells a table's ids from its features. A row number or a clock as a feature would pass for a common variable."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparse_ad.errors import Message, use
from sparse_ad.io.tables.cells import as_number, as_numbers
from sparse_ad.io.view import listing

# A heading like these settles the matter. The other kinds may also be genes or measurements, so the values decide.
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?(id|barcodes?)|.*[ _.-]ids|index|idx|unnamed: \d+|__index_level_\d+__)|.*[a-z](ID|Id)"
)
_CLOCK_NAME = re.compile(r"(?i:(time|timestamp|date|datetime|frame|t)([ _.(\[].*)?)")
_COUNTED = "sample|cell|frame|row|key|name|subject|time|timestamp|ids|no|nr|#"
_COUNTER_NAME = re.compile(rf"(?i:({_COUNTED})([ _.]?(#|no|nr|num|number|index|idx))?)")
_LONG_COUNTER_NAME = re.compile(rf"(?i:({_COUNTED})[ _.(\[].*)")  # cell_label, but also cell_area
_SAVED_INDEX_NAME = re.compile(r"(?i)|index|unnamed.*|__index.*")
ENOUGH_ROWS = 8
_ROWS_TO_TELL_TEXT = 1000
_TICKS_PER_RESET = 20  # a clock may be set back, or restart with each trial, but seldom


def is_id_name(name: str) -> bool:
    """Whether a column with this heading is never a feature."""
    return bool(_ID_NAME.fullmatch(name))


def is_clock_name(name: str) -> bool:
    return bool(_CLOCK_NAME.fullmatch(name))


def may_be_id_name(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_ID_NAME, _CLOCK_NAME, _COUNTER_NAME, _LONG_COUNTER_NAME))


@dataclass
class Column:
    """A column that may hold ids: all its cells, or only the first."""

    position: int
    name: str
    cells: list[str]
    decimal: str
    lacks_heading: bool  # though other columns have one

    @cached_property
    def numbers(self) -> np.ndarray:
        return as_numbers(self.cells, self.decimal)

    @cached_property
    def is_text(self) -> bool:
        values = [as_number(cell, self.decimal) for cell in self.cells[:_ROWS_TO_TELL_TEXT]]
        return bool(values.count(None) > np.isfinite(np.array(values, float)).sum())

    @cached_property
    def is_unique(self) -> bool:
        return len(set(self.cells)) == len(self.cells)

    @property
    def is_whole(self) -> bool:
        return bool(np.isfinite(self.numbers).all() and (self.numbers % 1 == 0).all())

    @property
    def rises(self) -> bool:
        return bool((self.numbers[1:] > self.numbers[:-1]).all())

    @property
    def is_consecutive(self) -> bool:
        """In any order."""
        n = len(self.cells)
        return n >= ENOUGH_ROWS and self.is_whole and np.ptp(self.numbers) == n - 1 and self.is_unique

    @property
    def is_padding(self) -> bool:
        """What a closing separator makes."""
        return not (self.name or any(self.cells))

    @property
    def is_saved_index(self) -> bool:
        """The row numbers that pandas and R add to a table."""
        return bool(_SAVED_INDEX_NAME.fullmatch(self.name)) and not self.is_text and self.is_whole

    @property
    def is_surely_id(self) -> bool:
        return is_id_name(self.name) or (self.position == 0 and self.lacks_heading)

    def _tells_time(self, spare_resets: int = 0) -> bool:
        known = self.numbers[np.isfinite(self.numbers)]
        ticks, resets = np.count_nonzero(known[1:] > known[:-1]), np.count_nonzero(known[1:] < known[:-1])
        return bool(ticks > _TICKS_PER_RESET * (resets - spare_resets))

    def counts_rows(self, is_head: bool = False) -> bool:
        """Whether heading and values agree that it names or numbers the rows. For a head: whether they still may."""
        if is_clock_name(self.name) and (self.is_text or self._tells_time(spare_resets=3 * is_head)):
            return True
        if _COUNTER_NAME.fullmatch(self.name):
            return (self.is_text or self.is_whole or self.rises) and self.is_unique
        if _LONG_COUNTER_NAME.fullmatch(self.name):
            return self.rises or (self.is_whole and self.is_unique if is_head else self.is_consecutive)
        return False

    def may_be_id(self) -> bool:
        """From a head alone: False only if the whole column could not be ids either."""
        if self.is_surely_id or self.counts_rows(is_head=True):
            return True
        if self.position == 0:
            return self.is_text or (self.is_unique and (self.is_whole or self.rises))
        return self.is_text and self.is_unique


def rank_ids(columns: Iterable[Column]) -> list[Column]:
    """Those that are no features, with the best one to align by first."""
    columns = list(columns)
    found = [
        column
        for column in columns
        if column.is_surely_id
        or (column.position == 0 and (column.is_text or column.is_consecutive))
        or column.counts_rows()
    ]
    if all(column.is_saved_index for column in found):
        found += [column for column in columns if column.is_text and column.is_unique][:1]
    if len(found) < 2:
        return found
    return sorted(found, key=lambda column: (not column.is_unique, column.is_saved_index, not _is_named(column)))


def _is_named(column: Column) -> bool:
    return column.is_surely_id or not is_clock_name(column.name)


def ask_if_id(first: Column, others: np.ndarray) -> None:
    """Refuse to guess about the first column of a table that has no other ids, if it could well hold them."""
    if len(first.cells) < ENOUGH_ROWS or not first.is_unique:
        return
    # Distinct whole numbers are nothing special beside other columns of the same kind.
    alike = ((values % 1 == 0).all() and len(np.unique(values)) == len(values) for values in others.T[:8])
    if first.rises or (first.is_whole and not any(alike)):
        raise ValueError(
            Message(
                f"the first column ({first.cells[0]}, {first.cells[1]}, ...) could be ids or a feature",
                remedies=[use("id_column", "1"), use("id_column", "none")],
            )
        )


def find_column(names: list[str], wanted: str) -> int:
    """A column's position, from its heading in any letter case or its number counting from 1."""
    for candidates, name in (names, wanted), ([name.lower() for name in names], wanted.lower()):
        if candidates.count(name) == 1:
            return candidates.index(name)
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    choices = listing(names) if any(names) else f"no header, so give a number from 1 to {len(names)}"
    raise ValueError(f"there is no single column {wanted!r}; the table has {choices}")
