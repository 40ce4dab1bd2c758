"""How each estimator combines its walks. The engine is handed one of these, and builds the operator from it."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from sparse_ad.kernel.walk import Walk
from sparse_ad.operators.products import DiffusionOperator, Operator, alternating_operator, rounds_for
from sparse_ad.runtime import Runtime


class Recipe(Protocol):
    """Its ``repr`` is part of the key of a checkpoint."""

    compares_views: ClassVar[bool]  # whether a sample's views are expected to agree
    walks_back: ClassVar[bool]  # whether it walks out and back, which makes a swing look like a slow mode
    bridges_gaps: ClassVar[bool]  # whether a sample that lacks some views still shapes the fit

    def build(self, walks: list[Walk], runtime: Runtime) -> Operator: ...

    def n_products(self, n_views: int) -> int:
        """About how many products with a walk one step of the solver takes, for planning."""

    def n_separate_solves(self, n_views: int) -> int:
        """How many eigenproblems are held at once, for planning."""


@dataclass(frozen=True)
class Diffusion:
    """One view's own walk: Algorithm 2."""

    walks_back: ClassVar[bool] = False
    compares_views: ClassVar[bool] = False
    bridges_gaps: ClassVar[bool] = False

    def build(self, walks: list[Walk], runtime: Runtime) -> Operator:
        return DiffusionOperator(walks, runtime)

    def n_products(self, n_views: int) -> int:
        return 8

    def n_separate_solves(self, n_views: int) -> int:
        return 1


@dataclass(frozen=True)
class Alternation:
    """The views' walks in turn: Algorithm 1."""

    order: str
    n_steps: int
    walks_back: ClassVar[bool] = True
    compares_views: ClassVar[bool] = True
    bridges_gaps: ClassVar[bool] = False

    def build(self, walks: list[Walk], runtime: Runtime) -> Operator:
        return alternating_operator(walks, rounds_for(self.order, walks), self.n_steps, runtime)

    def n_products(self, n_views: int) -> int:
        return (36 if n_views == 3 else 2 * n_views**2) * self.n_steps

    def n_separate_solves(self, n_views: int) -> int:
        return n_views * (n_views - 1) // 2 if self.order == "pairs" else 1


@dataclass(frozen=True)
class TimeCoupling:
    """One step in each snapshot, setting out from the "first" or the "last"."""

    anchor: str
    walks_back: ClassVar[bool] = True
    compares_views: ClassVar[bool] = False
    bridges_gaps: ClassVar[bool] = True

    def build(self, walks: list[Walk], runtime: Runtime) -> Operator:
        (chain,) = rounds_for("given", walks)
        return alternating_operator(walks, [chain if self.anchor == "first" else chain[::-1]], 1, runtime)

    def n_products(self, n_views: int) -> int:
        return max(8, 2 * n_views)

    def n_separate_solves(self, n_views: int) -> int:
        return 1
