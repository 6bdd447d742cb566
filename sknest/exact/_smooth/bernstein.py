"""The range of a polynomial, from its Bernstein coefficients in exact integers.

On a cell, a polynomial lies between the least and the greatest of them, and equals them at the
corners. Halving the cell shrinks the gap fourfold, and an extreme on a face often has no gap.
"""

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from sknest.exact._numbers import ONE, ZERO, Rational, rational
from sknest.exact._smooth.intervals import Cell, Interval, Point, halved

# A search's budget in additions of long integers, which is a fraction of a second.
_WORK = 8_000_000


class Table(NamedTuple):
    """Coefficients with an axis for each variable, as Python integers over one denominator."""

    numerators: np.ndarray
    denominator: int

    @classmethod
    def of(cls, coefficients: np.ndarray) -> "Table":
        values = [rational(value) for value in coefficients.ravel().tolist()]
        denominator = math.lcm(*{int(value.denominator) for value in values})
        numerators = np.array([int(value * denominator) for value in values], dtype=object)
        return cls(numerators.reshape(coefficients.shape), denominator)

    @property
    def span(self) -> Interval:
        ends = self.numerators.min(), self.numerators.max()
        return Interval(*(mpq(end, self.denominator) for end in ends))


class Maximum(NamedTuple):
    """A proved upper bound, and the best value and point found; the box is the unit cube."""

    bound: Rational
    value: Rational
    point: Point

    def joined(self, other: "Maximum") -> "Maximum":
        return Maximum(min(self.bound, other.bound), *max(self[1:], other[1:]))


def count_work(shape: Sequence[int]) -> int:
    """Estimate the operations that halve a table along every axis, with NumPy's overhead."""
    return (math.prod(shape) + 100) * sum(shape)


def expand(table: Table, cell: Cell, is_chebyshev: bool) -> Table:
    """Turn coefficients of powers, or of Chebyshev polynomials, into Bernstein's on the cell."""
    rows, denominator = table
    for side in cell:
        # With u running from 0 to 1, a last axis holds coefficients of u**j * (1 - u)**(k - j).
        q = math.lcm(int(side.low.denominator), int(side.high.denominator))
        variable = [int(end * q) for end in (side if side.width else side[:1])]
        one = [q] * len(variable)
        total = rows[0, ..., None]
        before = basis = np.ones(1, dtype=object)
        for k in range(1, len(rows)):
            following = _times(basis, variable)
            if is_chebyshev and k > 1:
                following = 2 * following - _times(_times(before, one), one)
            before, basis = basis, following
            total = _times(total, one) + rows[k, ..., None] * basis
        binomials = [math.comb(len(basis) - 1, j) for j in range(len(basis))]
        common = math.lcm(*binomials)
        denominator *= common * q ** (len(rows) - 1)
        # Each turn moves its axis to the end, so they finish in order.
        rows = total * np.array([common // b for b in binomials], dtype=object)
    return Table(rows, denominator)


def _times(rows: np.ndarray, ends: list[int]) -> np.ndarray:
    """Multiply by the affine function with these values at the ends, or by a constant."""
    if len(ends) == 1:
        return rows * ends[0]
    product = np.zeros((*rows.shape[:-1], rows.shape[-1] + 1), dtype=object)
    product[..., :-1] = rows * ends[0]
    product[..., 1:] += rows * ends[1]
    return product


def _halves(table: Table, axis: int) -> list[Table]:
    """De Casteljau's rule, with its divisions left to the denominator."""
    rows = np.moveaxis(table.numerators, axis, 0)
    left, right, degree = np.empty_like(rows), np.empty_like(rows), len(rows) - 1
    for j in range(degree + 1):
        left[j], right[degree - j] = rows[0] << (degree - j), rows[-1] << (degree - j)
        rows = rows[:-1] + rows[1:]
    return [Table(np.moveaxis(h, 0, axis), table.denominator << degree) for h in (left, right)]


def _most_curved_axis(rows: np.ndarray) -> int:
    bends = [np.abs(np.diff(rows, 2, axis)).max(initial=0) for axis in range(rows.ndim)]
    return bends.index(max(bends))


def maximise(table: Table, sign: int, ceiling: Rational, precision: Rational) -> Maximum:
    """Bound ``sign * polynomial`` from above, given its Bernstein table and a first bound.

    The bound is within `precision` of the best value, unless the budget ends first.
    """
    shape, order = table.numerators.shape, itertools.count()
    corners = np.ix_(*([0, -1][:n] for n in shape))
    cube = (Interval(ZERO, ONE),) * len(shape)
    fresh = [(Table(table.numerators * sign, table.denominator), cube)]
    best: tuple[Rational, Point] = (-math.inf, ())
    heap: list[tuple[Rational, int, Table, Cell]] = []
    # A halving costs more at a high degree, as it lengthens the integers by that many bits.
    for _ in range(1 + _WORK // (count_work(shape) * (1 + max(shape) // 64) + 2000)):
        for piece, cell in fresh:
            values = piece.numerators[corners]
            where = np.unravel_index(values.argmax(), values.shape)
            point = tuple(side[int(i)] for side, i in zip(cell, where, strict=True))
            best = max(best, (mpq(values[where], piece.denominator), point))
            if (top := mpq(piece.numerators.max(), piece.denominator)) > best[0]:
                heapq.heappush(heap, (-top, next(order), piece, cell))
        bound = min(ceiling, max(best[0], -heap[0][0]) if heap else best[0])
        if bound - best[0] <= precision:
            break
        _, _, piece, cell = heapq.heappop(heap)
        axis = _most_curved_axis(piece.numerators)
        fresh = list(zip(_halves(piece, axis), halved(cell, axis), strict=True))
    return Maximum(bound, *best)
