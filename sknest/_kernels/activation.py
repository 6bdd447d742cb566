"""Apply ReLU, or a tabulated activation, to a block of samples.

A table is evaluated as the line of the piece at zero, plus one hinge for each knot, three at a
time. Hinges open away from zero, so a distant knot adds exactly nothing and costs no precision.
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
    piece_at,
)
from sknest._kernels.simd import LANES, fill, fma, load, maximum, store, total, where_positive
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
def _hinge(table: ndarray, n_knots: int, k: int) -> tuple[float, float, float]:
    """Return knot ``k`` as ``gain * relu(side * x - distance)``, or as nothing past the end."""
    if k >= n_knots:
        return 0.0, 0.0, 0.0
    knot = table[KNOT, k]
    return table[SLOPE, k + 1] - table[SLOPE, k], -1.0 if knot < 0 else 1.0, abs(knot)


@taped
def table_forward(table: ndarray, count: ndarray, x: ndarray, out: ndarray, n: int) -> None:
    n_knots = count[0]
    centre = piece_at(table, n_knots, 0.0)
    slope, intercept = fill(x, table[SLOPE, centre]), fill(x, table[INTERCEPT, centre])
    for k in range(0, max(n_knots, 1), 3):
        gain0, side0, distance0 = _hinge(table, n_knots, k)
        gain1, side1, distance1 = _hinge(table, n_knots, k + 1)
        gain2, side2, distance2 = _hinge(table, n_knots, k + 2)
        for row in range(len(x)):
            for column in range(0, n, LANES):
                v = load(x, row, column)
                y = load(out, row, column) if k else fma(v, slope, intercept)
                y = fma(maximum(fma(v, side0, -distance0), 0.0), gain0, y)
                y = fma(maximum(fma(v, side1, -distance1), 0.0), gain1, y)
                y = fma(maximum(fma(v, side2, -distance2), 0.0), gain2, y)
                store(out, row, column, y)


@kernel
def _credit_outer_piece(table: ndarray, n_knots: int, k: int, sum_g: float, sum_gx: float) -> None:
    """Move the sums of the samples beyond knot ``k`` from the piece inside it to the next."""
    if k < n_knots:
        inside, outside = (k + 1, k) if table[KNOT, k] < 0 else (k, k + 1)
        table[SLOPE_GRADIENT, inside] -= sum_gx
        table[SLOPE_GRADIENT, outside] += sum_gx
        table[INTERCEPT_GRADIENT, inside] -= sum_g
        table[INTERCEPT_GRADIENT, outside] += sum_g


@taped
def table_backward(
    table: ndarray, count: ndarray, x: ndarray, g: ndarray, out: ndarray, n: int
) -> None:
    """Set ``out`` to the gradient of ``x``, and add to the gradients of the table."""
    n_knots = count[0]
    centre = piece_at(table, n_knots, 0.0)
    slope = fill(x, table[SLOPE, centre])
    for k in range(0, max(n_knots, 1), 3):
        gain0, side0, distance0 = _hinge(table, n_knots, k)
        gain1, side1, distance1 = _hinge(table, n_knots, k + 1)
        gain2, side2, distance2 = _hinge(table, n_knots, k + 2)
        sum_g = sum_gx = g0 = gx0 = g1 = gx1 = g2 = gx2 = fill(x, 0.0)
        for row in range(len(x)):
            for column in range(0, n, LANES):
                v, u = load(x, row, column), load(g, row, column)
                u0 = where_positive(fma(v, side0, -distance0), u)
                u1 = where_positive(fma(v, side1, -distance1), u)
                u2 = where_positive(fma(v, side2, -distance2), u)
                sum_g, g0, g1, g2 = sum_g + u, g0 + u0, g1 + u1, g2 + u2
                sum_gx = fma(u, v, sum_gx)
                gx0, gx1, gx2 = fma(u0, v, gx0), fma(u1, v, gx1), fma(u2, v, gx2)
                y = load(out, row, column) if k else u * slope
                y = fma(u2, gain2 * side2, fma(u1, gain1 * side1, fma(u0, gain0 * side0, y)))
                store(out, row, column, y)
        if k == 0:
            table[SLOPE_GRADIENT, centre] += total(sum_gx)
            table[INTERCEPT_GRADIENT, centre] += total(sum_g)
        _credit_outer_piece(table, n_knots, k, total(g0), total(gx0))
        _credit_outer_piece(table, n_knots, k + 1, total(g1), total(gx1))
        _credit_outer_piece(table, n_knots, k + 2, total(g2), total(gx2))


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
