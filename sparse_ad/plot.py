"""Pictures of embeddings, spectra, diffusion and change.

Each function draws on the Matplotlib axes that it is given, or on a new figure, and returns the axes.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from sparse_ad.inputs.rows import some_rows
from sparse_ad.io.frames import FrameStream
from sparse_ad.neighbors.focus.directions import principal_axes

_GRID = 200  # cells along each side; one marker covers a cell
_MOST_IN_LEGEND = 20
_TIME_STEPS, _INSET_PIXELS = 1000, 400


def _new_axes(count: int = 1) -> list[Axes]:
    from matplotlib import pyplot

    return list(pyplot.subplots(1, count, figsize=(4.8 * count, 4.4), layout="constrained", squeeze=False)[1][0])


def _figure(ax: Axes) -> Figure:
    return cast(Figure, ax.figure)  # the types of Matplotlib 3.8 allow None


def _plane(source: Any, components: tuple[int, int] = (0, 1)) -> tuple[np.ndarray, list[str]]:
    """Two coordinates and their names. A single coordinate is drawn against the row number."""
    coordinates = np.asarray(getattr(source, "embedding_", source))
    coordinates = coordinates.reshape(len(coordinates), -1)
    if coordinates.shape[1] == 1:
        return np.c_[np.arange(len(coordinates)), coordinates], ["row", "coordinate 1"]
    if not all(0 <= component < coordinates.shape[1] for component in components):
        raise ValueError(f"components {components} must be from 0 to {coordinates.shape[1] - 1}")
    return coordinates[:, list(components)], [f"coordinate {component + 1}" for component in components]


def _visible_rows(points: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Of rows drawn in ``order``, those left on top: hidden ones cost time, and a lone one always stays."""
    order = order[np.isfinite(points).all(axis=1)[order]]
    if len(order) <= _GRID**2 // 4:
        return order
    x, y = (((column - column.min()) / (np.ptp(column) or 1) * (_GRID - 1)).astype(int) for column in points[order].T)
    top = np.full(_GRID**2, -1)
    np.maximum.at(top, x * _GRID + y, np.arange(len(order)))
    return order[np.sort(top[top >= 0])]


def _scatter(ax: Axes, points: np.ndarray, **style: Any) -> Any:
    style = {"s": float(np.clip(12000 / max(len(points), 1), 4, 24)), "linewidths": 0, "rasterized": True} | style
    return ax.scatter(points[:, 0], points[:, 1], **style)


