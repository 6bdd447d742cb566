"""The formulas that are made of others: sums, products, compositions and pieces."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sknest.exact._numbers import ONE, ZERO, Rational, ceil_log2, power_of_two, round_up
from sknest.exact._smooth import algebra
from sknest.exact._smooth.formula import (
    MAX_EXPANSION_VARIABLES,
    MAX_EXPANSION_WORK,
    WORK,
    Expansion,
    Formula,
    Peak,
)
from sknest.exact._smooth.intervals import Cell, Interval, Point, centre, combination, exactly, hull
from sknest.exact._smooth.leaves import NearSeries, Polynomial, Terms, add_terms, multiply_terms

# A half-space, ``sum(weights * x) <= limit``.
Side = tuple[tuple[Rational, ...], Rational]

# A product of polynomials is multiplied out up to these sizes, since one polynomial has a far
# tighter enclosure than its factors give.
_MAX_PAIRS, _MAX_DEGREE = 4096, 64


def sum_of(box: Cell, weighted: Sequence[tuple[Rational, Formula]], bias: Rational) -> Formula:
    """Flatten nested sums, so that adding terms one by one does not deepen the tree."""
    exact, others = [(bias, Polynomial(box, {(): ONE}))], []
    for outer_weight, term in weighted:
        for weight, part in term.weighted if isinstance(term, Sum) else [(ONE, term)]:
            if isinstance(part, Polynomial):
                exact.append((outer_weight * weight, part))
            else:
                others.append((outer_weight * weight, part))
    values = None
    if any(part.values for _, part in exact):
        values = combination((weight, part.values or part.enclose(box)) for weight, part in exact)
    polynomial = Polynomial(box, add_terms((w, part.terms) for w, part in exact), values)
    return Sum(box, [(ONE, polynomial), *others]) if others else polynomial


def product_of(box: Cell, factors: Sequence[Formula], size: Rational) -> Formula:
    """The product, whose absolute value is at most `size`."""
    polynomials = [factor for factor in factors if isinstance(factor, Polynomial)]
    product = Product(box, factors, size)
    if len(polynomials) < len(factors) or sum(p.degree for p in polynomials) > _MAX_DEGREE:
        return product
    terms: Terms = {(): ONE}
    for factor in polynomials:
        if len(terms) * len(factor.terms) > _MAX_PAIRS:
            return product
        terms = multiply_terms(terms, factor.terms)
    return Polynomial(box, terms, product.enclose(box))


class _Arithmetic(Formula):
    """Searched as one series where it can be, as its parts' intervals cannot cancel."""

    @cached_property
    def _series(self) -> Formula | None:
        expansion = self.expansion(self.box)
        return None if expansion is None else NearSeries(self.box, *expansion)

    def _search(self, sign: int) -> Peak:
        if self._series is None:
            return super()._search(sign)
        bound, point = self._series.peak(sign)
        return Peak(min(bound, self.enclose(self.box).scaled(sign).high), point)


class Sum(_Arithmetic):
    def __init__(self, box: Cell, weighted: Sequence[tuple[Rational, Formula]]) -> None:
        super().__init__(box, [part for _, part in weighted])
        self.weighted = weighted

    def expansion(self, cell: Cell) -> Expansion | None:
        weights, series, error = [], [], ZERO
        for weight, part in self.weighted:
            if (found := part.expansion(cell)) is None:
                return None
            weights.append(weight)
            series.append(found.coefficients)
            error += abs(weight) * found.error
        if math.prod(map(max, zip(*(s.shape for s in series), strict=True))) > MAX_EXPANSION_WORK:
            return None
        return Expansion(algebra.combine(weights, series), error)

    def _enclose(self, cell: Cell) -> Interval:
        return combination((weight, part.enclose(cell)) for weight, part in self.weighted)


