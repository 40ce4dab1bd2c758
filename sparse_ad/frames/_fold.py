"""The compiled form of the projection's first step, for frames of bytes."""

import numpy as np

from sparse_ad._jit import kernel


@kernel
def fold_bytes(values: np.ndarray, flips: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of ``len(sums)`` values into ``sums``, as 255 minus the value where it is flipped.

    Reading memory is the cost, so a row of ``flips`` serves eight rows of values, one bit each.
    """
    width = len(sums)
    for number in range(-(-len(values) // width)):
        row, bits, bit = values[number * width : (number + 1) * width], flips[number // 8], np.uint8(128 >> number % 8)
        for bucket in range(len(row)):
            sums[bucket] += row[bucket] ^ np.uint8(255 * (np.uint8(bits[bucket] & bit) != 0))
