"""The files of a series, in order of time."""

import glob
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparse_ad.errors import DataWarning
from sparse_ad.io.arrays import ARRAY_SUFFIXES
from sparse_ad.io.location import Location
from sparse_ad.io.rasters.opening import PICTURE_SUFFIXES, TIFF_SUFFIXES

SUFFIXES = (*TIFF_SUFFIXES, *PICTURE_SUFFIXES, ".npy", ".hdr")  # of the images in a folder
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_]?(0[1-9]|1[0-2])[-_]?([0-3]\d)(?!\d)")


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _date_in(source: Any) -> tuple[str, ...] | None:
    found = _DATE.search(Path(source).name) if is_path(source) else None
    return found.groups() if found else None


def _in_order(paths: Sequence[str]) -> list[str]:
    """By the dates in the names if all have one, and then by name, where 2 comes before 10."""
    dates = {path: date for path in paths if (date := _date_in(path))}

    def key(path: str) -> tuple[Any, str]:
        return len(dates) == len(set(paths)) and dates[path], re.sub(r"\d+", lambda digits: digits[0].zfill(24), path)

    return sorted(paths, key=key)


def files_in(source: Any) -> list[str] | None:
    """The images in a folder or a pattern. None if ``source`` is neither."""
    if not is_path(source):
        return None
    location = Location.parse(os.fspath(source))
    if not location.path.exists():
        paths = glob.glob(str(location.path), recursive=True)
    elif location.path.is_dir() and location.suffix not in ARRAY_SUFFIXES:
        names = (path for path in location.path.iterdir() if not path.name.startswith("."))
        paths = [str(path) for path in names if path.suffix.lower() in SUFFIXES]
    else:
        return None
    if not paths:
        raise ValueError(f"there are no images in {source}")
    return _in_order(paths)


def check_order(sources: Sequence[Any]) -> None:
    """A shell lists files alphabetically, which need not be the order of time."""
    paths = [os.fspath(source) for source in sources if is_path(source)]
    if len(paths) == len(sources) and paths == sorted(paths) != (ordered := _in_order(paths)):
        given, expected = next(pair for pair in zip(paths, ordered, strict=True) if pair[0] != pair[1])
        message = (
            f"the images are taken in the order given, where {given} comes before {expected}: "
            "to sort them by the dates or numbers in their names, give their folder or a quoted pattern"
        )
        warnings.warn(message, DataWarning, stacklevel=4)


def check_masks(images: Sequence[Any], masks: Sequence[Any]) -> None:
    """Masks go with images by position, so one that is named for another image's date is a mistake."""
    dates = [_date_in(image) for image in images]
    for image, mask, date in zip(images, masks, dates, strict=False):
        if date and (own := _date_in(mask)) and own != date and own in dates:
            raise ValueError(f"{mask} would mask {image}, which has another date: list both in the same order")
