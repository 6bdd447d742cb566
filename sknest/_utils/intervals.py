"""Interval arithmetic: each result holds every value that its operands could give.

The ends of an interval are numbers, or arrays of one shape that stand for many intervals at once.
Their type decides how they are rounded:

- Rationals, and object arrays of them, are exact.
- Floats, and arrays of them, are rounded outward after each operation.

Do not mix the two in one operation, since a rational would silently be rounded to a float.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

# Ends of these types go through NumPy. It would take a single rational too, but ten times slower.
_NUMPY_TYPES = (np.ndarray, np.floating, float)


# Never change the ends. The class is not frozen only because that would slow every operation.
@dataclass(slots=True, unsafe_hash=True)
class Interval:
    """The numbers from `low` to `high`, with both ends.

    ``+``, ``-`` and ``*`` take another interval or a plain number, and ``**`` takes a whole number.

    Examples
    --------
    >>> from fractions import Fraction
    >>> x = Interval(Fraction(-1), Fraction(2))
    >>> 1 - x**2
    Interval(low=Fraction(-3, 1), high=Fraction(1, 1))
    """

    low: Any
    high: Any

    __array_ufunc__ = None  # Makes `array * interval` call `__rmul__`.

    @classmethod
    def point(cls, value: Any) -> Interval:
        return cls(value, value)

    @property
    def width(self) -> Any:
        """Negative for an empty interval. For floats it is rounded to nearest, as `middle` is."""
        return self.high - self.low

    @property
    def middle(self) -> Any:
        return self.low / 2 + self.high / 2  # The sum of two floats could overflow.

    @property
    def magnitude(self) -> Any:
        """The largest absolute value."""
        return _maximum(-self.low, self.high)

    def contains(self, other: Interval) -> Any:
        return (self.low <= other.low) & (other.high <= self.high)

    def intersection(self, other: Interval) -> Interval:
        """Return the part in common. If there is none, its width is minus the gap between them."""
        return Interval(_maximum(self.low, other.low), _minimum(self.high, other.high))

    def clip(self, value: Any) -> Any:
        """Return the number of the interval that is nearest to `value`."""
        return _minimum(_maximum(value, self.low), self.high)

    def widened(self, margin: Any) -> Interval:
        return _rounded_outward(self.low - margin, self.high + margin)

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __add__(self, other: Any) -> Interval:
        if isinstance(other, Interval):
            return _rounded_outward(self.low + other.low, self.high + other.high)
        return _rounded_outward(self.low + other, self.high + other)

    def __sub__(self, other: Any) -> Interval:
        return self + -other

    def __rsub__(self, other: Any) -> Interval:
        return -self + other

    def __mul__(self, other: Any) -> Interval:
        if isinstance(other, Interval):
            return hull([self * other.low, self * other.high])
        first = self.low * other
        second = self.high * other
        if isinstance(first, _NUMPY_TYPES) or isinstance(second, _NUMPY_TYPES):
            return _rounded_outward(np.minimum(first, second), np.maximum(first, second))
        return Interval(first, second) if first <= second else Interval(second, first)

    def __pow__(self, exponent: int) -> Interval:
        """This is tighter than a product, which forgets that its factors are the same number."""
        if exponent < 1:
            raise ValueError(f"The exponent of an interval must be at least 1, but got {exponent}.")
        if exponent == 1:
            return self
        # A power is extreme at the ends, or at the number that is nearest to zero.
        zero = 0.0 if _is_float(self.low) else 0 * self.low
        candidates = (self.low, self.high, self.clip(zero))
        return hull(_power(value, exponent) for value in candidates)

    __radd__ = __add__
    __rmul__ = __mul__


def hull(intervals: Iterable[Interval]) -> Interval:
    """Return the smallest interval that holds all of these."""
    intervals = list(intervals)
    low = reduce(_minimum, [interval.low for interval in intervals])
    high = reduce(_maximum, [interval.high for interval in intervals])
    return Interval(low, high)


def linear_combination(terms: Iterable[tuple[Any, Interval]], bias: Any) -> Interval:
    """Enclose ``bias + sum(weight * value)``, given pairs of a plain number and an interval.

    The type of `bias` decides the rounding, so give 0.0 and not 0 with floats.
    """
    if isinstance(bias, _NUMPY_TYPES):
        return sum((values * weight for weight, values in terms), Interval.point(bias))
    # Rationals need no rounding, and are summed several times faster without the operators.
    low = high = bias
    for weight, values in terms:
        if weight > 0:
            low += weight * values.low
            high += weight * values.high
        else:
            low += weight * values.high
            high += weight * values.low
    return Interval(low, high)


def _power(value: Any, exponent: int) -> Interval:
    if not _is_float(value):
        return Interval.point(value**exponent)
    # The library's pow may be off by more than the last place, but a product is not.
    power = Interval.point(value)
    for _ in range(exponent - 1):
        power = power * value
    return power


def _rounded_outward(low: Any, high: Any) -> Interval:
    if not (_is_float(low) or _is_float(high)):
        return Interval(low, high)
    # One operation is off by at most half the last place. A NaN, as from inf - inf, could be any
    # number, and fmax and fmin replace it with an infinite end.
    low = np.fmax(np.nextafter(low, -np.inf), -np.inf)
    high = np.fmin(np.nextafter(high, np.inf), np.inf)
    return Interval(low, high)


def _is_float(value: Any) -> bool:
    return isinstance(value, _NUMPY_TYPES) and np.result_type(value).kind == "f"


def _minimum(first: Any, second: Any) -> Any:
    if isinstance(first, _NUMPY_TYPES) or isinstance(second, _NUMPY_TYPES):
        return np.minimum(first, second)
    return min(first, second)


def _maximum(first: Any, second: Any) -> Any:
    if isinstance(first, _NUMPY_TYPES) or isinstance(second, _NUMPY_TYPES):
        return np.maximum(first, second)
    return max(first, second)
