"""The search behind breakpoints="auto", in a function and in samples."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from sknest import SmoothApproximator

LINE = np.linspace(0, 1, 1001)[:, None]


def broken(X):
    return np.where(X < 0.3, np.sin(X), np.abs(X - 0.7) - 2)


def automatic(f, bounds=(0, 1), tol=1e-8):
    return SmoothApproximator(tol=tol, bounds=[bounds], breakpoints="auto").fit_function(f)


class TestSearchInAFunction:
    @pytest.mark.parametrize(
        ("f", "bounds", "expected"),
        [
            (broken, (0, 1), [0.3, 0.7]),
            (np.abs, (-1, 2), [0]),
            (np.floor, (-1.5, 2), [-1, 0, 1, 2]),
            (np.sign, (-1, 2), [0, 5e-324]),
            (lambda X: X**2 + (X > 0.5), (0, 1), [np.nextafter(0.5, 1)]),
            (lambda X: np.abs(X - 0.5) + np.abs(X - 0.50001), (0, 1), [0.5, 0.50001]),
            (lambda X: np.cos(X) + ((X >= 0.6) & (X < 0.601)), (0, 1), [0.6, 0.601]),
            (lambda X: np.maximum(X - 0.4, 0) ** 2, (0, 1), [0.4]),
            (lambda X: np.abs(X / 1e200 - 0.3), (0, 1e200), [3e199]),
        ],
    )
    def test_round_breakpoints_are_found_exactly(self, f, bounds, expected):
        model = automatic(f, bounds)
        assert model.breakpoints_.tolist() == expected
        X = np.array([*np.linspace(*bounds, 2000), *expected, *np.nextafter(expected, -9)])[:, None]
        assert np.abs(model.predict(X) - f(X)[:, 0]).max() <= model.error_bound_ <= 1e-8
        edges = X[1999:]
        assert_allclose(
            np.array(model.predict_exact(edges), float), model.predict(edges), atol=1e-14
        )

    @pytest.mark.parametrize("seed", range(5))
    def test_random_jumps_and_kinks_are_found(self, seed):
        rng = np.random.default_rng(seed)
        cuts, powers, sizes = np.sort(rng.random(3)), rng.integers(2, size=3), rng.normal(size=3)

        def f(X):
            return np.sin(9 * X[:, 0]) + ((cuts <= X) * sizes * (X - cuts) ** powers).sum(axis=1)

        assert_allclose(automatic(f, tol=1e-5).breakpoints_, cuts, rtol=0, atol=1e-11)

    @pytest.mark.parametrize(
        "f",
        [
            lambda X: 1 / (1 + 100 * (X - 0.5) ** 2),
            lambda X: np.tanh(30 * (X - 0.3)),
            lambda X: np.sin(150 * X),
            lambda X: np.sin(X) / X,  # It has no value at 0.
        ],
    )
    def test_a_smooth_function_has_none(self, f):
        assert automatic(f, tol=1e-2).breakpoints_.size == 0

    def test_pieces_shrink_towards_a_cusp(self):
        model, X = automatic(np.sqrt, tol=1e-4), np.logspace(-30, 0, 500)[:, None]
        assert np.abs(model.predict(X) - np.sqrt(X[:, 0])).max() <= model.error_bound_ <= 1e-4
        assert model.degree_ < 30

    def test_a_weak_cusp_at_an_end_gets_pieces_of_low_degree(self):
        assert automatic(lambda X: (1 - X) ** 1.5, tol=1e-6).degree_ < 30

    def test_a_slight_kink_is_found_in_a_wave(self):
        model = automatic(lambda X: np.sin(9 * X) + 1e-4 * np.abs(X - np.pi / 4))
        assert_allclose(model.breakpoints_, [np.pi / 4], rtol=0, atol=1e-8)

    def test_noise_under_tol_hides_no_kink(self):
        rng = np.random.default_rng(0)
        model = automatic(lambda X: rng.normal(np.abs(X - np.pi / 4), 1e-10), tol=1e-6)
        assert_allclose(model.breakpoints_, [np.pi / 4], rtol=0, atol=1e-7)

    def test_the_steps_of_float32_are_no_jumps(self):
        model = automatic(lambda X: np.abs(np.sin(7 * X)).astype(np.float32), tol=1e-4)
        assert_allclose(model.breakpoints_, [np.pi / 7, 2 * np.pi / 7], rtol=0, atol=1e-6)

    @pytest.mark.parametrize("n_floats", [2, 5, 100])
    def test_an_interval_of_few_floats_can_hold_a_jump(self, n_floats):
        high = 1 + n_floats * 2.0**-52
        assert automatic(lambda X: X > 1, (1, high)).breakpoints_.tolist() == [1 + 2.0**-52]

    def test_outputs_share_their_breakpoints(self):
        model = automatic(lambda X: np.abs(X - [np.pi / 4, 0.2, np.pi / 4]) * [1, 1, 7])
        assert_allclose(model.breakpoints_, [0.2, np.pi / 4], rtol=0, atol=1e-13)

    @pytest.mark.parametrize("seed", range(2))
    def test_noise_is_not_chased(self, seed):
        rng = np.random.default_rng(seed)
        with pytest.warns(ConvergenceWarning):
            model = automatic(lambda X: rng.normal(X >= 0.5, 1e-3), tol=1e-4)
        assert model.breakpoints_.tolist() == [0.5]

    def test_the_search_has_an_end(self, monkeypatch):
        monkeypatch.setattr("sknest._approximators.smooth.estimator.MAX_PIECES", 5)
        with pytest.raises(ValueError, match="ran out of pieces"):
            automatic(np.floor, (0, 9))

    def test_only_breakpoints_that_the_user_states_are_certified(self):
        model = SmoothApproximator(bounds=[(0, 2)], breakpoints="auto", derivative_bound=abs)
        with pytest.warns(UserWarning, match="Nothing is certified"):
            assert not model.fit_function(np.floor).certified_
        assert model.set_params(breakpoints=model.breakpoints_).fit_function(np.floor).certified_
        loaded = pickle.loads(pickle.dumps(model))
        assert_array_equal(loaded.breakpoints_, [1, 2])
        assert loaded.predict([[1.999], [2], [2.1]]).tolist() == [1, 2, 2]


class TestSearchInSamples:
    @pytest.mark.parametrize("noise", [0, 0.01])
    @pytest.mark.parametrize("seed", range(3))
    def test_a_jump_and_a_kink_are_found(self, seed, noise):
        rng = np.random.default_rng(seed)
        X = rng.random((500, 1))
        y = broken(X) + rng.normal(0, noise, X.shape)
        model = SmoothApproximator(breakpoints="auto").fit(X, y)
        assert_allclose(model.breakpoints_, [0.3, 0.7], atol=0.02)
        assert np.median(np.abs(model.predict(LINE) - broken(LINE)[:, 0])) < noise / 4 + 1e-6
        assert not model.certified_

    @pytest.mark.parametrize("seed", range(2))
    def test_smooth_targets_noise_and_outliers_give_none(self, seed):
        rng = np.random.default_rng(seed)
        x = rng.random(400)
        noise, outliers = rng.normal(0, 0.01, 400), np.arange(400) % 100 == 0
        peak = 1 / (1 + 100 * (x - 0.5) ** 2)
        for y in np.sin(20 * x), peak + noise, noise * (0.1 + x), x + noise + outliers, 0 * x:
            assert not SmoothApproximator(breakpoints="auto").fit(x[:, None], y).breakpoints_.size

    def test_many_repeated_rows_and_two_outputs(self):
        x = np.tile(np.random.default_rng(0).random(6000), 2)
        Y = np.column_stack([1e6 * np.abs(x - np.pi / 4), 1e-6 * (x > 0.2)])
        model = SmoothApproximator(degree=1, breakpoints="auto").fit(x[:, None], Y)
        assert x[x < 0.2].max() < model.breakpoints_[0] <= x[x > 0.2].min()
        assert model.breakpoints_[1:] == pytest.approx([np.pi / 4], abs=1e-9)

    def test_a_few_samples_give_none(self):
        assert not SmoothApproximator(breakpoints="auto").fit([[0], [1]], [0, 1]).breakpoints_.size
