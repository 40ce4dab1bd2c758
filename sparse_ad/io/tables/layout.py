"""Works out from its first lines how a text table is laid out, and refuses to guess where that is ambiguous."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

from sparse_ad.errors import Message, use
from sparse_ad.io.tables.ids import is_id_name
from sparse_ad.io.view import MISSING, TableOptions

_SEPARATORS = ("\t", ";", "|", ",", " ")
_NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|inf)|true|false", re.IGNORECASE)
_POSE_HEADINGS = ("scorer", "individuals", "bodyparts", "coords")  # each starts a row of DeepLabCut's header
_Row = list[str]


@dataclass(frozen=True)
class Layout:
    separator: str  # a space stands for any run of white space
    decimal: str
    first_data_line: int  # counting from 0
    names: list[str]  # empty where there is no heading
    head: list[_Row]  # the first rows of data


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_text(cell: str) -> bool:
    return cell not in MISSING and not _is_number(cell)


def split_lines(lines: Iterable[str], separator: str) -> Any:
    """A ``csv.reader`` of the lines."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split(lines: list[str], separator: str) -> dict[int, _Row]:
    """The rows that hold anything, by the line on which they start."""
    reader = split_lines(lines, separator)
    rows, start = {}, 0
    for cells in reader:
        if any(cell.strip() for cell in cells):
            rows[start] = [cell.strip() for cell in cells]
        start = reader.line_num
    return rows


def _usual_width(rows: dict[int, _Row]) -> int:
    """Counted from the end, so that the data outvotes a title and a header."""
    return Counter(len(row) for row in list(rows.values())[::-1][:20]).most_common(1)[0][0]


def _find_separator(lines: list[str], splits_at_spaces: bool) -> tuple[str, dict[int, _Row]]:
    for separator in _SEPARATORS if splits_at_spaces else _SEPARATORS[:-1]:
        # Where a line has none of them, it is one cell, which may be too long for the csv module.
        cut = [line if separator in line or separator == " " else line[:1000] for line in lines]
        if (rows := _split(cut, separator)) and _usual_width(rows) > 1:
            return separator, rows
    return "\t", _split(lines, "\t")  # a single column


def find_layout(lines: list[str], name: str, options: TableOptions, splits_at_spaces: bool) -> Layout:
    """The layout of a table that starts with ``lines``."""
    separator, rows = _find_separator(lines, splits_at_spaces)
    if not rows:
        raise ValueError(f"{name} is empty")
    width = _usual_width(rows)
    numbers = list(rows)
    while len(numbers) > 1 and _is_title(rows[numbers[0]], rows[numbers[1]], width):
        numbers.pop(0)
    first, *body = (rows[number] for number in numbers)
    where = f"{name}, line {numbers[0] + 1}"
    has_header = _is_header(first, body, where) if options.header is None else options.header
    if has_header and not body:
        raise ValueError(f"{name} has a header but no rows")
    names, n_header_rows = _names(first, body, width, where) if has_header else [""] * width, int(has_header)
    if has_header and (levels := _pose_levels(first, body)):
        names, n_header_rows = ["", *map("_".join, zip(*levels, strict=True))], 1 + len(levels)
    head = [row + [""] * (width - len(row)) for row in [first, *body][n_header_rows:]]
    if has_header and _continues_header(head):
        line = numbers[n_header_rows] + 1
        raise ValueError(f"{name}, line {line} looks like a second row of headings: keep one, with a name a column")
    decimal = options.decimal or _decimal_mark(head, separator, name)
    return Layout(separator, decimal, numbers[n_header_rows], names, head)


def _pose_levels(first: _Row, body: list[_Row]) -> list[_Row]:
    """Under DeepLabCut's first row, those that name each column's animal, body part and coordinate."""
    below = body[:-1] if first[0] == _POSE_HEADINGS[0] else []
    return [row[1:] for row in takewhile(lambda row: row[0] in _POSE_HEADINGS and len(row) == len(first), below)]


