import itertools
import math
import pickle
import time

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from sknest import SmoothApproximator

UNIT = [(0, 1)]


def scatter(model, n, seed=0):
    low, high = model.bounds_.T
    inside = low + (high - low) * np.random.default_rng(seed).random((n, len(low)))
    return np.vstack([inside, list(itertools.product(*model.bounds_))])


def largest_error(model, f):
    X = scatter(model, 5000)
    return np.abs(model.predict(X) - f(X)).max()


def assert_predict_is_the_network(model, X, atol=1e-13):
    exact = np.array(model.predict_exact(X), dtype=float)
    np.testing.assert_allclose(model.predict(X), exact, rtol=0, atol=atol)


def decay(X):
    return np.exp(-X[:, 0])


def wave(X):
    return np.sin(2 * X.sum(axis=1))


def broken(X):
    x = X[:, 0]
    return np.where(x < 0.3, np.sin(x), np.abs(x - 0.7) - 2)


def test_estimator_checks():
    check_estimator(SmoothApproximator(), on_skip=None)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("SmoothApproximator", SmoothApproximator())


class TestFitFunction:
    @pytest.mark.parametrize("stated", [False, True])
    @pytest.mark.parametrize("tol", [1e-2, 1e-7, 1e-12])
    @pytest.mark.parametrize(
        "bounds", [[(-3, 2.1)], [(0, 1), (-1, 0.1)], UNIT * 3, [(0, 1), (1, 1)]]
    )
    def test_tol_is_reached(self, bounds, tol, stated):
        bound = (lambda k: 2**k) if stated else None
        model = SmoothApproximator(tol=tol, bounds=bounds, derivative_bound=bound).fit_function(
            wave
        )
        assert model.certified_ == stated
        assert largest_error(model, wave) <= model.error_bound_ <= tol
        assert_predict_is_the_network(model, scatter(model, 1)[:2])

    @pytest.mark.parametrize(
        "derivative_bound", [None, lambda k: 2, lambda k: 2 * math.factorial(k)]
    )
    @pytest.mark.parametrize(("f", "most"), [(lambda X: X[:, 0] ** 2, 90), (decay, 700)])
    def test_twelve_digits_take_few_units(self, f, most, derivative_bound):
        model = SmoothApproximator(tol=1e-12, bounds=UNIT, derivative_bound=derivative_bound)
        network = model.fit_function(f).network_
        assert network.n_relu_units + network.n_step_units <= most
        assert largest_error(model, f) <= 1e-12

    @pytest.mark.parametrize(
        "f",
        [
            lambda X: 1 / (1 + 25 * X[:, 0] ** 2),  # Its monomial coefficients are astronomical.
            lambda X: np.cos(64 * np.arccos(X[:, 0])),  # It is 1 at all of the first 16 nodes.
            lambda X: np.exp(-2000 * (X[:, 0] - 0.2) ** 2),  # It hides between them.
        ],
    )
    def test_hard_smooth_targets_are_resolved(self, f):
        model = SmoothApproximator(tol=1e-8, bounds=[(-1, 1)]).fit_function(f)
        assert largest_error(model, f) <= model.error_bound_ <= 1e-8
        assert_predict_is_the_network(model, scatter(model, 1)[:1])

    @pytest.mark.parametrize("bounds", [(0, 1), (0.1, 0.7), (-1, 2), (1e6, 1e6 + 3)])
    @pytest.mark.parametrize("tol", [1e-2, 1e-9])
    def test_predict_truncates_as_the_network_does(self, bounds, tol):
        (low, high), model = bounds, SmoothApproximator(tol=tol, degree=6, bounds=[bounds])
        model.fit_function(lambda X: np.sin(X[:, 0] - low))
        steps = np.random.default_rng(0).integers(2**model.n_digits_, size=12) / 2**model.n_digits_
        edges = low + (high - low) * np.append(steps, [0, 0.5, 1])
        x = [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), [-1.7e308, 1.7e308]]
        model._refuses_far_points = False  # As when the box is the range of the samples.
        assert_predict_is_the_network(model, np.concatenate(x)[:, None], atol=1e-14)

    @pytest.mark.parametrize("derivative_bound", [None, lambda k: 1])
    def test_breakpoints_allow_jumps_and_kinks(self, derivative_bound):
        model = SmoothApproximator(
            tol=1e-12, bounds=UNIT, breakpoints=[0.3, 0.7], derivative_bound=derivative_bound
        ).fit_function(broken)
        X = np.array([[-0.1], [np.nextafter(0.3, 0)], [0.3], [0.7], [1.1]])
        assert largest_error(model, broken) <= model.error_bound_ <= 1e-12
        assert np.abs(model.predict(X) - broken(X.clip(0, 1))).max() <= 1e-12
        assert_predict_is_the_network(model, X)

    @pytest.mark.parametrize("derivative_bound", [None, lambda k: 2**k])
    def test_a_fixed_degree_reports_the_error_it_leaves(self, derivative_bound):
        model = SmoothApproximator(degree=4, bounds=UNIT * 2, derivative_bound=derivative_bound)
        assert model.fit_function(wave).degree_ == 4
        assert model.tol < largest_error(model, wave) <= model.error_bound_ < 0.1

    @pytest.mark.parametrize(
        ("f", "d"), [(lambda X: np.abs(X - 0.3).sum(axis=1), 2), (lambda X: 1e9 * decay(X), 1)]
    )
    def test_missing_tol_gives_a_warning_and_an_honest_estimate(self, f, d):
        model = SmoothApproximator(tol=1e-9, bounds=UNIT * d)
        with pytest.warns(ConvergenceWarning, match="ConstructiveApproximator"):
            model.fit_function(f)
        assert not model.certified_
        assert model.tol < largest_error(model, f) <= model.error_bound_

    def test_a_contradicted_derivative_bound_certifies_nothing(self):
        model = SmoothApproximator(bounds=[(0, 3)], derivative_bound=lambda k: 1)
        with pytest.warns(ConvergenceWarning, match="contradict"):
            model.fit_function(wave)
        assert (model.certified_, model.error_bound_) == (False, math.inf)

    @pytest.mark.parametrize(
        ("params", "message"),
        [
            ({"bounds": UNIT * 4}, "at most 3"),
            ({"degree": 10**6}, "Lower degree"),
            ({"degree": 100, "bounds": UNIT * 3}, "101 x 101 x 101"),
            ({"degree": 1000, "breakpoints": np.arange(1, 99) / 99}, "too long"),
            ({"bounds": UNIT * 3, "derivative_bound": lambda k: 200**k}, "nodes"),
            ({"derivative_bound": lambda k: 10 ** (9 * k)}, "too fast"),
            ({"derivative_bound": lambda k: np.nan}, "negative"),
            ({"bounds": UNIT * 2, "breakpoints": [0.5]}, "one feature"),
            ({"breakpoints": [0.6, 0.5]}, "increase strictly"),
            ({"breakpoints": [0]}, "inside the bounds"),
            ({"breakpoints": [1.5]}, "inside the bounds"),
            ({"breakpoints": "automatic"}, "'auto'"),
            ({"bounds": UNIT * 2, "breakpoints": "auto"}, "one feature"),
            ({"tol": 0}, "tol"),
        ],
    )
    def test_a_bad_request_is_refused_before_f_is_called(self, params, message):
        model, start = SmoothApproximator(**{"bounds": UNIT, **params}), time.process_time()
        with pytest.raises(ValueError, match=message):
            model.fit_function(pytest.fail)
        assert time.process_time() - start < 1
        with pytest.raises(NotFittedError):
            model.predict([[0]])


