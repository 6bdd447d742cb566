"""Sums, products, compositions and joins: their rules, their sizes and their refusals."""

import dataclasses
import itertools
import math
import pickle
import types
import warnings
from fractions import Fraction

import numpy as np
import pytest

from sknest import exact
from sknest.nn import from_exact

HAIR = Fraction(1, 2**200)
SQUARE = [(0, 1), (0, 1)]


def square(tol=1e-6, bounds=None):
    return exact.polynomial([0, 0, 1], tol=tol, bounds=bounds)


def smooth(f, rate=1, tol=1e-8, bounds=None, size=1):
    return exact.chebyshev(lambda X: f(*X.T), lambda k: size * rate**k, tol=tol, bounds=bounds)


def decay(bounds=None, tol=1e-8):
    return smooth(lambda t: np.exp(-t), tol=tol, bounds=bounds)


def level(value, bounds):
    return exact.linear([0] * len(bounds), value, bounds=bounds)


def units(approximation):
    return approximation.network.n_relu_units + approximation.network.n_step_units


def unit_norm(d, bounds):
    return exact.polynomial(
        {tuple(2 * row): Fraction(1, d) for row in np.eye(d, dtype=int)}, tol=1e-6, bounds=bounds
    )


def by_hand(approximation):
    """A copy that has only the public attributes."""
    return dataclasses.replace(approximation)


def test_a_sum_is_that_of_the_networks_and_takes_no_more_units():
    a = square(bounds=[(-1, 2)])
    b = decay([(0, 3)])
    total = exact.add([a, b, a], [-3, Fraction(1, 7), 1], bias=0.5)
    assert total.bounds == ((0, 2),)
    assert units(total) == units(a) + units(b)
    assert total.error_bound == 4 * a.error_bound + b.error_bound / 7
    for x in (0, 0.3, 2):
        assert total.network(x) == -2 * a.network(x) + b.network(x) / 7 + Fraction(1, 2)


def test_a_term_of_no_weight_costs_nothing():
    jump = exact.piecewise([level(0, [(0, 0.5)]), square(bounds=[(0.5, 1)])])
    total = exact.add([jump, exact.linear([2])], [0, 1])
    assert (units(total), total.error_bound, total.lipschitz) == (0, 0, 2)
    assert (0 * jump).network(0.7) == 0
    assert (jump + 1).lipschitz is None


@pytest.mark.parametrize("two", [2, 2.0, Fraction(2), np.float32(2), np.float64(2), np.int64(2)])
def test_operators_take_numbers_on_either_side(two):
    x = exact.linear([1])
    results = [x + two, two + x, x - two, two - x, x * two, two * x, x / two, -x, sum([x, x, x])]
    expected = [2.25, 2.25, -1.75, 1.75, 0.5, 0.5, 0.125, -0.25, 0.75]
    assert [result.network(0.25) for result in results] == expected


@pytest.mark.parametrize("k", [2, 3, 8, 21])
def test_a_product_meets_tol_with_units_in_proportion_to_its_factors(k):
    factors = [exact.linear([Fraction((-1) ** i, 2)], Fraction(1, 2)) for i in range(k)]
    product = exact.multiply(factors, tol=1e-9)
    n_digits = math.ceil(math.log2(2 * (k - 1) / 1e-9))
    assert 0.5e-9 <= product.error_bound <= 1e-9
    assert units(product) <= 2 * (k - 1) * n_digits
    assert product.network.depth <= (n_digits + 2) * math.ceil(math.log2(k))
    for x in (0, Fraction(1, 3), 1):
        true = math.prod(factor.network(x) for factor in factors)
        assert abs(product.network(x) - true) <= product.error_bound


def test_the_default_product_adds_little_to_what_its_factors_bring():
    a = square()
    b = decay()
    x = exact.linear([3])
    brought = (a.max_abs + a.error_bound) * (b.max_abs + b.error_bound) - a.max_abs * b.max_abs
    assert brought < (a * b).error_bound <= brought * Fraction(17, 16) * (1 + 1e-12)
    assert 0 < (x * x).error_bound <= 9 * 2**-52
    assert (a * (0 * x)).network(0.5) == (a * (0 * x)).error_bound == 0


