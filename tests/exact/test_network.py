import copy
import pickle
from fractions import Fraction

import gmpy2
import numpy as np
import pytest

from sknest.exact import Builder, Network, Neuron, apply, paper, relu, step, weighted_sum
from sknest.exact._numbers import ceil_log2, describe, float_above, rational
from sknest.exact._storage import network_from_arrays, network_to_arrays


def absolute():
    builder = Builder(1)
    (x,) = builder.inputs
    return builder.build(sum(builder.layer(relu(x), relu(-x))))


def walk(network, x):
    """Evaluate through the public structure alone, in Fractions."""
    plain = {"identity": lambda z: z, "relu": lambda z: max(z, 0), "step": lambda z: int(z >= 0)}
    values = list(map(Fraction, x))
    for layer in network.layers:
        sums = [n.bias + sum(w * values[i] for i, w in n.weights.items()) for n in layer]
        values = [
            plain[n.activation](z) if n.activation in plain else walk(n.activation, [z])[0]
            for n, z in zip(layer, sums, strict=True)
        ]
    return values


def test_calling_a_network_agrees_with_walking_its_layers():
    network = paper.nested_bit_sum(2, 3)
    for x in np.random.default_rng(0).uniform(-1, 9, 5):
        assert [network(x)] == walk(network, [x])


def test_a_shared_activation_is_counted_once():
    g = absolute()
    builder = Builder(2)
    x, y = builder.inputs
    network = builder.build(sum(builder.layer(apply(g, x), apply(g, y), apply(g, x - y))))
    assert network(1, -2) == network([1, -2]) == 6
    assert (network.height, network.depth, network.width) == (2, 1, 3)
    assert network.n_parameters == 3 * 3 + 4 + g.n_parameters
    assert network.subnetworks == (g,)
    assert (network.n_relu_units, network.n_step_units) == (2, 0)
    assert network.n_bits == 2 * (4 + 3) + g.n_bits  # Seven weights of +-1/1.


def test_inlining_keeps_the_height_and_pads_the_shallower_network():
    builder = Builder(1)
    (x,) = builder.inputs
    outputs = builder.inline(apply(absolute(), x - 4), apply(paper.floor(3, 0.25), x), x, 7)
    network = builder.build(*outputs)
    assert network(2.5) == (1.5, 2, 2.5, 7)
    assert (network.height, network.depth) == (1, 3)


def test_unread_neurons_are_dropped_but_zero_weights_still_count():
    builder = Builder(1)
    (x,) = builder.inputs
    used, zeroed, _ = builder.layer(step(x), relu(x), relu(-x))
    network = builder.build(used + 0 * zeroed)
    assert network.width == 2
    assert network.layers[-1][0].weights == {0: 1}
    assert builder.build(3).depth == 0


@pytest.mark.parametrize("third", [Fraction(1, 3), gmpy2.mpq(1, 3), np.float32(1 / 3), 1 / 3])
def test_numbers_are_taken_at_their_exact_value(third):
    builder = Builder(1)
    network = builder.build(np.int64(3) * builder.inputs[0] * third)
    assert network(1) == 3 * Fraction(*map(int, third.as_integer_ratio()))


def test_a_network_cannot_be_changed():
    network = absolute()
    with pytest.raises(AttributeError):
        network.layers = ()
    with pytest.raises(AttributeError):
        network.layers[0][0].bias = 1
    with pytest.raises(TypeError):
        network.layers[0][0].weights[0] = 2
    assert copy.deepcopy(network) is network


def test_an_expression_from_an_earlier_layer_is_refused():
    builder = Builder(1)
    (x,) = builder.inputs
    (hinge,) = builder.layer(relu(x))
    for misuse in (lambda: hinge + x, lambda: builder.layer(x), lambda: builder.build(x)):
        with pytest.raises(ValueError, match="carry it"):
            misuse()
    with pytest.raises(TypeError, match="not affine"):
        hinge * hinge


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Network(1, []), "output layer"),
        (lambda: Network(1, [[Neuron({1: 1})]]), "reads input 1"),
        (lambda: Network(1, [[Neuron({0: 1}, activation="relu")]]), "identity"),
        (lambda: Neuron({0: 1}, activation="tanh"), "tanh"),
        (lambda: Neuron({0: 1}, activation=paper.bit_sum(1)), "one input"),
        (lambda: Neuron({0: np.nan}), "finite"),
        (lambda: absolute()(1, 2), "takes 1 input"),
        (lambda: absolute()(np.inf), "finite"),
        (lambda: weighted_sum([1], [1, 2]), "longer"),
    ],
)
def test_bad_structure_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    "round_trip",
    [lambda n: pickle.loads(pickle.dumps(n)), lambda n: network_from_arrays(network_to_arrays(n))],
)
def test_storing_keeps_the_weights_and_the_sharing(round_trip):
    network = paper.nested_bit_sum(3, 3)
    stored = round_trip(network)
    assert len(stored.subnetworks) == len(network.subnetworks)
    assert (stored.n_parameters, stored.n_bits) == (network.n_parameters, network.n_bits)
    assert stored(20.3) == network(20.3)


def test_a_pickle_names_public_classes_only():
    data = pickle.dumps(paper.nested_floor(2, 2, 2**-8))
    assert b"gmpy2" not in data
    assert b"sknest.exact._" not in data


def test_damaged_arrays_are_refused():
    arrays = network_to_arrays(paper.nested_floor(2, 2, 2**-8))
    for name, array in arrays.items():
        damages = [array[:-1], array.astype(float), None]
        if name != "bytes":
            damages.append(np.full_like(array, -1))
        if name not in ("bytes", "n_inputs"):
            damages.append(np.full_like(array, 2**31 - 1))
        for damaged in damages:
            with pytest.raises(ValueError, match=r"network|layer"):
                network_from_arrays({**arrays, name: damaged})
    with pytest.raises(ValueError, match="denominator"):
        network_from_arrays({**arrays, "bytes": np.zeros_like(arrays["bytes"])})


def test_a_stored_network_that_would_run_for_ever_is_refused():
    network = absolute()
    for _ in range(50):
        network = Network(1, [[Neuron({0: 1}, 0, network)] * 2, [Neuron({0: 1, 1: 1})]])
    with pytest.raises(ValueError, match="steps to evaluate"):
        network_from_arrays(network_to_arrays(network))


def test_rounding_helpers_match_their_definitions():
    for top in range(1, 20):
        for bottom in range(1, 20):
            value = Fraction(top, bottom)
            exponent = ceil_log2(value)
            assert Fraction(2) ** (exponent - 1) < value <= Fraction(2) ** exponent
            above = float_above(rational(value))
            assert Fraction(np.nextafter(above, 0)) < value <= Fraction(above)
    assert describe(3 * 10**5000) == "about 3.0e5000"
