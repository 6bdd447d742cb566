"""The losses, with their gradients.

Each adds the weighted losses of a batch to ``targets.loss_sum[0]``, and sets ``grad`` to the
gradient of their mean. ``outputs`` and ``grad`` have the shape (n_outputs, capacity).
"""

import math
from typing import NamedTuple

from numpy import ndarray

from sknest._kernels.decorators import kernel, taped
from sknest._kernels.simd import TILE, fill_wide, store
from sknest._kernels.views import cast_like

# The kinds of loss that `elementwise` knows.
SIGMOID = 0
SQUARED_ERROR = 1
ABSOLUTE_ERROR = 2
POISSON = 3
QUANTILE = 4
TWEEDIE = 5

_MIN_EXPONENT = -40.0  # Smaller ones would send slow subnormal numbers through every product.


class LossInputs(NamedTuple):
    y: ndarray  # (n_rows, n_targets)
    weight: ndarray  # (n_rows,)
    loss_sum: ndarray  # (1,)


@kernel
def _exp_integral(rate: float, z: float) -> float:
    """Integrate ``exp(rate * t)`` from 0 to z."""
    return math.expm1(rate * z) / rate if rate else z


@kernel
def _loss_and_slope(
    kind: int, option: float, softness: float, output: float, y: float
) -> tuple[float, float]:
    """Return the loss of one output and its derivative."""
    error = output - y
    if kind == SQUARED_ERROR:
        return 0.5 * error * error, error
    if kind == POISSON:
        mean = math.exp(output)
        return mean - y * output, mean - y
    if kind == TWEEDIE:
        value = 1 + _exp_integral(2 - option, output) - y * _exp_integral(1 - option, output)
        return value, math.exp((1 - option) * output) * (math.exp(output) - y)
    if kind == SIGMOID:
        odds = math.exp(max(-abs(output), _MIN_EXPONENT))
        probability = (1.0 if output > 0 else odds) / (1.0 + odds)
        return (output if output > 0 else 0.0) - output * y + math.log1p(odds), probability - y

    # The absolute error and the quantile loss are linear on each side of a kink.
    cost_below = 1.0 if kind == ABSOLUTE_ERROR else option
    cost_above = 1.0 if kind == ABSOLUTE_ERROR else 1.0 - option
    if error > 0:
        slope = cost_above
    elif error < 0:
        slope = -cost_below
    else:
        slope = 0.0
    if abs(error) < softness:
        return abs(slope) * error * error / (2 * softness), abs(slope) * error / softness
    return slope * error - abs(slope) * softness / 2, slope


@taped
def elementwise(
    outputs: ndarray,
    targets: LossInputs,
    order: ndarray,
    first: int,
    n_samples: int,
    grad: ndarray,
    kind: int,
    options: ndarray,
    softness: ndarray,
) -> None:
    """A loss that compares each output with its own target.

    ``options`` has each output's quantile or power, and ``softness`` the error within which its
    kink is rounded off.
    """
    loss = 0.0
    n_outputs = len(outputs)
    for column in range(n_samples):
        row = order[first + column]
        weight = targets.weight[row]
        for i in range(n_outputs):
            output = float(outputs[i, column])
            y = float(targets.y[row, i])
            value, slope = _loss_and_slope(kind, options[i], softness[i], output, y)
            loss += weight * value / n_outputs
            grad[i, column] = weight / n_samples * slope / n_outputs
    targets.loss_sum[0] += loss


@taped
def softmax(
    outputs: ndarray, targets: LossInputs, order: ndarray, first: int, n_samples: int, grad: ndarray
) -> None:
    """Cross-entropy. ``targets.y`` is one column of class indices."""
    for column in range(n_samples):
        row = order[first + column]
        label = int(targets.y[row, 0])
        share = targets.weight[row] / n_samples

        largest = outputs[0, column]
        for i in range(1, len(outputs)):
            largest = max(largest, outputs[i, column])
        exp_sum = 0.0
        for i in range(len(outputs)):
            exponent = outputs[i, column] - largest
            grad[i, column] = 0.0 if exponent < _MIN_EXPONENT else math.exp(exponent)
            exp_sum += grad[i, column]

        scale = share / exp_sum
        for i in range(len(outputs)):
            grad[i, column] *= scale
        grad[label, column] -= share
        log_sum = math.log(exp_sum) + largest
        targets.loss_sum[0] += targets.weight[row] * (log_sum - outputs[label, column])


@taped
def soft_labels(
    outputs: ndarray, targets: LossInputs, order: ndarray, first: int, n_samples: int, grad: ndarray
) -> None:
    """Cross-entropy. ``targets.y`` has a probability for each class."""
    loss = 0.0
    for column in range(n_samples):
        row = order[first + column]
        largest = outputs[0, column]
        for i in range(1, len(outputs)):
            largest = max(largest, outputs[i, column])

        exp_sum = cast_like(grad, 0)
        expected_exponent = cast_like(grad, 0)
        for i in range(len(outputs)):
            exponent = outputs[i, column] - largest
            grad[i, column] = math.exp(max(exponent, cast_like(grad, _MIN_EXPONENT)))
            exp_sum += grad[i, column]
            expected_exponent += targets.y[row, i] * exponent

        share = targets.weight[row] / n_samples
        for i in range(len(outputs)):
            grad[i, column] = share * (grad[i, column] / exp_sum - targets.y[row, i])
        loss += targets.weight[row] * (math.log(exp_sum) - expected_exponent)
    targets.loss_sum[0] += loss


@taped
def two_classes(
    outputs: ndarray, targets: LossInputs, order: ndarray, first: int, n_samples: int, grad: ndarray
) -> None:
    """Softmax again, with one exponential. Each short loop lets the processor overlap its rows."""
    loss = 0.0
    one = cast_like(grad, 1)
    share = cast_like(grad, 1 / n_samples)
    # The first loop gathers each row's sign and weight, with ``grad`` as scratch.
    for column in range(n_samples):
        row = order[first + column]
        grad[0, column] = 1 - 2 * targets.y[row, 0]  # The sign that makes a wrong answer positive.
        grad[1, column] = targets.weight[row]
    for column in range(n_samples):
        sign = grad[0, column]
        weight = grad[1, column]
        margin = sign * (outputs[1, column] - outputs[0, column])
        odds = math.exp(max(-abs(margin), cast_like(grad, _MIN_EXPONENT)))
        loss += weight * ((margin + abs(margin)) / 2 + math.log(one + odds))
        # The numerator is 1 if the margin is positive, and else the odds. This needs no branch.
        wrong_probability = max(odds, cast_like(grad, margin > 0)) / (one + odds)
        grad[1, column] = sign * wrong_probability * weight * share
        grad[0, column] = -grad[1, column]
    targets.loss_sum[0] += loss


@taped
def clear_padding(grad: ndarray, n_padded: int) -> None:
    """Zero the last tile, where the padding lies. A loss then fills in the samples."""
    for i in range(len(grad)):
        store(grad, i, n_padded - TILE, fill_wide(grad, 0.0))
