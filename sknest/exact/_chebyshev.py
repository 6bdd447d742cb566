"""Chebyshev series of several variables, evaluated in float64 at points or on a grid.

Points are given as positions in the unit cube, which is mapped to [-1, 1] along each axis. A term
is a product of Chebyshev polynomials, and is named by its degree along each axis.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebvander
from scipy.sparse import csr_array

from sknest._utils.progress import blocks

_BLOCK_VALUES = 2**20  # The most numbers in a temporary array.


def basis(positions: np.ndarray, degree: int) -> np.ndarray:
    """Return the polynomials of one variable up to `degree`, of shape (n_points, degree + 1)."""
    return chebvander(2 * positions - 1, degree)


def basis_products(positions: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the value of each term at each point, of shape (n_terms, n_points).

    `positions` has shape (n_points, n_axes), and `degrees` has shape (n_terms, n_axes).
    """
    products = np.ones((len(degrees), len(positions)))
    for x, axis_degrees in zip(positions.T, degrees.T, strict=True):
        terms = np.flatnonzero(axis_degrees)
        if len(terms):
            products[terms] *= basis(x, axis_degrees.max()).T[axis_degrees[terms]]
    return products


class ChebyshevSeries:
    """A sum of terms, held as a matrix so that one product sums over the last axes.

    That leaves far fewer terms to multiply out. Row i of the matrix holds the terms whose degrees
    along the leading axes are ``leading_degrees[i]``. Its columns run through all degrees along the
    other axes, as in an array of `trailing_shape`.
    """

    def __init__(
        self,
        leading_degrees: np.ndarray,
        trailing_shape: tuple[int, ...],
        matrix: np.ndarray | csr_array,
    ) -> None:
        self._leading_degrees = leading_degrees
        self._trailing_shape = trailing_shape
        self._matrix = matrix

    @classmethod
    def from_terms(cls, degrees: np.ndarray, coefficients: np.ndarray) -> Self:
        """Take degrees of shape (n_terms, n_axes), and a coefficient for each term."""
        leading_degrees, rows = np.unique(degrees[:, :-1], axis=0, return_inverse=True)
        n_columns = int(degrees[:, -1].max(initial=0)) + 1
        shape = len(leading_degrees), n_columns
        matrix = csr_array((coefficients, (rows.ravel(), degrees[:, -1])), shape=shape)
        return cls(leading_degrees, (n_columns,), matrix)

    @classmethod
    def from_dense(cls, coefficients: np.ndarray) -> Self:
        """Take an array of coefficients that is indexed by the terms' degrees."""
        n_leading = coefficients.ndim // 2  # A matrix that is about square takes the least work.
        leading_shape = coefficients.shape[:n_leading]
        n_rows = math.prod(leading_shape)
        leading_degrees = np.indices(leading_shape).reshape(n_leading, n_rows).T
        trailing_shape = coefficients.shape[n_leading:]
        return cls(leading_degrees, trailing_shape, coefficients.reshape(n_rows, -1))

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Return the value at each row of `positions`."""
        values = np.empty(len(positions))
        values_per_row = max(*self._matrix.shape, self._leading_degrees.max(initial=0))
        for rows in blocks(len(positions), _BLOCK_VALUES // values_per_row):
            leading, trailing = np.hsplit(positions[rows], [self._leading_degrees.shape[1]])
            trailing_terms = self._trailing_products(trailing)
            leading_terms = basis_products(leading, self._leading_degrees)
            values[rows] = ((self._matrix @ trailing_terms) * leading_terms).sum(axis=0)
        return values

    def _trailing_products(self, positions: np.ndarray) -> np.ndarray:
        """Return the term for each column of the matrix, of shape (n_columns, n_points)."""
        columns = zip(positions.T, self._trailing_shape, strict=True)
        products, *others = (basis(x, count - 1).T for x, count in columns)
        for polynomials in others:
            products = (products[:, None] * polynomials).reshape(-1, len(positions))
        return products


def sum_on_grid(coefficients: np.ndarray, axes: Sequence[np.ndarray]) -> np.ndarray:
    """Return a dense series' values on a tensor grid, given the positions along each axis.

    Summing one axis at a time takes far less work than visiting the grid's points.
    """
    values = coefficients
    for positions in axes:  # Each product moves its axis to the end, so they finish in order.
        values = np.tensordot(values, basis(positions, len(values) - 1), (0, 1))
    return values


def derivative_terms(
    degrees: np.ndarray, coefficients: np.ndarray, axis: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the degrees and the coefficients of a series' partial derivative in the unit cube."""
    other_degrees, rows = np.unique(np.delete(degrees, axis, 1), axis=0, return_inverse=True)
    along_axis = np.zeros((len(other_degrees), degrees[:, axis].max() + 1))
    np.add.at(along_axis, (rows.ravel(), degrees[:, axis]), coefficients)
    derivative = chebder(along_axis, scl=2, axis=1)
    rows, axis_degrees = np.nonzero(derivative)
    new_degrees = np.insert(other_degrees[rows], axis, axis_degrees, axis=1)
    return new_degrees, derivative[rows, axis_degrees]
