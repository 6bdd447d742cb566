"""The polynomials inside SmoothApproximator, and the search for where they should end."""

import pickle

import numpy as np
import pytest
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebval
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from sknest import SmoothApproximator

UNIT = [(0, 1)]
LINE = np.linspace(0, 1, 1001)[:, None]


def broken(X):
    return np.where(X < 0.3, np.sin(X), np.abs(X - 0.7) - 2)


def pair(X):
    return np.column_stack([np.sin(X[:, 0]) * np.exp(X[:, 1]), X[:, 1] ** 2 - X[:, 0]])


def automatic(f, bounds=(0, 1), tol=1e-8):
    return SmoothApproximator(tol=tol, bounds=[bounds], breakpoints="auto").fit_function(f)


class TestCoefficients:
    def test_numpy_evaluates_each_piece(self):
        model = SmoothApproximator(tol=1e-10, bounds=UNIT, breakpoints=[0.3, 0.7])
        assert model.fit_function(broken).breakpoints_.tolist() == [0.3, 0.7]
        assert model.chebyshev_degrees_[:, 0].tolist() == list(range(model.degree_ + 1))
        domains = [(0, 0.3), (0.3, 0.7), (0.7, 1)]
        for coefficients, domain in zip(model.chebyshev_coef_, domains, strict=True):
            x = np.linspace(*domain, 20, endpoint=False)
            assert_allclose(Chebyshev(coefficients, domain)(x), broken(x), rtol=0, atol=1e-10)

    def test_terms_that_vanish_keep_their_places(self):
        model = SmoothApproximator(bounds=[(-1, 1)]).fit_function(lambda X: 4 * X**3 - 3 * X)
        assert_allclose(model.chebyshev_coef_, [[0, 0, 0, 1]], atol=1e-14)
        assert model.breakpoints_.shape == (0,)
        assert model.fit_function(np.zeros_like).chebyshev_coef_.tolist() == [[0]]

    def test_the_documented_formula_holds_for_several_features_and_outputs(self):
        X = np.random.default_rng(0).uniform([0, -1], [2, 0.5], (50, 2))
        model = SmoothApproximator(bounds=[(0, 2), (-1, 0.5)]).fit_function(pair)
        angles = np.arccos((X - [1, -0.25]) / [1, 0.75])
        terms = np.cos(angles[:, None] * model.chebyshev_degrees_).prod(axis=2)
        assert_allclose(terms @ model.chebyshev_coef_[0], pair(X), rtol=0, atol=1e-6)

    def test_outputs_come_last_as_in_numpy(self):
        model = SmoothApproximator(bounds=[(-1, 1)]).fit_function(lambda X: np.exp(X * [1, -2]))
        assert_allclose(chebval(0.5, model.chebyshev_coef_[0]), np.exp([0.5, -1]), atol=1e-6)

    def test_an_unfitted_model_has_none(self):
        for name in ("chebyshev_coef_", "chebyshev_degrees_", "breakpoints_"):
            assert not hasattr(SmoothApproximator(), name)
        with pytest.raises(NotFittedError):
            SmoothApproximator().predict_gradient([[0]])


class TestGradient:
    def test_it_is_that_of_the_target(self):
        model = SmoothApproximator(tol=1e-9, bounds=[(0, 2), (-1, 0.5), (3, 3)]).fit_function(pair)
        X = np.random.default_rng(0).uniform([0, -1, 3], [2, 0.5, 3], (50, 3))
        x, y, zero = X[:, 0], X[:, 1], np.zeros(50)
        expected = [[np.cos(x) * np.exp(y), np.sin(x) * np.exp(y), zero], [zero - 1, 2 * y, zero]]
        assert_allclose(model.predict_gradient(X), np.moveaxis(expected, 2, 0), rtol=0, atol=1e-6)

    def test_it_follows_the_pieces_and_is_flat_outside(self):
        model = SmoothApproximator(tol=1e-9, bounds=UNIT, breakpoints=[0.3, 0.7])
        found = model.fit_function(broken).predict_gradient([[-0.1], [0], [0.3], [0.7], [1], [1.1]])
        assert_allclose(found, [[0], [1], [-1], [1], [1], [0]], atol=1e-6)

    def test_it_serves_many_features(self):
        X = np.random.default_rng(0).normal(size=(300, 8))
        model = SmoothApproximator(degree=2).fit(X, X[:, 1] * X[:, 6] + 3 * X[:, 7])
        expected = np.zeros_like(X)
        expected[:, 1], expected[:, 6], expected[:, 7] = X[:, 6], X[:, 1], 3
        assert_allclose(model.predict_gradient(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("f", "params"),
    [
        (lambda X: 1 / (1 + 9 * X**2), {}),
        (lambda X: np.sin(X * [1, 30]), {"derivative_bound": lambda k: 30**k}),
        (lambda X: np.sin(X * [2, 14]), {"bounds": UNIT * 2, "tol": 1e-5}),
        (lambda X: np.sin(X @ [20, 1, 1]), {"bounds": [(0, 1), (0, 0.1), (1, 1)], "tol": 1e-3}),
        (lambda X: X.sum(axis=1), {"bounds": [(0, 1), (1, 1)], "degree": 4}),
        (lambda X: np.squeeze(broken(X)), {"breakpoints": "auto"}),
        (lambda X: 0 * X, {"bounds": [(1, 1 + 1e-15)]}),
    ],
)
def test_no_point_is_evaluated_twice(f, params):
    points = []

    def recorded(X):
        points.extend(map(tuple, X.tolist()))
        return f(X)

    model = SmoothApproximator(**{"tol": 1e-8, "bounds": UNIT} | params).fit_function(recorded)
    assert len(set(points)) == len(points)
    X = np.array(points)
    assert (np.abs(model.predict(X) - np.squeeze(f(X))) <= model.error_bound_).all()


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

    @pytest.mark.parametrize("seed", range(8))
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

    @pytest.mark.parametrize("seed", range(3))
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
