"""Tables in text files. Arrow parses blocks of whole lines, several at once."""

import csv
import gzip
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.location import reading, suffix_of
from sparse_ad.io.tables.cells import FLAGS, Cells, NoNumber, as_number
from sparse_ad.io.tables.layout import Layout, find_layout, split_lines
from sparse_ad.io.view import MISSING, TableOptions
from sparse_ad.runtime import Runtime

_HEAD_LINES, _HEAD_CHARACTERS = 30, 2**16  # the layout is read from this many lines or characters, whichever is more
_FEWEST_HEAD_LINES, _MOST_HEAD_CHARACTERS = 6, 2**20  # unless the lines are very long
_BLOCK_BYTES, _BLOCK_LINES, _MOST_BLOCK_BYTES = 2**20, 128, 2**24  # Arrow spends time on each column of each block
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:")
_MOST_THREADS = 8
_NOT_UTF_8 = "cannot be read as UTF-8: save it in that encoding, which Excel calls CSV UTF-8"
_BYTES_PER_COLUMN = 2000  # of Arrow's objects


class _Block(NamedTuple):
    numbers: np.ndarray
    texts: list[list[str]]
    empty_rows: list[int]  # among all its rows; the other fields lack them


class _BadRow(Exception):
    """A fault in a block, which does not know where in the file it lies."""

    def __init__(self, row: int, text: str, column: int | None = None) -> None:
        self.row, self.text, self.column = row, text, column


def _head_lines(file: IO[str]) -> list[str]:
    lines, size = list[str](), 0
    for line in file:
        lines.append(line)
        size += len(line)
        needed = _FEWEST_HEAD_LINES if size > _MOST_HEAD_CHARACTERS else _HEAD_LINES
        if size > _HEAD_CHARACTERS and len(lines) >= needed:
            break
    return lines


def _end_of_rows(text: bytes) -> int:
    """The position after the last line break that is outside quotes, or failing that after the last of all."""
    mark = b"\n" if b"\n" in text else b"\r"
    end = last = text.rfind(mark, 0, len(text) - (mark == b"\r")) + 1
    quotes = text.count(b'"', 0, end) if b'"' in text else 0
    while end and quotes % 2:
        start = text.rfind(mark, 0, end - 1) + 1
        quotes, end = quotes - text.count(b'"', start, end), start
    return end or last


