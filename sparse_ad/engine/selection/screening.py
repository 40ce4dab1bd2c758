"""Selection and the solver working in turns, until no sample is left that would bend the eigenvectors."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.core import Core
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.selection.disagreement import Disagreement
from sparse_ad.engine.selection.outliers import gross_outliers
from sparse_ad.engine.selection.shape import NO_GAP, clique_members, smallest_cluster, spread
from sparse_ad.operators import PairsOperator
from sparse_ad.runtime.simd import LANES
from sparse_ad.solver import Spectrum, default_tolerance, solve, start_solver
from sparse_ad.solver.coarse import CoarseLevel

ROUGH_TOLERANCE, ROUGH_ITERATIONS = 0.1, 12  # enough to see which samples to leave out
MAX_ROUNDS = 8
MAX_EXCLUDED = 0.2  # of the samples


class Solved(NamedTuple):
    core: Core
    spectrum: Spectrum
    disagreement: Disagreement | None


class Screening:
    """A fit on given rows: rough and screened at once, and exact when finished."""

    def __init__(self, problem: Problem, rows: Array, count: int, rough: bool = False) -> None:
        self.settings, self.runtime, self.count = problem.settings, problem.runtime, count
        self.compares_views = problem.recipe.compares_views
        self.tolerance = ROUGH_TOLERANCE if rough else default_tolerance(len(rows))
        self.core = problem.core(rows)
        self.n_neighbors = max(kernel.n_neighbors for kernel in self.core.kernels)
        self.rounds, self.allowance = 0, min(int(MAX_EXCLUDED * len(rows)), len(rows) - count - 1)
        self.core.drop_isolated()
        few = smallest_cluster(len(rows), self.n_neighbors)
        pairs = zip(problem.views, self.core.kernels, strict=True) if self.settings.robust else ()
        far = [gross_outliers(view, self.core.rows, kernel.scales, few) for view, kernel in pairs]
        self._exclude(np.unique(np.concatenate([rows[:0], *far])), "they are gross outliers")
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
        members = clique_members(spectrum.head(self.count), smallest_cluster(len(self.core.rows), self.n_neighbors))
        return self._exclude(members, "they have a coordinate to themselves")

    def _screen(self) -> None:
        while self._solve_and_exclude():
            pass

    def _solve_and_exclude(self) -> bool:
        """Solve roughly, and say whether that led to leaving samples out."""
        core, runtime, n = self.core, self.runtime, len(self.core.rows)
        if n <= self.count:
            raise ValueError(f"only {n} samples have neighbours in every view: too few for {self.count} components")
        with runtime.stage("ordering"):
            coarse = CoarseLevel(core.operator)
            core.keep(coarse.order)
            self.piece_sizes = coarse.piece_sizes()
            del coarse.order
        if self._exclude(
            np.flatnonzero(self.piece_sizes < smallest_cluster(n, self.n_neighbors)), "they are in tiny pieces"
        ):
            return True
        with runtime.stage("eigenvectors"):
            self.solver = start_solver(
                core.operator, coarse, self.count, self.tolerance, self.settings.seed, self.settings.eigen_solver
            )
            self.solver.converge(ROUGH_TOLERANCE, ROUGH_ITERATIONS)
        if self._exclude_cliques(self.solver.estimate()):
            return True
        self.disagreement = None
        if not self.compares_views:
            return False
        with runtime.stage("selection"):
            self.disagreement = Disagreement.measure(core.operator, self.solver.estimate())
            if isinstance(core.operator, PairsOperator) or not self.settings.robust:  # pairs are meant to differ
                return False
            shortcuts = self.disagreement.shortcuts(core.operator, self.solver.estimate())
        return self._exclude(shortcuts[: max(self.allowance, 0)], "their views disagree")

    def smoothness(self) -> tuple[int, float]:
        """The position of the first eigenvector with a gap, and the lesser spread of it and the next."""
        estimate = self.solver.estimate().head(LANES)
        first = int(np.argmax(1 - estimate.values >= NO_GAP))
        with self.runtime.stage("selection"):
            return first, float(spread(self.core.operator, estimate)[first : first + 2].min())

    def gap(self, mode: int) -> float:
        return 1 - self.solver.estimate().values[mode]

    def finish(self) -> Solved:
        while True:
            with self.runtime.stage("eigenvectors"):
                operator, method = self.core.operator, self.settings.eigen_solver
                if isinstance(operator, PairsOperator):
                    spectrum = solve(operator, self.count, self.settings.seed, self.tolerance, method)
                else:
                    spectrum = self.solver.finish(self.tolerance)
            if not self._exclude_cliques(spectrum):
                return Solved(self.core, spectrum, self.disagreement)
            self._screen()
