"""The samples that shape a fit, and their eigenvectors: selection and the solver, working in turns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad._simd import LANES
from sparse_ad.kernel import Kernel
from sparse_ad.operators import AlternatingOperator, DiffusionOperator, Operator, rounds_for
from sparse_ad.runtime import Runtime
from sparse_ad.selection.disagreement import Disagreement
from sparse_ad.selection.shape import NO_GAP, clique_members, handful, is_step, support
from sparse_ad.settings import Settings
from sparse_ad.solver import Spectrum, default_tolerance
from sparse_ad.solver.coarse import CoarseLevel
from sparse_ad.solver.multilevel import MultilevelSolver
from sparse_ad.view import View

ROUGH_TOLERANCE, ROUGH_ITERATIONS = 0.1, 12  # enough to see which samples to leave out
MAX_ROUNDS = 6
MAX_EXCLUDED = 0.2  # of the samples
SMALLEST_PILOT, PILOT_GROWTH = 500, 2**0.5
MANY_PIECES = 200  # with more, the pieces are taken for grains of one shape and not for clusters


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


class Solved(NamedTuple):
    core: Core
    spectrum: Spectrum
    disagreement: Disagreement | None


@dataclass
class Problem:
    views: list[View]
    groups: Array | None
    settings: Settings
    runtime: Runtime

    def core(self, rows: Array) -> Core:
        settings, runtime = self.settings, self.runtime
        pairs = [view.walk(rows, self.groups, settings, runtime) for view in self.views]
        kernels, walks = [kernel for kernel, _ in pairs], [walk for _, walk in pairs]
        if settings.anchor:
            chain = rounds_for("given", walks)[0][:: 1 if settings.anchor == "first" else -1]
            return Core(rows, kernels, AlternatingOperator(walks, [chain], 1, runtime))
        if settings.order is None:
            return Core(rows, kernels, DiffusionOperator(walks, runtime))
        operator = AlternatingOperator(walks, rounds_for(settings.order, walks), settings.n_steps, runtime)
        return Core(rows, kernels, operator)


class _Attempt:
    """A fit on given rows: rough and screened at once, and exact when finished."""

    def __init__(self, problem: Problem, rows: Array, count: int, tolerance: float) -> None:
        self.settings, self.runtime, self.count, self.tolerance = problem.settings, problem.runtime, count, tolerance
        self.core = problem.core(rows)
        self.n_neighbors = max(kernel.n_neighbors for kernel in self.core.kernels)
        self.rounds, self.allowance = 0, min(int(MAX_EXCLUDED * len(rows)), len(rows) - count - 1)
        self.core.drop(rows[:0])
        self._screen()

    def _exclude(self, positions: Array, reason: str) -> bool:
        """Leave out samples, if the settings and the limits allow."""
        if not (self.settings.robust and 0 < len(positions) <= self.allowance and self.rounds < MAX_ROUNDS):
            return False
        self.runtime.log(f"leaving {len(positions):,} samples out of the fit: {reason}")
        self.rounds, self.allowance = self.rounds + 1, self.allowance - len(positions)
        self.__dict__.pop("solver", None)
        with self.runtime.stage("selection"):
            self.core.drop(positions)
        return True

    def _exclude_cliques(self, spectrum: Spectrum) -> bool:
        members = clique_members(spectrum.head(self.count), handful(len(self.core.rows), self.n_neighbors))
        return self._exclude(members, "they have a coordinate to themselves")

    def _screen(self) -> None:
        while not self._is_clean():
            pass

    def _is_clean(self) -> bool:
        core, runtime, n = self.core, self.runtime, len(self.core.rows)
        if n <= self.count:
            raise ValueError(f"only {n} samples have neighbours in every view: too few for {self.count} components")
        with runtime.stage("ordering"):
            coarse = CoarseLevel(core.operator)
            core.keep(coarse.order)
            self.piece_sizes = coarse.piece_sizes()
        if self._exclude(np.flatnonzero(self.piece_sizes < handful(n, self.n_neighbors)), "they are in tiny pieces"):
            return False
        with runtime.stage("eigenvectors"):
            self.solver = MultilevelSolver(core.operator, coarse, self.count, self.tolerance, self.settings.seed)
            self.solver.converge(ROUGH_TOLERANCE, ROUGH_ITERATIONS)
        if self._exclude_cliques(self.solver.estimate()):
            return False
        self.disagreement = None
        if self.settings.order is None:
            return True
        with runtime.stage("selection"):
            self.disagreement = Disagreement(core.operator, self.solver.estimate())
        if self.settings.order == "pairs" and len(core.kernels) > 2:  # there, views are meant to differ
            return True
        return not self._exclude(self.disagreement.flagged()[: max(self.allowance, 0)], "their views disagree")

    def smooth_mode(self) -> int | None:
        """The position of the first eigenvector with a gap, if it varies throughout the data."""
        estimate = self.solver.estimate().head(LANES)
        first = int(np.argmax(1 - estimate.values >= NO_GAP))
        with self.runtime.stage("selection"):
            return None if is_step(self.core.operator, estimate.head(first + 1))[first] else first

    def conductance(self, mode: int) -> float:
        """``n · gap``: level or rising as a whole shape is sampled more densely, and plunging as it breaks."""
        return len(self.core.rows) * (1 - self.solver.estimate().values[mode])

    def smallest_pilot(self) -> float:
        """The sample size below which a true cluster would have too few members to keep to itself."""
        n, estimate = len(self.core.rows), self.solver.estimate()
        if np.sum(1 / self.piece_sizes) > MANY_PIECES:
            return SMALLEST_PILOT
        smallest = min(self.piece_sizes.min(), support(estimate.vectors[:, :1])[0])
        return max(SMALLEST_PILOT, 2.5 * self.n_neighbors * n / smallest)

    def finish(self) -> Solved:
        while True:
            with self.runtime.stage("eigenvectors"):
                if self.settings.eigen_solver == "arpack":
                    from sparse_ad.solver.arpack import solve_arpack

                    spectrum = solve_arpack(self.core.operator, self.count, self.tolerance, self.settings.seed)
                else:
                    spectrum = self.solver.finish(self.tolerance)
            if not self._exclude_cliques(spectrum):
                return Solved(self.core, spectrum, self.disagreement)
            self._screen()


def _thinned_rows(problem: Problem, rows: Array, whole: _Attempt) -> Array | None:
    """The largest random sample in which the fragments of ``whole`` are still one shape, if there is one."""
    pilots = Problem(problem.views, problem.groups, problem.settings, problem.runtime.quiet())
    shuffled = np.random.default_rng(problem.settings.seed).permutation(rows)
    size, best = max(whole.smallest_pilot(), 10 * whole.count), None
    while size * PILOT_GROWTH**0.5 < len(rows):
        sample = np.sort(shuffled[: int(size)])
        pilot = _Attempt(pilots, sample, 1, ROUGH_TOLERANCE)
        if (mode := pilot.smooth_mode()) is None:
            break
        best = sample if whole.conductance(mode) < pilot.conductance(mode) / 2 else best
        size *= PILOT_GROWTH
    return best


def solve_core(problem: Problem, rows: Array, count: int) -> Solved:
    """Choose the samples among ``rows`` that shape the fit, and find their ``count`` leading eigenpairs."""
    attempt = _Attempt(problem, rows, count, default_tolerance(len(rows)))
    # A sparse graph from the user cannot be searched again, and a fixed bandwidth fixes the scale.
    can_thin = all(view.can_search_subsets and not view.settings.epsilon for view in problem.views)
    if problem.settings.robust and can_thin and attempt.smooth_mode() is None:
        with problem.runtime.stage("selection", "looking for a coarser scale"):
            sample = _thinned_rows(problem, rows, attempt)
        if sample is not None:
            problem.runtime.log(f"the graph falls into fragments of one shape: fitting on {len(sample):,} samples")
            del attempt
            attempt = _Attempt(problem, sample, count, default_tolerance(len(sample)))
    return attempt.finish()
