"""Values of f on tensor grids, and how far a Chebyshev series is from them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from sknest.exact._domain import FLOAT64, Rounding, Target, sample_with_rounding

# Maps the coordinates along each axis to one output's values on that grid, and their rounding.
Sampler = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, Rounding]]


def grid_points(axes: Sequence[np.ndarray]) -> np.ndarray:
    """List the points of a tensor grid, with the last axis running fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def sample_grid(f: Target, axes: Sequence[np.ndarray]) -> tuple[np.ndarray, Rounding]:
    values, rounding = sample_with_rounding(f, grid_points(axes))
    return values.reshape([len(axis) for axis in axes]), rounding


def under_the_end(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Clip to the interval without its upper end, where f may already belong to the next piece."""
    return np.clip(x, low, np.nextafter(high, low))


def at_angles(turns: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return the points of an interval whose Chebyshev angles are ``pi * turns``."""
    return under_the_end(low + (high - low) * ((1 + np.cos(np.pi * turns)) / 2), low, high)


def rounding_at_nodes(values: np.ndarray, rounding: Rounding) -> Rounding:
    """See through float32 results that were cast to float64, as ``np.column_stack`` can do.

    At irrational nodes, no accurate f gives four different values that each need about 24 bits.
    At round ones it may, and is then given more allowance than it needs.
    """
    if (np.ldexp(np.frexp(values.flat[:64])[0], 24) % 1).any():  # Spares sorting millions.
        return rounding
    significands = np.frexp(np.unique(values))[0]
    fits, is_short = (not (np.ldexp(significands, bits) % 1).any() for bits in (24, 20))
    if len(significands) >= 4 and fits and not is_short:
        return max(rounding, Rounding.of(np.zeros(0, np.float32)))
    return rounding


def largest_miss(
    sampler: Sampler, box: np.ndarray, coefficients: np.ndarray, axes: Sequence[np.ndarray]
) -> float:
    """Return the largest difference between f and a dense series on a grid."""
    fitted = coefficients
    for x, (low, high), count in zip(axes, box.tolist(), coefficients.shape, strict=True):
        basis = chebvander(2 * ((x - low) / ((high - low) or 1.0)) - 1, count - 1)
        fitted = np.tensordot(fitted, basis, (0, 1))
    return float(np.abs(fitted - sampler(axes)[0]).max())


def resolution(box: np.ndarray, coefficients: np.ndarray) -> float:
    """A generous guess at the error that float64 alone puts in `largest_miss`."""
    sensitivity = np.ones(coefficients.shape)
    indices: Sequence[np.ndarray] = np.indices(coefficients.shape, sparse=True)
    for (low, high), k in zip(box.tolist(), indices, strict=True):
        sensitivity += k**2 * (1 + max(-low, high) / ((high - low) or np.inf))
    underflow = coefficients.size * FLOAT64.absolute
    return float(np.sum(np.abs(coefficients) * 2.0**-48 * sensitivity)) + underflow
