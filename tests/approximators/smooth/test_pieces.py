"""The polynomials inside SmoothApproximator: their coefficients, gradient and samples."""

import numpy as np
import pytest
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebval
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from sknest import SmoothApproximator

UNIT = [(0, 1)]


def broken(X):
    return np.where(X < 0.3, np.sin(X), np.abs(X - 0.7) - 2)


def pair(X):
    return np.column_stack([np.sin(X[:, 0]) * np.exp(X[:, 1]), X[:, 1] ** 2 - X[:, 0]])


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
        gradient = model.fit_function(broken).predict_gradient(
            [[-0.1], [0], [0.3], [0.7], [1], [1.1]]
        )
        assert_allclose(gradient, [[0], [1], [-1], [1], [1], [0]], atol=1e-6)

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
