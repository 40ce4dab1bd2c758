"""The report on an alternating-diffusion fit."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad._version import __version__
from sparse_ad.estimators.verdict import Finding, findings
from sparse_ad.report.page import Page

_MOST_PAIRS = 3
_MOST_LISTED = 10


def write_report(
    path: str | os.PathLike[str],
    model: Any,
    views: Sequence[Any] = (),
    *,
    names: Sequence[str] | None = None,
    ids: np.ndarray | None = None,
    streams: Sequence[Any] = (),
    test: Any = None,
    warnings: Sequence[str] = (),
    timings: Mapping[str, float] | None = None,
) -> None:
    """Write one self-contained HTML page of diagnostics, plots, settings and timings.

    Parameters
    ----------
    path : path
    model : fitted AlternatingDiffusion
    views : list of arrays, optional
        The fitted views, to show diffusion in. None leaves one out.
    names : list of str, optional
        What to call the views.
    ids : array of shape (n,), optional
        What to call the samples.
    streams : list of FrameStream or None, optional
        For each view, its frames, to inset around the embedding.
    test : result of ``common_test(model)``, optional
        By default the test is run. False leaves it out.
    warnings : list of str
        Shown with the diagnostics.
    timings : dict, optional
        Seconds for stages that came before the fit.
    """
    names = names or [f"view {position}" for position in range(max(len(views), len(streams)))]
    n_samples, n_components = model.embedding_.shape
    page = Page("Alternating diffusion")
    page.paragraph(f"{n_samples:,} samples in {n_components} coordinates" + f", from {', '.join(names)}" * bool(names))
    page.heading("Findings")
    page.findings([*findings(model, test), *(Finding(text, True) for text in warnings)])
    _add_plots(page, model, views, [Path(name).name for name in names], streams)
    page.heading("Coordinates")
    by_coordinate = enumerate(zip(model.agreement_, model.eigenvalues_, model.support_, strict=True), 1)
    page.table(
        ("Coordinate", "Agreement", "Eigenvalue", "Samples that it lives on"),
        (
            (at, f"{agreement:.2f}", f"{value:.6f}", f"{support:,.0f}")
            for at, (agreement, value, support) in by_coordinate
        ),
    )
    _add_excluded(page, model, ids)
    page.heading("Settings")
    page.table(("Parameter", "Value"), [*model.get_params().items(), ("sparse_ad", __version__)])
    page.heading("Timings")
    seconds = {**(timings or {}), **model.timings_}
    page.table(("Stage", "Seconds"), ((stage, f"{value:.2f}") for stage, value in seconds.items()))
    page.save(path)


def _add_excluded(page: Page, model: Any, ids: np.ndarray | None) -> None:
    if not len(rows := np.flatnonzero(model.excluded_)):
        return
    rows = rows[np.argsort(-model.disagreement_[rows], kind="stable")[:_MOST_LISTED]]
    page.heading("Excluded samples")
    page.paragraph(
        "A sample is kept from shaping the fit if it repeats another, lacks a view, sits in a tiny clique, or has "
        f"views that disagree. These {len(rows)} have the views that disagree most."
    )
    labels = rows if ids is None else np.asarray(ids)[rows]
    scores = (f"{score:.2f}" for score in model.disagreement_[rows])
    page.table(("Row, from 0" if ids is None else "Sample", "Disagreement"), zip(labels, scores, strict=True))


def _add_plots(page: Page, model: Any, views: Sequence[Any], names: Sequence[str], streams: Sequence[Any]) -> None:
    from sparse_ad import plot

    n_samples, n_components = model.embedding_.shape
    pairs = [(min(first, n_components - 2), min(first + 1, n_components - 1)) for first in range(0, n_components, 2)]
    pairs = pairs[:_MOST_PAIRS]

    def draw_embedding(axes: list[Any]) -> None:
        for pair, ax in zip(pairs, axes, strict=False):
            plot.embedding(model, np.arange(n_samples), components=pair, label="row", ax=ax)
        plot.spectrum(model, ax=axes[-1])

    def draw_frames(stream: Any, axes: list[Any]) -> None:
        plot.frames(model, stream, ax=axes[0])

    page.heading("Embedding")
    caption = (
        "The samples, coloured by row, and the spectrum. If the colours run smoothly, the embedding follows row order."
    )
    page.figure(caption, draw_embedding, len(pairs) + 1)
    for name, stream in zip(names, streams, strict=False):
        if stream is not None:
            caption = f"Frames of {name}. What turns steadily along the embedding is what the views share."
            page.figure(caption, partial(draw_frames, stream), size=7.5)
    if shown := [position for position, view in enumerate(views) if view is not None]:
        row = int(np.argmin(model.excluded_))
        page.heading("Diffusion from one sample")
        page.figure(
            f"Where row {row}, the star, has diffused to in each view. It spreads over what only one view sees, "
            "and stays narrow in what the views share.",
            lambda axes: plot.propagation(
                model, [views[i] for i in shown], row, names=[names[i] for i in shown], axes=axes
            ),
            len(shown),
        )
