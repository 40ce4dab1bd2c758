"""Finding the pieces of a graph: sets of samples that its walks seldom leave."""

import numpy as np
from numpy import ndarray as Array
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sparse_ad.operators import Operator
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import edges_of
from sparse_ad.solver.aggregates import summed_flows

LEAK = 0.3  # a set of samples is a piece once less than this share of its steps leaves it


@kernel
def _find_partners(csr: tuple, sizes: Array, limit: float, partners: Array, start: int, stop: int) -> None:
    """Each node that leaks more than ``limit`` for each member picks the neighbour that it is most densely tied to."""
    indptr, indices, weights = csr
    for node in range(start, stop):
        total, densest, partner = 0.0, 0.0, node
        for at in edges_of(indptr, node):
            total += weights[at] * (indices[at] != node)
            if weights[at] > densest * sizes[indices[at]] and indices[at] != node:
                densest, partner = weights[at] / sizes[indices[at]], indices[at]
        partners[node] = partner if total > limit * sizes[node] else node


def find_pieces(operator: Operator) -> Array:
    """Label each sample with its piece, by merging sets of samples for as long as they leak."""
    runtime, walks = operator.runtime, sorted(operator.walks, key=lambda walk: walk.degree.sum())

    def merged(csr: tuple, sizes: Array, limit: float) -> Array:
        n, partners = len(sizes), np.empty(len(sizes), np.int32)
        runtime.blocks(lambda part: _find_partners(csr, sizes, limit, partners, part.start, part.stop), n, 2**15)
        pairs = sparse.csr_array((np.ones(n), partners, np.arange(n + 1, dtype=np.int32)), (n, n))
        return connected_components(pairs, directed=False)[1]

    labels = merged(walks[0].csr, np.ones(walks[0].n), 0.0)
    graph = summed_flows(
        [walk.csr for walk in walks], [1 / (len(walks) * walk.degree) for walk in walks], labels, runtime
    )
    while True:
        csr = graph.indptr.astype(np.int64), graph.indices.astype(np.int32), graph.data.astype(np.float32)
        coarser = merged(csr, np.bincount(labels).astype(np.float64), LEAK)
        if coarser.max() + 1 == len(coarser):
            return labels
        labels, graph = coarser[labels], summed_flows([csr], [np.ones(len(coarser))], coarser, runtime)
