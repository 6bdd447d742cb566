"""Each result of Liang and Srikant, against exact or 200-bit arithmetic."""

import functools
import itertools
import math
import random
from fractions import Fraction

import gmpy2
import numpy as np
import pytest

from sknest import exact

TOLS = [Fraction(1, 2**bits) for bits in (10, 20, 40)]


@pytest.fixture(autouse=True)
def _long_floats():
    with gmpy2.context(precision=200):
        yield


def points(bounds, count=8):
    """The corners, and random points, half of them just under a multiple of a power of two."""
    rng = random.Random(0)
    ends = [tuple(map(Fraction, pair)) for pair in bounds]
    yield from itertools.product(*ends)
    for i in range(count):
        shares = [Fraction(rng.randint(1, 998), 999) for _ in ends]
        if i % 2:
            shares = [Fraction(rng.randint(1, 8), 8) - Fraction(1, 2**90) for _ in ends]
        yield tuple(low + (high - low) * u for (low, high), u in zip(ends, shares, strict=True))


def truncated(x, bounds, n_digits):
    def one(value, low, high):
        level = min((value - low) / (high - low) * 2**n_digits // 1, 2**n_digits - 1)
        return low + (high - low) * Fraction(level, 2**n_digits)

    return [one(value, *map(Fraction, ends)) for value, ends in zip(x, bounds, strict=True)]


def assert_proved(approximation, target, tol):
    assert approximation.network.height == 1
    assert approximation.error_bound <= tol
    for x in points(approximation.bounds):
        output = approximation.network(x)
        assert abs(gmpy2.mpq(output) - target(*map(gmpy2.mpq, x))) <= approximation.error_bound
        assert abs(output) <= approximation.max_abs


def units(approximation):
    return approximation.network.n_relu_units + approximation.network.n_step_units


def on_columns(formula):
    return lambda X: formula(*X.T)


def decay(tol, bounds=None):
    return exact.chebyshev(on_columns(lambda x: np.exp(-x)), lambda k: 1, tol=tol, bounds=bounds)


@functools.cache
def sine(tol):
    return exact.chebyshev(on_columns(np.sin), lambda k: 1, tol=tol)


@pytest.mark.parametrize("bounds", [[(0, 1)], [(-3, 0.1)]])
@pytest.mark.parametrize("n", [1, 5, 60])
def test_digits_truncate_and_clamp(n, bounds):
    digits = exact.digits(n, bounds=bounds)
    network = digits.network
    assert (network.depth, network.n_step_units, network.n_relu_units) == (n, n, 0)
    assert_proved(digits, lambda x: x, 3.2 / 2**n)
    assert all([network(x)] == truncated(x, bounds, n) for x in points(bounds))
    assert (network(-9), network(9)) == (network(bounds[0][0]), network(bounds[0][1]))


@pytest.mark.parametrize("tol", TOLS)
def test_theorem_1_the_square(tol):
    square = exact.polynomial([0, 0, 1], tol=tol)
    n = round(math.log2(2 / tol))
    assert_proved(square, lambda x: x * x, tol)
    assert (square.network.n_step_units, square.network.n_relu_units) == (n, n)
    assert square.network.depth == n + 2
    assert 1 - square.network(1) > 0.99 * square.error_bound


@pytest.mark.parametrize("bounds", [[(0, 1)], [(-2.5, 0.7)], [(-5, -4)]])
@pytest.mark.parametrize("degree", [0, 1, 2, 7])
def test_theorem_2_polynomials(degree, bounds):
    rng = random.Random(degree)
    coefficients = [Fraction(rng.choice([-9, -2, 1, 5]), 7) for _ in range(degree + 1)]

    def target(x):
        return sum(c * x**k for k, c in enumerate(coefficients))

    polynomial = exact.polynomial(coefficients, tol=1e-5, bounds=bounds)
    assert_proved(polynomial, target, 1e-5)
    n = polynomial.network.n_step_units
    assert polynomial.network.n_relu_units == max(degree - 1, 0) * n
    assert all(polynomial.network(x) == target(*truncated(x, bounds, n)) for x in points(bounds))


@pytest.mark.parametrize("tol", TOLS)
@pytest.mark.parametrize("p", [4, 32])
def test_theorem_2_sizes(p, tol):
    network = exact.polynomial([Fraction(1, p)] * (p + 1), tol=tol).network
    v = math.log2(p / tol)
    assert network.depth <= 2 * p + v
    assert network.n_step_units <= v
    assert network.n_relu_units <= p * v


@pytest.mark.parametrize("tol", TOLS)
def test_theorem_4_smooth_functions(tol):
    # The k-th derivative of 1 / (1 + x) is k! at 0, so it is only just smooth enough.
    smooth = exact.chebyshev(on_columns(lambda x: 1 / (1 + x)), math.factorial, tol=tol)
    assert_proved(smooth, lambda x: 1 / (1 + x), tol)
    v = math.log2(2 / tol)
    assert smooth.network.depth <= 2 * v + 2
    assert smooth.network.n_step_units <= v + 2
    assert v**2 / 4 <= smooth.network.n_relu_units <= v**2 / 2


def test_a_high_degree_signed_target_on_any_interval():
    wave = exact.chebyshev(
        on_columns(lambda x: 50 * np.sin(8 * x)), lambda k: 50 * 8**k, tol=1e-9, bounds=[(-4, 3.3)]
    )
    assert_proved(wave, lambda x: 50 * gmpy2.sin(8 * x), 1e-9)


def test_a_smooth_function_of_three_variables():
    f = on_columns(lambda x, y, z: np.cos(x - y + z))
    smooth = exact.chebyshev(f, lambda k: 1, tol=1e-6, bounds=[(0, 1), (-1, 1), (2, 2.5)])
    assert_proved(smooth, lambda x, y, z: gmpy2.cos(x - y + z), 1e-6)


@pytest.mark.parametrize("k", [2, 20])
def test_corollary_5_linear_combinations(k):
    def mean(x, exp):
        return sum((-1) ** i * exp(-x * i / k) for i in range(1, k + 1)) / k

    combined = exact.chebyshev(on_columns(lambda x: mean(x, np.exp)), lambda _: 1, tol=1e-9)
    assert_proved(combined, lambda x: mean(x, gmpy2.exp), 1e-9)
    assert units(combined) <= units(decay(1e-9))


@pytest.mark.parametrize("k", [2, 5])
def test_corollary_6_products(k):
    def leibniz(order):
        return math.factorial(order) * math.comb(order + k - 1, k - 1)

    product = exact.chebyshev(on_columns(lambda x: (1 + x) ** -k), leibniz, tol=1e-9)
    assert_proved(product, lambda x: (1 + x) ** -k, 1e-9)
    N = math.ceil(4 * k * math.log2(4 * k) + 4 * k + 2 * math.log2(2e9))
    assert product.network.depth <= N
    assert units(product) <= N**2


@pytest.mark.parametrize("k", [2, 4])
def test_corollary_7_compositions(k):
    chain = stage = decay(1e-8 / k)
    for _ in range(k - 1):
        chain = exact.compose(stage, chain)

    def target(x):
        for _ in range(k):
            x = gmpy2.exp(-x)
        return x

    assert_proved(chain, target, 1e-8)
    assert units(chain) == k * units(stage) + 2 * (k - 1)


def test_composition_clips_on_request_and_magnifies_the_inner_error():
    inner = exact.polynomial([0, 0, 2], tol=1e-3)
    composed = exact.compose(exact.linear([100]), inner, clip=True)
    assert composed.error_bound == 100 * inner.error_bound
    assert_proved(composed, lambda x: 100 * min(2 * x * x, 1), 0.1)


@pytest.mark.parametrize(("p", "d"), [(1, 2), (3, 3), (6, 2)])
def test_theorem_8_products_of_signed_linear_forms(p, d):
    rng = random.Random(p)
    bounds = [(-1, 1), (0, 1), (0.5, 0.75)][:d]
    weights = [[Fraction(rng.choice([-1, 1]), 2 * d) for _ in range(d)] for _ in range(p)]
    biases = [Fraction(rng.choice([-1, 1]), 2) * (i % 2) for i in range(p)]

    def target(*x):
        return math.prod(np.dot(row, x) + b for row, b in zip(weights, biases, strict=True))

    product = exact.linear_product(weights, biases, tol=1e-6, bounds=bounds)
    assert_proved(product, target, 1e-6)
    network = product.network
    n = network.n_step_units // d
    assert n <= math.log2(p * d / 1e-6)
    assert (network.n_relu_units, network.depth) == ((p - 1) * d * n, n + 2 * (p - 1))
    assert all(network(x) == target(*truncated(x, bounds, n)) for x in points(bounds))


@pytest.mark.parametrize("density", [0.3, 1])
@pytest.mark.parametrize(("p", "d"), [(5, 2), (4, 3), (3, 4)])
def test_theorem_9_multivariate_polynomials(p, d, density):
    rng = random.Random(p)
    bounds = [(-1, 1), (0, 1), (-1, -0.3), (0, 0.5)][:d]
    indices = [k for k in itertools.product(range(p + 1), repeat=d) if sum(k) <= p]
    chosen = rng.sample(indices, round(density * len(indices)))
    terms = {k: Fraction(rng.choice([-1, 1]), len(chosen)) for k in chosen}

    def target(*x):
        return sum(c * math.prod(map(pow, x, k)) for k, c in terms.items())

    polynomial = exact.polynomial(terms, tol=1e-5, bounds=bounds)
    assert_proved(polynomial, target, 1e-5)
    network = polynomial.network
    v = math.log2(p * d / 1e-5)
    assert network.depth <= 4 * p + v
    assert units(polynomial) <= p**2 * math.comb(p + d - 1, d - 1) * v
    n = network.n_step_units // d
    assert all(network(x) == target(*truncated(x, bounds, n)) for x in points(bounds, 4))


def test_corollary_10_a_smooth_function_of_a_polynomial():
    inner = exact.polynomial({(2, 1): 0.5, (0, 3): 0.5}, tol=5e-8)
    assert_proved(
        exact.compose(sine(5e-8), inner), lambda x, y: gmpy2.sin((x * x * y + y**3) / 2), 1e-7
    )


@pytest.mark.parametrize("d", [1, 2, 4])
def test_corollary_13_the_gaussian(d):
    squares = exact.polynomial({tuple(2 * row): 0.5 for row in np.eye(d, dtype=int)}, tol=5e-7)
    gaussian = exact.compose(decay(5e-7, [(0, d / 2)]), squares)
    assert_proved(gaussian, lambda *x: gmpy2.exp(-sum(t * t for t in x) / 2), 1e-6)
    v = math.log2(d / 1e-6) + 3
    assert gaussian.network.depth <= 3 * v
    assert units(gaussian) <= 2 * d * v + v**2 / 2


@pytest.mark.parametrize("d", [2, 4])
def test_corollary_14_ridge_functions(d):
    ridge = exact.compose(sine(1e-7), exact.linear([Fraction(1, d)] * d))
    assert_proved(ridge, lambda *x: gmpy2.sin(sum(x) / d), 1e-7)
    assert units(ridge) == units(sine(1e-7)) + 2


def test_piecewise_smooth_functions():
    pieces = [
        exact.linear([-30], -100, bounds=[(-2, -1)]),
        exact.polynomial([0, 0, 0, 1], tol=1e-7, bounds=[(-1, 0.3)]),
        decay(1e-7, [(0.3, 2)]),
    ]
    joined = exact.piecewise(pieces)

    def target(x):
        if x < -1:
            return -30 * x - 100
        return x**3 if x < 0.3 else gmpy2.exp(-x)

    assert_proved(joined, target, 1e-7)
    for joint, left, right in ((-1, *pieces[:2]), (Fraction(0.3), *pieces[1:])):
        under = joint - Fraction(1, 2**200)
        assert joined.network(joint) == right.network(joint)
        assert joined.network(under) == left.network(under)
    assert joined.network(-50) == -40
    assert units(joined) <= sum(map(units, pieces)) + 3 * len(pieces)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
def test_the_shallow_network_grows_as_the_root_and_respects_theorem_11(tol):
    shallow = exact.shallow(on_columns(np.square), 2, tol=tol, bounds=[(-1, 1)])
    assert_proved(shallow, lambda x: x * x, tol)
    assert shallow.network.depth == 1
    assert shallow.lipschitz >= 2
    least = exact.size_lower_bound(2, tol=tol, depth=1, length=2)
    assert least <= units(shallow) <= 1.01 * tol**-0.5 + 2 <= 2 * least


def test_theorem_11_admits_the_network_that_refutes_its_printed_form():
    network = exact.paper.piecewise_linear([Fraction(1, 3)], [Fraction(1, 18)], (0, Fraction(4, 3)))
    grid = [Fraction(k, 90) for k in range(91)]
    assert max(abs(network(x) - x * x) for x in grid) == Fraction(1, 18)
    assert network.n_relu_units == exact.size_lower_bound(2, tol=Fraction(1, 18), depth=1) == 1


def most_pieces(n_units, depth):
    depths = range(1, min(depth, n_units) + 1)
    return max(((Fraction(n_units, L) + 1) ** L for L in depths), default=1)


@pytest.mark.parametrize("tol", [1, 0.1, 1e-3, 1e-6])
def test_the_lower_bound_is_the_first_size_with_enough_pieces(tol):
    needed = Fraction(2, 16) / Fraction(tol)
    for depth in (1, 2, 3, 7, 30):
        first = next(N for N in itertools.count() if most_pieces(N, depth) ** 2 >= needed)
        assert exact.size_lower_bound(2, tol=tol, depth=depth) == first
    assert exact.size_lower_bound(2, tol=tol) == first


@pytest.mark.parametrize("tol", TOLS)
def test_corollary_12_deep_sizes_are_polylogarithmic_in_shallow_ones(tol):
    deep = decay(tol)
    shallow = exact.size_lower_bound(1 / math.e, tol=tol, depth=1)
    assert (
        exact.size_lower_bound(1 / math.e, tol=tol)
        <= units(deep)
        <= 4 * math.log2(2 * shallow) ** 2
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.digits(10**6), "Lower n_digits"),
        (lambda: exact.polynomial([], tol=1), "non-empty"),
        (lambda: exact.polynomial({(1,): 1, (1, 1): 1}, tol=1), "one length"),
        (lambda: exact.polynomial({(-1,): 1}, tol=1), "exponent"),
        (lambda: exact.polynomial({(10**9,): 1}, tol=1), "lower the degree"),
        (lambda: exact.polynomial([1], tol=0), "tol must be positive"),
        (lambda: exact.polynomial([1], tol=1, bounds=[(0, 1)] * 2), "each of the 1"),
        (lambda: exact.chebyshev(np.sin, lambda k: -1, tol=1), "negative"),
        (
            lambda: exact.chebyshev(np.sin, lambda k: math.factorial(k) * 5.0**k, tol=0.1),
            "too fast",
        ),
        (lambda: sine(1e-17), "cannot be proved"),
        (lambda: exact.linear_product([1, 2], tol=1), "shape"),
        (lambda: exact.compose(exact.linear([1, 1]), sine(1)), "one variable"),
        (lambda: exact.piecewise([sine(1), sine(1)]), "where the last ends"),
        (lambda: exact.shallow(np.sin, 1, tol=1e-20), "too long"),
        (lambda: exact.shallow(lambda X: X + 1e15, 1, tol=1e-3), "cannot be proved"),
    ],
)
def test_a_bad_request_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