def _continues_header(head: list[_Row]) -> bool:
    """Whether the first row has only text above columns of numbers."""
    above_numbers = [cell for cell, last in zip(head[0][1:], head[-1][1:], strict=False) if _is_number(last)]
    return sum(map(_is_text, above_numbers)) > 1 and not any(map(_is_number, above_numbers))


def _is_title(row: _Row, following: _Row, width: int) -> bool:
    """Text above the table: too short for a header, or one cell that a spreadsheet has padded."""
    if not any(map(_is_text, row)):
        return False
    is_numeric = any(map(_is_number, following[1:]))
    if len(row) < width - 1 or (row[0].startswith(("#", "sep=")) and len(row) != width):
        return not (len(row) > 1 and all(map(_is_number, row[1:])))  # else a sample with cells missing
    if any(row[1:]) or width == 1:
        return len(row) != width and not is_numeric
    # Padded, it could also be a named sample whose values are all missing.
    return not (is_numeric and _is_text(following[0]) and len(row) == width)


def _is_header(first: _Row, body: list[_Row], where: str) -> bool:
    if not body:
        return not any(map(_is_number, first))
    columns = list(zip(*(row for row in body if len(row) >= len(first)), strict=False))
    numeric = [cell for cell, below in zip(first, columns, strict=False) if any(map(_is_number, below))]
    n_text, n_numbers = sum(map(_is_text, numeric)), sum(map(_is_number, numeric))
    if n_text > n_numbers or is_id_name(first[0]):
        return True
    if not numeric:  # labels, which recur, as a heading does not
        return not any(cell and cell in below for cell, below in zip(first, columns, strict=False))
    cells = [cell for cell in numeric if _is_number(cell)]
    # pandas numbers unnamed columns from 0.
    counts_up = len(cells) > 1 and cells in ([str(i + start) for i in range(len(cells))] for start in (0, 1))
    fractions = (re.search(r"\d[.,]\d", cell) for row in body for cell in row[1:])
    if counts_up and (len(cells) > 4 or not first[0] or any(fractions)):
        return True
    # Wavelengths or times as names: they rise where the samples do not.
    only_it_rises = len(cells) >= 8 and _rises(first) and not any(map(_rises, body))
    has_empty_corner = not first[0] and all(row[0] for row in body) and all(first[1:])
    if n_text or counts_up or only_it_rises or has_empty_corner:
        raise ValueError(
            Message(f"{where} could be a header or a sample", remedies=[use("header", True), use("header", False)])
        )
    return False


def _rises(row: _Row) -> bool:
    try:
        return all(a < b for a, b in pairwise(float(cell.replace(",", ".")) for cell in row[1:] if cell))
    except ValueError:
        return False


def _names(header: _Row, body: list[_Row], width: int, where: str) -> list[str]:
    if header[0] == "#" and len(header) > width:
        header = header[1:]
    header = [header[0].removeprefix("# "), *header[1:]]  # as numpy.savetxt writes it
    if len(header) == width - 1:
        # Either each row ends in a separator, or the ids have no heading, as R writes them.
        return ["", *header] if any(row[-1] for row in body) else [*header, ""]
    if len(header) < width or any(header[width:]):
        raise ValueError(f"{where} has {len(header)} names, but the rows below have {width} cells")
    return header[:width]


def _decimal_mark(rows: list[_Row], separator: str, name: str) -> str:
    cells = [cell for row in rows for cell in row]
    with_comma, with_point = ([cell for cell in cells if mark in cell and _is_number(cell)] for mark in ",.")
    mark, marked = (",", with_comma) if len(with_comma) > len(with_point) else (".", with_point)
    could_be_thousands = marked and all(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked)
    if could_be_thousands and (mark == "," or separator == ";"):
        raise ValueError(
            Message(
                f"in {name}, {marked[0]!r} could be a fraction or thousands",
                remedies=[use("decimal", mark, "if it is a fraction"), ["save the numbers without separators"]],
            )
        )
    return mark
