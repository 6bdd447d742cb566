"""Interval arithmetic on rationals, and cells: the boxes with rational ends that a search cuts."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sknest.exact._numbers import ZERO, Number, Rational, rational


class Interval(NamedTuple):
    """The numbers from `low` to `high`, with both ends."""

    low: Rational
    high: Rational

    @property
    def width(self) -> Rational:
        return self.high - self.low

    @property
    def middle(self) -> Rational:
        return (self.low + self.high) / 2

    @property
    def magnitude(self) -> Rational:
        return max(-self.low, self.high)

    def meet(self, other: "Interval") -> "Interval":
        """The part in common, whose width is negative if there is none."""
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def nearest(self, value: Rational) -> Rational:
        return min(max(value, self.low), self.high)

    def padded(self, margin: Rational) -> "Interval":
        return Interval(self.low - margin, self.high + margin)

    def scaled(self, factor: Rational) -> "Interval":
        return Interval(*sorted((self.low * factor, self.high * factor)))

    def times(self, other: "Interval") -> "Interval":
        products = [a * b for a in self for b in other]
        return Interval(min(products), max(products))

    def power(self, k: int) -> "Interval":
        """Tighter than repeated `times`, which forgets that the factors are one number."""
        values = [self.low**k, self.high**k, self.nearest(ZERO) ** k]
        return Interval(min(values), max(values))

    def rounded(self, unit: Rational) -> "Interval":
        """Move the ends out to multiples of `unit`, which keeps the numbers short."""
        return Interval(math.floor(self.low / unit) * unit, math.ceil(self.high / unit) * unit)


Cell = tuple[Interval, ...]
Point = tuple[Rational, ...]


def exactly(value: Rational) -> Interval:
    return Interval(value, value)


def hull(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip(*intervals, strict=True)
    return Interval(min(lows), max(highs))


def combination(terms: Iterable[tuple[Rational, Interval]], bias: Rational = ZERO) -> Interval:
    """Enclose ``bias + sum(weight * value)``."""
    low = high = bias
    for weight, (start, end) in terms:
        low += weight * (start if weight > 0 else end)
        high += weight * (end if weight > 0 else start)
    return Interval(low, high)


def cell_of(bounds: Iterable[Sequence[Number]]) -> Cell:
    return tuple(Interval(rational(low), rational(high)) for low, high in bounds)


def centre(cell: Cell) -> Point:
    return tuple(side.middle for side in cell)


def halved(cell: Cell, axis: int) -> list[Cell]:
    side = cell[axis]
    sides = Interval(side.low, side.middle), Interval(side.middle, side.high)
    return [(*cell[:axis], half, *cell[axis + 1 :]) for half in sides]
