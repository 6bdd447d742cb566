"""The small network: its values, its derivatives, its changes of size, and its training."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from sknest._approximators.certified.resize import (
    LayerShape,
    grown,
    smaller_networks,
    with_spans,
    zero_network,
)
from sknest._approximators.certified.sizes import growing_shapes
from sknest._approximators.certified.training import Examples, NormDescent, Penalty
from sknest._training.resources.budget import Budget
from tests.approximators.certified.networks import (
    exact_output,
    random_network,
    random_points,
    random_scaled_network,
)


@pytest.mark.parametrize("seed", range(6))
def test_its_values_are_those_of_a_network_of_cubed_relus(seed):
    scaled, box = random_scaled_network(seed)
    X = random_points(np.random.default_rng(seed), box, 5)
    assert_allclose(scaled(X), [float(exact_output(scaled, x)) for x in X], rtol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_the_jacobian_is_that_of_finite_differences(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng, 2)
    inputs = rng.uniform(-1, 1, (2, 7))
    factors = rng.random(7)
    expected = approx_fprime(
        network.parameters(), lambda p: factors * network.with_parameters(p)(inputs), 1e-8
    )
    found = network.jacobian(network.forward(inputs), factors)
    assert_allclose(found.T, expected, atol=1e-4, rtol=1e-4)


def test_growing_nearly_keeps_the_function_and_doubling_the_spans_keeps_it():
    rng = np.random.default_rng(0)
    network = grown(zero_network(2), [LayerShape(2, 4)], rng)
    network = network.with_parameters(rng.normal(size=network.n_parameters))
    inputs = rng.uniform(-1, 1, (2, 50))
    assert_allclose(with_spans(network, 0, 8)(inputs), network(inputs), atol=1e-10)
    larger = grown(network, [LayerShape(4, 8), LayerShape(3, 5)], rng)
    assert [(layer.width, layer.n_spans) for layer in larger.layers] == [(4, 8), (3, 5)]
    assert_allclose(larger(inputs), network(inputs), atol=0.02)


def test_a_neuron_that_repeats_another_is_removed_at_no_cost():
    rng = np.random.default_rng(0)
    network = grown(zero_network(2), [LayerShape(3, 4), LayerShape(2, 4)], rng)
    network = network.with_parameters(rng.normal(size=network.n_parameters))
    first = network.layers[0]
    first.weight[0], first.bias[0] = first.weight[2], first.bias[2]
    inputs = rng.uniform(-1, 1, (2, 200))
    without_first, *others = smaller_networks(network, inputs)
    assert_allclose(without_first(inputs), network(inputs), atol=1e-9)
    assert all(each.n_parameters < network.n_parameters for each in [without_first, *others])


@pytest.mark.parametrize("n_inputs", [1, 3, 64])
def test_no_size_exceeds_the_limit(n_inputs):
    rng = np.random.default_rng(0)
    shapes = growing_shapes(n_inputs, max_parameters=700)
    sizes = [grown(zero_network(n_inputs), each, rng).n_parameters for each in shapes]
    assert sizes == sorted(set(sizes))
    assert 700 / 2 < sizes[-1] <= 700


@pytest.mark.parametrize(("power", "intercept"), [(2, 1 / 3), (32, 1 / 2)])
def test_the_best_line_through_a_parabola_is_the_known_one(power, intercept):
    x = np.linspace(-1, 1, 1001)
    run = NormDescent(zero_network(1), Examples(x[None], x**2), power, Penalty(0, 0, 0))
    run.run(200, Budget())
    assert_allclose(run.network.parameters(), [0, intercept], atol=0.02)