class TestFit:
    def test_it_is_the_least_squares_polynomial(self):
        x, y = np.random.default_rng(0).normal(size=(2, 200))
        model = SmoothApproximator(degree=9, tol=1e-10).fit(x[:, None], y)
        np.testing.assert_allclose(model.predict(x[:, None]), Polynomial.fit(x, y, 9)(x), atol=1e-9)
        assert model.error_bound_ == pytest.approx(np.abs(model.predict(x[:, None]) - y).max())
        assert not model.certified_

    def test_a_high_degree_on_many_rows_is_stable(self):
        X = np.random.default_rng(0).uniform(1000, 1002, (20_000, 1))
        y = 1 / (1 + 25 * (X[:, 0] - 1001) ** 2)
        assert SmoothApproximator(degree=120, tol=1e-9).fit(X, y).error_bound_ < 1e-8

    @pytest.mark.parametrize("scale", [1e-200, 1e200])
    def test_cross_validation_finds_the_degree(self, scale):
        rng = np.random.default_rng(0)
        X = rng.uniform(-1, 1, (400, 3))
        y = X[:, 0] * X[:, 1] * X[:, 2] + X[:, 1] ** 2
        model = SmoothApproximator().fit(X, scale * (y + 0.01 * rng.normal(size=400)))
        assert model.degree_ == 3
        assert np.abs(model.predict(X) / scale - y).max() < 0.02
        assert_predict_is_the_network(model, X[:3], atol=1e-13 * scale)

    def test_many_features_constant_and_repeated_ones_included(self):
        X, y = make_friedman1(800, 10, noise=1, random_state=0)
        X = np.column_stack([X, X[:, 0], np.ones(800)])
        model = SmoothApproximator().fit(X[:600], y[:600])
        assert model.score(X[600:], y[600:]) > 0.8
        assert_predict_is_the_network(model, X[:2], atol=1e-12)

    def test_breakpoints_split_the_samples(self):
        X = np.linspace(0, 1, 200)[:, None]
        model = SmoothApproximator(breakpoints=[0.3, 0.7]).fit(X, broken(X))
        assert largest_error(model, broken) < 1e-5
        with pytest.raises(ValueError, match="needs a sample"):
            model.fit([[0], [1]], [0, 1])

    def test_too_many_terms_are_refused(self):
        with pytest.raises(ValueError, match=r"847,660,528 terms.*Lower degree"):
            SmoothApproximator(degree=10).fit(np.eye(30), np.arange(30))


