"""Torch modules and their weights, as earlier releases stored them."""

import io
import pickle

import pytest
import torch
from torch import nn

from sknest.nn import NestNet
from tests.small import plane, regressor

# Every class that a pickled module of sknest 0.1 or 0.2 can name.
PICKLED_CLASSES = {
    "_activation": ["NestActivation"],
    "_features": ["FeatureActivation"],
    "_from_exact": ["_Layer", "_Step"],
    "_maps": ["FixedMap", "FreeMap", "GridMap"],
    "_network": ["NestNet", "_Dropout", "_PerNeuron"],
    "_sharing": ["ModuleList", "Sequential"],
}


@pytest.mark.parametrize("file", PICKLED_CLASSES)
def test_an_old_pickle_finds_its_classes(file):
    unpickler = pickle.Unpickler(io.BytesIO())
    for name in PICKLED_CLASSES[file]:
        assert issubclass(unpickler.find_class(f"sknest.nn.{file}", name), nn.Module)


def test_a_network_of_the_first_release_has_torchs_own_list_and_computes_the_same():
    net = NestNet(2, (3, 3), 1, generator=torch.Generator().manual_seed(0))
    X = torch.linspace(-2, 2, 10).reshape(5, 2)
    expected = net(X)
    net.activations = nn.ModuleList(net.activations)
    assert torch.equal(pickle.loads(pickle.dumps(net))(X), expected)


def test_functional_call_leaves_a_network_of_the_first_release_as_it_was():
    net = NestNet(2, (3, 3), 1, generator=torch.Generator().manual_seed(0))
    net.activations = nn.ModuleList(net.activations)
    net = pickle.loads(pickle.dumps(net))
    X = torch.linspace(-2, 2, 10).reshape(5, 2)
    expected = net(X)
    others = {name: weight + 1 for name, weight in net.named_parameters()}
    torch.func.functional_call(net, others, (X,))
    assert torch.equal(net(X), expected)


@pytest.fixture
def module():
    return regressor(max_iter=1, engine="torch").fit(*plane()).module_


def test_weights_without_a_trend_load_with_slopes_of_zero(module):
    state = module.state_dict()
    (name,) = [name for name in state if name.endswith("trend.slopes")]
    assert state.pop(name).any()
    module.load_state_dict(state)
    assert not module.get_buffer(name).any()


def test_weights_without_the_later_buffers_leave_those_as_they_are(module):
    complete = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    later = ("encoding", "linear_range", "clip_range")
    old = {name: tensor for name, tensor in complete.items() if not name.endswith(later)}
    assert len(old) == len(complete) - len(later)
    module.load_state_dict(old)
    torch.testing.assert_close(dict(module.state_dict()), complete, rtol=0, atol=0)
