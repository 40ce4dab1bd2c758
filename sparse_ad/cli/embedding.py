"""The work of ``sparse-ad embed``: check the outputs, read, fit, test and write."""

import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparse_ad.cli import budget, loading
from sparse_ad.cli.labels import LabelSource, align_with_color, as_groups
from sparse_ad.cli.lag_advice import offset_advice
from sparse_ad.cli.options import job_settings, per_view
from sparse_ad.cli.table_reading import table_options, warn_of_columns_not_dropped
from sparse_ad.cli.wording import one_line
from sparse_ad.engine.footprint import fitted_bytes
from sparse_ad.engine.planning import Plan, overhead
from sparse_ad.estimators.alternating import AlternatingModel
from sparse_ad.io import LoadedView, align_views
from sparse_ad.io.align import match_columns
from sparse_ad.io.destination import check_output
from sparse_ad.io.frames import FrameStream
from sparse_ad.io.view import listing
from sparse_ad.report import findings, write_report
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.limits import return_freed_memory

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


def _with_metric(view: LoadedView, metric: str | None, runtime: Runtime) -> LoadedView:
    if metric != "precomputed":
        if view.is_graph:
            raise ValueError(f"{view.name} holds distances between samples: pass --metric precomputed")
        return view
    if view.data.shape[1] != len(view):
        raise ValueError(f"{view.name} has shape {view.data.shape}, and precomputed distances must be square")
    if view.ids is not None and set(view.columns or ()) == set(view.ids):
        return replace(match_columns(view, list(view.ids), runtime), is_graph=True)
    return replace(view, is_graph=True, columns=None)


def _describe(view: LoadedView) -> str:
    ids = "" if view.ids is None else " and ids" + f" in {view.id_name!r}" * (view.id_name != "id")
    content = "distances" if view.is_graph else f"{view.data.shape[1]:,} feature" + "s" * (view.data.shape[1] > 1)
    left_out = f"; left out: {listing(view.left_out, 50)}" * bool(view.left_out)
    return f"{view.name} ({content}{ids}{left_out})"


class _Embedding:
    """The command's steps, and what they hand on."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, self.names = arguments, loading.expand(arguments.views)
        if len(self.names) < 2 or "-" in self.names:
            raise ValueError("embed needs two or more views, or one MuData file with two or more modalities")
        if arguments.color and not arguments.report:
            raise ValueError("--color colours the report's plots: add --report FILE.html")
        others = [arguments.groups, arguments.color]
        self.destination = loading.destination(arguments, [*self.names, *others])
        _check_other_outputs(arguments, list(self.destination.inputs))
        self.runtime = budget.share_runtime(arguments)
        self.model = AlternatingModel(**_model_settings(arguments, len(self.names)))
        self.model._view_names, self.model._shared_runtime = self.names, self.runtime
        self.options = table_options(arguments, self.names)
        self._groups, self._color = (name and LabelSource.among(name, self.names, self.options) for name in others)
        self._keep_labels_from_features()

    def _keep_labels_from_features(self) -> None:
        """Any view's table may hold the groups. A colour's column goes only from its own, since it is no setting."""
        self.dropped = (*self.arguments.drop_columns, *(self._groups.columns() if self._groups else ()))
        self.options = [replace(options, drop_columns=self.dropped) for options in self.options]
        for source in filter(None, (self._groups, self._color)):
            self.options = source.kept_from_features(self.options)

    def _later_bytes(self, matrices: list[Any]) -> float:
        n, count = matrices[0].shape[0], sum(self.model._counts())
        report = budget.report_bytes(matrices, count) if self.arguments.report else 0
        fitted = overhead(self.runtime) + fitted_bytes(n, len(matrices))
        return fitted + max(report, self.destination.writing_bytes(n))

    def open(self) -> Plan | None:
        projections = loading.new_projections(self.arguments, len(self.names))
        labels = [source.outline for source in (self._groups, self._color) if source]
        sources, plan = budget.open_within_limit(
            self.names, self.arguments, self.options, projections, self.model.plan, self._later_bytes, labels
        )
        self.sources = list(sources.values())
        return plan

    def read(self) -> None:
        arguments, runtime, n_views = self.arguments, self.runtime, len(self.names)
        given = [source for source in (self._groups, self._color) if source]
        labels = [source.read(allow_blanks=source is self._color) for source in given]
        views, self.pairing = loading.load_paired(self.sources, arguments, labels)
        metrics = per_view(arguments, "metric", n_views)
        views[:n_views] = [_with_metric(*pair, runtime) for pair in zip(views[:n_views], metrics, strict=True)]
        warn_of_columns_not_dropped(views[:n_views], arguments)
        self.descriptions = [_describe(view) for view in views[:n_views]]
        views[n_views:] = [
            source.with_host_ids(view, views) for source, view in zip(given, views[n_views:], strict=True)
        ]
        how, self.color = (arguments.allow_missing, arguments.by_position, runtime), None
        with loading.suggesting_times(views[:n_views]):
            if self._color:
                views, self.color = align_with_color(views[:-1], views[-1], *how)
            else:
                views = align_views(views, *how)
        self.groups = as_groups(views.pop()) if self._groups else None
        self.destination.check_rows(views[0])
        self.views = budget.all_read(views, self.sources, self._later_bytes, arguments)

    def fit_and_write(self) -> None:
        model = self.model
        model.fit([view.data for view in self.views], groups=self.groups)
        model._view_features = [view.columns for view in self.views]  # as a fit on DataFrames would leave them
        return_freed_memory()
        self.destination.write(replace(self.views[0], data=model.embedding_), self.runtime)
        if self.arguments.model:
            projections = [source.projection and source.projection.settings() for source in self.sources]
            model.metadata_ |= {"projections": projections, "drop_columns": self.dropped}
            model.save(self.arguments.model)
        return_freed_memory()

    def report(self, timings: dict[str, float]) -> None:
        return_freed_memory()
        color: dict[str, Any] = {"color": self.color, "color_name": self._color.title()} if self._color else {}
        write_report(
            self.arguments.report,
            self.model,
            [None if view.is_graph else view.data for view in self.views],
            names=self.names,
            ids=self.views[0].ids,
            streams=[source.content if isinstance(source.content, FrameStream) else None for source in self.sources],
            test=self.arguments.test,
            warnings=self.arguments.warnings,
            timings=timings,
            **color,
        )


def embed(arguments: Namespace) -> None:
    start, job = time.perf_counter(), _Embedding(arguments)
    plan = job.open()
    if arguments.dry_run:
        print(plan, "Reading the views takes time besides.", sep="\n")
        return
    job.read()
    job.runtime.timings.clear()  # the model keeps those of the fit
    timings = {"reading": time.perf_counter() - start}
    job.fit_and_write()
    verdict = findings(job.model, arguments.test)
    if arguments.report:
        job.report(timings)
    n_samples, n_components = job.model.embedding_.shape
    print(f"Embedded {n_samples:,} samples in {n_components} coordinates in {time.perf_counter() - start:.1f} s.")
    for line in [f"View {position}: {text}" for position, text in enumerate(job.descriptions)] + job.pairing:
        print(one_line(line))
    for line in [finding.text for finding in verdict] + list(offset_advice(verdict, job.sources, job.views, arguments)):
        print(one_line(line))
    print("Wrote", ", ".join(str(path) for path in (arguments.output, arguments.model, arguments.report) if path))
