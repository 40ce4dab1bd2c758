"""Sorts the pixels of one image into a few hundred cells of like values, so that later steps are table look-ups."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array
from scipy.spatial.distance import cdist

from sparse_ad.runtime.compiling import kernel

DEPTH = 8
N_CELLS = 2**DEPTH + 2
STRANGE, UNSEEN = N_CELLS - 2, N_CELLS - 1  # the cells of pixels unlike any landmark, and of those with no data
LEAST_MEMBERS = 6  # landmarks in a cell
STRANGENESS = 4.0  # radii from the centre of a cell
FEW, APART = 0.015, 4.0  # a share of the cells, and how much farther than that they must lie from the rest
BLUR = 0.02  # of an image's spread: no finer difference counts
CHUNK = 1024


@kernel
def _descend(points: Array, tree: tuple, out: Array) -> None:
    axes, cuts, centres, limits = tree
    for start in range(0, len(points), CHUNK):
        some, nodes = points[start : start + CHUNK], out[start : start + CHUNK]
        for pixel in range(len(some)):
            nodes[pixel] = 1
        for _ in range(DEPTH):  # a level at a time, so that the processor overlaps many pixels
            for pixel in range(len(some)):
                node = np.uint64(nodes[pixel])
                nodes[pixel] = node + node + np.uint64(some[pixel, axes[node]] > cuts[node])
        for pixel in range(len(some)):
            cell, square = np.uint64(nodes[pixel] - 2**DEPTH), np.float32(0)
            for axis in range(some.shape[1]):
                square += (some[pixel, axis] - centres[cell, axis]) ** 2
            nodes[pixel] = UNSEEN if np.isnan(square) else STRANGE if square > limits[cell] else np.int64(cell)


@dataclass(frozen=True)
class Cells:
    """A tree that halves the landmarks again and again, along their widest axis. Node i has children 2i and 2i + 1."""

    axes: Array
    cuts: Array
    centres: Array  # of each cell
    limits: Array  # the squared distance from its centre beyond which a pixel is strange

    @classmethod
    def fit(cls, points: Array) -> "Cells":
        depth = int(np.clip(np.log2(len(points) / LEAST_MEMBERS), 0, DEPTH))
        axes, cuts = np.zeros(2**DEPTH, np.uint8), np.full(2**DEPTH, np.inf, np.float32)
        # Some points count twice, so that every node of a level has as many.
        nodes = np.resize(points, (1, -(-len(points) // 2**depth) * 2**depth, points.shape[1]))
        for level in range(depth):
            span, half = slice(2**level, 2 ** (level + 1)), nodes.shape[1] // 2
            axes[span] = nodes.var(axis=1).argmax(axis=1)
            each = np.arange(len(nodes))[:, None]
            nodes = nodes[each, np.argsort(nodes[each[:, 0], :, axes[span]], axis=1)]
            cuts[span] = nodes[each, [half - 1, half], axes[span, None]].mean(axis=1)
            nodes = nodes.reshape(-1, half, nodes.shape[2])
        centres = np.median(nodes, axis=1)
        squares = np.square(nodes - centres[:, None]).sum(axis=2)
        limit = STRANGENESS**2 * (np.quantile(squares, 0.9) + BLUR**2)
        # A few cells far from all the others hold too few landmarks for a walk to keep them apart.
        n_near = np.count_nonzero(cdist(centres, centres, "sqeuclidean") < APART**2 * limit, axis=1)
        limits = np.where(n_near > FEW * len(centres), limit, -1)
        centres, limits = (np.repeat(each, 2 ** (DEPTH - depth), axis=0) for each in (centres, limits))
        return cls(axes, cuts, centres.astype(np.float32), limits.astype(np.float32))

    def of(self, points: Array) -> Array:
        """The cell of each float32 point."""
        cells = np.empty(len(points), np.uint16)
        _descend(points, (self.axes, self.cuts, self.centres, self.limits), cells)
        return cells
