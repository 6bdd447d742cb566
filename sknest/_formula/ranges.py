"""Interval arithmetic that rounds outward only where a result may be inexact.

So ``1 - x * x`` is not negative for x up to 1, and its root is defined. An interval holds both the
exact results and the correctly rounded ones. NaN at its ends means that it may be undefined.
"""

from typing import NamedTuple

import numpy as np


class Range(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def nearest_to_zero(self) -> np.ndarray:
        return np.clip(0.0, self.low, self.high)

    def only_where(self, is_defined: np.ndarray | np.bool_) -> "Range":
        return Range(*(np.where(is_defined, end, np.nan) for end in self))


def hull(*results: tuple[np.ndarray, np.ndarray]) -> Range:
    """Enclose some results. Each comes with a mask of where it is exact."""
    lows = [np.where(is_exact, value, np.nextafter(value, -np.inf)) for value, is_exact in results]
    highs = [np.where(is_exact, value, np.nextafter(value, np.inf)) for value, is_exact in results]
    return Range(np.minimum.reduce(lows), np.maximum.reduce(highs))


def add(a: Range, b: Range) -> Range:
    return Range(-_sum_rounded_up(-a.low, -b.low), _sum_rounded_up(a.high, b.high))


def scale(a: Range, factor: float) -> Range:
    return hull(*(_product(end, np.float64(factor)) for end in a))


def multiply(a: Range, b: Range) -> Range:
    return hull(*(_product(first, second) for first in a for second in b))


def square(a: Range) -> Range:
    low, high = hull(*(_product(end, end) for end in (a.nearest_to_zero, a.magnitude)))
    return Range(np.maximum(low, 0), high)


def divide(a: Range, b: Range) -> Range:
    quotients = hull(*(_quotient(first, second) for first in a for second in b))
    return quotients.only_where((b.low > 0) | (b.high < 0))


def root(a: Range) -> Range:
    roots = np.sqrt(a.low), np.sqrt(a.high)
    return hull(*((r, _is_short(r) & (r * r == end)) for r, end in zip(roots, a, strict=True)))


def _sum_rounded_up(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Knuth's two-sum gives the exact error of the rounded sum."""
    total = a + b
    part_of_b = total - a
    error = (a - (total - part_of_b)) + (b - part_of_b)
    return np.where(error <= 0, total, np.nextafter(total, np.inf))


def _product(a: np.ndarray, b: np.ndarray | np.float64) -> tuple[np.ndarray, np.ndarray]:
    is_trivial = (a == 0) | (b == 0) | (abs(a) == 1) | (abs(b) == 1)
    return a * b, is_trivial | (_is_short(a) & _is_short(b))


def _quotient(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quotient = a / b
    product, is_exact = _product(quotient, b)
    return quotient, is_exact & (product == a)


def _is_short(values: np.ndarray | np.float64) -> np.ndarray:
    """The product of two numbers that fit in float32 is exact in float64."""
    return np.asarray(values.astype(np.float32) == values)
