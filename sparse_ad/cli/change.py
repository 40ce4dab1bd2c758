"""Map what has changed between two images of one place, from the same sensor or different ones."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from sparse_ad.cli import options
from sparse_ad.cli.wording import one_line


def band_numbers(text: str) -> list[int]:
    """Numbers and ranges, such as ``1,3-5``."""
    if not re.fullmatch(r"\d{1,5}(-\d{1,5})?(,\d{1,5}(-\d{1,5})?)*", text):
        raise ArgumentTypeError(f"{text!r} is not a list of bands such as 1,2,4 or 1-3")
    ranges = [sorted(map(int, part.split("-"))) for part in text.split(",")]
    return [band for ends in ranges for band in range(ends[0], ends[-1] + 1)]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a GeoTIFF, ENVI, PNG, JPEG or .npy image, or FILE.mat:NAME or FILE.npz:NAME")
    add("after", metavar="AFTER", help="the later image, with any number of bands")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the scores: .tif, .npy, or .png to look at")
    add("--mask", type=Path, metavar="FILE", help="also write which pixels have changed: .tif, .npy or .png")
    add("--report", type=Path, metavar="FILE", help="an HTML page with both images, the scores and the mask")
    add("--threshold", type=float, metavar="SCORE", help="for the mask (default: automatic)")
    add("--method", choices=("residual", "diffusion"), default="residual", help="the score (default: residual)")
    add("--time", type=float, metavar="T", help="for --method diffusion; may be inf (default: from the spectrum)")
    add("--smoothing", type=float, default=1.0, metavar="FACTOR", help="more for noise, less for detail (default: 1)")
    add("--nodata", type=float, metavar="VALUE", help="a value that means no data, besides the files' own")
    add(
        "--bands",
        type=band_numbers,
        nargs="+",
        action="append",
        metavar="N",
        help="such as 1,2,4 or 1-3; give it twice for a list each",
    )
    add(
        "--ignore",
        nargs="+",
        action="extend",
        default=[],
        metavar="MASK",
        help="leave out the pixels where this image is above 0",
    )
    add("--no-align", dest="align", action="store_false", help="do not correct a shift between the images")
    add("--ignore-grid", action="store_true", help="pair pixels by position, whatever their georeferencing")
    options.add_job_options(parser)
    options.add_seed(parser)


def run(arguments: Namespace) -> None:
    import numpy as np

    from sparse_ad.change_maps.comparison import Options, compare, plan_change
    from sparse_ad.change_maps.scores import open_pair
    from sparse_ad.change_maps.threshold import change_threshold
    from sparse_ad.cli import budget
    from sparse_ad.io.destination import check_output
    from sparse_ad.io.rasters import MAP_SUFFIXES, write_map

    if arguments.threshold is not None:
        if not np.isfinite(arguments.threshold):
            raise ValueError(f"--threshold must be a finite number, not {arguments.threshold}")
        if not (arguments.mask or arguments.report):
            raise ValueError("--threshold sets the level of the mask, so it needs --mask or --report")
    lists = [[band for word in words for band in word] for words in arguments.bands or [[]]]
    bands = lists if len(lists) > 1 else lists[0] or None
    rasters = open_pair(
        arguments.before, arguments.after, bands, arguments.ignore, arguments.nodata, arguments.ignore_grid
    )
    taken, place = [*rasters[0].files, *rasters[1].files], rasters[0].place
    for path, suffixes in (
        (arguments.output, MAP_SUFFIXES),
        (arguments.mask, MAP_SUFFIXES),
        (arguments.report, (".html", ".htm")),
    ):
        if path:
            check_output(path, taken, suffixes)
            taken.append(path)
    time = "auto" if arguments.time is None else arguments.time
    settings = Options(arguments.method, arguments.smoothing, time, arguments.align, arguments.seed)
    runtime = budget.share_runtime(arguments)
    budget.leave_room_for_report(arguments, n_pictures=4)
    if arguments.dry_run:
        print(plan_change(rasters, settings, runtime))
        return
    scores, notes, is_comparable = compare(rasters, settings, runtime)
    for note in notes:
        print(one_line(note))
    write_map(arguments.output, scores, place)
    print(f"Wrote the scores of {scores.shape[0]:,} x {scores.shape[1]:,} pixels to {arguments.output}")
    if not (arguments.mask or arguments.report):
        return
    threshold = change_threshold(scores) if arguments.threshold is None else arguments.threshold
    mask = np.greater(scores, threshold, out=runtime.empty(scores.shape, np.bool_))
    share = np.count_nonzero(mask) / max(1, sum(np.count_nonzero(~np.isnan(row)) for row in scores))
    outcome = (
        f"{share:.1%} of the pixels score above {threshold:.3g}" if is_comparable else "the images cannot be compared"
    )
    if arguments.mask:
        write_map(arguments.mask, mask, place, scores=scores)
        print(f"Wrote the mask to {arguments.mask}: {outcome}")
    if arguments.report:
        from sparse_ad.report.change import write_change_report

        lines = [f"{outcome}."] * is_comparable + notes
        write_change_report(arguments.report, rasters, scores, threshold, lines, arguments.warnings)
        print(f"Wrote the report to {arguments.report}")
