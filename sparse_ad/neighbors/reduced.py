"""Euclidean neighbours of wide points: candidates from their principal components, ranked by exact distance."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.inputs.rows import BLOCK_VALUES, some_rows
from sparse_ad.neighbors.focus.directions import principal_axes
from sparse_ad.neighbors.graph import Barrier, Graph, read_only
from sparse_ad.neighbors.projection import Projection
from sparse_ad.neighbors.tree import TreeIndex
from sparse_ad.runtime import Runtime
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import WIDE, load_wide, multiply_add, prefetch, splat_wide, store, subtract

COMPONENTS = 48
LEAST_WIDTH = 3 * COMPONENTS  # a narrower view is searched as it is
SAMPLE_ROWS, PROBES, PROBED_NEIGHBORS = 2048, 64, 15
SURPLUSES = (1.5, 2, 3, 4)  # candidates for each neighbour
HELD = 0.9  # the share of the probes' neighbours that must be among their candidates


@kernel
def _measure(queries: Array, rows: Array, points: Array, candidates: Array, out: Array) -> None:
    """The distance from each of ``queries[rows]`` to each of its candidates; infinite for -1."""
    width, count, lanes = points.shape[1], candidates.shape[1], np.empty(WIDE, np.float32)
    whole = width // WIDE * WIDE
    for place in range(len(rows)):
        query = rows[place]
        for slot in range(count):
            other, ahead = max(candidates[place, slot], 0), candidates[place, min(slot + 1, count - 1)]
            sums = splat_wide(0, out)
            for feature in range(0, whole, WIDE):
                prefetch(points, ahead * width + feature)
                step = subtract(load_wide(queries, query * width + feature), load_wide(points, other * width + feature))
                sums = multiply_add(step, step, sums)
            store(lanes, 0, sums)
            total = np.float32(0)
            for lane in range(WIDE):
                total += lanes[lane]
            for feature in range(whole, width):
                total += (queries[query, feature] - points[other, feature]) ** 2
            out[place, slot] = np.sqrt(total) if candidates[place, slot] >= 0 else np.inf


def _principal_components(points: Array) -> Projection:
    sample = points[some_rows(len(points), SAMPLE_ROWS)].astype(np.float64)
    centre = np.median(sample[::8], axis=0)
    sample -= centre
    lengths = np.sqrt(np.vecdot(sample, sample))
    sample /= np.maximum(lengths, np.median(lengths) or 1)[:, None]  # or a few outliers would take the components
    sample = sample.astype(np.float32)
    return Projection(centre, principal_axes(sample, sample.mean(axis=0), COMPONENTS))


class ReducedIndex:
    """Search among C-contiguous float32 ``points``. It is of use only if ``surplus`` is not None."""

    def __init__(self, points: Array, seed: int, runtime: Runtime) -> None:
        self.points, self.runtime, self.projection = read_only(points), runtime, _principal_components(points)
        self.tree = TreeIndex(self._reduced(points), seed, runtime, is_thrifty=True)
        self.surplus = self._least_surplus()

    def _reduced(self, points: Array) -> Array:
        reduced = self.runtime.empty((len(points), COMPONENTS), np.float32)

        def fill(part: slice) -> None:
            reduced[part] = self.projection.apply(points, np.arange(part.start, part.stop))

        self.runtime.blocks(fill, len(points), max(64, BLOCK_VALUES // points.shape[1]))
        return reduced

    def _least_surplus(self) -> float | None:
        """None if the components say too little of who the neighbours are."""
        probes, listed = some_rows(len(self.points), PROBES), int(4 * SURPLUSES[-1] * PROBED_NEIGHBORS)
        candidates = self.tree.query(self.tree.points[probes], listed, reach=1.0).indices
        places = self._ranked(self.points, probes, candidates)[0][:, 1 : PROBED_NEIGHBORS + 1]
        return next((surplus for surplus in SURPLUSES if np.mean(places <= surplus * PROBED_NEIGHBORS) >= HELD), None)

    def _ranked(self, queries: Array, rows: Array, candidates: Array) -> tuple[Array, Array]:
        """The candidates' places in order of distance, and their distances."""
        distances = np.empty(candidates.shape, np.float32)
        _measure(queries, rows.astype(np.int64), self.points, candidates, distances)
        return np.argsort(distances, axis=1, kind="stable"), distances

    def _nearest(self, queries: Array, candidates: Graph, k: int) -> Graph:
        found, order = Graph.empty(len(queries), k, self.runtime), candidates.locality
        assert order is not None

        def keep(part: slice) -> None:
            listed = candidates.indices[rows := order[part]]
            places, distances = self._ranked(queries, rows, listed)
            found.distances[rows] = distances = np.take_along_axis(distances, places[:, :k], axis=1)
            found.indices[rows] = np.where(distances < np.inf, np.take_along_axis(listed, places[:, :k], axis=1), -1)

        self.runtime.blocks(keep, len(queries), max(1, 2**16 // candidates.indices.shape[1]), "exact distances")
        return found._replace(locality=order)

    def _n_candidates(self, k: int) -> int:
        return max(k, min(int(np.ceil(k * (self.surplus or 1))), len(self.points) - 1))

    def graph(self, k: int, barrier: Barrier) -> Graph:
        return self._nearest(self.points, self.tree.graph(self._n_candidates(k), barrier), k)

    def query(self, points: Array, k: int) -> Graph:
        return self._nearest(read_only(points), self.tree.query(self._reduced(points), self._n_candidates(k)), k)
