"""The weights that a surrogate's member starts from."""

from itertools import pairwise

import numpy as np

from sknest._model.parts.layers import Layers
from sknest._surrogate.designs import Design, spline_positions
from sknest._surrogate.linearization import grid_name, linear_name

_BIAS_DEVIATION = 0.5


def draw_initial_weights(layers: Layers, design: Design, seed: int) -> dict[str, np.ndarray]:
    """Return the matrices, the biases and the activations' splines, by the name of their tensor."""
    rng = np.random.default_rng(seed)
    positions = spline_positions()
    tensors = {}
    for layer, (n_inputs, n_neurons) in enumerate(pairwise(layers.sizes)):
        weight = rng.normal(0, design.initial_deviation / n_inputs**0.5, (n_neurons, n_inputs))
        bias = rng.normal(0, _BIAS_DEVIATION, n_neurons)
        curves = [design.initial_curve]
        if layer == 0 and design.input_curves:  # Each neuron reads one input.
            weight = np.eye(n_inputs).repeat(len(design.input_curves), axis=0)
            bias = np.zeros(n_neurons)
            curves = list(design.input_curves) * n_inputs
        if layer < len(layers.hidden_layer_sizes):
            splines = np.array([[curve(positions)] for curve in curves])
            tensors[grid_name(layer, "values")] = splines
        else:
            weight[layers.constant_outputs] = 0
            bias[layers.constant_outputs] = 0
        tensors[linear_name(layer, "weight")] = weight
        tensors[linear_name(layer, "bias")] = bias
    return tensors
