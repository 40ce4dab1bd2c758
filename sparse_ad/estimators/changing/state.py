"""A ``Snapshot`` as plain arrays and JSON values, and back. docs/changing-data.md describes the result."""

from typing import Any

from sparse_ad.engine.graph_state import restore_walk, walk_state
from sparse_ad.estimators.changing.snapshot import Job, Snapshot, Thinning, fit_snapshot
from sparse_ad.inputs.staging import staged
from sparse_ad.runtime import Runtime


def snapshot_state(snapshot: Snapshot) -> dict[str, Any]:
    return vars(snapshot) | {"walk": snapshot.walk and walk_state(snapshot.walk)}


def restore_snapshot(state: dict[str, Any], n: int) -> Snapshot:
    snapshot = Snapshot(**state)
    snapshot.walk = state["walk"] and restore_walk(state["walk"], len(snapshot.rows))
    if snapshot.vectors.shape != (n, len(snapshot.values)):
        raise ValueError("a snapshot's eigenvectors have the wrong size")
    if snapshot.walk and getattr(snapshot.lift, "shape", None) != (n, snapshot.walk.n):  # kernels check no bounds
        raise ValueError("a snapshot's lift has the wrong size")
    return snapshot


def resumed_or_fitted(job: Job, runtime: Runtime) -> tuple[Snapshot, Thinning | None]:
    """``fit_snapshot``, through a checkpoint if there is a work folder."""
    job = job._replace(data=staged(job.data, job.name, runtime))

    def fit() -> dict[str, Any]:
        snapshot, thinning = fit_snapshot(job, runtime)
        return {"snapshot": snapshot_state(snapshot), "thinning": thinning}

    state = runtime.checkpoint(f"eigenpairs of {job.name}", lambda: job, fit)
    return restore_snapshot(state["snapshot"], job.data.shape[0]), state["thinning"] and Thinning(*state["thinning"])
