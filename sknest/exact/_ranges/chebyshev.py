"""Exact arithmetic on Chebyshev series, as object arrays of rationals with an axis per variable."""

from collections.abc import Sequence

import numpy as np

from sknest._utils.intervals import Interval
from sknest.exact._numbers import Rational, power_of_two
from sknest.exact._ranges.boxes import Box


def on_box(coefficients: np.ndarray, box: Box, is_chebyshev: bool) -> np.ndarray:
    """Restate a series of powers, or of Chebyshev polynomials, in the Chebyshev basis of a box."""
    for side in box:
        # Clenshaw's rule for Chebyshev polynomials, and Horner's for powers.
        total = previous = np.zeros_like(coefficients)
        for k in reversed(range(len(coefficients))):
            following = _times_variable(total, side)
            if is_chebyshev:
                following = following * (2 if k else 1) - previous
            following[0] += coefficients[k]
            previous, total = total, following
        # Each turn moves its axis to the end, so the axes finish in their first order.
        coefficients = np.moveaxis(total, 0, -1)
    return coefficients


def _times_variable(rows: np.ndarray, side: Interval) -> np.ndarray:
    """Multiply by x on the side, using ``2 v T_k = T_(k+1) + T_|k-1|``. The last row must be 0."""
    halves = rows * (side.width / 4)
    product = rows * side.middle
    product[1:] += halves[:-1]
    product[:-1] += halves[1:]
    product[1:2] += halves[:1]
    return product


def add(weights: Sequence[Rational], terms: Sequence[np.ndarray]) -> np.ndarray:
    """Return the weighted sum of series, which may differ in their degrees."""
    total = np.zeros(np.max([term.shape for term in terms], axis=0), dtype=object)
    for weight, term in zip(weights, terms, strict=True):
        total[tuple(slice(n) for n in term.shape)] += term * weight
    return total


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the product of two series, using ``2 T_j T_k = T_(j+k) + T_|j-k|`` along each axis."""
    total = np.zeros(np.add(left.shape, right.shape) - 1, dtype=object)
    right_degrees = [np.arange(n) for n in right.shape]
    for left_degrees, coefficient in np.ndenumerate(left):
        pairs = zip(left_degrees, right_degrees, strict=True)
        degrees = np.ix_(*(np.concatenate([j + k, abs(j - k)]) for j, k in pairs))
        share = right * (coefficient * power_of_two(-right.ndim))
        np.add.at(total, degrees, np.tile(share, (2,) * right.ndim))
    return total
