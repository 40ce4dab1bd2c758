"""One memory limit for a whole command. Every step is planned before the first begins, so a refusal is quick."""

from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from scipy import sparse

from sparse_ad.cli import loading
from sparse_ad.cli.options import job_settings
from sparse_ad.cli.pairing import finds_offsets
from sparse_ad.engine.explained import VARIABLE_ROWS
from sparse_ad.engine.footprint import values_per_row
from sparse_ad.engine.planning import MIB, Plan, overhead
from sparse_ad.inputs.staging import Unread, staged, unread_sparse
from sparse_ad.io import LoadedView, TableOptions
from sparse_ad.io.align import INDEX_BYTES
from sparse_ad.io.blocks import BLOCK_BYTES
from sparse_ad.io.frames import FrameProjection
from sparse_ad.io.sources import outline_source
from sparse_ad.io.view import TEXT_BYTES, Outline
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.limits import keep_no_freed_memory

_TIGHT = 1.5  # a limit below this times the plan is worth some speed
_DRAWING, _PICTURE, _PANDAS = 90 * MIB, 15 * MIB, 40 * MIB
_LEFT_BY_READERS = 12 * MIB  # their threads, caches and lazily loaded code

# Plans the work on views of these shapes, and holds the runtime to it.
Planner = Callable[[list[Any]], Plan]
# For views of these shapes, the most that any step after that work holds.
Later = Callable[[list[Any]], float]


def report_bytes(matrices: Sequence[Any] = (), count: int = 0, n_pictures: int = 0) -> float:
    """What drawing any report holds: Matplotlib, its pictures, a few numbers a sample, and a sample of one view."""
    n = matrices[0].shape[0] if matrices else 0
    planes = (20 * min(min(n, 2000) * data.shape[1], 2**23) for data in matrices)
    drivers = (16 * min(n, VARIABLE_ROWS) * values_per_row(data) for data in matrices if sparse.issparse(data))
    return _DRAWING + _PICTURE * n_pictures + n * (70 + 2 * count) + max([0, *planes, *drivers])


def leave_room_for_report(arguments: Namespace, n_pictures: int) -> None:
    """For a command whose work plans itself, and whose report shows maps."""
    if arguments.report:
        arguments.runtime.set_aside(passing=overhead(arguments.runtime) + report_bytes(n_pictures=n_pictures))


def share_runtime(arguments: Namespace) -> Runtime:
    """The runtime of every step of the command."""
    arguments.runtime = Runtime(**job_settings(arguments))
    return arguments.runtime


def _with_rows(data: Any, n: int, is_padded: bool) -> Any:
    """Lengths may differ until rows are paired. Padding the samples that a view lacks makes it dense."""
    if data is None or data.shape[0] == n:
        return data
    shape = n, data.shape[1]
    return (
        unread_sparse(shape, data.nnz, data.dtype)
        if sparse.issparse(data) and not is_padded
        else Unread(shape, data.dtype)
    )


def _plan(
    planner: Planner, later: Later, views: list[Outline], labels: list[Outline], n: int, arguments: Namespace
) -> Plan:
    everything, runtime = views + labels, arguments.runtime
    kept = max(view.names for view in views) + sum(label.names for label in labels)
    aligning = BLOCK_BYTES + INDEX_BYTES * n if any(view.names for view in everything) else 0
    reading = sum(each.names for each in everything) - kept + max(aligning, *(each.reading for each in everything))
    most = max(each.reading for each in everything)
    lasting = kept + (_LEFT_BY_READERS + most / 10 if most else 0)
    matrices = [_with_rows(view.data, n, arguments.allow_missing) for view in views]
    runtime.set_aside(lasting, max(reading, later([data for data in matrices if data is not None])))
    plan = planner(matrices)
    # Should a reader reserve memory of its own, it must still leave room for all the steps to come.
    runtime.set_aside(0, plan.budget.needed - lasting)
    if plan.budget.scratch:  # the views are only read, so they are the first to go to disk
        runtime.spare_memory()
    if plan.budget.limit and plan.budget.limit < _TIGHT * plan.memory:
        keep_no_freed_memory()
    return plan


