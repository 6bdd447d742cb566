"""Chebyshev series in float64: what a network computes, and the gradient of its polynomial."""

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebvander
from scipy.sparse import csr_array

from sknest._approximators.grid import MAX_CELLS_PER_AXIS, cell_index, unit_position
from sknest._utils.progress import blocks
from sknest.exact._numbers import to_float
from sknest.exact._smooth.interpolation import Piece


def basis_products(positions: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the tensor basis at points of the unit cube, of shape (n_terms, n_points)."""
    products = np.ones((len(degrees), len(positions)))
    for u, column in zip(positions.T, degrees.T, strict=True):
        if len(terms := np.flatnonzero(column)):
            products[terms] *= chebvander(2 * u - 1, column.max()).T[column[terms]]
    return products


class SeriesDecoder:
    """What the network for a `Piece` computes: a Chebyshev series at the truncated input."""

    def __init__(
        self, box: np.ndarray, degrees: np.ndarray, coefficients: np.ndarray, n_digits: int
    ) -> None:
        self.box, self.degrees, self.coefficients = box, degrees, coefficients
        self.n_digits = n_digits
        # The last axis is summed by a matrix product, which leaves far fewer terms to multiply out.
        self._heads, rows = np.unique(degrees[:, :-1], axis=0, return_inverse=True)
        shape = len(self._heads), degrees[:, -1].max(initial=0) + 1
        self._matrix = csr_array((coefficients, (rows.ravel(), degrees[:, -1])), shape=shape)

    @classmethod
    def of(cls, piece: Piece) -> "SeriesDecoder":
        box, terms = piece.series.box, piece.series.terms
        degrees = np.array(list(terms), dtype=np.int32).reshape(-1, len(box))
        return cls(box, degrees, np.array([to_float(c) for c in terms.values()]), piece.n_digits)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        columns = zip(X.T, self.box.tolist(), strict=True)
        return self._at(np.column_stack([self._truncate(x, *ends) for x, ends in columns]))

    def gradient(self, X: np.ndarray) -> np.ndarray:
        """Differentiate the series at the untruncated input, which is clipped to the box."""
        columns = zip(X.T, self.box.tolist(), strict=True)
        positions = np.column_stack([unit_position(x, *ends) for x, ends in columns])
        gradient = np.zeros(X.shape)
        for axis, (low, high) in enumerate(self.box.tolist()):
            if low < high and self.degrees[:, axis].any():
                slopes = self._derivative(axis)._at(positions) / (high - low)
                gradient[:, axis] = np.where((low <= X[:, axis]) & (X[:, axis] <= high), slopes, 0)
        return gradient

    def _derivative(self, axis: int) -> "SeriesDecoder":
        """The partial derivative, with the box scaled to the unit cube."""
        others, rows = np.unique(np.delete(self.degrees, axis, 1), axis=0, return_inverse=True)
        along = np.zeros((len(others), self.degrees[:, axis].max() + 1))
        np.add.at(along, (rows.ravel(), self.degrees[:, axis]), self.coefficients)
        along = chebder(along, scl=2, axis=1)
        rows, lowered = np.nonzero(along)
        degrees = np.insert(others[rows], axis, lowered, axis=1)
        return SeriesDecoder(self.box, degrees, along[rows, lowered], self.n_digits)

    def _at(self, positions: np.ndarray) -> np.ndarray:
        values, widest = np.empty(len(positions)), self.degrees.max(initial=0)
        for rows in blocks(len(positions), 2**20 // max(*self._matrix.shape, widest)):
            last = chebvander(2 * positions[rows, -1] - 1, self._matrix.shape[1] - 1)
            heads = basis_products(positions[rows, :-1], self._heads)
            values[rows] = ((self._matrix @ last.T) * heads).sum(axis=0)
        return values

    def _truncate(self, x: np.ndarray, low: float, high: float) -> np.ndarray:
        if (n_cells := 2**self.n_digits) <= MAX_CELLS_PER_AXIS:
            return cell_index(x, low, high, n_cells) / n_cells
        return unit_position(x, low, high)  # One more digit is no more than a few roundings.
