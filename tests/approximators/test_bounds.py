"""Attempts to refute the approximators' bounds, against 200-bit values of random targets."""

import itertools
import math
from fractions import Fraction

import gmpy2
import numpy as np
import pandas as pd
import pytest
from gmpy2 import mpfr, mpq

from sknest import ConstructiveApproximator, SmoothApproximator, exact

UNIT = [(0, 1)]
TYPES = [np.float64, np.float32, np.float16]


@pytest.fixture(autouse=True)
def high_precision():
    with gmpy2.context(precision=200):
        yield


class Wave:
    """``offset + amplitude * sin(rates @ x + phase)``, whose bounds on slopes are attained."""

    def __init__(self, rng, d, dtype, extreme=False):
        self.dtype = dtype
        unit, size = 10.0 ** rng.integers(-150, 150, 2) if extreme else (1.0, 1.0)
        low, widths = rng.choice([0, -1, 7.3], d), rng.uniform(0.5, 2, d)
        self.bounds = np.column_stack([low, low + widths]) * unit
        self.rates, self.phase = rng.uniform(-2, 2, d) / unit, rng.uniform(0, 6)
        self.amplitude, self.offset = size * rng.uniform(0.5, 4), size * rng.choice([0, 3])
        self.lipschitz = self.amplitude * math.hypot(*self.rates) * (1 + 1e-12)

    def true(self, x):
        angle = sum(mpfr(r) * mpfr(v) for r, v in zip(self.rates, x, strict=True)) + self.phase
        return self.offset + self.amplitude * gmpy2.sin(angle)

    def __call__(self, X):
        """Round the input and the output, as a function written for this type would."""
        return np.array([float(self.true(x)) for x in X.astype(self.dtype).tolist()], self.dtype)

    def derivative_bound(self, k):
        return Fraction(self.amplitude) * Fraction(np.abs(self.rates).max()) ** k

    def points(self, rng, n):
        inside = rng.uniform(*self.bounds.T, (n, len(self.bounds)))
        return np.vstack([inside, list(itertools.product(*self.bounds))])


def worst(values, target, X):
    pairs = zip(values, X.tolist(), strict=True)
    return max(abs(mpq(*value.as_integer_ratio()) - target(x)) for value, x in pairs)


def cell_corners(model, rng, n):
    """Floats on either side of the cells' edges, where a table is furthest from its target."""
    (low, high), counts = model.bounds_.T, np.array(model.grid_shape_)
    X = low + (high - low) * (rng.integers(counts + 1, size=(n, len(counts))) / counts)
    return np.clip(X + (high - low) * rng.choice([-1e-12, 1e-12], X.shape), low, high)


def smallest_tol(wave, dtype):
    return wave.amplitude * {np.float64: 1e-12, np.float32: 1e-4, np.float16: 0.9}[dtype]


