"""The work of ``sparse-ad embed``: check the outputs, read, fit, test and write."""

import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparse_ad.cli import loading
from sparse_ad.cli.options import job_settings, per_view
from sparse_ad.cli.table_reading import table_options
from sparse_ad.cli.wording import one_line
from sparse_ad.estimators.alternating import AlternatingModel
from sparse_ad.inputs.staging import Unread
from sparse_ad.io import LoadedView, align_views, read_labels
from sparse_ad.io.align import match_columns
from sparse_ad.io.destination import check_output
from sparse_ad.io.frames import FrameStream
from sparse_ad.io.location import Location
from sparse_ad.report import findings, write_report

_PER_VIEW = ("n_neighbors", "metric", "scale", "bandwidth")
_SHARED = ("n_components", "exclude_window", "focus", "n_steps", "order", "refine", "robust", "allow_missing")


def _model_settings(arguments: Namespace, n_views: int) -> dict[str, Any]:
    """The estimator's parameters. An option that was not given leaves the estimator's own default."""
    settings = {name: value for name in _SHARED if (value := getattr(arguments, name)) is not None}
    for name in _PER_VIEW:
        if values := getattr(arguments, name):
            settings[name] = values[0] if len(values) == 1 else per_view(arguments, name, n_views)
    return settings | job_settings(arguments) | {"random_state": arguments.seed}


def _check_other_outputs(arguments: Namespace, inputs: list[Path]) -> None:
    if arguments.model:
        check_output(arguments.model, [*inputs, arguments.output])
    if arguments.report:
        check_output(arguments.report, [*inputs, *filter(None, [arguments.model])], (".html", ".htm"))


def _read_groups(arguments: Namespace, names: list[str]) -> list[LoadedView]:
    if not arguments.groups:
        return []
    path = Location.parse(arguments.groups).path
    is_same_file = [Location.parse(name).path == path for name in names]
    options = table_options(arguments, len(names))[is_same_file.index(True) if any(is_same_file) else 0]
    groups = read_labels(arguments.groups, replace(options, drop_columns=()))
    arguments.drop_columns = arguments.drop_columns + (groups.columns or [])  # the views' tables may hold it too
    return [groups]


def _with_metric(view: LoadedView, metric: str | None) -> LoadedView:
    if metric != "precomputed":
        if view.is_graph:
            raise ValueError(f"{view.name} holds distances between samples: pass --metric precomputed")
        return view
    if view.data.shape[1] != len(view):
        raise ValueError(f"{view.name} has shape {view.data.shape}, and precomputed distances must be square")
    if view.ids is not None and set(view.columns or ()) == set(view.ids):
        return replace(match_columns(view, list(view.ids)), is_graph=True)
    return replace(view, is_graph=True, columns=None)


def _describe(view: LoadedView) -> str:
    ids = "" if view.ids is None else " and ids" + f" in {view.id_name!r}" * (view.id_name != "id")
    content = "distances" if view.is_graph else f"{view.data.shape[1]:,} feature" + "s" * (view.data.shape[1] > 1)
    return f"{view.name} ({content}{ids})"


def _plan(model: Any, outlines: list[Any]) -> Any:
    longest = max(data.shape[0] for data in outlines)  # views that lack samples are padded later
    return model.plan([data if data.shape[0] == longest else Unread((longest, data.shape[1])) for data in outlines])


def embed(arguments: Namespace) -> None:
    start = time.perf_counter()
    names = loading.expand(arguments.views)
    if len(names) < 2 or "-" in names:
        raise ValueError("embed needs two or more views, or one MuData file with two or more modalities")
    destination = loading.destination(arguments, [*names, arguments.groups])
    _check_other_outputs(arguments, list(destination.inputs))
    settings, n_views = _model_settings(arguments, len(names)), len(names)

    groups = _read_groups(arguments, names)
    options, projections = table_options(arguments, n_views), loading.new_projections(arguments, n_views)
    sources = list(loading.open_sources(names, arguments, options, projections).values())
    model = AlternatingModel(**settings)
    model._view_names = names
    plan = _plan(model, [source.outline() for source in sources])  # before decoding, so that a refusal is quick
    if arguments.dry_run:
        print(plan)
        if any(isinstance(source.content, FrameStream) for source in sources):
            print("Decoding the frames takes time besides.")
        return
    views, pairing = loading.load_paired(sources, arguments, groups)
    views, groups = views[:n_views], views[n_views:]
    views = list(map(_with_metric, views, per_view(arguments, "metric", n_views)))
    descriptions = [_describe(view) for view in views]
    views = align_views(views + groups, arguments.allow_missing, arguments.by_position)
    labels = views.pop().data[:, 0] if groups else None
    destination.check_rows(views[0])
    timings = {"reading": time.perf_counter() - start}

    model.fit([view.data for view in views], groups=labels)
    destination.write(replace(views[0], data=model.embedding_))
    if arguments.model:
        model.metadata_["projections"] = [source.projection and source.projection.settings() for source in sources]
        model._view_features = [view.columns for view in views]  # as a fit on DataFrames would leave them
        model.metadata_["drop_columns"] = arguments.drop_columns
        model.save(arguments.model)

    verdict = findings(model, arguments.test)
    if arguments.report:
        streams = [source.content if isinstance(source.content, FrameStream) else None for source in sources]
        write_report(
            arguments.report,
            model,
            [None if view.is_graph else view.data for view in views],
            names=names,
            ids=views[0].ids,
            streams=streams,
            test=arguments.test,
            warnings=arguments.warnings,
            timings=timings,
        )
    n_samples, n_components = model.embedding_.shape
    print(f"Embedded {n_samples:,} samples in {n_components} coordinates in {time.perf_counter() - start:.1f} s.")
    for line in [f"View {position}: {text}" for position, text in enumerate(descriptions)] + pairing:
        print(one_line(line))
    for finding in verdict:
        print(one_line(finding.text))
    print("Wrote", ", ".join(str(path) for path in (arguments.output, arguments.model, arguments.report) if path))
