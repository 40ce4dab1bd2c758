"""Per-feature scaling, learned from a view and kept with the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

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
            block = np.column_stack([_rank(*pair) for pair in zip(block.T, self.knots, strict=True)])
        return (block - self.shift) * self.factor


def _rank(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Ranks from 0 to 1; tied values share their middle rank."""
    distinct, counts = np.unique(knots, return_counts=True)
    return np.interp(values, distinct, (np.cumsum(counts) - counts / 2) / len(knots))
