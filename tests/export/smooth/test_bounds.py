"""Try to refute the error bound that an exported SmoothApproximator states."""

import copy
import itertools
import math
from fractions import Fraction
from functools import cache
from pathlib import Path

import gmpy2
import numpy as np
import pandas as pd
import pytest

import sknest
from sknest import SmoothApproximator
from sknest._approximators.smooth.pieces import PieceDecoder, PiecewiseDecoder

DTYPES = ["float32", "float64"]
FIXTURES = Path(__file__).parents[2] / "fixtures"

# Each has a formula for NumPy or gmpy2, its box, tol, and a bound on its derivatives.
TARGETS = {
    "line": (lambda xp, x: 3 * x, [(0.1, 0.7)], 2e-5, lambda k: 3 if k == 1 else 0),
    "offset": (lambda xp, x: 300 + xp.sin(x / 16), [(273.15, 373.15)], 1e-4, lambda k: 16.0**-k),
    "wave": (lambda xp, x, y: xp.sin(3 * x - y), [(-1, 1), (0.1, 2)], 2e-5, lambda k: 3**k),
    "flat side": (lambda xp, x, y: xp.cos(x + y), [(0, 1), (0.3, 0.3)], 1e-5, lambda k: 1),
    "three": (lambda xp, x, y, z: xp.sin(x + y + z), [(0, 1)] * 3, 1e-5, lambda k: 1),
}


@cache
def certified(name):
    formula, bounds, tol, derivative_bound = TARGETS[name]
    model = SmoothApproximator(tol=tol, bounds=bounds, derivative_bound=derivative_bound)
    return model.fit_function(lambda X: formula(np, *X.T))


def hard_points(box, n_digits, dtype, n_points=150):
    """Return the corners, and real points at cell edges and halfway between floats of the dtype.

    They are Fractions, and are denser near the ends, where polynomials are steepest.
    """
    rng = np.random.default_rng(0)
    columns = []
    for low, high in box.tolist():
        low, high = Fraction(low), Fraction(high)
        column = []
        for position in (1 + np.cos(rng.uniform(0, np.pi, n_points))) / 2:
            edge = low + (high - low) * round(Fraction(position) * 2**n_digits) / 2**n_digits
            nearest = np.dtype(dtype).type(edge)
            spacing = Fraction(float(np.spacing(abs(nearest))))
            nudge = spacing * int(rng.choice([-499, -1, 0, 1, 499])) / 1000
            x = (edge if rng.random() < 0.5 else Fraction(float(nearest))) + nudge
            column.append(min(max(x, low), high))
        columns.append(column)
    corners = itertools.product(*([Fraction(end) for end in side] for side in box.tolist()))
    return np.array([*itertools.islice(corners, 8), *zip(*columns, strict=True)], dtype=object)


def evaluate_precisely(formula, X):
    with gmpy2.context(precision=200):
        values = [formula(gmpy2, *map(gmpy2.mpfr, point)) for point in X]
    return [Fraction(*map(int, value.as_integer_ratio())) for value in values]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TARGETS)
def test_the_proved_bound_holds_against_the_target(name, dtype, export_approximator):
    model = certified(name)
    exported = export_approximator(model, dtype)
    X = hard_points(model.bounds_, model.n_digits_, dtype)
    assert ", proved" in exported.text
    assert exported.share_of_bound(X, evaluate_precisely(TARGETS[name][0], X)) <= 1
    (bound,) = exported.bounds
    assert model.error_bound_ < bound <= (2.02 if dtype == "float32" else 1.01) * model.error_bound_


@pytest.mark.parametrize("name", TARGETS)
def test_the_models_bound_has_room_for_a_move_by_one_cell(name):
    """The analysis of rounding counts on this, and adds nothing for a neighbouring cell."""
    model = certified(name)
    slopes = 2 * np.abs(model.chebyshev_coef_[0]) @ model.chebyshev_degrees_**2  # Markov's bound.
    assert slopes.sum() / 2**model.n_digits_ <= model.error_bound_


def with_series(model, box, degrees, coefficients):
    """Return a copy of a model whose target is exactly this series, so that only rounding errs."""
    model = copy.copy(model)
    model.bounds_ = box
    model.n_features_in_ = len(box)
    model.error_bound_ = 1e-320
    model._decoder = PiecewiseDecoder([[PieceDecoder(box, degrees, coefficients, n_digits=2000)]])
    return model


