"""Sparse rows that share a feature, which are all the pairs that need be compared."""

import numpy as np
from scipy import sparse

from sparse_ad.neighbors.candidates import nearest_listed
from sparse_ad.runtime import Runtime

GUESSED_PAIRS = 500  # compared for each row, on average
SHORTEST = 256  # rows that are listed for every query
_TRACE = 1e-300  # makes a product store a pair without changing it


class Overlaps:
    """Euclidean distances. Among rows that share no feature with a query, only the shortest can be nearest."""

    def __init__(self, points: sparse.csr_array) -> None:
        n, columns = points.shape[0], points.T.tocsr().astype(np.float64)
        self.squares = columns.power(2).sum(axis=0)
        shortest = np.sort(np.argsort(self.squares, kind="stable")[: n if n <= 8 * SHORTEST else SHORTEST])
        marks = sparse.csr_array((np.full(len(shortest), _TRACE), shortest, [0, len(shortest)]), (1, n))
        self.columns = sparse.vstack([columns, marks], format="csr")
        self.products = float(np.sum(np.diff(columns.indptr).astype(float) ** 2))  # in a search of all rows
        self.width = min(n, int(self.products / n) + len(shortest))

    def distances(self, queries: sparse.csr_array) -> sparse.csr_array:
        queries = queries.astype(np.float64)
        pairs = sparse.hstack([queries, np.ones((queries.shape[0], 1))], format="csr") @ self.columns
        squares = np.repeat(queries.power(2).sum(axis=1), np.diff(pairs.indptr)) + self.squares[pairs.indices]
        gaps = squares - 2 * pairs.data
        pairs.data = np.sqrt(gaps * (gaps > 1e-14 * squares + 4 * _TRACE))  # rounding must not part copies
        return pairs


def first_guesses(points: sparse.csr_array, k: int, seed: int, runtime: Runtime) -> np.ndarray:
    """For each row, k others from which NN-descent can start: those that share rare features, or else any.

    pynndescent's own trees cannot halve very sparse rows, and their huge leaves then take any amount of memory.
    """
    rng, everyone = np.random.default_rng(seed), np.arange(n := points.shape[0])
    counts = np.bincount(points.indices)[points.indices].astype(np.float32)
    is_kept = rng.random(points.nnz, np.float32) * counts < GUESSED_PAIRS * n / max(points.nnz, 1)
    columns = sparse.csr_array((-points.data * is_kept / counts, points.indices, points.indptr), points.shape)
    columns = columns.T.tocsr()
    columns.eliminate_zeros()
    alike = nearest_listed(
        lambda rows: points[rows] @ columns, everyone, everyone, GUESSED_PAIRS, k, None, seed, runtime
    ).indices
    return np.where(alike >= 0, alike, rng.integers(n, size=(n, k), dtype=np.int32))
