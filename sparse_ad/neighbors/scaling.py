"""Per-feature scaling, learned from a view and kept with the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sparse_ad.neighbors.graph import read_only
from sparse_ad.runtime.compiling import kernel

RANK_KNOTS = 1024


@dataclass
class Scaling:
    """``(x - shift) * factor`` for each feature, after ``knots -> ranks`` if there are knots."""

    shift: np.ndarray
    factor: np.ndarray
    knots: np.ndarray | None = None  # (n_features, n_knots), ascending

    @classmethod
    def ranks(cls, sample: np.ndarray) -> "Scaling":
        picks = np.linspace(0, len(sample) - 1, min(len(sample), RANK_KNOTS)).round().astype(int)
        width = sample.shape[1]
        return cls(np.zeros(width), np.ones(width), np.sort(sample.T, axis=1)[:, picks])

    def apply(self, block: Any) -> Any:
        """Scale float64 rows. Sparse rows are not shifted, which keeps them sparse."""
        if sparse.issparse(block):
            return sparse.csr_array((block.data * self.factor[block.indices], block.indices, block.indptr), block.shape)
        if self.knots is not None:
            block = np.array(block, np.float64, order="C")
            _rank(block, read_only(np.ascontiguousarray(self.knots, np.float64)))
        return (block - self.shift) * self.factor


@kernel
def _rank(block: np.ndarray, all_knots: np.ndarray) -> None:
    """Replace values by ranks from 0 to 1, which run straight between knots. Tied knots share their middle rank."""
    count, ranks, places = all_knots.shape[1], np.empty(all_knots.shape[1]), np.empty(len(block), np.uint64)
    values = np.empty(len(block))
    for feature in range(block.shape[1]):
        knots, first = all_knots[feature], 0
        for stop in range(1, count + 1):
            if stop == count or knots[stop] != knots[first]:
                for tied in range(first, stop):
                    ranks[tied] = (first + stop) / 2 / count
                first = stop
        for row in range(len(block)):
            values[row], places[row] = max(block[row, feature], knots[0]), 0
        left = count
        while left > 1:  # all rows bisect together, so that none waits for its own last step
            half = left // 2
            for row in range(len(block)):
                places[row] += np.uint64(half * (knots[places[row] + np.uint64(half)] <= values[row]))
            left -= half
        for row in range(len(block)):
            low = int(np.int64(places[row]))
            high = min(low + 1, count - 1)
            slope = (ranks[high] - ranks[low]) / (knots[high] - knots[low]) if high > low else 0.0
            block[row, feature] = ranks[low] + slope * (values[row] - knots[low])
