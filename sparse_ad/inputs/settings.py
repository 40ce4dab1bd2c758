"""The estimators' parameters, checked."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparse_ad.errors import Message, Parameter

DEFAULT_NEIGHBORS = 15


def whole_number(name: str, value: Any, least: int, *words: Any) -> Any:
    if (value is None or isinstance(value, str)) and value in words:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        others = "".join(f" or {word!r}" for word in words)
        raise ValueError(
            Message(Parameter(name), f" must be a whole number of at least {least}{others}, not {value!r}")
        )
    return int(value)


def number(name: str, value: Any, least: float, most: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most or value == np.inf:
        limits = f"from {least} to {most}" if most < np.inf else f"of at least {least}"
        raise ValueError(Message(Parameter(name), f" must be a finite number {limits}, not {value!r}"))
    return float(value)


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if not any(np.ndim(value) == 0 and value == choice for choice in choices):
        raise ValueError(Message(Parameter(name), f" must be one of {', '.join(map(repr, choices))}, not {value!r}"))
    return value


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return whole_number("random_state", random_state, 0)


@dataclass(frozen=True)
class ViewSettings:
    n_neighbors: int | str
    metric: str
    scale: str | None
    bandwidth: float | str
    bandwidth_neighbor: int | None

    def __post_init__(self) -> None:
        whole_number("n_neighbors", self.n_neighbors, 1, "auto")
        whole_number("bandwidth_neighbor", self.bandwidth_neighbor, 1, None)
        one_of("scale", self.scale, None, "standard", "rank")
        if not isinstance(self.metric, str):
            raise ValueError(
                Message(
                    Parameter("metric"), f" must be a name, such as 'euclidean' or 'precomputed', not {self.metric!r}"
                )
            )
        if self.scale and self.metric == "precomputed":
            raise ValueError(
                Message(
                    Parameter("scale"),
                    " applies to features, so it cannot serve a view with ",
                    Parameter("metric", "precomputed"),
                )
            )
        if self.bandwidth != "self-tuning" and not (isinstance(self.bandwidth, Real) and 0 < self.bandwidth < np.inf):
            raise ValueError(
                Message(Parameter("bandwidth"), f" must be 'self-tuning' or a positive number, not {self.bandwidth!r}")
            )
        if (self.bandwidth_neighbor or 0) > self.least_neighbors:
            raise ValueError(f"bandwidth_neighbor={self.bandwidth_neighbor} exceeds n_neighbors={self.least_neighbors}")

    @property
    def least_neighbors(self) -> int:
        if self.n_neighbors == "auto":
            return max(DEFAULT_NEIGHBORS, 2 * (self.bandwidth_neighbor or 0))
        return int(self.n_neighbors)

    @property
    def epsilon(self) -> float | None:
        return None if self.bandwidth == "self-tuning" else float(self.bandwidth)


def view_settings(params: dict[str, Any], n_views: int) -> list[ViewSettings]:
    """Spread the parameters that take one value, or one for each view."""
    columns = []
    for name in ViewSettings.__dataclass_fields__:
        value = params[name]
        values = list(value) if isinstance(value, list | tuple | np.ndarray) else [value] * n_views
        if len(values) != n_views:
            raise ValueError(
                Message(
                    Parameter(name), f" has {len(values)} values for {n_views} views: give one, or one for each view"
                )
            )
        columns.append(values)
    return [ViewSettings(*row) for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Settings:
    """What the engine needs beyond each view's own settings."""

    alpha: float = 0.0
    self_loops: bool = False
    exclude_window: int = 0
    finds_window: bool = False  # from the data, in place of ``exclude_window``
    focus: bool | str = False
    robust: bool = True
    allow_missing: bool = False
    eigen_solver: str = "auto"
    seed: int = 0
    warns: bool = True

    def __post_init__(self) -> None:
        number("alpha", self.alpha, 0, 1)
        whole_number("exclude_window", self.exclude_window, 0)
        one_of("eigen_solver", self.eigen_solver, "auto", "arpack", "multilevel")
        for name in ("self_loops", "robust", "allow_missing"):
            one_of(name, getattr(self, name), True, False)

    @classmethod
    def from_params(cls, params: dict[str, Any], warns: bool = True) -> "Settings":
        given = {name: params[name] for name in cls.__dataclass_fields__ if name in params}
        if "focus" in params:  # the estimator that has it also finds its window; both are additions to the paper
            focus = one_of("focus", params["focus"], "auto", True, False)
            given["focus"] = (focus if params["robust"] else False) if focus == "auto" else bool(focus)
            if whole_number("exclude_window", params["exclude_window"], 0, "auto") == "auto":
                given |= {"exclude_window": 0, "finds_window": bool(params["robust"])}
        return cls(**given, seed=seed_from(params["random_state"]), warns=warns)
