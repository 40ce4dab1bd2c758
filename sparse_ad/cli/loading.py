"""From a command's sources and options to aligned views."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparse_ad.cli.options import job_settings, per_view
from sparse_ad.errors import DataWarning
from sparse_ad.inputs.staging import Unread
from sparse_ad.io import LoadedView, TableOptions, open_source
from sparse_ad.io.annotated import is_annotated, modalities
from sparse_ad.io.destination import Destination
from sparse_ad.io.frames import FrameProjection, FrameStream, check_aligned
from sparse_ad.io.frames.source import FrameSource
from sparse_ad.io.location import Location

_FRAME_OPTIONS = ("project", "crop", "grey", "resize", "offset", "stride", "frames")


@dataclass
class Source:
    """A view's source once it is open: a table, or a stream that is yet to be decoded."""

    content: LoadedView | FrameStream
    projection: FrameProjection | None = None

    def outline(self) -> Any:
        """Stands for the view's data in a plan, without decoding the stream."""
        if isinstance(self.content, LoadedView):
            return self.content.data
        assert self.projection is not None and self.content.length is not None
        width = self.projection.n_components or next(self.content.read(self.projection.options)).size
        return Unread((self.content.length, width))

    def load(self, arguments: Namespace) -> LoadedView:
        if isinstance(self.content, LoadedView):
            return self.content
        if self.projection is None:
            raise ValueError(f"{self.content.name} holds frames, but the model has no projection for that view")
        rows = self.projection.transform(self.content, **job_settings(arguments))
        return LoadedView(self.content.name, rows)


def expand(names: Sequence[str]) -> list[str]:
    """A MuData file on its own stands for all its modalities."""
    if len(names) == 1 and is_annotated(location := Location.parse(names[0])) and not location.inner:
        return [f"{names[0]}:{modality}" for modality in modalities(location)] or list(names)
    return list(names)


def destination(arguments: Namespace, names: Sequence[str | None]) -> Destination:
    """The checked output of a command that reads ``names``."""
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


def open_sources(
    names: Sequence[str],
    arguments: Namespace,
    options: Sequence[TableOptions],
    projections: Sequence[FrameProjection | None],
) -> dict[int, Source]:
    """Open every source but ``-``, by its position, and check what can be checked without decoding a frame."""
    offsets, strides = per_view(arguments, "offset", len(names), 0), per_view(arguments, "stride", len(names), 1)
    sources = {}
    for position, name in enumerate(names):
        if name == "-":
            continue
        content = open_source(name, options[position])
        if isinstance(content, FrameSource):
            stream = FrameStream(content, offsets[position], strides[position], arguments.frames)
            sources[position] = Source(stream, projections[position])
        elif offsets[position] or strides[position] > 1:
            raise ValueError(f"--offset and --stride are for image streams, and {name} is a table: give one per view")
        else:
            sources[position] = Source(content)
    contents = [source.content for source in sources.values()]
    streams = [content for content in contents if isinstance(content, FrameStream)]
    if not streams and (given := [name for name in _FRAME_OPTIONS if getattr(arguments, name, None)]):
        raise ValueError(f"--{given[0]} is for image streams, and these are tables; frames need (n, height, width)")
    check_aligned(streams, arguments.ignore_gaps)
    for stream in streams[:1]:
        for table in contents:
            if isinstance(table, LoadedView) and len(table) != stream.length:
                raise ValueError(f"{stream.name} gives {stream.length} frames and {table.name} has {len(table)} rows")
        if len(streams) == 1 and not arguments.ignore_gaps and (gaps := stream.gaps()):
            where = stream.source.label(stream.indices[gaps[0]])
            warnings.warn(f"frames seem to be missing just before {where}", DataWarning, stacklevel=1)
    return sources


def load_paired(
    sources: Sequence[Source], arguments: Namespace, labels: Sequence[LoadedView] = ()
) -> tuple[list[LoadedView], list[str]]:
    """The paired rows of the sources and then of ``labels``, and what to tell the user about the pairing."""
    return [*(source.load(arguments) for source in sources), *labels], []
