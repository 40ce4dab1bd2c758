"""One snapshot, from its data to the eigenpairs of ``A = D^-1/2 W D^-1/2`` on every sample."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine import advice
from sparse_ad.engine.core import Core
from sparse_ad.engine.extension import FirstSteps, FittedView, row_blocks, step_into_core
from sparse_ad.engine.fit import candidate_rows
from sparse_ad.engine.problem import Problem
from sparse_ad.engine.result import eigenfunctions
from sparse_ad.engine.selection.screening import Screening
from sparse_ad.engine.selection.shape import NO_GAP
from sparse_ad.engine.selection.thinning import coarser_problem
from sparse_ad.engine.snapshot import NEGATIVE_REACH, Snapshot
from sparse_ad.engine.state import restore_snapshot, snapshot_state
from sparse_ad.engine.view import View
from sparse_ad.errors import Message, increase
from sparse_ad.inputs.settings import Settings, ViewSettings
from sparse_ad.inputs.staging import staged
from sparse_ad.kernel.walk import BLOCK_ROWS
from sparse_ad.operators import Operator
from sparse_ad.operators.recipes import Diffusion
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.solver import Spectrum, default_tolerance, solve

AUTO_RANK, MAX_AUTO_RANK = 29, 225  # 28 vectors and the solver's guards fill a block of 32
# The solver stops on its slowest vectors, which weigh next to nothing here; the leading ones are by then far better.
LAST_VECTOR_TOLERANCE, SMALL = 0.05, 500
TIED_PAIR = 0.9  # an entry of A this large gives an eigenvalue near -1


class Thinning(NamedTuple):
    """A coarser scale for graphs in fragments."""

    rows: Array  # that may shape the fit
    widening: float  # of the neighbourhoods


class Job(NamedTuple):
    """What fitting one snapshot takes."""

    name: str
    data: Any
    view_settings: ViewSettings
    settings: Settings
    t: float | str
    rank: int | str
    least_rank: int
    thinning: Thinning | None = None
    may_thin: bool = False  # whether to choose a thinning, if the graph is in fragments


def fit_snapshot(job: Job, runtime: Runtime) -> tuple[Snapshot, Thinning | None]:
    """The snapshot, and the thinning that it was fitted with, if any."""
    with serial_blas:
        view = View.prepare(job.name, job.data, job.view_settings, False, runtime)
        advice.check_units(view)
        problem = Problem([view], None, Diffusion(), job.settings, runtime)
        rows, originals = candidate_rows(problem, 0, job.least_rank)
        thinning = _thinning(problem, rows, job.least_rank) if job.may_thin else job.thinning
        if thinning is not None:
            problem.views = [replace(view, settings=view.settings.widened(thinning.widening))]
            rows = np.unique(originals[thinning.rows])
        core, spectrum = _decompose(problem, rows, job)
        return _on_every_row(view, core, spectrum, originals, job), thinning


def _decompose(problem: Problem, rows: Array, job: Job) -> tuple[Core, Spectrum]:
    core, settings = problem.core(rows), problem.settings
    core.drop_isolated()
    n, is_auto = len(core.rows), job.rank == "auto"
    if n < job.least_rank:
        raise ValueError(f"{job.name} has {n} samples with neighbours, and n_components needs {job.least_rank}")
    count = (max(AUTO_RANK, 2 * job.least_rank) if is_auto else int(job.rank)) - 1
    tolerance = LAST_VECTOR_TOLERANCE if is_auto and n > SMALL and settings.eigen_solver != "arpack" else None
    while True:
        with problem.runtime.stage("eigenvectors", job.name):
            spectrum = solve(core.operator, min(count, n - 1), settings.seed, tolerance, settings.eigen_solver)
        # Each piece of the graph takes an eigenpair, and as many again are left for the shapes within them.
        pieces = np.count_nonzero(1 - spectrum.values < NO_GAP)
        if not is_auto or 2 * pieces <= count or count >= min(n - 1, MAX_AUTO_RANK - 1):
            return core, spectrum
        count *= 2


def _thinning(problem: Problem, rows: Array, least: int) -> Thinning | None:
    """The engine's coarser scale, if the graph is in fragments of one shape."""
    coarser = coarser_problem(problem, rows, Screening(problem, rows, 1, rough=True))
    if coarser is None or len(coarser[1]) < least:
        return None
    problem.runtime.log(f"the graph falls into fragments of one shape: fitting {len(coarser[1]):,} samples")
    return Thinning(
        coarser[1], coarser[0].views[0].settings.least_neighbors / problem.views[0].settings.least_neighbors
    )


