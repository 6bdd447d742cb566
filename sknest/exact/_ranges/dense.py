"""Bound a polynomial that has a coefficient for every combination of degrees."""

import math
from functools import cached_property

import numpy as np

from sknest._utils.branch_and_bound import Maximum, maximize
from sknest._utils.intervals import Interval
from sknest.exact._numbers import (
    ONE,
    Rational,
    ceil_log2,
    float_above,
    power_of_two,
    rational,
    to_float,
)
from sknest.exact._ranges import bernstein, chebyshev, taylor
from sknest.exact._ranges.boxes import Box, maximize_exactly

# Over this, the Bernstein coefficients on one box take more than a second or two.
_MAX_BERNSTEIN_WORK = 3_000_000
# At a higher degree, those of a Chebyshev series are both many and very long.
_MAX_BERNSTEIN_DEGREE = 127
_EXACT_BUDGET = 8_000_000  # In additions of long integers, which is a fraction of a second.
_FLOAT_BUDGET = 2_000_000_000  # In about nanoseconds.


def can_use_bernstein(shape: tuple[int, ...], is_chebyshev: bool) -> bool:
    """Tell whether the Bernstein coefficients of a polynomial of this shape are quick to find."""
    if is_chebyshev and max(shape) - 1 > _MAX_BERNSTEIN_DEGREE:
        return False
    return bernstein.count_work(shape) <= _MAX_BERNSTEIN_WORK


class DensePolynomial:
    """A series of powers or of Chebyshev polynomials, on the box `domain`.

    `coefficients` has an axis for each variable, and holds floats or rationals. The domain of a
    Chebyshev series is [-1, 1] along every axis.
    """

    def __init__(self, coefficients: np.ndarray, domain: Box, is_chebyshev: bool) -> None:
        self.coefficients = coefficients
        self.domain = domain
        self.is_chebyshev = is_chebyshev

    @cached_property
    def integers(self) -> bernstein.IntegerCoefficients:
        return bernstein.IntegerCoefficients.of(self.coefficients)

    def enclose(self, box: Box) -> Interval:
        """Enclose the values on a box, which may be outside the domain. At a point it is exact."""
        coefficients = bernstein.on_box(self.integers, box, self.is_chebyshev)
        return Interval(coefficients.least, coefficients.greatest)

    def to_chebyshev(self, box: Box) -> np.ndarray:
        """Return the exact coefficients in the Chebyshev basis of a box."""
        exact = np.frompyfunc(rational, 1, 1)(self.coefficients)
        if self.is_chebyshev and box == self.domain:
            return exact
        return chebyshev.on_box(exact, box, self.is_chebyshev)

    def maximize(self, sign: int, first_bound: Rational, tolerance: Rational) -> Maximum:
        """Bound ``sign * polynomial`` on the domain, to within `tolerance` if the budgets allow.

        Exact arithmetic comes first, since only it can prove that a polynomial touches a level and
        does not cross it. Floats then take on a maximum that needs too many boxes for that.
        """
        best = Maximum(first_bound)
        if can_use_bernstein(self.coefficients.shape, self.is_chebyshev):
            best = self._maximize_exactly(sign, best, tolerance)
        if best.bound > best.value + tolerance:
            best = self.maximize_in_floats(sign, best, tolerance)
        return best

    def _maximize_exactly(self, sign: int, start: Maximum, tolerance: Rational) -> Maximum:
        numerators, denominator = bernstein.on_box(self.integers, self.domain, self.is_chebyshev)
        signed = bernstein.IntegerCoefficients(numerators * sign, denominator)
        # A halving costs more at a high degree, as it lengthens the integers by that many bits.
        shape = numerators.shape
        halving_cost = bernstein.count_work(shape) * (1 + max(shape) // 64) + 2000
        return maximize_exactly(
            bernstein.BernsteinBounds(self.domain, signed),
            self.domain,
            tolerance=tolerance,
            max_boxes=1 + 2 * (_EXACT_BUDGET // halving_cost),
            start=start,
        )

    def maximize_in_floats(self, sign: int, start: Maximum, tolerance: Rational) -> Maximum:
        """Improve on `start` with Taylor models, as far as rounding allows."""
        exact = self.to_chebyshev(self.domain) * sign
        # Scaling by a power of two keeps the floats from overflow and underflow.
        scale = power_of_two(ceil_log2(np.abs(exact).max() or ONE))
        scaled = np.frompyfunc(to_float, 1, 1)(exact / scale).astype(np.float64)
        bounds = taylor.TaylorBounds(scaled)
        maximum = maximize(
            bounds,
            Interval(np.zeros(scaled.ndim), np.ones(scaled.ndim)),
            tolerance=max(to_float(tolerance / scale), 4 * bounds.rounding_error),
            max_boxes=_FLOAT_BUDGET // bounds.cost,
            min_width=taylor.MIN_WIDTH,
            start=Maximum(float_above(start.bound / scale)),
        )
        bound = min(start.bound, rational(maximum.bound) * scale)
        value = rational(maximum.value) * scale
        if value <= start.value:
            return start._replace(bound=bound)
        point = tuple(
            side.middle + side.width / 2 * rational(math.cos(math.pi * u))
            for side, u in zip(self.domain, maximum.point, strict=True)
        )
        return Maximum(bound, value, point)
