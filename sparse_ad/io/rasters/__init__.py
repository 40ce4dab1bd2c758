"""Images from arrays and files, read in windows on one grid, and maps to files."""

from sparse_ad.io.rasters.grids import ignoring, on_common_grid
from sparse_ad.io.rasters.opening import open_mask, open_raster
from sparse_ad.io.rasters.raster import Raster
from sparse_ad.io.rasters.writing import MAP_SUFFIXES, write_map

__all__ = ["MAP_SUFFIXES", "Raster", "ignoring", "on_common_grid", "open_mask", "open_raster", "write_map"]
