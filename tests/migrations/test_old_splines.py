"""Weights from the releases in which a fine grid had straight pieces between its knots."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

import sknest
from sknest.nn import NestActivation, NestNet
from tests.migrations.stored_models import FIXTURES, open_model, read_record
from tests.small import goes_far
from tests.splines import reference_spline

PATH = FIXTURES / "format_2/regressor_spline.safetensors"
N_KNOTS = 70  # Those of that model.


@pytest.fixture
def old():
    return open_model(PATH)


@pytest.fixture
def old_activation_state(old):
    return old.nets_[0].module_.network.activations[0].state_dict()


def straight_pieces(values, x):
    """Join the spline's heights at the knots. It is flat on the left, and goes on to the right."""
    knots = (np.arange(N_KNOTS + 1) - N_KNOTS // 2) * 8 / N_KNOTS
    heights = reference_spline(values, N_KNOTS, knots)
    last_slope = (heights[-1] - heights[-2]) / (knots[-1] - knots[-2])
    return np.interp(x, knots, heights) + last_slope * (x - knots[-1]).clip(min=0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_an_activation_takes_up_the_straight_pieces(old_activation_state, duplicate):
    original = NestActivation(N_KNOTS, init="grid", dtype=torch.float64)
    activation = duplicate(original)
    (trained,) = activation.parameters()
    rng_state = torch.get_rng_state()
    activation.load_state_dict(old_activation_state)

    x = np.linspace(-6, 6, 200)
    expected = straight_pieces(old_activation_state["levels.0.1.values"][0, 0].numpy(), x)
    assert_allclose(activation(torch.tensor(x)).detach(), expected, atol=1e-12)
    assert next(activation.parameters()) is trained  # So an optimiser goes on training it.
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert list(original.state_dict()) == ["levels.0.1.values"]


def test_a_network_whose_layers_share_the_activation_loads_it(old_activation_state):
    net = NestNet(1, (2, 2), 1, activation_init="grid", activation_layer_sizes=N_KNOTS)
    state = net.state_dict()
    for layer in 0, 1:
        state |= {f"activations.{layer}.{k}": v for k, v in old_activation_state.items()}
    net.load_state_dict(state)
    x = np.linspace(-6, 6, 200)
    expected = straight_pieces(old_activation_state["levels.0.1.values"][0, 0].numpy(), x)
    assert_allclose(net.activations[1](torch.tensor(x)).detach(), expected, atol=1e-5)


def test_old_weights_without_their_tables_load_as_a_spline(old_activation_state):
    values = old_activation_state["levels.0.1.values"]
    activation = NestActivation(N_KNOTS, init="grid", dtype=torch.float64)
    activation.load_state_dict({"levels.0.1.values": values})
    x = np.linspace(-6, 6, 200)
    expected = reference_spline(values[0, 0].numpy(), N_KNOTS, x)
    assert_allclose(activation(torch.tensor(x)).detach(), expected, atol=1e-12)


def test_weights_for_other_knots_are_refused_and_leave_the_spline(old_activation_state):
    activation = NestActivation(4096, init="grid")
    with pytest.raises(RuntimeError, match="size mismatch"):
        activation.load_state_dict(old_activation_state)
    assert list(activation.state_dict()) == ["levels.0.1.values"]


def refitted(old):
    """Return a model of this release with the same parameters, and the old one's module state."""
    X = np.random.default_rng(0).normal(size=(50, old.n_features_in_))
    new = clone(old).set_params(max_iter=1).fit(X, X[:, 0])
    members = {k: v for k, v in old.module_.state_dict().items() if k.startswith("members.")}
    return new, new.module_.state_dict() | members  # With the new model's scaling.


@goes_far
def test_an_estimator_loads_old_weights_and_can_be_saved_and_trained(old, tmp_path):
    new, state = refitted(old)
    new.module_.load_state_dict(state)

    X, _ = read_record(PATH)
    encoded = torch.tensor(X)
    assert torch.equal(new.nets_[0].module_(encoded), old.nets_[0].module_(encoded))
    assert_allclose(new.predict(X), new.module_(encoded).detach(), atol=1e-10)
    sknest.save(new, tmp_path / "model")
    assert_allclose(sknest.load(tmp_path / "model").predict(X), new.predict(X), rtol=0, atol=0)
    assert new.set_params(warm_start=True).fit(X, X[:, 0]).n_iter_ == 2


def test_loading_old_weights_hides_no_other_edit(old, tmp_path):
    new, state = refitted(old)
    new.nets_[0].module_.network.linears[0].register_forward_hook(lambda *call: 2 * call[-1])
    new.module_.load_state_dict(state)
    with pytest.raises(ValueError, match=r"linears\.0"):
        sknest.save(new, tmp_path / "model")


def test_a_copy_of_a_new_module_predicts_what_the_release_recorded(old):
    new, _ = refitted(old)
    module = copy.deepcopy(new.module_)  # A copy takes another scaling.
    state = old.module_.state_dict()
    module.load_state_dict({k: v for k, v in state.items() if not k.endswith("clip_range")})
    X, record = read_record(PATH)
    assert_allclose(module(torch.tensor(X)).detach(), record["results"]["predict"], atol=1e-9)
