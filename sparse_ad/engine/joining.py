"""Several views as one: side by side, each with the same variance, in their leading principal components."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray as Array

from sparse_ad.engine.view import View
from sparse_ad.errors import Message, Parameter
from sparse_ad.inputs.rows import block_rows, in_blocks, some_rows
from sparse_ad.neighbors.focus.directions import leading_axes
from sparse_ad.neighbors.focus.learning import sample_size
from sparse_ad.neighbors.focus.units import LEARNING_WIDTH, ScaledSample, unit_variance
from sparse_ad.neighbors.geometry import Geometry, has_linear_metric
from sparse_ad.runtime import Runtime

MOST_COLUMNS, SAMPLE_ROWS = 64, 5000


def joined_width(widths: list[int]) -> int:
    return min(MOST_COLUMNS, sum(min(width, LEARNING_WIDTH) for width in widths))


def require_linear_metrics(metrics: list[str]) -> None:
    for metric in metrics:
        if not has_linear_metric(metric):
            fault = " cannot serve several views, which take a Euclidean, cosine or correlation metric"
            raise ValueError(Message(Parameter("metric", metric), fault))


class Joining(NamedTuple):
    """A joined row is the sum of its views' points in these geometries."""

    geometries: list[Geometry]

    @classmethod
    def learn(cls, views: list[View], runtime: Runtime) -> "Joining":
        n = len(views[0].present)
        rows = some_rows(n, min(SAMPLE_ROWS, sample_size(n, [(view.data, view.geometry) for view in views])))
        samples = runtime.map(lambda view: ScaledSample.of(view.data, rows, None, view.geometry, runtime), views)
        maps = [unit_variance(sample.features, sample.axes) for sample in samples]
        joint = np.hstack([sample.features @ matrix for sample, matrix in zip(samples, maps, strict=True)])
        axes = leading_axes(joint.T @ joint, min(MOST_COLUMNS, joint.shape[1]))
        parts = np.split(axes, np.cumsum([matrix.shape[1] for matrix in maps])[:-1])
        return cls([sample.projecting(own @ part) for sample, own, part in zip(samples, maps, parts, strict=True)])

    @property
    def widths(self) -> list[int]:
        return [len(geometry.projection.centre) for geometry in self.geometries if geometry.projection]

    def apply(self, matrices: list[Any], runtime: Runtime) -> Array:
        def block(part: slice) -> Array:
            rows, pairs = np.arange(part.start, part.stop), zip(self.geometries, matrices, strict=True)
            return np.sum([geometry.points(matrix, rows, runtime) for geometry, matrix in pairs], axis=0)

        return in_blocks(block, matrices[0].shape[0], min(map(block_rows, matrices)), runtime)
