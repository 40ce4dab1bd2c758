"""What eigenvectors say of a graph: small clusters, and steps where a shape has fallen apart."""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel.walk import BLOCK_ROWS, as_block, scale_rows
from sparse_ad.operators import Operator
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import LANES, edges_of, load, multiply_add, splat, store, subtract
from sparse_ad.solver.spectrum import Spectrum

NO_GAP = 1e-11  # a gap below this is that of a graph in pieces
STEP_SPREAD = 0.1  # a coordinate that does its changing on less than this share of the samples is a step
LEADING_SHARE = 0.025  # of the samples: a cluster may take the j-th coordinate if it has this share over j²
MOST_PASSED_OVER = 16


def support(vectors: Array) -> Array:
    """For each column, the number of samples it lives on: ``(Σu²)² / Σu⁴``."""
    sums = np.zeros((2, vectors.shape[1]))
    for start in range(0, len(vectors), BLOCK_ROWS):
        squares = np.square(vectors[start : start + BLOCK_ROWS].T, dtype=np.float64, order="C")
        sums += squares.sum(axis=1), np.einsum("ij,ij->i", squares, squares)
    return sums[0] ** 2 / np.maximum(sums[1], 1e-300)


def smallest_cluster(n: int, n_neighbors: int) -> float:
    """Fewer samples than this are a clique and no cluster: 8 of 1,000, and at most two neighbourhoods."""
    return min(2 * n_neighbors, n**0.5 / 4)


def _owners(spectrum: Spectrum, limit: float) -> dict[int, Array]:
    """For each slow eigenvector that fewer than ``limit`` samples have to themselves, those samples."""
    owners = {}
    for column in np.flatnonzero((support(spectrum.vectors) < 2 * limit) & (spectrum.values > spectrum.values[0] / 2)):
        sizes = np.abs(spectrum.vectors[:, column])
        members = np.flatnonzero(sizes > sizes.max() / 5)
        if np.sum(sizes[members] ** 2) > 2 / 3 and support(sizes[members, None])[0] < limit:
            owners[int(column)] = members
    return owners


def clique_members(spectrum: Spectrum, limit: float) -> Array:
    """The samples that have a slow eigenvector to themselves, in groups of fewer than ``limit``."""
    return np.unique(np.concatenate([np.empty(0, np.int64), *_owners(spectrum, limit).values()]))


def _earliest_places(spectrum: Spectrum) -> Array:
    """The first position, counting from 0, that each eigenvector may take among the coordinates."""
    n, places = len(spectrum.vectors), np.zeros(len(spectrum.values))
    for column, members in _owners(spectrum, LEADING_SHARE * n).items():
        places[column] = max(0, np.ceil(np.sqrt(LEADING_SHARE * n / len(members))) - 1)
    return places


def broad_first(spectrum: Spectrum) -> Array:
    """An order of the eigenvectors in which small clusters do not displace the main structure.

    The smaller a cluster, the later its coordinate may come. It gives way only to slow ones, never to noise.
    """
    places, waiting, order = _earliest_places(spectrum), list(range(len(spectrum.values))), list[int]()
    while waiting:
        slow = [column for column in waiting if spectrum.values[column] > spectrum.values[waiting[0]] / 2]
        order.append(next((column for column in slow if places[column] <= len(order)), waiting[0]))
        waiting.remove(order[-1])
    return np.array(order)


def count_passed_over(spectrum: Spectrum, count: int) -> int:
    """How many of these eigenvectors might be left out of the first ``count`` by ``broad_first``."""
    places = np.sort(_earliest_places(spectrum))[::-1]
    too_late = np.arange(1, len(places) + 1) - np.maximum(count - places, 0)
    return int(min(MOST_PASSED_OVER, too_late[places > 0].max(initial=0)))


@kernel
def _local_variation(csr: tuple, x: Array, out: Array, start: int, stop: int) -> None:
    indptr, indices, weights = csr
    width, zero = x.shape[1], splat(0, x)
    for row in range(start, stop):
        for column in range(0, width, LANES):
            here, total = load(x, row * width + column), zero
            for at in edges_of(indptr, row):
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
        scale_rows(functions, 1 / operator.trivial, functions, runtime)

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
