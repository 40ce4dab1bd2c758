"""Pairs the rows of views: by id where they have ids, and otherwise by position."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparse_ad.errors import Message, use
from sparse_ad.io.view import LoadedView, listing

_BY_POSITION = use("by_position", True, "to pair rows whatever their ids")


def align_views(
    views: Sequence[LoadedView], allow_missing: bool = False, by_position: bool = False
) -> list[LoadedView]:
    """Put every view's rows in the order of the first view that has ids.

    Parameters
    ----------
    views : list of LoadedView
    allow_missing : bool
        Keep a sample that some views lack, and give it a row of NaN there.
    by_position : bool
        Pair rows in the order in which they stand, whatever their ids.

    Returns
    -------
    list of LoadedView
        Of one length, and all with the same ``ids``.
    """
    if by_position:
        first_named = next((view for view in views if view.ids is not None), None)
        views = [view if view is first_named else replace(view, ids=None) for view in views]
    named = [view for view in views if view.ids is not None]
    unnamed = [view for view in views if view.ids is None]
    if all(np.array_equal(view.ids, named[0].ids) for view in named[1:]):  # type: ignore[arg-type]
        _check_positions(views)
        return [replace(view, ids=named[0].ids, id_name=named[0].id_name) for view in views] if named else list(views)
    if unnamed:
        raise ValueError(
            f"{unnamed[0].name} has no ids and the other views list theirs differently, so its rows cannot be paired"
        )
    rows = [index_by_id(view) for view in views]
    ids = list(dict.fromkeys(name for row_of in rows for name in row_of))
    for view, row_of in zip(views, rows, strict=True):
        if len(row_of) < len(ids) and (not allow_missing or not row_of.keys() & rows[0].keys()):
            absent = [name for name in ids if name not in row_of]
            raise ValueError(
                Message(
                    f"{view.name} lacks {len(absent)} of the {len(ids)} ids ({listing(absent, 3)})",
                    remedies=[use("allow_missing", True, "to keep samples that lack a view"), _BY_POSITION],
                )
            )
    ordered = [
        take_rows(view, [row_of.get(name, -1) for name in ids]) for view, row_of in zip(views, rows, strict=True)
    ]
    return [replace(view, ids=np.array(ids, object), id_name=views[0].id_name) for view in ordered]


def _check_positions(views: Sequence[LoadedView]) -> None:
    for view in views[1:]:
        if len(view) != len(views[0]):
            raise ValueError(f"{views[0].name} has {len(views[0])} rows and {view.name} has {len(view)}")
    holed = [view for view in views if view.empty_rows]
    for view in holed[1:]:
        if set(view.empty_rows) != set(holed[0].empty_rows):
            raise ValueError(
                Message(
                    f"{holed[0].name} and {view.name} have empty rows in different places, and no ids to pair rows by",
                    remedies=[
                        ["remove those rows"],
                        use("allow_missing", True, "if they are samples that lack a view"),
                    ],
                )
            )


def index_by_id(view: LoadedView) -> dict[str, int]:
    """Each id's row."""
    assert view.ids is not None
    row_of = {name: row for row, name in enumerate(view.ids)}
    if len(row_of) < len(view):
        repeated = [name for name, count in Counter(view.ids).items() if count > 1]
        raise ValueError(
            Message(
                f"{view.name} repeats ids ({listing(repeated, 3)})",
                remedies=[use("id_column", ..., "to name a unique column"), _BY_POSITION],
            )
        )
    return row_of


def take_rows(view: LoadedView, order: Sequence[int]) -> LoadedView:
    """The view's rows in ``order``, where -1 gives a row of NaN."""
    rows = np.asarray(order)
    is_absent = rows < 0
    data = (view.data.tocsr() if hasattr(view.data, "nnz") else view.data)[rows]
    if view.is_graph:
        if is_absent.any():
            raise ValueError(f"{view.name} holds distances, so it must cover every sample")
        return replace(view, data=data[:, rows], columns=view.columns and [view.columns[row] for row in rows])
    if is_absent.any():
        data = np.asarray(data.toarray() if hasattr(data, "nnz") else data, np.result_type("f4", data.dtype))
        data[is_absent] = np.nan
    return replace(view, data=data)


def match_columns(view: LoadedView, columns: list[str] | None) -> LoadedView:
    """The view with exactly these columns in this order, where both it and they have names."""
    if columns is None or view.columns is None or view.columns == columns:
        return view
    spelling = str if set(columns) <= set(view.columns) else str.lower
    position_of = {spelling(name): position for position, name in enumerate(view.columns)}
    if absent := [name for name in columns if spelling(name) not in position_of]:
        raise ValueError(f"{view.name} lacks columns that the model was fitted on: {listing(absent)}")
    if len(position_of) < len(view.columns):
        raise ValueError(f"{view.name} repeats column names, so they cannot be matched with those of the model")
    return replace(view, data=view.data[:, [position_of[spelling(name)] for name in columns]], columns=columns)
