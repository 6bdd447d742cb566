"""The arithmetic of solver="evidence", against autograd and closed forms."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sknest import NestNetRegressor, presets
from sknest._surrogate.designs import DESIGNS
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.linearization import Linearization, grid_name
from sknest._surrogate.member_weights import votes
from sknest._surrogate.prior import Prior

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))


@pytest.fixture(scope="module")
def model():
    table = pd.DataFrame(X).add_prefix("x").assign(kind=list("abc") * 10)
    y = np.column_stack([np.sin(X[:, 0]), X.prod(axis=1)])
    return NestNetRegressor(**presets.surrogate(max_iter=3, random_state=0)).fit(table, y)


@pytest.mark.parametrize("index", range(len(DESIGNS)), ids=list(DESIGNS))
def test_outputs_and_derivatives_are_those_of_the_torch_module(model, index):
    member, module = model._store.ensemble.members[index], model.nets_[index].module_
    tangent, rng = Linearization(member.architecture, member.weights), np.random.default_rng(index)
    # The last rows lie beyond both ends of the grids.
    rows = np.column_stack([np.r_[X[:4], [[40, -40], [-40, 40]]], np.arange(6) % 4])
    outputs, jacobian = tangent.linearised(tangent.start, tangent.given(rows))
    mix, expected = rng.normal(size=outputs.shape), module(torch.tensor(rows)).T
    assert_allclose(outputs, expected.detach(), rtol=1e-9, atol=1e-12)

    named = dict(module.named_parameters())
    slopes = torch.autograd.grad(expected, list(named.values()), torch.tensor(mix))
    by_tensor = {name: each.numpy() for name, each in zip(named, slopes, strict=True)}
    prior = member.architecture.find(Prior)
    for layer, (count, basis) in enumerate(zip(prior.n_shapes, prior.bases, strict=True)):
        by_shape = by_tensor[grid_name(layer, "values")][:, 0] @ basis.T
        by_tensor[f"prior.shapes{layer}"] = by_shape.reshape(count, -1, len(basis)).sum(axis=1)
    for name, found in tangent.unpack((jacobian * mix).sum(axis=(1, 2))).items():
        assert_allclose(found, by_tensor[name], rtol=1e-7, atol=1e-8, err_msg=name)


@pytest.fixture(scope="module")
def linear():
    """Without hidden layers, a member is Bayesian linear regression."""
    y, weight = X @ [2, 0] + 0.3 * rng.normal(size=30), rng.uniform(0.5, 2, 30)
    params = presets.surrogate(hidden_layer_sizes=(), n_estimators=1, scaling=None)
    model = NestNetRegressor(**params, random_state=0).fit(X, y, weight)
    return model, model._store.ensemble.targets.encode(y), weight / weight.mean()


def ridge(A, y, weight, weights):
    scaled = A.T * weight / weights["prior.noise"]
    covariance = np.linalg.inv(scaled @ A + np.diag(weights["prior.precisions"]))
    return covariance @ scaled @ y, covariance


def test_a_linear_member_has_the_posterior_of_the_closed_form(linear):
    model, y, weight = linear
    ensemble, A = model._store.ensemble, np.column_stack([X, np.ones(30)])
    weights, targets = ensemble.members[0].weights, ensemble.targets
    point, covariance = ridge(A, y, weight, weights)
    doubt = model._store.model.results.posterior.stretch**2 * ((A @ covariance) * A).sum(axis=1)
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, targets.decide(A @ point), atol=2e-3)
    assert_allclose(std, targets.spread * np.sqrt(weights["prior.noise"] + doubt), rtol=1e-9)
    assert weights["prior.precisions"][1] > 100 * weights["prior.precisions"][0]  # It is useless.


def test_leverage_gives_the_errors_of_refitting_without_each_row(linear):
    model, y, weight = linear
    member, A = model._store.ensemble.members[0], np.column_stack([X, np.ones(30)])
    found = EvidenceMaximizer(Linearization(member.architecture, member.weights), X, y, weight)
    found.linearise()
    misses = A @ ridge(A, y, weight, member.weights)[0] - y
    without = [ridge(A, y, weight * (np.arange(30) != i), member.weights)[0] for i in range(30)]
    expected = (A * np.array(without)[..., 0]).sum(axis=1) - y[:, 0]
    assert_allclose(misses[:, 0] / (1 - found.spread()[1][0]), expected, rtol=1e-8)


def test_a_member_that_no_other_agrees_with_is_outvoted_whatever_it_claims():
    opinions = np.random.default_rng(0).normal(size=(3, 1, 500)) * [[[0.01]], [[0.01]], [[1]]]
    found = votes(np.array([[1e-4], [1e-4], [1e-12]]), opinions)
    assert_allclose(found, [1.5, 1.5, 0], atol=1e-6)
