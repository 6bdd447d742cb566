"""The arithmetic of solver="evidence", against autograd and closed forms."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sknest import NestNetRegressor, presets
from sknest._surrogate.designs import DESIGNS
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.linearization import Linearization, grid_name
from sknest._surrogate.prior import Prior, coefficients_name
from sknest._surrogate.votes import Assessment, Ranking

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
WITH_INTERCEPT = np.column_stack([X, np.ones(30)])


@pytest.fixture(scope="module")
def model():
    table = pd.DataFrame(X).add_prefix("x").assign(kind=list("abc") * 10)
    y = np.column_stack([np.sin(X[:, 0]), X.prod(axis=1)])
    return NestNetRegressor(**presets.surrogate(max_iter=3, random_state=0)).fit(table, y)


@pytest.mark.parametrize("index", range(len(DESIGNS)), ids=list(DESIGNS))
def test_outputs_and_derivatives_are_those_of_the_torch_module(model, index):
    member = model._store.ensemble.members[index]
    module = model.nets_[index].module_
    linearization = Linearization(member.architecture, member.weights)
    # The last rows lie beyond both ends of the grids.
    rows = np.column_stack([np.r_[X[:4], [[40, -40], [-40, 40]]], np.arange(6) % 4])
    outputs, jacobian = linearization.outputs_and_jacobian(
        linearization.stored_point, linearization.prepare(rows)
    )
    torch_outputs = module(torch.tensor(rows)).T
    assert_allclose(outputs, torch_outputs.detach(), rtol=1e-9, atol=1e-12)

    # Compare the gradients of one random combination of the outputs.
    combination = np.random.default_rng(index).normal(size=outputs.shape)
    names, parameters = zip(*module.named_parameters(), strict=True)
    gradients = torch.autograd.grad(torch_outputs, parameters, torch.tensor(combination))
    expected = {name: gradient.numpy() for name, gradient in zip(names, gradients, strict=True)}
    prior = member.architecture.find(Prior)
    for layer, (n_activations, basis) in enumerate(
        zip(prior.n_activations, prior.bases, strict=True)
    ):
        by_neuron = expected[grid_name(layer, "values")][:, 0] @ basis.T
        by_activation = by_neuron.reshape(n_activations, -1, len(basis)).sum(axis=1)
        expected[coefficients_name(layer)] = by_activation
    for name, gradient in linearization.unpack((jacobian * combination).sum(axis=(1, 2))).items():
        assert_allclose(gradient, expected[name], rtol=1e-7, atol=1e-8, err_msg=name)


@pytest.fixture(scope="module")
def linear():
    """Without hidden layers, a member is Bayesian linear regression."""
    y = X @ [2, 0] + 0.3 * rng.normal(size=30)
    weight = rng.uniform(0.5, 2, 30)
    params = presets.surrogate(hidden_layer_sizes=(), n_estimators=1, scaling=None)
    model = NestNetRegressor(**params, random_state=0).fit(X, y, weight)
    return model, model._store.ensemble.targets.encode(y), weight / weight.mean()


def ridge(y, weight, tensors):
    """Return the mean and the covariance of the posterior, under a member's prior and noise."""
    scaled = WITH_INTERCEPT.T * weight / tensors["prior.noise"]
    covariance = np.linalg.inv(scaled @ WITH_INTERCEPT + np.diag(tensors["prior.precisions"]))
    return covariance @ scaled @ y, covariance


def test_a_linear_member_has_the_posterior_of_the_closed_form(linear):
    model, y, weight = linear
    member = model._store.ensemble.members[0]
    tensors = member.weights
    coefficients, covariance = ridge(y, weight, tensors)
    maximizer = EvidenceMaximizer(Linearization(member.architecture, tensors), X, y, weight)
    maximizer.linearize()
    factor, _ = maximizer.covariance_factor_and_leverage()
    mean, variance = maximizer.predict_with_variance(X, factor)
    assert_allclose(mean.T, WITH_INTERCEPT @ coefficients, atol=2e-3)
    assert_allclose(variance, ((WITH_INTERCEPT @ covariance) * WITH_INTERCEPT).sum() / 30)
    assert tensors["prior.precisions"][1] > 100 * tensors["prior.precisions"][0]  # It is useless.


def test_leverage_gives_the_errors_of_refitting_without_each_row(linear):
    model, y, weight = linear
    member = model._store.ensemble.members[0]
    maximizer = EvidenceMaximizer(Linearization(member.architecture, member.weights), X, y, weight)
    maximizer.linearize()
    _, leverage = maximizer.covariance_factor_and_leverage()
    coefficients, _ = ridge(y, weight, member.weights)
    residuals = WITH_INTERCEPT @ coefficients - y
    for row in range(30):
        refitted, _ = ridge(y, np.where(np.arange(30) == row, 0, weight), member.weights)
        expected = WITH_INTERCEPT[row] @ refitted - y[row]
        assert_allclose(residuals[row] / (1 - leverage[:, row]), expected, rtol=1e-8)


def test_a_member_that_no_other_agrees_with_is_outvoted_whatever_it_claims():
    on_probes = np.random.default_rng(0).normal(size=(4, 1, 500))
    on_probes[:2] *= 0.01
    claimed_errors = np.array([[1e-4], [1e-4], [1e-12], [1.0]])
    *members, process = (
        Assessment(error, error, 0 * error, outputs)
        for error, outputs in zip(claimed_errors, on_probes, strict=True)
    )
    ranking = Ranking(
        members,
        process,
        SimpleNamespace(effective_count=100, inputs=SimpleNamespace(is_sampled=False)),
    )
    assert_allclose(ranking.votes, [0.5, 0.5, 0, 0], atol=1e-6)
