"""Batch normalisation and dropout."""

import math

from numpy import ndarray

from sknest._kernels.dense import GRADIENT, VALUE
from sknest._kernels.jit import Record, kernel
from sknest._kernels.simd import TILE, fill_wide, fma, load_wide, store, total

EPSILON, MOMENTUM = 1e-5, 0.1  # The defaults of torch.nn.BatchNorm1d.


@kernel
def measure_batch(
    params: ndarray, norm: Record, x: ndarray, live: ndarray, size: int, moments: ndarray
) -> None:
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
        params[VALUE, norm.mean + i] += MOMENTUM * (mean - params[VALUE, norm.mean + i])
        params[VALUE, norm.variance + i] += MOMENTUM * (unbiased - params[VALUE, norm.variance + i])


@kernel
def recall_moments(params: ndarray, norm: Record, moments: ndarray) -> None:
    for i in range(len(moments)):
        moments[i, 0] = params[VALUE, norm.mean + i]
        moments[i, 1] = 1 / math.sqrt(params[VALUE, norm.variance + i] + EPSILON)


@kernel
def normalize_forward(
    params: ndarray, norm: Record, moments: ndarray, x: ndarray, out: ndarray, n: int
) -> None:
    for i in range(len(x)):
        mean, gain = moments[i, 0], moments[i, 1] * params[VALUE, norm.gain + i]
        shift = params[VALUE, norm.shift + i]
        for column in range(0, n, TILE):
            store(out, i, column, fma(load_wide(x, i, column) - mean, gain, shift))


@kernel
def normalize_backward(
    params: ndarray,
    norm: Record,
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
        params[GRADIENT, norm.shift + i], params[GRADIENT, norm.gain + i] = d_shift, d_gain
        gain = params[VALUE, norm.gain + i] * inverse
        level, tilt = gain * d_shift / size, gain * d_gain * inverse / size
        for column in range(0, size, TILE):
            drift = fma(load_wide(x, i, column) - mean, -tilt, -level)
            u = fma(load_wide(g, i, column), gain, drift * load_wide(live, 0, column))
            store(g, i, column, u)


@kernel
def drop(x: ndarray, mask: ndarray, windows: ndarray, n: int) -> None:
    """Multiply row ``i`` by the stretch of a long random mask that starts at ``windows[i]``."""
    for i in range(len(x)):
        start = windows[i]
        for column in range(0, n, TILE):
            store(x, i, column, load_wide(x, i, column) * load_wide(mask, 0, start + column))
