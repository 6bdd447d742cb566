"""A proved bound on the error that the steps in `tables` add to ``error_bound_``.

Let P be a piece's polynomial, u the exact position of an input in the unit cube, and h the side of
a cell. The code evaluates P at a point v, which is within ``h + shift`` of u along each axis: h for
the truncation, and the shift for rounding the input and its position. So::

    |code - f| <= |code - P(v)| + slope * shift + (slope * h + |P(u) - f|)

``error_bound_`` covers the bracket, as `trim` allows for a move by h in either direction. It thus
does not matter if rounding puts an input into a neighbouring cell. The other two terms are bounded
here, in exact arithmetic.

The code is taken to round to nearest, with subnormal numbers. A fused multiply-add only leaves out
one of the roundings that are counted.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from sknest._approximators.smooth.pieces import PieceDecoder
from sknest._export.box.floats import (
    nearest_floats,
    rounding_error,
    underflow_error,
    unit_roundoff,
)
from sknest._export.smooth.tables import digits_read, rounded_sides, split_constant
from sknest._export.tracing import FloatType
from sknest.exact._numbers import ONE, ZERO, Rational, power_of_two, rational

# A Chebyshev series in one variable: the coefficient of each degree from 1 up that has one.
_Series = dict[int, Rational]


def magnitude_bound(piece: PieceDecoder, float_type: FloatType) -> Rational:
    """Return a bound on every product and partial sum that the code computes for a piece."""
    # The factor 2 is for rounding, which adds far less.
    return 2 * _growth(piece.degrees, float_type) * _absolute_sum(piece.coefficients)


def rounding_bound(piece: PieceDecoder, float_type: FloatType) -> Rational:
    """Return the bound for one piece, whose box and `magnitude_bound` the type must hold."""
    constant, degrees, coefficients = split_constant(piece)
    growth = _growth(degrees, float_type)
    step_error = _recurrence_step_error(int(degrees.max(initial=0)), float_type)

    bound = _sum_error(constant, degrees, coefficients, float_type)
    # Replace the exact polynomials with the computed ones, one feature at a time.
    for axis in np.flatnonzero(degrees.any(axis=0)).tolist():
        shift = _position_shift(piece, axis, float_type)
        for series in _series_along(axis, degrees, coefficients):
            bound += 2 * shift * _slope(series)  # t moves twice as far as the position does.
            bound += growth * step_error * _amplification(series)
    return bound


def _position_shift(piece: PieceDecoder, axis: int, float_type: FloatType) -> Rational:
    """Bound the error of ``(x - low) / width``, clipped to [0, 1], with the rounding of x."""
    low, high = map(rational, piece.box[axis].tolist())
    if low == high:
        return ZERO
    (rounded_low,), (rounded_width,) = rounded_sides(piece.box[[axis]], float_type)
    if np.isinf(rounded_width):  # The width has underflowed.
        return ONE
    width = high - low

    offset_error = rounding_error(max(abs(low), abs(high)), float_type)  # Of x itself.
    offset_error += abs(rational(rounded_low) - low)
    if rounded_low != 0:
        offset_error += rounding_error(width + offset_error, float_type)  # Of the subtraction.

    shift = (offset_error + abs(rational(rounded_width) - width)) / rational(rounded_width)
    shift += rounding_error(ONE, float_type)  # Of the division. A quotient over 1 is clipped.
    n_digits = digits_read(piece, float_type)
    if n_digits < piece.n_digits:  # The cells are larger than error_bound_ allows for.
        shift += power_of_two(-n_digits)
    return min(shift, ONE)


def _series_along(axis: int, degrees: np.ndarray, coefficients: np.ndarray) -> Iterable[_Series]:
    """Group the terms in which a feature occurs by their other factors, which are at most 1."""
    occurs = degrees[:, axis] > 0
    groups: dict[bytes, _Series] = defaultdict(lambda: defaultdict(lambda: ZERO))
    for term_degrees, coefficient in zip(degrees[occurs], coefficients[occurs], strict=True):
        others = np.delete(term_degrees, axis).tobytes()
        groups[others][int(term_degrees[axis])] += rational(coefficient)
    return groups.values()


def _tail_sums(series: _Series) -> Iterator[tuple[int, Rational]]:
    """Yield each degree m from the highest down to 1, with ``s_m = c_m + c_(m+2) + ...``.

    They turn polynomials of the second kind into those of the first, which are at most 1:
    ``sum_k c_k U_(k-j) = s_j + 2 * sum_(m>j) s_m T_(m-j)``. As the signs of the coefficients can
    cancel in them, this is far tighter than ``|U_k| <= k + 1``.
    """
    sums_by_parity = [ZERO, ZERO]
    for degree in range(max(series), 0, -1):
        sums_by_parity[degree % 2] += series.get(degree, ZERO)
        yield degree, sums_by_parity[degree % 2]


def _slope(series: _Series) -> Rational:
    """Bound the derivative on [-1, 1], which is ``sum_k k c_k U_(k-1)``."""
    weighted = {degree: degree * coefficient for degree, coefficient in series.items()}
    return sum(abs(tail) * (1 if degree == 1 else 2) for degree, tail in _tail_sums(weighted))


def _amplification(series: _Series) -> Rational:
    """Bound the change in the sum, if each step of the recurrence errs by at most 1.

    An error in step j >= 2 reaches ``T_k`` times ``U_(k-j)``. Over all the steps, the tail sum
    ``s_m`` thus counts once for j = m, and twice for each of the m - 2 steps before.
    """
    return sum(abs(tail) * (2 * degree - 3) for degree, tail in _tail_sums(series) if degree >= 2)


def _largest_basis_value(degree: int, float_type: FloatType) -> Rational:
    """Return a bound M on the computed ``T_k``, for k up to `degree`.

    Each step errs by at most ``3 * roundoff * M``: it rounds a product of up to 2 M, and then a
    difference of up to M. By ``|U_k| <= k + 1``, those add up to ``degree * (degree - 1) / 2``
    times as much. This solves for M. The divisor is over 0.9 for every degree under 1,024.
    """
    return 1 / (1 - 3 * unit_roundoff(float_type) * (degree * (degree - 1) // 2))


def _recurrence_step_error(degree: int, float_type: FloatType) -> Rational:
    return 3 * unit_roundoff(float_type) * _largest_basis_value(degree, float_type)


def _growth(degrees: np.ndarray, float_type: FloatType) -> Rational:
    """Bound the product of any of a term's computed factors."""
    return _largest_basis_value(int(degrees.max(initial=0)), float_type) ** _most_factors(degrees)