def _plan_outlines(
    planner: Planner, later: Later, views: list[Outline], labels: list[Outline], arguments: Namespace
) -> Plan:
    lengths = [view.data.shape[0] for view in views if view.data is not None]
    if arguments.times:  # read as text, and kept as numbers
        labels = [*labels, Outline(None, _PANDAS + 24 * sum(lengths), 3 * TEXT_BYTES * max(lengths))]
    if finds_offsets(arguments):
        from sparse_ad.io.pairing.offsets import search_bytes

        views = [view._replace(reading=max(view.reading, search_bytes(max(lengths)))) for view in views]
    try:
        return _plan(planner, later, views, labels, max(lengths), arguments)
    except MemoryError:
        named = [view.data.shape[0] for view in views if view.names]
        if arguments.allow_missing and len(named) > 1:  # the limit that is named must do however few ids they share
            _plan(planner, later, views, labels, sum(named), arguments)
        raise


def _with_insets(later: Later, sources: Collection[loading.Source], arguments: Namespace) -> Later:
    """A report decodes a few frames of each stream again."""
    decoding = max(source.decoding_bytes(1) for source in sources) if getattr(arguments, "report", None) else 0
    return lambda matrices: later(matrices) + decoding


def open_within_limit(
    names: Sequence[str],
    arguments: Namespace,
    options: Sequence[TableOptions],
    projections: Sequence[FrameProjection | None],
    planner: Planner,
    later: Later,
    labels: Sequence[Callable[[], Outline]] = (),
) -> tuple[dict[int, loading.Source], Plan | None]:
    """The open sources, unless this is a dry run; and the plan, if there is a limit or this is a dry run."""
    runtime, is_dry = arguments.runtime, getattr(arguments, "dry_run", False)
    if runtime.limit is None and not is_dry:
        return loading.open_sources(names, arguments, options, projections), None
    with runtime.stage("planning"):
        views = [
            Outline(None) if name == "-" else outline_source(name, own)
            for name, own in zip(names, options, strict=True)
        ]
        label_outlines = [outline() for outline in labels]
    if all(view.data is not None or name == "-" for view, name in zip(views, names, strict=True)):
        plan = runtime.with_threads_that_fit(lambda: _plan_outlines(planner, later, views, label_outlines, arguments))
        return {} if is_dry else loading.open_sources(names, arguments, options, projections), plan
    # Only an open stream tells its length. A table beside it has a row a frame, so it is soon read.
    runtime.spare_memory()
    sources = loading.open_sources(names, arguments, options, projections)

    def plan_with_streams() -> Plan:
        opened = list(views)
        for at, source in sources.items():
            decoding = source.decoding_bytes(runtime.n_threads)
            opened[at] = views[at]._replace(data=source.outline(), reading=max(views[at].reading, decoding))
        return _plan_outlines(
            planner, _with_insets(later, sources.values(), arguments), opened, label_outlines, arguments
        )

    return sources, runtime.with_threads_that_fit(plan_with_streams)


def all_read(
    views: Sequence[LoadedView], sources: Collection[loading.Source], later: Later, arguments: Namespace
) -> list[LoadedView]:
    """The aligned views with their data read. From here on, room is left only for the steps after the work."""
    runtime = arguments.runtime
    views = [replace(view, data=staged(view.data, view.name, runtime)) for view in views]
    for source, view in zip(sources, views, strict=True):
        if isinstance(source.content, LoadedView):
            source.content = view  # frees its rows in their first order, and its own copy of the ids
    if runtime.limit is not None:
        runtime.set_aside(0, _with_insets(later, sources, arguments)([view.data for view in views]))
    return views