def _with_tied_pairs(operator: Operator, spectrum: Spectrum) -> Spectrum:
    """Add the eigenpairs near -1: a walk that is caught between two samples swings for as long as it stays."""
    (walk,) = operator.walks
    heaviest = np.maximum.reduceat(walk.weights, walk.indptr[:-1])
    suspects = np.flatnonzero(heaviest > TIED_PAIR**2 * walk.degree)
    edges = walk.affinities()[suspects].tocoo()
    first, second = suspects[edges.row], edges.col
    strengths = edges.data / np.sqrt(walk.degree[first] * walk.degree[second])
    tied = np.flatnonzero((strengths > max(TIED_PAIR, spectrum.values[-1])) & (first < second))
    if not len(tied) or spectrum.values[-1] < -NEGATIVE_REACH:  # then they are held already
        return spectrum
    tied = tied[np.argsort(-strengths[tied], kind="stable")[: len(spectrum.values)]]
    swings = np.zeros((walk.n, len(tied)), spectrum.vectors.dtype)
    swings[first[tied], np.arange(len(tied))], swings[second[tied], np.arange(len(tied))] = 0.5**0.5, -(0.5**0.5)
    values = np.r_[spectrum.values, -np.minimum(strengths[tied], 1)]
    return Spectrum(values, np.hstack([spectrum.vectors, swings]), np.r_[spectrum.residuals, 1 - strengths[tied]])


def _spread(view: View, core: Core, originals: Array, seed: int) -> sparse.csr_array:
    """For every sample, the distribution over the core that stands in for it."""
    n, n_core, runtime = len(originals), len(core.rows), core.operator.runtime
    sample_of_row, spread = np.full(n, -1, np.int32), sparse.eye_array(n_core, format="csr", dtype=np.float32)
    sample_of_row[core.rows] = np.arange(n_core)
    if len(others := np.flatnonzero((sample_of_row < 0) & (originals == np.arange(n)))):
        sample_of_row[others] = n_core + np.arange(len(others))
        reference = FittedView(view.geometry, view.data.shape[1], core.rows, seed, runtime, view.data)
        parts = [step_into_core([reference], core, [view.data], [view.present], rows) for rows in row_blocks(others)]
        spread = sparse.vstack(
            [spread, FirstSteps.gather(parts, len(others), core).spread(np.arange(len(others)))], format="csr"
        )
    return spread[sample_of_row[originals]]


def _on_every_row(view: View, core: Core, spectrum: Spectrum, originals: Array, job: Job) -> Snapshot:
    (walk,), runtime = core.operator.walks, core.operator.runtime
    is_complete = len(spectrum.values) == walk.n - 1
    tail = 0.0 if is_complete else max(float(spectrum.values[-1]), 0.0)
    if 1 - tail < NO_GAP and job.t in ("auto", np.inf):
        pieces = len(spectrum.values)
        raise ValueError(
            Message(
                f"the graph of {job.name} is in more than {pieces} pieces",
                remedies=[increase("n_neighbors"), increase("rank")],
            )
        )
    spectrum = spectrum if is_complete else _with_tied_pairs(core.operator, spectrum)
    spread, functions = _spread(view, core, originals, job.settings.seed), eigenfunctions(core.operator, spectrum)
    degree = spread @ walk.degree
    root = np.sqrt(degree / degree.sum())
    dtype = np.float64 if default_tolerance(len(root)) < 1e-5 else np.float32  # no finer than the solver's answer
    vectors = runtime.empty((len(root), functions.shape[1] + 1), dtype)

    def fill(part: slice) -> None:
        vectors[part, 0], vectors[part, 1:] = root[part], root[part, None] * (spread[part] @ functions)

    runtime.blocks(fill, len(root), BLOCK_ROWS)
    snapshot = Snapshot(np.r_[1.0, spectrum.values], vectors, tail, core.rows.astype(np.int32))
    if not snapshot.is_resolved(snapshot.auto_time if job.t == "auto" else float(job.t)):
        snapshot.walk = walk
        inverse_root = np.sqrt(walk.degree.sum() / walk.degree)
        snapshot.to_all_rows = sparse.csr_array(sparse.diags_array(root) @ spread @ sparse.diags_array(inverse_root))
    return snapshot


def resumed_or_fitted(job: Job, runtime: Runtime) -> tuple[Snapshot, Thinning | None]:
    """``fit_snapshot``, through a checkpoint if there is a work folder."""
    job = job._replace(data=staged(job.data, job.name, runtime))

    def fit() -> dict[str, Any]:
        snapshot, thinning = fit_snapshot(job, runtime)
        return {"snapshot": snapshot_state(snapshot), "thinning": thinning}

    state = runtime.checkpoint(f"eigenpairs of {job.name}", lambda: job, fit)
    return restore_snapshot(state["snapshot"], job.data.shape[0]), state["thinning"] and Thinning(*state["thinning"])
