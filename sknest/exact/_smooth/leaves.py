"""The formulas at the leaves of a tree: one for each way in which a target can be known."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from sknest.exact._network import Network
from sknest.exact._numbers import ONE, ZERO, Rational, rational
from sknest.exact._smooth import algebra, bernstein, ridges
from sknest.exact._smooth.bernstein import Maximum, Table
from sknest.exact._smooth.formula import (
    MAX_EXPANSION_VARIABLES,
    MAX_EXPANSION_WORK,
    RESOLUTION,
    Expansion,
    Formula,
    Peak,
)
from sknest.exact._smooth.intervals import (
    Cell,
    Interval,
    Point,
    centre,
    combination,
    exactly,
    hull,
)

Monomial = tuple[tuple[int, int], ...]  # Pairs of an axis and its positive exponent, in order.
Terms = Mapping[Monomial, Rational]

_MAX_TABLE_WORK = 3_000_000  # Over this, one Bernstein table takes more than a second or two.
_MAX_TABLE_NODES = 128
_MAX_QUADRATIC_VARIABLES = 64


class Polynomial(Formula):
    """A polynomial that is known exactly, inside its box and outside.

    `values` holds its values in the box, as its factors show them; terms can hide a square's sign.
    """

    is_known_beyond = True

    def __init__(self, box: Cell, terms: Terms, values: Interval | None = None) -> None:
        self.values = values
        self.terms = {monomial: c for monomial, c in terms.items() if c}
        self.degree = max((sum(k for _, k in monomial) for monomial in self.terms), default=0)
        degrees: dict[int, int] = defaultdict(int)
        for axis, k in (pair for monomial in self.terms for pair in monomial):
            degrees[axis] = max(degrees[axis], k)
        self._degrees = dict(sorted(degrees.items()))
        # The ranges of parts with no variable in common just add, in any number of variables.
        groups = _unconnected(self.terms) if self.degree > 1 else []
        parts = [Polynomial(box, group) for group in groups] if len(groups) > 1 else []
        work = bernstein.count_work([k + 1 for k in degrees.values()])
        self._has_table = self.degree > 1 and not parts and work <= _MAX_TABLE_WORK
        cost = sum(2 + 5 * len(monomial) + self.degree // 8 for monomial in self.terms)
        super().__init__(box, parts, cost + (work // 3 if self._has_table else 0), degrees)

    def slope_beyond(self, margin: Interval) -> Rational:
        terms: Terms = {
            ((0, k - 1),) if k > 1 else (): c * k for m, c in self.terms.items() for _, k in m
        }
        return Polynomial((margin,), terms).enclose((margin,)).magnitude

    def expansion(self, cell: Cell) -> Expansion | None:
        shape = [self._degrees.get(axis, 0) + 1 for axis in range(len(cell))]
        if len(cell) > MAX_EXPANSION_VARIABLES or bernstein.count_work(shape) > MAX_EXPANSION_WORK:
            return None
        return Expansion(algebra.restate(self._dense().reshape(shape), cell, False), ZERO)

    def _enclose(self, cell: Cell) -> Interval:
        values = self._enclose_terms(cell)
        return values.meet(self.values or values)

    def _enclose_terms(self, cell: Cell) -> Interval:
        if self.parts:
            values = ((ONE, part.enclose(cell)) for part in self.parts)
            return combination(values, self.terms.get((), ZERO))
        by_terms = combination((c, _enclose_monomial(m, cell)) for m, c in self.terms.items())
        if self._has_table and by_terms.width:
            return by_terms.meet(self._expand(cell).span)
        return by_terms

    def _expand(self, cell: Cell) -> Table:
        return bernstein.expand(self._table, tuple(cell[axis] for axis in self._degrees), False)

    @cached_property
    def _table(self) -> Table:
        return Table.of(self._dense())

    def _dense(self) -> np.ndarray:
        dense = np.zeros([k + 1 for k in self._degrees.values()], dtype=object)
        for monomial, c in self.terms.items():
            dense[tuple(dict(monomial).get(axis, 0) for axis in self._degrees)] = c
        return dense

    def _guesses(self) -> list[Point]:
        """The two points that are best for each unconnected part, or else for the linear terms."""
        guesses = []
        for sign in (-1, 1):
            point = [
                side.high if sign * self.terms.get(((axis, 1),), ZERO) > 0 else side.low
                for axis, side in enumerate(self.box)
            ]
            for part in self.parts:
                for axis in part.axes:
                    point[axis] = part.peak(sign).point[axis]
            guesses.append(tuple(point))
        return guesses

    def _search(self, sign: int) -> Peak:
        whole = self.enclose(self.box).scaled(sign)
        ceiling = min(whole.high, self._quadratic_maximum(sign))
        if not self._has_table:
            bound, point = super()._search(sign)
            return Peak(min(bound, ceiling), point)
        precision = whole.magnitude * RESOLUTION
        axes = list(self._degrees)
        found = bernstein.maximise(self._expand(self.box), sign, ceiling, precision)
        if found.bound - found.value > precision:
            series = algebra.restate(self._dense() * sign, [self.box[i] for i in axes], False)
            found = found.joined(ridges.maximise(series, precision))
        return Peak(found.bound, _point_at(self.box, dict(zip(axes, found.point, strict=True))))

    def _quadratic_maximum(self, sign: int) -> Rational:
        """Complete the squares of a concave ``sign * self``. Anything else gives infinity.

        Such a maximum can fill a whole plane, as for ``-(x - y)**2``, which no search could cover.
        """
        if self.degree != 2 or self.parts or len(self._degrees) > _MAX_QUADRATIC_VARIABLES:
            return math.inf
        place = {axis: i for i, axis in enumerate(self._degrees)}
        form = np.full((len(place) + 1,) * 2, ZERO, dtype=object)  # Of the variables and then 1.
        for monomial, c in self.terms.items():
            i, j, *_ = [*(place[axis] for axis, k in monomial for _ in range(k)), -1, -1]
            form[i, j] += sign * c / 2
            form[j, i] += sign * c / 2
        while len(form) > 1:
            pivot, row, form = form[0, 0], form[0, 1:], form[1:, 1:]
            if any(row) or pivot:
                if pivot >= 0:
                    return math.inf
                form = form - np.outer(row, row) / pivot
        return form[0, 0]


def add_terms(weighted: Iterable[tuple[Rational, Terms]]) -> Terms:
    total: dict[Monomial, Rational] = defaultdict(int)
    for weight, terms in weighted:
        for monomial, c in terms.items():
            total[monomial] += weight * c
    return total


def multiply_terms(left: Terms, right: Terms) -> Terms:
    total: dict[Monomial, Rational] = defaultdict(int)
    for first, a in left.items():
        for second, b in right.items():
            exponents = Counter(dict(first)) + Counter(dict(second))
            total[tuple(sorted(exponents.items()))] += a * b
    return total


def _enclose_monomial(monomial: Monomial, cell: Cell) -> Interval:
    values = exactly(ONE)
    for axis, k in monomial:
        values = values.times(cell[axis].power(k))
    return values


def _unconnected(terms: Terms) -> list[Terms]:
    """Group the terms, other than the constant, so that no two groups share a variable."""
    leader: dict[int, int] = {}

    def find(axis: int) -> int:
        while leader.setdefault(axis, axis) != axis:
            leader[axis] = leader[leader[axis]]
            axis = leader[axis]
        return axis

    for monomial in terms:
        for axis, _ in monomial[1:]:
            leader[find(axis)] = find(monomial[0][0])
    groups: dict[int, dict[Monomial, Rational]] = defaultdict(dict)
    for monomial in filter(None, terms):
        groups[find(monomial[0][0])][monomial] = terms[monomial]
    return list(groups.values())


def _point_at(box: Cell, shares: Mapping[int, Rational]) -> Point:
    return tuple(side.low + side.width * shares.get(i, ZERO) for i, side in enumerate(box))


class NearSeries(Formula):
    """A function within `error` of a Chebyshev series on the box."""

    def __init__(self, box: Cell, coefficients: np.ndarray, error: Rational) -> None:
        self._coefficients, self._error = coefficients, error
        work = bernstein.count_work(coefficients.shape)
        # At a high degree, the table for a cell has both many integers and very long ones.
        self._has_table = work <= _MAX_TABLE_WORK and max(coefficients.shape) <= _MAX_TABLE_NODES
        cost = work if self._has_table else 20 * sum(coefficients.shape) + coefficients.size
        cost *= 1 + max(coefficients.shape) // 32
        super().__init__(box, cost=cost // 3, axes=range(len(box)))

    def slope_beyond(self, margin: Interval) -> Rational:
        start, end = (self._expand((exactly(x),)).span.low for x in margin)
        return (abs(end - start) - 2 * self._error) / margin.width

    def expansion(self, cell: Cell) -> Expansion | None:
        if bernstein.count_work(self._coefficients.shape) > MAX_EXPANSION_WORK:
            return None
        exact = np.frompyfunc(rational, 1, 1)(self._coefficients)
        return Expansion(algebra.restate(exact, self._positions(cell), True), self._error)

    def _enclose(self, cell: Cell) -> Interval:
        if self._has_table:
            values = self._expand(cell).span
        else:
            shares = (cell[i].width / self.box[i].width * self._slopes[i] for i in self.axes)
            values = self._expand(tuple(map(exactly, centre(cell)))).span.padded(sum(shares))
        return values.meet(self._by_terms).padded(self._error)

    def _positions(self, cell: Cell) -> list[Interval]:
        """The cell, with the box scaled to [-1, 1]."""
        return [
            Interval(*((end - whole.middle) * 2 / (whole.width or ONE) for end in side))
            for side, whole in zip(cell, self.box, strict=True)
        ]

    def _expand(self, cell: Cell) -> Table:
        # Each bit of an end costs every coefficient as many bits as the degree.
        sides = tuple(s.rounded(RESOLUTION) if s.width else s for s in self._positions(cell))
        return bernstein.expand(self._table, sides, True)

    @cached_property
    def _table(self) -> Table:
        return Table.of(self._coefficients)

    @cached_property
    def _by_terms(self) -> Interval:
        mean, *rest = map(rational, self._coefficients.ravel().tolist())
        return exactly(mean).padded(sum(map(abs, rest), ZERO))

    @cached_property
    def _slopes(self) -> list[Rational]:
        """Bounds on the partial derivatives on [-1, 1], where that of T_k is at most k**2."""
        sizes = np.abs(self._table.numerators)
        squares = np.indices(sizes.shape).astype(object) ** 2
        return [rational((sizes * k).sum()) / self._table.denominator for k in squares]

    def _search(self, sign: int) -> Peak:
        ceiling = self._by_terms.scaled(sign).high
        precision = max(self._error / 64, self._by_terms.magnitude * RESOLUTION)
        found = Maximum(ceiling, -math.inf, ())
        if self._has_table:
            found = bernstein.maximise(self._expand(self.box), sign, ceiling, precision)
        if not self._has_table or found.bound - found.value > precision:
            found = found.joined(ridges.maximise(self._coefficients * sign, precision))
        return Peak(found.bound + self._error, _point_at(self.box, dict(enumerate(found.point))))


class NearChords(Formula):
    """A function of one variable within `error` of the broken line through some points."""

    def __init__(self, knots: list[float], values: list[float], error: Rational) -> None:
        self._knots, self._values, self._error = knots, values, error
        box = (Interval(rational(knots[0]), rational(knots[-1])),)
        super().__init__(box, cost=30 + len(knots) // 100, axes=[0])

    def _enclose(self, cell: Cell) -> Interval:
        start, stop = (bisect_left(self._knots, end, key=rational) for end in cell[0])
        values = [self._line(end) for end in cell[0]]
        if between := self._values[start:stop]:
            values += [rational(min(between)), rational(max(between))]
        return hull(map(exactly, values)).padded(self._error)

    def _line(self, x: Rational) -> Rational:
        i = bisect_right(self._knots, x, key=rational) - 1
        if i == len(self._knots) - 1:
            return rational(self._values[i])
        x0, x1, y0, y1 = map(rational, self._knots[i : i + 2] + self._values[i : i + 2])
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    def _guesses(self) -> list[Point]:
        ends = min(self._values), max(self._values)
        return [(rational(self._knots[self._values.index(value)]),) for value in ends]


class NearNetwork(Formula):
    """A function known only by the public attributes of its approximation, and by `values`."""

    def __init__(
        self,
        box: Cell,
        network: Network,
        error: Rational,
        lipschitz: Rational | None,
        values: Interval,
    ) -> None:
        self._network, self._error = network, error
        self._lipschitz, self._values = lipschitz, values
        cost = sum(3 + len(neuron._terms) for neuron in network._stored_neurons())
        super().__init__(box, cost=cost, axes=range(len(box)))

    def _enclose(self, cell: Cell) -> Interval:
        values, radius = self._values, max(side.width for side in cell) / 2
        if radius:
            values = values.meet(_propagate(self._network, cell).padded(self._error))
        if self._lipschitz is not None or not radius:
            (output,) = self._network._run(centre(cell))
            doubt = self._error + radius * (self._lipschitz or ZERO)
            values = values.meet(exactly(output).padded(doubt))
        return values


def _propagate(network: Network, values: Sequence[Interval]) -> Interval:
    """Enclose a network's output, layer by layer."""
    for layer in network.layers:
        outputs = []
        for neuron in layer:
            z = combination(((w, values[i]) for i, w in neuron._terms), neuron._bias)
            if isinstance(neuron.activation, Network):
                z = _propagate(neuron.activation, [z])
            elif neuron.activation == "relu":
                z = Interval(*(max(end, ZERO) for end in z))
            elif neuron.activation == "step":
                z = Interval(*(ONE if end >= 0 else ZERO for end in z))
            outputs.append(z)
        values = outputs
    return values[0]