def test_a_repeated_factor_is_wired_once():
    f = decay()
    assert units(f * decay()) - units(f * f) == units(f)


def test_products_and_regions_survive_a_float64_copy():
    x, y = exact.linear([1, 0]), exact.linear([0, 1])
    joined = exact.piecewise([x * (y - 0.3), -x], regions=[([[1, 2]], [1]), None])
    X = np.random.default_rng(0).random((20, 2))
    assert from_exact(joined.network, X)[0].weight.shape[1] == 2


BOX_3 = [(-1, 1)] * 3
TOUCHING = {
    "a sampled function, at an end": decay,
    "a sampled function, at many peaks": lambda: smooth(
        lambda x: (1 + np.sin(8 * x)) / 2, 8, bounds=[(-4, 3)]
    ),
    "a sampled function, along a flat tail": lambda: decay([(0, 40)]),
    "a sampled function, along two edges": lambda: smooth(
        lambda x, y: np.sin(x) * np.sin(y), tol=1e-6, bounds=[(0, 2), (0, 2)]
    ),
    "a sampled function, along a diagonal": lambda: smooth(
        lambda x, y: np.sin(x + y), bounds=[(0.2, 1.2)] * 2
    ),
    "a quartic, along a curve": lambda: exact.polynomial(
        {(2, 0): 1, (1, 2): -2, (0, 4): 1}, tol=1e-9
    ),
    "a broken line": lambda: exact.shallow(lambda X: np.sin(X), 1, tol=1e-3, bounds=[(0, 3)]),
    "digits": lambda: exact.digits(8),
    "a parabola, inside its interval": lambda: exact.polynomial(
        [0, 6, -9], tol=1e-6, bounds=[(0, 0.5)]
    ),
    "a product of linear forms": lambda: exact.linear_product([[4], [-1]], [0, 1], tol=1e-6),
    "a norm in twenty variables": lambda: unit_norm(20, [(-1, 1)] * 20),
    "a quadratic, on a plane": lambda: exact.polynomial(
        {(2, 0, 0): 1 / 16, (1, 1, 0): -6 / 16, (0, 2, 0): 9 / 16}, tol=1e-6, bounds=BOX_3
    ),
    "a square, on a sphere": lambda: exact.multiply([unit_norm(3, BOX_3) - 0.5] * 2) * 4,
    "a ridge, on many planes": lambda: exact.compose(
        smooth(lambda t: np.sin(t) ** 2, 2, bounds=[(-6, 6)]), exact.linear([1, 2, 3], bounds=BOX_3)
    ),
    "a product of sampled functions": lambda: 2 * smooth(np.sin) * smooth(np.cos, bounds=[(0, 2)]),
    "a sum of sampled functions": lambda: (smooth(np.sin) + smooth(np.cos)) / math.sqrt(2),
    "pieces": lambda: exact.piecewise([square(bounds=[(-1, 0)]), decay()]),
}


@pytest.mark.parametrize("name", TOUCHING)
def test_an_inner_function_may_touch_the_ends_but_not_cross_them(name):
    inner = TOUCHING[name]()
    outer = decay()
    plain = outer.error_bound + inner.error_bound
    assert plain <= exact.compose(outer, inner).error_bound <= plain * Fraction(3, 2)
    margin = float(8 * inner.error_bound)
    with pytest.raises(ValueError, match=r"must stay in the interval.*outside by"):
        exact.compose(decay([(margin, 1 - margin)]), inner)


def test_touching_an_end_is_proved_exactly_for_a_polynomial():
    smoothstep = exact.polynomial([0, 0, 3, -2], tol=1e-9)
    outer = decay()
    composed = exact.compose(outer, smoothstep, clip=False)
    assert composed.error_bound == outer.error_bound + smoothstep.error_bound


def test_a_peak_of_a_sum_of_compositions_is_found_in_several_variables():
    sine = smooth(np.sin, tol=1e-4, bounds=[(-2, 2)])
    variables = [exact.linear(row, bounds=[(-2, 2)] * 4) for row in np.eye(4)]
    total = exact.add([exact.compose(sine, x) for x in variables])
    with pytest.raises(ValueError, match=r"it is 3\.9.*outside by"):
        exact.compose(square(bounds=[(-5, 3.9)]), total)


