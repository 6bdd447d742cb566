"""Try to refute every bound, on random approximations whose targets are known to 400 bits.

Each is tried at corners, at random points, and on and a hair's breadth from its borders and from
the places where its digits change, which is where the errors are greatest.
"""

import itertools
import math
import random
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import gmpy2
import numpy as np
import pytest
from gmpy2 import mpq

from sknest import exact
from sknest._utils.branch_and_bound import Maximum
from sknest._utils.intervals import Interval
from sknest.exact._ranges.dense import DensePolynomial
from sknest.exact._ranges.sampled import SeriesFormula
from sknest.exact._smooth.approximation import formula_of

HAIR = mpq(1, 2**120)
SCALES = [1, 1, 1, 1e-150, 3e-9, 7e11, 1e140]
INTERVALS = [(0, 1), (-1, 1), (-2.5, 0.7), (-5, -4), (1e6, 1e6 + 3), (0, 3e-120), (-1e90, 1e91)]


class Case(NamedTuple):
    approximation: exact.Approximation
    target: Callable  # From a tuple of rationals to a rational.
    borders: tuple = ()  # Points at which the target may jump.


def precisely(function, value):
    with gmpy2.context(precision=400):
        return mpq(function(gmpy2.mpfr(value)))


def random_box(rng, d):
    return [rng.choice(INTERVALS) for _ in range(d)]


def ends_of(bounds):
    return [(mpq(low), mpq(high)) for low, high in bounds]


def random_point(rng, bounds):
    def share():
        on_a_digit = mpq(rng.randint(1, 64), 64)
        return rng.choice([0, 1, mpq(rng.randint(1, 998), 999), on_a_digit, on_a_digit - HAIR])

    return tuple(low + (high - low) * share() for low, high in ends_of(bounds))


def neighbours(point, bounds):
    for axis, (low, high) in enumerate(ends_of(bounds)):
        for step in (-HAIR, HAIR):
            moved = point[axis] + step * (high - low)
            if low <= moved <= high:
                yield (*point[:axis], moved, *point[axis + 1 :])


def random_form(rng, box):
    """The weights and bias of an affine function that is of about unit size on the box."""
    weights = [rng.choice([-3, -1, 0, 1, 2]) / (3 * (high - low)) for low, high in ends_of(box)]
    return weights, mpq(rng.randint(-3, 3), 4) - dot(weights, [mpq(low) for low, _ in box])


def dot(weights, x):
    return sum(w * t for w, t in zip(weights, x, strict=True))


def random_tol(rng):
    return mpq(1, rng.choice([3, 50, 10**3, 10**5]))


def linear(rng, box, scale):
    weights, bias = random_form(rng, box)
    weights = [w * scale for w in weights]
    bias = bias * scale
    return Case(exact.linear(weights, bias, bounds=box), lambda x: dot(weights, x) + bias)


def polynomial(rng, box, scale):
    radii = [max(-low, high) for low, high in ends_of(box)]
    indices = [tuple(rng.randint(0, 3) for _ in box) for _ in range(rng.randint(1, 4))]
    terms = {k: scale * rng.randint(-9, 9) / 7 / math.prod(map(pow, radii, k)) for k in indices}
    tol = scale * random_tol(rng)
    approximation = exact.polynomial(terms, tol=tol, bounds=box)
    assert approximation.error_bound <= tol
    return Case(
        approximation, lambda x: sum(c * math.prod(map(pow, x, k)) for k, c in terms.items())
    )


def linear_product(rng, box, scale):
    forms = [random_form(rng, box) for _ in range(rng.randint(1, 2))]
    forms += [forms[0], ([0] * len(box), scale)]
    tol = scale * random_tol(rng)
    approximation = exact.linear_product(*zip(*forms, strict=True), tol=tol, bounds=box)
    assert approximation.error_bound <= tol
    return Case(approximation, lambda x: math.prod(dot(w, x) + b for w, b in forms))


