"""From a command's options to the settings for reading its tables."""

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from sparse_ad.cli.labels import LabelSource
from sparse_ad.cli.options import per_view
from sparse_ad.errors import DataWarning
from sparse_ad.io import LoadedView, TableOptions
from sparse_ad.io.location import Location
from sparse_ad.io.tables import TABLE_SUFFIXES
from sparse_ad.io.view import listing

_ANSWERS = {"yes": True, "no": False}


def table_options(arguments: Namespace, names: Sequence[str]) -> list[TableOptions]:
    n_views = len(names)
    shared = TableOptions(None, None, arguments.decimal, tuple(arguments.drop_columns), arguments.allow_missing)
    if "runtime" in arguments:
        shared = replace(shared, runtime=arguments.runtime)
    answers = zip(*(per_view(arguments, name, n_views) for name in ("header", "id_column", "transpose")), strict=True)
    options = [
        replace(shared, header=_ANSWERS.get(header), id_column=id_column, transpose=_ANSWERS.get(transpose))
        for header, id_column, transpose in answers
    ]
    clocks = [source for source in arguments.times or () if source]
    for source in clocks:  # among the features, one would pass for a common variable
        options = LabelSource.among(source, names, options).kept_from_features(options)
    return options


def warn_of_columns_not_dropped(views: Sequence[LoadedView], arguments: Namespace) -> None:
    """A slip in a name would leave that column among the features."""
    locations = [Location.parse(view.name) for view in views]
    if any(location.inner and location.suffix in TABLE_SUFFIXES for location in locations):
        return  # such a table does not tell what it left out
    found = {name.lower() for view in views for name in (*view.left_out, view.id_name)}
    if absent := [name for name in arguments.drop_columns if name.lower() not in found]:
        text = f"--drop-columns drops nothing for {listing(absent)}: no CSV or Parquet table here has that heading"
        warnings.warn(text, DataWarning, stacklevel=1)
