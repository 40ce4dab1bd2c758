"""From a command's options to the settings for reading its tables."""

from argparse import Namespace
from dataclasses import replace

from sparse_ad.cli.options import per_view
from sparse_ad.io import TableOptions

_ANSWERS = {"yes": True, "no": False}


def table_options(arguments: Namespace, n_views: int) -> list[TableOptions]:
    shared = TableOptions(None, None, arguments.decimal, tuple(arguments.drop_columns), arguments.allow_missing)
    if "runtime" in arguments:
        shared = replace(shared, runtime=arguments.runtime)
    answers = zip(*(per_view(arguments, name, n_views) for name in ("header", "id_column", "transpose")), strict=True)
    return [
        replace(shared, header=_ANSWERS.get(header), id_column=id_column, transpose=_ANSWERS.get(transpose))
        for header, id_column, transpose in answers
    ]
