"""Apply ReLU, or a tabulated activation, to a block of samples.

Samples are compared with three knots in each pass, and take the line past the last knot below them.
A piece's sums are those past its first knot less those past its second. If it has no samples these
are equal to the bit, so a distant knot costs no precision.
"""

import numpy as np
from numpy import ndarray

from sknest._kernels.dense import GRADIENT, VALUE
from sknest._kernels.jit import kernel, taped
from sknest._kernels.pieces import (
    INTERCEPT,
    INTERCEPT_GRADIENT,
    KNOT,
    SLOPE,
    SLOPE_GRADIENT,
)
from sknest._kernels.simd import (
    LANES,
    fill,
    fma,
    if_above,
    load,
    maximum,
    store,
    total,
    where_positive,
)
from sknest._kernels.views import rows

_ROWS = 16  # Rows of a fused call that are summed in the working precision before float64.
TERM = np.dtype([("target", np.int64), ("param", np.int64), ("coefficient", np.float64)])
"""One term of the sparse linear map from ``params`` to the weights of the activations."""


@taped
def read_weights(params: ndarray, terms: ndarray, fixed: ndarray, weights: ndarray) -> None:
    for k in range(len(weights)):
        weights[k] = fixed[k]
    for k in range(len(terms)):
        weights[terms[k].target] += terms[k].coefficient * params[VALUE, terms[k].param]


@taped
def credit_weights(params: ndarray, terms: ndarray, gradients: ndarray) -> None:
    for k in range(len(terms)):
        params[GRADIENT, terms[k].param] += terms[k].coefficient * gradients[terms[k].target]


@taped
def relu_forward(x: ndarray, out: ndarray, n: int) -> None:
    for row in range(len(x)):
        for column in range(0, n, LANES):
            store(out, row, column, maximum(load(x, row, column), 0.0))


@taped
def relu_backward(x: ndarray, g: ndarray, out: ndarray, n: int) -> None:
    for row in range(len(x)):
        for column in range(0, n, LANES):
            store(out, row, column, where_positive(load(x, row, column), load(g, row, column)))


@kernel
def _past(table: ndarray, n_knots: int, k: int) -> tuple[float, float, float]:
    """Return knot ``k``, and the line to its right. Past the end, no sample lies there."""
    if k >= n_knots:
        return np.inf, 0.0, 0.0
    return table[KNOT, k], table[SLOPE, k + 1], table[INTERCEPT, k + 1]


@taped
def table_forward(table: ndarray, count: ndarray, x: ndarray, out: ndarray, n: int) -> None:
    n_knots, slope, intercept = count[0], table[SLOPE, 0], table[INTERCEPT, 0]
    for k in range(0, max(n_knots, 1), 3):
        knot0, slope0, intercept0 = _past(table, n_knots, k)
        knot1, slope1, intercept1 = _past(table, n_knots, k + 1)
        knot2, slope2, intercept2 = _past(table, n_knots, k + 2)
        for row in range(len(x)):
            for column in range(0, n, LANES):
                v = load(x, row, column)
                y = load(out, row, column) if k else fma(v, slope, intercept)
                y = if_above(v, knot0, fma(v, slope0, intercept0), y)
                y = if_above(v, knot1, fma(v, slope1, intercept1), y)
                store(out, row, column, if_above(v, knot2, fma(v, slope2, intercept2), y))


@kernel
def _credit(table: ndarray, n_knots: int, k: int, sum_g: float, sum_gx: float) -> None:
    """Move the sums of the samples past knot ``k`` from the piece before it to the next."""
    if k < n_knots:
        table[SLOPE_GRADIENT, k] -= sum_gx
        table[SLOPE_GRADIENT, k + 1] += sum_gx
        table[INTERCEPT_GRADIENT, k] -= sum_g
        table[INTERCEPT_GRADIENT, k + 1] += sum_g


@taped
def table_backward(
    table: ndarray, count: ndarray, x: ndarray, g: ndarray, out: ndarray, n: int
) -> None:
    """Set ``out`` to the gradient of ``x``, and add to the gradients of the table."""
    n_knots, first = count[0], fill(x, table[SLOPE, 0])
    for k in range(0, max(n_knots, 1), 3):
        knot0, slope0, _ = _past(table, n_knots, k)
        knot1, slope1, _ = _past(table, n_knots, k + 1)
        knot2, slope2, _ = _past(table, n_knots, k + 2)
        sum_g = sum_gx = g0 = gx0 = g1 = gx1 = g2 = gx2 = fill(x, 0.0)
        for row in range(len(x)):
            for column in range(0, n, LANES):
                v, u = load(x, row, column), load(g, row, column)
                # Until the last pass, out holds each sample's slope so far.
                slope = load(out, row, column) if k else first
                slope = if_above(v, knot1, slope1, if_above(v, knot0, slope0, slope))
                slope = if_above(v, knot2, slope2, slope)
                store(out, row, column, slope if k + 3 < n_knots else slope * u)
                if k == 0:
                    sum_g, sum_gx = sum_g + u, fma(u, v, sum_gx)
                g0, gx0 = if_above(v, knot0, g0 + u, g0), if_above(v, knot0, fma(u, v, gx0), gx0)
                g1, gx1 = if_above(v, knot1, g1 + u, g1), if_above(v, knot1, fma(u, v, gx1), gx1)
                g2, gx2 = if_above(v, knot2, g2 + u, g2), if_above(v, knot2, fma(u, v, gx2), gx2)
        table[SLOPE_GRADIENT, 0] += total(sum_gx)
        table[INTERCEPT_GRADIENT, 0] += total(sum_g)
        _credit(table, n_knots, k, total(g0), total(gx0))
        _credit(table, n_knots, k + 1, total(g1), total(gx1))
        _credit(table, n_knots, k + 2, total(g2), total(gx2))


@taped
def fused_forward(tables: ndarray, n_knots: ndarray, x: ndarray, out: ndarray) -> None:
    """Apply function ``f`` to the matrix ``x[f]``."""
    top = tables.shape[1] - 1
    for f in range(len(x)):
        table, count = tables[f, top], rows(n_knots[f], top, 1)
        for row in range(0, x.shape[1], _ROWS):
            size = min(_ROWS, x.shape[1] - row)
            table_forward(table, count, rows(x[f], row, size), rows(out[f], row, size), x.shape[2])


@taped
def fused_backward(tables: ndarray, n_knots: ndarray, x: ndarray, g: ndarray, out: ndarray) -> None:
    top, n = tables.shape[1] - 1, x.shape[2]
    for f in range(len(x)):
        table, count = tables[f, top], rows(n_knots[f], top, 1)
        for row in range(0, x.shape[1], _ROWS):
            size = min(_ROWS, x.shape[1] - row)
            block, result = rows(x[f], row, size), rows(out[f], row, size)
            table_backward(table, count, block, rows(g[f], row, size), result, n)
