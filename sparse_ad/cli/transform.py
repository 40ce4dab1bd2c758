"""Place new samples in the embedding of a saved model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sparse_ad.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="saved by `sparse-ad embed --model`")
    parser.add_argument("views", nargs="+", metavar="VIEW", help="in the order of the fit; - for one that is missing")
    options.add_output(parser)
    options.add_table_options(parser)
    options.add_frame_options(parser, projection=False)
    options.add_job_options(parser, dry_run=False)


def run(arguments: Namespace) -> None:
    from sparse_ad.cli.placing import transform

    transform(arguments)
