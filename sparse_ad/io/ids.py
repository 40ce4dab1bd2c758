"""Tells a table's ids from its features. A row number used as a feature would pass for a common variable."""

import re
from typing import TYPE_CHECKING

import numpy as np

from sparse_ad.errors import Message, use
from sparse_ad.io.view import MISSING, listing

if TYPE_CHECKING:
    import pandas as pd

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|barcode)s?|index|idx|unnamed: \d+|__index_level_\d+__)|.*[a-z](ID|Id)")
_COUNTER_NAME = re.compile(r"(?i:(sample|cell|frame|row|key|name|subject|time|timestamp|date|no|nr|#|t)([ _.(\[].*)?)")
_FORMULA = r"'*[-=+@\t\r]"
_ENOUGH_ROWS = 8


def is_id_name(name: str) -> bool:
    """Whether a column with this heading is never a feature."""
    return bool(_ID_NAME.fullmatch(name))


def may_be_id(name: str) -> bool:
    """Whether a column with this heading is an id, or could be, depending on its values."""
    return is_id_name(name) or bool(_COUNTER_NAME.fullmatch(name))


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from running an id or a heading as a formula. Reading the table back undoes it."""
    is_risky = re.match(_FORMULA, text) and not re.fullmatch(r"[-+][\d.]+", text)
    return f"'{text}" if is_risky else text


def as_ids(column: "pd.Series", escaped: bool = False) -> np.ndarray:
    """Text that is the same whichever format held the ids."""
    ids = [str(cell).strip() for cell in column.astype(object).where(column.notna(), "")]
    if all(re.fullmatch(r"-?\d+\.0+|-?\d\.\d+e\+\d\d", text) and float(text).is_integer() for text in ids):
        ids = [str(int(float(text))) for text in ids]  # whole numbers that went through floats
    if escaped:
        ids = [text[1:] if text.startswith("'") and re.match(_FORMULA, text) else text for text in ids]
    return np.array(ids, object)


def find_id_columns(table: "pd.DataFrame", numbers: "pd.DataFrame", names: list[str], choice: str | None) -> list[int]:
    """Positions of the columns that are ids, the one to align by first.

    ``numbers`` is ``table`` with NaN for whatever is not a number.
    """
    if choice is not None and choice.lower() == "none":
        return []
    named = [index for index, name in enumerate(names) if is_id_name(name)]
    if choice is not None:
        chosen = find_column(names, choice)
        return [chosen, *(index for index in named if index != chosen)]
    if len(names) > 1:
        named += [
            i
            for i, name in enumerate(names)
            if i not in named and _COUNTER_NAME.fullmatch(name) and _counts_rows(numbers[i])
        ]
        if not named and not _is_text(table[0], numbers[0]):
            texts = (i for i, dtype in enumerate(table.dtypes) if dtype.kind == "O" and _is_text(table[i], numbers[i]))
            named += [i for i in texts if table[i].is_unique][:1]
        if 0 not in named and _first_is_id(table, numbers, names, has_other=bool(named)):
            named.insert(0, 0)

    def rank(index: int) -> tuple[bool, bool]:
        """Unique ids come first, and among them a real name before a row number that pandas saved."""
        is_saved = bool(re.fullmatch(r"(?i)|index|unnamed.*|__index.*", names[index])) and numbers[index].notna().all()
        return not table[index].is_unique, is_saved

    return sorted(named, key=rank)


def find_column(names: list[str], wanted: str) -> int:
    """A column's position, from its heading in any letter case or its number counting from 1."""
    for candidates, name in (names, wanted), ([name.lower() for name in names], wanted.lower()):
        if candidates.count(name) == 1:
            return candidates.index(name)
    if wanted.isdigit() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    choices = listing(names) if any(names) else f"no header, so give a number from 1 to {len(names)}"
    raise ValueError(f"there is no single column {wanted!r}; the table has {choices}")


def _is_text(cells: "pd.Series", numbers: "pd.Series") -> bool:
    return (numbers.isna() & cells.notna() & ~cells.isin(MISSING)).sum() > numbers.notna().sum()


def _counts_rows(numbers: "pd.Series") -> bool:
    """Whether a column with a heading like "frame" or "time" does number the rows."""
    return numbers.is_unique and (numbers.is_monotonic_increasing or bool((numbers % 1 == 0).all()))


def _first_is_id(table: "pd.DataFrame", numbers: "pd.DataFrame", names: list[str], has_other: bool) -> bool:
    if _is_text(table[0], numbers[0]) or (not names[0] and any(names)):
        return True
    values = numbers[0].to_numpy(float)
    if not (np.isfinite(values).all() and numbers[0].is_unique):
        return False
    is_whole, rises = (values % 1 == 0).all(), (np.diff(values) > 0).all()
    if len(values) < _ENOUGH_ROWS:
        return False
    if is_whole and np.ptp(values) == len(values) - 1:
        return True
    # Distinct whole numbers are nothing special beside other columns of the same kind.
    is_alone = is_whole and not any((numbers[i] % 1 == 0).all() and numbers[i].is_unique for i in numbers.columns[1:9])
    if not has_other and (is_alone or rises):
        raise ValueError(
            Message(
                f"the first column ({table[0].iloc[0]}, {table[0].iloc[1]}, ...) could be ids or a feature",
                remedies=[use("id_column", "1"), use("id_column", "none")],
            )
        )
    return False
