"""The graphs among the samples that shape a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.view import View
from sparse_ad.inputs.settings import Settings
from sparse_ad.kernel import Kernel
from sparse_ad.operators import DiffusionOperator, Operator, alternating_operator, rounds_for
from sparse_ad.runtime import Runtime

DOMINANT = 0.4  # of the samples, in one group


@dataclass
class Core:
    """Walks among ``rows`` of the input, which are in the order that suits the products."""

    rows: Array
    kernels: list[Kernel]
    operator: Operator

    def keep(self, positions: Array) -> None:
        walks, runtime = self.operator.walks, self.operator.runtime
        for view in range(len(walks)):  # in place, so that only one walk is held twice
            walks[view] = walks[view].take(positions, runtime)
        self.rows, self.operator = self.rows[positions], self.operator.over(walks)
        self.kernels = [kernel.take(positions) for kernel in self.kernels]

    def drop(self, positions: Array) -> None:
        """Leave out these samples, and any that have no neighbour without them."""
        kept = np.ones(len(self.rows), bool)
        kept[positions] = False
        while True:
            for walk in self.operator.walks:
                kept &= walk.degree > 0
            if kept.all():
                return
            self.keep(np.flatnonzero(kept))
            kept = np.ones(len(self.rows), bool)


@dataclass
class Problem:
    views: list[View]
    groups: Array | None
    settings: Settings
    runtime: Runtime

    def key(self, *more: Any) -> Callable[[], list[Any]]:
        """For a checkpoint: all that a stage's result depends on."""
        return lambda: [[view.fingerprint(self.runtime) for view in self.views], self.groups, self.settings, *more]

    def core(self, rows: Array) -> Core:
        settings, runtime = self.settings, self.runtime
        if settings.order and self.groups is not None and np.bincount(self.groups).max() > DOMINANT * len(self.groups):
            # Steps would swing between this group and the rest, so that the first coordinate told which is which.
            settings = replace(settings, self_loops=True)
        pairs = [view.walk(rows, self.groups, settings, runtime) for view in self.views]
        kernels, walks = [kernel for kernel, _ in pairs], [walk for _, walk in pairs]
        if settings.anchor:
            chain = rounds_for("given", walks)[0][:: 1 if settings.anchor == "first" else -1]
            return Core(rows, kernels, alternating_operator(walks, [chain], 1, runtime))
        if settings.order is None:
            return Core(rows, kernels, DiffusionOperator(walks, runtime))
        operator = alternating_operator(walks, rounds_for(settings.order, walks), settings.n_steps, runtime)
        return Core(rows, kernels, operator)
