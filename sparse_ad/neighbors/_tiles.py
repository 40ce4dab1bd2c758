"""Distances to a tile: sixteen points or centres, stored as (n_features, 16).

One pass over a tile gives its squared distances from four points. They are sums of squared differences:
exactly zero for copies, and free of the cancellation in ``|a|² + |b|² - 2ab``.
"""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.runtime.compiling import helper
from sparse_ad.runtime.simd import (
    least_lane,
    less_bits,
    load_wide,
    lowest_bit,
    multiply_add,
    prefetch,
    splat_like,
    splat_wide,
    store,
    subtract,
)

TILE = 16  # also the most children of a node


@helper
def _add_square(value: float, lanes: Array, total: Array) -> Array:
    difference = subtract(lanes, splat_like(value, lanes))
    return multiply_add(difference, difference, total)


@helper
def four_of(rows: Array, first: int, stop: int) -> tuple:
    """``rows[first:first + 4]``; past ``stop`` the last one repeats."""
    return rows[first], rows[min(first + 1, stop - 1)], rows[min(first + 2, stop - 1)], rows[min(first + 3, stop - 1)]


@helper
def four_distances(points: Array, four: tuple, tiles: Array, tile: int) -> tuple:
    """From each of four points to those of a tile."""
    a, b, c, d = np.uint64(four[0]), np.uint64(four[1]), np.uint64(four[2]), np.uint64(four[3])
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat_wide(0, tiles)
    width, one = np.uint64(points.shape[1]), np.uint64(1)
    at, feature = tile * points.shape[1] * TILE, np.uint64(0)
    while feature < width:  # two sums for each query hide the latency of one
        lanes = load_wide(tiles, at)
        a0, b0 = _add_square(points[a, feature], lanes, a0), _add_square(points[b, feature], lanes, b0)
        c0, d0 = _add_square(points[c, feature], lanes, c0), _add_square(points[d, feature], lanes, d0)
        feature += one
        if feature == width:
            break
        lanes = load_wide(tiles, at + TILE)
        a1, b1 = _add_square(points[a, feature], lanes, a1), _add_square(points[b, feature], lanes, b1)
        c1, d1 = _add_square(points[c, feature], lanes, c1), _add_square(points[d, feature], lanes, d1)
        at, feature = at + 2 * TILE, feature + one
    ones = splat_wide(1, tiles)
    return (
        multiply_add(a0, ones, a1),
        multiply_add(b0, ones, b1),
        multiply_add(c0, ones, c1),
        multiply_add(d0, ones, d1),
    )


@helper
def tile_distances(points: Array, rows: Array, first: int, stop: int, tiles: Array, tile: int, out: Array) -> None:
    """The same, into four rows of ``out``."""
    for slot, distances in enumerate(four_distances(points, four_of(rows, first, stop), tiles, tile)):
        store(out, slot * TILE, distances)


@helper
def nearest_lane(distances: Array, row: int) -> int:
    lanes = load_wide(distances, row * TILE)
    return lowest_bit(~less_bits(splat_wide(least_lane(lanes), distances), lanes))


@helper
def prefetch_row(points: Array, row: int) -> None:
    for feature in range(0, min(points.shape[1], 128), 16):
        prefetch(points, row * points.shape[1] + feature)
