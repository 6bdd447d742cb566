"""Try to refute the enclosures of formulas, in floats and in 300 bits."""

from fractions import Fraction

import gmpy2
import numpy as np
import pytest

from sknest._formula import ranges
from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.functions import FUNCTIONS, LIBRARY_ACCURACY, power
from sknest._formula.ranges import Range
from sknest._formula.trace import trace
from sknest._utils.affine_form import Basis
from tests.formula.oracle import PRECISE, SMOOTH, RandomFormula, terms_at


def enclose(f, low, high, degree):
    return FormulaEncloser(trace(f, low.shape[1]), Basis(low.shape[1], degree))(low, high)


def random_tiles(rng, n_tiles, n_inputs):
    middles = rng.uniform(-1.5, 1.5, (n_tiles, n_inputs))
    halves = 10 ** rng.uniform(-4, 0.3, (n_tiles, 1)) * rng.random((n_tiles, n_inputs))
    halves[:5] *= 1e-13
    return middles - halves, middles + halves


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("seed", range(60))
def test_a_random_formula_lies_within_its_form_and_its_interval(seed, degree):
    rng = np.random.default_rng(seed)
    n_inputs = 1 + seed % 3
    f = RandomFormula(seed, n_inputs)
    low, high = random_tiles(rng, 60, n_inputs)
    form, (least, most), _ = enclose(f, low, high, degree)
    assert np.isfinite(least).mean() > 0.8
    is_defined = np.isfinite(least[0])

    shares = np.concatenate([rng.random((200, *low.shape)), rng.integers(2, size=(8, *low.shape))])
    points = (low + shares * (high - low)).clip(low, high)
    values = f(points.reshape(-1, n_inputs)).reshape(len(points), -1)
    positions = 2 * (points - low) / np.where(low < high, high - low, 1) - 1
    surface = form.centre + np.einsum("tb,nbt->nb", form.slopes[:, 0], terms_at(positions, degree))
    assert (abs(values - surface) <= form.remainder)[:, is_defined].all()
    assert ((least <= values) & (values <= most))[:, is_defined].all()

    for tile in np.flatnonzero(is_defined)[:20]:
        exact = f.precise(points[-1, tile])
        assert least[0, tile] <= exact <= most[0, tile]
        assert abs(exact - surface[-1, tile]) <= form.remainder[0, tile]


@pytest.mark.parametrize("index", range(len(SMOOTH)))
def test_a_smooth_formula_closes_in_as_the_square_or_the_cube_of_the_width(index):
    f = RandomFormula(0, 2, [SMOOTH[index], SMOOTH[index]], n_steps=1)

    def bent(X):
        return f(np.sin(X))

    middles = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    for degree, factor in (1, 80), (2, 800):
        wide, narrow = (
            np.median(enclose(bent, middles - h, middles + h, degree).form.remainder)
            for h in (1e-2, 1e-3)
        )
        assert narrow < wide / factor


DOMAINS = {
    "reciprocal": (0.01, 9), "sqrt": (0.01, 9), "cbrt": (0.01, 9), "log": (0.01, 9),
    "log1p": (-0.99, 9), "arccosh": (1.01, 9), "arcsin": (-0.99, 0.99), "arccos": (-0.99, 0.99),
    "arctanh": (-0.99, 0.99),
}  # fmt: skip


@pytest.mark.parametrize("name", [*FUNCTIONS, -2.0, -0.5, 1.5, 3.0, 4.0])
def test_each_function_has_the_slope_the_third_derivative_and_the_accuracy_that_are_assumed(name):
    if name in FUNCTIONS:
        function, domain = FUNCTIONS[name], DOMAINS.get(name, (-7, 7))
        exact = getattr(PRECISE, name, lambda x: 1 / x)
    else:
        function, domain, exact = (
            power(name),
            (-3 if name in (3, 4) else 0.01, 9),
            lambda x: x**name,
        )
    rng = np.random.default_rng(0)
    low, x, high = np.sort(rng.uniform(*domain, (3, 100)), axis=0)
    low[:50], high[:50] = x[:50], x[:50]
    tiles = Range(low, high)
    slopes, thirds = function.slopes(tiles), function.largest_third_derivative(tiles)
    with gmpy2.context(precision=300):
        h = gmpy2.mpfr(2) ** -50
        for i, computed in enumerate(function.evaluate(x)):
            a, b, value, c, d = (exact(gmpy2.mpfr(x[i]) + k * h) for k in (-2, -1, 0, 1, 2))
            assert abs(computed - value) <= LIBRARY_ACCURACY * abs(value)
            assert slopes.low[i] <= (c - b) / (2 * h) <= slopes.high[i]
            assert abs(d - 2 * c + 2 * b - a) / (2 * h**3) <= thirds[i]


@pytest.mark.parametrize(
    ("operation", "exact"),
    [
        (ranges.add, Fraction.__add__),
        (ranges.multiply, Fraction.__mul__),
        (ranges.divide, Fraction.__truediv__),
    ],
)
def test_intervals_hold_the_exact_results_and_widen_by_no_more_than_rounding(operation, exact):
    rng = np.random.default_rng(0)
    numbers = [1, -1, 3, 0.1, 0.5, 1e-200, 2**-60, np.float32(0.3), *rng.normal(size=12)]
    a, b = (np.ravel(grid) for grid in np.meshgrid(*[np.array(numbers, float)] * 2))
    with np.errstate(over="ignore"):
        low, high = operation(Range(a, a), Range(b, b))
    for first, second, least, most in zip(a, b, low, high, strict=True):
        assert Fraction(least) <= exact(Fraction(first), Fraction(second)) <= Fraction(most)
    assert (high - low <= 2 * np.spacing(np.maximum(-low, high))).all()
    assert (low == high)[a == b][:3].all()
