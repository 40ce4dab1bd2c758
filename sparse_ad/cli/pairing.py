"""Pairs a command's open sources, and cuts the tables and labels beside them to the same rows."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparse_ad.cli.frame_order import frame_order
from sparse_ad.cli.options import job_settings
from sparse_ad.errors import DataWarning
from sparse_ad.inputs.staging import Unread, staged
from sparse_ad.io import LoadedView, align_views
from sparse_ad.io.align import take_rows
from sparse_ad.io.frames import FrameProjection, FrameStream, check_aligned
from sparse_ad.io.frames.source import Indices
from sparse_ad.io.location import Location
from sparse_ad.io.pairing.streams import track_of
from sparse_ad.io.pairing.times import nearest
from sparse_ad.io.pairing.tracks import Track, as_array, pair_tracks, rows_of
from sparse_ad.runtime import Runtime


@dataclass
class Source:
    """A view's source once it is open: a table, or a stream that is yet to be decoded."""

    content: LoadedView | FrameStream
    projection: FrameProjection | None = None
    offset: int = 0  # of a table; a stream keeps its own, and its times
    times: np.ndarray | None = None

    def outline(self) -> Any:
        """Stands for the view's data in a plan, without decoding the stream."""
        if isinstance(self.content, LoadedView):
            return self.content.data
        assert self.projection is not None and self.content.length is not None
        return Unread((self.content.length, self.projection.width(self.content)))

    def decoding_bytes(self, n_threads: int) -> int:
        """What decoding holds besides its output."""
        if isinstance(self.content, LoadedView) or self.projection is None:
            return 0
        return self.projection.decoding_bytes(self.content, n_threads)

    def track(self, runtime: Runtime) -> Track:
        if isinstance(content := self.content, FrameStream):
            assert self.projection is not None
            return track_of(content, self.projection, runtime)
        rows = range(self.offset, len(content))
        track = Track(content.name, rows, partial(_table_rows, content, runtime=runtime), unit="row")
        if self.times is not None:
            track.give_times(self.times, len(content))
        return track

    @property
    def n_stored(self) -> int | None:
        return len(self.content) if isinstance(self.content, LoadedView) else self.content.source.length


def _table_rows(table: LoadedView, rows: Indices, runtime: Runtime) -> Any:
    if table.is_graph and len(rows) < len(table):
        raise ValueError(f"{table.name} holds distances between samples, so none of its rows can be left out")
    return rows_of(staged(table.data, table.name, runtime), rows, runtime)


def _cut(table: LoadedView, rows: Indices, data: Any) -> LoadedView:
    return replace(table, data=data, ids=None if table.ids is None else table.ids[as_array(rows)])


def _reordered(table: LoadedView, order: np.ndarray | None, runtime: Runtime) -> LoadedView:
    return table if order is None else _cut(table, order, take_rows(table, order, runtime).data)


def finds_offsets(arguments: Namespace) -> bool:
    return arguments.offset == "auto"


