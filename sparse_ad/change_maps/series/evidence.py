"""The evidence that a pixel's dates before and after some date show two different covers.

``tables[date, cell, cover]`` says how much likelier that cell is under that cover than among all pixels. Reading a
pixel's dates forwards gives the chance of each cover so far, and reading them backwards the chance from then on.
"""

import numpy as np
from numpy import ndarray as Array

from sparse_ad.change_maps.series.cells import UNSEEN
from sparse_ad.runtime.compiling import kernel
from sparse_ad.runtime.simd import LANES, load, multiply_add, splat, store

RESTART = 1e-25  # the chance of a new cover at any date; it keeps every chance within float32
CHUNK = 128


@kernel
def _read_dates(cells: Array, tables: Array, shares: Array, backwards: bool, work: tuple, out: Array) -> None:
    """``out`` gets the likelihood of each date, given those that were read before it."""
    chances, totals, lanes, restarts = work
    (n_dates, n), (_, n_cells, width), zero = cells.shape, tables.shape, splat(0, shares)
    for start in range(0, n, CHUNK):
        count = min(CHUNK, n - start)
        for pixel in range(count):
            totals[pixel] = 1
            for cover in range(0, width, LANES):
                store(chances, pixel * width + cover, load(shares, cover))
        for step in range(n_dates):
            date = n_dates - 1 - step if backwards else step
            for pixel in range(count):
                cell = np.int64(cells[date, start + pixel])
                if cell == UNSEEN:
                    out[date, start + pixel] = 1
                    continue
                row, scale, total = (date * n_cells + cell) * width, splat(np.float32(1) / totals[pixel], shares), zero
                for cover in range(0, width, LANES):
                    chance = multiply_add(load(chances, pixel * width + cover), scale, load(restarts, cover))
                    ratio = load(tables, row + cover)
                    store(chances, pixel * width + cover, multiply_add(chance, ratio, zero))
                    total = multiply_add(chance, ratio, total)
                store(lanes, 0, total)
                halves = (lanes[0] + lanes[4]) + (lanes[2] + lanes[6]), (lanes[1] + lanes[5]) + (lanes[3] + lanes[7])
                totals[pixel] = out[date, start + pixel] = halves[0] + halves[1]


def evidence(cells: Array, tables: Array, shares: Array) -> Array:
    """The log Bayes factor for a new cover from each date on: (n_dates, n_pixels), as ``cells``. Date 0 has 0."""
    buffers = (np.empty(size, np.float32) for size in (CHUNK * len(shares), CHUNK, LANES))
    work, (forwards, backwards) = (*buffers, shares * np.float32(RESTART)), np.empty((2, *cells.shape), np.float32)
    _read_dates(cells, tables, shares, False, work, forwards)
    _read_dates(cells, tables, shares, True, work, backwards)
    gains = np.subtract(np.log(backwards, out=backwards), np.log(forwards, out=forwards), out=backwards)
    for date in range(len(gains) - 2, 0, -1):
        gains[date] += gains[date + 1]
    gains[0] = 0
    return gains
