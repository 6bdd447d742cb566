"""Batch normalisation and dropout.

``gains``, ``shifts``, ``means`` and ``variances`` are where a norm's tensors start in ``params``.
``moments`` has the shape (n_neurons, 2): each neuron's mean, and one over its standard deviation.
"""

import math

from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.dense import GRADIENT, VALUE
from sknest._kernels.simd import TILE, fill_wide, fma, load_wide, store, sum_lanes

# The defaults of torch.nn.BatchNorm1d.
EPSILON = 1e-5
MOMENTUM = 0.1


@taped
def mark_samples(sample_mask: ndarray, n_samples: int, n_padded: int) -> None:
    """Set 1 for a sample, and 0 for padding."""
    for column in range(n_padded):
        sample_mask[0, column] = 1.0 if column < n_samples else 0.0


@taped
def batch_moments(
    params: ndarray,
    means: int,
    variances: int,
    x: ndarray,
    sample_mask: ndarray,
    n_samples: int,
    moments: ndarray,
) -> None:
    """Set ``moments`` from the samples, and update the running means and variances."""
    for i in range(len(x)):
        pivot = x[i, 0]  # Sums about one of the samples do not cancel.
        sums = squares = fill_wide(x, 0.0)
        for column in range(0, n_samples, TILE):
            deviations = (load_wide(x, i, column) - pivot) * load_wide(sample_mask, 0, column)
            sums = sums + deviations
            squares = fma(deviations, deviations, squares)
        offset = sum_lanes(sums) / n_samples
        mean = pivot + offset
        variance = abs(sum_lanes(squares) / n_samples - offset * offset)
        moments[i, 0] = mean
        moments[i, 1] = 1 / math.sqrt(variance + EPSILON)

        unbiased = variance * n_samples / max(n_samples - 1, 1)
        params[VALUE, means + i] += MOMENTUM * (mean - params[VALUE, means + i])
        params[VALUE, variances + i] += MOMENTUM * (unbiased - params[VALUE, variances + i])


@taped
def running_moments(params: ndarray, means: int, variances: int, moments: ndarray) -> None:
    """Set ``moments`` from the running means and variances, for prediction."""
    for i in range(len(moments)):
        moments[i, 0] = params[VALUE, means + i]
        moments[i, 1] = 1 / math.sqrt(params[VALUE, variances + i] + EPSILON)


@taped
def normalize_forward(
    params: ndarray,
    gains: int,
    shifts: int,
    moments: ndarray,
    x: ndarray,
    out: ndarray,
    n_padded: int,
) -> None:
    for i in range(len(x)):
        mean = moments[i, 0]
        scale = moments[i, 1] * params[VALUE, gains + i]
        shift = params[VALUE, shifts + i]
        for column in range(0, n_padded, TILE):
            store(out, i, column, fma(load_wide(x, i, column) - mean, scale, shift))


@taped
def normalize_backward(
    params: ndarray,
    gains: int,
    shifts: int,
    moments: ndarray,
    x: ndarray,
    grad: ndarray,
    sample_mask: ndarray,
    n_samples: int,
) -> None:
    """Set the gradients of the norm, and turn ``grad`` into the gradient of ``x``, in place."""
    for i in range(len(x)):
        mean = moments[i, 0]
        inverse_std = moments[i, 1]
        sums = products = fill_wide(x, 0.0)
        for column in range(0, n_samples, TILE):
            g = load_wide(grad, i, column)
            sums = sums + g
            products = fma(g, load_wide(x, i, column) - mean, products)
        shift_grad = sum_lanes(sums)
        gain_grad = sum_lanes(products) * inverse_std
        params[GRADIENT, shifts + i] = shift_grad
        params[GRADIENT, gains + i] = gain_grad

        # A sample also acts on all the others, through the batch's mean and its variance.
        scale = params[VALUE, gains + i] * inverse_std
        mean_term = scale * shift_grad / n_samples
        variance_term = scale * gain_grad * inverse_std / n_samples
        for column in range(0, n_samples, TILE):
            indirect = fma(load_wide(x, i, column) - mean, -variance_term, -mean_term)
            indirect = indirect * load_wide(sample_mask, 0, column)
            store(grad, i, column, fma(load_wide(grad, i, column), scale, indirect))


@taped
def dropout(
    x: ndarray, mask: ndarray, windows: ndarray, step: int, first_unit: int, n_padded: int
) -> None:
    """Multiply each row of ``x``, in place, by its own window of one long random mask.

    ``windows`` has the start of a window for each step and each hidden unit of the network.
    """
    for i in range(len(x)):
        start = windows[step, first_unit + i]
        for column in range(0, n_padded, TILE):
            store(x, i, column, load_wide(x, i, column) * load_wide(mask, 0, start + column))
