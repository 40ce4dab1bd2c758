"""From a command's options to the settings for reading its tables."""

from argparse import Namespace
from dataclasses import replace

from sparse_ad.cli.options import per_view
from sparse_ad.io import TableOptions


def table_options(arguments: Namespace, n_views: int) -> list[TableOptions]:
    shared = TableOptions(None, None, arguments.decimal, tuple(arguments.drop_columns), arguments.allow_missing)
    headers, id_columns = (per_view(arguments, name, n_views) for name in ("header", "id_column"))
    return [
        replace(shared, header={"yes": True, "no": False}.get(header), id_column=id_column)
        for header, id_column in zip(headers, id_columns, strict=True)
    ]
