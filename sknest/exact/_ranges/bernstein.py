"""Enclose a polynomial by its Bernstein coefficients, in exact integers.

On a box, a polynomial lies between the least and the greatest of them, and equals them at the
corners. Halving the box shrinks the gap fourfold, and an extreme on a face often has no gap.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from sknest._utils.intervals import Interval
from sknest.exact._numbers import Rational, rational
from sknest.exact._ranges.boxes import Box, ExactBoxBound


class IntegerCoefficients(NamedTuple):
    """Coefficients with an axis for each variable, as Python integers over one denominator."""

    numerators: np.ndarray
    denominator: int

    @classmethod
    def of(cls, coefficients: np.ndarray) -> "IntegerCoefficients":
        values = [rational(value) for value in coefficients.ravel().tolist()]
        denominator = math.lcm(*{int(value.denominator) for value in values})
        numerators = np.array([int(value * denominator) for value in values], dtype=object)
        return cls(numerators.reshape(coefficients.shape), denominator)

    @property
    def least(self) -> Rational:
        return mpq(self.numerators.min(), self.denominator)

    @property
    def greatest(self) -> Rational:
        return mpq(self.numerators.max(), self.denominator)


def count_work(shape: Sequence[int]) -> int:
    """Estimate the operations that halve the box along every axis, with NumPy's overhead."""
    return (math.prod(shape) + 100) * sum(shape)


def on_box(coefficients: IntegerCoefficients, box: Box, is_chebyshev: bool) -> IntegerCoefficients:
    """Turn coefficients of powers, or of Chebyshev polynomials, into Bernstein's on the box."""
    rows, denominator = coefficients
    for side in box:
        # Each turn moves its axis to the end, so the axes finish in their first order.
        rows, divisor = _convert_first_axis(rows, side, is_chebyshev)
        denominator *= divisor
    return IntegerCoefficients(rows, denominator)


def _convert_first_axis(
    rows: np.ndarray, side: Interval, is_chebyshev: bool
) -> tuple[np.ndarray, int]:
    """Return the numerators with the converted axis last, and what they must be divided by.

    With u running from 0 to 1 along the side, the last axis of `total` and of `basis` holds the
    coefficients of ``u**j * (1 - u)**(k - j)``. A side of no width leaves a single coefficient.
    """
    scale = math.lcm(int(side.low.denominator), int(side.high.denominator))
    ends = [side.low, side.high] if side.width else [side.low]
    variable = [int(end * scale) for end in ends]
    one = [scale] * len(ends)

    total = rows[0, ..., None]
    previous = basis = np.ones(1, dtype=object)
    for k in range(1, len(rows)):
        following = _times_affine(basis, variable)
        if is_chebyshev and k > 1:
            following = 2 * following - _times_affine(_times_affine(previous, one), one)
        previous, basis = basis, following
        total = _times_affine(total, one) + rows[k, ..., None] * basis

    binomials = [math.comb(len(basis) - 1, j) for j in range(len(basis))]
    common = math.lcm(*binomials)
    factors = np.array([common // binomial for binomial in binomials], dtype=object)
    return total * factors, common * scale ** (len(rows) - 1)


def _times_affine(rows: np.ndarray, ends: list[int]) -> np.ndarray:
    """Multiply by the affine function with these values at the two ends, or by one constant."""
    if len(ends) == 1:
        return rows * ends[0]
    product = np.zeros((*rows.shape[:-1], rows.shape[-1] + 1), dtype=object)
    product[..., :-1] = rows * ends[0]
    product[..., 1:] += rows * ends[1]
    return product


class BernsteinBounds:
    """Bounds a polynomial for one run of branch and bound, from its coefficients on the whole box.

    The coefficients on the two halves of a box follow from those on the box by additions alone,
    which is much quicker than `on_box`. So each box's are kept until its halves are asked for.
    """

    def __init__(self, box: Box, coefficients: IntegerCoefficients) -> None:
        self._coefficients = {box: coefficients}
        self._parents: dict[Box, tuple[Box, int]] = {}  # Each half's box, and the axis of the cut.

    def __call__(self, box: Box) -> ExactBoxBound:
        if box not in self._coefficients:
            parent, axis = self._parents[box]
            halves = _halve_coefficients(self._coefficients.pop(parent), axis)
            self._coefficients.update(zip(_halve_box(parent, axis), halves, strict=True))
        coefficients = self._coefficients[box]
        axis = _most_curved_axis(coefficients.numerators)
        for half in _halve_box(box, axis):
            self._parents[half] = (box, axis)

        shape = coefficients.numerators.shape
        corners = coefficients.numerators[np.ix_(*(sorted({0, n - 1}) for n in shape))]
        best_corner = np.unravel_index(corners.argmax(), corners.shape)
        ends = zip(box, best_corner, strict=True)
        return ExactBoxBound(
            upper=coefficients.greatest,
            point=tuple(side.high if is_high else side.low for side, is_high in ends),
            value=mpq(corners[best_corner], coefficients.denominator),
            split_axis=axis,
        )


def _halve_box(box: Box, axis: int) -> list[Box]:
    side = box[axis]
    halves = [Interval(side.low, side.middle), Interval(side.middle, side.high)]
    return [(*box[:axis], half, *box[axis + 1 :]) for half in halves]


def _halve_coefficients(coefficients: IntegerCoefficients, axis: int) -> list[IntegerCoefficients]:
    """De Casteljau's rule, with its divisions left to the denominator."""
    rows = np.moveaxis(coefficients.numerators, axis, 0)
    degree = len(rows) - 1
    lower = np.empty_like(rows)
    upper = np.empty_like(rows)
    for j in range(degree + 1):
        lower[j] = rows[0] << (degree - j)
        upper[degree - j] = rows[-1] << (degree - j)
        rows = rows[:-1] + rows[1:]
    denominator = coefficients.denominator << degree
    return [IntegerCoefficients(np.moveaxis(half, 0, axis), denominator) for half in (lower, upper)]


def _most_curved_axis(numerators: np.ndarray) -> int:
    curvatures = [
        np.abs(np.diff(numerators, 2, axis)).max(initial=0) for axis in range(numerators.ndim)
    ]
    return curvatures.index(max(curvatures))
