"""Learning each view's geometry on a sample, and trusting it as far as held-out rows bear it out."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.inputs.rows import some_rows
from sparse_ad.neighbors.focus import directions
from sparse_ad.neighbors.focus.pilot import BLOCKS, Pilot, proven_gain, squared_reach, walk_on
from sparse_ad.neighbors.focus.units import (
    WIDTH,
    ScaledSample,
    choose_scalings,
    few_points,
    scaled_geometry,
    scales_to_try,
    unit_variance,
)
from sparse_ad.neighbors.geometry import Geometry
from sparse_ad.neighbors.graph import Barrier
from sparse_ad.runtime import Runtime

SAMPLE_ROWS, THOROUGH_ROWS = 7500, 24_000  # the larger sample is taken if the smaller shows nothing in common
SAMPLE_VALUES = 2**24  # at most, of one dense view
SCALING_ROWS = 2500  # on which scalings are compared
FEWEST_ROWS = 4 * BLOCKS
BLIND = 2.0  # views that share fewer neighbours than this times chance show next to nothing in common
# Learned directions stand beside a view's own with a weight of 1 for each e-fold gain in shared neighbours.
# Few rows make wide neighbourhoods, which private variables blur most, and a gain is then hard to prove. So views
# that clearly share something get a weight of at least this over their number of rows.
FEW_ROWS = 1400
LEAST_WEIGHT, MOST_WEIGHT = 0.1, 3.0  # less would hardly move a neighbour, and more would hide the view's own shape
TRIAL_WEIGHT = 1.5
NEGLIGIBLE = 0.1  # of the squared distance between neighbours in the sample
FAINT = 0.05  # directions with about this correlation, or less, are not magnified to a variance of one


class ViewToFocus(NamedTuple):
    data: Any
    geometry: Geometry
    may_rescale: bool  # False if the user chose the scaling
    seed: int


def sample_size(n: int, views: list[tuple[Any, Geometry]]) -> int:
    """The most of ``n`` rows that may be held at once, as dense points of any of these views."""
    widest = max(1 if geometry.stays_sparse else data.shape[1] for data, geometry in views)
    return min(n, max(SCALING_ROWS, SAMPLE_VALUES // widest))


def learn_geometries(
    views: list[ViewToFocus], rows: Array, barrier: Barrier, seed: int, runtime: Runtime
) -> list[Geometry]:
    """New geometries for views that all have these ``rows``. ``barrier`` is that among the rows."""
    if len(rows) < FEWEST_ROWS:
        return [view.geometry for view in views]
    order = np.argsort([view.seed for view in views], kind="stable")  # by content, so that the listing cannot matter
    most = sample_size(len(rows), [(view.data, view.geometry) for view in views])
    for size in (SAMPLE_ROWS, THOROUGH_ROWS):
        sample = np.sort(np.random.default_rng(seed).choice(len(rows), min(size, most), replace=False))
        learner = _Learner([views[view] for view in order], rows[sample], len(rows), barrier.take(sample), runtime)
        geometries, is_blind = learner.run(is_last=size >= min(most, THOROUGH_ROWS))
        if not is_blind or size >= most:
            break
    return [geometries[place] for place in np.argsort(order)]


class _Learner:
    """Matrices here map a view's features, and come as a list with one for each view."""

    def __init__(self, views: list[ViewToFocus], rows: Array, n_rows: int, barrier: Barrier, runtime: Runtime) -> None:
        self.runtime, self.n_rows, n = runtime, n_rows, len(rows)

        def pilot(places: Array) -> Pilot:
            return Pilot(places, barrier.take(places), [view.seed for view in views], runtime)

        self.is_held_out = barrier.units(4, 3 * BLOCKS) % 3 == 0
        self.everyone, self.training = pilot(np.arange(n)), pilot(np.flatnonzero(~self.is_held_out))
        chosen = self._scalings(views, rows, pilot(some_rows(n, SCALING_ROWS)))
        self.samples = runtime.map(
            lambda at: ScaledSample.of(views[at].data, rows, *chosen[at], runtime),
            range(len(views)),
        )
        self.features = [sample.features for sample in self.samples]
        self.own = [unit_variance(sample.features, sample.axes) for sample in self.samples]
        self.roots = runtime.map(directions.covariance_root, self.features)
        self.widths = [WIDTH] * len(views)

    def _scalings(self, views: list[ViewToFocus], rows: Array, pilot: Pilot) -> list[tuple[str | None, Geometry]]:
        """Each view's scale and the geometry that has it."""
        runtime = self.runtime
        trials = runtime.map(
            lambda view: scales_to_try(few_points(view.data, rows, view.geometry, runtime)) * view.may_rescale, views
        )
        if not any(trials):
            return [(None, view.geometry) for view in views]

        def options(at: int) -> list[ScaledSample]:
            data, given = views[at].data, views[at].geometry
            scaled = [(scale, scaled_geometry(data, rows, given, scale, runtime)) for scale in trials[at]]
            return [
                ScaledSample.of(data, rows[pilot.rows], *option, runtime, WIDTH) for option in [(None, given), *scaled]
            ]

        chosen = choose_scalings(
            runtime.map(options, range(len(views))), pilot._replace(rows=np.arange(len(pilot.rows)))
        )
        return [(option.scale, option.geometry) for option in chosen]

    def _blend(self, *parts: tuple[float, list[Array]]) -> list[Array]:
        """Each view's own axes beside weighted learned ones, reduced to the leading principal components."""

        def blend(view: int) -> Array:
            matrix = np.hstack([self.own[view], *(np.float32(weight) * maps[view] for weight, maps in parts)])
            axes = np.linalg.svd(self.roots[view] @ matrix, full_matrices=False)[2]
            return matrix @ axes[: self.widths[view]].T.astype(np.float32)

        return self.runtime.map(blend, range(len(self.own)))

    def _graphs(self, pilot: Pilot, maps: list[Array], asked: Array | None = None) -> list[Array]:
        return pilot.graphs([features @ matrix for features, matrix in zip(self.features, maps, strict=True)], asked)

    def _shared(self, maps: list[Array]) -> Array:
        return self.everyone.shared_neighbors(self._graphs(self.everyone, maps, self.is_held_out))

    def _learn(self, pilot: Pilot, maps: list[Array], with_gradients: bool = True) -> tuple[list[Array], list[Array]]:
        """The steady directions and those of the gradients, from the neighbours that ``maps`` give."""
        graphs = self._graphs(pilot, maps)
        walks = self.runtime.map(walk_on, graphs)
        functions = directions.common_functions(walks) if with_gradients else []

        def learn(view: int) -> tuple[Array, Array]:
            rows = self.features[view][pilot.rows]
            steady = directions.steady_directions(rows, walks[:view] + walks[view + 1 :])
            gradients = (
                directions.gradient_directions(rows, graphs[view], functions[view]) if functions else steady[:, :0]
            )
            return unit_variance(rows, steady, FAINT), unit_variance(rows, gradients)

        steady, gradients = zip(*self.runtime.map(learn, range(len(walks))), strict=True)
        return list(steady), list(gradients)

    def run(self, is_last: bool) -> tuple[list[Geometry], bool]:
        """The geometries, and whether the views seem to share nothing. The last attempt is the most persistent."""
        graphs = self._graphs(self.everyone, self._blend(), self.is_held_out)
        plain = self.everyone.shared_neighbors(graphs)
        self.widths = [
            sample.width_for(self.is_held_out, graph) for sample, graph in zip(self.samples, graphs, strict=True)
        ]
        linear = directions.canonical_directions([features[self.training.rows] for features in self.features])
        linear = [unit_variance(*pair, FAINT) for pair in zip(self.features, linear, strict=True)]
        trial = self._blend((TRIAL_WEIGHT, linear))
        for _ in range(2 if is_last else 1):
            steady, gradients = self._learn(self.training, trial)
            with_steady, with_gradients = (self._blend((TRIAL_WEIGHT, maps)) for maps in (steady, gradients))
            shared = self._shared(with_steady), self._shared(with_gradients)
            is_blind, trial = max(each.mean() for each in (plain, *shared)) < BLIND, with_gradients
            if not is_blind:
                break
        gains = [proven_gain(each, plain) for each in shared]
        # Gradients favour a few leading variables, so they count only where the view's own geometry fails.
        weights = np.array([gains[0], gains[1] * (1 - np.exp(-gains[1]))])
        is_related = np.clip(shared[0].mean() / BLIND - 1, 0, 1)
        weights[0] = max(weights[0], is_related * min(FEW_ROWS / self.n_rows, TRIAL_WEIGHT))
        weights = np.minimum(weights, MOST_WEIGHT) * (weights >= LEAST_WEIGHT)
        if not weights.any():
            return self._unlearned(), is_blind
        learned = self._learn(
            self.everyone, self._blend(*zip(weights, (steady, gradients), strict=True)), weights[1] > 0
        )
        return self._projected(self._trimmed(self._blend(*zip(weights, learned, strict=True)))), is_blind

    def _trimmed(self, maps: list[Array]) -> list[Array]:
        """Without the last components, so long as they are a negligible part of the distance between neighbours."""
        asked, trimmed = np.arange(len(self.is_held_out)) % 16 == 0, []
        for features, matrix, graph in zip(self.features, maps, self._graphs(self.everyone, maps, asked), strict=True):
            points = features @ matrix
            rest = np.cumsum(points.var(axis=0)[::-1])[::-1]
            trimmed.append(
                matrix[:, : max(1, np.count_nonzero(rest > NEGLIGIBLE * squared_reach(points, asked, graph)))]
            )
        return trimmed

    def _projected(self, maps: list[Array]) -> list[Geometry]:
        return [sample.projecting(matrix) for sample, matrix in zip(self.samples, maps, strict=True)]

    def _unlearned(self) -> list[Geometry]:
        """Wide views are cut to their principal components, where the rest is noise. All others stay as they are."""
        return [
            reduced if sample.features.shape[1] > 2 * WIDTH and width == WIDTH else sample.geometry
            for sample, reduced, width in zip(self.samples, self._projected(self._blend()), self.widths, strict=True)
        ]