class TextTable:
    def __init__(self, path: Path, options: TableOptions, is_list: bool = False) -> None:
        """A file that ``is_list`` may be one column of labels or dates, which have spaces in them."""
        require("pyarrow.csv", "tables")
        self.path = path
        with reading(path, "a table"), io.TextIOWrapper(self._open(), "utf-8", newline="") as file:
            try:
                lines = _head_lines(file)
            except UnicodeDecodeError:
                raise ValueError(f"it {_NOT_UTF_8}") from None
        try:
            text = [line.removeprefix("\ufeff") for line in lines]
            keeps_spaces = is_list and (suffix_of(path) != ".txt" or any(map(_DATE_AND_TIME.match, text[:2])))
            self._layout = layout = find_layout(text, str(path), options, not keeps_spaces)
        except csv.Error as error:
            raise ValueError(f"cannot read {path} as a table: {error}") from error
        self.names, self.decimal = layout.names, layout.decimal
        self._start = len("".join(lines[: layout.first_data_line]).encode())
        self._line_bytes = max(1, sum(map(len, lines[layout.first_data_line :])) // len(layout.head))
        self._block_bytes = min(max(_BLOCK_BYTES, _BLOCK_LINES * self._line_bytes), _MOST_BLOCK_BYTES)

    def _open(self) -> Any:
        return gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")

    def _blocks(self) -> Iterator[bytes]:
        with reading(self.path, "a table"), self._open() as file:
            file.seek(self._start)
            rest = b""
            while more := file.read(self._block_bytes):
                end = _end_of_rows(text := rest + more)
                rest = text[end:]
                if end:
                    yield text[:end]
            if rest:
                yield rest

    def head(self, column: int) -> list[str]:
        return [row[column] for row in self._layout.head]

    def starts_with_number(self, column: int) -> bool:
        value = as_number(self._layout.head[0][column], self.decimal)
        return value is not None and math.isfinite(value)

    def count_rows(self) -> int:
        def count(text: bytes) -> int:
            return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r") or 1

        return sum(map(count, self._blocks()))

    def number_type(self, columns: list[int]) -> np.dtype:
        return np.dtype(np.float64)

    def reading_bytes(self, n_threads: int) -> float:
        numbers = 8 * len(self.names) * (self._block_bytes / self._line_bytes + 1)
        return min(n_threads, _MOST_THREADS) * (
            6 * self._block_bytes + 5 * numbers + _BYTES_PER_COLUMN * len(self.names)
        )

    def place(self, row: int) -> str:
        return f"line {self._layout.first_data_line + row + 1}"

    def read(self, numbers: list[int], texts: list[int], runtime: Runtime) -> Cells:
        parse, values = _Parser(self._layout, numbers, texts), runtime.growing((len(numbers),), np.float64)
        columns, empty_rows = {column: list[str]() for column in texts}, list[int]()
        try:
            for block in runtime.ahead(parse, self._blocks(), min(runtime.n_threads, _MOST_THREADS)):
                empty_rows += [values.n_rows + row - before for before, row in enumerate(block.empty_rows)]
                values.append(block.numbers)
                for column, cells in zip(columns.values(), block.texts, strict=True):
                    column += cells
        except _BadRow as fault:
            place = self.place(values.n_rows + len(empty_rows) + fault.row)
            if fault.column is None:
                raise ValueError(f"{place} {fault.text}") from None
            raise NoNumber(place, fault.column, fault.text) from None
        return Cells(values.finish(), columns, tuple(empty_rows))


class _Parser:
    """Turns a block into columns. One that Arrow refuses is gone through cell by cell, which also finds the fault."""

    def __init__(self, layout: Layout, numbers: list[int], texts: list[int]) -> None:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        self.layout, self.numbers, self.texts = layout, numbers, texts
        self.flags = [at for at, column in enumerate(numbers) if layout.head[0][column].lower() in FLAGS]
        types = {str(column): pa.float64() for column in numbers} | {str(column): pa.string() for column in texts}
        types |= {str(numbers[at]): pa.bool_() for at in self.flags}
        names = [str(column) for column in range(len(layout.names))]
        self.options = (
            arrow_csv.ReadOptions(use_threads=False, block_size=2**30, column_names=names),
            arrow_csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=layout.decimal
            ),
            pa.system_memory_pool(),  # Arrow's own keeps what is freed
        )

    def __call__(self, text: bytes) -> _Block:
        return self._by_arrow(text) or self._by_cell(text)

    def _by_arrow(self, text: bytes) -> _Block | None:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        separator, width, pool = self.layout.separator.encode(), len(self.numbers), self.options[-1]
        if b'"' in text:
            # Arrow would let an open quote swallow the rest, and would keep quotes that follow a space.
            if text.count(b'"') % 2 or separator + b' "' in text:
                return None
        elif separator == b" ":
            text = b"".join(b" ".join(line.split()) + b"\n" for line in text.splitlines())
        try:
            table = arrow_csv.read_csv(pa.BufferReader(text), *self.options).combine_chunks(pool)
        except pa.ArrowInvalid:
            return None
        for at in self.flags:
            table = table.set_column(at, table.field(at).name, table.column(at).cast(pa.float64()))
        numbers = np.empty((len(table), 0))
        if width:
            (batch,) = table.select(range(width)).to_batches()
            numbers = np.asarray(batch.to_tensor(null_to_nan=True, row_major=True, memory_pool=pool))
        texts = [list(map(str.strip, column.to_pylist())) for column in table.columns[width:]]
        if not (np.isnan(numbers[:, 0]).any() if width else "" in texts[0]):
            return _Block(numbers, texts, [])
        if len(lines := text.splitlines()) != len(table):
            return None
        is_filled = np.array([bool(line.strip(b' \t"' + separator)) for line in lines])
        texts = [np.array(cells, object)[is_filled].tolist() for cells in texts]
        return _Block(numbers[is_filled], texts, np.flatnonzero(~is_filled).tolist())

    def _rows(self, text: bytes) -> Iterator[list[str]]:
        width, row = len(self.layout.names), -1
        try:
            lines = io.StringIO(text.decode("utf-8-sig"), newline="")
            for row, cells in enumerate(split_lines(lines, self.layout.separator)):
                if any(cell.strip() for cell in cells[width:]):
                    raise _BadRow(row, f"has {len(cells)} fields, and the rows above have {width}")
                if cells and cells[-1].endswith(("\n", "\r")):
                    raise _BadRow(row, "has a quote that is never closed")
                yield cells + [""] * (width - len(cells))
        except UnicodeDecodeError as error:
            raise _BadRow(text.count(b"\n", 0, error.start), _NOT_UTF_8) from None
        except csv.Error as error:
            raise _BadRow(row + 1, f"has a quote that is never closed, or is no table ({error})") from None

    def _by_cell(self, text: bytes) -> _Block:
        numbers, texts, empty_rows = list[np.ndarray](), [list[str]() for _ in self.texts], []
        for row, cells in enumerate(self._rows(text)):
            if not any(cell.strip() for cell in cells):
                empty_rows.append(row)
                continue
            values = [as_number(cells[column], self.layout.decimal) for column in self.numbers]
            if None in values:
                column = self.numbers[values.index(None)]
                raise _BadRow(row, cells[column].strip(), column)
            numbers.append(np.array(values))
            for kept, column in zip(texts, self.texts, strict=True):
                kept.append(cells[column].strip())
        return _Block(np.reshape(numbers, (len(numbers), len(self.numbers))), texts, empty_rows)
