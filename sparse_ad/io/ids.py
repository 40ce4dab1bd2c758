"""Tells a table's ids from its features. A row number used as a feature would pass for a common variable."""

import re
from typing import TYPE_CHECKING

import numpy as np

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


def escape_formula(text: str) -> str:
    """Keep a spreadsheet from running an id or a heading as a formula. Reading the table back undoes it."""
    is_risky = re.match(_FORMULA, text) and not re.fullmatch(r"[-+][\d.]+", text)
    return f"'{text}" if is_risky else text


def as_ids(column: "pd.Series", escaped: bool = False) -> np.ndarray:
    """Text that is the same whichever format held the ids."""
    text = column.astype(object).where(column.notna(), "").astype(str).str.strip()
    if text.str.fullmatch(r"-?\d+\.0+|-?\d\.\d+e\+\d\d").all() and (text.astype(float) % 1 == 0).all():
        text = text.astype(float).astype("int64").astype(str)  # whole numbers that went through floats
    return (text.str.replace(rf"^'(?={_FORMULA})", "", regex=True) if escaped else text).to_numpy(object)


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
    if 0 not in named and len(names) > 1 and _first_is_id(table, numbers, names, has_other=bool(named)):
        named.insert(0, 0)

    def rank(index: int) -> tuple[bool, bool]:
        """Unique ids come first, and among them a real name before a saved row number."""
        return not table[index].is_unique, bool(re.fullmatch(r"(?i)|index|unnamed.*|__index.*", names[index]))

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


def _first_is_id(table: "pd.DataFrame", numbers: "pd.DataFrame", names: list[str], has_other: bool) -> bool:
    values = numbers[0].to_numpy(float)
    is_text = np.isnan(values) & (table[0].notna() & ~table[0].isin(MISSING)).to_numpy()
    if is_text.sum() > np.isfinite(values).sum() or (not names[0] and any(names)):
        return True
    if not (np.isfinite(values).all() and numbers[0].is_unique):
        return False
    is_whole, rises = (values % 1 == 0).all(), (np.diff(values) > 0).all()
    if _COUNTER_NAME.fullmatch(names[0]) and (is_whole or rises):
        return True
    if len(values) < _ENOUGH_ROWS:
        return False
    if is_whole and np.ptp(values) == len(values) - 1:
        return True
    # Distinct whole numbers are nothing special beside other columns of the same kind.
    is_alone = is_whole and not any((numbers[i] % 1 == 0).all() and numbers[i].is_unique for i in numbers.columns[1:9])
    if not has_other and (is_alone or rises):
        raise ValueError(
            f"the first column ({table[0].iloc[0]}, {table[0].iloc[1]}, ...) could be ids or a feature: "
            "pass --id-column 1 or --id-column none"
        )
    return False