class Product(_Arithmetic):
    def __init__(self, box: Cell, factors: Sequence[Formula], size: Rational) -> None:
        self._powers = Counter(factors)  # So that a square is known not to be negative.
        self._unit = power_of_two(ceil_log2(size or ONE) - 256)
        super().__init__(box, list(self._powers), cost=5 * len(factors))

    def expansion(self, cell: Cell) -> Expansion | None:
        if len(cell) > MAX_EXPANSION_VARIABLES:
            return None
        series, size, error, work = np.full((1,) * len(cell), ONE), ONE, ZERO, 0
        for factor, k in self._powers.items():
            if (found := factor.expansion(cell)) is None:
                return None
            own_size = factor.enclose(factor.box).magnitude
            for _ in range(k):
                work += (series.size + 20) * (found.coefficients.size + 20) * 2 ** len(cell)
                if work > MAX_EXPANSION_WORK:
                    return None
                series = algebra.multiply(series, found.coefficients)
                error = round_up(size * found.error + (own_size + found.error) * error)
                size = round_up(size * own_size)
        return Expansion(series, error)

    def _enclose(self, cell: Cell) -> Interval:
        values = exactly(ONE)
        for factor, k in self._powers.items():
            values = values.times(factor.enclose(cell).power(k))
        return values.rounded(self._unit)


class Composition(Formula):
    """``outer(clip(inner))``, or within `spill` of that where inner may leave outer's interval."""

    def __init__(self, outer: Formula, inner: Formula, spill: Rational) -> None:
        super().__init__(inner.box, [outer, inner], axes=inner.axes)
        self._spill = spill

    def _enclose(self, cell: Cell) -> Interval:
        outer, inner = self.parts
        (interval,), values = outer.box, inner.enclose(cell)
        spill = ZERO if values.meet(interval) == values else self._spill
        if interval.width:
            values = values.rounded(power_of_two(ceil_log2(interval.width) - 128))
        return outer.enclose((Interval(*map(interval.nearest, values)),)).padded(spill)

    def _guesses(self) -> list[Point]:
        outer, inner = self.parts
        ends = [inner.peak(sign).point for sign in (-1, 1)]
        return [*(_solve(inner, *outer.peak(sign).point, *ends) for sign in (-1, 1)), *ends]


def _solve(formula: Formula, value: Rational, below: Point, above: Point) -> Point:
    """Bisect the segment between two points, for the place where a formula passes a value."""
    if not formula.at(below).middle < value < formula.at(above).middle:
        return below
    for _ in range(min(48, WORK // formula.cost)):
        point = centre(tuple(map(Interval, below, above)))
        below, above = (point, above) if formula.at(point).middle < value else (below, point)
    return below


class Pieces(Formula):
    """Patches, each on its box cut by half-spaces and in order of priority, over tiles."""

    def __init__(
        self, box: Cell, patches: Sequence[tuple[Formula, Sequence[Side]]], tiles: Sequence[Formula]
    ) -> None:
        parts = [*(patch for patch, _ in patches), *tiles]
        cost = sum(len(sides) * (3 + len(box)) for _, sides in patches)
        super().__init__(box, parts, cost, axes=range(len(box)))
        self._patches, self._tiles = patches, tiles

    def _enclose(self, cell: Cell) -> Interval:
        found = []
        for patch, sides in self._patches:
            shared = tuple(map(Interval.meet, cell, patch.box))
            if any(side.width < 0 for side in shared):
                continue
            excess = [combination(zip(row, shared, strict=True), -limit) for row, limit in sides]
            if all(values.low <= 0 for values in excess):
                found.append(patch.enclose(shared))
                if shared == cell and all(values.high <= 0 for values in excess):
                    return hull(found)
        for tile in self._tiles:
            if all(map(_reaches, cell, tile.box, self.box)):
                found.append(tile.enclose(tuple(map(Interval.meet, cell, tile.box))))
        return hull(found)


def _reaches(side: Interval, tile: Interval, whole: Interval) -> bool:
    """Whether a cell's side meets a tile's, whose upper end is its own only at the box's edge."""
    return side.high >= tile.low and (side.low < tile.high or tile.high == whole.high)
