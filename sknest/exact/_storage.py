"""A network as a few flat integer arrays, for pickles of estimators and for model files.

Networks are listed with each one after its activations, and the outermost last. The arrays run
through their layers, neurons and weights in order:

``n_inputs``, ``n_layers``
    One entry per network.
``n_neurons``
    One entry per layer.
``activations``, ``biases``, ``n_weights``
    One entry per neuron. Activations 0, 1 and 2 are identity, ReLU and step; 3 + i is network i.
``sources``, ``weights``
    One entry per non-zero weight: the position that it reads, and its value.
``n_bytes``, ``bytes``
    The distinct numbers, which ``biases`` and ``weights`` index: a numerator and then a
    denominator for each, as little-endian two's complement integers of ``n_bytes`` bytes.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
from gmpy2 import mpq

from sknest.exact._checks import MAX_BITS, MAX_WEIGHTS
from sknest.exact._network import PLAIN_ACTIVATIONS, Network, Neuron
from sknest.exact._numbers import Rational

# Each array, and the array whose sum is its length.
_COUNTED_BY = {
    "n_layers": None,
    "n_inputs": None,
    "n_neurons": "n_layers",
    "activations": "n_neurons",
    "biases": "n_neurons",
    "n_weights": "n_neurons",
    "sources": "n_weights",
    "weights": "n_weights",
    "n_bytes": None,
    "bytes": "n_bytes",
}
# The limits on a build apply to estimates, so a stored network is allowed some room over them.
_MAX_ENTRIES = 4 * MAX_WEIGHTS
_MAX_BYTES = MAX_BITS // 2
# Nesting can describe an exponentially long evaluation in a few bytes.
_MAX_STEPS = 2**40


def network_to_arrays(network: Network) -> dict[str, np.ndarray]:
    networks = (*network.subnetworks, network)
    codes = {activation: i for i, activation in enumerate((*PLAIN_ACTIVATIONS, *networks))}
    layers = [layer for nested in networks for layer in nested.layers]
    neurons = [neuron for layer in layers for neuron in layer]
    numbers: dict[tuple[Any, Any], int] = {}

    def index(number: Rational) -> int:
        # Hashing the two integers is much quicker than hashing the rational.
        return numbers.setdefault((number.numerator, number.denominator), len(numbers))

    columns = {
        "n_inputs": [nested.n_inputs for nested in networks],
        "n_layers": [len(nested.layers) for nested in networks],
        "n_neurons": [len(layer) for layer in layers],
        "activations": [codes[neuron.activation] for neuron in neurons],
        "biases": [index(neuron._bias) for neuron in neurons],
        "n_weights": [len(neuron._terms) for neuron in neurons],
        "sources": [source for neuron in neurons for source, _ in neuron._terms],
        "weights": [index(weight) for neuron in neurons for _, weight in neuron._terms],
    }
    encoded = [
        int(part).to_bytes(part.bit_length() // 8 + 1, "little", signed=True)
        for number in numbers
        for part in number
    ]
    columns["n_bytes"] = [len(part) for part in encoded]
    arrays = {name: np.array(column, dtype=np.int32) for name, column in columns.items()}
    return {**arrays, "bytes": np.frombuffer(b"".join(encoded), dtype=np.uint8).copy()}


def network_from_arrays(arrays: Mapping[str, Any]) -> Network:
    """Undo `network_to_arrays`, in time proportional to the arrays, which are not trusted."""
    _check_lengths(arrays)
    numbers = _read_numbers(arrays["n_bytes"].tolist(), arrays["bytes"].tobytes())
    if max(arrays[name].max(initial=0) for name in ("biases", "weights")) >= len(numbers):
        raise ValueError("the network refers to a number that is not stored")

    def rows(*names: str) -> Iterator[tuple[int, ...]]:
        return zip(*(arrays[name].tolist() for name in names), strict=True)

    layers = rows("n_neurons")
    terms = rows("sources", "weights")
    neurons = rows("activations", "biases", "n_weights")
    activations: list[Any] = list(PLAIN_ACTIVATIONS)
    steps = [0] * len(activations)  # How long each activation takes to evaluate.
    for n_inputs, n_layers in rows("n_inputs", "n_layers"):
        built: list[list[Neuron]] = []
        n_steps = 0
        for (n_neurons,) in islice(layers, n_layers):
            built.append([])
            for code, bias, n_weights in islice(neurons, n_neurons):
                if code >= len(activations):
                    raise ValueError("the network refers to an activation that is not stored")
                weights = {source: numbers[i] for source, i in islice(terms, n_weights)}
                built[-1].append(Neuron(weights, numbers[bias], activations[code]))
                n_steps += 1 + n_weights + steps[code]
        if n_steps > _MAX_STEPS:
            raise ValueError(f"the network takes over {_MAX_STEPS:,} steps to evaluate")
        activations.append(Network(n_inputs, built))
        steps.append(n_steps)
    return activations[-1]


def _check_lengths(arrays: Mapping[str, Any]) -> None:
    for name, counter in _COUNTED_BY.items():
        array = arrays.get(name)
        dtype = np.uint8 if name == "bytes" else np.int32
        limit = _MAX_BYTES if name == "bytes" else _MAX_ENTRIES
        if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype != dtype:
            raise ValueError(f"the network's {name!r} is not a flat {dtype.__name__} array")
        if len(array) > limit or array.min(initial=0) < 0:
            raise ValueError(f"the network's {name!r} is too long or has a negative entry")
        if counter and len(array) != arrays[counter].sum(dtype=np.int64):
            raise ValueError(f"the network's {name!r} does not match its {counter!r}")
    if not 0 < len(arrays["n_inputs"]) == len(arrays["n_layers"]) or len(arrays["n_bytes"]) % 2:
        raise ValueError("the network's lists of sub-networks or of numbers are incomplete")


def _read_numbers(lengths: list[int], data: bytes) -> list[Rational]:
    spans = pairwise(accumulate(lengths, initial=0))
    parts = [int.from_bytes(data[start:stop], "little", signed=True) for start, stop in spans]
    if min(parts[1::2], default=1) <= 0:
        raise ValueError("the network has a denominator that is not positive")
    return list(map(mpq, parts[::2], parts[1::2]))
