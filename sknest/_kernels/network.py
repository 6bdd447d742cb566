"""A whole network, as a sequence of per-layer kernels: prediction, and runs of training steps."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sknest._kernels import activation, dense, inputs, regularize
from sknest._kernels.dense import GRADIENT, VALUE
from sknest._kernels.jit import Record, borrow, entry_point, inlined
from sknest._kernels.losses import Options, loss_and_gradient
from sknest._kernels.optimizers import project, update
from sknest._kernels.pieces import Pieces, pull_back, tabulate
from sknest._kernels.simd import TILE

_SIZES = ("n_in", "n_out", "unit", "function", "per_neuron")
_PARAMS = ("weight", "bias", "gain", "shift", "mean", "variance")
_ROWS = ("input", "linear", "activated", "output")
LAYER = np.dtype([(name, np.int64) for name in _SIZES + _PARAMS + _ROWS])
"""An affine map and what follows it: sizes, places in ``params``, and rows of ``values``.

``unit`` counts the hidden units before it. ``function`` is its first activation's table, and is
negative for ReLU. ``gain`` is negative without batch norm.
"""

SOURCE = np.dtype([("target", np.int64), ("param", np.int64), ("coefficient", np.float64)])
"""One term of the sparse linear map from ``params`` to the weights of the activations."""


class Plan(NamedTuple):
    """Where each part of a network lies. Places in ``params`` are negative for an absent part."""

    layers: ndarray  # of LAYER
    n_numbers: int  # the leading, numeric columns, which reach the first layer as they are
    lines: ndarray  # (2, n_features, n_ramps): slopes and intercepts of the features' ramps
    n_channels: int  # the outputs of all feature activations together
    feature_weight: int
    embeddings: ndarray  # of inputs.EMBEDDING
    n_statistics: int  # the last columns of X, which are the last inputs of the first layer
    input_gain: int
    shortcut: int  # the linear map from the numeric columns to the outputs
    sources: ndarray  # of SOURCE
    fixed_weights: ndarray  # the part of the activations' weights that is not trained, flat
    bounds: ndarray  # the least and the most of each parameter, or empty


class Work(NamedTuple):
    """Scratch for one batch."""

    columns: ndarray  # the batch as it came
    live: ndarray  # one row: 1 for a sample and 0 for padding
    ramps: ndarray
    values: ndarray  # the input layer's results before their gains, then every layer's
    gradients: ndarray  # (2, widest layer, capacity)
    moments: ndarray  # (hidden units, 2)
    matrices: ndarray  # for Muon
    weights: ndarray  # flat views of the activations' weights and their gradients
    weight_gradients: ndarray


@inlined
def _tabulate(params: ndarray, plan: Plan, pieces: Pieces, work: Work) -> None:
    for k in range(len(work.weights)):
        work.weights[k] = plan.fixed_weights[k]
    for source in plan.sources:
        work.weights[source.target] += source.coefficient * params[VALUE, source.param]
    tabulate(pieces)


@inlined
def _inputs_forward(params: ndarray, plan: Plan, work: Work, n: int) -> None:
    values, first = work.values, plan.layers[0]
    channels = values[plan.n_numbers : plan.n_numbers + plan.n_channels]
    inputs.gain_forward(params, np.int64(-1), work.columns[: plan.n_numbers], values, n)
    inputs.features_forward(
        params, plan.feature_weight, plan.lines, work.columns, work.ramps, channels, n
    )
    inputs.embed_forward(params, plan.embeddings, work.columns, values, n)
    statistics = work.columns[len(work.columns) - plan.n_statistics :]
    inputs.gain_forward(params, np.int64(-1), statistics, values[first.n_in - len(statistics) :], n)
    if plan.input_gain >= 0:
        inputs.gain_forward(params, plan.input_gain, values[: first.n_in], values[first.input :], n)


@inlined
def _inputs_backward(params: ndarray, plan: Plan, work: Work, g: ndarray, n: int) -> None:
    if plan.input_gain >= 0:
        inputs.gain_backward(params, plan.input_gain, work.values[: len(g)], g, n)
    channels = g[plan.n_numbers : plan.n_numbers + plan.n_channels]
    inputs.features_backward(
        params, plan.feature_weight, plan.lines, work.columns, work.ramps, channels, n
    )
    inputs.embed_backward(params, plan.embeddings, work.columns, g, n)


@inlined
def _activate(pieces: Pieces, layer: Record, z: ndarray, out: ndarray, n: int) -> None:
    if layer.function < 0:
        activation.relu_forward(z, out, n)
        return
    size = 1 if layer.per_neuron else layer.n_out
    for i in range(0, layer.n_out, size):
        function = layer.function + i
        table, n_knots = pieces.tables[function, -1], pieces.n_knots[function, -1]
        activation.table_forward(table, n_knots, z[i : i + size], out[i : i + size], n)


@inlined
def _activate_backward(
    pieces: Pieces, layer: Record, values: ndarray, g: ndarray, out: ndarray, n: int
) -> None:
    z = values[layer.linear : layer.linear + layer.n_out]
    if layer.function < 0:
        activation.relu_backward(z, g, out, n)
        return
    size = 1 if layer.per_neuron else layer.n_out
    for i in range(0, layer.n_out, size):
        function = layer.function + i
        table, n_knots = pieces.tables[function, -1], pieces.n_knots[function, -1]
        activation.table_backward(table, n_knots, z[i : i + size], g[i:], out[i:], n)


@inlined
def _add_shortcut(params: ndarray, plan: Plan, work: Work, outputs: ndarray, n: int) -> None:
    x, linear = work.columns[: plan.n_numbers], work.gradients[0][: len(outputs)]
    dense.multiply(params, plan.shortcut, plan.n_numbers, np.int64(1), np.int64(-1), x, linear, n)
    dense.add(linear, outputs, n)


@entry_point
def forward(
    params: ndarray, plan: Plan, pieces: Pieces, work: Work, X: ndarray, rows: ndarray,
    training: bool, mask: ndarray, windows: ndarray,
) -> int:  # fmt: skip
    """Run ``X[rows]`` through the network, into ``work.values``. Returns the padded batch size."""
    params, plan, pieces, work, mask, windows = borrow((params, plan, pieces, work, mask, windows))
    n = -(-len(rows) // TILE) * TILE
    _tabulate(params, plan, pieces, work)
    inputs.gather(borrow(X), borrow(rows), work.columns, work.live, n)
    _inputs_forward(params, plan, work, n)
    for index in range(len(plan.layers)):
        layer = plan.layers[index]
        x, z = work.values[layer.input :][: layer.n_in], work.values[layer.linear :][: layer.n_out]
        dense.multiply(params, layer.weight, layer.n_in, np.int64(1), layer.bias, x, z, n)
        if index == len(plan.layers) - 1:
            if plan.shortcut >= 0:
                _add_shortcut(params, plan, work, z, n)
            break
        h, out = work.values[layer.activated :][: len(z)], work.values[layer.output :][: len(z)]
        _activate(pieces, layer, z, h, n)
        if layer.gain >= 0:
            moments = work.moments[layer.unit : layer.unit + layer.n_out]
            if training:
                regularize.measure_batch(params, layer, h, work.live, len(rows), moments)
            else:
                regularize.recall_moments(params, layer, moments)
            regularize.normalize_forward(params, layer, moments, h, out, n)
        if len(windows):
            regularize.drop(out, mask, windows[layer.unit :], n)
    return n


@inlined
def _backward(
    params: ndarray, plan: Plan, pieces: Pieces, work: Work, size: int, n: int,
    mask: ndarray, windows: ndarray,
) -> None:  # fmt: skip
    """Set every gradient, from that of the outputs in ``work.gradients[0]``."""
    params, plan, pieces, work, mask, windows = borrow((params, plan, pieces, work, mask, windows))
    values = work.values
    inputs_learn = plan.n_channels or len(plan.embeddings) or plan.input_gain >= 0
    for index in range(len(plan.layers) - 1, -1, -1):
        layer = plan.layers[index]
        g, g_output = work.gradients[0][: layer.n_out], work.gradients[1][: layer.n_out]
        if index < len(plan.layers) - 1:
            if len(windows):
                regularize.drop(g_output, mask, windows[layer.unit :], n)
            if layer.gain >= 0:
                h, moments = values[layer.activated :][: layer.n_out], work.moments[layer.unit :]
                regularize.normalize_backward(params, layer, moments, h, g_output, work.live, size)
            _activate_backward(pieces, layer, values, g_output, g, n)
        elif plan.shortcut >= 0:
            dense.weight_gradient(params, plan.shortcut, g, work.columns[: plan.n_numbers], n)
        dense.weight_gradient(params, layer.weight, g, values[layer.input :][: layer.n_in], n)
        dense.bias_gradient(params, layer.bias, g, n)
        if index > 0 or inputs_learn:
            g_input = work.gradients[1][: layer.n_in]
            dense.multiply(
                params, layer.weight, np.int64(1), layer.n_in, np.int64(-1), g, g_input, n
            )
    if inputs_learn:
        _inputs_backward(params, plan, work, work.gradients[1][: plan.layers[0].n_in], n)
    pull_back(pieces)
    for source in plan.sources:
        params[GRADIENT, source.param] += source.coefficient * work.weight_gradients[source.target]


@entry_point
def train(
    params: ndarray, plan: Plan, pieces: Pieces, work: Work, segments: ndarray,
    X: ndarray, y: ndarray, weight: ndarray, order: ndarray, edges: ndarray, factors: ndarray,
    loss: int, options: Options, mask: ndarray, windows: ndarray,
) -> float:  # fmt: skip
    """Take a step on each ``order[edges[i]:edges[i + 1]]``. Returns the summed loss."""
    loss_sum, last = 0.0, plan.layers[-1]
    outputs, y, weight = borrow((work.values[last.linear : last.linear + last.n_out], y, weight))
    for step in range(len(factors)):
        rows = order[edges[step] : edges[step + 1]]
        # Not borrowed, so that these calls and those from Python share one compilation.
        n = forward(params, plan, pieces, work, X, rows, np.bool_(True), mask, windows[step])
        g = borrow(work.gradients)[0]
        loss_sum += loss_and_gradient(loss, options, outputs, y, weight, borrow(rows), g, n)
        _backward(params, plan, pieces, work, len(rows), n, mask, windows[step])
        update(borrow(params), borrow(segments), borrow(work.matrices), factors[step])
        project(borrow(params), borrow(plan.bounds))
    return loss_sum
