"""Tables in CSV, TSV and Parquet files."""

import csv
import gzip
import re
import warnings
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from sparse_ad.errors import Message, require, use
from sparse_ad.io.ids import as_ids, find_column, find_id_columns, may_be_id
from sparse_ad.io.layout import find_layout
from sparse_ad.io.location import Location, reading
from sparse_ad.io.view import MISSING, LoadedView, TableOptions

if TYPE_CHECKING:
    import pandas as pd

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *PARQUET_SUFFIXES)
_LINES_TO_INSPECT = 30
_CHARACTERS_TO_INSPECT = 2**16  # beyond those lines
_FLAGS = {"true": "1", "false": "0"}
_SUMMARY_ROW = re.compile(r"(grand )?(total|sum|mean|average):?", re.IGNORECASE)


@dataclass
class _Table:
    cells: "pd.DataFrame"  # columns by position; the index counts lines or rows from 1
    names: list[str]  # empty strings where there is no heading
    row_word: str
    decimal: str = "."
    empty_rows: tuple[int, ...] = ()


def _read_text(location: Location, options: TableOptions) -> _Table:
    pd = require("pandas", "tables")
    opener = gzip.open if location.path.suffix.lower() == ".gz" else open
    with opener(location.path, "rt", encoding="utf-8-sig") as file:
        with reading(location.path, "UTF-8 text"):
            lines = list(islice(iter(file.readline, ""), _LINES_TO_INSPECT)) + file.readlines(_CHARACTERS_TO_INSPECT)
        try:
            layout = find_layout(lines, str(location.path), options)
        except csv.Error as error:
            raise ValueError(f"cannot read {location.path} as a table: {error}") from error
        names = layout.names or [""] * layout.width
        # Whatever may be an id is read as text, which keeps 007 and NA as they are.
        as_text = {0} | {i for i, name in enumerate(names) if may_be_id(name) or name == options.id_column}
        file.seek(0)
        for _ in range(layout.first_data_line):
            file.readline()
        with reading(location.path, "a table in UTF-8"), warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)  # it would drop a row's extra cells
            cells = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal="." if layout.decimal == layout.separator else layout.decimal,
                names=range(layout.width),
                index_col=False,
                converters=dict.fromkeys(as_text, lambda cell: cell.strip() or None),
                keep_default_na=False,
                # By column, because pandas 3 would also look for these words in what the converters return.
                na_values={i: MISSING for i in range(layout.width) if i not in as_text},
                skipinitialspace=True,
                skip_blank_lines=False,
            )
    cells.index += layout.first_data_line + 1
    table = _Table(cells, names, "line", layout.decimal)
    return _without_padding(table, keep_inner_rows=options.allow_missing)


def _without_padding(table: _Table, keep_inner_rows: bool) -> _Table:
    """Leave out empty rows, and the empty, unnamed columns that a closing separator makes."""
    is_filled = table.cells.notna()
    kept = [index for index, name in enumerate(table.names) if name or is_filled[index].any()]
    cells = table.cells[kept].set_axis(range(len(kept)), axis=1)
    has_cells = is_filled.any(axis=1).to_numpy()
    rows_before = np.cumsum(has_cells)[~has_cells]
    inner = tuple(rows_before[rows_before < has_cells.sum()].tolist())
    cells = cells if keep_inner_rows else cells[has_cells]
    return replace(table, cells=cells, names=[table.names[index] for index in kept], empty_rows=inner)


def _read_parquet(location: Location) -> _Table:
    pd = require("pandas", "tables")
    require("pyarrow", "tables")
    with reading(location.path, "Parquet"):
        cells = pd.read_parquet(location.path)
    names = [str(name) for name in cells.columns]
    if not (cells.index.equals(pd.RangeIndex(len(cells))) and cells.index.name is None):
        names = [str(name or "") for name in cells.index.names] + names
        cells = cells.reset_index(allow_duplicates=True)
    return _Table(cells.set_axis(range(len(names)), axis=1).set_axis(range(1, len(cells) + 1)), names, "row")


