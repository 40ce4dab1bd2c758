"""Turns and mirrors a stored picture as its tag tells a viewer to."""

import numpy as np

ORIENTATION_TAG = 274  # in EXIF and TIFF alike

# For each orientation: whether rows and columns change places, and then the direction of each.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def _turned(image: np.ndarray, is_swapped: bool, down: int, across: int) -> np.ndarray:
    # As one item each, pixels are copied three times as fast as channel by channel.
    pixels = np.ascontiguousarray(image).reshape(*image.shape[:2], -1).view(f"V{image[0, 0].nbytes}")
    turned = np.ascontiguousarray((pixels.swapaxes(0, 1) if is_swapped else pixels)[::down, ::across])
    return turned.view(image.dtype).reshape(*turned.shape[:2], *image.shape[2:])


def by_orientation(image: np.ndarray, orientation: int | None) -> np.ndarray:
    """The image under an EXIF or TIFF orientation."""
    return _turned(image, *_TURNS[orientation]) if orientation in _TURNS else image


def by_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The image under a video's 3 × 3 display matrix, to the nearest quarter turn."""
    (a, b), (c, d) = matrix.reshape(3, 3)[:2, :2].tolist()  # pixel (x, y) is shown at (ax + cy, bx + dy)
    is_swapped = abs(b) > abs(a)
    down, across = (b, c) if is_swapped else (d, a)
    return _turned(image, is_swapped, -1 if down < 0 else 1, -1 if across < 0 else 1)
