"""The losses, with their gradients.

Each adds the weighted losses of a batch to ``tally[0]``, and sets ``g`` to their mean's gradient.
"""

import math
from typing import NamedTuple

from numpy import ndarray

from sknest._kernels.jit import kernel, taped
from sknest._kernels.simd import TILE, fill_wide, store
from sknest._kernels.views import like

ELEMENTWISE = ("sigmoid", "squared_error", "absolute_error", "poisson", "quantile", "tweedie")
_SIGMOID, _SQUARED, _ABSOLUTE, _POISSON, _QUANTILE, _TWEEDIE = range(len(ELEMENTWISE))
_NEGLIGIBLE = -40.0  # Smaller exponents would send slow subnormal numbers through every product.


class LossInputs(NamedTuple):
    y: ndarray
    weight: ndarray
    tally: ndarray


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


@taped
def elementwise(
    outputs: ndarray, targets: LossInputs, order: ndarray, first: int, size: int, g: ndarray,
    kind: int, options: ndarray, softness: ndarray,
) -> None:  # fmt: skip
    """``options`` has each output's quantile or power, and ``softness`` the width of its kink."""
    loss, n_outputs = 0.0, len(outputs)
    for column in range(size):
        row = order[first + column]
        weight = targets.weight[row]
        for i in range(n_outputs):
            output, y = float(outputs[i, column]), float(targets.y[row, i])
            value, slope = _elementwise(kind, options[i], softness[i], output, y)
            loss += weight * value / n_outputs
            g[i, column] = weight / size * slope / n_outputs
    targets.tally[0] += loss


@taped
def softmax(
    outputs: ndarray, targets: LossInputs, order: ndarray, first: int, size: int, g: ndarray
) -> None:
    for column in range(size):
        row = order[first + column]
        label, share = int(targets.y[row, 0]), targets.weight[row] / size
        top, mass = outputs[0, column], 0.0
        for i in range(1, len(outputs)):
            top = max(top, outputs[i, column])
        for i in range(len(outputs)):
            gap = outputs[i, column] - top
            g[i, column] = 0.0 if gap < _NEGLIGIBLE else math.exp(gap)
            mass += g[i, column]
        share_of_mass = share / mass
        for i in range(len(outputs)):
            g[i, column] *= share_of_mass
        g[label, column] -= share
        targets.tally[0] += targets.weight[row] * (math.log(mass) + top - outputs[label, column])


@taped
def two_classes(
    outputs: ndarray, targets: LossInputs, order: ndarray, first: int, size: int, g: ndarray
) -> None:
    """Softmax again, with one exponential. Each short loop lets the processor overlap its rows."""
    loss, one, share = 0.0, like(g, 1), like(g, 1 / size)
    for column in range(size):
        row = order[first + column]
        g[0, column] = 1 - 2 * targets.y[row, 0]  # The sign that makes a wrong answer positive.
        g[1, column] = targets.weight[row]
    for column in range(size):
        sign, row_weight = g[0, column], g[1, column]
        margin = sign * (outputs[1, column] - outputs[0, column])
        odds = math.exp(max(-abs(margin), like(g, _NEGLIGIBLE)))
        loss += row_weight * ((margin + abs(margin)) / 2 + math.log(one + odds))
        wrong = max(odds, like(g, margin > 0)) / (one + odds)
        g[1, column] = sign * wrong * row_weight * share
        g[0, column] = -g[1, column]
    targets.tally[0] += loss


@taped
def clear(g: ndarray, n: int) -> None:
    """Give the padding no gradient. It lies in the last tile."""
    for i in range(len(g)):
        store(g, i, n - TILE, fill_wide(g, 0.0))
