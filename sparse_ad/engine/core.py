"""The core of a fit: the samples that shape it, and the graphs among them."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from sparse_ad.kernel import Kernel
from sparse_ad.operators import Operator


@dataclass
class Core:
    """Walks among ``rows`` of the input, which are in the order that suits the products."""

    rows: Array
    kernels: list[Kernel]
    operator: Operator

    def keep(self, positions: Array) -> None:
        walks, runtime = self.operator.walks, self.operator.runtime
        for view in range(len(walks)):  # in place, so that only one walk is held twice
            walks[view] = walks[view].take(positions, runtime)
        self.rows, self.operator = self.rows[positions], self.operator.over(walks)
        self.kernels = [kernel.take(positions) for kernel in self.kernels]

    def drop(self, positions: Array) -> None:
        """Leave out these samples, and any that have no neighbour without them."""
        self.keep(np.delete(np.arange(len(self.rows)), positions))
        self.drop_isolated()

    def drop_isolated(self) -> None:
        """Leave out the samples that have no neighbour in some view."""
        while not (linked := np.all([walk.degree > 0 for walk in self.operator.walks], axis=0)).all():
            self.keep(np.flatnonzero(linked))
