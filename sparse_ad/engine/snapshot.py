"""The result for one snapshot of changing data: eigenpairs of ``A = D^-1/2 W D^-1/2`` on every sample."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array
from scipy import sparse

from sparse_ad.kernel import Walk

NEGLIGIBLE = 1e-3  # λ^t of the eigenpairs that are left out
# The solver finds the top of the spectrum. But for tied pairs, a neighbour graph's bottom is about this far below 0.
NEGATIVE_REACH = 0.5


@dataclass
class Snapshot:
    values: Array  # the trivial eigenvalue first
    vectors: Array  # (n, len(values))
    tail: float  # the largest eigenvalue that is not held
    rows: Array  # the samples that shaped the fit
    walk: Walk | None = None  # among ``rows``; kept where the eigenpairs may not carry A^t
    to_all_rows: sparse.csr_array | None = None  # E, (n, len(rows)): on all samples, A^t is E A^t E'
    seen: Array | None = None  # a mask, if some samples are missing; their rows of ``vectors`` are zero

    @classmethod
    def blank(cls, n: int) -> "Snapshot":
        """One in which every sample is missing."""
        return cls(np.ones(1), np.zeros((n, 1), np.float32), 0.0, np.empty(0, np.int32))

    @property
    def n_seen(self) -> int:
        return len(self.vectors) if self.seen is None else int(np.count_nonzero(self.seen))

    def is_resolved(self, t: float) -> bool:
        """Whether the eigenpairs that are held carry ``A^t``."""
        return len(self.values) >= len(self.rows) or max(self.tail, NEGATIVE_REACH) ** t <= NEGLIGIBLE

    @property
    def auto_time(self) -> int:
        return int(np.ceil(np.log(NEGLIGIBLE) / np.log(max(self.tail, NEGLIGIBLE))))
