"""The formulas of targets that are known only to within an error: by samples, or by a network."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sknest._utils.branch_and_bound import Maximum
from sknest._utils.intervals import Interval, hull, linear_combination
from sknest.exact._network import Network, activate
from sknest.exact._numbers import ONE, ZERO, Rational, rational
from sknest.exact._ranges import bernstein
from sknest.exact._ranges.boxes import Box, Point, centre, point_box, round_outward
from sknest.exact._ranges.dense import DensePolynomial, can_use_bernstein
from sknest.exact._ranges.formula import (
    MAX_EXPANSION_WORK,
    RESOLUTION,
    UNCERTAINTY_SHARE,
    ChebyshevExpansion,
    Formula,
)


class SeriesFormula(Formula):
    """A function within `error` of a Chebyshev series on the box."""

    def __init__(self, box: Box, coefficients: np.ndarray, error: Rational) -> None:
        domain = (Interval(-ONE, ONE),) * len(box)
        self._series = DensePolynomial(coefficients, domain, is_chebyshev=True)
        self._error = error
        shape = coefficients.shape
        self._uses_bernstein = can_use_bernstein(shape, is_chebyshev=True)
        if self._uses_bernstein:
            work = bernstein.count_work(shape)
        else:
            work = 20 * sum(shape) + coefficients.size
        work *= 1 + max(shape) // 32  # The integers grow with the degree.
        super().__init__(box, cost=work // 3, axes=range(len(box)))

    def slope_outside(self, margin: Interval) -> Rational:
        rise = self._series_at((margin.high,)) - self._series_at((margin.low,))
        return (abs(rise) - 2 * self._error) / margin.width

    def expansion(self, box: Box) -> ChebyshevExpansion | None:
        if bernstein.count_work(self._series.coefficients.shape) > MAX_EXPANSION_WORK:
            return None
        return ChebyshevExpansion(self._series.to_chebyshev(self._to_domain(box)), self._error)

    def _enclose(self, box: Box) -> Interval:
        if self._uses_bernstein:
            # Each bit of an end costs every coefficient as many bits as the degree.
            sides = [
                round_outward(side, RESOLUTION) if side.width else side
                for side in self._to_domain(box)
            ]
            values = self._series.enclose(tuple(sides))
        else:
            change = sum(box[i].width / self.box[i].width * self._slopes[i] for i in self.axes)
            values = Interval.point(self._series_at(centre(box))).widened(change)
        return values.intersection(self._range_by_terms).widened(self._error)

    def _series_at(self, point: Point) -> Rational:
        return self._series.enclose(self._to_domain(point_box(point))).low

    def _to_domain(self, box: Box) -> Box:
        """Map a box by the scaling that takes the whole box to [-1, 1]."""
        return tuple(
            (side - whole.middle) * (2 / (whole.width or ONE))
            for side, whole in zip(box, self.box, strict=True)
        )

    @cached_property
    def _range_by_terms(self) -> Interval:
        """Every Chebyshev polynomial lies in [-1, 1]."""
        constant, *others = map(rational, self._series.coefficients.ravel().tolist())
        return Interval.point(constant).widened(sum(map(abs, others), ZERO))

    @cached_property
    def _slopes(self) -> list[Rational]:
        """Bounds on the partial derivatives on [-1, 1], where that of T_k is at most k**2."""
        numerators, denominator = self._series.integers
        sizes = np.abs(numerators)
        degrees = np.indices(sizes.shape).astype(object)
        return [rational((sizes * k**2).sum()) / denominator for k in degrees]

    def _search(self, sign: int) -> Maximum:
        first_range = self._range_by_terms * sign
        tolerance = max(self._error * UNCERTAINTY_SHARE, first_range.magnitude * RESOLUTION)
        maximum = self._series.maximize(sign, first_range.high, tolerance)
        coordinates = zip(self.box, maximum.point, strict=True)
        point = tuple(side.middle + side.width / 2 * x for side, x in coordinates)
        return Maximum(maximum.bound + self._error, maximum.value + self._error, point)


class PolylineFormula(Formula):
    """A function of one variable within `error` of the straight lines between some points."""

    def __init__(self, knots: list[float], values: list[float], error: Rational) -> None:
        self._knots = knots
        self._values = values
        self._error = error
        box = (Interval(rational(knots[0]), rational(knots[-1])),)
        super().__init__(box, cost=30 + len(knots) // 100, axes=[0])

    def _enclose(self, box: Box) -> Interval:
        (side,) = box
        extremes = [self._interpolate(side.low), self._interpolate(side.high)]
        start = bisect_left(self._knots, side.low, key=rational)
        stop = bisect_left(self._knots, side.high, key=rational)
        if start < stop:
            at_knots = self._values[start:stop]
            extremes += [rational(min(at_knots)), rational(max(at_knots))]
        return hull(map(Interval.point, extremes)).widened(self._error)

    def _interpolate(self, x: Rational) -> Rational:
        i = bisect_right(self._knots, x, key=rational) - 1
        if i == len(self._knots) - 1:
            return rational(self._values[i])
        x0, x1 = map(rational, self._knots[i : i + 2])
        y0, y1 = map(rational, self._values[i : i + 2])
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    def _candidates(self) -> list[Point]:
        extremes = [min(self._values), max(self._values)]
        return [(rational(self._knots[self._values.index(value)]),) for value in extremes]


class NetworkFormula(Formula):
    """A function within `error` of a network, of which only the range and the slope are known."""

    def __init__(
        self,
        box: Box,
        network: Network,
        error: Rational,
        lipschitz: Rational | None,
        known_range: Interval,
    ) -> None:
        self._network = network
        self._error = error
        self._lipschitz = lipschitz
        self._known_range = known_range
        cost = sum(3 + len(neuron._terms) for neuron in network._stored_neurons())
        super().__init__(box, cost=cost, axes=range(len(box)))

    def _enclose(self, box: Box) -> Interval:
        radius = max(side.width for side in box) / 2
        if not radius:
            return self._near_centre(box, change=ZERO)
        by_layers = _enclose_network(self._network, box).widened(self._error)
        if self._lipschitz is None:
            return by_layers.intersection(self._known_range)
        return by_layers.intersection(self._near_centre(box, change=radius * self._lipschitz))

    def _near_centre(self, box: Box, change: Rational) -> Interval:
        """Enclose a target that changes by at most `change` from the centre of the box."""
        (output,) = self._network._run(centre(box))
        return Interval.point(output).widened(self._error + change).intersection(self._known_range)


def _enclose_network(network: Network, values: Sequence[Interval]) -> Interval:
    """Enclose a network's output, layer by layer."""
    for layer in network.layers:
        outputs = []
        for neuron in layer:
            terms = ((weight, values[i]) for i, weight in neuron._terms)
            z = linear_combination(terms, neuron._bias)
            activation = neuron.activation
            if isinstance(activation, Network):
                outputs.append(_enclose_network(activation, [z]))
            else:  # No plain activation ever falls.
                outputs.append(Interval(activate(activation, z.low), activate(activation, z.high)))
        values = outputs
    return values[0]
