"""A ``Snapshot`` as plain arrays and JSON values, and back. docs/changing-data.md describes the result."""

from typing import Any

from sparse_ad.changing.snapshot import Snapshot
from sparse_ad.core_state import restore_walk, walk_state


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
