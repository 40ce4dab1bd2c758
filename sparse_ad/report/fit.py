"""The report on an alternating-diffusion fit."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from sparse_ad._version import __version__
from sparse_ad.estimators.verdict import Finding, findings
from sparse_ad.inputs.rows import some_rows
from sparse_ad.report.page import Page

_MOST_PAIRS = 3
_MOST_LISTED = 10
_LEAST_SHARE = 0.05  # of a feature's variance, for it to be listed
_ORDERED = 0.2  # the correlation of a coordinate from one row to the next, beyond chance
_SWINGS = 20  # of the first coordinate, in a stretch that is short enough to read


def write_report(
    path: str | os.PathLike[str],
    model: Any,
    views: Sequence[Any] = (),
    *,
    names: Sequence[str] | None = None,
    ids: np.ndarray | None = None,
    streams: Sequence[Any] = (),
    color: Any = None,
    color_name: str | None = None,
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
        The fitted views, to list the features that drive the coordinates and to show diffusion in. None leaves one out.
    names : list of str, optional
        What to call the views.
    ids : array of shape (n,), optional
        What to call the samples.
    streams : list of FrameStream or None, optional
        For each view, its frames, to inset around the embedding.
    color : array of shape (n,), optional
        A number or a label for each sample, to colour the embedding by. By default, the row number.
    color_name : str, optional
        What to call it. By default, the name of a Series.
    test : result of ``common_test(model)``, optional
        By default the test is run. False leaves it out.
    warnings : list of str
        Shown with the diagnostics.
    timings : dict, optional
        Seconds for stages that came before the fit.
    """
    if not hasattr(model, "summary"):
        raise ValueError(f"a report is on an AlternatingDiffusion, not a {type(model).__name__}: see sparse_ad.plot")
    model._check_fitted()
    n_views = len(model._fit.views)
    if (names and len(names) != n_views) or max(len(views), len(streams)) > n_views:
        raise ValueError(f"the model has {n_views} views, so names, views and streams must list as many")
    names = names or [f"view {position}" for position in range(max(len(views), len(streams)))]
    views, color = list(map(model._in_row_order, views)), model._in_row_order(color)
    if color is not None and np.shape(color) != (len(model.embedding_),):
        raise ValueError(f"color needs one value for each sample, but has shape {np.shape(color)}")
    n_samples, n_components = model.embedding_.shape
    page = Page("Alternating diffusion")
    page.paragraph(f"{n_samples:,} samples in {n_components} coordinates" + f", from {', '.join(names)}" * bool(names))
    page.heading("Findings")
    page.findings([*findings(model, test), *(Finding(text, True) for text in warnings)])
    titles = _short_names(names)
    page.heading("Embedding")
    _add_embedding(page, model, color, color_name or str(getattr(color, "name", None) or "colour"))
    _add_timeline(page, model)
    _add_frames(page, model, titles, streams)
    _add_drivers(page, model, titles, views, streams)
    _add_diffusion(page, model, titles, views)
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


def _short_names(names: Sequence[str]) -> list[str]:
    """Without their folders, if that still tells the views apart."""
    short = [Path(path).name + colon + inner for path, colon, inner in (name.partition(":") for name in names)]
    return short if len(set(short)) == len(names) else list(names)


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


def _add_embedding(page: Page, model: Any, color: Any, color_name: str) -> None:
    from sparse_ad import plot

    n_samples, n_components = model.embedding_.shape
    pairs = [(min(first, n_components - 2), min(first + 1, n_components - 1)) for first in range(0, n_components, 2)]
    pairs = pairs[:_MOST_PAIRS]
    if color is None:
        color, color_name, remark = np.arange(n_samples), "row", "Smooth colours mean that they follow row order."
    else:
        share = model.explained(color)
        remark = "" if np.isnan(share) else f"The common coordinates explain {share:.0%} of {color_name}."

    def draw(axes: list[Any]) -> None:
        for pair, ax in zip(pairs, axes, strict=False):
            plot.embedding(model, color, components=pair, label=color_name, ax=ax)
        plot.spectrum(model, ax=axes[-1])

    page.figure(f"The samples coloured by {color_name}, and the spectrum. {remark}", draw, len(pairs) + 1)


def _add_timeline(page: Page, model: Any) -> None:
    """Only if the order of the rows means something: then each row says much of the next."""
    from sparse_ad import plot

    coordinates = model.embedding_[:, : 2 * _MOST_PAIRS]
    rows = some_rows(len(coordinates) - 1, 10_000)
    now, later = (coordinates[each] - coordinates[rows].mean(axis=0) for each in (rows, rows + 1))
    if (np.abs(np.mean(now * later, axis=0)) <= (_ORDERED + 3 / np.sqrt(len(rows))) * now.var(axis=0)).all():
        return
    swings = np.flatnonzero(np.diff(coordinates[:, 0] > np.median(coordinates[rows, 0])))
    stretches = [None, *([range(swings[_SWINGS])] if len(swings) > 4 * _SWINGS else [])]

    def draw(axes: list[Any]) -> None:
        for stretch, ax in zip(stretches, axes, strict=True):
            plot.timeline(coordinates, rows=stretch, ax=ax)

    page.figure(
        "The coordinates against the row" + ": all rows, and the first few swings." * len(stretches[1:]),
        draw,
        len(stretches),
    )


def _add_frames(page: Page, model: Any, names: Sequence[str], streams: Sequence[Any]) -> None:
    from sparse_ad import plot

    def draw(name: str, stream: Any, axes: list[Any]) -> None:
        plot.frames(model, stream, ax=axes[0]).set_title(name, parse_math=False)

    for name, stream in zip(names, streams, strict=False):
        if stream is not None:
            caption = f"Frames of {name}. What turns steadily along the embedding is what the views share."
            page.figure(caption, partial(draw, name, stream), size=7.5)


def _add_drivers(page: Page, model: Any, names: Sequence[str], views: Sequence[Any], streams: Sequence[Any]) -> None:
    """Not for streams, whose features are random projections."""
    lines = []
    for name, view, stream, features in zip_longest(names, views, streams, model._view_features):
        if view is not None and stream is None:
            shares = np.nan_to_num(np.atleast_1d(model.explained(view)))
            features = getattr(view, "columns", features if features and len(features) == len(shares) else None)
            for column in np.argsort(-shares, kind="stable")[:_MOST_LISTED]:
                if shares[column] >= _LEAST_SHARE:
                    feature = f"column {column + 1}" if features is None else features[column]
                    lines.append((name, feature, f"{shares[column]:.0%}"))
    if lines:
        page.heading("What drives the coordinates")
        page.paragraph("The features of each view that the common coordinates explain best, on held-out rows.")
        page.table(("View", "Feature", "Variance explained"), lines)


def _add_diffusion(page: Page, model: Any, names: Sequence[str], views: Sequence[Any]) -> None:
    from sparse_ad import plot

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
