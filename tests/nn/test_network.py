"""NestNet, against networks put together from torch's own layers."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sknest.nn import NestActivation, NestNet


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


X = torch.randn(256, 2, generator=seeded(9))


def test_height_1_is_a_relu_network():
    net = NestNet(2, (5, 4), 3, height=1, generator=seeded())
    first, second, last = net.linears
    assert torch.equal(net(X), nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)(X))
    assert (net.height, net.n_parameters) == (1, 15 + 24 + 15)


def test_batch_norm_follows_the_activation():
    net = NestNet(2, 5, 1, activation_init="zigzag", batch_norm=True, generator=seeded())
    z = net.linears[0](X)
    hidden = nn.BatchNorm1d(5)(z.abs() - 2 * (z - 0.5).relu())
    assert_close(net(X), net.linears[1](hidden))


@pytest.mark.parametrize(("width", "count"), [(20, 1372), (35, 3967), (50, 7912)])
def test_the_papers_spiral_networks_have_its_parameter_counts(width, count):
    assert NestNet(2, [width] * 4, 2, batch_norm=True, generator=seeded()).n_parameters == count


@pytest.mark.parametrize(("sharing", "count"), [("network", 1), ("layer", 2), ("neuron", 7)])
def test_sharing_decides_how_many_functions_are_learned(sharing, count):
    net = NestNet(2, (3, 4), 1, activation_sharing=sharing, generator=seeded())
    net(X).square().sum().backward()
    torch.optim.SGD(net.parameters(), 0.01).step()
    values = [f(torch.ones(1, width))[0] for f, width in zip(net.activations, (3, 4), strict=True)]
    assert len(torch.cat(values).unique()) == count
    assert net.n_parameters == 9 + 16 + 5 + 10 * count


def test_figure_1_has_an_activation_for_each_neuron():
    a, b = (NestNet(1, width, 1, height=1, generator=seeded(width)) for width in (3, 2))
    layers = [[a, b, a, a], [b, a, a, b, b]]
    net = NestNet(2, (4, 5), 1, activations=layers, generator=seeded())
    hidden = X
    for linear, functions in zip(net.linears, layers, strict=False):
        columns = zip(functions, linear(hidden).split(1, dim=1), strict=True)
        hidden = torch.cat([function(column) for function, column in columns], dim=1)
    assert_close(net(X), net.linears[-1](hidden))
    assert (net.height, net.n_parameters) == (2, (12 + 25 + 6) + 10 + 7)


def test_height_is_one_more_than_the_tallest_sub_network():
    inner = NestNet(1, 2, 1, height=3, generator=seeded())
    mixed = [nn.ReLU(), [inner, NestActivation(generator=seeded()), nn.Tanh()]]
    assert NestNet(2, (4, 3), 1, activations=mixed, generator=seeded()).height == 4


@pytest.mark.parametrize("sharing", ["network", "neuron"])
def test_leading_axes_are_batch_axes(sharing):
    net = NestNet(2, (3, 4), 5, activation_sharing=sharing, batch_norm=True, generator=seeded())
    assert_close(net(X.reshape(4, 64, 2)), net(X).reshape(4, 64, 5))
    assert_close(net.eval()(X[0]), net(X)[0])


@pytest.mark.parametrize("init", ["paper", "zigzag", "relu", "grid"])
@pytest.mark.parametrize("height", [3, 4])
def test_tall_networks_start_at_the_scale_of_height_2_and_train(height, init):
    net = NestNet(2, (16, 16), 1, height=height, activation_init=init, generator=seeded())
    short = NestNet(2, (16, 16), 1, height=2, activation_init=init, generator=seeded())
    assert_close(net(X), short(X))

    target = X.prod(dim=1, keepdim=True)
    goal = 0.05 * target.var()
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(100):
        loss = (net(X) - target).square().mean()
        if loss < goal:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < goal


def test_dropout_keeps_the_mean_and_is_off_in_evaluation():
    net = NestNet(2, 50, 1, dropout=0.5, generator=seeded())
    rows = X[:1].expand(4000, 2)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        noisy = net(rows)
    assert noisy.std() > 0.05
    assert_close(noisy.mean().expand(4000, 1), net.eval()(rows), atol=0.02, rtol=0)


def test_a_generator_decides_the_weights_and_spares_the_global_one():
    state = torch.get_rng_state()
    nets = [NestNet(2, 4, 1, activation_layer_sizes=5, generator=seeded(s)) for s in (0, 0, 1)]
    assert_close(nets[0].state_dict(), nets[1].state_dict(), rtol=0, atol=0)
    assert not torch.equal(nets[0](X), nets[2](X))
    assert torch.equal(torch.get_rng_state(), state)


def test_device_and_dtype_reach_every_tensor():
    where = {"device": "meta", "dtype": torch.float64}
    net = NestNet(2, 4, 1, activation_init="grid", batch_norm=True, generator=seeded(), **where)
    floats = [t for t in net.state_dict().values() if t.is_floating_point()]
    assert {(t.device.type, t.dtype) for t in floats} == {("meta", torch.float64)}
    assert net(X.to(**where)).shape == (256, 1)


def test_a_gpu_computes_what_the_cpu_does(gpu):
    net = NestNet(2, (8, 8), 1, height=3, activation_sharing="neuron", generator=seeded())
    expected = net(X)
    assert_close(net.to(gpu)(X.to(gpu)).cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"activation_sharing": "all"}, ValueError, "must be one of 'network'"),
        ({"dropout": 1.0}, ValueError, "below 1"),
        ({"activations": []}, ValueError, "an entry for each of the 1 hidden layers"),
        ({"activations": nn.ReLU()}, TypeError, "a sequence"),
        ({"activations": [[nn.ReLU()]]}, ValueError, "3 neurons needs as many"),
        ({"activations": [torch.relu]}, TypeError, "must be a module"),
        ({"activations": [NestNet(2, 2, 1, generator=seeded())]}, ValueError, "one input and one"),
    ],
)
def test_bad_arguments_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        NestNet(2, 3, 1, **params)
