"""Tables in Parquet files, read a few columns at a time: each open column holds a page and a dictionary."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad.errors import require
from sparse_ad.io.location import reading
from sparse_ad.io.tables.cells import Cells, NoNumber, as_number
from sparse_ad.runtime import Runtime

_HEAD_ROWS, _BATCH_ROWS = 64, 2**15
_FEWEST_COLUMNS, _BATCH_VALUES = 8, 2**18
_MOST_THREADS = 4
_PAGE_BYTES = 2**22  # for each open column: its dictionary and a page, packed and unpacked, as writers make them


class ParquetTable:
    decimal = "."

    def __init__(self, path: Path) -> None:
        self._parquet, self.path = require("pyarrow.parquet", "tables"), path
        with reading(path, "Parquet"), self._parquet.ParquetFile(path) as file:
            self._metadata, schema = file.metadata, file.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", [])
        if len(set(schema.names)) < len(schema.names):
            raise ValueError(f"{path} repeats the name of a column")
        self._types = dict(zip(schema.names, schema.types, strict=True))
        # An index of pandas comes first. One that is a range is only described, and counts unless it is the default.
        self._columns: list[str | range] = [name for name in index if isinstance(name, str) and name in self._types]
        self.names = ["" if str(name).startswith("__index_level_") else str(name) for name in self._columns]
        for entry in index:
            if isinstance(entry, dict) and (entry["name"], entry["start"], entry["step"]) != (None, 0, 1):
                rows = range(entry["start"], entry["stop"], entry["step"])
                if len(rows) == self.count_rows():
                    self._columns, self.names = [rows], [str(entry["name"] or "")]
        others = [name for name in schema.names if name not in index]
        self._columns, self.names = [*self._columns, *others], self.names + others

    def _batches(self, names: list[Any], size: int, group: int | None = None) -> Iterator[Any]:
        how = {"metadata": self._metadata, "buffer_size": 2**16, "pre_buffer": False}
        with reading(self.path, "Parquet"), self._parquet.ParquetFile(self.path, **how) as file:
            yield from file.iter_batches(size, None if group is None else [group], names, use_threads=False)

    def _type(self, column: int) -> Any:
        import pyarrow as pa

        name = self._columns[column]
        return pa.int64() if isinstance(name, range) else self._types[name]

    def _is_numeric(self, column: int) -> bool:
        from pyarrow import types

        tests = types.is_integer, types.is_floating, types.is_boolean, types.is_decimal
        return any(test(self._type(column)) for test in tests)

    def _texts(self, column: int, is_head: bool = False) -> list[str]:
        import pyarrow as pa

        name, parts = self._columns[column], []
        if isinstance(name, range):
            return list(map(str, name[:_HEAD_ROWS] if is_head else name))
        for batch in self._batches([name], _HEAD_ROWS if is_head else _BATCH_ROWS):
            parts.append(batch.column(name))
            if is_head:
                break
        if parts and (pa.types.is_timestamp(parts[0].type) or pa.types.is_duration(parts[0].type)):
            require("pandas", "tables")  # spelt as it writes them in a CSV file, so that the two can be aligned
            times = pa.chunked_array(parts).to_pandas()
            return times.astype(str).where(times.notna(), "").tolist()
        return [_as_text(cell) for part in parts for cell in part.to_pylist()]

    def head(self, column: int) -> list[str]:
        return self._texts(column, is_head=True)

    def starts_with_number(self, column: int) -> bool:
        return self._is_numeric(column)

    def count_rows(self) -> int:
        return self._metadata.num_rows

    def number_type(self, columns: list[int]) -> np.dtype:
        is_narrow = (self._is_numeric(column) and _fits_float32(self._type(column)) for column in columns)
        return np.dtype(np.float32 if all(is_narrow) else np.float64)

    def reading_bytes(self, n_threads: int) -> float:
        pages = _FEWEST_COLUMNS * min(_PAGE_BYTES, 32 * self.count_rows())
        return min(n_threads, _MOST_THREADS) * (pages + 32 * min(_BATCH_VALUES, self.count_rows() * len(self.names)))

    def place(self, row: int) -> str:
        return f"row {row + 1}"

    def read(self, numbers: list[int], texts: list[int], runtime: Runtime) -> Cells:
        import pyarrow as pa

        values, top = runtime.empty((self.count_rows(), len(numbers)), self.number_type(numbers), written_once=True), 0
        is_stored = [self._is_numeric(column) and isinstance(self._columns[column], str) for column in numbers]
        stored = np.flatnonzero(is_stored)
        for group in range(self._metadata.num_row_groups):
            n_rows = self._metadata.row_group(group).num_rows
            step = max(_FEWEST_COLUMNS, _BATCH_VALUES // max(n_rows, 1))
            shares = [stored[start : start + step] for start in range(0, len(stored), step)]
            fill = partial(self._fill, values[top : top + n_rows], numbers, group)
            list(runtime.ahead(fill, shares, min(runtime.n_threads, _MOST_THREADS)))
            top += n_rows
        for at in np.flatnonzero(np.logical_not(is_stored)):
            values[:, at] = self._spelt_numbers(numbers[at])
        cells = Cells(values, {column: self._texts(column) for column in texts})
        pa.default_memory_pool().release_unused()
        return cells

    def _fill(self, values: np.ndarray, numbers: list[int], group: int, share: np.ndarray) -> None:
        import pyarrow as pa

        names, kind, top = [self._columns[numbers[at]] for at in share], pa.from_numpy_dtype(values.dtype), 0
        places: Any = slice(share[0], share[-1] + 1) if share[-1] - share[0] == len(share) - 1 else share
        for batch in self._batches(names, _BATCH_ROWS, group):
            columns = [
                column if column.type == kind else column.cast(kind, safe=False) for column in map(batch.column, names)
            ]
            block = pa.RecordBatch.from_arrays(columns, names).to_tensor(null_to_nan=True, row_major=True)
            values[top : top + len(batch), places] = np.asarray(block)
            top += len(batch)

    def _spelt_numbers(self, column: int) -> list[float | None]:
        values = [as_number(cell, ".") for cell in self._texts(column)]
        if None in values:
            row = values.index(None)
            raise NoNumber(self.place(row), column, self._texts(column)[row])
        return values


def _fits_float32(kind: Any) -> bool:
    import pyarrow as pa

    return kind.bit_width <= 16 or kind == pa.float32()


def _as_text(cell: Any) -> str:
    return "" if cell is None or cell != cell else str(cell).strip()
