"""Options that several commands share, and the types of their values."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

SOURCE_HELP = (
    "a table, an array, AnnData, MuData, a video, a TIFF stack, or a folder or quoted pattern of images; "
    "FILE:NAME picks an array, a modality or columns inside it"
)


def whole_number(least: int, *words: str) -> Callable[[str], Any]:
    """The type of a whole number from ``least`` up, or one of ``words``."""

    def parse(text: str) -> int | str:
        if text.lower() in words:
            return text.lower()
        if not (text.isdecimal() and int(text) >= least):
            alternatives = "".join(f" or {word!r}" for word in words)
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} up{alternatives}")
        return int(text)

    return parse


def one_of(*words: str) -> Callable[[str], str | None]:
    """The type of a word, where ``none`` is None."""

    def parse(text: str) -> str | None:
        if text.lower() not in words:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(words)}")
        return None if text.lower() == "none" else text.lower()

    return parse


def _pixels(pattern: str) -> Callable[[str], tuple[int, ...] | None]:
    def parse(text: str) -> tuple[int, ...] | None:
        if text.lower() == "none":
            return None
        if not re.fullmatch(re.sub("[A-Z]+", lambda _: r"\d+", pattern), text.lower()):
            raise argparse.ArgumentTypeError(f"{text!r} is not of the form {pattern}")
        return tuple(map(int, re.findall(r"\d+", text)))

    return parse


def each(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    """The type of a list with commas."""
    return lambda text: [parse(part.strip()) for part in text.split(",")]


def _offsets(text: str) -> list[int] | str:
    parse = whole_number(0, "auto") if "," not in text else whole_number(0)
    return "auto" if (offsets := each(parse)(text)) == ["auto"] else offsets


def _time_sources(text: str) -> list[str | None]:
    return [None if name.lower() == "none" else name for name in ([text] if Path(text).exists() else text.split(","))]


def per_view(arguments: argparse.Namespace, name: str, n_views: int, default: Any = None) -> list[Any]:
    """An option's value for each view, from one value or one for each."""
    values = getattr(arguments, name) or [default]
    if len(values) not in (1, n_views):
        raise ValueError(f"--{name.replace('_', '-')} has {len(values)} values: give one, or one for each of {n_views}")
    return values * (n_views // len(values))


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help=".npy, .csv, .tsv, .parquet, .h5ad or .h5mu"
    )
    parser.add_argument(
        "--key", default="ad", help="names the columns KEY_1, KEY_2, ... or obsm['X_KEY'] (default: ad)"
    )


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tables").add_argument
    add("--header", type=each(one_of("yes", "no", "auto")), metavar="yes|no", help="whether the first row holds names")
    add("--id-column", type=each(str), metavar="NAME", help="the ids' heading, their column number from 1, or none")
    add("--drop-columns", type=each(str), default=[], metavar="NAMES", help="columns that are not features")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    add("--transpose", type=each(one_of("yes", "no")), metavar="yes|no", help="whether the samples are the columns")
    add("--by-position", action="store_true", help="pair rows in file order, whatever their ids or times")
    add("--allow-missing", action="store_true", help="keep samples that lack a view: an absent id or an empty row")


def add_frame_options(parser: argparse.ArgumentParser, projection: bool = True, pairing: bool = True) -> None:
    add = parser.add_argument_group("image streams").add_argument
    if projection:
        add(
            "--project", type=whole_number(1, "none"), metavar="N", help="projections, or none for pixels (default: 64)"
        )
        crop, size = "LEFT,TOP,WIDTH,HEIGHT", "WIDTHxHEIGHT"
        add("--crop", type=_pixels(crop), action="append", metavar=crop, help="once for all views, or once for each")
        add("--grey", "--gray", action="store_true", help="keep only the brightness")
        add("--resize", type=each(_pixels(size)), metavar=size, help="shrink each frame, after the crop")
    if pairing:
        add("--offset", type=_offsets, metavar="N|auto", help="frames or rows to skip at the start; auto finds them")
        help = "each frame's or row's time in seconds, or its date; one source for each view, or none"
        add("--times", type=_time_sources, action="extend", metavar="SOURCE", help=help)
    else:
        add("--offset", type=each(whole_number(0)), metavar="N", help="frames to skip at the start")
        parser.set_defaults(times=None)
    add("--stride", type=each(whole_number(1)), metavar="N", help="keep every Nth frame")
    add("--frames", type=whole_number(1), metavar="N", help="keep this many frames")
    add("--ignore-gaps", action="store_true", help="pair frames by position, though their numbers or times skip")


def add_job_options(parser: argparse.ArgumentParser, dry_run: bool = True) -> None:
    add = parser.add_argument_group("cluster jobs").add_argument
    add("--memory", metavar="SIZE", help="a limit for the process, such as 2GiB (default: the cgroup's or SLURM's)")
    add("--work-dir", type=Path, metavar="DIR", help="for scratch files and checkpoints; a rerun resumes from it")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see the inputs and the work folder")
    if dry_run:
        add("--dry-run", action="store_true", help="print the memory, disk and time needed, and stop")


def job_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The library's parameters for the job options that the command has."""
    names = {"memory_limit": "memory", "work_dir": "work_dir", "scheduler": "scheduler"}
    given = {name: getattr(arguments, option, None) for name, option in names.items()}
    return given | {"n_jobs": arguments.jobs, "verbose": not arguments.quiet}


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=whole_number(0), default=0, metavar="N", help="for all that is random (default: 0)"
    )
