"""Alternating diffusion and diffusion maps for changing data, sparse and at scale."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparse_ad._version import __version__ as __version__

# Names are imported on first use, so that a call pays only for what it needs.
_HOMES = {
    "AlternatingDiffusion": "estimators.transformers",
    "ChangingDiffusion": "estimators.changing.decoupled",
    "ConvergenceError": "errors",
    "DataWarning": "errors",
    "DiffusionMap": "estimators.transformers",
    "FrameProjection": "io.frames",
    "FrameStream": "io.frames",
    "TimeCoupledDiffusion": "estimators.time_coupled",
    "change_map": "change_maps.scores",
    "change_mask": "change_maps.threshold",
    "change_series": "change_maps.series.result",
    "common_test": "estimators.significance",
    "find_offset": "io.pairing",
    "load": "estimators.loading",
    "new_directions": "estimators.components",
    "pair_streams": "io.pairing",
    "sliding_windows": "inputs.windows",
}
_SUBMODULES = ("datasets", "io", "plot", "report", "tl")
__all__ = [
    "AlternatingDiffusion",
    "ChangingDiffusion",
    "ConvergenceError",
    "DataWarning",
    "DiffusionMap",
    "FrameProjection",
    "FrameStream",
    "TimeCoupledDiffusion",
    "change_map",
    "change_mask",
    "change_series",
    "common_test",
    "find_offset",
    "load",
    "new_directions",
    "pair_streams",
    "sliding_windows",
]

if TYPE_CHECKING:
    from sparse_ad import datasets as datasets
    from sparse_ad import io as io
    from sparse_ad import plot as plot
    from sparse_ad import report as report
    from sparse_ad import tl as tl
    from sparse_ad.change_maps.scores import change_map
    from sparse_ad.change_maps.series.result import change_series
    from sparse_ad.change_maps.threshold import change_mask
    from sparse_ad.errors import ConvergenceError, DataWarning
    from sparse_ad.estimators.changing.decoupled import ChangingDiffusion
    from sparse_ad.estimators.components import new_directions
    from sparse_ad.estimators.loading import load
    from sparse_ad.estimators.significance import common_test
    from sparse_ad.estimators.time_coupled import TimeCoupledDiffusion
    from sparse_ad.estimators.transformers import AlternatingDiffusion, DiffusionMap
    from sparse_ad.inputs.windows import sliding_windows
    from sparse_ad.io.frames import FrameProjection, FrameStream
    from sparse_ad.io.pairing import find_offset, pair_streams
else:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBMODULES]
