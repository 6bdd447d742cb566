"""Find equal rows, by hashing them.

A row is compared through its fingerprints: one float64 for each cell, which is a number's value or
a level's code. Floats that differ only by rounding are equal, and so are all NaNs.

An array of ids numbers the distinct things from 0, so that equal things have the same id.
"""

import numpy as np
from scipy import sparse

_DROPPED_BITS = np.uint64(12)  # Of a float64's 52, so that values which differ by rounding match.
_HALF_OF_DROPPED = np.uint64(2**11)


def row_hashes(X: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return one uint64 for each row of a float64 matrix. A sparse one must store no zeros."""
    if isinstance(X, np.ndarray):
        return _cell_hashes(X, np.arange(X.shape[1])).sum(axis=1)
    running_totals = np.zeros(X.nnz + 1, dtype=np.uint64)
    np.cumsum(entry_hashes(X), out=running_totals[1:])
    return np.diff(running_totals[X.indptr])


def entry_hashes(X: sparse.csr_array) -> np.ndarray:
    """Return one uint64 for each stored entry, which depends on its value and its column."""
    return _cell_hashes(X.data, X.indices)


def rounded_bits(values: np.ndarray) -> np.ndarray:
    """Return an integer for each float, the same for floats that count as equal."""
    canonical = np.where(np.isnan(values), np.nan, values + 0.0)  # Adding 0.0 turns -0.0 into 0.0.
    return (canonical.view(np.uint64) + _HALF_OF_DROPPED) >> _DROPPED_BITS


def value_ids(values: np.ndarray) -> np.ndarray:
    """Return an id for each entry of a vector. The ids follow the order of the values."""
    return np.unique(values, return_inverse=True)[1]


def row_ids(X: np.ndarray) -> np.ndarray:
    """Return an id for each row of a float64 matrix."""
    return value_ids(row_hashes(X))


def _cell_hashes(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return _mix_bits(rounded_bits(values) ^ _mix_bits(columns.astype(np.uint64)))


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Spread every bit over the whole word, as the SplitMix64 generator does."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
