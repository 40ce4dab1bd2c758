"""What a fit will need, from the shapes of its views alone.

Memory has two parts. The large arrays come from ``Runtime.empty``, and move to scratch files once the
limit leaves no room. The rest must stay resident, and sets the smallest limit that will do. The
constants are bytes or seconds as measured by ``scripts/benchmark_jobs.py``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sparse_ad.engine import footprint
from sparse_ad.engine.adaptation import can_focus, views_to_focus
from sparse_ad.engine.extension import BLOCK_ROWS, whole_bytes
from sparse_ad.engine.problem import Problem
from sparse_ad.inputs.rows import is_read_only_file
from sparse_ad.inputs.settings import Settings, ViewSettings
from sparse_ad.inputs.staging import Unread, staging_bytes, unread_bytes
from sparse_ad.neighbors.focus.units import LEARNING_WIDTH
from sparse_ad.neighbors.general import EXACT_ROWS
from sparse_ad.neighbors.geometry import has_linear_metric, searches_by_tree
from sparse_ad.operators.recipes import Recipe
from sparse_ad.runtime import Budget, Runtime
from sparse_ad.runtime.compiling import compiler_bytes
from sparse_ad.runtime.limits import format_size
from sparse_ad.runtime.simd import LANES

MIB = 2**20
EDGES_PER_NEIGHBOR = 1.25  # the graph also holds the edges that only one end lists
PER_SAMPLE, PER_SAMPLE_AND_VIEW = 100, 50  # resident: indices, degrees and scores
TAKEN_BY_CHECKS = 10  # of those, by the time that the metrics have been learned
INDEX_BYTES = 40  # resident for each sample of a tree, while it is built
PER_THREAD = 12 * MIB
START_UP, FOCUS = 1.0, 0.15  # seconds; the second for each view
SIDE_BY_SIDE_SAMPLES = 2_000_000  # snapshots are fitted at once, a thread each, while they hold this many together
FOCUSED_WIDTH = 48  # what is left of a wide view, with room to spare
DESCENT_COMPILER = 500 * MIB
DISTANCES_PER_THREAD = 64 * MIB  # a block of them, and its order


@dataclass(frozen=True)
class Plan:
    """Bytes and seconds that a job is expected to need. Printing it gives a table."""

    budget: Budget
    checkpoints: int
    stages: dict[str, float]
    risk: str = ""  # why the job may yet be refused

    @property
    def memory(self) -> int:
        """The peak anonymous memory of the whole process."""
        return self.budget.peak

    @property
    def disk(self) -> int:
        return self.budget.scratch + self.checkpoints

    @property
    def seconds(self) -> float:
        return sum(self.stages.values())

    def __str__(self) -> str:
        limit = "no limit" if self.budget.limit is None else f"limit {format_size(self.budget.limit)}"
        return "\n".join(
            [
                f"memory: {format_size(self.memory)} ({limit}; the least that will do is {self.budget.least})",
                f"disk:   {format_size(self.disk)} (scratch {format_size(self.budget.scratch)}, "
                f"checkpoints {format_size(self.checkpoints)})",
                f"time:   about {self.seconds:.0f} s, for data of low intrinsic dimension",
                *(f"  {stage}: {seconds:.1f} s" for stage, seconds in self.stages.items()),
                *filter(None, [self.risk]),
            ]
        )


@dataclass(frozen=True)
class ViewNeeds:
    kept: float  # large arrays that last the whole fit
    search: float  # large arrays during the search
    walk: float
    points: float  # the model's own copy of the view
    resident: float  # during the search, outside the runtime's arrays
    seconds: float  # on one core


def view_needs(data: Any, settings: ViewSettings, is_focused: bool, n_threads: int) -> ViewNeeds:
    (n, width), k = data.shape, settings.least_neighbors
    is_tree, values = (
        searches_by_tree(data, settings.metric, settings.scale),
        data.nnz if sparse.issparse(data) else n * width,
    )
    kept, resident = unread_bytes(data), 0.0
    checks = max(
        staging_bytes(data), footprint.scaling_bytes(min(n, 2**16 if settings.scale == "rank" else 2**11), width)
    )
    if is_tree:
        checks = max(checks, footprint.survey_bytes(data))
    if is_focused and width > LEARNING_WIDTH:
        is_tree, width = True, FOCUSED_WIDTH
        values = n * width
    search, seconds = 9.0 * n * k, n * (0.9e-6 + 3e-8 * width) * (k / 15) ** 0.5
    if is_tree:
        as_it_lies = data.dtype == np.float32 and not sparse.issparse(data) and not settings.scale
        search += 4 * n * width * (1.25 if as_it_lies and settings.metric == "euclidean" else 2.25)
        resident += 0.6 * n * width  # the tree's centres
    elif settings.metric == "precomputed":
        resident, seconds = 24 * values if sparse.issparse(data) else DISTANCES_PER_THREAD * n_threads, 2e-8 * values
    elif has_linear_metric(settings.metric) and n <= EXACT_ROWS:
        resident, seconds = 40 * values + DISTANCES_PER_THREAD * n_threads, 30 * seconds
    else:
        resident, seconds = DESCENT_COMPILER + 40 * values + 70 * n * k, 60 + 30 * seconds
    points = 0 if is_read_only_file(data) or settings.metric == "precomputed" else 4 * values
    points += whole_bytes(*data.shape) * is_focused
    return ViewNeeds(kept, search, 8 * n * k * EDGES_PER_NEIGHBOR, points, max(resident, checks), seconds)


def overhead(runtime: Runtime) -> int:
    """Resident bytes that do not grow with the data: Numba, and each thread's blocks."""
    return compiler_bytes() + PER_THREAD * runtime.n_threads


