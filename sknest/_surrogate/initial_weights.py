"""The weights that a surrogate's member starts from."""

from itertools import pairwise

import numpy as np

from sknest._model.parts.layers import Layers
from sknest._surrogate import designs
from sknest._surrogate.linearization import grid_name

_BIAS_DEVIATION = 0.5


def draw_initial_weights(
    layers: Layers, design: designs.Design, seed: int
) -> dict[str, np.ndarray]:
    """Return the matrices, the biases and the activations' splines, by the name of their tensor."""
    rng = np.random.default_rng(seed)
    spline_positions = designs.places()
    tensors = {}
    for layer, (n_in, n_out) in enumerate(pairwise(layers.sizes)):
        weight = rng.normal(0, design.spread / n_in**0.5, (n_out, n_in))
        bias = rng.normal(0, _BIAS_DEVIATION, n_out)
        curves = [design.start]
        if layer == 0 and design.inputs:  # Each neuron reads one input.
            weight = np.eye(n_in).repeat(len(design.inputs), axis=0)
            bias = np.zeros(n_out)
            curves = list(design.inputs) * n_in
        if layer < len(layers.hidden_layer_sizes):
            splines = np.array([[curve(spline_positions)] for curve in curves])
            tensors[grid_name(layer, "values")] = splines
        else:
            weight[layers.constant_outputs] = 0
            bias[layers.constant_outputs] = 0
        tensors[f"network.linears.{layer}.weight"] = weight
        tensors[f"network.linears.{layer}.bias"] = bias
    return tensors
