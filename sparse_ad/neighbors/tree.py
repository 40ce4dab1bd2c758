"""Euclidean neighbours through a k-means tree: exact where that is cheap, else to a measured recall."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparse_ad.neighbors import _tree_kernels as kernels
from sparse_ad.neighbors._tree_kernels import TILE
from sparse_ad.neighbors.graph import Barrier, Graph, kernel_bars, read_only
from sparse_ad.runtime import Runtime

TARGET_RECALL = 0.975
CHEAP_PAIRS = 256  # comparing fewer pairs a row than this saves no time worth a lost neighbour
PROBES = 256  # rows on which recall is measured
BATCH = 256  # most queries that walk the tree together
EXACT_ROWS, EXACT_FEATURES = 5000, 4  # at or below either, the search is exact


class Tree(NamedTuple):
    tiles: np.ndarray  # (n_tiles, n_features, 16): the points, leaf by leaf
    members: np.ndarray  # (n_tiles * 16,): the row in each slot, or -1
    leaf_tiles: np.ndarray  # (n_leaves + 1,): each leaf's first tile
    centres: np.ndarray  # (n_nodes, n_features, 16)
    children: np.ndarray  # (n_nodes, 16)
    plane_scales: np.ndarray  # (n_nodes, 16, 16)
    depth: int


class Effort(NamedTuple):
    reach: float  # the share of the k-th distance within which other cells are searched
    pairs_per_row: float


def build_tree(points: np.ndarray, seed: int, runtime: Runtime) -> Tree:
    n, width = points.shape
    leaf_size = 64 if width <= 8 else 128
    order = np.random.default_rng(seed).permutation(n).astype(np.int32)
    labels, spare = np.empty(n, np.uint8), np.empty(n, np.int32)

    def split(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lengths = spans[:, 1] - spans[:, 0]
        fan_out = np.clip(-(-lengths // (leaf_size // 2)), 1, TILE)
        centres, sizes = np.empty((len(spans), width, TILE), np.float32), np.empty((len(spans), TILE), np.int64)
        runtime.blocks(
            lambda part: kernels.split_nodes(
                points, order, spans[part], fan_out[part], centres[part], sizes[part], labels, spare
            ),
            len(spans),
            max(1, len(spans) * 16384 // lengths.sum()),
        )
        centres.transpose(0, 2, 1)[sizes == 0] = np.inf
        return centres, sizes

    spans, n_nodes, n_leaves = np.array([[0, n]]), 1, 0
    level_centres, level_children, level_leaves = [], [], []
    while len(spans):
        centres, sizes = split(spans)
        stops = spans[:, :1] + sizes.cumsum(axis=1)
        cells = np.stack([stops - sizes, stops], axis=-1)
        is_node, is_leaf = sizes > leaf_size, (sizes > 0) & (sizes <= leaf_size)
        children = np.full(sizes.shape, -1, np.int32)
        children[is_node] = n_nodes + np.arange(is_node.sum())
        children[is_leaf] = -1 - n_leaves - np.arange(is_leaf.sum())
        spans, n_nodes, n_leaves = cells[is_node], n_nodes + is_node.sum(), n_leaves + is_leaf.sum()
        level_centres.append(centres)
        level_children.append(children)
        level_leaves.append(cells[is_leaf])

    # Number the leaves from left to right, so that near leaves are near in memory.
    leaves, children, centres = map(np.concatenate, (level_leaves, level_children, level_centres))
    by_position = np.argsort(leaves[:, 0])
    children[children < 0] = -1 - np.argsort(by_position)[-1 - children[children < 0]]
    starts, lengths = leaves[by_position, 0], np.diff(leaves[by_position]).ravel()
    leaf_tiles = np.r_[0, np.cumsum(-(-lengths // TILE))]
    members = np.full(leaf_tiles[-1] * TILE, -1, np.int32)
    members[np.arange(n) + np.repeat(leaf_tiles[:-1] * TILE - starts, lengths)] = order
    tiles = runtime.empty((leaf_tiles[-1], width, TILE), np.float32)
    runtime.blocks(
        lambda part: kernels.fill_tiles(points, members[part.start * TILE : part.stop * TILE], tiles[part]),
        len(tiles),
        2048,
    )
    plane_scales = np.empty((len(centres), TILE, TILE), np.float32)
    runtime.blocks(lambda part: kernels.fill_plane_scales(centres[part], plane_scales[part]), len(centres), 512)
    arrays = map(read_only, (tiles, members, leaf_tiles, centres, children, plane_scales))
    return Tree._make([*arrays, len(level_centres)])


def batch_bounds(homes: np.ndarray) -> np.ndarray:
    """Cut queries, sorted by home leaf, wherever the home changes or a batch is full."""
    return np.union1d(np.flatnonzero(np.diff(homes)) + 1, np.r_[np.arange(0, len(homes), BATCH), len(homes)])


class TreeIndex:
    """Search among C-contiguous float32 ``points``."""

    def __init__(self, points: np.ndarray, seed: int, runtime: Runtime) -> None:
        self.points, self.seed, self.runtime = read_only(points), seed, runtime
        self.tree = build_tree(self.points, seed, runtime)
        self._query_efforts: dict[int, Effort] = {}

    @cached_property
    def _rows_and_homes(self) -> tuple[np.ndarray, np.ndarray]:
        members, leaf_tiles = self.tree.members, self.tree.leaf_tiles
        homes = np.repeat(np.arange(len(leaf_tiles) - 1, dtype=np.int32), np.diff(leaf_tiles) * TILE)
        return members[members >= 0], homes[members >= 0]

    def effort(self, k: int, barrier: Barrier, exact_rows: int = EXACT_ROWS) -> Effort:
        """The least reach at which a sample of rows gets ``TARGET_RECALL`` of its exact neighbours."""
        n, width = self.points.shape
        if n <= exact_rows or width <= EXACT_FEATURES:
            return Effort(1.0, 0.0)
        probes = np.sort(np.random.default_rng(self.seed).choice(n, PROBES, replace=False))
        rows, homes = (array[probes] for array in self._rows_and_homes)
        bars = (*kernel_bars(barrier), rows)

        def probe(reach: float) -> tuple[np.ndarray, float]:
            found, slots = Graph.empty(PROBES, k, Runtime(1)), np.arange(PROBES, dtype=np.int32)

            def run(part: slice) -> int:
                batch, out = np.array([part.start, part.stop]), (found.indices, found.distances, slots)
                return kernels.search(self.points, rows, homes, batch, (*self.tree,), bars, reach, out)

            return found.distances, sum(self.runtime.blocks(run, PROBES, PROBES // 4)) / PROBES

        exact, pairs = probe(1.0)
        enough, too_little = Effort(1.0, pairs), 1 / 32
        for _ in range(6):
            reach = float(np.sqrt(enough.reach * too_little))
            distances, pairs = probe(reach)
            if pairs >= CHEAP_PAIRS and np.mean(distances <= exact[:, -1:]) >= TARGET_RECALL:
                enough = Effort(reach, pairs)
            else:
                too_little = reach
        return enough

    def graph_at(self, reach: float, k: int, barrier: Barrier) -> Graph:
        rows, homes = self._rows_and_homes
        if self.runtime.scheduler is not None:
            from sparse_ad.neighbors.remote import search_on_workers

            return search_on_workers(self.tree, len(rows), k, barrier, reach, self.runtime)._replace(locality=rows)
        return self._search(self.points, rows, homes, k, barrier, reach)._replace(locality=rows)

    def query(self, points: np.ndarray, k: int) -> Graph:
        if k not in self._query_efforts:
            # Queries may far outnumber the points, so wide ones are searched exactly only among fewer.
            n, width = self.points.shape
            self._query_efforts[k] = self.effort(
                k, Barrier.among(np.arange(n)), EXACT_ROWS // (1 if width <= 16 else 5)
            )
        points, homes, tree = read_only(points), np.empty(len(points), np.int32), self.tree
        self.runtime.blocks(
            lambda part: kernels.find_leaves(points[part], tree.centres, tree.children, homes[part]), len(homes), 8192
        )
        rows = np.argsort(homes, kind="stable").astype(np.int32)
        return self._search(points, rows, homes[rows], k, None, self._query_efforts[k].reach)

    def _search(
        self, points: np.ndarray, rows: np.ndarray, homes: np.ndarray, k: int, barrier: Barrier | None, reach: float
    ) -> Graph:
        found, batches = Graph.empty(len(rows), k, self.runtime), batch_bounds(homes)
        bars = (*kernel_bars(barrier), rows if barrier else rows[:0])

        def run(part: slice) -> None:
            out = found.indices, found.distances, rows
            kernels.search(points, rows, homes, batches[part.start : part.stop + 1], (*self.tree,), bars, reach, out)

        self.runtime.blocks(run, len(batches) - 1, min(128, len(batches) // 16 + 1), "neighbours")
        return found
