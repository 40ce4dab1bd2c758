"""From a table's cells to a view, or to an error that names the cell."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sparse_ad.errors import Message, use
from sparse_ad.inputs.rows import block_rows
from sparse_ad.inputs.staging import Unread
from sparse_ad.io.blocks import gather_rows, transposed
from sparse_ad.io.location import Location
from sparse_ad.io.tables.cells import Cells, NoNumber, TableFile, as_ids, as_number
from sparse_ad.io.tables.ids import Column
from sparse_ad.io.tables.parquet import ParquetTable
from sparse_ad.io.tables.roles import Roles
from sparse_ad.io.tables.text import TextTable
from sparse_ad.io.view import TEXT_BYTES, LoadedView, Outline, TableOptions

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *PARQUET_SUFFIXES)
_SUMMARY_ROW = re.compile(r"(?i)(grand )?(total|sum|mean|average):?")
_JUDGING_BYTES = 110  # for each row, while a column's numbers and distinct values are listed


class OpenedTable:
    """The columns named after the colon, or all but the ids. Labels are read as text."""

    def __init__(self, location: Location, options: TableOptions, as_labels: bool = False) -> None:
        self.location, self.options, self.as_labels = location, options, as_labels
        path, self._is_text = location.path, location.suffix not in PARQUET_SUFFIXES
        is_list = as_labels and not location.inner
        self._file: TableFile = TextTable(path, options, is_list) if self._is_text else ParquetTable(path)
        self._names = self._file.names
        with self._naming_the_file():
            self._roles = Roles(self._file, location, options)
            if not as_labels:
                self._roles.ask_if_transposed()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if error.__cause__:  # a library's error, which has been given the name already
                raise
            fault = error.args[0] if isinstance(error.args[0], Message) else Message(str(error))
            raise ValueError(Message(f"{self.location.path}: ", *fault.cause, remedies=fault.remedies)) from None

    def headings(self) -> tuple[str, ...]:
        """Those of the features, as far as the first rows tell."""
        return tuple(filter(None, (self._names[at] for at in self._roles.features(self._roles.doubtful))))

    def outline(self) -> Outline:
        n, features = self._file.count_rows(), self._roles.features(self._roles.doubtful)
        texts = self._roles.doubtful + features * self.as_labels
        sizes = [n * (TEXT_BYTES + max(map(len, self._file.head(at)), default=0)) for at in texts]
        kept = sum(sorted(sizes)[-1 - self.as_labels :])
        reading = sum(sizes) - kept + n * _JUDGING_BYTES * bool(texts)
        shape = (n, max(1, len(features)))
        return Outline(
            Unread(shape[::-1] if self.options.transpose else shape, self._file.number_type(features)),
            kept + 3 * TEXT_BYTES * len(self._names),
            reading + self._file.reading_bytes(self.options.runtime.n_threads),
        )

    def read(self) -> LoadedView:
        with self._naming_the_file():
            view = self._read()
        if not self.options.transpose:
            return view
        ids, columns = as_ids(view.columns) if view.columns else None, None if view.ids is None else list(view.ids)
        return replace(
            view,
            data=transposed(view.data, self.options.runtime),
            ids=ids,
            id_name="id",
            columns=columns,
            empty_rows=(),
        )

    def _cells(self, features: list[int], others: list[int]) -> Cells:
        numbers, texts = ([], features + others) if self.as_labels else (features, others)
        if not numbers + texts:
            raise ValueError("it has no columns besides its ids")
        try:
            cells = self._file.read(numbers, texts, self.options.runtime)
        except NoNumber as fault:
            is_text = self._roles.column(fault.column, self._file.head(fault.column)).is_text
            remedies = [use("drop_columns", ..., "to leave the column out")] * is_text
            raise ValueError(Message(self._holds(fault.place, fault.column, fault.text), remedies=remedies)) from None
        if not len(cells.numbers):
            raise ValueError("it has no rows")
        return cells

    def _read(self) -> LoadedView:
        roles = self._roles
        certain = roles.features(roles.doubtful)
        cells = self._cells(certain, roles.doubtful)
        columns = [roles.column(at, cells.texts[at]) for at in roles.doubtful]
        padding = [column.position for column in columns if column.is_padding]
        found = roles.judge([column for column in columns if not column.is_padding], cells.numbers)
        features = roles.features(padding + [column.position for column in found])
        if self.as_labels and not features:  # such as the second of barcode and subject_id
            features = [column.position for column in found[1:] if not column.is_saved_index]
        if not features:
            raise ValueError("it has no columns besides its ids")
        if self.as_labels:
            data, left_out = np.column_stack([self._labels(cells.texts[at]) for at in features]), tuple[str, ...]()
        else:
            if features != certain:  # a doubtful column is a feature after all, which is rare
                del cells
                cells = self._cells(features, [])
            self._check_numbers(cells, features)
            data, left_out = cells.numbers, () if roles.named else roles.left_out(found, features, padding)
        headings = [self._names[at] for at in features] if any(self._names) else None
        view = LoadedView(str(self.location), data, columns=headings, left_out=left_out)
        return self._with_ids(view, found[0], cells) if found else self._with_empty_rows(view, cells.empty_rows)

    def _labels(self, cells: list[str]) -> np.ndarray:
        if self._file.decimal == "," and all(as_number(cell, ",") is not None for cell in cells):
            cells = [cell.replace(",", ".") for cell in cells]
        return as_ids(cells)

    def _with_ids(self, view: LoadedView, column: Column, cells: Cells) -> LoadedView:
        if _SUMMARY_ROW.fullmatch(last := column.cells[-1]):
            raise ValueError(f"{self._place(len(view) - 1, cells)} is a {last!r} row, not a sample: remove it")
        return replace(view, ids=as_ids(column.cells, escaped=self._is_text), id_name=column.name or "id")

    def _with_empty_rows(self, view: LoadedView, empty_rows: tuple[int, ...]) -> LoadedView:
        """Among rows that have no ids, an empty one may be a sample."""
        if not (empty_rows and self.options.allow_missing):
            return replace(view, empty_rows=tuple(row for row in empty_rows if row < len(view)))
        return replace(
            view, data=gather_rows(view.data, np.insert(np.arange(len(view)), empty_rows, -1), self.options.runtime)
        )

    def _place(self, row: int, cells: Cells) -> str:
        return self._file.place(row + int(np.searchsorted(cells.empty_rows, row, "right")))

    def _holds(self, place: str, column: int, text: str) -> str:
        return f"{place}, column {self._names[column] or column + 1!r} holds {text[:40]!r}, not a finite number"

    def _check_numbers(self, cells: Cells, features: list[int]) -> None:
        data, is_by_row = cells.numbers, not self.options.transpose

        def check(part: slice) -> None:
            if np.isfinite(block := data[part]).all():
                return
            lacks_view = np.isnan(block).all(axis=1) if is_by_row else np.zeros(len(block), bool)
            is_allowed = lacks_view[:, None] if is_by_row else np.isnan(data[0])  # the fit checks the rest
            for row, at in np.argwhere(~np.isfinite(block) & ~(is_allowed & self.options.allow_missing))[:1]:
                place, column = self._place(part.start + row, cells), features[at]
                if np.isinf(block[row, at]):
                    raise ValueError(self._holds(place, column, str(block[row, at])))
                fill = ["fill it in, or leave out the row or the column"]
                fault = f"{place}, column {self._names[column] or column + 1!r} has no value"
                raise ValueError(Message(fault, remedies=[use("allow_missing", True) if lacks_view[row] else fill]))

        self.options.runtime.blocks(check, len(data), block_rows(data))
