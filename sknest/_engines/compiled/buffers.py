"""Sizes of arrays that suit the processor's cache."""

from sknest._kernels.simd import TILE, padded


def capacity(n_samples: int) -> int:
    """Return the columns of a buffer for so many samples, which are an odd number of tiles.

    Rows a power of two apart would compete for the same few lines of the cache.
    """
    return padded(n_samples) | TILE
