"""Place new samples in the embedding of a saved model."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from sparse_ad.cli import options
from sparse_ad.cli.wording import one_line


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="saved by `sparse-ad embed --model`")
    parser.add_argument("views", nargs="+", metavar="VIEW", help="in the order of the fit; - for one that is missing")
    options.add_output(parser)
    options.add_table_options(parser)
    options.add_frame_options(parser, projection=False)


def run(arguments: Namespace) -> None:
    from sparse_ad.cli import loading
    from sparse_ad.cli.table_reading import table_options
    from sparse_ad.estimators.loading import load
    from sparse_ad.io.align import align_views, match_columns
    from sparse_ad.io.frames import FrameProjection

    names = loading.expand(arguments.views)
    destination = loading.destination(arguments, [*names, str(arguments.model)])
    model = load(arguments.model)
    if not hasattr(model, "transform"):
        raise ValueError(f"{arguments.model} holds a {type(model).__name__}, which cannot place new samples")
    model.set_params(n_jobs=arguments.jobs, verbose=not arguments.quiet)
    columns = [labels if labels and isinstance(labels[0], str) else None for labels in model._view_features]
    if len(columns) != len(names) or set(names) == {"-"}:
        raise ValueError(f"{arguments.model} takes {len(columns)} views: give at least one, and - for each missing one")
    arguments.drop_columns = arguments.drop_columns + model.metadata_.get("drop_columns", [])
    saved = model.metadata_.get("projections", [None] * len(names))
    projections = [settings and FrameProjection(**settings) for settings in saved]
    sources = loading.open_sources(names, arguments, table_options(arguments, len(names)), projections)
    paired, pairing = loading.load_paired(list(sources.values()), arguments)
    loaded = [match_columns(view, columns[position]) for position, view in zip(sources, paired, strict=True)]
    if graphs := [view.name for view in loaded if view.is_graph]:
        raise ValueError(f"{graphs[0]} holds distances among its own samples, not from them to the fitted ones")
    views = align_views(loaded, arguments.allow_missing, arguments.by_position)
    destination.check_rows(views[0])
    data = {position: view.data for position, view in zip(sources, views, strict=True)}
    if arguments.allow_missing and "allow_missing" in model.get_params():
        model.set_params(allow_missing=True)
    model._view_names = names
    embedding = model.transform([data.get(position) for position in range(len(names))] if names[1:] else data[0])
    destination.write(replace(views[0], data=embedding))
    for line in pairing:
        print(one_line(line))
    print(f"Wrote {len(embedding):,} samples x {embedding.shape[1]} coordinates to {arguments.output}")
