"""From what users pass to aligned matrices, with errors that name the view."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

MAX_SAMPLES = 2**31 - 1  # rows are numbered in int32


class Inputs(NamedTuple):
    matrices: list[Any]  # each an array, an array on disk, a CSR matrix, or None
    names: list[str]  # of the views, for messages
    columns: list[list[Any] | None]  # each view's column labels, if it has any
    index: Any  # the row names, if there are any


def _is_table(data: Any) -> bool:
    return hasattr(data, "iloc")


def _is_neighbor_lists(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) in (2, 3) and all(np.ndim(part) == 2 for part in data[:2])


def _lists_to_csr(lists: tuple, name: str, n_columns: int | None) -> sparse.csr_array:
    indices, distances = np.asarray(lists[0]), np.asarray(lists[1])
    n_columns = len(indices) if n_columns is None else n_columns
    if indices.shape != distances.shape or indices.dtype.kind not in "iu":
        raise ValueError(f"{name}: neighbour lists must be (indices, distances), of one shape, with integer indices")
    listed = (indices != -1) & (distances != np.inf)
    indptr = np.r_[0, np.cumsum(listed.sum(axis=1))]
    if not listed.all():
        indices, distances = indices[listed], distances[listed]
    _check_neighbor_indices(indices, n_columns, name)
    indptr = indptr.astype(np.int32 if indptr[-1] <= MAX_SAMPLES else np.int64)
    return sparse.csr_array((distances.ravel(), indices.ravel(), indptr), (len(listed), n_columns))


def _check_neighbor_indices(indices: np.ndarray, n_columns: int, name: str) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < n_columns:
        raise ValueError(f"{name} has column or neighbour indices outside 0 to {n_columns - 1}")


def as_matrix(data: Any, name: str) -> Any:
    """A two-dimensional real matrix. Arrays on disk stay there."""
    if sparse.issparse(data):
        data = sparse.csr_array(data)
        _check_neighbor_indices(data.indices, data.shape[-1], name)
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    elif _is_table(data):
        table = data.to_frame() if data.ndim == 1 else data
        if text := [str(column) for column, dtype in table.dtypes.items() if dtype.kind not in "biufc"]:
            raise ValueError(f"{name} has columns that are not numbers: {', '.join(text[:5])}")
        plain = all(isinstance(dtype, np.dtype) for dtype in table.dtypes)
        data = table.to_numpy() if plain else table.to_numpy(np.float64, na_value=np.nan)
    elif not hasattr(data, "chunks"):  # HDF5, Zarr and Dask arrays are read in blocks
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise ValueError(f"{name} has rows of unequal length") from error
    if data.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split {name} into real and imaginary columns")
    if data.dtype.kind not in "biuf":
        try:
            data = np.asarray(data, dtype=np.float64)
        except ValueError as error:
            raise ValueError(f"{name} holds values that are not numbers: {error}") from error
    if data.ndim != 2:
        raise ValueError(
            f"{name} has shape {data.shape}, not (n_samples, n_features). Reshape your data with X.reshape(len(X), -1)"
        )
    if np.isnan(data.shape).any():
        raise ValueError(f"{name} is a Dask array of unknown size: call its compute_chunk_sizes() first")
    if 0 in data.shape:
        what = "0 sample(s)" if data.shape[0] == 0 else "0 feature(s)"
        raise ValueError(f"{name} has {what} (shape={data.shape}) while a minimum of 1 is required.")
    if data.shape[0] > MAX_SAMPLES:
        raise ValueError(f"{name} has {data.shape[0]:,} rows, and the limit is {MAX_SAMPLES:,}")
    return data


def view_names(n_views: int, noun: str = "view") -> list[str]:
    """What messages call the views."""
    return ["X"] if n_views == 1 else [f"{noun} {position}" for position in range(n_views)]


def _align(views: list[Any], names: list[str]) -> tuple[list[Any], Any]:
    """Put tables in the row order of the first."""
    tables = [position for position, view in enumerate(views) if _is_table(view)]
    if not tables:
        return views, None
    index, aligned = views[tables[0]].index, list(views)
    for position in tables[1:]:
        other = views[position].index
        if other.equals(index):
            continue
        pair = f"{names[tables[0]]} and {names[position]}"
        if not (index.is_unique and other.is_unique):
            raise ValueError(f"{pair} list their rows differently, and repeated row names cannot be aligned")
        if len(odd := index.symmetric_difference(other, sort=False)):
            raise ValueError(f"{pair} have different row names: {len(odd)} are in only one, such as {odd[0]!r}")
        aligned[position] = views[position].loc[index]
    return aligned, index


def row_keys(names: Any) -> np.ndarray | None:
    """Row names as numbers, which a model file can hold. Keys stay as they are."""
    if names is None or isinstance(names, np.ndarray):
        return names
    from pandas.util import hash_pandas_object

    return hash_pandas_object(names).to_numpy()


def in_row_order(values: Any, names: Any) -> Any:
    """A table whose rows have these ``names``, in their order. Anything else is paired by position."""
    if names is None or not _is_table(values) or len(values) != len(names) or values.index is names:
        return values
    from pandas import Index

    own = Index(row_keys(values.index))
    places = own.get_indexer(row_keys(names)) if own.is_unique else None
    return values if places is None or (places < 0).any() or (np.diff(places) == 1).all() else values.iloc[places]


def split_columns(X: Any, view_columns: Any) -> list[Any]:
    """Cut one matrix into views: by a number of equal parts, or by lists of columns or names."""
    X = X if _is_table(X) else as_matrix(X, "X")
    width = X.shape[1]
    if isinstance(view_columns, Integral):
        if not 2 <= int(view_columns) <= width:
            raise ValueError(f"view_columns={view_columns} must be from 2 to the n_features={width} of X")
        view_columns = [slice(part[0], part[-1] + 1) for part in np.array_split(np.arange(width), int(view_columns))]
    views = []
    for position, columns in enumerate(view_columns):
        try:
            if not _is_table(X):
                views.append(X[:, columns])
            elif not isinstance(columns, slice) and all(isinstance(column, str) for column in columns):
                views.append(X[list(columns)])
            else:
                views.append(X.iloc[:, columns])
        except (IndexError, KeyError, TypeError) as error:
            raise ValueError(f"view_columns for view {position} do not name columns of X: {error}") from error
    return views


def list_views(X: Any) -> list[Any]:
    if isinstance(X, Mapping):
        return list(X.values())
    if not isinstance(X, list | tuple):
        raise ValueError(
            f"expected a list of views, such as [X1, X2], but got a single {type(X).__name__}. "
            "If the views are column groups of one matrix, set view_columns"
        )
    return list(X)


def column_labels(table: Any) -> list[Any] | None:
    """A table's column labels, if all are names or all are whole numbers."""
    labels = list(getattr(table, "columns", []))
    if labels and all(isinstance(label, Integral) for label in labels):
        return [int(label) for label in labels]
    return labels if labels and all(isinstance(label, str) for label in labels) else None


