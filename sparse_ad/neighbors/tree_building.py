"""A k-means tree over a view's points, laid out for the compiled search."""

from typing import NamedTuple

import numpy as np

from sparse_ad.neighbors import _tree_kernels as kernels
from sparse_ad.neighbors._tiles import TILE
from sparse_ad.neighbors.graph import read_only
from sparse_ad.runtime import Runtime

BATCH = 256  # most new rows that walk the tree together
BATCH_VALUES, FEWEST_BATCHES = 2**19, 32  # the tree's own rows go in batches with about so many features and results


class Tree(NamedTuple):
    tiles: np.ndarray  # (n_tiles, n_features, 16): the points, leaf by leaf
    members: np.ndarray  # (n_tiles * 16,): the row in each slot, or -1
    leaf_tiles: np.ndarray  # (n_leaves + 1,): each leaf's first tile
    centres: np.ndarray  # (n_nodes, n_features, 16)
    children: np.ndarray  # (n_nodes, 16)
    plane_scales: np.ndarray  # (n_nodes, 16, 16)
    depth: int


def _root_labels(points: np.ndarray, centres: np.ndarray, runtime: Runtime) -> np.ndarray:
    """Each row's nearest centre. One node holds them all, so they are read in order, and on every thread."""
    rows, labels = np.arange(len(points), dtype=np.int32), np.empty(len(points), np.uint8)
    runtime.blocks(
        lambda part: kernels.label_spans(points, rows, np.array([[part.start, part.stop]]), centres, labels),
        len(rows),
        2**15,
    )
    return labels


def build_tree(points: np.ndarray, seed: int, runtime: Runtime) -> Tree:
    n, width = points.shape
    leaf_size = 64 if width <= 8 else 128
    order = np.random.default_rng(seed).permutation(n).astype(np.int32)
    labels, spare = np.empty(n, np.uint8), np.empty(n, np.int32)

    def split(spans: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lengths = spans[:, 1] - spans[:, 0]
        fan_out = np.clip(-(-lengths // (leaf_size // 2)), 1, TILE)
        centres, sizes = np.empty((len(spans), width, TILE), np.float32), np.empty((len(spans), TILE), np.int64)

        def run(part: slice) -> None:
            kernels.find_centres(points, order, spans[part], fan_out[part], centres[part])
            if lengths[0] == n:
                np.take(_root_labels(points, centres, runtime), order, out=labels, mode="clip")
            else:
                kernels.label_spans(points, order, spans[part], centres[part], labels)
            kernels.sort_spans(order, spans[part], fan_out[part], centres[part], sizes[part], labels, spare)

        runtime.blocks(run, len(spans), max(1, len(spans) * 4096 // lengths.sum()))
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
        spans, n_nodes, n_leaves = cells[is_node], n_nodes + int(is_node.sum()), n_leaves + int(is_leaf.sum())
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


def slots_and_homes(tree: Tree, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots in use in some leaves, and the leaf of each."""
    bounds = tree.leaf_tiles[first : stop + 1] * TILE
    used = np.flatnonzero(tree.members[bounds[0] : bounds[-1]] >= 0).astype(np.int32)
    return used + np.int32(bounds[0]), np.repeat(np.arange(first, stop, dtype=np.int32), np.diff(bounds))[used]


def batch_bounds(homes: np.ndarray) -> np.ndarray:
    """Cut queries, sorted by home leaf, wherever the home changes or a batch is full."""
    return np.union1d(np.flatnonzero(np.diff(homes)) + 1, np.r_[np.arange(0, len(homes), BATCH), len(homes)])


def leaf_batches(tree: Tree, k: int) -> np.ndarray:
    """The first leaf of each batch of the tree's own rows, and the end. Many rows then share each tile that is read."""
    n_tiles, width, _ = tree.tiles.shape
    size = max(1, min(max(BATCH, BATCH_VALUES // (max(width, 32) + 2 * k)) // TILE, n_tiles // FEWEST_BATCHES))
    return np.r_[np.flatnonzero(np.diff(tree.leaf_tiles[:-1] // size, prepend=-1)), len(tree.leaf_tiles) - 1]