def sheds_threads(planner: Callable[..., Plan]) -> Callable[..., Plan]:
    """For a planner whose last argument is the runtime."""

    @wraps(planner)
    def plan(*arguments: Any) -> Plan:
        return arguments[-1].with_threads_that_fit(lambda: planner(*arguments))

    return plan


@sheds_threads
def plan_snapshots(n: int, n_snapshots: int, rank: int, count: int, runtime: Runtime) -> Plan:
    """Plan ``rank`` eigenpairs and ``count`` coordinates for each snapshot, and hold the runtime to it."""
    held = n_snapshots * n * (4 * rank + 8 * count + 1)
    side_by_side = max(1, min(runtime.n_threads, n_snapshots - 1, SIDE_BY_SIDE_SAMPLES // n))
    resident = n * (20 * rank + 100 + 4 * n_snapshots) + overhead(runtime)
    budget = runtime.reserve(resident, held + side_by_side * n * (32 * rank + 400))
    stages = {"start-up": START_UP, "eigenpairs": 1e-6 * n * rank * n_snapshots / runtime.n_threads}
    return Plan(budget, held + 150 * n * n_snapshots if runtime.work_dir else 0, stages)


class _FitNeeds(NamedTuple):
    resident: float
    large: float
    working: float
    checkpoints: int
    stages: dict[str, float]


def _fit_needs(
    views: list[tuple[Any, ViewSettings]],
    focused: list[int],
    recipe: Recipe,
    settings: Settings,
    count: int,
    runtime: Runtime,
) -> _FitNeeds:
    """From the search onwards, if the ``focused`` views have been given a narrow metric."""
    n, n_views, lanes = views[0][0].shape[0], len(views), -(-(count + 2) // LANES) * LANES
    needs = [view_needs(*view, at in focused, runtime.n_threads) for at, view in enumerate(views)]
    walks = sum(need.walk for need in needs)
    searching = max(sum(need.walk for need in needs[:view]) + needs[view].search for view in range(n_views))
    solving = walks + max(needs[0].walk, 4 * n * (9 * lanes + count + LANES * (n_views + 2) * (n_views > 1)))
    large = sum(need.kept for need in needs) + max(
        searching, solving, walks + (20 + 4 * n_views) * n * count + sum(need.points for need in needs)
    )
    extending = footprint.extension_bytes(n, sum(own.least_neighbors for _, own in views), count)
    resident = n * (PER_SAMPLE + PER_SAMPLE_AND_VIEW * n_views) + max(extending, *(need.resident for need in needs))
    if settings.eigen_solver == "arpack":
        resident += 8 * n * (2 * max(2 * count + 1, 32) + 4 * count + 8)
    if recipe.n_separate_solves(n_views) > 1:
        resident += 4 * n * (count * (n_views**2 // 2 + 4) + 2 * n_views**2)
    if recipe.compares_views:
        resident = max(resident, footprint.verdict_bytes(n, n_views, count))
    products = recipe.n_products(n_views)
    stages = {
        "start-up, checks and selection": START_UP + FOCUS * n_views * bool(settings.focus) + 1e-6 * n * n_views,
        "neighbours": sum(need.seconds for need in needs) / runtime.n_threads,
        "kernel and ordering": 7e-9 * walks,
        "eigenvectors": n * lanes * (3e-7 + 4e-10 * products * walks / n / n_views) / runtime.n_threads,
    }
    checkpoints = int(2 * walks + n * (80 + 4 * count)) if runtime.work_dir else 0
    return _FitNeeds(resident + overhead(runtime), large, 4 * n * 8 * lanes, checkpoints, stages)


@sheds_threads
def plan_fit(
    matrices: list[Any],
    view_settings: list[ViewSettings],
    recipe: Recipe,
    settings: Settings,
    count: int,
    runtime: Runtime,
) -> Plan:
    """Plan a fit of ``count`` eigenvectors, and hold the runtime to it. Raises ``MemoryError`` if it cannot fit.

    Focus narrows most wide views, but may leave one whole. The large arrays leave room for that, and so does the
    limit that a refusal names. A limit that suits only narrowed views is tried, and ``plan_again`` has the last word.
    """
    views = list(zip(matrices, view_settings, strict=True))
    focused = [at for at, own in enumerate(view_settings) if settings.focus and can_focus(own)]
    focused = focused if len(focused) > 1 else []
    needs, whole = (_fit_needs(views, which, recipe, settings, count, runtime) for which in (focused, []))
    resident = needs.resident
    if focused:  # it is over before the rest begins
        learning = footprint.focus_bytes([views[at] for at in focused], runtime.n_threads)
        resident = max(resident, learning + 16 * matrices[0].shape[0] * len(views) + overhead(runtime))
    try:
        budget, risk = runtime.reserve(max(resident, whole.resident), needs.large, needs.working), ""
    except MemoryError as refusal:
        try:
            budget = runtime.reserve(resident, needs.large, needs.working)
        except MemoryError:
            raise refusal from None
        runtime.spare_memory()
        budget = budget._replace(in_memory=0, scratch=int(needs.large))
        risk = f"If focus leaves a wide view whole, {refusal}."
    return Plan(budget, needs.checkpoints, needs.stages, risk)


def plan_again(problem: Problem, count: int) -> None:
    """Hold the runtime to the searches that follow, once it is known which wide views focus has narrowed."""
    views, runtime = problem.views, problem.runtime
    wide = [at for at in views_to_focus(problem) if views[at].data.shape[1] > LEARNING_WIDTH]
    if runtime.limit is None or not wide:
        return
    focused = [at for at, view in enumerate(views) if view.geometry.projection is not None]
    given = [(view.data, view.settings) for view in views]

    def reserve() -> None:
        needs = _fit_needs(given, focused, problem.recipe, problem.settings, count, runtime)
        runtime.reserve(needs.resident - TAKEN_BY_CHECKS * len(views[0].present), needs.large, needs.working)

    try:
        runtime.with_threads_that_fit(reserve)
    except MemoryError:
        if not set(wide) <= set(focused):  # if all were narrowed, the first plan stands
            raise


@sheds_threads
def plan_transform(matrices: list[Any], model: footprint.ModelOutline, runtime: Runtime) -> Plan:
    """Plan the loading of a model and the placing of new samples, and hold the runtime to it. A view may be None."""
    given = [data for data in matrices if data is not None]
    n, count = given[0].shape[0], model.n_functions
    resident = footprint.extension_bytes(n, model.n_neighbors, count)
    resident += n * (20 + 16 * count) + max(map(staging_bytes, given))
    large = model.large + 8 * n * count + sum(map(unread_bytes, given))
    # Views past those that were given are the model's own work: several joined into one, or a refinement's.
    made = [Unread((n, view.points.shape[-1])) for view in model.views]
    for data, view in zip([*matrices[: model.n_inputs], *made[model.n_inputs :]], model.views, strict=True):
        if data is None:
            continue
        if view.has_dense_points:
            n_core, width = view.points.shape
            resident += n_core * (INDEX_BYTES + 0.6 * width) + footprint.survey_bytes(view.points)
            large += 5 * view.points.size
        else:
            resident += 40 * footprint.values_per_row(data) * min(n, BLOCK_ROWS) + 40 * view.points.size
            resident += DISTANCES_PER_THREAD * runtime.n_threads
    return Plan(runtime.reserve(resident + model.resident + overhead(runtime), large), 0, {})
