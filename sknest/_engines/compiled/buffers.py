"""Arrays whose size and position suit the processor's cache."""

import numpy as np
from numpy.typing import DTypeLike

from sknest._kernels.simd import TILE, padded

_CACHE_LINE = 64  # Bytes.


def capacity(n_samples: int) -> int:
    """Return the columns of a buffer for so many samples, which are an odd number of tiles.

    Rows a power of two apart would compete for the same few lines of the cache.
    """
    return padded(n_samples) | TILE


def aligned_zeros(shape: tuple[int, int], dtype: DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = shape[0] * shape[1]
    memory = np.zeros(size + _CACHE_LINE, dtype=dtype)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)
