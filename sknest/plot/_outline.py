"""Reduce a model to what a diagram needs: its networks, and what activates each neuron."""

from collections.abc import Sequence
from typing import Any

from sknest._approximators.certified.network import SplineNetwork
from sknest._model.architecture import Architecture
from sknest._model.parts.inputs import FeatureActivations
from sknest.exact import Network

NetworkOutline = list[list[str]]  # For each layer, from the inputs on, each neuron's activation.
Outline = dict[str, NetworkOutline]  # By the networks' names, the outermost first.

_FEATURES = "Feature activations\nfor each feature"


def outline_exact(network: Network) -> Outline:
    """Outline a network with rational weights, and all those inside it."""
    names: dict[Any, str] = {network: f"Network\nheight {network.height}"}
    highest_first = sorted(network.subnetworks, key=lambda subnetwork: -subnetwork.height)
    for number, subnetwork in enumerate(highest_first, start=1):
        names[subnetwork] = f"Activation {number}\nheight {subnetwork.height}"

    outline = {}
    for named_network, name in names.items():
        layers = [["identity"] * named_network.n_inputs]
        for layer in named_network.layers:
            activations = [neuron.activation for neuron in layer]
            layers.append([names.get(activation, str(activation)) for activation in activations])
        outline[name] = layers
    return outline


def outline_certified(networks: Sequence[SplineNetwork]) -> Outline:
    """Outline the network of each output, each followed by its layers' activations."""
    outline = {}
    for output, network in enumerate(networks):
        owner = f" of output {output}" if len(networks) > 1 else ""
        names = [f"Activation {i + 1}{owner}\nheight 1" for i in range(len(network.layers))]
        hidden = [[name] * layer.width for name, layer in zip(names, network.layers, strict=True)]
        inputs = ["identity"] * max(network.n_inputs, 1)
        outline[f"Network{owner}\nheight {2 if names else 1}"] = [inputs, *hidden, ["identity"]]
        for name, layer in zip(names, network.layers, strict=True):
            outline[name] = _perceptron(["identity"], [len(layer.coefficients)], "cubed relu", 1)
    return outline


def outline_trained(architecture: Architecture) -> Outline:
    """Outline a member: its network, its activation at each height, and its feature activations."""
    layers = architecture.layers
    features = architecture.find(FeatureActivations)
    sharing = f"one for each {layers.activation_sharing}"
    if layers.activation_sharing == "network":
        sharing = "shared"

    # Each network is activated by the next in this list.
    names = [f"Network\nheight {layers.height}"]
    if layers.hidden_layer_sizes:
        for height in range(layers.height - 1, 0, -1):
            names.append(f"Activation\nheight {height}\n{sharing}")
    activations = [*names[1:], "relu"]

    n_channels = features.n_outputs if features else 0
    inputs = [_FEATURES] * n_channels + ["identity"] * (layers.n_inputs - n_channels)
    n_outputs = len(layers.output_bias)
    outline = {names[0]: _perceptron(inputs, layers.hidden_layer_sizes, activations[0], n_outputs)}
    for name, activation in zip(names[1:], activations[1:], strict=True):
        if layers.is_spline:
            n_values = layers.grid.count_values(layers.activation_layer_sizes[0])
            outline[name] = _perceptron(["identity"], [n_values], "cubed relu", 1)
        else:
            outline[name] = _perceptron(["identity"], layers.activation_layer_sizes, activation, 1)
    if features:
        n_knots = features.knots.shape[1]
        outline[_FEATURES] = _perceptron(["identity"], [n_knots], "relu", features.n_channels)
    return outline


def _perceptron(
    inputs: list[str], hidden_layer_sizes: Sequence[int], activation: str, n_outputs: int
) -> NetworkOutline:
    hidden_layers = [[activation] * width for width in hidden_layer_sizes]
    return [inputs, *hidden_layers, ["identity"] * n_outputs]