def _sum_error(
    constant: float, degrees: np.ndarray, coefficients: np.ndarray, float_type: FloatType
) -> Rational:
    """Bound the error of rounding the coefficients, and of multiplying and adding up the terms."""
    rounded_constant = rational(float(nearest_floats(np.array(constant), float_type)))
    error = abs(rounded_constant - rational(constant))
    if len(coefficients) == 0:
        return error

    growth = _growth(degrees, float_type)
    rounded = nearest_floats(coefficients, float_type)
    pairs = zip(rounded.tolist(), coefficients.tolist(), strict=True)
    error += growth * sum(abs(rational(after) - rational(before)) for after, before in pairs)

    # A term is rounded once for each factor, and once in each round of the pairwise summation.
    n_factors = _most_factors(degrees)
    n_rounds = (len(coefficients) - 1).bit_length()
    inflation = (1 + unit_roundoff(float_type)) ** (n_factors + n_rounds)
    size = growth * _absolute_sum(rounded)
    underflows = len(coefficients) * n_factors * underflow_error(float_type) * growth
    largest_sum = (size + underflows) * inflation
    error += largest_sum - size

    return error + rounding_error(largest_sum + abs(rounded_constant), float_type)


def _most_factors(degrees: np.ndarray) -> int:
    return int(np.count_nonzero(degrees, axis=1).max(initial=0))


def _absolute_sum(values: np.ndarray) -> Rational:
    return sum(map(rational, np.abs(values).tolist()), ZERO)