class TestRandomTargets:
    @pytest.mark.parametrize("dtype", TYPES)
    @pytest.mark.parametrize("seed", range(4))
    def test_chebyshev(self, seed, dtype):
        rng = np.random.default_rng(seed)
        n_features = 1 if dtype == np.float16 else 1 + seed % 2
        wave = Wave(rng, n_features, dtype, extreme=dtype == np.float64)
        tol = smallest_tol(wave, dtype) * 10 ** rng.uniform(0, 8 if dtype == np.float64 else 2)
        approximation = exact.chebyshev(wave, wave.derivative_bound, tol=tol, bounds=wave.bounds)
        X = wave.points(rng, 12)
        values = [approximation.network(x) for x in X]
        assert worst(values, wave.true, X) <= approximation.error_bound <= tol
        assert max(map(abs, values)) <= approximation.max_abs
        change = abs(wave.true(X[0]) - wave.true(X[1]))
        assert change <= approximation.lipschitz * Fraction(np.abs(X[0] - X[1]).max())

    @pytest.mark.parametrize("dtype", TYPES)
    @pytest.mark.parametrize("seed", range(2))
    def test_smooth(self, seed, dtype):
        rng = np.random.default_rng(100 + seed)
        wave = Wave(rng, 1, dtype, extreme=dtype == np.float64)
        # A fixed degree and many digits leave rounding as the largest part of the error.
        model = SmoothApproximator(
            degree=int(rng.integers(2, 20)),
            tol=wave.amplitude * 1e-13,
            bounds=wave.bounds,
            derivative_bound=wave.derivative_bound,
            breakpoints=np.sort(rng.uniform(*wave.bounds[0], seed % 2)),
        ).fit_function(wave)
        X = wave.points(rng, 200)
        assert model.certified_
        assert worst(model.predict_exact(X[-6:]), wave.true, X[-6:]) <= model.error_bound_
        assert worst(model.predict(X), wave.true, X) <= model.error_bound_
        assert np.abs(model.predict(X) - wave(X)).max() <= model.error_bound_

    @pytest.mark.parametrize("dtype", TYPES)
    @pytest.mark.parametrize("seed", range(6))
    def test_constructive_function(self, seed, dtype):
        rng = np.random.default_rng(200 + seed)
        wave = Wave(rng, 1 + seed // 4, dtype, extreme=dtype == np.float64)
        model = ConstructiveApproximator(
            n=int(rng.integers(4, 14)),
            lipschitz=wave.lipschitz,
            bounds=wave.bounds,
            construction=["compact", "paper"][seed % 2],
        ).fit_function(wave)
        X = cell_corners(model, rng, 500)
        assert model.certified_
        assert worst(model.predict(X), wave.true, X) <= model.error_bound_
        assert worst(model.predict_exact(X[:2]), wave.true, X[:2]) <= model.error_bound_
        assert np.abs(model.predict(X) - wave(X)).max() <= model.error_bound_
        if dtype == np.float64:
            assert worst(model.predict(X), wave.true, X) <= model.theorem_error_bound_

    @pytest.mark.parametrize(("of_X", "of_y"), list(itertools.product(TYPES, repeat=2)))
    @pytest.mark.parametrize("seed", range(2))
    @pytest.mark.filterwarnings("ignore:.* samples lie outside bounds")
    def test_constructive_samples(self, seed, of_X, of_y):
        rng = np.random.default_rng([seed, TYPES.index(of_X), TYPES.index(of_y)])
        wave = Wave(rng, 1 + seed, np.float64, extreme=of_X == of_y == np.float64)
        noise, (low, high) = wave.amplitude * 0.01 * seed, wave.bounds.T
        X = rng.uniform(low - (high - low) / 4, high, (800, len(low)))
        # Beyond the box nothing is stated, so the target may do anything there.
        y = np.where((low - (high - low) / 50 <= X).all(axis=1), wave(X), -9 * wave.amplitude)
        y += noise * rng.choice([-1, 1], len(y))
        model = ConstructiveApproximator(
            n=12, lipschitz=wave.lipschitz, noise=noise, bounds=wave.bounds
        ).fit(X.astype(of_X), y.astype(of_y))
        X = cell_corners(model, rng, 500)
        assert model.certified_
        assert worst(model.predict(X), wave.true, X) <= model.error_bound_


class TestUnderflow:
    @pytest.mark.parametrize(
        ("amplitude", "rate", "derivative_bound"),
        [
            (1, 1e-200, lambda k: 1e-200**k),
            (1, 1e-200, lambda k: np.float64(1e-200) ** k),
            (1, 1e-20, lambda k: np.float32(1.1e-20) ** k),
            (1e100, 1e-100, lambda k: 1e100 * 1e-100**k),
            (1, 1e-30, lambda k: math.factorial(k) * 1e-30**k),
        ],
    )
    def test_a_bound_that_underflows_is_refused(self, amplitude, rate, derivative_bound):
        options = {"tol": amplitude * 1e-5, "bounds": [(0, 10 / rate)]}
        with pytest.raises(ValueError, match=r"underflow.*Return a Fraction"):
            exact.chebyshev(pytest.fail, derivative_bound, **options)
        with pytest.raises(ValueError, match="underflow"):
            SmoothApproximator(derivative_bound=derivative_bound, **options).fit_function(abs)

    def test_at_a_fixed_degree_it_leaves_a_bound_that_is_true(self):
        model = SmoothApproximator(
            degree=3, bounds=[(0, 1e201)], derivative_bound=lambda k: 1e-200**k
        ).fit_function(lambda X: np.sin(X * 1e-200))
        assert model.error_bound_ > 2

    def test_a_zero_that_is_meant_still_serves(self):
        approximation = exact.chebyshev(
            np.square, lambda k: {1: 2e3, 2: 2.0}.get(k, 0.0), tol=1e-6, bounds=[(0, 1000)]
        )
        assert abs(approximation.network(333) - 333**2) <= approximation.error_bound <= 1e-6

    def test_integers_that_wrap_around_are_found_out(self):
        with pytest.raises(ValueError, match="contradict"):
            exact.chebyshev(lambda X: np.sin(64 * X), lambda k: np.int64(64) ** k, tol=1e-6)

    def test_values_that_underflow_are_allowed_for(self):
        def true(x):
            return mpfr(3e-322) * gmpy2.sin(x[0])

        X = np.linspace(0, 1, 41)[:, None]
        smooth = SmoothApproximator(degree=8, tol=5e-324, derivative_bound=lambda k: 3e-322)
        for model in smooth, ConstructiveApproximator(n=9, lipschitz=3e-322):
            model.set_params(bounds=UNIT).fit_function(lambda X: 3e-322 * np.sin(X))
            assert model.certified_
            assert worst(model.predict_exact(X), true, X) <= model.error_bound_


class TestCoarseTypes:
    @pytest.mark.parametrize(
        "f",
        [
            lambda X: np.exp(X, dtype=np.float32),
            lambda X: np.exp(X, dtype=np.float32).astype(np.float64),
            lambda X: np.array([np.float32(math.exp(x)) for (x,) in X], dtype=object),
        ],
    )
    def test_a_tol_under_the_rounding_is_refused(self, f):
        with pytest.raises(ValueError, match=r"float32 values.*compute f in float64"):
            exact.chebyshev(f, lambda k: 3, tol=1e-10)
        model = SmoothApproximator(tol=1e-10, bounds=UNIT, derivative_bound=lambda k: 3)
        with pytest.raises(ValueError, match="float32 values") as refusal:
            model.fit_function(f)
        advised = float(str(refusal.value).split("about ")[1].split(". ")[0])
        assert model.set_params(tol=advised).fit_function(f).certified_

    def test_rounding_that_hides_all_change_is_allowed_for(self):
        X = np.linspace(0, 1, 101)[:, None]
        y = 1000 + 0.2 * X[:, 0]
        model = ConstructiveApproximator(n=10, lipschitz=0.2, bounds=UNIT)
        for fit in (
            lambda: model.fit_function(lambda X: (1000 + 0.2 * X).astype(np.float16)),
            lambda: model.fit(X, y.astype(np.float16)),
            lambda: model.fit(X, list(y.astype(np.float16))),
        ):
            assert fit().certified_
            assert 0.19 < np.abs(model.predict(X) - y).max() <= model.error_bound_

    @pytest.mark.parametrize("dtype", ["float32", "Float32"])
    def test_one_coarse_column_of_a_frame_is_allowed_for(self, dtype):
        x = 2.0**24 + np.linspace(0, 8, 400)
        X = pd.DataFrame({"coarse": pd.Series(x).astype(dtype), "fine": 0.0})
        model = ConstructiveApproximator(lipschitz=1).fit(X, x - 2**24)
        assert model.certified_
        assert np.abs(model.predict(X.assign(coarse=x)) - (x - 2**24)).max() <= model.error_bound_

    def test_the_grid_is_refined_to_make_room_for_the_rounding(self):
        def f(X):
            return np.sin(X, dtype=np.float16)

        model = ConstructiveApproximator(tol=0.02, lipschitz=1, bounds=UNIT).fit_function(f)
        X = np.linspace(0, 1, 5000)[:, None]
        assert np.abs(model.predict(X) - f(X)[:, 0]).max() <= model.error_bound_ <= 0.02
        with pytest.raises(ValueError, match=r"float16 rounding.*compute f in float64"):
            model.set_params(tol=0.002).fit_function(f)


class TestSamplesOutside:
    @pytest.mark.parametrize("lipschitz", [1, None])
    @pytest.mark.parametrize("far", [2, 1e200])
    def test_they_do_not_cover_the_box(self, lipschitz, far):
        inside, outside = np.linspace(0, 0.1, 9), np.append(np.linspace(1.001, 2, 50), far)
        model = ConstructiveApproximator(n=5, lipschitz=lipschitz, bounds=UNIT)
        with pytest.warns(UserWarning, match="51 of the 60 samples lie outside") as caught:
            model.fit(np.append(inside, outside)[:, None], np.append(inside, 0 * outside))
        assert caught[0].filename == __file__
        X = np.linspace(0, 1, 500)[:, None]
        assert 0.5 < np.abs(model.predict(X) - X[:, 0]).max() <= model.error_bound_

    def test_they_do_not_bend_a_polynomial(self):
        X = np.linspace(-1, 2, 90)[:, None]
        with pytest.warns(UserWarning, match="outside"):
            model = SmoothApproximator(bounds=UNIT).fit(X, X[:, 0] ** 2)
        assert model.predict([[1]]) == pytest.approx(1, abs=1e-5)

    def test_one_must_be_inside(self):
        with pytest.raises(ValueError, match="all 2 lie outside"):
            ConstructiveApproximator(bounds=UNIT).fit([[2], [3]], [0, 1])

    def test_one_that_was_rounded_over_the_edge_is_kept(self):
        X = np.array([[0], [0.1]], dtype=np.float32)
        model = ConstructiveApproximator(lipschitz=1, bounds=[(0, 0.1)]).fit(X, [0, 0.1])
        assert model.error_bound_ < 0.01


def rounded(X):
    return (1000 + X[:, 0]).astype(np.float32)


@pytest.mark.parametrize(
    "f",
    [
        lambda X: np.column_stack([rounded(X), X[:, 0]]),
        lambda X: pd.DataFrame({"a": rounded(X / 1e6 + 2e-5), "b": X[:, 0]}),
        lambda X: list(zip(rounded(X / 1e6 + 2e-5), X[:, 0], strict=True)),
    ],
    ids=["stacked", "frame", "rows"],
)
def test_a_float32_output_is_seen_beside_a_float64_one(f):
    model = ConstructiveApproximator(n=10, lipschitz=1, bounds=UNIT).fit_function(f)
    assert model.certified_
    assert model.error_bound_[0] >= 1 / 2000 + 1000 * 2**-22


def test_shallow_sees_through_a_cast_and_trusts_exact_values_at_round_knots():
    with pytest.raises(ValueError, match="cannot be proved"):
        exact.shallow(lambda X: rounded(X).tolist(), 1e-3, tol=1e-6)
    tol = 2.0**-24 / 0.9899  # For 2,048 pieces.
    assert exact.shallow(np.square, 2, tol=tol).error_bound <= tol


@pytest.mark.parametrize(
    ("f", "wrong", "right"),
    [
        (np.floor, [1], [1, 2]),
        (lambda X: X > 1, [1], [np.nextafter(1, 2)]),
        (np.sign, None, [np.nextafter(0, 1)]),
    ],
)
def test_a_jump_at_the_very_end_of_a_piece_is_not_certified(f, wrong, right):
    model = SmoothApproximator(bounds=[(0, 2)], breakpoints=wrong, derivative_bound=lambda k: 0)
    with pytest.warns(UserWarning, match="jumps at an end"):
        assert not model.fit_function(f).certified_
    X = np.array([[0.0], [1.0], [2.0]])
    assert model.set_params(breakpoints=right).fit_function(f).certified_
    assert np.abs(model.predict(X) - f(X)[:, 0]).max() <= model.error_bound_


@pytest.mark.parametrize(
    "f",
    [
        lambda X: np.floor(X, dtype=np.float32),
        lambda X: np.floor(X, dtype=np.float16),
        lambda X: np.floor(X) * X / X,
    ],
    ids=["float32", "float16", "no value at the other end"],
)
def test_a_jump_at_an_end_is_seen_wherever_f_can_show_it(f):
    model = SmoothApproximator(tol=0.1, bounds=UNIT, derivative_bound=lambda k: 0)
    with pytest.warns(UserWarning, match="jumps at an end"):
        assert not model.fit_function(f).certified_


def test_a_breakpoint_that_float32_rounds_across_is_certified():
    def f(X):
        return (X.astype(np.float32).astype(np.float64) >= 0.7).astype(np.float32)

    model = SmoothApproximator(tol=0.1, bounds=UNIT, breakpoints=[0.7], derivative_bound=abs)
    assert f(np.array([0.7])) == 0
    assert model.fit_function(f).certified_


def test_a_y_that_was_cast_from_float32_is_allowed_for():
    X = np.linspace(0, 1, 400)[:, None]
    y = 1e6 + X[:, 0] / 2
    model = ConstructiveApproximator(lipschitz=0.5).fit(X, y.astype(np.float32).astype(np.float64))
    assert model.certified_
    assert np.abs(model.predict(X) - y).max() <= model.error_bound_


def test_a_y_of_whole_numbers_is_exact():
    X = np.arange(400.0)[:, None]
    assert ConstructiveApproximator(lipschitz=1).fit(X, 1e7 + X[:, 0]).error_bound_ < 0.6


@pytest.mark.parametrize(("f", "curvature"), [(np.square, 1), (lambda X: np.sin(20 * X), 1e-6)])
def test_shallow_refuses_a_curvature_that_the_samples_contradict(f, curvature):
    with pytest.raises(ValueError, match="contradict curvature"):
        exact.shallow(f, curvature, tol=1e-3, bounds=[(-1, 1)])


def test_a_function_with_no_value_at_an_end_is_certified():
    model = SmoothApproximator(bounds=UNIT, derivative_bound=lambda k: 1)
    assert model.fit_function(lambda X: np.sin(X) / X).certified_


def test_outputs_in_rows_get_a_hint():
    with pytest.raises(ValueError, match="column_stack"):
        SmoothApproximator(bounds=UNIT).fit_function(lambda X: (X[:, 0], -X[:, 0]))