class SourcePairing:
    """Some sources lead: their times, offsets or lengths decide the rows. Other tables have a row for each frame."""

    def __init__(self, sources: Sequence[Source], arguments: Namespace) -> None:
        """Check all that can be checked without decoding a frame."""
        self.sources, self.arguments = sources, arguments
        self.runtime = getattr(arguments, "runtime", None) or Runtime(**job_settings(arguments))
        self.tracks = [source.track(self.runtime) for source in sources]
        self.streams = {at: each.content for at, each in enumerate(sources) if isinstance(each.content, FrameStream)}
        timed = [at for at, track in enumerate(self.tracks) if track.times is not None]
        self.ignores_times = arguments.ignore_gaps or getattr(arguments, "by_position", False)
        self.by_time = len(timed) > 1 and set(self.streams) <= set(timed) and not self.ignores_times
        if arguments.times and len(sources) > 1 and not (self.by_time or self.ignores_times):
            untimed = next(self.tracks[at] for at in [*self.streams, *range(len(sources))] if at not in timed)
            raise ValueError(f"{untimed.name} has no times of its own: give it --times too")
        if self.by_time:
            self.leaders = timed
        elif finds_offsets(arguments) or (not self.streams and any(source.offset for source in sources)):
            self.leaders = list(range(len(sources)))
        else:
            self.leaders = list(self.streams)
            check_aligned(list(self.streams.values()), self.ignores_times)

    def load(self, labels: Sequence[LoadedView]) -> tuple[list[LoadedView], list[str]]:
        tables = {at: each.content for at, each in enumerate(self.sources) if isinstance(each.content, LoadedView)}
        if not self.leaders:
            return [*tables.values(), *labels], []
        if self.streams and not getattr(self.arguments, "by_position", False):
            labels = self._put_in_frame_order(tables, labels)
        if not self.by_time and len(self.streams) == 1 and not self.ignores_times:
            self._warn_of_gaps()
        leading = [self.tracks[at] for at in self.leaders]
        data, indices, self.summary = pair_tracks(leading, self.by_time, finds_offsets(self.arguments), self.runtime)
        self.paired = dict(zip(self.leaders, indices, strict=True))
        views = {}
        for at, rows in zip(self.leaders, data, strict=True):
            if at in self.streams:
                self.sources[at].content = self.streams[at] = self.streams[at].at(self.paired[at])
                views[at] = LoadedView(self.tracks[at].name, rows)
            else:
                views[at] = _cut(tables[at], self.paired[at], rows)
        check_aligned(list(self.streams.values()), self.by_time or self.ignores_times)
        views |= {at: self._follow(tables[at], self.tracks[at].indices) for at in tables if at not in views}
        ordered = [views[at] for at in sorted(views)]
        ordered = self._with_one_set_of_ids(ordered) + [self._follow_as_label(label, tables) for label in labels]
        return ordered, self.summary + self._remarks()

    def _put_in_frame_order(self, tables: dict[int, LoadedView], labels: Sequence[LoadedView]) -> list[LoadedView]:
        """Reorders ``tables``, and gives the labels. Rows that have times are in order already."""
        orders = {}
        for at, table in tables.items():
            source = self.sources[at]
            order = frame_order(table, self.streams.values()) if source.times is None else None
            orders[Location.parse(table.name).path] = order
            source.content = tables[at] = _reordered(table, order, self.runtime)
            self.tracks[at] = source.track(self.runtime)
        own = ((label, frame_order(label, self.streams.values())) for label in labels)
        return [
            _reordered(label, orders.get(Location.parse(label.name).path, order), self.runtime) for label, order in own
        ]

    def _warn_of_gaps(self) -> None:
        (stream,) = self.streams.values()
        if gaps := stream.gaps():
            where = stream.source.label(stream.indices[gaps[0]])
            warnings.warn(f"frames seem to be missing just before {where}", DataWarning, stacklevel=1)

    def _follow(self, table: LoadedView, own: Indices, first: Sequence[int] = ()) -> LoadedView:
        """A table's length tells whose frames its rows belong to: those taken, those stored, or those paired."""
        choices: list[tuple[Track | None, int | None, np.ndarray]] = []
        for at in [*first, *self.leaders]:
            track, paired = self.tracks[at], as_array(self.paired[at])
            taken = nearest(as_array(track.indices), paired)
            choices += [(track, len(track.indices), taken), (track, self.sources[at].n_stored, paired)]
        for owner, length, positions in [*choices, (None, len(paired), np.arange(len(paired)))]:
            if length == len(own):
                if owner and len(positions) < length:
                    self.summary.append(f"{table.name} is taken to have a row for each {owner.unit} of {owner.name}.")
                rows = as_array(own)[positions]
                return _cut(table, rows, _table_rows(table, rows, self.runtime))
        leader = self.tracks[self.leaders[0]]
        advice = ": a view at its own rate needs --times" * (leader.times is not None)
        raise ValueError(
            f"{leader.name} gives {len(leader.indices)} {leader.unit}s and {table.name} has {len(own)} rows{advice}"
        )

    def _follow_as_label(self, label: LoadedView, tables: dict[int, LoadedView]) -> LoadedView:
        path = Location.parse(label.name).path
        hosts = [at for at in tables if Location.parse(tables[at].name).path == path]
        named = next((table for table in tables.values() if table.ids is not None), None)
        if not hosts and named is not None and label.ids is not None and len(label) == len(named):
            label = align_views([named, label], by_position=self.arguments.by_position)[1]
        rows = self.tracks[hosts[0]].indices if hosts and hosts[0] not in self.paired else range(len(label))
        return replace(self._follow(label, rows, [at for at in hosts if at in self.paired]), ids=None)

    def _with_one_set_of_ids(self, views: list[LoadedView]) -> list[LoadedView]:
        """The first table's if it has any, and otherwise the numbers of the first stream's frames or table's rows."""
        if named := [at for at, view in enumerate(views) if view.ids is not None]:
            # Tables that were moved against each other no longer pair by id. The others still must agree on theirs.
            is_moved = self.by_time or finds_offsets(self.arguments) or len({each.offset for each in self.sources}) > 1
            moved = [at for at in named[1:] if is_moved and {at, named[0]} & set(self.leaders)]
            return [replace(view, ids=None) if at in moved else view for at, view in enumerate(views)]
        first = min(self.streams or self.leaders)
        views[first] = replace(views[first], ids=as_array(self.paired[first]), id_name=self.tracks[first].unit)
        return views

    def _remarks(self) -> list[str]:
        leading, n_paired = [self.tracks[at] for at in self.leaders], len(self.paired[self.leaders[0]])
        if finds_offsets(self.arguments):
            # Numbers do the same only where they set the clocks, and where the ends need no cutting or can be cut.
            is_alike = len(self.streams) in (0, len(self.sources)) and not any(track.clock for track in leading)
            numbers = ",".join(str(self.paired[at][0]) for at in self.leaders)
            count = f" --frames {n_paired}" * bool(self.streams and not self.by_time)
            return [f"To skip the search, give --offset {numbers}{count}."] * is_alike
        if self.by_time and len({len(track.indices) for track in leading}) == 1:
            positions = [as_array(self.paired[at]) - self.tracks[at].indices[0] for at in self.leaders]
            if (np.diff(positions, axis=0) != 0).any():
                return ["The views have equal lengths. If one trigger drove them all, give --by-position."]
        if len(self.streams) > 1 and (untimed := [track.name for track in leading if track.times is None]):
            return [f"Paired by position, since {untimed[0]} has no times."]
        return []
