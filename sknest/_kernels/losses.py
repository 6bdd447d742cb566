"""The losses, with their gradients."""

import math

from numpy import ndarray

from sknest._kernels.jit import kernel

LOSSES = ("softmax", "sigmoid", "squared_error", "absolute_error", "poisson", "quantile", "tweedie")
_SOFTMAX, _SIGMOID, _SQUARED, _ABSOLUTE, _POISSON, _QUANTILE, _TWEEDIE = range(len(LOSSES))
# Each output's quantile or power, and the width within which a quantile's kink is rounded.
Options = tuple[ndarray, float]
_NEGLIGIBLE = -40.0  # Smaller exponents would send slow subnormal numbers through every product.


@kernel
def _integral(rate: float, z: float) -> float:
    return math.expm1(rate * z) / rate if rate else z


@kernel
def _elementwise(
    kind: int, option: float, softness: float, output: float, y: float
) -> tuple[float, float]:
    """Return the loss of one output and its derivative."""
    error = output - y
    if kind == _SQUARED:
        return 0.5 * error * error, error
    if kind == _POISSON:
        mean = math.exp(output)
        return mean - y * output, mean - y
    if kind == _TWEEDIE:
        value = 1 + _integral(2 - option, output) - y * _integral(1 - option, output)
        return value, math.exp((1 - option) * output) * (math.exp(output) - y)
    if kind == _SIGMOID:
        odds = math.exp(max(-abs(output), _NEGLIGIBLE))
        probability = (1.0 if output > 0 else odds) / (1.0 + odds)
        return (output if output > 0 else 0.0) - output * y + math.log1p(odds), probability - y
    below, above = (1.0, 1.0) if kind == _ABSOLUTE else (option, 1.0 - option)
    slope = above if error > 0 else -below if error < 0 else 0.0
    if abs(error) < softness:
        return abs(slope) * error * error / (2 * softness), abs(slope) * error / softness
    return slope * error - abs(slope) * softness / 2, slope


@kernel
def _softmax(outputs: ndarray, label: int, share: float, g: ndarray, column: int) -> float:
    top = outputs[0, column]
    for i in range(1, len(outputs)):
        top = max(top, outputs[i, column])
    mass = 0.0
    for i in range(len(outputs)):
        gap = outputs[i, column] - top
        g[i, column] = 0.0 if gap < _NEGLIGIBLE else math.exp(gap)
        mass += g[i, column]
    share_of_mass = share / mass
    for i in range(len(outputs)):
        g[i, column] *= share_of_mass
    g[label, column] -= share
    return math.log(mass) + top - outputs[label, column]


@kernel
def _two_classes(outputs: ndarray, y: ndarray, weight: ndarray, rows: ndarray, g: ndarray) -> float:
    """Softmax again, with one exponential. Each short loop lets the processor overlap its rows."""
    real, loss, share = g.dtype.type, 0.0, 1 / len(rows)
    for column in range(len(rows)):
        g[0, column] = 1 - 2 * y[rows[column], 0]  # The sign that makes a wrong answer positive.
        g[1, column] = weight[rows[column]]
    for column in range(len(rows)):
        sign, row_weight = g[0, column], g[1, column]
        margin = sign * (outputs[1, column] - outputs[0, column])
        odds = math.exp(max(-abs(margin), real(_NEGLIGIBLE)))
        loss += row_weight * ((margin + abs(margin)) / 2 + math.log(real(1) + odds))
        wrong = max(odds, real(margin > 0)) / (real(1) + odds)
        g[1, column] = sign * wrong * row_weight * real(share)
        g[0, column] = -g[1, column]
    return loss


@kernel
def loss_and_gradient(
    kind: int, options: Options, outputs: ndarray, y: ndarray, weight: ndarray, rows: ndarray,
    g: ndarray, n: int,
) -> float:  # fmt: skip
    """Return the weighted sum of the losses of ``rows``, and set ``g`` to its mean's gradient."""
    loss, n_outputs = 0.0, len(outputs)
    for i in range(n_outputs):
        for column in range(len(rows), n):
            g[i, column] = 0.0
    if kind == _SOFTMAX and n_outputs == 2:
        return _two_classes(outputs, y, weight, rows, g)
    for column in range(len(rows)):
        row = rows[column]
        share = weight[row] / len(rows)
        if kind == _SOFTMAX:
            loss += weight[row] * _softmax(outputs, int(y[row, 0]), share, g, column)
            continue
        for i in range(n_outputs):
            pair = float(outputs[i, column]), float(y[row, i])
            value, slope = _elementwise(kind, options[0][i], options[1], *pair)
            loss += weight[row] * value / n_outputs
            g[i, column] = share * slope / n_outputs
    return loss
