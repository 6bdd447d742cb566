"""Values of f on tensor grids, and how far a Chebyshev series is from them."""

from collections.abc import Callable, Sequence

import numpy as np

from sknest.exact._chebyshev import sum_on_grid
from sknest.exact._domain import FLOAT32, FLOAT64, Rounding, Target, sample_with_rounding

# Maps the coordinates along each axis to one output's values on that grid, and their rounding.
Sampler = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, Rounding]]

_FLOAT32_BITS = 24


def grid_points(axes: Sequence[np.ndarray]) -> np.ndarray:
    """List the points of a tensor grid, with the last axis running fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def sample_grid(f: Target, axes: Sequence[np.ndarray]) -> tuple[np.ndarray, Rounding]:
    """Return the values of f in the shape of a tensor grid, and their rounding."""
    values, rounding = sample_with_rounding(f, grid_points(axes))
    return values.reshape([len(axis) for axis in axes]), rounding


def clip_to_half_open(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Clip to the interval without its upper end, where f may already belong to the next piece."""
    return np.clip(x, low, np.nextafter(high, low))


def at_angles(turns: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return the points of an interval whose Chebyshev angles are ``pi * turns``."""
    return clip_to_half_open(low + (high - low) * ((1 + np.cos(np.pi * turns)) / 2), low, high)


def rounding_at_nodes(values: np.ndarray, rounding: Rounding) -> Rounding:
    """Return `rounding`, or that of float32 if the values were cast from it to float64.

    ``np.column_stack`` can do such a cast. At irrational nodes, no accurate f gives four different
    values that each need about 24 bits. At round nodes it may, and is then given more allowance
    than it needs.
    """
    if not _fit_in_bits(values.flat[:64], _FLOAT32_BITS):  # Spares sorting millions of values.
        return rounding
    distinct = np.unique(values)
    if len(distinct) < 4 or _fit_in_bits(distinct, _FLOAT32_BITS - 4):
        return rounding
    return max(rounding, FLOAT32) if _fit_in_bits(distinct, _FLOAT32_BITS) else rounding


def _fit_in_bits(values: np.ndarray, n_bits: int) -> bool:
    """Tell whether every value has at most this many significant bits."""
    significands, _ = np.frexp(values)
    return not (np.ldexp(significands, n_bits) % 1).any()


def largest_difference(
    sampler: Sampler, box: np.ndarray, coefficients: np.ndarray, axes: Sequence[np.ndarray]
) -> float:
    """Return the largest difference between f and a dense series on a grid."""
    positions = [
        (x - low) / ((high - low) or 1.0) for x, (low, high) in zip(axes, box.tolist(), strict=True)
    ]
    fitted = sum_on_grid(coefficients, positions)
    values, _ = sampler(axes)
    return float(np.abs(fitted - values).max())


def resolution(box: np.ndarray, coefficients: np.ndarray) -> float:
    """Return a generous guess at the error that float64 alone puts in `largest_difference`."""
    sensitivity = np.ones(coefficients.shape)
    degrees: Sequence[np.ndarray] = np.indices(coefficients.shape, sparse=True)
    for (low, high), degree in zip(box.tolist(), degrees, strict=True):
        # A polynomial's slope is up to its degree squared, and it magnifies the input's rounding.
        sensitivity += degree**2 * (1 + max(-low, high) / ((high - low) or np.inf))
    underflow = coefficients.size * FLOAT64.absolute
    return float(np.sum(np.abs(coefficients) * 2.0**-48 * sensitivity)) + underflow
