"""NestActivation, against formulas and against sub-networks written out in NumPy."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sknest.nn import NestActivation

X = torch.linspace(-4, 4, 161, dtype=torch.float64)
FORMULAS = {
    "paper": lambda x: (x - 0.2).relu() + (x - 0.1).relu() - x.relu(),
    "zigzag": lambda x: x.abs() - 2 * (x - 0.5).relu(),
    "relu": torch.relu,
    "grid": torch.relu,
}


def make(*args, seed=0, shake=0.0, **params):
    generator = torch.Generator().manual_seed(seed)
    activation = NestActivation(*args, generator=generator, dtype=torch.float64, **params)
    with torch.no_grad():
        for p in activation.parameters():
            p += shake * torch.randn(p.shape, generator=generator, dtype=p.dtype)
    return activation


def written_out(levels, x, function=0):
    """The paper's definition: a scalar network, whose units are activated by the level below."""
    if not levels:
        return np.maximum(x, 0)
    hidden = x[..., None]
    for depth, affine in enumerate(levels[-1]):
        if depth:
            hidden = written_out(levels[:-1], hidden, function)
        weight, bias = (p[function].detach().numpy() for p in (affine.weight, affine.bias))
        hidden = hidden @ weight.T + bias
    return hidden[..., 0]


@pytest.mark.parametrize("seed", range(12))
def test_it_computes_the_nested_sub_networks(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 5, size=rng.integers(1, 4))
    activation = make(sizes, height=2 + seed % 3, n_functions=2, seed=seed, shake=0.5)
    x = rng.normal(size=(50, 2))
    expected = np.c_[*(written_out(activation.levels, x[:, i], i) for i in range(2))]
    assert_close(activation(torch.tensor(x)), torch.tensor(expected))


@pytest.mark.parametrize("init", FORMULAS)
@pytest.mark.parametrize("height", [2, 3, 4])
def test_every_init_is_its_formula_given_three_units(init, height):
    for sizes in (3,), (4,), (9,), (3, 3), (5, 1), (3, 2, 4):
        assert_close(make(sizes, height=height, init=init)(X), FORMULAS[init](X), msg=str(sizes))


@pytest.mark.parametrize("height", [2, 3])
@pytest.mark.parametrize("sizes", [(1,), (2,), (1, 4), (2, 1)], ids=str)
def test_narrower_sub_networks_come_near_the_formula(sizes, height):
    def error(init, x):
        return (make(sizes, height=height, init=init)(x) - FORMULAS[init](x)).abs().max()

    assert max(error("relu", X), error("grid", X)) < 1e-12
    assert error("paper", X) < 0.11
    assert error("zigzag", X if sizes[0] > 1 else X[X < 0.5]) < 0.51


@pytest.mark.parametrize("init", FORMULAS)
@pytest.mark.parametrize(("sizes", "height"), [((8,), 2), ((5, 4), 2), ((4,), 3)], ids=str)
def test_spare_units_learn(init, sizes, height):
    activation = make(sizes, height=height, init=init)
    start = copy.deepcopy(activation)
    optimizer = torch.optim.Adam(activation.parameters(), 0.01)
    for _ in range(5):
        optimizer.zero_grad()
        (activation(X) - X.cos()).square().mean().backward()
        optimizer.step()
    for level, first in zip(activation.levels, start.levels, strict=True):
        for now, before in zip(level[-1].parameters(), first[-1].parameters(), strict=True):
            assert (now != before).all()


def test_a_grid_interpolates_its_values_at_fixed_knots():
    activation = make(8, init="grid", shake=1)
    (values,) = activation.parameters()
    expected = np.interp(X, np.arange(-4, 5), values.detach().flatten())
    assert_close(activation(X), torch.tensor(expected))


@pytest.mark.parametrize(("height", "init"), [(2, "paper"), (3, "zigzag"), (3, "grid")])
def test_gradients_match_finite_differences(height, init):
    activation = make((3, 2), height=height, init=init, shake=0.3)
    x = (X[::16] + 0.013).requires_grad_()
    # gradcheck nudges the parameters in place, so the module sees each change.
    assert torch.autograd.gradcheck(lambda x, *_: activation(x), (x, *activation.parameters()))


def test_height_1_is_relu_with_nothing_to_train():
    assert torch.equal(make(height=1)(X), X.relu())
    assert not list(make(height=1).parameters())


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (2, 3, 4, 5, 1)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_it_keeps_any_shape_and_float_type(shape, dtype):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    tolerance = 8 * torch.finfo(dtype).eps
    assert_close(make()(x), FORMULAS["paper"](x), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dim", [1, -3])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_chosen_channels_get_their_functions_and_the_rest_relu(dim, memory_format):
    activation = make(channels=[3, 0], n_functions=2, dim=dim, shake=0.5)
    x = X[:120].reshape(2, 5, 3, 4).sin().contiguous(memory_format=memory_format)
    expected = x.relu()
    for function, channel in enumerate([3, 0]):
        values = written_out(activation.levels, x[:, channel].numpy(), function)
        expected[:, channel] = torch.tensor(values)
    assert_close(activation(x), expected)


@pytest.mark.parametrize("channels", [None, [1]])
def test_it_replaces_relu_in_a_convolutional_network(channels):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 1)
        plain, images = nn.Sequential(*layers), torch.randn(16, 1, 8, 8)
        nested = copy.deepcopy(plain)
        nested[1] = NestActivation(init="relu", channels=channels)
    assert_close(nested(images), plain(images))
    for model in plain, nested:
        model(images).square().sum().backward()
    assert_close(nested[0].weight.grad, plain[0].weight.grad)
    assert any(p.grad.any() for p in nested[1].parameters())


def test_its_output_may_be_changed_in_place():
    x = X.clone().requires_grad_()
    make(init="relu")(x).mul_(2).sum().backward()
    assert_close(x.grad[X != 0], 2 * (X[X != 0] > 0).double())


@pytest.mark.parametrize("init", ["paper", "grid"])
def test_state_dicts_and_pickles_carry_the_function(init):
    trained, fresh = make(6, height=3, init=init, shake=0.3), make(6, height=3, init=init, seed=1)
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh(X), trained(X))
    assert torch.equal(pickle.loads(pickle.dumps(trained))(X), trained(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"height": 0}, "height must be an integer of at least 1"),
        ({"height": 12}, "Lower the height"),
        ({"hidden_layer_sizes": ()}, "at least one hidden layer"),
        ({"hidden_layer_sizes": 2.5}, "must be an integer"),
        ({"init": "tanh"}, "must be one of 'paper'"),
        ({"channels": [1, 1]}, "each once"),
        ({"channels": [-1]}, "at least 0"),
        ({"channels": 2}, "sequence of positions"),
        ({"channels": [0, 1], "n_functions": 3}, "n_functions must be 1 or 2"),
    ],
    ids=str,
)
def test_bad_arguments_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        NestActivation(**params)


@pytest.mark.parametrize(
    ("params", "x", "error", "message"),
    [
        ({}, torch.arange(3), TypeError, "takes floats"),
        ({"channels": [3]}, torch.zeros(2, 3), ValueError, "channels includes 3"),
        ({"n_functions": 2}, torch.zeros(2, 3), ValueError, "got 3 channels"),
        ({"channels": [0]}, torch.zeros(3), ValueError, "on axis 1"),
        ({"n_functions": 3}, torch.zeros(3), ValueError, "on axis 1"),
    ],
)
def test_unfit_input_is_refused(params, x, error, message):
    with pytest.raises(error, match=message):
        make(**params)(x)
