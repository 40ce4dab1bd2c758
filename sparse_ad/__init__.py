"""Alternating diffusion and diffusion maps for changing data, sparse and at scale."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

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
    "common_test": "estimators.significance",
    "load": "estimators.storage",
    "new_directions": "estimators.components",
    "sliding_windows": "inputs.windows",
}
_SUBMODULES = ("datasets", "io", "plot", "report", "tl")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_SUBMODULES]
