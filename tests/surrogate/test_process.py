"""The Gaussian process of waves, against scikit-learn's, closed forms and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from sknest._model.folded import Inputs
from sknest._surrogate.process.fit import Process, ProcessInputs
from sknest._surrogate.process.frequencies import draw_spectrum, waves
from sknest._surrogate.process.kernel import SMOOTHNESSES, Kernel
from sknest._surrogate.process.likelihood import Observations, cost_and_gradient
from sknest._surrogate.process.regression import WaveRegression

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, (40, 2))
NEW = rng.uniform(-2, 2, (200, 2))
Y = np.column_stack([np.sin(X[:, 0]) + X[:, 1] / 2, np.cos(X.sum(axis=1))])
WEIGHT = rng.uniform(0.5, 2, 40)
LENGTH_SCALES = np.array([1.3, 2.5])
NOISE = 0.01

every_smoothness = pytest.mark.parametrize("smoothness", SMOOTHNESSES)


def rows(n_columns=1):
    return Observations(X, Y[:, :n_columns], WEIGHT, known_noise=NOISE)


def reference(kernel, y):
    covariance = kernel.variance * Matern(kernel.length_scales, nu=kernel.smoothness)
    return GaussianProcessRegressor(covariance, alpha=kernel.noise / WEIGHT, optimizer=None).fit(
        X, y
    )


@every_smoothness
def test_the_cost_follows_the_marginal_likelihood(smoothness):
    kernels = [Kernel(smoothness, LENGTH_SCALES, variance, NOISE) for variance in (0.5, 3.0)]
    costs = [cost_and_gradient(kernel, rows(2))[0] for kernel in kernels]
    likelihoods = [reference(kernel, Y).log_marginal_likelihood_value_ for kernel in kernels]
    assert_allclose(np.diff(costs), -np.diff(likelihoods) / 2, rtol=1e-7)


@every_smoothness
def test_the_gradient_of_the_cost_is_that_of_finite_differences(smoothness):
    def at(point):
        *length_scales, variance, noise = np.exp(point)
        kernel = Kernel(smoothness, np.array(length_scales), variance, noise)
        return cost_and_gradient(kernel, rows(2)._replace(known_noise=None))

    point = np.log([0.9, 2.5, 2.0, NOISE])
    differences = [(at(point + step)[0] - at(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(4)]
    assert_allclose(at(point)[1], differences, rtol=1e-5)


@every_smoothness
def test_the_waves_add_up_to_the_kernel(smoothness):
    kernel = Kernel(smoothness, LENGTH_SCALES, 1.0, NOISE)
    spectrum = draw_spectrum(kernel, rows(), 5000, np.random.default_rng(0))
    features = waves(spectrum.frequencies, X) * np.tile(spectrum.deviations, 2)[:, None]
    assert len(spectrum.frequencies) == 5000
    assert_allclose(features.T @ features, Matern(LENGTH_SCALES, nu=smoothness)(X), atol=0.03)


@every_smoothness
def test_the_posterior_is_close_to_that_of_the_kernel(smoothness):
    kernel = Kernel(smoothness, LENGTH_SCALES, 2.0, NOISE)
    regression = WaveRegression(kernel, rows(), np.random.default_rng(0))
    at_new = waves(regression.frequencies, NEW)
    mean, std = reference(kernel, Y[:, 0]).predict(NEW, return_std=True)
    assert (abs(regression.weights()[0] @ at_new - mean) < 0.5 * std).all()
    assert_allclose(np.linalg.norm(regression.whiten(at_new), axis=0), std, rtol=0.25)


def test_leave_one_out_residuals_are_those_of_refitting():
    regression = WaveRegression(
        Kernel(2.5, LENGTH_SCALES, 2.0, NOISE), rows(2), np.random.default_rng(0)
    )
    features = waves(regression.frequencies, X) * regression._prior_deviations[:, None]
    covariance = features.T @ features + np.diag(NOISE / WEIGHT)
    for row in range(0, 40, 7):
        others = np.arange(40) != row
        solution = np.linalg.solve(covariance[np.ix_(others, others)], Y[others])
        expected = Y[row] - covariance[row, others] @ solution
        assert_allclose(regression.leave_one_out_residuals()[row], expected, rtol=1e-7)


def fitted(y, known_noise=None):
    inputs = ProcessInputs.of(100 + 5 * X, np.ones(len(X)))
    return Process(inputs, y, known_noise, SMOOTHNESSES, np.random.default_rng(0))


def test_the_stored_factor_keeps_the_variance_near_the_points_and_far_from_them():
    process = fitted(Y[:, :1], NOISE)
    factor = process.covariance_factor(process.waves(100 + 5 * NEW), np.random.default_rng(0))
    assert len(factor) == 64
    for reach, tolerance in (1, 0.02), (10, 0.4):
        at_rows = process.waves(100 + 5 * reach * NEW)
        exact = np.linalg.norm(process._regression.whiten(at_rows), axis=0) * process.y_scale
        assert_allclose(np.linalg.norm(factor @ at_rows, axis=0), exact, rtol=tolerance)


@pytest.mark.parametrize("n_columns", [1, 2])
def test_the_network_computes_the_mean(n_columns):
    process = fitted(Y[:, :n_columns])
    loadings = rng.normal(size=(3, n_columns))
    inputs = Inputs(np, (100 + 5 * NEW).T)
    outputs = inputs.columns
    for step in process.network((), loadings).steps:
        outputs = step(outputs, inputs)
    expected = loadings @ process.weights @ process.waves(100 + 5 * NEW)
    assert_allclose(outputs, expected, atol=1e-9)
