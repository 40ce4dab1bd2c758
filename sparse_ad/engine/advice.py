"""Warnings about data that gives a convincing but false result, each with its remedy."""

import warnings

import numpy as np
from scipy import sparse

from sparse_ad.engine.core import Core
from sparse_ad.engine.selection.shape import smallest_cluster
from sparse_ad.engine.view import View
from sparse_ad.errors import DataWarning, Message, increase, use
from sparse_ad.inputs.rows import some_rows
from sparse_ad.runtime import Runtime

SAMPLE_ROWS = 1000
FAR, MANY, VERY_FAR = 3.0, 0.25, 100.0  # local scales, for that share of the new samples; and for any one


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=5)


def check_units(view: View, runtime: Runtime) -> None:
    if view.settings.scale or view.data.shape[1] < 2 or (sample := view.sample(runtime)) is None:
        return
    low, high = np.quantile(sample, [0.02, 0.98], axis=0)  # so that an outlier is not taken for a unit
    spreads = high - low
    widest, rest = spreads.argmax(), np.sort(spreads)[:-1]
    if rest.any() and spreads[widest] > 10 * np.linalg.norm(rest):
        _warn(
            Message(
                f"feature {widest} of {view.name} spreads {spreads[widest] / np.linalg.norm(rest):,.0f} times as far "
                "as all its others together, so it alone picks the neighbours",
                remedies=[use("scale", "standard", "if its units differ")],
            )
        )


def lags(affinities: sparse.csr_array, rows: np.ndarray) -> np.ndarray:
    """For a sample of edges, how many input rows lie between their ends."""
    sample = some_rows(len(rows), SAMPLE_ROWS)
    edges = affinities[sample].tocoo()
    lags = np.abs(rows[sample[edges.row]] - rows[edges.col])
    return lags[lags > 0]


def check_adjacency(core: Core) -> None:
    shares = []
    for kernel, walk in zip(core.kernels, core.operator.walks, strict=True):
        gaps, near = lags(walk.affinities(), core.rows), 2 * kernel.n_neighbors * np.ptp(core.rows) / len(core.rows)
        shares.append(np.mean(gaps <= near) if len(core.rows) > 20 * kernel.n_neighbors else 0)
    if (second := sorted(shares)[-2]) > 0.5:
        _warn(
            Message(
                f"in two views, {second:.0%} of the neighbours are adjacent rows. That is harmless in sorted rows, but "
                "overlapping windows and slow drifts pass for a common variable in this way",
                remedies=[use("exclude_window", ..., "with one window's length in rows"), use("groups")],
            )
        )


def check_support(support: np.ndarray, core: Core) -> None:
    limit = 2 * smallest_cluster(len(core.rows), max(kernel.n_neighbors for kernel in core.kernels))
    if len(few := np.flatnonzero(support < limit)):
        _warn(
            Message(
                f"coordinate {few[0] + 1} lives on about {support[few[0]]:.0f} samples, the rows where it is largest",
                remedies=[["drop them if they are artefacts"], increase("n_neighbors"), use("scale", "rank")],
            )
        )


def check_novelty(novelty: np.ndarray) -> None:
    if np.mean(novelty > FAR) > MANY or novelty.max() > VERY_FAR:
        message = (
            f"{np.count_nonzero(novelty > FAR):,} of {len(novelty):,} new samples lie far from all the fitted ones, "
            f"up to {novelty.max():,.0f} times the local scale, so their places mean little"
        )
        remedies = [["check the order of the views and their units"]]
        warnings.warn(Message(message, remedies=remedies), DataWarning, stacklevel=4)
