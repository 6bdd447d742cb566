"""Batch normalisation and dropout."""

import math

from numpy import ndarray

from sknest._kernels.dense import GRADIENT, VALUE
from sknest._kernels.jit import taped
from sknest._kernels.simd import TILE, fill_wide, fma, load_wide, store, total

EPSILON, MOMENTUM = 1e-5, 0.1  # The defaults of torch.nn.BatchNorm1d.


@taped
def mark_live(live: ndarray, size: int, n: int) -> None:
    """Set 1 for a sample, and 0 for padding."""
    for column in range(n):
        live[0, column] = column < size


@taped
def measure_batch(
    params: ndarray, means: int, variances: int, x: ndarray, live: ndarray, size: int,
    moments: ndarray,
) -> None:  # fmt: skip
    """Find each row's mean and inverse deviation over the live columns; update the running ones."""
    for i in range(len(x)):
        pivot = x[i, 0]  # Sums about one of the samples do not cancel.
        sums = squares = fill_wide(x, 0.0)
        for column in range(0, size, TILE):
            v = (load_wide(x, i, column) - pivot) * load_wide(live, 0, column)
            sums, squares = sums + v, fma(v, v, squares)
        offset = total(sums) / size
        mean, variance = pivot + offset, abs(total(squares) / size - offset * offset)
        moments[i, 0], moments[i, 1] = mean, 1 / math.sqrt(variance + EPSILON)
        unbiased = variance * size / max(size - 1, 1)
        params[VALUE, means + i] += MOMENTUM * (mean - params[VALUE, means + i])
        params[VALUE, variances + i] += MOMENTUM * (unbiased - params[VALUE, variances + i])


@taped
def recall_moments(params: ndarray, means: int, variances: int, moments: ndarray) -> None:
    for i in range(len(moments)):
        moments[i, 0] = params[VALUE, means + i]
        moments[i, 1] = 1 / math.sqrt(params[VALUE, variances + i] + EPSILON)


@taped
def normalize_forward(
    params: ndarray, gains: int, shifts: int, moments: ndarray, x: ndarray, out: ndarray, n: int
) -> None:
    for i in range(len(x)):
        mean, gain = moments[i, 0], moments[i, 1] * params[VALUE, gains + i]
        shift = params[VALUE, shifts + i]
        for column in range(0, n, TILE):
            store(out, i, column, fma(load_wide(x, i, column) - mean, gain, shift))


@taped
def normalize_backward(
    params: ndarray,
    gains: int,
    shifts: int,
    moments: ndarray,
    x: ndarray,
    g: ndarray,
    live: ndarray,
    size: int,
) -> None:
    """Turn ``g`` into the gradient of ``x``, in place."""
    for i in range(len(x)):
        mean, inverse = moments[i, 0], moments[i, 1]
        sums = products = fill_wide(x, 0.0)
        for column in range(0, size, TILE):
            u = load_wide(g, i, column)
            sums, products = sums + u, fma(u, load_wide(x, i, column) - mean, products)
        d_shift, d_gain = total(sums), total(products) * inverse
        params[GRADIENT, shifts + i], params[GRADIENT, gains + i] = d_shift, d_gain
        gain = params[VALUE, gains + i] * inverse
        level, tilt = gain * d_shift / size, gain * d_gain * inverse / size
        for column in range(0, size, TILE):
            drift = fma(load_wide(x, i, column) - mean, -tilt, -level)
            u = fma(load_wide(g, i, column), gain, drift * load_wide(live, 0, column))
            store(g, i, column, u)


@taped
def drop(x: ndarray, mask: ndarray, windows: ndarray, step: int, unit: int, n: int) -> None:
    """Multiply row ``i`` by the stretch of a long random mask that its window names."""
    for i in range(len(x)):
        start = windows[step, unit + i]
        for column in range(0, n, TILE):
            store(x, i, column, load_wide(x, i, column) * load_wide(mask, 0, start + column))
