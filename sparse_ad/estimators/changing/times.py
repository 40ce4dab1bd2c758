"""The diffusion time of a snapshot that lacks some samples.

Among fewer samples the nearest neighbours lie farther apart, so the same shape diffuses faster, and would seem to
have changed. Thinning by a factor q speeds diffusion by at most q⁻², on a curve. A gap that hides one region
whole does not speed it at all.
"""

import numpy as np

from sparse_ad.engine.snapshot import NEGLIGIBLE, Snapshot
from sparse_ad.estimators.changing.spectral import SpectralDistances
from sparse_ad.runtime import Runtime


def _speed_ratio(full: Snapshot, thinned: Snapshot) -> float:
    """How fast the first diffuses against the second, by the last eigenvalue that both hold."""
    rank = min(np.count_nonzero(snapshot.values >= snapshot.tail) for snapshot in (full, thinned))
    rates = [-np.log(np.clip(snapshot.values[rank - 1], NEGLIGIBLE, 1 - 1e-12)) for snapshot in (full, thinned)]
    return float(rates[0] / rates[1])


def own_times(snapshots: list[Snapshot], t: float, is_auto: bool, runtime: Runtime) -> list[float]:
    """``t``, cut until each spectrum decays as the fullest snapshot's does, but by no more than thinning explains."""
    times, fullest = [t] * len(snapshots), int(np.argmax([snapshot.n_seen for snapshot in snapshots]))
    if t == np.inf or all(snapshot.seen is None for snapshot in snapshots):
        return times
    walks = SpectralDistances(snapshots, [snapshot.auto_time for snapshot in snapshots], runtime)
    for a, snapshot in enumerate(snapshots):
        if snapshot.seen is None or not snapshot.n_seen:
            continue
        density, shared = snapshot.seen.mean(), walks.shared(a, fullest)
        if shared is not None and shared.any():  # the density beside the shared samples, against the fullest's
            there, here = (np.mean(walks.reach(which, shared), where=shared) for which in (fullest, a))
            density = np.clip(there / here, density, 1)
        pace = np.clip(_speed_ratio(snapshots[fullest], snapshot), density**2, 1)
        times[a] = min(t, max(float(np.ceil(t * pace)), snapshot.auto_time if is_auto else 1))
    return times
