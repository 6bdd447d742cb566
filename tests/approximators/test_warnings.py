"""What the approximators say when a result is probably not what the user is after."""

import math

import numpy as np
import pytest

from sknest import ConstructiveApproximator, SmoothApproximator

UNIT = [(0, 1)]
STEEP = [
    lambda X: np.tanh(1e6 * (X - 0.3)),
    lambda X: np.cbrt(X - 0.3),
    lambda X: np.sign(X - 0.3) * np.abs(X - 0.3) ** 0.1,
    lambda X: np.sqrt(np.abs(X - 0.5)),
    lambda X: np.sin(3000 * X),
    lambda X: np.sin(9 * (X - 0.5)) / (X - 0.5),  # It has no value on the edge of two cells.
    lambda X: np.exp(X, dtype=np.float16),
    lambda X: np.sin(X.astype(np.float32) + np.float32(10)),
]


def largest_error(model, f):
    low, high = model.bounds_.T
    X = np.random.default_rng(0).uniform(low, high, (100_000, len(low)))
    return np.abs(model.predict(X) - f(X).ravel()).max()


class TestJumps:
    @pytest.mark.parametrize(
        ("f", "bounds"),
        [
            (np.floor, [(0, 3)]),
            (lambda X: np.floor(X).astype(np.float32), [(0, 3)]),
            (lambda X: (np.hypot(*X.T) < 0.7) + X[:, 0], UNIT * 2),
            (lambda X: X[:, 1] + (X[:, 2] > 0.62), [(0, 1), (5, 5), (0, 1)]),
        ],
    )
    def test_a_jump_is_reported_and_counted(self, f, bounds):
        model = ConstructiveApproximator(n=10, bounds=bounds)
        with pytest.warns(UserWarning, match="jumps by 1 near") as caught:
            model.fit_function(f)
        assert caught[0].filename == __file__
        assert 0.9 < largest_error(model, f) <= model.error_bound_ * 1.02

    @pytest.mark.parametrize("f", STEEP)
    def test_a_steep_slope_or_a_cusp_is_no_jump(self, f):
        model = ConstructiveApproximator(n=10, bounds=UNIT).fit_function(f)
        assert largest_error(model, f) <= 1.1 * model.error_bound_

    def test_stated_noise_is_no_jump(self):
        def f(X):
            return np.random.default_rng(len(X)).choice([-0.1, 0.1], len(X))

        model = ConstructiveApproximator(n=10, noise=0.1, bounds=UNIT).fit_function(f)
        assert model.error_bound_ >= 0.2

    def test_samples_show_a_jump(self):
        X = np.random.default_rng(0).uniform(0, 3, (300, 1))
        with pytest.warns(UserWarning, match="jumps by 1"):
            model = ConstructiveApproximator(n=10).fit(X, np.floor(X))
        assert largest_error(model, np.floor) <= model.error_bound_

    @pytest.mark.parametrize("seed", range(5))
    def test_cusps_noise_and_voids_in_samples_do_not(self, seed):
        rng = np.random.default_rng(seed)
        x = np.append(rng.random(150), 10 + rng.random(150))
        for y in np.cbrt(x - 0.3), x, rng.standard_t(2, len(x)), np.tanh(20 * (x - 0.5)):
            ConstructiveApproximator(n=5).fit(x[:, None], y)


class TestOneCell:
    def test_the_advice_is_the_least_n_that_cuts(self):
        model = ConstructiveApproximator(n=7, bounds=UNIT * 9)
        with pytest.warns(UserWarning, match=r"one cell.*need n=8\.") as caught:
            model.fit_function(lambda X: X.sum(axis=1))
        assert caught[0].filename == __file__
        assert model.set_params(n=8).fit_function(lambda X: X.sum(axis=1)).grid_shape_ == (2,) * 9

    @pytest.mark.parametrize(
        ("params", "message"),
        [({"n": 1}, "n=1"), ({"tol": 1e9, "lipschitz": 1e6}, "units"), ({}, "left-out")],
    )
    def test_samples_get_the_warning_too(self, params, message):
        X = np.linspace(0, 1, 400)[:, None]
        with pytest.warns(UserWarning, match=f"one cell.*{message}") as caught:
            ConstructiveApproximator(**params).fit(X, np.arange(400) % 2)
        assert caught[0].filename == __file__

    def test_a_constant_needs_no_more(self):
        X = np.linspace(0, 1, 400)[:, None]
        assert ConstructiveApproximator().fit(X, np.ones(400)).grid_shape_ == (1,)


@pytest.mark.parametrize(
    "model", [ConstructiveApproximator(n=3, bounds=UNIT), SmoothApproximator(bounds=UNIT)]
)
class TestShapes:
    @pytest.mark.parametrize(
        "f", [math.cos, lambda x: x if x > 0 else 0, lambda x, y: x, lambda x: x[0] ** 2]
    )
    def test_a_function_of_one_number_gets_a_hint(self, model, f):
        with pytest.raises((TypeError, ValueError)) as raised:
            model.fit_function(f)
        assert "shape" in str(raised.value)
        assert "[math.cos(x[0]) for x in X]" in str(raised.value)

    def test_the_hint_works(self, model):
        model.fit_function(lambda X: [math.cos(x[0]) for x in X])
        assert model.predict([[0.5]]) == pytest.approx(math.cos(0.5), abs=0.02)

    def test_an_error_of_another_type_keeps_its_message(self, model):
        with pytest.raises(np.linalg.LinAlgError) as raised:
            model.fit_function(np.linalg.inv)
        assert "many points" not in str(raised.value)
        assert "many points" in raised.value.__notes__[0]


def test_rows_as_dicts_and_missing_values_are_refused_with_the_way_out():
    model = ConstructiveApproximator(n=3, lipschitz=1, bounds=[(0, 1)]).fit_function(np.sin)
    with pytest.raises(TypeError, match=r"Pass pandas\.DataFrame\(rows\)"):
        model.predict([{"x": 0.5}])
    with pytest.raises(ValueError, match="NaN in row 1"):
        model.predict([[0.5], [np.nan]])