def wave(rng, box, scale):
    """Return a sine as a function of rationals, the same on arrays, and its greatest frequency."""
    weights, bias = random_form(rng, box)
    weights[0] = weights[0] * 3 or 1 / (mpq(box[0][1]) - mpq(box[0][0]))

    def target(x):
        return scale * precisely(gmpy2.sin, dot(weights, x) + bias)

    def f(X):
        return [float(target(tuple(map(mpq, row)))) for row in X.tolist()]

    return target, f, max(map(abs, weights))


def chebyshev(rng, box, scale):
    widths = [high - low for low, high in box]
    if max(widths) > 9 * min(widths):  # One derivative bound serves all the axes.
        return polynomial(rng, box, scale)
    target, f, rate = wave(rng, box, scale)
    tol = scale * random_tol(rng)
    approximation = exact.chebyshev(f, lambda k: scale * rate**k, tol=tol, bounds=box)
    assert approximation.error_bound <= tol
    return Case(approximation, target)


def shallow(rng, box, scale):
    target, f, rate = wave(rng, box, scale)
    tol = scale * random_tol(rng)
    approximation = exact.shallow(f, scale * rate**2, tol=tol, bounds=box)
    assert approximation.error_bound <= tol
    return Case(approximation, target)


def digits(rng, box, scale):
    return Case(exact.digits(rng.randint(1, 12), bounds=box), lambda x: x[0])


def leaf(rng, box, scale):
    kinds = [linear, polynomial, linear_product, chebyshev]
    if len(box) == 1:
        kinds.append(shallow)
    return rng.choice(kinds)(rng, box, scale)


def anything(rng, box, scale, depth):
    if not depth:
        return leaf(rng, box, scale)
    kind = rng.choice([total, product, composition, tiles, patches])
    return kind(rng, box, scale, rng.randrange(depth))


def widened(rng, box):
    return [(low - (high - low) * rng.choice([0, 0.5]), high) for low, high in box]


def borders_of(cases):
    return tuple(point for case in cases for point in case.borders)


def total(rng, box, scale, depth):
    cases = [anything(rng, b, scale, depth) for b in (box, widened(rng, box))]
    cases += cases[: rng.randint(0, 1)]
    weights = [mpq(rng.randint(-5, 5), 3) for _ in cases]
    bias = scale * rng.randint(-1, 1)
    return Case(
        exact.add([case.approximation for case in cases], weights, bias),
        lambda x: dot(weights, [case.target(x) for case in cases]) + bias,
        borders_of(cases),
    )


def product(rng, box, scale, depth):
    cases = [anything(rng, box, scale, depth), leaf(rng, widened(rng, box), mpq(1))]
    cases += cases[1:] * rng.randint(0, 2)
    factors = [case.approximation for case in cases]
    approximation = exact.multiply(factors)
    if rng.random() < 0.5:  # Now the truncation is most of the error.
        tol = 20 * approximation.error_bound + Fraction(scale) / 100
        approximation = exact.multiply(factors, tol=tol)
        assert approximation.error_bound <= tol
    return Case(approximation, lambda x: math.prod(c.target(x) for c in cases), borders_of(cases))


def composition(rng, box, scale, depth):
    """The outer interval is drawn around the values seen, and may well be too narrow."""
    inner = anything(rng, box, mpq(rng.choice(SCALES)), depth)
    seen = [inner.target(random_point(rng, box)) for _ in range(30)]
    size = max(map(abs, seen)) or 1
    room = size * rng.choice([0, 0, mpq(1, 1000), 1, 9])
    interval = [(float(min(seen) - room), float(max(*seen, min(seen) + size / 8) + room))]
    outer = leaf(rng, interval, scale)
    ((low, high),) = ends_of(interval)
    try:
        approximation = exact.compose(outer.approximation, inner.approximation, clip=False)
    except ValueError as error:
        # A refusal must be true too.
        extremes = (formula_of(inner.approximation).maximum(sign).point for sign in (-1, 1))
        is_inside = all(low <= inner.target(point) <= high for point in extremes)
        assert not is_inside or "could not be proved" in str(error)  # noqa: PT017
        approximation = exact.compose(outer.approximation, inner.approximation, clip=True)
        return Case(
            approximation,
            lambda x: outer.target((min(max(inner.target(x), low), high),)),
            inner.borders,
        )
    return Case(approximation, lambda x: outer.target((inner.target(x),)), inner.borders)


