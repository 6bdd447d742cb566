"""Chebyshev series of several variables, evaluated in float64.

Points are given as positions in the unit cube, which is mapped to [-1, 1] along each axis. A term
is a product of Chebyshev polynomials, and is named by its degree along each axis.
"""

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
        if len(terms) == 0:
            continue
        polynomials = basis(x, axis_degrees.max()).T
        if 2 * len(terms) > len(degrees):  # Multiplying a few rows by 1 is quicker than indexing.
            products *= polynomials[axis_degrees]
        else:
            products[terms] *= polynomials[axis_degrees[terms]]
    return products


class ChebyshevSeries:
    """A sum of terms, held as a matrix so that one product sums along the last axis.

    That leaves far fewer terms to multiply out. ``matrix[i, k]`` is the coefficient of the term
    whose degree is k along the last axis, and ``leading_degrees[i]`` along the others.
    """

    def __init__(self, leading_degrees: np.ndarray, matrix: np.ndarray | csr_array) -> None:
        self._leading_degrees = leading_degrees
        self._matrix = matrix

    @classmethod
    def from_terms(cls, degrees: np.ndarray, coefficients: np.ndarray) -> Self:
        """Take degrees of shape (n_terms, n_axes), and a coefficient for each term."""
        leading_degrees, rows = np.unique(degrees[:, :-1], axis=0, return_inverse=True)
        shape = len(leading_degrees), degrees[:, -1].max(initial=0) + 1
        matrix = csr_array((coefficients, (rows.ravel(), degrees[:, -1])), shape=shape)
        return cls(leading_degrees, matrix)

    @classmethod
    def from_dense(cls, coefficients: np.ndarray) -> Self:
        """Take an array of coefficients that is indexed by the terms' degrees."""
        matrix = coefficients.reshape(-1, coefficients.shape[-1])
        leading_degrees = np.indices(coefficients.shape[:-1]).reshape(-1, len(matrix)).T
        return cls(leading_degrees, matrix)

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        """Return the value at each row of `positions`."""
        values = np.empty(len(positions))
        values_per_row = max(*self._matrix.shape, self._leading_degrees.max(initial=0))
        for rows in blocks(len(positions), _BLOCK_VALUES // values_per_row):
            sums = self._sum_last_axis(positions[rows, -1])
            sums *= basis_products(positions[rows, :-1], self._leading_degrees)
            values[rows] = sums.sum(axis=0)
        return values

    def on_grid(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the values on a tensor grid, given the positions along each axis.

        Summing one axis at a time takes far less work than visiting the grid's points.
        """
        highest = self._leading_degrees.max(axis=0, initial=0)
        values = np.zeros((*(highest + 1), len(axes[-1])))
        values[tuple(self._leading_degrees.T)] = self._sum_last_axis(axes[-1])
        for positions, degree in zip(axes[:-1], highest, strict=True):
            # Each product moves the summed axis to the end, so the leading ones finish in order.
            values = np.tensordot(values, basis(positions, degree), (0, 1))
        return np.moveaxis(values, 0, -1)

    def _sum_last_axis(self, positions: np.ndarray) -> np.ndarray:
        """Return an array with a row for each row of the matrix, and a column for each point."""
        return self._matrix @ basis(positions, self._matrix.shape[1] - 1).T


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
