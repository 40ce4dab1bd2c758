"""Reduce a stream of images to a table, by random projection."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sparse_ad.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "stream", metavar="STREAM", help="a video, a TIFF stack, an array of frames, or a folder or pattern of images"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=".npy, .csv, .tsv or .parquet")
    options.add_frame_options(parser, pairing=False)
    options.add_job_options(parser, dry_run=False)
    options.add_seed(parser)
    parser.set_defaults(key="projection")


def run(arguments: Namespace) -> None:
    from sparse_ad.cli import loading
    from sparse_ad.io import TableOptions

    destination = loading.destination(arguments, [arguments.stream])
    projections = loading.new_projections(arguments, 1)
    source = loading.open_sources([arguments.stream], arguments, [TableOptions()], projections).get(0)
    if source is None or source.projection is None:
        raise ValueError(f"{arguments.stream} is not a stream of images; an array of frames needs (n, height, width)")
    (view,), _ = loading.load_paired([source], arguments)
    destination.write(view)
    print(f"Wrote {len(view):,} frames x {view.data.shape[1]:,} values to {arguments.output}")
