"""Chebyshev series in float64: fitting one to a function, and evaluating a network's."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.fft import dctn
from scipy.sparse import csr_array

from sknest._approximation.grid import MAX_CELLS_PER_AXIS, cell_index, unit_position
from sknest._approximation.progress import blocks
from sknest.exact._domain import Target
from sknest.exact._numbers import rational, to_float
from sknest.exact._smooth.interpolation import Interpolant, Piece, fits_limits, sample_grid

_N_IRREGULAR_CHECKS = {1: 4096, 2: 128, 3: 16}  # Along each axis, by the number of axes.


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
        positions = np.column_stack([self._truncate(x, *ends) for x, ends in columns])
        values = np.empty(len(X))
        for rows in blocks(len(X), 2**20 // max(*self._matrix.shape, self.degrees.max(initial=0))):
            last = chebvander(2 * positions[rows, -1] - 1, self._matrix.shape[1] - 1)
            heads = basis_products(positions[rows, :-1], self._heads)
            values[rows] = ((self._matrix @ last.T) * heads).sum(axis=0)
        return values

    def _truncate(self, x: np.ndarray, low: float, high: float) -> np.ndarray:
        if (n_cells := 2**self.n_digits) <= MAX_CELLS_PER_AXIS:
            return cell_index(x, low, high, n_cells) / n_cells
        return unit_position(x, low, high)  # One more digit is no more than a few roundings.


def measured_error(f: Target, box: np.ndarray, coefficients: np.ndarray) -> float:
    """Return the largest error of an interpolant at points where it was not fitted.

    They are the midpoints in angle between its nodes, where the error of a smooth target peaks,
    and some irregular points, which no frequency can hide from.
    """
    irregular = np.arange(1, _N_IRREGULAR_CHECKS[len(box)] + 1) * (np.sqrt(5) - 1) / 2 % 1
    axes, fitted = [], coefficients
    for (low, high), count in zip(box.tolist(), coefficients.shape, strict=True):
        between = (1 + np.cos(np.pi * np.arange(count + 1) / count)) / 2
        # At the very end of a piece, f may already belong to the next one.
        inside = sorted([np.nextafter(low, high), np.nextafter(high, low)])
        axes.append(np.unique(np.clip(low + (high - low) * np.append(between, irregular), *inside)))
        basis = chebvander(2 * unit_position(axes[-1], low, high) - 1, count - 1)
        fitted = np.tensordot(fitted, basis, (0, 1))
    return float(np.abs(fitted - sample_grid(f, axes)).max())


def resolution(box: np.ndarray, coefficients: np.ndarray) -> float:
    """A generous guess at the error that float64 alone puts in `measured_error`."""
    sensitivity = np.ones(coefficients.shape)
    for (low, high), k in zip(box.tolist(), np.indices(coefficients.shape), strict=True):
        sensitivity += k**2 * (1 + max(-low, high) / ((high - low) or np.inf))
    return float(np.sum(np.abs(coefficients) * 2.0**-48 * sensitivity))


def estimated_interpolant(f: Target, box: np.ndarray, counts: Sequence[int]) -> Interpolant:
    """Interpolate at Chebyshev nodes, and estimate the error as twice the largest one seen."""
    axes = [
        low + (high - low) * ((1 + np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2)
        for (low, high), count in zip(box.tolist(), counts, strict=True)
    ]
    values = sample_grid(f, axes)
    coefficients = dctn(values / values.size)
    for axis in range(values.ndim):
        np.moveaxis(coefficients, axis, 0)[:1] /= 2
    rounding = np.abs(values).max() * 2.0**-53
    coefficients[np.abs(coefficients) < rounding] = 0
    error = 2 * measured_error(f, box, coefficients) + 4 * rounding
    return Interpolant(box, coefficients, rational(error))


def adaptive_interpolant(f: Target, box: np.ndarray, tol: float) -> Interpolant:
    """Double the nodes along the least resolved axes until the error seems within ``tol / 2``."""
    counts: list[int] | None = [16 if low < high else 1 for low, high in box.tolist()]
    attempts: list[Interpolant] = []
    while counts is not None:
        latest = estimated_interpolant(f, box, counts)
        if 2 * latest.error <= rational(tol):
            return latest
        stalled = bool(attempts) and 2 * latest.error > attempts[-1].error
        attempts.append(latest)
        if stalled and to_float(latest.error) <= resolution(box, latest.coefficients):
            break
        counts = _refined(latest)
    # Slow convergence is not worth its price, which is a huge network.
    best = min(attempt.error for attempt in attempts)
    enough = rational(tol) * 3 / 4
    return next(a for a in attempts if a.error <= (enough if best <= enough else 4 * best))


def _refined(interpolant: Interpolant) -> list[int] | None:
    sizes, counts = np.abs(interpolant.coefficients), list(interpolant.coefficients.shape)
    axes = [axis for axis, count in enumerate(counts) if count > 1]
    tails = {a: np.moveaxis(sizes, a, 0)[-counts[a] // 4 :].sum() for a in axes}
    worst = max(tails.values(), default=0)
    # If no tail accounts for the error, the nodes have missed something, along any axis.
    unexplained = 100 * worst < to_float(interpolant.error)
    for axis in sorted(axes, key=tails.__getitem__, reverse=True):
        doubled = [*counts[:axis], 2 * counts[axis], *counts[axis + 1 :]]
        if (unexplained or 10 * tails[axis] >= worst) and fits_limits(doubled):
            counts = doubled
    return None if tuple(counts) == sizes.shape else counts
