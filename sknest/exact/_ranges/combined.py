"""The formulas that are made of others: sums, products, compositions and piecewise functions."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sknest._utils.branch_and_bound import Maximum
from sknest._utils.intervals import Interval, hull, linear_combination
from sknest.exact._numbers import ONE, ZERO, Rational, ceil_log2, power_of_two, round_up
from sknest.exact._ranges import chebyshev
from sknest.exact._ranges.boxes import Box, Point, intersect_boxes, round_outward
from sknest.exact._ranges.formula import (
    MAX_EXPANSION_VARIABLES,
    MAX_EXPANSION_WORK,
    SEARCH_BUDGET,
    SIGNS,
    ChebyshevExpansion,
    Formula,
)
from sknest.exact._ranges.polynomial import (
    CONSTANT,
    PolynomialFormula,
    Terms,
    add_terms,
    multiply_terms,
)
from sknest.exact._ranges.sampled import SeriesFormula

# A product of polynomials is multiplied out up to these sizes, since one polynomial has a far
# tighter enclosure than its factors give.
_MAX_PAIRS_OF_TERMS = 4096
_MAX_DEGREE = 64

_MAX_BISECTIONS = 48


def sum_of(box: Box, weighted: Sequence[tuple[Rational, Formula]], bias: Rational) -> Formula:
    """Return the formula of ``bias + sum(weight * term)``, with its polynomials added into one."""
    flattened = []  # So that adding terms one by one does not deepen the tree.
    for weight, term in weighted:
        if isinstance(term, SumFormula):
            flattened += [(weight * inner_weight, part) for inner_weight, part in term.weighted]
        else:
            flattened.append((weight, term))

    polynomials = [(bias, PolynomialFormula(box, {CONSTANT: ONE}))]
    others = []
    for weight, term in flattened:
        if isinstance(term, PolynomialFormula):
            polynomials.append((weight, term))
        else:
            others.append((weight, term))

    known_range = None
    if any(term.known_range is not None for _, term in polynomials):
        ranges = [(weight, term.known_range or term.enclose(box)) for weight, term in polynomials]
        known_range = linear_combination(ranges, bias=ZERO)
    terms = add_terms((weight, term.terms) for weight, term in polynomials)
    polynomial = PolynomialFormula(box, terms, known_range)
    return SumFormula(box, [(ONE, polynomial), *others]) if others else polynomial


def product_of(box: Box, factors: Sequence[Formula], max_abs: Rational) -> Formula:
    """Return the formula of a product whose absolute value is at most `max_abs`."""
    product = ProductFormula(box, factors, max_abs)
    polynomials = [factor for factor in factors if isinstance(factor, PolynomialFormula)]
    degree = sum(factor.degree for factor in polynomials)
    if len(polynomials) < len(factors) or degree > _MAX_DEGREE:
        return product
    terms: Terms = {CONSTANT: ONE}
    for factor in polynomials:
        if len(terms) * len(factor.terms) > _MAX_PAIRS_OF_TERMS:
            return product
        terms = multiply_terms(terms, factor.terms)
    return PolynomialFormula(box, terms, known_range=product.enclose(box))


class _ExpandableFormula(Formula):
    """Is searched as one series if it has one, in which the parts cancel as intervals cannot."""

    @cached_property
    def _as_series(self) -> SeriesFormula | None:
        expansion = self.expansion(self.box)
        if expansion is None:
            return None
        return SeriesFormula(self.box, expansion.coefficients, expansion.error)

    def _search(self, sign: int) -> Maximum:
        if self._as_series is None:
            return super()._search(sign)
        maximum = self._as_series.maximum(sign)
        return maximum._replace(bound=min(maximum.bound, self._first_bound(sign)))


class SumFormula(_ExpandableFormula):
    """``sum(weight * part)``."""

    def __init__(self, box: Box, weighted: Sequence[tuple[Rational, Formula]]) -> None:
        super().__init__(box, [part for _, part in weighted])
        self.weighted = weighted

    def expansion(self, box: Box) -> ChebyshevExpansion | None:
        terms = []
        error = ZERO
        for weight, part in self.weighted:
            expansion = part.expansion(box)
            if expansion is None:
                return None
            terms.append(expansion.coefficients)
            error += abs(weight) * expansion.error
        shape = np.max([term.shape for term in terms], axis=0)
        if math.prod(shape.tolist()) > MAX_EXPANSION_WORK:
            return None
        weights = [weight for weight, _ in self.weighted]
        return ChebyshevExpansion(chebyshev.add(weights, terms), error)

    def _enclose(self, box: Box) -> Interval:
        terms = [(weight, part.enclose(box)) for weight, part in self.weighted]
        return linear_combination(terms, bias=ZERO)


class ProductFormula(_ExpandableFormula):
    """The product of `factors`, whose absolute value is at most `max_abs`."""

    def __init__(self, box: Box, factors: Sequence[Formula], max_abs: Rational) -> None:
        self._exponents = Counter(factors)  # So that a square is known not to be negative.
        self._rounding_unit = power_of_two(ceil_log2(max_abs or ONE) - 256)
        super().__init__(box, list(self._exponents), cost=5 * len(factors))

    def expansion(self, box: Box) -> ChebyshevExpansion | None:
        if len(box) > MAX_EXPANSION_VARIABLES:
            return None
        # The product so far: its series, a bound on its absolute value, and the series' error.
        series = np.full((1,) * len(box), ONE)
        size = ONE
        error = ZERO
        work = 0
        for factor, exponent in self._exponents.items():
            expansion = factor.expansion(box)
            if expansion is None:
                return None
            factor_size = factor.enclose(factor.box).magnitude
            for _ in range(exponent):
                work += (series.size + 20) * (expansion.coefficients.size + 20) * 2 ** len(box)
                if work > MAX_EXPANSION_WORK:
                    return None
                series = chebyshev.multiply(series, expansion.coefficients)
                error = round_up(size * expansion.error + (factor_size + expansion.error) * error)
                size = round_up(size * factor_size)
        return ChebyshevExpansion(series, error)

    def _enclose(self, box: Box) -> Interval:
        values = Interval.point(ONE)
        for factor, exponent in self._exponents.items():
            values = values * factor.enclose(box) ** exponent
        return round_outward(values, self._rounding_unit)


class CompositionFormula(Formula):
    """``outer(clip(inner))``, give or take `margin_error` where inner may leave outer's box."""

    def __init__(self, outer: Formula, inner: Formula, margin_error: Rational) -> None:
        super().__init__(inner.box, [outer, inner], axes=inner.axes)
        self._margin_error = margin_error

    def _enclose(self, box: Box) -> Interval:
        outer, inner = self.parts
        (domain,) = outer.box
        values = inner.enclose(box)
        error = ZERO if domain.contains(values) else self._margin_error
        if domain.width:
            values = round_outward(values, power_of_two(ceil_log2(domain.width) - 128))
        clipped = Interval(domain.clip(values.low), domain.clip(values.high))
        return outer.enclose((clipped,)).widened(error)

    def _candidates(self) -> list[Point]:
        """Where inner is extreme, and where it takes the values at which outer is extreme."""
        outer, inner = self.parts
        lowest = inner.maximum(-1).point
        highest = inner.maximum(1).point
        levels = [outer.maximum(sign).point[0] for sign in SIGNS]
        crossings = [_find_crossing(inner, level, lowest, highest) for level in levels]
        return [*crossings, lowest, highest]


