"""Pairs the rows of views: by id where they have ids, and otherwise by position."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from sparse_ad.errors import DataWarning, Message, use
from sparse_ad.inputs.staging import staged
from sparse_ad.io.blocks import gather_rows
from sparse_ad.io.view import LoadedView, listing
from sparse_ad.runtime import Runtime

INDEX_BYTES = 150  # for each row, while its id is looked up
_BY_POSITION = use("by_position", True, "to pair rows whatever their ids")


def align_views(
    views: Sequence[LoadedView], allow_missing: bool = False, by_position: bool = False, runtime: Runtime | None = None
) -> list[LoadedView]:
    """Put every view's rows in the order of the first view that has ids.

    Parameters
    ----------
    views : list of LoadedView
    allow_missing : bool
        Keep a sample that some views lack, and give it a row of NaN there.
    by_position : bool
        Pair rows in the order in which they stand, whatever their ids.
    runtime : Runtime, optional
        Holds the views whose rows have to move.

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
        if named and unnamed and not by_position:
            _warn_if_reordered(named[0], unnamed[0])
        return [replace(view, ids=named[0].ids, id_name=named[0].id_name) for view in views] if named else list(views)
    if unnamed:
        raise ValueError(
            f"{unnamed[0].name} has no ids and the other views list theirs differently, so its rows cannot be paired"
        )
    place_of = index_by_id(views[0])
    places = [np.arange(n_first := len(place_of))]
    for view in views[1:]:
        assert view.ids is not None
        places.append(np.fromiter((place_of.setdefault(name, len(place_of)) for name in view.ids), int, len(view)))
    ids, aligned = np.array(list(place_of), object), []
    del place_of
    for view, own in zip(views, places, strict=True):
        if own.min() >= n_first:
            _refuse_if_transposed(views[0], view)
    for view, own in zip(views, places, strict=True):
        order = np.full(len(ids), -1)
        order[own] = np.arange(len(own))
        if np.count_nonzero(order >= 0) < len(own):
            index_by_id(view)  # names the ids that repeat
        if len(own) < len(ids) and (not allow_missing or own.min() >= n_first):
            raise ValueError(
                Message(
                    f"{view.name} lacks {len(ids) - len(own)} of the {len(ids)} ids ({listing(ids[order < 0], 3)})",
                    remedies=[use("allow_missing", True, "to keep samples that lack a view"), _BY_POSITION],
                )
            )
        aligned.append(replace(take_rows(view, order, runtime), ids=ids, id_name=views[0].id_name))
    return aligned


def _refuse_if_transposed(first: LoadedView, second: LoadedView) -> None:
    """For views with no id in common: their samples may be where we took the features to be."""
    for view, other in (first, second), (second, first):
        for names, what in (other.ids, "ids"), (other.columns, "columns"):
            if names is not None and view.columns and 2 * len(set(view.columns) & set(names)) > max(len(names), 20):
                raise ValueError(
                    Message(
                        f"{view.name} and {other.name} share no ids, but the columns of the first are the {what} of "
                        "the second",
                        remedies=[use("transpose", True, "for each table whose columns are samples"), _BY_POSITION],
                    )
                )


def _warn_if_reordered(named: LoadedView, unnamed: LoadedView) -> None:
    """Row numbers out of order show that a table was sorted or shuffled, but not whether the other view was too."""
    assert named.ids is not None
    if named.ids.dtype != object or not all(str(name).isdecimal() for name in named.ids):
        return
    numbers = named.ids.astype(np.float64)
    if numbers.min() <= 1 and numbers.max() - numbers.min() == len(numbers) - 1 and (np.diff(numbers) < 0).any():
        cause = (
            f"{named.name} has row numbers that are out of order ({listing(named.ids, 3)}), and {unnamed.name} has no "
            "ids, so their rows are paired as they stand"
        )
        remedies = [["sort the first by those numbers"], use("by_position", True, "to confirm it")]
        warnings.warn(Message(cause, remedies=remedies), DataWarning, stacklevel=3)


def _check_positions(views: Sequence[LoadedView]) -> None:
    for view in views[1:]:
        if len(view) != len(views[0]):
            turned = [one.name for one, other in permutations((views[0], view)) if one.data.shape[1] == len(other)]
            advice = f": if the columns of {turned[-1]} are its samples, transpose it" if turned else ""
            raise ValueError(f"{views[0].name} has {len(views[0])} rows and {view.name} has {len(view)}{advice}")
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


def take_rows(view: LoadedView, order: Sequence[int] | np.ndarray, runtime: Runtime | None = None) -> LoadedView:
    """The view's rows in ``order``, where -1 gives a row of NaN."""
    rows, runtime = np.asarray(order), runtime or Runtime()
    if np.array_equal(rows, np.arange(len(view))):
        return view
    if view.is_graph and (rows < 0).any():
        raise ValueError(f"{view.name} holds distances, so it must cover every sample")
    data = gather_rows(staged(view.data, view.name, runtime), rows, runtime, rows if view.is_graph else None)
    columns = [view.columns[row] for row in rows] if view.is_graph and view.columns else view.columns
    return replace(view, data=data, columns=columns)


def match_columns(view: LoadedView, columns: list[str] | None, runtime: Runtime) -> LoadedView:
    """The view with exactly these columns in this order, where both it and they have names."""
    if columns is None or view.columns is None or view.columns == columns:
        return view
    spelling = str if set(columns) <= set(view.columns) else str.lower
    position_of = {spelling(name): position for position, name in enumerate(view.columns)}
    if absent := [name for name in columns if spelling(name) not in position_of]:
        raise ValueError(f"{view.name} lacks columns that the model was fitted on: {listing(absent)}")
    if len(position_of) < len(view.columns):
        raise ValueError(f"{view.name} repeats column names, so they cannot be matched with those of the model")
    positions = [position_of[spelling(name)] for name in columns]
    return replace(view, data=gather_rows(view.data, np.arange(len(view)), runtime, positions), columns=columns)
