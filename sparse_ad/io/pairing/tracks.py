"""Pairs streams and tables alike: by their times, or by their positions once their starts are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.errors import Message, use
from sparse_ad.io.blocks import gather_rows
from sparse_ad.io.frames.source import Indices
from sparse_ad.io.pairing.times import as_seconds, match, nearest, usual_interval
from sparse_ad.runtime import Runtime


@dataclass
class Track:
    """The stored frames or rows of a view that are to be paired."""

    name: str
    indices: Indices
    read: Callable[[Indices], Any]  # the matrix of those with these numbers
    times: Array | None = None  # of all that are stored
    clock: str | None = None  # tracks that name one clock share it; with None, it starts at the first index
    unit: str = "frame"

    def give_times(self, times: Any, n_stored: int) -> None:
        self.times, is_dated = as_seconds(times, n_stored, self.name)
        self.clock = "dates" if is_dated else "given"

    @property
    def stride(self) -> int:
        return self.indices.step if isinstance(self.indices, range) else 1

    @property
    def candidates(self) -> Indices:
        """A stride thins the moments, but any frame may be the nearest to one."""
        return range(self.indices[0], self.indices[-1] + 1) if isinstance(self.indices, range) else self.indices


class Pairing(NamedTuple):
    views: list[Any]
    indices: list[Indices]
    summary: list[str]


def as_array(indices: Indices) -> Array:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else indices


def rows_of(data: Any, rows: Indices, runtime: Runtime) -> Any:
    """Rising rows of a matrix. A run of them is not copied."""
    if isinstance(data, np.ndarray) and rows[-1] - rows[0] == len(rows) - 1:
        return data[rows[0] : rows[-1] + 1]
    return data if len(rows) == data.shape[0] else gather_rows(data, as_array(rows), runtime)


def elapsed(track: Track, by_time: bool) -> Array:
    """The candidates' times from the first: in seconds, or else in strides."""
    ticks = as_array(track.candidates)
    if by_time and track.times is not None:
        return track.times[ticks] - track.times[ticks[0]]
    return np.arange(len(ticks)) / track.stride


def _starts_by_clock(tracks: Sequence[Track]) -> list[float]:
    """Tracks that share no clock are taken to start together."""
    zeros: dict[Any, float] = {}
    firsts = [0 if track.times is None else track.times[track.indices[0]] for track in tracks]
    return [
        first - zeros.setdefault(track.clock, first) if track.clock else 0
        for track, first in zip(tracks, firsts, strict=True)
    ]


def _tell_start(first: Track, other: Track, start: float, doubt: float, times: Sequence[Array], by_time: bool) -> str:
    early, late, own = (first, other, times[0]) if start >= 0 else (other, first, times[1])
    count, doubt = int(nearest(own, abs(start))), round(doubt / usual_interval(own))
    about = f", give or take {doubt:,}" * bool(doubt)
    if not count:
        return f"{other.name} starts with {first.name}{about}."
    seconds = f" ({abs(start):.3f} s)" * by_time
    return f"{early.name} starts {count:,} {early.unit}{'s' * (count > 1)}{seconds} before {late.name}{about}."


def _match(tracks: Sequence[Track], times: Sequence[Array], by_time: bool) -> tuple[list[Array], str]:
    """For each track, the positions among its candidates that are paired; and that in words."""
    intervals = [usual_interval(own) for own in times]
    paces = np.array([interval * track.stride for interval, track in zip(intervals, tracks, strict=True)])
    slowest = int(np.argmax(paces > 0.999 * paces.max()))  # of equals, the first
    leader, moments = tracks[slowest], times[slowest][:: tracks[slowest].stride]
    kept, positions = match(moments, [*times[:slowest], *times[slowest + 1 :]])
    positions.insert(slowest, kept * leader.stride)
    if len(kept) < min(2, len(moments), *map(len, times)):
        spans = (
            f"{track.name} ({own[0]:,.1f} s to {own[-1]:,.1f} s)" for track, own in zip(tracks, times, strict=True)
        )
        raise ValueError(
            Message(
                f"going by their times, {' and '.join(spans)} have too few moments in common",
                remedies=[use("offset", "auto", "if their clocks differ"), use("by_position", True, "to ignore them")],
            )
        )
    if not by_time:
        return positions, f"Paired by position: {len(kept):,} rows that all views cover."
    rates = " and ".join(f"{1 / interval:.4g}" for interval in intervals)
    text = f"Paired by time, at {rates} a second: {len(kept):,} of the {len(moments):,} {leader.unit}s of {leader.name}"
    n_within = kept[-1] + 1 - kept[0]
    counts = {"with no partner near enough": n_within - len(kept), "at the ends": len(moments) - n_within}
    left_out = " and ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    text += "." + f" Left out: {left_out}." * bool(left_out)
    for track, own, taken in zip(tracks, times, positions, strict=True):
        unused = own[-1] - own[0] - (own[taken[-1]] - own[taken[0]])
        if track is not leader and unused > 4 * paces.max():
            text += f" {unused:,.1f} s at the ends of {track.name} are not used."
    return positions, text


def pair_tracks(tracks: Sequence[Track], by_time: bool, finds_offsets: bool, runtime: Runtime) -> Pairing:
    """Read the rows that belong together. With neither times nor offsets to find, all are cut to the shortest."""
    if not by_time and not finds_offsets:
        indices = [track.indices[: min(len(track.indices) for track in tracks)] for track in tracks]
        return Pairing([track.read(own) for track, own in zip(tracks, indices, strict=True)], indices, [])
    times, summary, whole = [elapsed(track, by_time) for track in tracks], [], []
    if finds_offsets:
        from sparse_ad.io.pairing.offsets import Recording, find_starts, search_bytes

        if len(tracks) < 2:
            raise ValueError("an offset can be found only between two or more views")
        whole = [track.read(track.candidates) for track in tracks]
        runtime.reserve(search_bytes(max(map(len, times))), 0)
        with runtime.stage("finding offsets"):
            found = find_starts(list(map(Recording, (track.name for track in tracks), whole, times)), runtime)
        starts = [start.time for start in found]
        for track, start, own in zip(tracks[1:], found[1:], times[1:], strict=True):
            summary.append(_tell_start(tracks[0], track, *start, (times[0], own), by_time))
    else:
        starts = _starts_by_clock(tracks)
    positions, text = _match(tracks, [own + start for own, start in zip(times, starts, strict=True)], by_time)
    indices = [as_array(track.candidates)[own] for track, own in zip(tracks, positions, strict=True)]
    if finds_offsets:
        views = [rows_of(data, own, runtime) for data, own in zip(whole, positions, strict=True)]
    else:
        views = [track.read(own) for track, own in zip(tracks, indices, strict=True)]
    return Pairing(views, indices, [*summary, text])
