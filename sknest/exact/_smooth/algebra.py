"""Exact arithmetic on dense Chebyshev coefficients, which are object arrays of rationals."""

from collections.abc import Sequence

import numpy as np

from sknest.exact._numbers import Rational, power_of_two
from sknest.exact._smooth.intervals import Interval


def restate(coefficients: np.ndarray, box: Sequence[Interval], is_chebyshev: bool) -> np.ndarray:
    """Restate a series of powers, or of Chebyshev polynomials, in the Chebyshev basis of a box."""
    for side in box:
        total = before = np.zeros_like(coefficients)
        for k in reversed(range(len(coefficients))):  # Clenshaw's rule, or Horner's.
            following = _times_variable(total, side)
            if is_chebyshev:
                following = following * (2 if k else 1) - before
            following[0] += coefficients[k]
            before, total = total, following
        coefficients = np.moveaxis(total, 0, -1)
    return coefficients


def _times_variable(rows: np.ndarray, side: Interval) -> np.ndarray:
    """Use ``2 v T_k = T_(k+1) + T_|k-1|`` on rows whose last is zero."""
    halves, product = rows * (side.width / 4), rows * side.middle
    product[1:] += halves[:-1]
    product[:-1] += halves[1:]
    product[1:2] += halves[:1]
    return product


def combine(weights: Sequence[Rational], series: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros(np.max([each.shape for each in series], axis=0), dtype=object)
    for weight, each in zip(weights, series, strict=True):
        total[tuple(map(slice, each.shape))] += each * weight
    return total


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Use ``2 T_j T_k = T_(j+k) + T_|j-k|`` along each axis."""
    total = np.zeros(np.add(left.shape, right.shape) - 1, dtype=object)
    degrees = [np.arange(n) for n in right.shape]
    for index, coefficient in np.ndenumerate(left):
        targets = np.ix_(*(np.r_[j + k, abs(j - k)] for j, k in zip(index, degrees, strict=True)))
        share = right * (coefficient * power_of_two(-right.ndim))
        np.add.at(total, targets, np.tile(share, (2,) * right.ndim))
    return total