def _as_numbers(column: "pd.Series", decimal: str) -> "pd.Series":
    """NaN for any cell that is not a number."""
    if column.dtype.kind in "fiub":
        return column.astype(float)
    marks = str.maketrans("−,." if decimal == "," else "−", "-.," if decimal == "," else "-")
    cells = (str(cell).strip().lower() for cell in column)
    text = [_FLAGS.get(cell) or cell.translate(marks) for cell in cells]
    return require("pandas", "tables").to_numeric(type(column)(text, column.index, object), errors="coerce")


def read_table(location: Location, options: TableOptions, as_labels: bool = False) -> LoadedView:
    """Read the columns named after the colon, or all but the ids. Labels may be text."""
    table = _read_parquet(location) if location.suffix in PARQUET_SUFFIXES else _read_text(location, options)
    if table.cells.empty:
        raise ValueError(f"{location.path} has no rows")
    try:
        return _to_view(table, location, options, as_labels)
    except ValueError as error:
        raise ValueError(f"{location.path}: {error}") from error


def _to_view(table: _Table, location: Location, options: TableOptions, as_labels: bool) -> LoadedView:
    cells, names = table.cells, table.names
    numbers = cells.copy(deep=False)
    for index, dtype in enumerate(cells.dtypes):
        if not (isinstance(dtype, np.dtype) and dtype.kind in "fiub"):
            numbers[index] = _as_numbers(cells[index], table.decimal)
    wanted = [location.inner] if location.inner in names else location.inner.split(",")
    chosen = [find_column(names, name.strip()) for name in wanted] if location.inner else []
    dropped = {name.lower() for name in options.drop_columns}
    id_columns = [] if chosen == [0] else find_id_columns(cells, numbers, names, options.id_column)
    id_columns = [index for index in id_columns if index not in chosen and names[index].lower() not in dropped]
    features = chosen or [i for i, name in enumerate(names) if i not in id_columns and name.lower() not in dropped]
    if not features:
        raise ValueError("it has no columns besides its ids")
    view = LoadedView(str(location), None, empty_rows=() if options.allow_missing else table.empty_rows)
    if id_columns:
        is_filled = cells.notna().any(axis=1)  # among named rows, an empty one is no sample
        table = replace(table, cells=(cells := cells[is_filled]))
        numbers = numbers[is_filled]
        view.ids = as_ids(cells[id_columns[0]], escaped=location.suffix not in PARQUET_SUFFIXES)
        view.id_name, view.empty_rows = names[id_columns[0]] or "id", ()
        if _SUMMARY_ROW.fullmatch(view.ids[-1]):
            raise ValueError(f"{table.row_word} {cells.index[-1]} is a {view.ids[-1]!r} row, not a sample: remove it")
    view.columns = [names[index] for index in features] if any(names) else None
    if as_labels:
        return replace(view, data=np.column_stack([as_ids(cells[index]) for index in features]))
    data = np.ascontiguousarray(numbers[features].to_numpy(np.result_type("f4", *set(numbers.dtypes[features]))))
    _check_numbers(table, features, data, options.allow_missing)
    return replace(view, data=data)


def _check_numbers(table: _Table, features: list[int], data: np.ndarray, allow_missing: bool) -> None:
    is_bad = ~np.isfinite(data)
    if not is_bad.any():
        return
    is_empty = (table.cells[features].isna() | table.cells[features].isin(MISSING)).to_numpy()
    lacks_view = is_empty.all(axis=1)
    if allow_missing:
        is_bad[lacks_view] = False
    for row, position in np.argwhere(is_bad)[:1]:
        column = features[position]
        where = f"{table.row_word} {table.cells.index[row]}, column {table.names[column] or column + 1!r}"
        if not is_empty[row, position]:
            fault = f"{where} holds {str(table.cells[column].iloc[row])[:40]!r}, not a finite number"
            leave_out = use("drop_columns", ..., "to leave the column out")
            raise ValueError(Message(fault, remedies=[leave_out] if is_bad[:, position].all() else []))
        remedy = use("allow_missing", True) if lacks_view[row] else ["fill it in, or leave out the row or the column"]
        raise ValueError(Message(f"{where} has no value", remedies=[remedy]))
