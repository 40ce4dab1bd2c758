"""Embed what two or more views have in common."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from sparse_ad.cli import options
from sparse_ad.cli.options import each, one_of, whole_number


def _bandwidth(text: str) -> float | str:
    try:
        return text if text == "self-tuning" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither a number nor 'self-tuning'") from None


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "An option that belongs to a view takes one value, or one for each view: --scale none,rank"
    parser.add_argument("views", nargs="+", metavar="VIEW", help=options.SOURCE_HELP)
    options.add_output(parser)
    parser.add_argument("--model", type=Path, metavar="FILE", help="save the model, for `sparse-ad transform`")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a page of plots and diagnostics")
    parser.add_argument("--color", metavar="SOURCE", help="a value or label for each sample, to colour the report by")
    add = parser.add_argument_group("the method").add_argument
    add("--n-components", type=whole_number(1, "auto"), metavar="N", help="coordinates, or auto (default: 2)")
    add("--n-neighbors", type=each(whole_number(1)), metavar="K", help="neighbours of each sample (default: 15)")
    add("--metric", type=each(str), metavar="NAME", help="euclidean (default), cosine, ..., or precomputed")
    add(
        "--scale",
        type=each(one_of("none", "standard", "rank")),
        metavar="standard|rank",
        help="rescale each feature (default: where it helps)",
    )
    add("--bandwidth", type=each(_bandwidth), metavar="EPSILON", help="a fixed kernel width (default: self-tuning)")
    add("--groups", metavar="SOURCE", help="a label for each sample; neighbours come only from other groups")
    add(
        "--exclude-window",
        type=whole_number(0, "auto"),
        metavar="N",
        help="rows this close in order are never neighbours (default: auto)",
    )
    add(
        "--no-focus",
        dest="focus",
        action="store_false",
        default=None,
        help="keep each view's metric and units as given",
    )
    add("--n-steps", type=whole_number(1), metavar="M", help="rounds of alternating diffusion (default: 1)")
    add(
        "--order", choices=("average", "given", "pairs"), help="pairs keeps what any two views share (default: average)"
    )
    add("--refine", action="store_true", help="add a diffusion map of the alternating-diffusion distances")
    add("--no-robust", dest="robust", action="store_false", help="use the paper's method and nothing more")
    add("--no-test", dest="test", action="store_false", help="skip the test of whether the views share anything")
    options.add_table_options(parser)
    options.add_frame_options(parser)
    options.add_job_options(parser)
    options.add_seed(parser)


def run(arguments: Namespace) -> None:
    from sparse_ad.cli.embedding import embed

    embed(arguments)
