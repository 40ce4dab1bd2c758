"""From a command's sources and options to aligned views."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sparse_ad.cli.options import per_view
from sparse_ad.cli.pairing import Source, SourcePairing, finds_offsets
from sparse_ad.errors import Message, require, use
from sparse_ad.io import LoadedView, TableOptions, open_source, read_labels
from sparse_ad.io.annotated import is_annotated, modalities
from sparse_ad.io.destination import Destination
from sparse_ad.io.frames import FrameProjection, FrameStream
from sparse_ad.io.frames.source import FrameSource
from sparse_ad.io.location import Location
from sparse_ad.io.tables.ids import is_clock_name

_FRAME_OPTIONS = ("project", "crop", "grey", "resize", "stride", "frames")
_DURATION = re.compile(r"\d+(:| days? )")


def expand(names: Sequence[str]) -> list[str]:
    """A MuData file on its own stands for all its modalities."""
    if len(names) == 1 and is_annotated(location := Location.parse(names[0])) and not location.inner:
        return [f"{names[0]}:{modality}" for modality in modalities(location)] or list(names)
    return list(names)


def destination(arguments: Namespace, names: Sequence[str | None]) -> Destination:
    """The checked output of a command that reads ``names``."""
    names = [*names, *(arguments.times or ())]
    locations = [Location.parse(name) for name in names if name and name != "-"]
    for location in locations:
        is_output = arguments.output.exists() and location.path.exists() and arguments.output.samefile(location.path)
        if is_output and location.inner.rpartition("/")[2] == f"X_{arguments.key}":
            raise ValueError(f"the result would replace the input {location}: choose another --key")
    return Destination(arguments.output, arguments.key, [location.path for location in locations])


def new_projections(arguments: Namespace, n_views: int) -> list[FrameProjection]:
    n_components = None if arguments.project == "none" else arguments.project or 64
    return [
        FrameProjection(n_components, arguments.seed, crop=crop, grey=arguments.grey, resize=resize)
        for crop, resize in zip(
            per_view(arguments, "crop", n_views), per_view(arguments, "resize", n_views), strict=True
        )
    ]


def _read_times(name: str | None, options: TableOptions) -> np.ndarray | None:
    if name is None:
        return None
    column = read_labels(
        name, replace(options, drop_columns=(), label_columns=(), features=(), id_column="none", transpose=None)
    )
    cells = column.data[:, 0]
    try:
        return cells if cells.dtype.kind in "mM" else cells.astype(np.float64)
    except ValueError:
        # They are text, so the first of a bare list passes for its heading.
        cells = [*(heading for heading in column.columns or () if re.match(r"\d{4}|\d+:", heading)), *cells]
        pandas = require("pandas", "tables")
        if _DURATION.match(str(cells[0])):
            times = pandas.to_timedelta(cells, errors="coerce")
        else:
            times = pandas.to_datetime(cells, errors="coerce", format="ISO8601", utc=True).tz_localize(None)
        if times.hasnans:
            forms, wrong = "13:00:00.2 or 2024-04-07 13:00:00.2", cells[times.isna().argmax()]
            raise ValueError(f"{name} must hold seconds, or times as in {forms}, not {wrong!r}") from None
        return times.to_numpy()


def open_sources(
    names: Sequence[str],
    arguments: Namespace,
    options: Sequence[TableOptions],
    projections: Sequence[FrameProjection | None],
) -> dict[int, Source]:
    """Open every source but ``-``, by its position, and check what can be checked without decoding a frame."""
    offsets = [0] * len(names) if finds_offsets(arguments) else per_view(arguments, "offset", len(names), 0)
    strides, time_names = per_view(arguments, "stride", len(names), 1), per_view(arguments, "times", len(names))
    sources = {}
    for at, name in enumerate(names):
        if name == "-":
            continue
        content, times = open_source(name, options[at]), _read_times(time_names[at], options[at])
        if isinstance(content, FrameSource):
            if projections[at] is None:
                raise ValueError(f"{name} holds frames, but the model has no projection for that view")
            stream = FrameStream(content, offsets[at], strides[at], arguments.frames, times)
            sources[at] = Source(stream, projections[at])
        elif strides[at] > 1:
            raise ValueError(f"--stride is for image streams, and {name} is a table: give one value for each view")
        elif offsets[at] and offsets[at] >= len(content):
            raise ValueError(f"{name} has {len(content)} rows, so --offset {offsets[at]} leaves none")
        else:
            sources[at] = Source(content, None, offsets[at], times)
    pairing = SourcePairing(list(sources.values()), arguments)
    if not pairing.streams and (given := [name for name in _FRAME_OPTIONS if getattr(arguments, name, None)]):
        raise ValueError(f"--{given[0]} is for image streams, and these are tables; frames need (n, height, width)")
    return sources


@contextmanager
def suggesting_times(views: Sequence[LoadedView]) -> Iterator[None]:
    """Around aligning these views. Ids that are times seldom match, and a better remedy then comes first."""
    try:
        yield
    except ValueError as error:
        timed = [view for view in views if view.ids is not None and is_clock_name(view.id_name)]
        clocks = [view for view in timed if not view.id_name.lower().startswith("frame")]
        if len(clocks) < 2 or not isinstance(fault := error.args[0], Message):
            raise
        columns = ",".join(f"{Location.parse(view.name).path}:{view.id_name}" for view in clocks)
        remedies = [use("times", columns, "to pair each row with the nearest in time"), *fault.remedies]
        raise ValueError(Message(*fault.cause, remedies=remedies)) from None


def load_paired(
    sources: Sequence[Source], arguments: Namespace, labels: Sequence[LoadedView] = ()
) -> tuple[list[LoadedView], list[str]]:
    """The paired rows of the sources and then of ``labels``, and what to tell the user about the pairing.

    Each stream's ``content`` becomes its paired frames.
    """
    return SourcePairing(sources, arguments).load(labels)
