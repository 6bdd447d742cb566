import numpy as np
import pytest
import torch

from sknest import ConstructiveApproximator, SmoothApproximator, exact
from sknest.exact import Network, Neuron, paper
from sknest.nn import from_exact


def constructed(**params):
    model = ConstructiveApproximator(bounds=[(0, 1)], **params)
    return model.fit_function(lambda X: np.abs(X[:, 0] - 0.3)).network_


@pytest.mark.parametrize("bounds", [[(-1, 0.3)], [(10, 11), (0, 0.1)]])
def test_a_smooth_network_keeps_its_accuracy(bounds):
    model = SmoothApproximator(tol=1e-11, bounds=bounds)
    model.fit_function(lambda X: 1 / (2 + np.sin(3 * X.sum(axis=1))))
    low, high = model.bounds_.T
    X = np.random.default_rng(0).uniform(low - 0.1, high + 0.1, (200, len(low)))
    module = from_exact(model.network_)
    with torch.no_grad():
        outputs = module(torch.from_numpy(X))
    assert (outputs.shape, outputs.dtype) == ((200, 1), torch.float64)
    expected = model.predict(np.clip(X, *model.bounds_.T))
    np.testing.assert_allclose(outputs[:, 0], expected, rtol=0, atol=1e-11)


def test_a_shared_activation_is_one_set_of_parameters():
    network = paper.nested_floor(2, 3, 2**-16)
    module = from_exact(network)
    assert sum(parameter.numel() for parameter in module.parameters()) == network.n_parameters
    x = torch.arange(256, dtype=torch.float64).reshape(16, 16, 1)
    assert torch.equal(module(x + 0.5), x)


def test_gradients_flow_through_nested_activations():
    hinge = paper.piecewise_linear([0], [0], end_slopes=(-2, 3))
    network = Network(1, [[Neuron({0: 1}, 0, hinge), Neuron({0: 1})], [Neuron({0: 1, 1: 10})]])
    x = torch.tensor([[-1.0], [1.0]], dtype=torch.float64, requires_grad=True)
    from_exact(network)(x).sum().backward()
    assert x.grad.ravel().tolist() == [8, 13]


def test_the_global_generator_is_left_alone():
    before = torch.get_rng_state()
    from_exact(exact.digits(3).network)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: constructed(n=2), "a float holds 53"),
        (lambda: constructed(n=2, height=1, construction="paper"), "a float holds 53"),
        (lambda: Network(1, [[Neuron({0: 2**2000})]]), r"2\*\*2000, outside the range"),
        (lambda: paper.stored_bit_sum(np.eye(40), 40, 1), "rounding in its layers"),
        (lambda: Network(2**27, [[Neuron({0: 1})]]), "dense copy"),
    ],
)
def test_a_network_beyond_float64_is_refused_with_the_reason(make, reason):
    with pytest.raises(ValueError, match=reason):
        from_exact(make())


def test_the_callers_points_are_checked():
    network = Network(1, [[Neuron({0: 1}, 1)], [Neuron({0: 1}, -1)]])
    from_exact(network)
    with pytest.raises(ValueError, match="rounding in its layers"):
        from_exact(network, X=[[1e-30]])
    with pytest.raises(ValueError, match="must have shape"):
        from_exact(network, X=[1, 2])
    with pytest.raises(TypeError, match="network_"):
        from_exact(SmoothApproximator())


def test_an_approximator_with_several_outputs_is_carried():
    model = SmoothApproximator(bounds=[(0, 1)]).fit_function(lambda X: np.exp(X * [1, -2]))
    X = np.random.default_rng(0).random((9, 1))
    actual = from_exact(model.network_)(torch.from_numpy(X)).detach()
    np.testing.assert_allclose(actual, model.predict(X), rtol=1e-12)
