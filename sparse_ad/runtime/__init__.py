"""How work is run: threads, memory, checkpoints, Dask, compiling and safe writes."""

from sparse_ad.runtime.blas import serial_blas
from sparse_ad.runtime.runtime import Budget, Runtime

__all__ = ["Budget", "Runtime", "serial_blas"]
