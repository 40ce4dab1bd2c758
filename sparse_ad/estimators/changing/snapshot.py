"""One snapshot, from its data to the eigenpairs of ``A = D^-1/2 W D^-1/2`` on every sample."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.engine.fit import fit_problem, pose_problem
from sparse_ad.engine.result import Fit, eigenfunctions
from sparse_ad.engine.selection.screening import Request
from sparse_ad.engine.selection.shape import NO_GAP
from sparse_ad.engine.snapshot import NEGATIVE_REACH, Snapshot
from sparse_ad.engine.state import restore_snapshot, snapshot_state
from sparse_ad.errors import Message, Parameter, increase
from sparse_ad.inputs.rows import block_rows, read_rows
from sparse_ad.inputs.settings import Settings, ViewSettings
from sparse_ad.inputs.snapshots import seen_rows
from sparse_ad.inputs.staging import staged
from sparse_ad.inputs.views import Inputs
from sparse_ad.kernel.walk import BLOCK_ROWS
from sparse_ad.operators import Operator
from sparse_ad.operators.recipes import Diffusion
from sparse_ad.runtime import Runtime, serial_blas
from sparse_ad.solver import Spectrum, default_tolerance

AUTO_RANK, MAX_AUTO_RANK = 29, 225  # 28 vectors and the solver's guards fill a block of 32
# The solver stops on its slowest vectors, which weigh next to nothing here; the leading ones are by then far better.
LAST_VECTOR_TOLERANCE, SMALL = 0.05, 500
TIED_PAIR = 0.9  # an entry of A this large gives an eigenvalue near -1


class Job(NamedTuple):
    """What fitting one snapshot takes."""

    name: str
    data: Any
    view_settings: ViewSettings
    settings: Settings
    t: float | str
    rank: int | str
    least_rank: int
    link: bool | None = None  # whether to link the pieces of the graph; None leaves that to the engine
    seen: Array | None = None  # a mask, if some samples are missing


def _request(job: Job) -> Request:
    n, is_auto = job.data.shape[0], job.rank == "auto"
    count = (max(AUTO_RANK, 2 * job.least_rank) if is_auto else int(job.rank)) - 1
    return Request(
        job.least_rank - 1,
        count - job.least_rank + 1,
        most=MAX_AUTO_RANK - 1 if is_auto else 0,
        tolerance=LAST_VECTOR_TOLERANCE if is_auto and n > SMALL and job.settings.eigen_solver != "arpack" else None,
        link=False if job.t == np.inf else job.link,  # the pieces are all that an infinite time shows
        keep_strays=True,  # a sample that breaks away is a change
    )


def _seen_part(job: Job, rows: Array, runtime: Runtime) -> Any:
    columns = rows if job.view_settings.metric == "precomputed" else np.arange(job.data.shape[1])
    if sparse.issparse(job.data):
        return job.data[rows][:, columns]
    part = runtime.empty((len(rows), len(columns)), job.data.dtype)

    def fill(block: slice) -> None:
        part[block] = read_rows(job.data, rows[block])[:, columns]

    runtime.blocks(fill, len(rows), block_rows(job.data))
    return part


def fit_snapshot(job: Job, runtime: Runtime) -> tuple[Snapshot, bool]:
    """The snapshot, and whether the pieces of its graph were linked."""
    if job.seen is not None:
        if not job.seen.any():
            return Snapshot.blank(len(job.seen)), False
        job = job._replace(data=_seen_part(job, np.flatnonzero(job.seen), runtime))
    if job.data.shape[0] < job.least_rank:
        fault = f" needs as many samples, but {job.name} has {job.data.shape[0]}"
        raise ValueError(Message(Parameter("n_components", job.least_rank), fault))
    with serial_blas:
        inputs = Inputs([job.data], [job.name], [None], None)
        fit = fit_problem(
            pose_problem(inputs, [job.view_settings], Diffusion(), job.settings, runtime, None), _request(job)
        )
        return _on_every_row(fit, job), fit.is_linked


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


def _on_every_row(fit: Fit, job: Job) -> Snapshot:
    core, runtime, spectrum = fit.core, fit.runtime, fit.spectrum
    (walk,) = core.operator.walks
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
    paired = spectrum if is_complete else _with_tied_pairs(core.operator, spectrum)
    functions = fit.functions if paired is spectrum else eigenfunctions(core.operator, paired)
    spread, rows, least_time = fit.starts(np.arange(len(fit.sample_of_row))), core.rows, job.t
    if job.seen is not None:  # a missing sample has an empty row
        seen = np.flatnonzero(job.seen)
        indptr = spread.indptr[np.r_[0, np.cumsum(job.seen)]]
        spread, rows = sparse.csr_array((spread.data, spread.indices, indptr), (len(job.seen), walk.n)), seen[rows]
        least_time = job.t if job.t == "auto" else float(job.t) * job.seen.mean() ** 2  # see ``own_times``
    degree = spread @ walk.degree
    root = np.sqrt(degree / degree.sum())
    dtype = np.float64 if default_tolerance(len(root)) < 1e-5 else np.float32  # no finer than the solver's answer
    vectors = runtime.empty((len(root), functions.shape[1] + 1), dtype)

    def fill(part: slice) -> None:
        vectors[part, 0], vectors[part, 1:] = (
            root[part],
            root[part, None] * (spread[part].astype(functions.dtype) @ functions),
        )

    runtime.blocks(fill, len(root), BLOCK_ROWS)
    snapshot = Snapshot(np.r_[1.0, paired.values], vectors, tail, rows.astype(np.int32))
    if not snapshot.is_resolved(snapshot.auto_time if job.t == "auto" else float(least_time)):
        snapshot.walk = walk
        inverse_root = np.sqrt(walk.degree.sum() / walk.degree)
        snapshot.to_all_rows = sparse.csr_array(sparse.diags_array(root) @ spread @ sparse.diags_array(inverse_root))
    return snapshot


def resumed_or_fitted(job: Job, runtime: Runtime) -> tuple[Snapshot, bool]:
    """``fit_snapshot``, through a checkpoint if there is a work folder."""
    data = staged(job.data, job.name, runtime)
    seen = seen_rows(data, job.name, job.view_settings, job.settings.allow_missing, runtime)
    job = job._replace(data=data, seen=None if seen.all() else seen)

    def fit() -> dict[str, Any]:
        snapshot, is_linked = fit_snapshot(job, runtime.without_checkpoints())
        return {"snapshot": snapshot_state(snapshot), "is_linked": is_linked}

    state = runtime.checkpoint(f"eigenpairs of {job.name}", lambda: job, fit)
    return replace(restore_snapshot(state["snapshot"], len(seen)), seen=job.seen), state["is_linked"]
