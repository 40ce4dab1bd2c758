"""From a table's columns to a view: one column of ids, the features, and a word on any other column."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sparse_ad.errors import DataWarning, Message, use
from sparse_ad.inputs.rows import block_rows
from sparse_ad.inputs.staging import Unread
from sparse_ad.io.blocks import gather_rows, transposed
from sparse_ad.io.location import Location
from sparse_ad.io.tables.cells import Cells, NoNumber, TableFile, as_ids, as_number
from sparse_ad.io.tables.ids import Column, ask_if_id, find_column, may_be_id_name, rank_ids
from sparse_ad.io.tables.parquet import ParquetTable
from sparse_ad.io.tables.text import TextTable
from sparse_ad.io.view import TEXT_BYTES, LoadedView, Outline, TableOptions, listing

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *PARQUET_SUFFIXES)
_SUMMARY_ROW = re.compile(r"(?i)(grand )?(total|sum|mean|average):?")
_GENE_HEADING = re.compile(
    r"(?i)(gene|ensembl|feature|protein|peak|probe)s?([ _.-]?(gene[ _.-])?(id|name|symbol)s?)?|symbol"
)
_GENE_ID, _BARCODE = re.compile(r"ENS[A-Z]*[GT]\d{11}"), re.compile(r"[ACGT]{12}")
_JUDGING_BYTES = 110  # for each row, while a column's numbers and distinct values are listed


class OpenedTable:
    """The columns named after the colon, or all but the ids. Labels are read as text.

    Columns that could be ids by their first rows are read as text, and judged whole.
    """

    def __init__(self, location: Location, options: TableOptions, as_labels: bool = False) -> None:
        self.location, self.options, self.as_labels = location, options, as_labels
        path, self._is_text = location.path, location.suffix not in PARQUET_SUFFIXES
        self._file: TableFile = TextTable(path, options) if self._is_text else ParquetTable(path)
        self._names, self._has_headings = self._file.names, any(self._file.names)
        with self._naming_the_file():
            self._named = self._named_features()
            dropped = {name.lower() for name in options.drop_columns}
            self._usable = [at for at, name in enumerate(self._names) if name.lower() not in dropped]
            self._guesses = options.id_column is None and len(self._names) > 1
            has_ids = options.id_column is not None and options.id_column.lower() != "none"
            self._given_id = find_column(self._names, options.id_column or "") if has_ids else None
            self._doubtful = [at for at in sorted(set(self._usable) - set(self._named)) if self._is_doubtful(at)]
            self._ask_if_transposed()

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if error.__cause__:  # a library's error, which has been given the name already
                raise
            fault = error.args[0] if isinstance(error.args[0], Message) else Message(str(error))
            raise ValueError(Message(f"{self.location.path}: ", *fault.cause, remedies=fault.remedies)) from None

    def _named_features(self) -> list[int]:
        names, inner, wanted = self._names, self.location.inner, self.options.features
        if inner:
            return [find_column(names, name.strip()) for name in ([inner] if inner in names else inner.split(","))]
        is_complete = not self.options.transpose and (kept := set(wanted)) <= set(names)
        return [at for at, name in enumerate(names) if name in kept] if is_complete else []

    def _column(self, at: int, cells: list[str]) -> Column:
        return Column(at, self._names[at], cells, self._file.decimal, self._has_headings and not self._names[at])

    def _heading(self, at: int) -> str:
        return self._names[at] or f"column {at + 1}"

    def _is_doubtful(self, at: int) -> bool:
        name = self._names[at]
        if at == self._given_id:
            return True
        if at and self._file.starts_with_number(at) and not may_be_id_name(name):
            return False
        head = self._column(at, self._file.head(at))
        if not name and not any(head.cells):  # a closing separator makes such a column
            return True
        return head.may_be_id() if self._guesses else self._given_id is not None and head.is_surely_id

    def _ask_if_transposed(self) -> None:
        if self.options.transpose is not None or not self._guesses or self.as_labels or self._doubtful[:1] != [0]:
            return
        has_barcodes = len(self._names) > 2 and all(map(_BARCODE.search, self._names[1:3]))
        has_genes = _GENE_HEADING.fullmatch(self._names[0]) or any(map(_GENE_ID.match, self._file.head(0)))
        if has_barcodes or has_genes:
            raise ValueError(
                Message(
                    f"its rows ({listing(self._file.head(0), 2)}) look like genes or features, and not samples",
                    remedies=[use("transpose", True, "if each column is a sample"), use("transpose", False)],
                )
            )

    def _features(self, others: list[int]) -> list[int]:
        labels, taken = {name.lower() for name in self.options.label_columns}, set(others)
        return self._named or [at for at in self._usable if at not in taken and self._names[at].lower() not in labels]

    def headings(self) -> tuple[str, ...]:
        """Those of the features, as far as the first rows tell."""
        return tuple(filter(None, (self._names[at] for at in self._features(self._doubtful))))

    def outline(self) -> Outline:
        n, features = self._file.count_rows(), self._features(self._doubtful)
        texts = self._doubtful + features * self.as_labels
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
            try:
                view = self._read()
            except NoNumber as fault:
                is_text = self._column(fault.column, self._file.head(fault.column)).is_text
                remedies = [use("drop_columns", ..., "to leave the column out")] * is_text
                raise ValueError(
                    Message(self._holds(fault.place, fault.column, fault.text), remedies=remedies)
                ) from None
        if not self.options.transpose:
            return view
        ids, columns = as_ids(view.columns) if view.columns else None, None if view.ids is None else list(view.ids)
        return LoadedView(
            view.name, transposed(view.data, self.options.runtime), ids, "id", columns, left_out=view.left_out
        )

    def _cells(self, features: list[int], others: list[int]) -> Cells:
        numbers, texts = ([], features + others) if self.as_labels else (features, others)
        if not numbers + texts:
            raise ValueError("it has no columns besides its ids")
        cells = self._file.read(numbers, list(dict.fromkeys(texts)), self.options.runtime)
        if not len(cells.numbers):
            raise ValueError("it has no rows")
        return cells

    def _read(self) -> LoadedView:
        features = self._features(self._doubtful)
        cells = self._cells(unique := list(dict.fromkeys(features)), self._doubtful)
        columns = [self._column(at, cells.texts[at]) for at in self._doubtful]
        padding = [column.position for column in columns if not column.name and not any(column.cells)]
        found = self._judge([column for column in columns if column.position not in padding], cells)
        others = padding + [column.position for column in found]
        features = self._features(others)
        if self.as_labels and not features:  # such as the second of barcode and subject_id
            features = [column.position for column in found[1:] if not column.is_saved_index]
        if not features:
            raise ValueError("it has no columns besides its ids")
        if self.as_labels:
            cells = cells._replace(numbers=np.column_stack([self._labels(cells.texts[at]) for at in features]))
        elif features != unique:
            del cells
            cells = self._cells(features, [])
        view = LoadedView(str(self.location), cells.numbers, columns=[self._names[at] for at in features])
        if not self._has_headings:
            view.columns = None
        if not self._named and not self.as_labels:
            view.left_out = self._left_out(found, features + [at for at in padding if at > features[-1]])
        if not self.as_labels:
            self._check_numbers(cells, features)
        return self._with_ids(view, found[0], cells) if found else self._with_empty_rows(view, cells.empty_rows)

    def _judge(self, columns: list[Column], cells: Cells) -> list[Column]:
        """Those that are no features, with the ids first."""
        if not self._guesses:
            has_ids = self._given_id in [column.position for column in columns]
            kept = [column for column in columns if column.position == self._given_id or column.is_surely_id]
            return sorted(kept, key=lambda column: column.position != self._given_id) if has_ids else []
        found = rank_ids(columns)
        if not found and columns and columns[0].position == 0:
            ask_if_id(columns[0], cells.numbers)
        return found

    def _left_out(self, found: list[Column], taken: list[int]) -> tuple[str, ...]:
        asked = {name.lower() for name in self.options.label_columns}
        if guessed := [each for each in found[1:] if not (each.is_saved_index or each.name.lower() in asked)]:
            cause = (
                f"{self.location.path}: the ids are in {self._heading(found[0].position)!r}. Left out, as they also "
                f"seem to name or count the rows: {listing((self._heading(each.position) for each in guessed), 50)}"
            )
            keep = use("id_column", found[0].name or str(found[0].position + 1), "if they are features")
            if any(each.is_surely_id for each in guessed):
                keep = ["list the features after the file's name and a colon"]
            warnings.warn(Message(cause, remedies=[use("drop_columns", ..., "to confirm it"), keep]), DataWarning, 5)
        rest = set(range(len(self._names))) - {*taken, *(column.position for column in found[:1])}
        return tuple(map(self._heading, sorted(rest)))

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