class TestState:
    @pytest.fixture(scope="class")
    @staticmethod
    def model():
        model = SmoothApproximator(
            bounds=UNIT, breakpoints=[0.3, 0.7], derivative_bound=lambda k: 1
        )
        return model.fit_function(broken).set_params(derivative_bound=None)

    def test_a_pickle_keeps_the_certificate_without_the_callable(self, model):
        data = pickle.dumps(model)
        loaded, X = pickle.loads(data), scatter(model, 5)
        assert b"sknest._" not in data
        assert loaded.predict(X).tolist() == model.predict(X).tolist()
        assert loaded.predict_exact(X) == model.predict_exact(X)
        assert (loaded.certified_, loaded.error_bound_) == (True, model.error_bound_)

    def test_the_zero_function_pickles(self):
        zero = SmoothApproximator(bounds=UNIT * 2).fit_function(lambda X: np.zeros(len(X)))
        assert pickle.loads(pickle.dumps(zero)).predict([[0.5, 0.5]]).tolist() == [0]

    def test_a_damaged_state_is_refused(self, model):
        fitted = model._export_fitted()
        ((first, *others),) = fitted["pieces"]
        damages = [{"pieces": [others]}, {"breakpoints": np.array([0.7, 0.3])}]
        damages += [{"pieces": fitted["pieces"] * 2}, {"pieces": [first, *others]}]
        for change in (
            {"n_digits": 10**9},
            {"degrees": first["degrees"] + 10**9},
            {"degrees": -1 - first["degrees"]},
            {"coefficients": first["coefficients"][1:]},
            {"coefficients": first["coefficients"] * np.nan},
        ):
            damages.append({"pieces": [[{**first, **change}, *others]]})
        for damage in damages:
            with pytest.raises(ValueError, match="damaged"):
                SmoothApproximator()._import_fitted({**fitted, **damage})