def tiles(rng, box, scale, depth):
    def cut(box, axis):
        low, high = box[axis]
        joint = low + (high - low) * rng.choice([0.3, 0.5])
        return joint, [[*box[:axis], s, *box[axis + 1 :]] for s in ((low, joint), (joint, high))]

    first = rng.randrange(len(box))
    second = rng.randrange(len(box))
    first_joint, (below, above) = cut(box, first)
    second_joint, boxes = cut(above, second)
    cases = [anything(rng, below, scale, depth), *(leaf(rng, tile, scale) for tile in boxes)]
    corners = [corner for tile in boxes for corner in itertools.product(*ends_of(tile))]

    def target(x):
        if x[first] < first_joint:
            return cases[0].target(x)
        return cases[1 if x[second] < second_joint else 2].target(x)

    joined = exact.piecewise([case.approximation for case in cases])
    return Case(joined, target, (*borders_of(cases), *corners))


def patches(rng, box, scale, depth):
    smaller = [(low + (high - low) / 4, high - (high - low) / 8) for low, high in box]
    cases = [leaf(rng, smaller, scale), leaf(rng, box, scale), anything(rng, box, scale, depth)]
    # Every face of a region passes through that region's own point.
    points = [random_point(rng, smaller), random_point(rng, box)]
    matrices = [[random_form(rng, box)[0] for _ in range(rng.randint(1, 2))] for _ in points]
    regions = [(A, [dot(row, p) for row in A]) for A, p in zip(matrices, points, strict=True)]

    def target(x):
        for case, bounds, (A, b) in zip(cases, (smaller, box), regions, strict=False):
            in_box = all(
                low <= t <= high for t, (low, high) in zip(x, ends_of(bounds), strict=True)
            )
            if in_box and all(dot(row, x) <= limit for row, limit in zip(A, b, strict=True)):
                return case.target(x)
        return cases[-1].target(x)

    return Case(
        exact.piecewise([case.approximation for case in cases], regions=[*regions, None]),
        target,
        (*points, *itertools.product(*ends_of(smaller)), *borders_of(cases)),
    )


def refute(rng, case):
    """Check the error, max_abs, the Lipschitz constant, and the range that compose relies on."""
    approximation, target, borders = case
    bounds = approximation.bounds
    formula = formula_of(approximation)
    ends = ends_of(bounds)
    borders = [p for p in borders if all(a <= t <= b for t, (a, b) in zip(p, ends, strict=True))]
    borders = rng.sample(borders, min(len(borders), 4))
    points = [*itertools.product(*ends), *(random_point(rng, bounds) for _ in range(10)), *borders]
    points += [near for point in borders for near in neighbours(point, bounds)]
    slack = mpq(approximation.max_abs + approximation.error_bound) / 2**350  # The oracle's own.
    for x in points:
        output = mpq(approximation.network(x))
        true = target(x)
        assert abs(output - true) <= mpq(approximation.error_bound) + slack
        assert abs(output) <= approximation.max_abs
        if approximation.lipschitz is not None:
            for y in neighbours(x, bounds):
                distance = max(abs(a - b) for a, b in zip(x, y, strict=True))
                assert abs(target(y) - true) <= mpq(approximation.lipschitz) * distance + slack
    for x, y in itertools.pairwise(rng.sample(points, 6)):
        between = tuple(Interval(*sorted(pair)) for pair in zip(x, y, strict=True))
        for values in (formula.at(x), formula.enclose(between), formula.enclose(formula.box)):
            assert values.low - slack <= target(x) <= values.high + slack


