"""Distances among many points, within a fixed budget of work."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from sknest._utils.progress import blocks

Pairs = tuple[np.ndarray, np.ndarray]  # The distances between points, and the gaps in their values.

_MAX_PAIRS = 200_000_000  # In up to four dimensions; a few seconds.
_BLOCK = 2**16
_N_NEAREST = 16
_MAX_TREE_FEATURES = 8  # Above this, a k-d tree is no quicker than trying every pair.


def _pair_budget(X: np.ndarray) -> int:
    return _MAX_PAIRS * 4 // max(X.shape[1], 4)


def _spread_rows(n_rows: int, at_most: int) -> np.ndarray:
    return np.linspace(0, n_rows - 1, min(n_rows, at_most)).astype(np.int64)


def _length_unit(X: np.ndarray) -> float:
    """A power of two in which squared distances neither overflow nor vanish."""
    extent = float(np.ptp(X / 2, axis=0).max()) or float(np.abs(X).max())
    return 1.0 if 2.0**-100 < extent < 2.0**100 else math.ldexp(1, math.frexp(extent)[1] - 1)


def finder(X: np.ndarray, n_queries: int) -> tuple[Callable[[np.ndarray], Pairs], int]:
    """Choose the rows of X to compare each query with: all, if the budget allows it.

    Otherwise they are the nearest few or, in many dimensions, an evenly spaced subset. Returns a
    function from queries to their distances and those rows, and the best number of queries a call.
    """
    unit, affordable = _length_unit(X), max(_pair_budget(X) // n_queries, _N_NEAREST)
    if len(X) > affordable and X.shape[1] <= _MAX_TREE_FEATURES:
        tree = KDTree(X / unit)

        def nearest(queries: np.ndarray) -> Pairs:
            distances, rows = tree.query(queries / unit, _N_NEAREST)
            return distances * unit, rows

        return nearest, _BLOCK // _N_NEAREST
    rows = _spread_rows(len(X), affordable)
    chosen = X[rows] / unit
    per_call = min(max(_BLOCK // len(rows), 8), _BLOCK * 64 // X.shape[1])
    return lambda queries: (cdist(queries / unit, chosen) * unit, rows), per_call


def sample_pairs(X: np.ndarray, y: np.ndarray) -> Iterator[Pairs]:
    """Yield all pairs of samples, or past the budget those of `finder` and of a subset."""
    find, per_call = finder(X, len(X))
    for block in blocks(len(X), per_call):
        distances, rows = find(X[block])
        yield distances, np.abs(y[block, None] - y[rows])
    if len(X) ** 2 > _pair_budget(X) and len(X) > 1000:  # Near neighbours miss the long trends.
        rows = _spread_rows(len(X), min(1000, math.isqrt(_pair_budget(X))))
        yield from sample_pairs(X[rows], y[rows])