def test_weights_that_add_up_to_one_in_decimal_are_accepted():
    inner = exact.linear([0.1] * 10)
    composed = exact.compose(square(1e-30), inner)
    true = (10 * Fraction(0.1)) ** 2
    assert 1e-30 < true - composed.network([1] * 10) <= composed.error_bound <= 1e-15


@pytest.mark.parametrize("clip", [None, False])
def test_the_refusal_names_a_point_and_an_interval_that_works(clip):
    inner = exact.polynomial([0, 0, 2], tol=1e-3)
    message = r"it is 2.0 at \[1.0\].*bounds=\[\(0.0, 2.0\)\].*clip=True"
    with pytest.raises(ValueError, match=message):
        exact.compose(exact.linear([100]), inner, clip=clip)
    wider = exact.compose(exact.linear([100], bounds=[(0.0, 2.0)]), inner, clip=clip)
    assert abs(wider.network(1) - 200) <= wider.error_bound
    clipped = exact.compose(exact.linear([100]), inner, clip=True)
    assert (clipped.network(1), clipped.error_bound) == (100, 100 * inner.error_bound)


def test_a_narrow_excursion_is_found():
    centre = Fraction(355, 1130)
    top = 1 + Fraction(1, 10**14) * 1000 - centre**2
    with pytest.raises(ValueError, match=r"at \[0.31415"):
        exact.compose(square(), exact.polynomial([top, 2 * centre, -1], tol=1e-13))


def test_a_corner_is_found_among_many_variables():
    with pytest.raises(ValueError, match="must stay"):
        exact.compose(square(), exact.linear([0.01] * 101 + [-1e-9] * 99, 1e-7))


def test_a_polynomial_outside_its_interval_is_covered_by_its_slope_there():
    outer = exact.polynomial([0] * 30 + [1], tol=1e-9)
    composed = exact.compose(outer, exact.polynomial([0, 1.25], tol=0.4))
    error = Fraction(5, 4) ** 30 - composed.network(1)
    assert outer.lipschitz < error <= composed.error_bound


def test_a_sampled_function_that_steepens_in_the_margin_is_refused():
    outer = smooth(lambda t: np.exp(10 * (t - 1)), 10)
    with pytest.raises(ValueError, match="could not be proved"):
        exact.compose(outer, smooth(lambda x: np.sin(x), tol=0.9, bounds=[(0, 3)]))


@pytest.mark.parametrize("excess", [1e-5, 1e-15])
def test_any_excursion_from_a_sampled_function_is_refused_since_it_may_jump_there(excess):
    with pytest.raises(ValueError, match=f"outside by {excess}.*clip=True"):
        exact.compose(decay(), exact.polynomial([-excess, 1], tol=1e-3))


def test_without_clipping_a_margin_is_refused_unless_outer_is_known_there():
    inner = smooth(lambda x: np.sin(x) - 1e-5, tol=1e-3)
    with pytest.raises(ValueError, match="could not be proved"):
        exact.compose(decay(), inner, clip=False)
    for outer in square(), smooth(np.sin, bounds=[(-0.1, 1)]):
        assert exact.compose(outer, inner, clip=False).error_bound < 3e-3


def test_a_search_that_falls_short_is_refused_unless_outer_is_known_beyond():
    # With no slope to go by, the search has only the network's layers, which show little.
    inner = dataclasses.replace(square(), lipschitz=None)
    outer = square()
    with pytest.raises(ValueError, match=r"could not be proved.*clip=True"):
        exact.compose(decay(), inner)
    composed = exact.compose(outer, inner)
    assert composed.error_bound > 100 * exact.compose(outer, inner, clip=True).error_bound


def test_an_approximation_made_by_hand_is_checked_by_its_attributes():
    tent = exact.paper.piecewise_linear([0, 0.3, 1], [0, 1, 0])
    inner = exact.Approximation(tent, Fraction(0), ((0, 1),), Fraction(1), None)
    assert exact.compose(square(), inner).error_bound <= 1.001 * square().error_bound
    assert exact.compose(by_hand(decay()), by_hand(exact.digits(20))).error_bound <= 3e-6
    with pytest.raises(ValueError, match="must stay"):
        exact.compose(square(bounds=[(0, 0.999)]), inner, clip=False)


