"""A user's variables, numbers or labels, as blocks of numeric columns on some rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.inputs.rows import read_rows
from sparse_ad.inputs.views import as_matrix

BLOCK_VALUES, BLOCK_COLUMNS = 2**20, 1024
MOST_LABELS = 128  # rarer ones count as one


class Block(NamedTuple):
    matrix: Any  # dense or sparse, with NaN where a value is missing
    variables: Array  # for each column, the position of the variable that it stands for


def as_variables(values: Any) -> Any:
    """A DataFrame or a matrix, which may be one of labels."""
    if hasattr(values, "categories"):
        from pandas import Series

        values = Series(values)
    if hasattr(values, "iloc"):
        return values.to_frame() if values.ndim == 1 else values
    if not (hasattr(values, "chunks") or sparse.issparse(values) or np.ma.isMaskedArray(values)):
        values = np.asarray(values)
    if values.ndim == 1:
        values = values.reshape(-1, 1) if hasattr(values, "reshape") else values[:][:, None]
    return values if values.ndim == 2 and values.dtype.kind in "OSUT" else as_matrix(values, "values")


def _indicators(labels: Array, is_missing: Array) -> Array:
    codes, counts = np.unique(labels.astype(str), return_inverse=True, return_counts=True)[1:]
    ranks = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), MOST_LABELS)
    return np.where(is_missing[:, None], np.nan, np.eye(ranks.max() + 1)[ranks[codes]])


def _numbers_or_labels(column: Array, is_missing: Array) -> Array:
    if all(isinstance(value, int | float | np.number) for value in column[~is_missing]):
        return np.where(is_missing, np.nan, column).astype(np.float64)[:, None]
    return _indicators(column, is_missing)


def _table_column(column: Any) -> Array:
    is_missing = column.isna().to_numpy()
    if column.dtype.kind in "mM":
        return np.where(is_missing, np.nan, column.astype("int64"))[:, None]
    return (_indicators if column.dtype == "category" else _numbers_or_labels)(column.to_numpy(object), is_missing)


def _object_column(column: Array) -> Array:
    is_missing = np.array([value is None or (isinstance(value, float) and np.isnan(value)) for value in column])
    return _numbers_or_labels(column, is_missing)


def variable_blocks(variables: Any, rows: Array) -> Iterator[Block]:
    """Of the result of ``as_variables``, at ascending ``rows``."""
    width, step = variables.shape[1], int(np.clip(BLOCK_VALUES // len(rows), 1, BLOCK_COLUMNS))
    if sparse.issparse(variables):
        variables = sparse.csc_array(read_rows(variables, rows))
        for start in range(0, width, BLOCK_COLUMNS):
            columns = np.arange(start, min(start + BLOCK_COLUMNS, width))
            yield Block(variables[:, columns].tocsr(), columns)
    elif hasattr(variables, "iloc"):
        is_number = np.array([dtype.kind in "biuf" for dtype in variables.dtypes], bool)
        for start in range(0, np.count_nonzero(is_number), step):
            columns = np.flatnonzero(is_number)[start : start + step]
            yield Block(variables.iloc[:, columns].iloc[rows].to_numpy(np.float64, na_value=np.nan), columns)
        for column in np.flatnonzero(~is_number):
            yield Block(matrix := _table_column(variables.iloc[rows, column]), np.full(matrix.shape[1], column))
    elif variables.dtype.kind in "biuf":
        for start in range(0, width, step):
            yield Block(np.asarray(variables[rows, start : start + step]), np.arange(start, min(start + step, width)))
    else:
        for position in range(width):
            yield Block(matrix := _object_column(variables[rows, position]), np.full(matrix.shape[1], position))
