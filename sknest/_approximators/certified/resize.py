"""Make a network larger or smaller, and keep its function as nearly as can be."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from sknest._approximators.certified import spline
from sknest._approximators.certified.network import SplineLayer, SplineNetwork

_NEW_WEIGHT = 1e-3  # About the size of the weights by which old neurons read new ones.
_SAMPLES_PER_SPAN = 8


class LayerShape(NamedTuple):
    width: int
    n_spans: int


def zero_network(n_inputs: int) -> SplineNetwork:
    return SplineNetwork((), np.zeros((1, n_inputs)), np.zeros((1, 1)))


def grown(
    network: SplineNetwork, shapes: list[LayerShape], rng: np.random.Generator
) -> SplineNetwork:
    """Add layers, neurons and spans, until the network has these shapes."""
    for index, (shape, layer) in enumerate(zip_longest(shapes, network.layers)):
        if layer is None:
            network = _with_empty_layer(network, shape.n_spans, rng)
        elif layer.n_spans < shape.n_spans:
            network = with_spans(network, index, shape.n_spans)
        network = _with_new_neurons(
            network, index, max(shape.width - network.layers[index].width, 0), rng
        )
    return network


def smaller_networks(network: SplineNetwork, inputs: np.ndarray) -> Iterator[SplineNetwork]:
    """Yield the network without each of its neurons, and with fewer spans in each layer."""
    values = network.forward(inputs).values
    for index, layer in enumerate(network.layers):
        for neuron in range(layer.width):
            yield _without_neuron(network, index, neuron, values)
        if layer.n_spans > 1:
            yield with_spans(network, index, layer.n_spans * 3 // 4)


def with_spans(network: SplineNetwork, index: int, n_spans: int) -> SplineNetwork:
    """Replace a layer's activation by the nearest one that has this many spans."""
    layer = network.layers[index]
    n_samples = _SAMPLES_PER_SPAN * max(n_spans, layer.n_spans)
    z = np.linspace(-1.1, 1.1, n_samples)[None] * spline.REACH
    values, _ = spline.evaluate(np, layer.coefficients, spline.locate(z, layer.n_spans))
    design = spline.design_matrix(spline.locate(z, n_spans), np.ones_like(z), n_spans)
    coefficients, *_ = np.linalg.lstsq(design.T, values[0])
    layers = list(network.layers)
    layers[index] = layer._replace(coefficients=coefficients)
    return network._replace(layers=tuple(layers))


def _with_empty_layer(
    network: SplineNetwork, n_spans: int, rng: np.random.Generator
) -> SplineNetwork:
    """Its activation starts as a smooth ReLU or as a wave, since each suits some functions."""
    z = spline.coefficient_positions(n_spans)
    coefficients = np.logaddexp(0, 3 * z) / 2 - 0.5 if rng.random() < 0.5 else np.sin(1.5 * z)
    layer = SplineLayer(np.zeros((0, network.weight.shape[1])), np.zeros((0, 1)), coefficients)
    return network._replace(layers=(*network.layers, layer))


def _with_new_neurons(
    network: SplineNetwork, index: int, count: int, rng: np.random.Generator
) -> SplineNetwork:
    layer = network.layers[index]
    n_earlier = layer.weight.shape[1]
    widened = layer._replace(
        weight=np.vstack([layer.weight, rng.normal(0, n_earlier**-0.5, (count, n_earlier))]),
        bias=np.vstack([layer.bias, rng.uniform(-0.7, 0.7, (count, 1))]),
    )

    def reading_them(weight: np.ndarray) -> np.ndarray:
        before, after = np.hsplit(weight, [n_earlier + layer.width])
        return np.hstack([before, rng.normal(0, _NEW_WEIGHT, (len(weight), count)), after])

    later = [old._replace(weight=reading_them(old.weight)) for old in network.layers[index + 1 :]]
    layers = (*network.layers[:index], widened, *later)
    return SplineNetwork(layers, reading_them(network.weight), network.bias)


def _without_neuron(
    network: SplineNetwork, index: int, neuron: int, values: np.ndarray
) -> SplineNetwork:
    """Each reader of the neuron gets in its place the nearest sum of the others that it reads."""
    layer = network.layers[index]
    row = layer.weight.shape[1] + neuron

    def without_it(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        others = np.delete(values[: weight.shape[1]], row, axis=0)
        design = np.vstack([others, np.ones(values.shape[1])])
        stand_in, *_ = np.linalg.lstsq(design.T, values[row], rcond=1e-4)
        factor = weight[:, [row]]
        return np.delete(weight, row, axis=1) + factor * stand_in[:-1], bias + factor * stand_in[-1]

    layers = list(network.layers[:index])
    if layer.width > 1:
        weight, bias = np.delete(layer.weight, neuron, 0), np.delete(layer.bias, neuron, 0)
        layers.append(SplineLayer(weight, bias, layer.coefficients))
    for later in network.layers[index + 1 :]:
        layers.append(SplineLayer(*without_it(later.weight, later.bias), later.coefficients))
    return SplineNetwork(tuple(layers), *without_it(network.weight, network.bias))
