"""A seeded Gaussian random projection of frames (Lederman and Talmon, section 6.4).

A dense matrix for full-HD colour would take 1.6 GB. So a frame's values get random signs and are
summed into a few thousand buckets, and the buckets go through a dense Gaussian matrix. Every entry
of the implied matrix is still Gaussian and any two are uncorrelated, so distances are kept on average.

Saved models hold only the seed: the numbers drawn here must never change.
"""

from collections.abc import Iterable

import numpy as np

BATCH = 64
BUCKETS = 4099  # a prime, so that a column of pixels does not fall into a few buckets
ROWS_PER_SUM = 256  # this many bytes cannot overflow 16 bits


class Matrix:
    """The projection of frames of one size."""

    def __init__(self, n_values: int, n_components: int, seed: int, compiled: bool) -> None:
        random = np.random.RandomState(seed)  # unlike Generator, frozen across NumPy's releases
        self.width = min(n_values, BUCKETS)
        # On this grid, sums of whole pixel values are exact in float64, whatever order BLAS adds them in.
        self.gaussian = np.round(random.standard_normal((self.width, n_components)) * 1024) / 1024
        bits = np.unpackbits(np.frombuffer(random.bytes((n_values + 7) // 8), np.uint8), count=n_values)
        self.flips = bits * np.uint8(255)
        self.packed_flips = None
        if compiled:
            self.packed_flips = np.packbits(np.pad(bits, (0, -n_values % self.width)).reshape(-1, self.width), axis=0)
        self.bias = self._fold(np.zeros(n_values, np.uint8))

    def _fold(self, frame: np.ndarray) -> np.ndarray:
        """Sum value i, with its sign, into bucket i mod width, a cache-sized piece at a time.

        For a byte, x ^ 255 is 255 - x: a change of sign that stays in bytes, plus a bias that is removed later.
        """
        values, is_bytes = frame.ravel(), frame.dtype == np.uint8
        buckets = np.zeros(self.width)
        for start in range(0, len(values), step := ROWS_PER_SUM * self.width):
            piece, flips = values[start : start + step], self.flips[start : start + step]
            piece = piece ^ flips if is_bytes else piece * (flips.view(np.int8) | 1).astype("f4")
            rest = len(piece) % self.width
            rows = piece[: len(piece) - rest].reshape(-1, self.width)
            buckets += np.add.reduce(rows, axis=0, dtype=np.uint16 if is_bytes else np.float64)
            buckets[:rest] += piece[rows.size :]
        return buckets

    def project(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """Up to ``BATCH`` frames. Each is folded as it is decoded, while it is still in the cache, and none is kept."""
        buckets, count = np.empty((BATCH, self.width)), 0
        for count, frame in enumerate(frames, 1):
            if frame.dtype != np.uint8:
                buckets[count - 1] = self._fold(frame)
            elif self.packed_flips is None:
                buckets[count - 1] = self._fold(frame) - self.bias
            else:
                from sparse_ad.io.frames._fold import fold_bytes

                (values := frame.ravel()).flags.writeable = False  # one compiled signature serves every decoder
                fold_bytes(values, self.packed_flips, self.bias, buckets[count - 1])
        return (buckets[:count] @ self.gaussian / np.sqrt(self.gaussian.shape[1])).astype("f4")
