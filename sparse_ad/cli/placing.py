"""The work of ``sparse-ad transform``: read new samples, load a model, place them and write."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from sparse_ad.cli import budget, loading
from sparse_ad.cli.table_reading import table_options
from sparse_ad.cli.wording import one_line
from sparse_ad.engine.planning import overhead, plan_transform
from sparse_ad.estimators.loading import KINDS
from sparse_ad.estimators.storage import preview_model, read_model
from sparse_ad.io import LoadedView
from sparse_ad.io.align import align_views, match_columns
from sparse_ad.io.frames import FrameProjection


def _read(
    sources: dict[int, loading.Source], columns: list[list[str] | None], arguments: Namespace
) -> tuple[list[LoadedView], list[str]]:
    paired, pairing = loading.load_paired(list(sources.values()), arguments)
    views = [match_columns(view, columns[at], arguments.runtime) for at, view in zip(sources, paired, strict=True)]
    if graphs := [view.name for view in views if view.is_graph]:
        raise ValueError(f"{graphs[0]} holds distances among its own samples, not from them to the fitted ones")
    with loading.suggesting_times(views):
        return align_views(views, arguments.allow_missing, arguments.by_position, arguments.runtime), pairing


def transform(arguments: Namespace) -> None:
    names, runtime = loading.expand(arguments.views), budget.share_runtime(arguments)
    destination = loading.destination(arguments, [*names, str(arguments.model)])
    view_features, metadata, outline = preview_model(arguments.model, KINDS)
    columns = [labels if labels and isinstance(labels[0], str) else None for labels in view_features]
    if len(columns) != len(names) or set(names) == {"-"}:
        raise ValueError(f"{arguments.model} takes {len(columns)} views: give at least one, and - for each missing one")
    arguments.drop_columns = arguments.drop_columns + metadata.get("drop_columns", [])
    options = table_options(arguments, names)
    options = [replace(own, features=tuple(fitted or ())) for own, fitted in zip(options, columns, strict=True)]
    saved = metadata.get("projections", [None] * len(names))
    projections = [settings and FrameProjection(**settings) for settings in saved]

    def plan(matrices: list[Any]) -> Any:
        return plan_transform(matrices, outline, runtime)

    def later(matrices: list[Any]) -> float:
        n = matrices[0].shape[0]
        return overhead(runtime) + outline.resident + 8 * n * outline.n_functions + destination.writing_bytes(n)

    sources, _ = budget.open_within_limit(names, arguments, options, projections, plan, later)
    views, pairing = _read(sources, columns, arguments)
    destination.check_rows(views[0])
    views = budget.all_read(views, sources.values(), later, arguments)
    given = {position: view.data for position, view in zip(sources, views, strict=True)}
    plan(matrices := [given.get(position) for position in range(len(names))])
    model: Any = read_model(arguments.model, KINDS, runtime)
    if arguments.allow_missing and "allow_missing" in model.get_params():
        model.set_params(allow_missing=True)
    model._view_names = names
    embedding = model.transform(matrices if names[1:] else matrices[0])
    destination.write(replace(views[0], data=embedding), runtime)
    for line in pairing:
        print(one_line(line))
    print(f"Wrote {len(embedding):,} samples x {embedding.shape[1]} coordinates to {arguments.output}")