def embedding(
    source: Any,
    color: ArrayLike | None = None,
    *,
    components: tuple[int, int] = (0, 1),
    label: str | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Scatter two coordinates. Points that others would hide are not drawn, so a million take under a second.

    Parameters
    ----------
    source : fitted model, or array of shape (n, n_components)
    color : array of shape (n,), optional
        Numbers go through a colour map; text or booleans are categories.
    components : (int, int)
        The coordinates to draw, counting from 0.
    label : str, optional
        Adds a colour bar with this label, or heads the legend.
    ax : Axes, optional
    **style
        Passed to ``Axes.scatter``, such as ``cmap="twilight"`` for an angle.
    """
    points, names = _plane(source, components)
    values = None if color is None else np.asarray(color)
    if values is not None and values.shape != (len(points),):
        raise ValueError(f"color needs one value for each of the {len(points)} samples, but has shape {values.shape}")
    ax = ax or _new_axes()[0]
    rows = _visible_rows(points, np.random.default_rng(0).permutation(len(points)))
    if values is None:
        _scatter(ax, points[rows], **style)
    elif values.dtype.kind in "fiu":
        if (is_blank := np.isnan(values[rows])).any():
            _scatter(ax, points[rows[is_blank]], color="0.8")
        drawn = _scatter(ax, points[rows], c=values[rows], **style)
        if label:
            _figure(ax).colorbar(drawn, ax=ax).set_label(label, parse_math=False)
    else:
        categories, codes = np.unique(values[rows].astype(str), return_inverse=True)
        palette = {"cmap": "tab10", "vmax": 9.5} if len(categories) <= 10 else {"cmap": "tab20", "vmax": 19.5}
        drawn = _scatter(ax, points[rows], c=codes % _MOST_IN_LEGEND, vmin=-0.5, **(palette | style))
        if len(categories) <= _MOST_IN_LEGEND:
            handles = drawn.legend_elements(num=None)[0]
            # The names go in afterwards, because Matplotlib before 3.10 drops any that starts with "_".
            legend = ax.legend(handles, [""] * len(handles), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
            legend.set_title(label or "")
            legend.get_title().set_parse_math(False)
            for text, category in zip(legend.get_texts(), categories, strict=True):
                text.set(text=category, parse_math=False)
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.locator_params(nbins=4)
    return ax


def timeline(source: Any, *, rows: range | None = None, ax: Axes | None = None) -> Axes:
    """Each coordinate against the row number, one above the other, for rows that are in order of time.

    Parameters
    ----------
    source : fitted model, or array of shape (n, n_components)
    rows : range, optional
        The stretch to draw; by default all. Of many rows, each short run is drawn by its least and greatest value.
    ax : Axes, optional
    """
    coordinates = np.asarray(getattr(source, "embedding_", source))
    numbers = np.arange(len(coordinates))[slice(None) if rows is None else rows]
    if not len(numbers):
        raise ValueError("rows is empty")
    starts = np.arange(0, len(numbers), -(-len(numbers) // _TIME_STEPS))
    ax, columns = ax or _new_axes()[0], coordinates.reshape(len(coordinates), -1).T
    for place, column in enumerate(columns):
        ends = np.c_[np.fmin.reduceat(column[numbers], starts), np.fmax.reduceat(column[numbers], starts)].ravel()
        heights = 0.85 * ((ends - np.nanmin(column)) / (np.nanmax(column) - np.nanmin(column) or 1) - 0.5)
        ax.plot(np.repeat(numbers[starts], 2), heights - place, linewidth=0.9)
    ax.set_yticks(-np.arange(len(columns)), [str(place + 1) for place in range(len(columns))])
    ax.set(xlabel="row", ylabel="coordinate")
    ax.locator_params("x", nbins=5)
    return ax


def spectrum(source: Any, *, ax: Axes | None = None) -> Axes:
    """The eigenvalue of each coordinate. Near 1, it varies slowly under the walk.

    Parameters
    ----------
    source : fitted model, or array of eigenvalues
    ax : Axes, optional
    """
    eigenvalues = np.asarray(getattr(source, "eigenvalues_", source))
    ax = ax or _new_axes()[0]
    ax.plot(np.arange(1, len(eigenvalues) + 1), eigenvalues, "o-")
    ax.set(xlabel="coordinate", ylabel="eigenvalue", xlim=(0.5, len(eigenvalues) + 0.5))
    ax.axhline(1, color="0.6", linewidth=1, linestyle=":")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def _principal_plane(view: Any) -> tuple[np.ndarray, list[str]]:
    """A view's two main directions, learnt from a sample of its rows."""
    view = view.tocsr() if hasattr(view, "nnz") else np.asarray(view).reshape(len(view), -1)
    n, width = view.shape
    if width <= 2:
        points = view.toarray() if hasattr(view, "nnz") else view
        return _plane(points)[0], ["row", "column 1"] if width == 1 else ["column 1", "column 2"]
    sample = view[some_rows(n, int(np.clip(2**21 // width, 50, 2000)))]
    sample = np.asarray(sample.toarray() if hasattr(sample, "nnz") else sample, float)
    centre = np.nanmean(sample, axis=0)
    offsets = np.nan_to_num(sample - centre)
    directions = principal_axes((offsets / (np.abs(offsets).max() or 1)).astype(np.float32), np.zeros(width), 2)
    step = max(1, 2**19 // width)
    points = np.concatenate([view[start : start + step] @ directions for start in range(0, n, step)])
    return points - centre @ directions, ["principal component 1", "principal component 2"]


def propagation(
    model: Any,
    views: Sequence[Any],
    row: int = 0,
    n_steps: float = 3,
    *,
    names: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Where one sample has diffused to, in each view: far along what is private, and little along what is common.

    Parameters
    ----------
    model : fitted AlternatingDiffusion
    views : list of arrays with one row for each fitted sample
        The spaces to draw in. One with over two columns is drawn in its first two principal components.
    row : int
        The starting sample, marked with a star.
    n_steps : float
        As for ``model.propagate``.
    names : list of str, optional
        The panels' titles.
    axes : list of Axes, optional
        One for each view.
    """
    mass = model.propagate([row], n_steps=n_steps)[0]
    order = np.argsort(mass)
    axes = _new_axes(len(views)) if axes is None else axes
    for position, (view, ax) in enumerate(zip(views, axes, strict=True)):
        points, labels = _principal_plane(view)
        rows = _visible_rows(points, order)
        drawn = _scatter(ax, points[rows], c=mass[rows], cmap="coolwarm", vmin=0, vmax=mass.max())
        ax.plot(*points[row], marker="*", markersize=15, color="limegreen", markeredgecolor="black")
        ax.set(xlabel=labels[0], ylabel=labels[1])
        ax.set_title(names[position] if names else f"view {position}", parse_math=False)
        ax.locator_params(nbins=4)
    _figure(axes[-1]).colorbar(drawn, ax=axes[-1], label=f"probability after {n_steps:g} steps")
    return axes


def _displayable(image: ArrayLike) -> np.ndarray:
    """Grey or three bands. Anything but bytes is stretched between its 1st and 99th percentiles."""
    bands = np.atleast_3d(image)
    bands = (
        bands[:, :, :3] if bands.shape[2] in (3, 4) else bands[:, :, np.linspace(0, bands.shape[2] - 1, 3, dtype=int)]
    )
    if bands.dtype == np.uint8:
        return bands
    low, high = np.nanpercentile(bands.astype(float), (1, 99))
    return np.nan_to_num(np.clip((bands - low) / (high - low or 1), 0, 1))


class _Inset(OffsetImage):
    """A picture that takes a fixed share of its axes, whatever size the figure's layout gives them in the end."""

    def __init__(self, image: np.ndarray, ax: Axes, share: float) -> None:
        super().__init__(image)
        self._host, self._share_per_pixel = ax, share / np.array(image.shape[1::-1])

    def get_zoom(self) -> float:
        return float(np.min(self._share_per_pixel * self._host.bbox.size) * 72 / _figure(self._host).dpi)


def frames(
    source: Any,
    images: Any,
    *,
    rows: Sequence[int] | None = None,
    n_insets: int = 8,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """An embedding, ringed by the frames of some of its samples.

    Parameters
    ----------
    source : fitted model, or array of shape (n, n_components)
    images : FrameStream, or a path or array that FrameStream takes
        One frame for each sample. Only those shown are read, where the format allows.
    rows : list of int, optional
        The samples to show. By default, ``n_insets`` from around the rim.
    n_insets : int
    ax : Axes, optional
    **style
        Passed to `embedding`, such as ``color``.
    """
    stream = images if isinstance(images, FrameStream) else FrameStream(images)
    points = _plane(source, style.get("components", (0, 1)))[0]
    if stream.length != len(points):
        raise ValueError(f"{stream.name} must have one frame for each of the {len(points)} samples")
    ax = embedding(source, ax=ax, **style)
    low, span = np.nanmin(points, axis=0), np.nanmax(points, axis=0) - np.nanmin(points, axis=0)
    span[span == 0] = 1
    centred = np.nan_to_num((points - low) / span - 0.5)
    angles = 2 * np.pi * np.arange(n_insets if rows is None else len(rows)) / (n_insets if rows is None else len(rows))
    directions = np.c_[np.cos(angles), np.sin(angles)]
    if rows is None:
        rows = [int(np.argmin(np.square(centred - 0.5 * direction).sum(axis=1))) for direction in directions]
    else:
        from scipy.optimize import linear_sum_assignment

        directions = directions[linear_sum_assignment(-centred[list(rows)] @ directions.T)[1]]
    # The samples fill the middle half of each axis, and the frames stand in the square ring around them.
    ax.set(xlim=(low[0] - 0.5 * span[0], low[0] + 1.5 * span[0]), ylim=(low[1] - 0.5 * span[1], low[1] + 1.5 * span[1]))
    for row, direction in zip(rows, directions, strict=True):
        frame = next(iter(stream.part(row, row + 1)))
        step = max(1, max(frame.shape[:2]) // _INSET_PIXELS)  # Matplotlib would keep the whole frame, in floats
        inset = _Inset(_displayable(frame[::step, ::step].copy()), ax, min(0.22, 1.7 / len(rows)))
        arrow = {"arrowstyle": "->", "color": "0.3"}
        place = tuple(0.5 + 0.38 * direction / np.abs(direction).max())
        ax.add_artist(AnnotationBbox(inset, points[row], place, boxcoords="axes fraction", pad=0, arrowprops=arrow))
    return ax


def change_map(
    scores: ArrayLike,
    before: ArrayLike | None = None,
    after: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """A map of change beside the images that it compares.

    Parameters
    ----------
    scores : array of shape (height, width)
        NaN, for no data, stays blank.
    before, after : arrays of shape (height, width) or (height, width, bands), optional
    mask : boolean array of shape (height, width), optional
        Outlined on the map.
    axes : list of Axes, optional
        One for each image given, and one for the map.
    """
    images = {title: image for title, image in (("before", before), ("after", after)) if image is not None}
    axes = _new_axes(len(images) + 1) if axes is None else axes
    for ax, (title, image) in zip(axes[:-1], images.items(), strict=True):
        ax.imshow(_displayable(image))
        ax.set_title(title)
    ax = axes[-1]
    _figure(ax).colorbar(ax.imshow(np.asarray(scores), cmap="magma"), ax=ax, label="change", shrink=0.7)
    ax.set_title("change")
    if mask is not None and np.any(mask):
        ax.contour(np.asarray(mask, float), [0.5], colors="cyan", linewidths=0.7)
    for ax in axes:
        ax.set_axis_off()
    return axes
