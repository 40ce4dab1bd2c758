"""What every neighbour search takes and returns."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from sparse_ad.runtime import Runtime


class Graph(NamedTuple):
    """Each row's neighbours, nearest first, without itself. Short rows end in -1 and infinity."""

    indices: np.ndarray  # (n, k) int32
    distances: np.ndarray  # (n, k) float32
    locality: np.ndarray | None = None  # an order of the rows that keeps neighbours in cache

    @classmethod
    def empty(cls, n: int, k: int, runtime: Runtime) -> "Graph":
        return cls(runtime.empty((n, k), np.int32), runtime.empty((n, k), np.float32))


class Barrier(NamedTuple):
    """Pairs that are never neighbours: those of one group, or within ``window`` positions."""

    positions: np.ndarray  # (n,) int32
    groups: np.ndarray  # (n,) int32
    window: int

    @classmethod
    def among(cls, rows: np.ndarray, groups: np.ndarray | None = None, window: int = 0) -> "Barrier":
        """With neither groups nor a window, only a row and itself are barred."""
        positions = np.ascontiguousarray(rows, dtype=np.int32)
        return cls(positions, positions if groups is None else groups[rows].astype(np.int32), int(window))

    def take(self, rows: np.ndarray) -> "Barrier":
        positions = self.positions[rows]
        return Barrier(positions, positions if self.groups is self.positions else self.groups[rows], self.window)

    def bars(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether each pair of rows is barred; the two arrays are broadcast."""
        is_near = np.abs(self.positions[first] - self.positions[second]) <= self.window
        return is_near | (self.groups[first] == self.groups[second])

    def units(self, n_windows: int, fewest: int) -> np.ndarray:
        """For each row, the unit that it is held out with: rows of one group, or close in time, are near copies.

        A run of rows is ``n_windows`` long, or shorter so as to give ``fewest`` units. Groups are no units if one
        holds a quarter of the rows.
        """
        if self.groups is not self.positions:
            groups, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)[1:]
            if sizes.max() < len(groups) / 4:
                return groups
        if not self.window:
            return np.cumsum(np.bincount(self.positions))[self.positions] - 1
        return self.positions // np.clip(n_windows * self.window, 1, max(1, np.ptp(self.positions) // fewest))

    @property
    def bars_only_self(self) -> bool:
        return self.window == 0 and self.groups is self.positions


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles anew for read-only arrays, so any that might come from a file is always passed as one."""
    array = np.asarray(array).view()
    array.flags.writeable = False
    return array


def kernel_bars(barrier: Barrier | None, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, int]:
    """A barrier as kernels take it, in the order of ``rows`` if given. A window of -1 spares them the look-ups."""
    if barrier is None or barrier.bars_only_self:
        return read_only(np.empty(0, np.int32)), read_only(np.empty(0, np.int32)), -1
    barrier = barrier if rows is None else barrier.take(rows)
    return read_only(barrier.positions), read_only(barrier.groups), barrier.window


class Index(Protocol):
    """A search among fixed reference rows."""

    def graph(self, k: int, barrier: Barrier) -> Graph:
        """The reference rows' neighbours among themselves."""

    def query(self, points: Any, k: int) -> Graph:
        """New rows' neighbours. A row's result does not depend on the other rows."""