def test_replacing_the_network_does_not_keep_the_old_range():
    doubled = dataclasses.replace(exact.linear([1]), network=exact.linear([2]).network, max_abs=2)
    with pytest.raises(ValueError, match="must stay"):
        exact.compose(square(), doubled, clip=False)


def test_a_long_chain_composes_and_pickles():
    chain = flip = exact.linear([-1], 1)
    for _ in range(150):
        chain = exact.compose(flip, chain)
    with warnings.catch_warnings(action="error"):
        composed = exact.compose(decay(), pickle.loads(pickle.dumps(chain)))
    assert composed.error_bound == decay().error_bound


def test_a_pickle_keeps_what_is_known_of_the_target():
    parabola = exact.polynomial([0, 4, -4], tol=1e-6)
    restored = pickle.loads(pickle.dumps(parabola))
    expected = exact.compose(decay(), parabola, clip=False).error_bound
    assert exact.compose(decay(), restored, clip=False).error_bound == expected


FORMER_CLASSES = {
    "bernstein": ["Table"],
    "branches": ["Composition", "Pieces", "Product", "Sum"],
    "formula": ["Peak"],
    "intervals": ["Interval"],
    "leaves": ["NearChords", "NearNetwork", "NearSeries", "Polynomial"],
}


@pytest.mark.parametrize("module", FORMER_CLASSES)
def test_a_pickle_that_names_the_formulas_of_0_2_opens(module):
    approximation = by_hand(square())
    vars(approximation)["_formula"] = types.SimpleNamespace(box=(0, 1))
    data = pickle.dumps(approximation, protocol=2)  # It names a class in two lines of text.
    for name in FORMER_CLASSES[module]:
        former = f"sknest.exact._smooth.{module}\n{name}\n".encode()
        restored = pickle.loads(data.replace(b"types\nSimpleNamespace\n", former))
        assert restored.network(0.3) == approximation.network(0.3)
        assert restored.error_bound == approximation.error_bound
        assert not hasattr(restored, "_formula")


def test_tiles_give_each_border_to_the_piece_above():
    boxes = [[(0.3, 1), (0.5, 1)], [(0, 0.3), (0, 1)], [(0.3, 1), (0, 0.5)]]
    network = exact.piecewise([level(i - 1, box) for i, box in enumerate(boxes)]).network
    xs = [-5, 0, Fraction(0.3) - HAIR, 0.3, 1, 5]
    for x, y in itertools.product(xs, [-5, 0, Fraction(1, 2) - HAIR, 0.5, 1, 5]):
        on_the_right = -1 if y >= 0.5 else 1
        assert network(x, y) == (0 if x < 0.3 else on_the_right)


def test_the_first_region_wins_and_keeps_its_border():
    pieces = [level(0, SQUARE), level(1, [(0.25, 0.5)] * 2), level(2, SQUARE)]
    network = exact.piecewise(pieces, regions=[None, ([], []), (np.array([[3, 3]]), [2])]).network
    third = Fraction(1, 3)
    assert network(0.5, 0.5) == network(third, third) == 1
    assert network(Fraction(1, 2) + HAIR, 0.5) == 0
    assert [network(0, 2 * third), network(0, 2 * third + HAIR), network(-9, 0.9)] == [2, 0, 0]


def test_bounds_given_by_hand_are_not_rounded():
    third = Fraction(1, 3)
    piece = dataclasses.replace(exact.linear([1]), bounds=((third, 1),))
    joined = exact.piecewise([piece, level(0, [(1, 2)])])
    assert exact.compose(square(), joined).bounds == ((third, 2),)


def test_a_flat_axis_needs_no_tiling():
    pieces = [level(0, [(0, 1), (2, 2)]), level(1, [(1, 3), (2, 2)])]
    assert [exact.piecewise(pieces).network(x, 2) for x in (0.5, 1)] == [0, 1]


