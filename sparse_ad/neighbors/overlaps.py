"""Euclidean distances between sparse rows, for just the pairs that can be neighbours."""

import numpy as np
from scipy import sparse

SHORTEST = 256  # rows that are listed for every query
_TRACE = 1e-300  # makes a product store a pair without changing it


class Overlaps:
    """Among rows that share no feature with a query, the nearest are the shortest, so the rest need no look."""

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