def read_inputs(views: list[Any], metrics: list[str], names: list[str], n_fitted: int | None = None) -> Inputs:
    """Align and check the views. ``n_fitted`` is given for new samples, which may lack views."""
    views, index = _align(views, names)
    matrices, columns = [], []
    for view, metric, name in zip(views, metrics, names, strict=True):
        if view is None and n_fitted is None:
            raise ValueError(f"{name} is None: only new samples may lack it")
        if metric == "precomputed" and _is_neighbor_lists(view):
            view = _lists_to_csr(view, name, n_fitted)
        elif metric == "precomputed" and _is_table(view) and n_fitted is None and set(view.columns) == set(view.index):
            view = view[view.index]
        matrices.append(None if view is None else as_matrix(view, name))
        columns.append(column_labels(view))
    lengths = {position: matrix.shape[0] for position, matrix in enumerate(matrices) if matrix is not None}
    if not lengths:
        raise ValueError("every view is None: give at least one")
    if len(set(lengths.values())) > 1:
        listing = ", ".join(f"{names[position]} has {length}" for position, length in lengths.items())
        raise ValueError(f"the numbers of rows must be the same, but {listing}")
    return Inputs(matrices, names, columns, index)


def group_codes(groups: Any, n: int, index: Any) -> np.ndarray | None:
    if groups is None:
        return None
    if _is_table(groups) and index is not None and not groups.index.equals(index) and index.isin(groups.index).all():
        groups = groups.loc[index]
    labels = np.asarray(groups)
    if labels.shape != (n,):
        raise ValueError(f"groups must have one label for each of the {n} samples, but has shape {labels.shape}")
    distinct, codes = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("groups has one label only, and neighbours must come from other groups")
    return codes


def row_numbers(rows: Any, n: int, name: str) -> np.ndarray:
    """Positions from a number, a list, a slice or a mask; None means all."""
    selector = slice(None) if rows is None else rows if isinstance(rows, slice) else np.atleast_1d(rows)
    try:
        return np.arange(n)[selector].ravel() if isinstance(selector, slice) or selector.size else np.empty(0, int)
    except IndexError as error:
        raise ValueError(f"{name} must be positions among the {n} fitted samples: {error}") from error
