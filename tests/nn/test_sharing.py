"""Shared activations under torch.func, against a copy of the network that holds the new weights."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.func import functional_call, jacrev, vmap
from torch.testing import assert_close

from sknest.exact import paper
from sknest.nn import NestActivation, NestNet, from_exact

X = torch.linspace(-2, 3, 7, dtype=torch.float64)[:, None]


class Scaled(nn.Module):
    """Has a weight of its own beside a child that may be shared."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.scale = inner, nn.Parameter(torch.ones(()))

    def forward(self, x):
        return self.scale * self.inner(x)


def explicit(*activations):
    return NestNet(1, [3] * len(activations), 1, activations=activations)


def nested(a, b):
    inner = explicit(a, a)
    return explicit(inner, a, [inner, explicit(b, a), b])


# Each makes a network from two activations.
NETWORKS = {
    "default": lambda a, b: NestNet(1, (3, 3, 3), 1),
    "two layers": lambda a, b: NestNet(1, (3, 3), 1),
    "buffers": lambda a, b: NestNet(1, (3, 3), 1, activation_init="grid", height=3),
    "repeated": lambda a, b: explicit(a, nn.Tanh(), a),
    "per neuron": lambda a, b: explicit([a, b, a], [b, NestActivation(), a], b),
    "nested": nested,
    "wrapped": lambda a, b: explicit(nn.Sequential(a, a), Scaled(a), Scaled(a)),
    "from_exact": lambda a, b: from_exact(paper.nested_floor(2, 3, 2**-16)),
}


def build(name):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = NETWORKS[name](NestActivation(), NestNet(1, 2, 1, height=1)).double()
        changed = copy.deepcopy(net)
        for tensor in changed.parameters():
            tensor.detach().add_(0.1 * torch.randn_like(tensor))
    return net, changed


def contents(net):
    """Identify each attribute of each module, and each tensor."""
    attributes = [{key: id(value) for key, value in vars(m).items()} for m in net.modules()]
    return attributes, {key: id(t) for key, t in net.state_dict(keep_vars=True).items()}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("every_key", [False, True])
def test_functional_call_uses_the_given_weights_and_leaves_the_module_alone(name, every_key):
    net, changed = build(name)
    before = contents(net)
    weights = list(changed.parameters())
    swapped = changed.state_dict(keep_vars=True) if every_key else dict(changed.named_parameters())
    actual = functional_call(net, swapped, X, strict=every_key)
    expected = changed(X)
    assert contents(net) == before
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), weights) for y in (actual, expected)))


@pytest.mark.parametrize("name", ["default", "nested"])
def test_per_sample_gradients_match_a_loop(name):
    net, changed = build(name)
    before = contents(net)
    swapped = dict(changed.named_parameters())
    actual = vmap(jacrev(lambda p, x: functional_call(net, p, x)[0]), (None, 0))(swapped, X)
    assert contents(net) == before
    for row, x in enumerate(X):
        expected = torch.autograd.grad(changed(x)[0], list(swapped.values()))
        assert_close([gradients[row] for gradients in actual.values()], list(expected))


@pytest.mark.parametrize("name", ["two layers", "nested"])
def test_it_compiles_into_one_graph(name):
    net, _ = build(name)
    assert_close(torch.compile(net, backend="eager", fullgraph=True)(X), net(X))


@pytest.mark.filterwarnings("ignore::UserWarning:torch._dynamo")  # Warns of a broken graph.
def test_a_compiled_functional_call_leaves_the_module_alone():
    net, changed = build("two layers")
    before = contents(net)
    whole = torch.__version__ >= "2.13"  # 2.6 cannot trace vars().
    call = torch.compile(lambda p: functional_call(net, p, X), backend="eager", fullgraph=whole)
    assert_close(call(dict(changed.named_parameters())), changed(X))
    assert contents(net) == before


@pytest.mark.parametrize(
    "carry", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net)), nn.Module.float]
)
def test_shared_entries_stay_one_module(carry):
    net = carry(build("default")[0])
    first, *others = net.activations
    assert others == [first, first]
    assert net.activations[2] is first
    name = "activations.{}.levels.0.0.weight"
    assert net.get_parameter(name.format(2)) is net.get_parameter(name.format(0))
    assert name.format(2) in net.state_dict()
