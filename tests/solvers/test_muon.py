"""Muon and the shrinking of gains. tests/engines holds their kernels to these."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from sknest._solvers.muon_optimizer import Muon, orthogonalised
from tests.small import plane, regressor


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (12, 5), (5, 12), (40, 40)])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_singular_vectors_stay_and_singular_values_come_near_to_one(shape, scale):
    rng = np.random.default_rng(0)
    u, _, vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    matrix = u * np.geomspace(1, 0.03, len(vt)) @ vt * scale
    found = u.T @ orthogonalised(torch.from_numpy(matrix)).numpy() @ vt.T
    assert_allclose(found, np.diag(values := np.diag(found)), atol=1e-9)
    assert 0.54 < values.min() <= values.max() < 1.001


def test_outside_its_matrices_muon_is_adamw():
    ours, theirs = (torch.nn.Parameter(torch.ones(3, 4, dtype=torch.float64)) for _ in "ab")
    options = {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.5}
    for p, kind in (ours, Muon), (theirs, torch.optim.AdamW):
        optimizer, generator = kind([p], **options), torch.Generator().manual_seed(0)
        for _ in range(5):
            p.grad = torch.randn(3, 4, generator=generator, dtype=torch.float64)
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_only_the_hidden_matrices_are_orthogonalised():
    net = regressor(solver="muon", hidden_layer_sizes=(4, 4), max_iter=1).fit(*plane()).nets_[0]
    names = {p: name for name, p in net.module_.named_parameters()}
    groups = [group for group in net.optimizer_.param_groups if group["orthogonal"]]
    found = [names[p] for group in groups for p in group["params"]]
    assert found == ["network.linears.0.weight", "network.linears.1.weight"]


def test_muon_learns_and_a_gradient_of_zero_moves_nothing(engine):
    X, y = plane()
    model = regressor(solver="muon", engine=engine)
    assert model.fit(X, y).score(X, y) > 0.98
    assert_array_equal(model.fit(X, np.full(len(X), 3.0)).predict(X), 3.0)


@pytest.mark.parametrize("size", [1e-14, 1e-20, 1e-23, 1e-24, 1e-25, 1e-30, 1e-40])
def test_a_vanishing_gradient_makes_no_large_step(engine, size):
    X, y = plane()
    model = regressor(solver="muon", engine=engine, max_iter=1, hidden_layer_sizes=(40, 40))
    weight = model.fit(X, y).nets_[0].module_.network.linears[1].weight
    before = weight.detach().clone()
    model.nets_[0].optimizer_.state.clear()
    model.partial_fit(X, y, np.full(len(y), size))
    assert (weight - before).abs().max() < 0.01


def test_sparsity_switches_useless_columns_off(engine):
    X = np.random.default_rng(0).normal(size=(600, 30))
    y, model = X[:, 0] ** 2 + X[:, 1], regressor(feature_channels=0, engine=engine)
    for sparsity, expected in (0.0, False), (0.2, True):
        gains = model.set_params(input_sparsity=sparsity).fit(X, y).nets_[0].module_.gain.abs()
        assert (gains[2:].median() < 0.01 * gains[:2].min()) == expected
