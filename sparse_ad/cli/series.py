"""Find and date the lasting changes in a series of images of one place, through seasons and clouds."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sparse_ad.cli import options
from sparse_ad.cli.change import band_numbers
from sparse_ad.cli.wording import one_line


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "images",
        nargs="+",
        metavar="IMAGE",
        help="GeoTIFF, ENVI, PNG, JPEG or array files in order of time; a folder or quoted pattern of them; "
        "or one stack: an array with the dates first, or a file with a band for each date",
    )
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for the maps and tables; made if need be")
    add("--ignore", nargs="+", metavar="MASKS", help="clouds are above 0: a mask for each image, or one for all")
    add("--report", type=Path, metavar="FILE.html", help="also write a page with the maps and the dates")
    add("--bands", type=band_numbers, metavar="1,3-5", help="the bands to use, counted from 1")
    add("--nodata", type=float, metavar="VALUE", help="a value that means no data, besides the files' own")
    add("--format", choices=("tif", "npy"), help="of the maps (default: tif for georeferenced images, else npy)")
    add("--ignore-grid", action="store_true", help="pair pixels by position, whatever their georeferencing")
    add("--no-align", dest="align", action="store_false", help="do not correct shifts between the images")
    options.add_job_options(parser)
    options.add_seed(parser)


def _one_or_many(sources: list[str]) -> Any:
    return sources[0] if len(sources) == 1 else sources


def _write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    import csv

    from sparse_ad.runtime.atomic import atomic_path

    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _check_outputs(folder: Path, names: list[str], report: Path | None, inputs: list[Path]) -> None:
    """Before any work, and without making the folder."""
    from sparse_ad.io.destination import check_output

    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cannot write into {folder}: it is a file")
    if folder.exists() and any(folder.samefile(source) for source in inputs):
        raise ValueError(f"cannot write into {folder}: another run would take the maps for images")
    for path in [folder / name for name in names] if folder.exists() else [folder]:
        check_output(path, inputs)
    if report:
        is_in_new_folder = not folder.exists() and report.resolve().parent == folder.resolve()
        check_output(folder.resolve().parent / report.name if is_in_new_folder else report, inputs, (".html", ".htm"))


def run(arguments: Namespace) -> None:
    from sparse_ad.change_maps.series.result import analyse_series, plan_series
    from sparse_ad.change_maps.series.stack import open_series
    from sparse_ad.cli import budget
    from sparse_ad.errors import require
    from sparse_ad.io.rasters import write_map
    from sparse_ad.io.tables.cells import escape_formula

    runtime, folder = budget.share_runtime(arguments), arguments.output
    budget.leave_room_for_report(arguments, n_pictures=5)
    masks = arguments.ignore and _one_or_many(arguments.ignore)
    reading = masks, arguments.bands, arguments.nodata, arguments.ignore_grid
    rasters = open_series(_one_or_many(arguments.images), *reading, runtime)
    if (suffix := arguments.format or ("tif" if rasters[0].place else "npy")) == "tif":
        require("rasterio", "geo")
    names = [f"scores.{suffix}", f"strength.{suffix}", f"date.{suffix}", "dates.csv", "distances.csv"]
    folders = [Path(source) for source in arguments.images + (arguments.ignore or []) if os.path.isdir(source)]
    _check_outputs(folder, names, arguments.report, [*folders, *{file for each in rasters for file in each.files}])
    if arguments.dry_run:
        print(plan_series(rasters, runtime))
        return
    series, labels = (
        analyse_series(rasters, arguments.align, arguments.seed, runtime),
        [raster.name for raster in rasters],
    )
    distances = [[at, *(f"{value:.4f}".replace("nan", "") for value in row)] for at, row in enumerate(series.distances)]
    dates = zip(range(len(labels)), map(escape_formula, labels), series.clear.round(4), series.counts, strict=True)
    folder.mkdir(exist_ok=True)
    write_map(folder / names[0], series.scores, series.place, band_names=labels)
    write_map(folder / names[1], series.strength, series.place)
    write_map(folder / names[2], series.date, series.place, nodata=-1)
    _write_table(folder / names[3], [("image", "name", "clear", "changed"), *dates])
    _write_table(folder / names[4], [("image", *range(len(labels))), *distances])
    print(*map(one_line, series.notes), series.summary(), f"Wrote {', '.join(names)} to {folder}", sep="\n")
    if arguments.report:
        from sparse_ad.report.series import write_series_report

        write_series_report(arguments.report, series, rasters, arguments.warnings)
        print(f"Wrote the report to {arguments.report}")
