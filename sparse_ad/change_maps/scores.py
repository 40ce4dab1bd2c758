"""A score of change for each pixel of two images."""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.features import as_image, blur, pixel_features, principal_planes, usable_bands
from sparse_ad.change_maps.residual import residual_scores
from sparse_ad.change_maps.threshold import change_mask
from sparse_ad.engine.planning import START_UP, Plan, overhead, plan_snapshots
from sparse_ad.inputs.settings import number, one_of, seed_from
from sparse_ad.runtime import Runtime, serial_blas

LEAST_PIXELS = 64
MAX_SMOOTHING = 100
SCORE_WIDTH = 2.5  # of the Gaussian window on the scores, in units of ``smoothing``


def change_map(
    before: Any,
    after: Any,
    *,
    method: str = "residual",
    smoothing: float = 1.0,
    t: float | str = "auto",
    nodata: float | None = None,
    return_mask: bool = False,
    memory_limit: str | float | None = None,
    work_dir: Any = None,
    scheduler: Any = None,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    verbose: bool = False,
) -> Any:
    """Score how much each pixel has changed between two co-registered images, from any sensors.

    Parameters
    ----------
    before, after : arrays of shape (height, width) or (height, width, bands)
        The numbers of bands may differ. NaN, infinite and masked values are no data.
    method : "residual" or "diffusion"
        "residual" compares what the two images' walks make of the images' features, and detects best.
        "diffusion" is the plain diffusion distance, :meth:`ChangingDiffusion.change`, times ``√n_pixels``.
    smoothing : float
        The size, in pixels, of the finest detail that counts. 0 treats each pixel alone.
    t : float, ``numpy.inf`` or "auto"
        The time of ``method="diffusion"``.
    nodata : float, optional
        A pixel with this value in all the bands of either image has no data.
    return_mask : bool
        Also return :func:`change_mask` of the scores.
    memory_limit, work_dir, scheduler, n_jobs, random_state, verbose
        As in :class:`AlternatingDiffusion`. Only ``method="diffusion"`` has work for a scheduler.

    Returns
    -------
    scores : float32 array of shape (height, width)
        Higher is more changed; NaN where either image has no data.
    mask : boolean array of shape (height, width), if ``return_mask``
    """
    if one_of("method", method, "residual", "diffusion") == "residual" and t != "auto":
        raise ValueError("t applies only to the method 'diffusion'")
    smoothing, seed = number("smoothing", smoothing, 0, MAX_SMOOTHING), seed_from(random_state)
    runtime = Runtime(n_jobs, verbose, memory_limit, work_dir, scheduler)
    images = {"before": as_image(before, "before"), "after": as_image(after, "after")}
    plan_change([image.shape for image in images.values()], method, runtime)
    with serial_blas:
        with runtime.stage("features"):
            features, valid = _features(images, smoothing, nodata, runtime)
        pixels, (raw, scores) = np.flatnonzero(valid), (runtime.empty(valid.shape, np.float32) for _ in range(2))
        if method == "residual":
            residual_scores(features, pixels, raw.reshape(-1), seed, runtime)
        else:
            raw.reshape(-1)[pixels] = _diffusion_scores([own[pixels] for own in features], t, seed, runtime)
        blur(raw[None], valid, SCORE_WIDTH * smoothing, scores[None], runtime)
    scores[~valid] = np.nan
    return (scores, change_mask(scores)) if return_mask else scores


def plan_change(shapes: list[tuple[int, ...]], method: str, runtime: Runtime) -> Plan:
    """Plan a change map, and hold the runtime to it."""
    n, planes = shapes[0][0] * shapes[0][1], sum(min(6, (*shape, 1)[2]) for shape in shapes)
    if method == "diffusion":
        from sparse_ad.estimators.changing.snapshot import AUTO_RANK

        return plan_snapshots(n, 2, AUTO_RANK + 4, 1, runtime)  # the features weigh as much as four eigenvectors
    budget = runtime.reserve(10 * n + overhead(runtime) + runtime.n_threads * 2**23, (12 + 6 * planes) * n)
    return Plan(budget, 0, {"start-up": START_UP, "features and scores": 3e-6 * n / runtime.n_threads})


def _features(
    images: dict[str, Any], smoothing: float, nodata: float | None, runtime: Runtime
) -> tuple[list[Array], Array]:
    """Each image's features, and the pixels that have data in both."""
    before, after = images.values()
    if before.shape[:2] != after.shape[:2]:
        sizes = " and ".join(f"{name} is {image.shape[0]} x {image.shape[1]}" for name, image in images.items())
        raise ValueError(f"the images must have one height and width, with any bands last, but {sizes}")
    valid = runtime.empty(before.shape[:2], np.bool_)
    valid.fill(True)
    bands = {name: usable_bands(image, name, nodata, valid, runtime) for name, image in images.items()}
    if (count := np.count_nonzero(valid)) < LEAST_PIXELS:
        raise ValueError(f"only {count} pixels have data in both images, and a change map needs {LEAST_PIXELS}")
    planes = (principal_planes(image, name, bands[name], valid, runtime) for name, image in images.items())
    return [pixel_features(own, valid, smoothing, runtime) for own in planes], valid


def _diffusion_scores(snapshots: list[Array], t: float | str, seed: int, runtime: Runtime) -> Array:
    from sparse_ad.estimators.changing.decoupled import ChangingDiffusion

    model = ChangingDiffusion(
        1,
        t=t,
        memory_limit=runtime.memory_limit,
        work_dir=runtime.work_dir,
        scheduler=runtime.scheduler,
        n_jobs=runtime.n_threads,
        random_state=seed,
        verbose=runtime.verbose,
    )
    model._warns = False  # they would be about our own features
    return model.fit(snapshots).change() * np.sqrt(len(snapshots[0]))
