"""Reduce a model to what a diagram needs: its networks, and what activates each neuron."""

from typing import Any

from sknest._model.architecture import Architecture
from sknest._model.parts.inputs import FeatureActivations
from sknest.exact import Network

Layers = list[list[str]]
Outline = dict[str, Layers]


def outline_exact(network: Network) -> Outline:
    inner = sorted(network.subnetworks, key=lambda each: -each.height)
    names: dict[Any, str] = {network: f"Network\nheight {network.height}"}
    names |= {each: f"Activation {i}\nheight {each.height}" for i, each in enumerate(inner, 1)}
    return {
        name: [
            ["identity"] * each.n_inputs,
            *([names.get(n.activation, str(n.activation)) for n in layer] for layer in each.layers),
        ]
        for each, name in names.items()
    }


def outline_trained(architecture: Architecture) -> Outline:
    a, part = architecture.layers, architecture.find(FeatureActivations)
    n_channels = part.n_outputs if part else 0
    shared = (
        "shared" if a.activation_sharing == "network" else f"one for each {a.activation_sharing}"
    )
    heights = range(a.height - 1, 0, -1) if a.hidden_layer_sizes else ()
    names = [f"Activation\nheight {height}\n{shared}" for height in heights]

    def network(inputs: list[str], hidden: tuple[int, ...], activation: str, n_out: int) -> Layers:
        return [inputs, *([activation] * width for width in hidden), ["identity"] * n_out]

    features, (outermost, *below) = "Feature activations\nfor each feature", [*names, "relu"]
    inputs = [features] * n_channels + ["identity"] * (a.n_inputs - n_channels)
    whole = network(inputs, a.hidden_layer_sizes, outermost, len(a.output_bias))
    outline = {f"Network\nheight {a.height}": whole}
    for name, activation in zip(names, below, strict=True):
        outline[name] = network(["identity"], a.activation_layer_sizes, activation, 1)
    if part:
        outline[features] = network(["identity"], part.knots.shape[1:], "relu", part.n_channels)
    return outline
