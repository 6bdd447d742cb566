"""The formula of a target that is a polynomial, and the algebra of its terms."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from sknest._utils.branch_and_bound import Maximum
from sknest._utils.intervals import Interval, linear_combination
from sknest.exact._numbers import ONE, ZERO, Rational
from sknest.exact._ranges import bernstein, chebyshev
from sknest.exact._ranges.boxes import Box, Point
from sknest.exact._ranges.dense import DensePolynomial, can_use_bernstein
from sknest.exact._ranges.formula import (
    MAX_EXPANSION_VARIABLES,
    MAX_EXPANSION_WORK,
    RESOLUTION,
    SIGNS,
    ChebyshevExpansion,
    Formula,
)

Monomial = tuple[tuple[int, int], ...]  # Pairs of an axis and its positive exponent, in order.
Terms = Mapping[Monomial, Rational]

CONSTANT: Monomial = ()
_MAX_QUADRATIC_VARIABLES = 64


class PolynomialFormula(Formula):
    """A polynomial that is known exactly, inside its box and outside.

    `known_range` holds its values in the box, if it was multiplied out from factors. They can show
    more than its terms do, such as that a square is not negative.
    """

    holds_outside_box = True

    def __init__(self, box: Box, terms: Terms, known_range: Interval | None = None) -> None:
        self.known_range = known_range
        self.terms = {monomial: weight for monomial, weight in terms.items() if weight}
        self.degree = max((sum(k for _, k in monomial) for monomial in self.terms), default=0)
        self._degrees = _degree_by_axis(self.terms)

        # The ranges of parts with no variable in common just add, in any number of variables.
        parts = []
        if self.degree > 1:
            groups = _independent_groups(self.terms)
            if len(groups) > 1:
                parts = [PolynomialFormula(box, group) for group in groups]

        shape = tuple(k + 1 for k in self._degrees.values())
        self._uses_dense = self.degree > 1 and not parts and can_use_bernstein(shape, False)
        cost = sum(2 + 5 * len(monomial) + self.degree // 8 for monomial in self.terms)
        if self._uses_dense:
            cost += bernstein.count_work(shape) // 3
        super().__init__(box, parts, cost, axes=self._degrees)

    def slope_outside(self, margin: Interval) -> Rational:
        derivative: dict[Monomial, Rational] = {}
        for monomial, weight in self.terms.items():
            if monomial != CONSTANT:
                ((axis, k),) = monomial
                lowered = ((axis, k - 1),) if k > 1 else CONSTANT
                derivative[lowered] = weight * k
        return PolynomialFormula((margin,), derivative).enclose((margin,)).magnitude

    def expansion(self, box: Box) -> ChebyshevExpansion | None:
        shape = [self._degrees.get(axis, 0) + 1 for axis in range(len(box))]
        if len(box) > MAX_EXPANSION_VARIABLES or bernstein.count_work(shape) > MAX_EXPANSION_WORK:
            return None
        powers = self._dense.coefficients.reshape(shape)
        return ChebyshevExpansion(chebyshev.on_box(powers, box, is_chebyshev=False), ZERO)

    @cached_property
    def _dense(self) -> DensePolynomial:
        """The polynomial as a function of just the variables that occur in it."""
        coefficients = np.zeros([k + 1 for k in self._degrees.values()], dtype=object)
        for monomial, weight in self.terms.items():
            exponents = dict(monomial)
            coefficients[tuple(exponents.get(axis, 0) for axis in self._degrees)] = weight
        return DensePolynomial(coefficients, self._used_sides(self.box), is_chebyshev=False)

    def _used_sides(self, box: Box) -> Box:
        return tuple(box[axis] for axis in self._degrees)

    def _enclose(self, box: Box) -> Interval:
        if self.parts:
            terms = [(ONE, part.enclose(box)) for part in self.parts]
        else:
            terms = [
                (weight, _enclose_monomial(monomial, box))
                for monomial, weight in self.terms.items()
                if monomial != CONSTANT
            ]
        values = linear_combination(terms, bias=self.terms.get(CONSTANT, ZERO))
        if self._uses_dense and values.width:
            values = values.intersection(self._dense.enclose(self._used_sides(box)))
        if self.known_range is not None:
            values = values.intersection(self.known_range)
        return values

    def _first_bound(self, sign: int) -> Rational:
        bound = super()._first_bound(sign)
        if self.degree == 2 and not self.parts and len(self._degrees) <= _MAX_QUADRATIC_VARIABLES:
            return min(bound, _quadratic_maximum(self._quadratic_form() * sign))
        return bound

    def _quadratic_form(self) -> np.ndarray:
        """Return the symmetric matrix A of ``z @ A @ z``, where z is the variables and then 1."""
        position = {axis: i for i, axis in enumerate(self._degrees)}
        last = len(position)
        form = np.full((last + 1, last + 1), ZERO, dtype=object)
        for monomial, weight in self.terms.items():
            factors = [position[axis] for axis, k in monomial for _ in range(k)]
            i, j = [*factors, last, last][:2]
            form[i, j] += weight / 2
            form[j, i] += weight / 2
        return form

    def _candidates(self) -> list[Point]:
        """For each sign, the point that is best for each part, or else for the linear terms."""
        candidates = []
        for sign in SIGNS:
            point = []
            for axis, side in enumerate(self.box):
                slope = self.terms.get(((axis, 1),), ZERO)
                point.append(side.high if sign * slope > 0 else side.low)
            for part in self.parts:
                for axis in part.axes:
                    point[axis] = part.maximum(sign).point[axis]
            candidates.append(tuple(point))
        return candidates

    def _search(self, sign: int) -> Maximum:
        if not self._uses_dense:
            return super()._search(sign)
        tolerance = self.enclose(self.box).magnitude * RESOLUTION
        maximum = self._dense.maximize(sign, self._first_bound(sign), tolerance)
        point = [side.low for side in self.box]
        for axis, x in zip(self._degrees, maximum.point, strict=True):
            point[axis] = x
        return maximum._replace(point=tuple(point))


def add_terms(weighted: Iterable[tuple[Rational, Terms]]) -> Terms:
    total: dict[Monomial, Rational] = defaultdict(int)
    for factor, terms in weighted:
        for monomial, weight in terms.items():
            total[monomial] += factor * weight
    return total


def multiply_terms(left: Terms, right: Terms) -> Terms:
    total: dict[Monomial, Rational] = defaultdict(int)
    for left_monomial, left_weight in left.items():
        for right_monomial, right_weight in right.items():
            exponents = Counter(dict(left_monomial)) + Counter(dict(right_monomial))
            total[tuple(sorted(exponents.items()))] += left_weight * right_weight
    return total


def _degree_by_axis(terms: Terms) -> dict[int, int]:
    """Return the highest exponent of each variable that occurs, in the order of the axes."""
    degrees: dict[int, int] = {}
    for monomial in terms:
        for axis, k in monomial:
            degrees[axis] = max(degrees.get(axis, 0), k)
    return dict(sorted(degrees.items()))


def _independent_groups(terms: Terms) -> list[Terms]:
    """Group the terms, other than the constant, so that no two groups share a variable."""
    # Opening any model file imports this module, and should not pay for scipy.cluster.
    from scipy.cluster.hierarchy import DisjointSet

    first_axis = {monomial: monomial[0][0] for monomial in terms if monomial != CONSTANT}
    connected = DisjointSet(axis for monomial in terms for axis, _ in monomial)
    for monomial, first in first_axis.items():
        for axis, _ in monomial:
            connected.merge(first, axis)
    groups: dict[int, dict[Monomial, Rational]] = defaultdict(dict)
    for monomial, first in first_axis.items():
        groups[connected[first]][monomial] = terms[monomial]
    return list(groups.values())


def _enclose_monomial(monomial: Monomial, box: Box) -> Interval:
    first, *others = (box[axis] ** k for axis, k in monomial)
    return math.prod(others, start=first)


def _quadratic_maximum(form: np.ndarray) -> Rational:
    """Return the maximum over all of space, by completing the squares. It may be infinite.

    Such a maximum can fill a whole plane, as for ``-(x - y)**2``, which no search could cover.
    """
    while len(form) > 1:
        pivot = form[0, 0]
        row = form[0, 1:]
        form = form[1:, 1:]
        if pivot < 0:
            form = form - np.outer(row, row) / pivot
        elif pivot > 0 or any(row):
            return math.inf
    return form[0, 0]
