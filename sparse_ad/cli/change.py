"""Map what has changed between two co-registered images, from the same sensor or different ones."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sparse_ad.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a GeoTIFF, ENVI, PNG, JPEG or .npy image, or FILE.mat:NAME or FILE.npz:NAME")
    add("after", metavar="AFTER", help="an image of the same height and width, with any number of bands")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="the scores: .tif, .npy, or .png to look at")
    add("--mask", type=Path, metavar="FILE", help="also write which pixels have changed: .tif, .npy or .png")
    add("--threshold", type=float, metavar="SCORE", help="for the mask (default: automatic)")
    add("--method", choices=("residual", "diffusion"), default="residual", help="the score (default: residual)")
    add("--time", type=float, metavar="T", help="for --method diffusion; may be inf (default: from the spectrum)")
    add("--smoothing", type=float, default=1.0, metavar="PIXELS", help="the finest detail that counts (default: 1)")
    add("--nodata", type=float, metavar="VALUE", help="pixels with this value in every band have no data")
    add("--ignore-grid", action="store_true", help="pair pixels by position, whatever their georeferencing")
    options.add_job_options(parser)
    options.add_seed(parser)


def run(arguments: Namespace) -> None:
    import numpy as np

    from sparse_ad.change_maps.scores import change_map, plan_change
    from sparse_ad.change_maps.threshold import change_threshold
    from sparse_ad.io.destination import check_output
    from sparse_ad.io.rasters import MAP_SUFFIXES, on_common_grid, open_raster, write_map
    from sparse_ad.runtime import Runtime

    opened = [open_raster(source, nodata=arguments.nodata) for source in (arguments.before, arguments.after)]
    before, after = on_common_grid(opened, arguments.ignore_grid)
    check_output(arguments.output, [*before.files, *after.files], MAP_SUFFIXES)
    if arguments.mask:
        check_output(arguments.mask, [*before.files, *after.files, arguments.output], MAP_SUFFIXES)
    place = before.place
    if arguments.dry_run:
        shapes = [before.shape, after.shape]
        print(plan_change(shapes, arguments.method, Runtime(**options.job_settings(arguments))))
        return
    scores = change_map(
        before.read(),
        after.read(),
        method=arguments.method,
        smoothing=arguments.smoothing,
        t="auto" if arguments.time is None else arguments.time,
        random_state=arguments.seed,
        **options.job_settings(arguments),
    )
    valid = np.isfinite(scores)
    write_map(arguments.output, scores, place)
    print(f"Wrote the scores of {scores.shape[0]:,} x {scores.shape[1]:,} pixels to {arguments.output}")
    if arguments.mask:
        threshold = change_threshold(scores) if arguments.threshold is None else arguments.threshold
        write_map(arguments.mask, mask := scores > threshold, place, scores=scores)
        print(f"Wrote the mask to {arguments.mask}: {mask[valid].mean():.1%} of the pixels score above {threshold:.3g}")
