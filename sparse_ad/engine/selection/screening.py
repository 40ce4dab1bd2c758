"""Selection and the solver working in turns, until nothing is left that would bend the eigenvectors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.core import Core
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.selection import shape
from sparse_ad.engine.selection.disagreement import Disagreement
from sparse_ad.engine.selection.links import Links
from sparse_ad.engine.selection.outliers import gross_outliers
from sparse_ad.engine.selection.pieces import LEAK, find_pieces
from sparse_ad.operators import PairsOperator
from sparse_ad.solver import Spectrum, default_tolerance, solve, start_solver
from sparse_ad.solver.coarse import CoarseLevel

ROUGH_TOLERANCE, ROUGH_ITERATIONS = 0.1, 12  # enough to see which samples to leave out
MAX_ROUNDS = 8
MAX_EXCLUDED = 0.2  # of the samples
LEAST_GAIN = 3.0  # links that speed up some coordinate by less than this would blur true clusters


@dataclass(frozen=True)
class Request:
    """The eigenvectors that an estimator asks for."""

    count: int
    spare: int = 0  # more that it can use, if there are samples enough
    most: int = 0  # for a graph that stays in pieces, the count grows up to this, to two for each piece
    tolerance: float | None = None
    link: bool | None = None  # whether to link pieces; by default, if there are more of them than coordinates
    keep_strays: bool = False  # outliers and tiny cliques stay, and every eigenvector keeps its place


class Solved(NamedTuple):
    core: Core
    spectrum: Spectrum
    disagreement: Disagreement | None
    is_linked: bool
    left_out: dict[str, int]  # how many samples, for each reason


def select_and_solve(problem: Problem, rows: Array, request: Request) -> Solved:
    """Choose the samples among ``rows`` that shape the fit, and find their leading eigenpairs."""
    return _Screening(problem, rows, request).run()


class _Screening:
    def __init__(self, problem: Problem, rows: Array, request: Request) -> None:
        self.problem, self.settings, self.runtime, self.request = problem, problem.settings, problem.runtime, request
        self.count = min(request.count + request.spare, len(rows) - 1)
        self.passed_over = 0  # eigenvectors of small clusters, which others go before
        self.tolerance = request.tolerance or default_tolerance(len(rows))
        self.core = problem.core(rows)
        self.core.drop_isolated()
        self.left_out = {"having no neighbour": len(rows) - len(self.core.rows)}
        self.tiny = shape.smallest_cluster(len(rows), max(kernel.n_neighbors for kernel in self.core.kernels))
        self.is_choosy = self.settings.robust and not request.keep_strays
        self.rounds, self.allowance = 0, min(int(MAX_EXCLUDED * len(rows)), len(rows) - self.count - 1)
        self.is_linked = False
        self.earlier: tuple[Array, Array] | None = None  # rows, and eigenvectors on them

    def run(self) -> Solved:
        if self.is_choosy:
            views = zip(self.problem.views, self.core.kernels, strict=True)
            far = [gross_outliers(view, self.core.rows, kernel.scales, self.runtime) for view, kernel in views]
            self._exclude(np.unique(np.concatenate(far)), "being gross outliers")
        self._solve_roughly()
        self._link_pieces()
        self._exclude_strays()
        self._exclude_shortcuts()
        disagreement = self.disagreement
        with self.runtime.stage("eigenvectors"):
            operator, settings = self.core.operator, self.settings
            if isinstance(operator, PairsOperator):
                count = self.count + self.passed_over
                spectrum = solve(operator, count, settings.seed, self.tolerance, settings.eigen_solver)
            else:
                spectrum = self.solver.finish(self.tolerance)
        if self.is_choosy:
            spectrum = spectrum.take(shape.broad_first(spectrum)[: self.count])
        return Solved(self.core, spectrum, disagreement, self.is_linked, self.left_out)

    def _forget_solution(self, is_nearly_right: bool = False) -> None:
        """Before the graph changes. This frees the solver's blocks, but for vectors that will start the next solve."""
        if is_nearly_right and hasattr(self, "solver"):
            self.earlier = self.core.rows, self.solver.estimate().vectors
        for name in ("solver", "disagreement"):
            vars(self).pop(name, None)

    def _solve_roughly(self) -> None:
        core, n = self.core, len(self.core.rows)
        if n <= self.count:
            raise ValueError(f"only {n} samples have neighbours in every view: too few for {self.count} components")
        self._forget_solution()
        with self.runtime.stage("ordering"):
            coarse = CoarseLevel(core.operator)
            core.keep(coarse.order)
            self.components = coarse.components()
            del coarse.order
        count = min(self.count + self.passed_over, n - 1)
        with self.runtime.stage("eigenvectors"):
            seed, method = self.settings.seed, self.settings.eigen_solver
            self.solver = start_solver(core.operator, coarse, count, self.tolerance, seed, method)
            if self.earlier:
                (rows, vectors), self.earlier = self.earlier, None
                places = np.empty(rows.max() + 1, np.int32)
                places[rows] = np.arange(len(rows))
                self.solver.suggest(vectors, places[core.rows])
                del vectors
            self.solver.converge(ROUGH_TOLERANCE, ROUGH_ITERATIONS)

    def _spread(self) -> float:
        """Over what share of the samples the two coordinates that will lead do their changing: the lesser."""
        with self.runtime.stage("selection"):
            estimate = self.solver.estimate().head(min(len(self.core.rows) - 1, self.count + shape.MOST_PASSED_OVER))
            return shape.spread(self.core.operator, estimate.take(shape.broad_first(estimate)[:2])).min()

    def _link_pieces(self) -> None:
        # A sparse graph from the user cannot be searched again, and a fixed bandwidth fixes the scale.
        can_link = all(view.can_search_subsets and not view.settings.epsilon for view in self.problem.views)
        if self.settings.robust and can_link and self.request.link is not False:
            gap = 1 - self.solver.estimate().head(self.count + 1).values[-1]
            is_slow = LEAST_GAIN * gap < LEAK  # or else no link could gain enough
            if self.request.link or (is_slow and self._spread() < shape.STEP_SPREAD):
                self._link(find_pieces(self.core.operator), only_if_needed=not self.request.link)
            for _ in range(MAX_ROUNDS):  # pieces may gather in families, which are pieces in their turn
                enough = self.request.count if self.is_linked else self.count
                if self.components.max() <= enough or not self._link(self.components, only_if_needed=False):
                    break
        wanted = min(2 * self.components.max(), self.request.most, len(self.core.rows) - 1)
        if wanted > self.count:
            self.count = int(wanted)
            self._solve_roughly()

    def _link(self, pieces: Array, only_if_needed: bool) -> bool:
        if pieces.max() <= (self.count if only_if_needed else 0):
            return False
        with self.runtime.stage("selection", "pieces"):
            links, components = Links(self.problem, self.core, pieces), self.components
            if pieces.max() > components.max() > self.count:
                is_small = np.bincount(components) * (self.count + 1) < len(components)
                pieces = np.where((links.clumps(components) & is_small)[components], -1 - components, pieces)
                pieces = np.unique(pieces, return_inverse=True)[1].astype(np.int32)
                links = Links(self.problem, self.core, pieces) if pieces.max() + 1 < len(links.sizes) else links
            functions = self.solver.estimate().vectors[:, : self.count + 1] / self.core.operator.trivial[:, None]
            if only_if_needed and links.gains(functions).min() < LEAST_GAIN:
                return False
            self.runtime.log(f"the graph falls into {pieces.max() + 1:,} fragments: linking the nearest")
            del functions
            self._forget_solution()
            links.apply()
        self.is_linked = True
        self._solve_roughly()
        return True

    def _exclude(self, positions: Array, reason: str) -> bool:
        """Leave out samples, if the limits allow."""
        if not (0 < len(positions) <= self.allowance and self.rounds < MAX_ROUNDS):
            return False
        self.runtime.log(f"leaving {len(positions):,} samples out of the fit, for {reason}")
        self.rounds, self.allowance = self.rounds + 1, self.allowance - len(positions)
        self._forget_solution(is_nearly_right=True)
        before = len(self.core.rows)
        with self.runtime.stage("selection"):
            self.core.drop(positions)
        self.left_out = self.left_out | {reason: self.left_out.get(reason, 0) + before - len(self.core.rows)}
        return True

    def _exclude_strays(self) -> None:
        """Leave out tiny cliques, and solve for one more vector for each small cluster that others will go before."""
        while self.is_choosy:
            estimate = self.solver.estimate().head(self.count + self.passed_over)
            is_stray = np.bincount(self.components)[self.components] < self.tiny
            is_stray[shape.clique_members(estimate, self.tiny)] = True
            passed_over = min(shape.count_passed_over(estimate, self.count), len(is_stray) - 1 - self.count)
            del estimate
            if self._exclude(np.flatnonzero(is_stray), "being in tiny cliques"):
                self._solve_roughly()
            elif passed_over > self.passed_over:
                self.passed_over = passed_over
                if not self.solver.widen(self.count + passed_over, ROUGH_TOLERANCE, ROUGH_ITERATIONS):
                    self._forget_solution(is_nearly_right=True)
                    self._solve_roughly()
            else:
                return

    @cached_property
    def disagreement(self) -> Disagreement | None:
        if not self.problem.recipe.compares_views:
            return None
        with self.runtime.stage("selection"):
            return Disagreement.measure(self.core.operator, self.solver.estimate())

    def _exclude_shortcuts(self) -> None:
        """Leave out samples whose views disagree, unless the graph would fall apart without them."""
        is_meant_to_differ = isinstance(self.core.operator, PairsOperator)
        while self.is_choosy and not is_meant_to_differ and self.disagreement:
            with self.runtime.stage("selection"):
                shortcuts = self.disagreement.shortcuts(self.core.operator)[: self.allowance]
            before = replace(self.core, operator=self.core.operator.over(list(self.core.operator.walks)))
            left_out, spread = self.left_out, self._spread() if len(shortcuts) else 0
            if not self._exclude(shortcuts, "having views that disagree"):
                return
            self._solve_roughly()
            self._exclude_strays()
            if self._spread() < shape.STEP_SPREAD * spread:
                self.runtime.log("taking them back, since they hold the graph together")
                self.core, self.left_out = before, left_out
                self._solve_roughly()
                self._exclude_strays()
                return