def test_a_piece_counts_for_the_range_only_in_its_region():
    pieces = [exact.linear([2, 2], -0.5), level(0.5, SQUARE)]
    inside = exact.piecewise(pieces, regions=[([[1, 1], [-1, -1]], [0.7, -0.3]), None])
    assert exact.compose(decay(), inside).error_bound == decay().error_bound
    with pytest.raises(ValueError, match="must stay"):
        exact.compose(
            decay(), exact.piecewise(pieces, regions=[([[1, 1]], [0.7]), None]), clip=False
        )


def test_shallow_allows_for_float32():
    def f(X):
        return np.sin(X.astype(np.float32))

    line = exact.shallow(f, 1, tol=2e-5, bounds=[(100, 100.1)])
    errors = [abs(line.network(x) - math.sin(x)) for x in np.linspace(100, 100.1, 200)]
    assert max(errors) <= line.error_bound <= 2e-5
    with pytest.raises(ValueError, match="cannot be proved"):
        exact.shallow(f, 1, tol=1e-6, bounds=[(100, 100.1)])


X = exact.linear([1])
PLANE = exact.linear([1, 1])
HALF = ([[1, 1]], [1])


def copies(count):
    """Distinct networks of 40,000 weights, which share their neurons and so cost little."""
    hinges = [exact.Neuron(dict.fromkeys(range(200), 1), activation="relu")] * 200
    layers = [[exact.Neuron({0: 1})] * 200, hinges, [exact.Neuron({0: 1})]]
    return [dataclasses.replace(X, network=exact.Network(1, layers)) for _ in range(count)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.add([]), "at least one"),
        (lambda: exact.add([X, X], [1]), "one number for each of the 2"),
        (lambda: X + PLANE, r"same number of variables, but have \[1, 2\]"),
        (lambda: X + level(0, [(2, 3)]), "must overlap"),
        (lambda: X * level(0, [(1, 3)]), "join them with piecewise"),
        (lambda: exact.compose(X, X, clip="no"), "clip must be"),
        (lambda: X * math.nan, "finite"),
        (lambda: exact.multiply([X, X], tol=0), "tol must be positive"),
        (lambda: exact.multiply([square(), X], tol=1e-9), "error that the factors bring, 9.5"),
        (lambda: exact.multiply([X] * 5000), "fewer factors"),
        (lambda: exact.multiply([X, X], tol=Fraction(1, 2**100_000)), "bits"),
        (lambda: exact.add(copies(50)), "fewer terms"),
        (lambda: exact.piecewise([PLANE] * 3000, regions=[HALF] * 2999 + [None]), "fewer pieces"),
        (lambda: exact.piecewise([PLANE, PLANE]), "overlap"),
        (lambda: exact.piecewise([PLANE, level(0, [(1, 2), (0, 0.5)])]), "0.25 of its volume"),
        (lambda: exact.piecewise([PLANE, level(0, [(1, 1), (0, 1)])]), "no volume"),
        (lambda: exact.piecewise([PLANE], regions=[HALF]), "give None for the last"),
        (lambda: exact.piecewise([PLANE], regions=[HALF, None]), "one entry for each"),
        (lambda: exact.piecewise([PLANE] * 2, regions=[([1, 1], 1), None]), r"shape \(m, 2\)"),
        (lambda: exact.piecewise([PLANE] * 2, regions=[PLANE, None]), "curved border"),
    ],
)
def test_a_bad_combination_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.add(X, X), "must be a list"),
        (lambda: exact.add([X], 2), "list of numbers"),
        (lambda: exact.multiply([X, 2]), "Each of the factors must be an Approximation"),
        (lambda: exact.compose(np.sin, X), "outer must be an Approximation"),
        (lambda: exact.multiply([X, X], tol="1"), "tol must be a positive number"),
        (lambda: exact.piecewise([X, X], regions=3), "regions must be a list"),
        (lambda: exact.chebyshev(np.sin, 1, tol=0.1), "lambda k: M"),
        (lambda: exact.chebyshev(np.sin, lambda k: None, tol=0.1), "gave None for k=1"),
        (lambda: X + "1", "unsupported operand"),
        (lambda: X / X, "unsupported operand"),
    ],
)
def test_a_wrong_type_is_refused(call, message):
    with pytest.raises(TypeError, match=message):
        call()
