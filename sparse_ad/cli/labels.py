"""``--groups`` and ``--color``: one label a sample, from a file of its own or from a column of a view's table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparse_ad.io import LoadedView, TableOptions, align_views, read_labels
from sparse_ad.io.align import index_by_id, take_rows
from sparse_ad.io.location import Location
from sparse_ad.io.sources import outline_source, read_values
from sparse_ad.io.tables import TABLE_SUFFIXES, OpenedTable
from sparse_ad.io.view import Outline
from sparse_ad.runtime import Runtime


@dataclass
class LabelSource:
    name: str
    options: TableOptions
    hosts: list[int]  # the views that come from the same file

    @classmethod
    def among(cls, name: str, view_names: Sequence[str], options: Sequence[TableOptions]) -> "LabelSource":
        path = Location.parse(name).path.resolve()
        hosts = [
            at for at, view in enumerate(view_names) if view != "-" and Location.parse(view).path.resolve() == path
        ]
        return cls(
            name, replace(options[hosts[0] if hosts else 0], drop_columns=(), label_columns=(), transpose=None), hosts
        )

    def outline(self) -> Outline:
        return outline_source(self.name, self.options, as_labels=True)

    def columns(self) -> tuple[str, ...]:
        """The heading that the source names, if it is a table."""
        location = Location.parse(self.name)
        return OpenedTable(location, self.options, True).headings() if location.suffix in TABLE_SUFFIXES else ()

    def kept_from_features(self, options: Sequence[TableOptions]) -> list[TableOptions]:
        """The views' options, with this column no feature of its own file."""
        columns = (self.columns() or (Location.parse(self.name).inner,)) if self.hosts else ()
        return [
            replace(own, label_columns=own.label_columns + columns) if at in self.hosts else own
            for at, own in enumerate(options)
        ]

    def read(self, allow_blanks: bool = False) -> LoadedView:
        return (read_values if allow_blanks else read_labels)(self.name, self.options)

    def with_host_ids(self, labels: LoadedView, views: Sequence[LoadedView]) -> LoadedView:
        """Labels that are their table's ids have none of their own."""
        ids = next((views[at].ids for at in self.hosts if len(views[at]) == len(labels)), None)
        return replace(labels, ids=ids) if labels.ids is None else labels

    def title(self) -> str:
        location = Location.parse(self.name)
        return next(iter(self.columns()), "") or Path(location.inner).name or location.path.stem


def as_groups(labels: LoadedView) -> np.ndarray:
    """Text becomes its rank among the distinct labels, without an array as wide as the longest."""
    if (cells := labels.data[:, 0]).dtype != object:
        return cells
    rank = {label: at for at, label in enumerate(sorted(set(map(str, cells))))}
    return np.fromiter((rank[str(label)] for label in cells), int, len(cells))


def align_with_color(
    views: Sequence[LoadedView], color: LoadedView, allow_missing: bool, by_position: bool, runtime: Runtime
) -> tuple[list[LoadedView], np.ndarray]:
    """The aligned views, just as they would be without a colour, and each sample's colour or a blank."""
    if color.ids is None or by_position or all(view.ids is None or view.ids.dtype != object for view in views):
        *aligned, color = align_views([*views, replace(color, ids=None)], allow_missing, by_position, runtime)
        return aligned, color.data[:, 0]
    aligned = align_views(views, allow_missing, by_position, runtime)
    ids = aligned[0].ids
    assert ids is not None
    if np.array_equal(ids, color.ids):
        return aligned, color.data[:, 0]
    row_of = index_by_id(color)
    order = np.fromiter((row_of.get(name, -1) for name in ids), int, len(ids))
    if (order < 0).all():
        raise ValueError(f"{color.name} has none of the samples' ids: it lists {color.ids[0]!r}, and they {ids[0]!r}")
    return aligned, take_rows(color, order, runtime).data[:, 0]
