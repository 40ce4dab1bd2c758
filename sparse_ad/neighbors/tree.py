"""Euclidean neighbours through a k-means tree: exact where that is cheap, else to a measured recall."""

from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from sparse_ad.neighbors import _tree_kernels as kernels
from sparse_ad.neighbors._tree_search import search
from sparse_ad.neighbors.graph import Barrier, Graph, kernel_bars, read_only
from sparse_ad.neighbors.tree_building import batch_bounds, build_tree, leaf_batches, slots_and_homes
from sparse_ad.runtime import Runtime

TARGET_RECALL = 0.975
CHEAP_PAIRS = 256  # comparing fewer pairs a row than this saves no time worth a lost neighbour
FREE_PAIRS = 6e7  # nor does comparing fewer than this in all
RECALL_PER_DOUBLING = 0.12  # of the work beyond that
PROBES = 256  # rows on which recall is measured
EXACT_ROWS, EXACT_FEATURES = 5000, 4  # at or below either, the search is exact


def needed_recall(pairs_per_row: float, free_pairs: float) -> float:
    """The recall that an embedding is given at this cost. It falls steadily, which bounds the work for each row.

    Where neighbours are dear to find, the dimension is high, and the next nearest are then almost as near.
    """
    return TARGET_RECALL - RECALL_PER_DOUBLING * max(0.0, np.log2(pairs_per_row / max(CHEAP_PAIRS, free_pairs)))


class TreeIndex:
    """Search among C-contiguous float32 ``points``. A thrifty search gives up recall as its cost rises."""

    def __init__(self, points: Array, seed: int, runtime: Runtime, is_thrifty: bool = False) -> None:
        self.is_thrifty = is_thrifty
        self.points, self.seed, self.runtime = read_only(points), seed, runtime
        self.tree = build_tree(self.points, seed, runtime)
        self._query_efforts: dict[int, float] = {}

    @cached_property
    def _slots_and_homes(self) -> tuple[Array, Array]:
        return slots_and_homes(self.tree, 0, len(self.tree.leaf_tiles) - 1)

    def effort(self, k: int, barrier: Barrier, exact_rows: int = EXACT_ROWS, free: float = FREE_PAIRS) -> float:
        """The least reach at which a sample of rows gets enough of its exact neighbours.

        The reach is the share of the k-th distance within which other cells are searched.
        """
        n, width = self.points.shape
        if n <= max(exact_rows, k * k / 8) or width <= EXACT_FEATURES:  # long lists cost more than the distances
            return 1.0
        probes = np.sort(np.random.default_rng(self.seed).choice(n, PROBES, replace=False))
        own_slots, homes = (array[probes] for array in self._slots_and_homes)
        queries = self.points, self.tree.members[own_slots], homes, own_slots
        bars = kernel_bars(barrier, self.tree.members)

        def probe(reach: float) -> tuple[Array, float]:
            found, slots = Graph.empty(PROBES, k, Runtime(1)), np.arange(PROBES, dtype=np.int32)

            def run(part: slice) -> int:
                batch, out = np.array([part.start, part.stop]), (found.indices, found.distances, slots)
                return search(queries, batch, (*self.tree,), bars, reach, out)

            return found.distances, sum(self.runtime.blocks(run, PROBES, PROBES // 4)) / PROBES

        exact, enough, too_little = probe(1.0)[0], 1.0, 1 / 32
        for _ in range(6):
            reach = float(np.sqrt(enough * too_little))
            distances, pairs = probe(reach)
            if pairs >= CHEAP_PAIRS and np.mean(distances <= exact[:, -1:]) >= (
                needed_recall(pairs, free / n) if self.is_thrifty else TARGET_RECALL
            ):
                enough = reach
            else:
                too_little = reach
        return enough

    def graph(self, k: int, barrier: Barrier) -> Graph:
        return self.graph_at(self.effort(k, barrier), k, barrier)

    def graph_at(self, reach: float, k: int, barrier: Barrier, asked: Array | None = None) -> Graph:
        """The graph, in which only the rows that the mask ``asked`` marks are filled in, if there is one."""
        (slots, homes), tree = self._slots_and_homes, self.tree
        rows = tree.members[slots]
        if asked is not None:
            slots, homes, rows = (array[asked[rows]] for array in (slots, homes, rows))
        elif self.runtime.scheduler is not None:
            from sparse_ad.neighbors.remote import search_on_workers

            return search_on_workers(tree, len(rows), k, barrier, reach, self.runtime)._replace(locality=rows)
        batches, bars = np.unique(np.searchsorted(homes, leaf_batches(tree, k))), kernel_bars(barrier, tree.members)
        return self._search((self.points, rows, homes, slots), batches, k, bars, reach)

    def _query_effort(self, k: int) -> float:
        if k not in self._query_efforts:
            # Queries may far outnumber the points, so wide ones are searched exactly only among fewer.
            n, width = self.points.shape
            exact_rows = EXACT_ROWS // (1 if width <= 16 else 5)
            self._query_efforts[k] = self.effort(k, Barrier.among(np.arange(n)), exact_rows)
        return self._query_efforts[k]

    def query(self, points: Array, k: int, reach: float | None = None) -> Graph:
        points, homes, tree = read_only(points), np.empty(len(points), np.int32), self.tree
        self.runtime.blocks(
            lambda part: kernels.find_leaves(points[part], tree.centres, tree.children, homes[part]), len(homes), 8192
        )
        rows = np.argsort(homes, kind="stable").astype(np.int32)
        queries, reach = (points, rows, homes[rows], rows[:0]), reach or self._query_effort(k)
        return self._search(queries, batch_bounds(homes[rows]), k, kernel_bars(None), reach)

    def _search(self, queries: tuple, batches: Array, k: int, bars: tuple, reach: float) -> Graph:
        points, rows = queries[:2]
        found = Graph.empty(len(points), k, self.runtime)._replace(locality=rows)

        def run(part: slice) -> None:
            out = found.indices, found.distances, rows
            search(queries, batches[part.start : part.stop + 1], (*self.tree,), bars, reach, out)

        self.runtime.blocks(run, len(batches) - 1, min(128, len(batches) // 64 + 1), "neighbours")
        return found