def draw(kind, seed, most_features):
    rng = random.Random(f"{kind.__name__} {seed}")
    box = random_box(rng, 1 + seed % most_features)
    return rng, box if seed % 2 else box[:1] * len(box), mpq(rng.choice(SCALES))


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("kind", [linear, polynomial, linear_product, chebyshev, shallow, digits])
def test_no_bound_of_a_single_function_is_refuted(kind, seed):
    rng, box, scale = draw(kind, seed, 1 if kind in (shallow, digits) else 3)
    case = kind(rng, box, scale)
    formula_of(case.approximation).maximum(1)
    refute(rng, case)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", [total, product, composition, tiles, patches])
def test_no_bound_of_a_nested_combination_is_refuted(kind, seed):
    rng, box, scale = draw(kind, seed, 3)
    refute(rng, kind(rng, box, scale, depth=3 - len(box)))


@pytest.mark.parametrize("seed", range(6))
def test_a_sum_of_products_is_close_to_its_one_series(seed):
    rng = random.Random(seed)
    box = [(-1, 0.5), (0.1, 1)][: 1 + seed % 2]
    a, b, c = (kind(rng, widened(rng, box), mpq(3)) for kind in (chebyshev, chebyshev, polynomial))
    whole = (a.approximation - c.approximation) * b.approximation * -2 + 1
    formula = formula_of(whole)
    series = SeriesFormula(formula.box, *formula.expansion(formula.box))
    for x in (random_point(rng, whole.bounds) for _ in range(20)):
        values = series.at(x)
        assert values.low <= (a.target(x) - c.target(x)) * b.target(x) * -2 + 1 <= values.high
        assert values.width <= 2 * whole.error_bound


@pytest.mark.parametrize("seed", range(10))
def test_the_search_bounds_a_polynomial_tightly(seed):
    rng = np.random.default_rng(seed)
    series = np.polynomial.Polynomial(rng.normal(size=8))
    roots = series.deriv().roots()
    values = series(np.r_[-1, 1, roots.real[np.isreal(roots) & (abs(roots) < 1)]])
    formula = formula_of(exact.polynomial(series.coef, tol=1, bounds=[(-1, 1)]))
    assert float(formula.maximum(1).bound) == pytest.approx(values.max(), abs=1e-12)
    assert float(formula.maximum(-1).bound) == pytest.approx(-values.min(), abs=1e-12)


@pytest.mark.parametrize("precision", [1e-1, 1e-3, 1e-9])
@pytest.mark.parametrize("seed", range(6))
def test_the_search_in_floats_bounds_the_exact_maximum(seed, precision):
    rng = np.random.default_rng(seed)
    d = 1 + seed % 3
    scale = mpq(SCALES[1 + seed])
    powers = rng.integers(-9, 9, (7 - d,) * d).astype(object) * scale
    box = [(-1, 0.75), (-0.5, 1), (0.1, 1)][:d]
    formula = formula_of(exact.polynomial(dict(np.ndenumerate(powers)), tol=scale, bounds=box))
    reached = formula.at(formula.maximum(1).point).low
    dense = DensePolynomial(powers, formula.box, is_chebyshev=False)
    maximum = dense.maximize_in_floats(1, Maximum(1000 * scale), scale * mpq(precision))
    assert reached <= maximum.bound <= reached + scale * mpq(1.01 * precision)


def test_no_bound_of_a_high_degree_is_refuted():
    approximation = exact.chebyshev(lambda X: np.sin(200 * X), lambda k: 200**k, tol=0.01)
    formula = formula_of(approximation)
    rng = random.Random(0)
    for x in (mpq(rng.randint(1, 998), 999) for _ in range(20)):
        values = formula.enclose((Interval(x, x + mpq(1, 10 ** rng.randint(3, 6))),))
        assert values.low <= precisely(gmpy2.sin, 200 * x) <= values.high
    assert 1 <= formula.maximum(-1).bound <= 1 + approximation.error_bound
