"""What a fit is asked to do: checked views, settings, and the operator that the estimator wants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.core import Core
from sparse_ad.engine.gaps import bridged
from sparse_ad.engine.state import geometry_state, graph_state, restore_graph
from sparse_ad.engine.view import View
from sparse_ad.inputs.settings import Settings
from sparse_ad.kernel import Kernel, Walk
from sparse_ad.neighbors import Barrier
from sparse_ad.neighbors.geometry import has_linear_metric
from sparse_ad.neighbors.locality import CACHED_ROWS, in_local_order
from sparse_ad.neighbors.reduced import LEAST_WIDTH
from sparse_ad.operators.recipes import Recipe
from sparse_ad.runtime import Runtime

DOMINANT_GROUP = 0.4  # of the samples, in one group


def _gains_from_order(view: View) -> bool:
    """Whether it has narrow points that the tree searches. Wide ones would cost more to copy than that saves."""
    geometry = view.geometry
    is_narrow = geometry.projection is not None or view.data.shape[1] < LEAST_WIDTH
    return is_narrow and geometry.has_dense_points and has_linear_metric(geometry.metric)


@dataclass
class Problem:
    views: list[View]
    groups: Array | None
    recipe: Recipe
    settings: Settings
    runtime: Runtime

    def key(self, *more: Any) -> Callable[[], list[Any]]:
        """For a checkpoint: all that a stage's result depends on."""
        return lambda: [
            [view.fingerprint(self.runtime) for view in self.views],
            self.groups,
            self.recipe,
            self.settings,
            *more,
        ]

    def barrier(self, rows: Array) -> Barrier:
        return Barrier.among(rows, self.groups, self.settings.exclude_window)

    def core(self, rows: Array) -> Core:
        settings, runtime = self.settings, self.runtime
        if (
            self.recipe.walks_back
            and self.groups is not None
            and np.bincount(self.groups).max() > DOMINANT_GROUP * len(self.groups)
        ):
            # Steps would swing between this group and the rest, so that the first coordinate told which is which.
            settings = replace(settings, self_loops=True)
        rows = self._in_local_order(rows)
        graphs = [self._graph(view, rows[view.present[rows]], settings) for view in self.views]
        graphs = bridged(graphs, [view.present[rows] for view in self.views], runtime)
        return Core(rows, [kernel for kernel, _ in graphs], self.recipe.build([walk for _, walk in graphs], runtime))

    def _in_local_order(self, rows: Array) -> Array:
        """What is near in one view is fairly near in the others, so one order serves all."""
        is_whole = all(view.present[rows].all() for view in self.views)
        if len(rows) <= CACHED_ROWS or not is_whole or not all(map(_gains_from_order, self.views)):
            return rows
        seed, view = self.settings.seed, min(self.views, key=lambda view: view.own_seed(0))
        with self.runtime.stage("ordering"):
            return in_local_order(view.data, view.geometry, rows, seed, self.runtime)

    def _graph(self, view: View, rows: Array, settings: Settings) -> tuple[Kernel, Walk]:
        def key() -> list[Any]:
            shared = settings.self_loops, settings.alpha, settings.exclude_window, settings.seed
            return [view.fingerprint(self.runtime), geometry_state(view.geometry), rows, self.groups, shared]

        def build() -> dict[str, Any]:
            return graph_state(*view.walk(rows, self.groups, settings, self.runtime))

        return restore_graph(self.runtime.checkpoint(f"graph of {view.name}", key, build), len(rows))
