"""What eigenvectors say of a graph: tiny cliques, and steps where a shape has fallen apart."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel.walk import BLOCK_ROWS, as_block
from sparse_ad.operators import Operator
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import LANES, load, multiply_add, splat, store, subtract
from sparse_ad.solver.spectrum import Spectrum

NO_GAP = 1e-11  # a gap below this is that of a graph in pieces
STEP_SPREAD = 0.1  # a coordinate that does its changing on less than this share of the samples is a step


def support(vectors: Array) -> Array:
    """For each column, the number of samples it lives on: ``(Σu²)² / Σu⁴``."""
    sums = np.zeros((2, vectors.shape[1]))
    for start in range(0, len(vectors), BLOCK_ROWS):
        squares = np.square(vectors[start : start + BLOCK_ROWS].T, dtype=np.float64, order="C")
        sums += squares.sum(axis=1), np.einsum("ij,ij->i", squares, squares)
    return sums[0] ** 2 / np.maximum(sums[1], 1e-300)


def smallest_cluster(n: int, n_neighbors: int) -> float:
    """Fewer samples than this are a clique and not a cluster: both a sliver of the data and a few neighbourhoods."""
    # The smaller a share of the data, the more neighbourhoods it may span.
    return max(min(0.03 * n, n_neighbors / 2, 8), min(0.005 * n, 4 * n_neighbors), min(0.002 * n, 16 * n_neighbors))


def clique_members(spectrum: Spectrum, limit: float) -> Array:
    """The samples that have a slow eigenvector to themselves."""
    members = [np.empty(0, np.int64)]
    for column in np.flatnonzero((support(spectrum.vectors) < limit) & (spectrum.values > spectrum.values[0] / 2)):
        sizes = np.abs(spectrum.vectors[:, column])
        members.append(np.flatnonzero(sizes > sizes.max() / 5))
    return np.unique(np.concatenate(members))


@kernel
def _local_variation(csr: tuple, x: Array, out: Array, start: int, stop: int) -> None:
    indptr, indices, weights = csr
    width, zero = x.shape[1], splat(0, x)
    for row in range(start, stop):
        for column in range(0, width, LANES):
            here, total = load(x, row * width + column), zero
            for at in range(indptr[row], indptr[row + 1]):
                change = subtract(load(x, indices[at] * width + column), here)
                total = multiply_add(multiply_add(change, splat(weights[at], x), zero), change, total)
            store(out, (row - start) * width + column, total)


def spread(operator: Operator, spectrum: Spectrum) -> Array:
    """For each eigenvector, the share of the samples over which it does its changing."""
    runtime, count = operator.runtime, len(spectrum.values)
    is_flat = np.ptp(operator.trivial) == 0
    if is_flat and spectrum.vectors.flags.c_contiguous and spectrum.vectors.shape[1] == LANES:
        functions = spectrum.vectors  # the solver's own block, which spares a copy at the peak of a fit
    else:
        functions = as_block(spectrum.vectors, np.float32, runtime)
        functions /= operator.trivial[:, None].astype(np.float32)

    def moments(part: slice) -> Array:
        variation, one = np.zeros((part.stop - part.start, count)), np.empty_like(functions[part])
        for walk, factor in zip(operator.walks, operator.edge_factors, strict=True):
            _local_variation(walk.csr, functions, one, part.start, part.stop)
            variation += one[:, :count] * factor[part, None]
        return np.array([np.einsum("ij->j", variation), np.einsum("ij,ij->j", variation, variation)])

    total, squares = np.sum(runtime.blocks(moments, len(functions), BLOCK_ROWS), axis=0)
    return total**2 / np.maximum(len(functions) * squares, 1e-300) * (1 - spectrum.values >= NO_GAP)


def is_step(operator: Operator, spectrum: Spectrum) -> Array:
    """For each eigenvector, whether it jumps at a few bridges, as between clusters, and does not vary throughout."""
    return spread(operator, spectrum) < STEP_SPREAD