def random_series(seed):
    """Return a box, degrees and coefficients. Equal signs make the errors add up at the ends."""
    rng = np.random.default_rng(seed)
    n_features, degree = [(1, 1), (1, 12), (1, 1023), (2, 9), (5, 2)][seed % 5]
    degrees = np.unique(rng.integers(0, degree + 1, (12, n_features)), axis=0)
    coefficients = rng.normal(size=len(degrees)) * rng.choice([1e-41, 1, 1, 1e25])
    if seed % 2:
        coefficients = np.abs(coefficients)
    lows = rng.choice([0, 1, 1000], n_features) * rng.normal(size=n_features)
    box = np.column_stack([lows, lows + rng.uniform(0.5, 3, n_features)])
    return box * rng.choice([1e-30, 1, 1e30]), degrees, coefficients


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(10))
def test_the_bound_on_rounding_holds_alone(seed, dtype, smooth, export_approximator, monkeypatch):
    monkeypatch.setattr("sknest._export.smooth.prepare.check_float32_rounding", lambda *_: None)
    box, degrees, coefficients = random_series(seed)

    def series(xp, *point):
        sides = zip(point, box.tolist(), strict=True)
        angles = [xp.acos(2 * (x - low) / (xp.mpfr(high) - low) - 1) for x, (low, high) in sides]
        return sum(
            coefficient * math.prod(xp.cos(k * a) for k, a in zip(term, angles, strict=True))
            for term, coefficient in zip(degrees.tolist(), coefficients.tolist(), strict=True)
        )

    exported = export_approximator(with_series(smooth[0], box, degrees, coefficients), dtype)
    X = hard_points(box, 60, dtype, n_points=60)
    assert 1e-3 < exported.share_of_bound(X, evaluate_precisely(series, X)) <= 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_float_gets_the_piece_that_predict_gives_it(dtype, export_approximator):
    # float32 rounds 0.1 up, and 0.7 and 0.9 down. The last piece is a single point.
    cuts = [0.1, 0.5, 0.7, 0.9]

    def jumps(X):
        piece = np.searchsorted(cuts, X[:, 0], side="right")
        return np.column_stack([piece + np.sin(piece * X[:, 0]), piece / 10])

    model = SmoothApproximator(tol=1e-4, bounds=[(0, 0.9)], breakpoints=cuts).fit_function(jumps)
    nearest = np.array([0, *cuts], dtype=dtype)
    floats = [nearest, np.nextafter(nearest, -np.inf), np.nextafter(nearest, np.inf)]
    X = np.concatenate([*floats, np.linspace(-0.05, 0.95, 21, dtype=dtype)])[:, None].astype(float)
    exported = export_approximator(model, dtype)
    assert exported.share_of_bound(X, model.predict_exact(X)) <= 1
    assert "across a breakpoint" in exported.text


def test_float64_reads_the_same_digits_as_predict(export_approximator):
    # onnxruntime drops a division or a product by a constant that is 1 in float32.
    nearly_one = 1 + 1e-9
    model = SmoothApproximator(tol=1e-12, bounds=[(0, nearly_one)])
    coarse = SmoothApproximator(tol=1e-2, bounds=[(0, 3)])
    X = np.random.default_rng(0).random((100, 1))
    for each in model.fit_function(lambda X: 2 * X), coarse.fit_function(np.sin):
        found = export_approximator(each, "float64")(X)[:, 0]
        assert np.abs(found - each.predict(X)).max() < 1e-14


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_fit_to_samples_of_many_features_keeps_its_estimate(dtype, export_approximator):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 12))).add_prefix("c")
    X["c5"] = 1e9 + 0.1
    Y = np.column_stack([X["c0"] * X["c11"] + X["c3"] ** 2, X["c7"], np.zeros(len(X))])
    model = SmoothApproximator(degree=2, tol=1e-3).fit(X, Y)
    exported = export_approximator(model, dtype)
    assert exported.share_of_bound(X.to_numpy(), Y) <= 1
    assert exported.text.count("an estimate") == 3
    assert "proved (" not in exported.text


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "name", ["format_1/smooth", "format_2/smooth", "format_2/smooth_two_outputs"]
)
def test_a_stored_model_exports(name, dtype, export_approximator):
    model = sknest.load(FIXTURES / f"{name}.safetensors")
    X = hard_points(model.bounds_, model.n_digits_, dtype, n_points=20).astype(dtype).astype(float)
    assert export_approximator(model, dtype).share_of_bound(X, model.predict_exact(X)) <= 1
