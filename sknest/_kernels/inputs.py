"""Move rows between a table and a batch, and apply the input layer.

That layer has feature activations, category embeddings, and a gain for each of their results.
"""

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import kernel, taped
from sknest._kernels.dense import GRADIENT, VALUE, multiply, weight_gradient
from sknest._kernels.simd import TILE, fill_wide, fma, load_wide, maximum, minimum, store, sum_lanes
from sknest._kernels.views import slice_rows

EMBEDDING = np.dtype([(name, np.int64) for name in ("column", "start", "width", "first_row")])
"""A column of codes, the start and width of its table in ``params``, and its first output row."""


@taped
def gather(
    X: ndarray, order: ndarray, first: int, n_samples: int, out: ndarray, n_padded: int
) -> None:
    """Transpose the batch's rows of ``X`` into ``out``. The padding repeats the last."""
    for column in range(n_padded):
        row = order[first + min(column, n_samples - 1)]
        for j in range(X.shape[1]):
            out[j, column] = X[row, j]


@taped
def scatter(x: ndarray, first: int, n_samples: int, out: ndarray) -> None:
    """Transpose the samples of ``x`` into the rows of ``out``, from row ``first`` on."""
    for column in range(n_samples):
        for i in range(len(x)):
            out[first + column, i] = x[i, column]


@kernel
def _fill_ramps(lines: ndarray, x: ndarray, feature: int, ramps: ndarray, n_padded: int) -> None:
    for ramp in range(len(ramps)):
        slope = lines[0, feature, ramp]
        intercept = lines[1, feature, ramp]
        for column in range(0, n_padded, TILE):
            line = fma(load_wide(x, feature, column), slope, intercept)
            store(ramps, ramp, column, minimum(maximum(line, -0.5), 0.5))


@taped
def features_forward(
    params: ndarray,
    start: int,
    lines: ndarray,
    n_ramps: ndarray,
    x: ndarray,
    scratch: ndarray,
    out: ndarray,
    n_padded: int,
) -> None:
    """Set each feature's channels to a weighted sum of its ramps, which are clipped lines.

    ``lines`` has their slopes and intercepts, in the shape (2, n_features, most ramps). A feature
    uses the first ``n_ramps`` of its own, and ``scratch`` holds them.
    """
    matrix = start
    for j in range(len(n_ramps)):
        n_channels = len(out) // len(n_ramps)
        ramps = slice_rows(scratch, 0, n_ramps[j])
        _fill_ramps(lines, x, j, ramps, n_padded)
        channels = slice_rows(out, j * n_channels, n_channels)
        multiply(params, matrix, n_ramps[j], np.int64(1), np.int64(-1), ramps, channels, n_padded)
        matrix += n_channels * n_ramps[j]


@taped
def features_backward(
    params: ndarray,
    start: int,
    lines: ndarray,
    n_ramps: ndarray,
    x: ndarray,
    scratch: ndarray,
    grad: ndarray,
    n_padded: int,
) -> None:
    """Set the gradients of the ramps' weights."""
    matrix = start
    for j in range(len(n_ramps)):
        n_channels = len(grad) // len(n_ramps)
        ramps = slice_rows(scratch, 0, n_ramps[j])
        _fill_ramps(lines, x, j, ramps, n_padded)
        channels = slice_rows(grad, j * n_channels, n_channels)
        weight_gradient(params, matrix, channels, ramps, n_padded)
        matrix += n_channels * n_ramps[j]


@taped
def embed_forward(
    params: ndarray, embeddings: ndarray, x: ndarray, out: ndarray, n_padded: int
) -> None:
    """Look up each code. Code 0 stands for an unknown level, and gives zeros."""
    for index in range(len(embeddings)):
        table = embeddings[index]
        for column in range(n_padded):
            code = int(x[table.column, column])
            for k in range(table.width):
                value = params[VALUE, table.start + max(code - 1, 0) * table.width + k]
                out[table.first_row + k, column] = value if code else 0.0


@taped
def embed_backward(
    params: ndarray, embeddings: ndarray, x: ndarray, grad: ndarray, n_padded: int
) -> None:
    """Add to the gradients of the tables."""
    for index in range(len(embeddings)):
        table = embeddings[index]
        for column in range(n_padded):
            code = int(x[table.column, column])
            if code == 0:
                continue
            for k in range(table.width):
                position = table.start + (code - 1) * table.width + k
                params[GRADIENT, position] += grad[table.first_row + k, column]


@taped
def gain_forward(params: ndarray, start: int, x: ndarray, out: ndarray, n_padded: int) -> None:
    """Copy ``x``, times the gains at ``start`` unless that is negative."""
    for i in range(len(x)):
        gain = params[VALUE, start + i] if start >= 0 else 1.0
        for column in range(0, n_padded, TILE):
            store(out, i, column, load_wide(x, i, column) * gain)


@taped
def gain_backward(params: ndarray, start: int, x: ndarray, grad: ndarray, n_padded: int) -> None:
    """Set the gradients of the gains, and turn ``grad`` into the gradient of ``x``, in place."""
    for i in range(len(x)):
        gain = params[VALUE, start + i]
        products = fill_wide(x, 0.0)
        for column in range(0, n_padded, TILE):
            g = load_wide(grad, i, column)
            products += g * load_wide(x, i, column)
            store(grad, i, column, g * gain)
        params[GRADIENT, start + i] = sum_lanes(products)