def _find_crossing(formula: Formula, level: Rational, below: Point, above: Point) -> Point:
    """Bisect the segment between two points, for the place where a formula passes a level."""
    if not formula.at(below).middle < level < formula.at(above).middle:
        return below
    for _ in range(min(_MAX_BISECTIONS, SEARCH_BUDGET // formula.cost)):
        middle = tuple((start + end) / 2 for start, end in zip(below, above, strict=True))
        if formula.at(middle).middle < level:
            below = middle
        else:
            above = middle
    return below


class HalfSpace(NamedTuple):
    """The points x with ``sum(weights * x) <= limit``."""

    weights: tuple[Rational, ...]
    limit: Rational

    def excess(self, box: Box) -> Interval:
        """Enclose ``sum(weights * x) - limit`` on a box."""
        return linear_combination(zip(self.weights, box, strict=True), -self.limit)


class PiecewiseFormula(Formula):
    """Tiles that fill the box, and patches that lie over them.

    A patch holds on the part of its own box that is in all its half-spaces. The first one wins.
    """

    def __init__(
        self,
        box: Box,
        patches: Sequence[tuple[Formula, Sequence[HalfSpace]]],
        tiles: Sequence[Formula],
    ) -> None:
        parts = [*(patch for patch, _ in patches), *tiles]
        cost = sum(len(half_spaces) * (3 + len(box)) for _, half_spaces in patches)
        super().__init__(box, parts, cost, axes=range(len(box)))
        self._patches = patches
        self._tiles = tiles

    def _enclose(self, box: Box) -> Interval:
        ranges = []
        for patch, half_spaces in self._patches:
            shared = intersect_boxes(box, patch.box)
            if any(side.width < 0 for side in shared):
                continue
            excesses = [half_space.excess(shared) for half_space in half_spaces]
            if any(excess.low > 0 for excess in excesses):
                continue
            ranges.append(patch.enclose(shared))
            if shared == box and all(excess.high <= 0 for excess in excesses):
                return hull(ranges)  # This patch hides all that is under it.
        for tile in self._tiles:
            if all(map(_meets_tile, box, tile.box, self.box)):
                ranges.append(tile.enclose(intersect_boxes(box, tile.box)))
        return hull(ranges)


def _meets_tile(side: Interval, tile: Interval, whole: Interval) -> bool:
    """Tell whether a side meets a tile's, which has its upper end only at the edge of the box."""
    return side.high >= tile.low and (side.low < tile.high or tile.high == whole.high)
