"""The compiled form of the projection's first step, for frames of bytes."""

import numpy as np

from sparse_ad.runtime.compiling import kernel


@kernel
def fold_bytes(values: np.ndarray, flips: np.ndarray, bias: np.ndarray, buckets: np.ndarray) -> None:
    """Sum the rows of ``len(buckets)`` values, each as 255 minus the value where it is flipped, less ``bias``.

    Reading memory is the cost, so a row of ``flips`` serves eight rows of values, one bit each.
    """
    width = len(buckets)
    n_rows, sums = -(-len(values) // width), np.zeros(width, np.uint16)
    for bucket in range(width):
        buckets[bucket] = -bias[bucket]
    for number in range(n_rows):
        row, bits, bit = values[number * width : (number + 1) * width], flips[number // 8], np.uint8(128 >> number % 8)
        for bucket in range(len(row)):
            sums[bucket] += row[bucket] ^ np.uint8(255 * (np.uint8(bits[bucket] & bit) != 0))
        if number % 256 == 255 or number == n_rows - 1:  # before 16 bits overflow
            for bucket in range(width):
                buckets[bucket] += sums[bucket]
                sums[bucket] = 0
