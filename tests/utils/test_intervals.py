"""Interval arithmetic is exact in rationals, and in floats it holds the exact result."""

import operator
from fractions import Fraction

import numpy as np
import pytest

from sknest._utils.intervals import Interval, hull, linear_combination

OPERATIONS = {
    "sum": operator.add,
    "difference": operator.sub,
    "product": operator.mul,
    "times a number": lambda x, y: y.low * x,
    "from a number": lambda x, y: y.high - x,
    "square": lambda x, y: x**2,
    "fifth power": lambda x, y: x**5,
    "widened": lambda x, y: x.widened(y.magnitude),
    "linear combination": lambda x, y: linear_combination([(y.low, x), (x.high, y)], x.low),
}


def interval(low, high):
    return Interval(Fraction(low), Fraction(high))


def random_intervals(rng, scale):
    low, high = np.sort(rng.normal(size=(2, 50)) * scale, axis=0)
    return Interval(low, high)


def test_rationals_give_the_exact_range():
    x = interval(-1, 2)
    y = interval(-5, 3)
    assert x + y == interval(-6, 5)
    assert x - y == interval(-4, 7)
    assert x * y == interval(-10, 6)
    assert 1 - 3 * x == interval(-5, 4)
    assert linear_combination([(2, x), (-1, y)], bias=1) == interval(-4, 10)
    assert hull([x, interval(4, 6)]) == interval(-1, 6)


def test_an_even_power_is_not_negative():
    x = interval(-1, 2)
    assert x * x == interval(-2, 4)
    assert x**2 == interval(0, 4)
    assert x**3 == interval(-1, 8)
    assert interval(-3, -2) ** 2 == interval(4, 9)
    with pytest.raises(ValueError, match="at least 1"):
        x**-1


def test_the_intersection_of_separate_intervals_measures_their_gap():
    assert interval(0, 1).intersection(interval(3, 4)).width == -2


@pytest.mark.parametrize("scale", [1, 1e-170, 1e50])
@pytest.mark.parametrize("name", OPERATIONS)
def test_floats_hold_the_exact_range_and_little_more(name, scale):
    rng = np.random.default_rng(0)
    x = random_intervals(rng, scale)
    y = random_intervals(rng, scale)
    rounded = OPERATIONS[name](x, y)
    for i in range(len(x.low)):
        exact = OPERATIONS[name](interval(x.low[i], x.high[i]), interval(y.low[i], y.high[i]))
        computed = interval(rounded.low[i], rounded.high[i])
        assert computed.contains(exact)
        assert exact.widened(exact.magnitude / 10**12 + Fraction(1e-320)).contains(computed)


def test_overflow_gives_an_infinite_end_and_never_nan():
    huge = Interval(1e308, 1.5e308)
    with np.errstate(over="ignore", invalid="ignore"):
        square = huge**2
        assert square == Interval(np.finfo(float).max, np.inf)
        assert (square * 0.0).contains(Interval.point(0.0))
        assert (square - square).contains(Interval.point(0.0))
