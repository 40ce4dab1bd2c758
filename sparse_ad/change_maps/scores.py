"""A score of change for each pixel of two images."""

from collections.abc import Sequence
from typing import Any

from sparse_ad.change_maps.comparison import Options, compare
from sparse_ad.change_maps.threshold import change_mask
from sparse_ad.errors import Message, Parameter
from sparse_ad.inputs.settings import seed_from
from sparse_ad.io.rasters import Raster, ignoring, on_common_grid, open_mask, open_raster
from sparse_ad.runtime import Runtime


def change_map(
    before: Any,
    after: Any,
    *,
    method: str = "residual",
    smoothing: float = 1.0,
    t: float | str = "auto",
    nodata: float | None = None,
    bands: Any = None,
    ignore: Any = None,
    align: bool = True,
    return_mask: bool = False,
    memory_limit: str | float | None = None,
    work_dir: Any = None,
    scheduler: Any = None,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    verbose: bool = False,
) -> Any:
    """Score how much each pixel has changed between two images of one place, from any sensors.

    Parameters
    ----------
    before, after : arrays of shape (height, width) or (height, width, bands)
        The numbers of bands may differ. NaN, infinite and masked values are no data.
    method : "residual" or "diffusion"
        "residual" compares what the two images' walks make of the images' features, and detects best.
        "diffusion" is the plain diffusion distance, :meth:`ChangingDiffusion.change`.
    smoothing : float
        How strongly noise is smoothed away. Clean pairs get less than noisy ones. 0 treats each pixel alone.
    t : float, ``numpy.inf`` or "auto"
        The time of ``method="diffusion"``.
    nodata : float, optional
        A value that means no data. 0 and 255 do so only where all bands have them.
    bands : list of int, or two such lists, optional
        The bands to compare, counted from 1: of both images, or of each.
    ignore : array of shape (height, width), optional
        True, or above 0, for pixels to leave out, such as clouds.
    align : bool
        Correct a shift of up to 16 pixels. The scores lie on the pixels of ``before``.
    return_mask : bool
        Also return :func:`change_mask` of the scores.
    memory_limit, work_dir, scheduler, n_jobs, random_state, verbose
        As in :class:`AlternatingDiffusion`. Only ``method="diffusion"`` has work for a scheduler.

    Returns
    -------
    scores : float32 array of shape (height, width)
        About 1 where nothing has changed, and higher where something has; NaN where either image has no data.
    mask : boolean array of shape (height, width), if ``return_mask``

    Warns
    -----
    DataWarning
        If the images do not seem to show the same place.
    """
    runtime = Runtime(n_jobs, verbose, memory_limit, work_dir, scheduler)
    rasters = open_pair(before, after, bands, [] if ignore is None else [ignore], nodata)
    scores, notes, _ = compare(rasters, Options(method, smoothing, t, align, seed_from(random_state)), runtime)
    for note in notes:
        runtime.log(note)
    return (scores, change_mask(scores)) if return_mask else scores


def open_pair(
    before: Any, after: Any, bands: Any, masks: Sequence[Any], nodata: float | None, ignore_grid: bool = False
) -> list[Raster]:
    """The chosen bands of both images on one grid, with no data under the masks."""
    if bands is not None and not (hasattr(bands, "__len__") and len(bands)):
        raise ValueError(Message(Parameter("bands"), f" must be a list of numbers, or two such lists, not {bands!r}"))
    chosen = (
        bands if bands is not None and any(own is None or hasattr(own, "__len__") for own in bands) else [bands] * 2
    )
    if len(chosen) != 2:
        raise ValueError(Message(Parameter("bands"), f" takes one list for both images or one each, not {len(chosen)}"))
    sources = zip((before, after), ("before", "after"), chosen, strict=True)
    rasters = [open_raster(source, name, bands=own, nodata=nodata) for source, name, own in sources]
    for mask in map(open_mask, masks):
        # A mask with no place of its own belongs to the image that has its size.
        side = int(rasters[0].shape[:2] != mask.shape[:2] == rasters[1].shape[:2])
        rasters[side] = ignoring(rasters[side], mask, ignore_grid)
    return on_common_grid(rasters, ignore_grid)
