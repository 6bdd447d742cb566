"""The neighbours of many points, within a fixed budget of work."""

import math

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_MAX_PAIRS = 200_000_000  # In up to four dimensions, this takes a few seconds.
_PAIRS_PER_CALL = 2**16
_N_NEAREST = 16
_MAX_TREE_FEATURES = 8  # Above this, a k-d tree is no quicker than trying every pair.


def pair_budget(X: np.ndarray) -> int:
    """Return how many distances between points like these may be computed."""
    return _MAX_PAIRS * 4 // max(X.shape[1], 4)


def evenly_spaced_rows(n_rows: int, at_most: int) -> np.ndarray:
    return np.linspace(0, n_rows - 1, min(n_rows, at_most)).astype(np.int64)


class NeighbourSearch:
    """Chooses the rows of X to compare each of `n_queries` points with.

    They are all the rows, if the budget allows it. Otherwise they are the nearest few or, in many
    dimensions, an evenly spaced subset.
    """

    def __init__(self, X: np.ndarray, n_queries: int) -> None:
        self._unit = _length_unit(X)
        self._tree = None
        rows_per_query = max(pair_budget(X) // n_queries, _N_NEAREST)
        if len(X) > rows_per_query and X.shape[1] <= _MAX_TREE_FEATURES:
            self._tree = KDTree(X / self._unit)
            self.queries_per_call = _PAIRS_PER_CALL // _N_NEAREST
        else:
            self._rows = evenly_spaced_rows(len(X), rows_per_query)
            self._points = X[self._rows] / self._unit
            by_pairs = max(_PAIRS_PER_CALL // len(self._rows), 8)
            self.queries_per_call = min(by_pairs, _PAIRS_PER_CALL * 64 // X.shape[1])

    def __call__(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return distances of shape (n_queries, n_neighbours), and rows that broadcast to it."""
        if self._tree is None:
            return cdist(queries / self._unit, self._points) * self._unit, self._rows
        distances, rows = self._tree.query(queries / self._unit, _N_NEAREST)
        return distances * self._unit, rows


def _length_unit(X: np.ndarray) -> float:
    """Return a power of two in which squared distances neither overflow nor vanish."""
    extent = float(np.ptp(X / 2, axis=0).max()) or float(np.abs(X).max())
    if 2.0**-100 < extent < 2.0**100:
        return 1.0
    _, exponent = math.frexp(extent)
    return math.ldexp(1, exponent - 1)
