"""From a neighbour graph to a random walk."""

from sparse_ad.kernel.affinities import Kernel
from sparse_ad.kernel.walk import Walk

__all__ = ["Kernel", "Walk"]
