"""The input layer: feature activations, category embeddings and a gain for each result."""

import numpy as np
from numpy import ndarray

from sknest._kernels.dense import GRADIENT, VALUE, multiply, weight_gradient
from sknest._kernels.jit import kernel, taped
from sknest._kernels.simd import TILE, fill_wide, fma, load_wide, maximum, minimum, store, total
from sknest._kernels.views import rows

EMBEDDING = np.dtype([(name, np.int64) for name in ("column", "table", "width", "row")])
"""A column of codes, the start and width of its table in ``params``, and its first output row."""


@taped
def gather(X: ndarray, order: ndarray, first: int, size: int, out: ndarray, n: int) -> None:
    """Transpose some rows into ``out``. The padding repeats the last."""
    for column in range(n):
        row = order[first + min(column, size - 1)]
        for j in range(X.shape[1]):
            out[j, column] = X[row, j]


@taped
def scatter(x: ndarray, first: int, size: int, out: ndarray) -> None:
    """Transpose the samples of ``x`` into some rows of ``out``."""
    for column in range(size):
        for i in range(len(x)):
            out[first + column, i] = x[i, column]


@kernel
def _fill_ramps(lines: ndarray, x: ndarray, feature: int, ramps: ndarray, n: int) -> None:
    for t in range(len(ramps)):
        slope, intercept = lines[0, feature, t], lines[1, feature, t]
        for column in range(0, n, TILE):
            line = fma(load_wide(x, feature, column), slope, intercept)
            store(ramps, t, column, minimum(maximum(line, -0.5), 0.5))


@taped
def features_forward(
    params: ndarray, start: int, lines: ndarray, x: ndarray, ramps: ndarray, out: ndarray, n: int
) -> None:
    _, n_features, n_ramps = lines.shape
    for j in range(n_features):
        width = len(out) // n_features
        _fill_ramps(lines, x, j, ramps, n)
        at, channels = start + j * width * n_ramps, rows(out, j * width, width)
        multiply(params, at, n_ramps, np.int64(1), np.int64(-1), ramps, channels, n)


@taped
def features_backward(
    params: ndarray, start: int, lines: ndarray, x: ndarray, ramps: ndarray, g: ndarray, n: int
) -> None:
    _, n_features, n_ramps = lines.shape
    for j in range(n_features):
        width = len(g) // n_features
        _fill_ramps(lines, x, j, ramps, n)
        at, channels = start + j * width * n_ramps, rows(g, j * width, width)
        weight_gradient(params, at, channels, ramps, n)


@taped
def embed_forward(params: ndarray, embeddings: ndarray, x: ndarray, out: ndarray, n: int) -> None:
    """Look up each code. Code 0 stands for an unknown level, and gives zeros."""
    for index in range(len(embeddings)):
        e = embeddings[index]
        for column in range(n):
            code = int(x[e.column, column])
            for k in range(e.width):
                known = params[VALUE, e.table + max(code - 1, 0) * e.width + k]
                out[e.row + k, column] = known if code else 0.0


@taped
def embed_backward(params: ndarray, embeddings: ndarray, x: ndarray, g: ndarray, n: int) -> None:
    """Add to the gradients of the tables."""
    for index in range(len(embeddings)):
        e = embeddings[index]
        for column in range(n):
            code = int(x[e.column, column])
            for k in range(e.width if code else 0):
                params[GRADIENT, e.table + (code - 1) * e.width + k] += g[e.row + k, column]


@taped
def gain_forward(params: ndarray, start: int, x: ndarray, out: ndarray, n: int) -> None:
    """Copy ``x``, times the gains at ``start`` unless that is negative."""
    for i in range(len(x)):
        gain = params[VALUE, start + i] if start >= 0 else 1.0
        for column in range(0, n, TILE):
            store(out, i, column, load_wide(x, i, column) * gain)


@taped
def gain_backward(params: ndarray, start: int, x: ndarray, g: ndarray, n: int) -> None:
    """Turn ``g`` into the gradient of ``x``, in place."""
    for i in range(len(x)):
        gain, products = params[VALUE, start + i], fill_wide(x, 0.0)
        for column in range(0, n, TILE):
            u = load_wide(g, i, column)
            products += u * load_wide(x, i, column)
            store(g, i, column, u * gain)
        params[GRADIENT, start + i] = total(products)
