"""Apply ReLU, or a tabulated activation, to a block of samples.

Samples are compared with three knots in each pass, and take the line past the last knot below them.
A piece's sums are those past its first knot less those past its second. If it has no samples these
are equal to the bit, so a distant knot costs no precision.

A ``table`` is one level of `pieces.PieceTables`, and ``knot_count`` an array of its one count.
"""

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import kernel, taped
from sknest._kernels.dense import GRADIENT, VALUE
from sknest._kernels.pieces import INTERCEPT, INTERCEPT_GRADIENT, KNOT, SLOPE, SLOPE_GRADIENT
from sknest._kernels.simd import (
    LANES,
    fill,
    fma,
    if_above,
    load,
    maximum,
    store,
    sum_lanes,
    where_positive,
)
from sknest._kernels.views import slice_rows

_BLOCK_ROWS = 16  # Rows of a fused call that are summed in the working precision before float64.
TERM = np.dtype([("target", np.int64), ("param", np.int64), ("coefficient", np.float64)])
"""One term of the sparse linear map from ``params`` to the weights of the activations."""


@taped
def weights_forward(params: ndarray, terms: ndarray, fixed: ndarray, weights: ndarray) -> None:
    """Set the activations' flat ``weights`` to their ``fixed`` part plus all the terms."""
    for k in range(len(weights)):
        weights[k] = fixed[k]
    for k in range(len(terms)):
        weights[terms[k].target] += terms[k].coefficient * params[VALUE, terms[k].param]


@taped
def weights_backward(params: ndarray, terms: ndarray, gradients: ndarray) -> None:
    """Add the ``gradients`` of the activations' weights to those of the parameters behind them."""
    for k in range(len(terms)):
        params[GRADIENT, terms[k].param] += terms[k].coefficient * gradients[terms[k].target]


@taped
def relu_forward(x: ndarray, out: ndarray, n_padded: int) -> None:
    for row in range(len(x)):
        for column in range(0, n_padded, LANES):
            store(out, row, column, maximum(load(x, row, column), 0.0))


@taped
def relu_backward(x: ndarray, grad: ndarray, x_grad: ndarray, n_padded: int) -> None:
    for row in range(len(x)):
        for column in range(0, n_padded, LANES):
            passed = where_positive(load(x, row, column), load(grad, row, column))
            store(x_grad, row, column, passed)


@kernel
def _line_past(table: ndarray, n_knots: int, k: int) -> tuple[float, float, float]:
    """Return knot ``k``, and the slope and intercept to its right. Spare knots are infinite."""
    if k >= n_knots:
        return np.inf, 0.0, 0.0
    return table[KNOT, k], table[SLOPE, k + 1], table[INTERCEPT, k + 1]


@taped
def table_forward(
    table: ndarray, knot_count: ndarray, x: ndarray, out: ndarray, n_padded: int
) -> None:
    n_knots = knot_count[0]
    first_slope = table[SLOPE, 0]
    first_intercept = table[INTERCEPT, 0]
    for k in range(0, max(n_knots, 1), 3):
        knot0, slope0, intercept0 = _line_past(table, n_knots, k)
        knot1, slope1, intercept1 = _line_past(table, n_knots, k + 1)
        knot2, slope2, intercept2 = _line_past(table, n_knots, k + 2)
        for row in range(len(x)):
            for column in range(0, n_padded, LANES):
                values = load(x, row, column)
                y = load(out, row, column) if k else fma(values, first_slope, first_intercept)
                y = if_above(values, knot0, fma(values, slope0, intercept0), y)
                y = if_above(values, knot1, fma(values, slope1, intercept1), y)
                y = if_above(values, knot2, fma(values, slope2, intercept2), y)
                store(out, row, column, y)


@kernel
def _move_sums(table: ndarray, n_knots: int, k: int, sum_g: float, sum_gx: float) -> None:
    """Move the sums of the samples past knot ``k`` from the piece before it to the next."""
    if k < n_knots:
        table[SLOPE_GRADIENT, k] -= sum_gx
        table[SLOPE_GRADIENT, k + 1] += sum_gx
        table[INTERCEPT_GRADIENT, k] -= sum_g
        table[INTERCEPT_GRADIENT, k + 1] += sum_g


@taped
def table_backward(
    table: ndarray, knot_count: ndarray, x: ndarray, grad: ndarray, x_grad: ndarray, n_padded: int
) -> None:
    """Set the gradient of ``x``, and add to the gradients of the table."""
    n_knots = knot_count[0]
    first_slope = fill(x, table[SLOPE, 0])
    for k in range(0, max(n_knots, 1), 3):
        knot0, slope0, _ = _line_past(table, n_knots, k)
        knot1, slope1, _ = _line_past(table, n_knots, k + 1)
        knot2, slope2, _ = _line_past(table, n_knots, k + 2)
        # The sums of g and of g * x: over all samples, and over those past each of the knots.
        sum_g = sum_g0 = sum_g1 = sum_g2 = fill(x, 0.0)
        sum_gx = sum_gx0 = sum_gx1 = sum_gx2 = fill(x, 0.0)
        for row in range(len(x)):
            for column in range(0, n_padded, LANES):
                values = load(x, row, column)
                g = load(grad, row, column)
                # Until the last pass, x_grad holds each sample's slope so far.
                slope = load(x_grad, row, column) if k else first_slope
                slope = if_above(values, knot0, slope0, slope)
                slope = if_above(values, knot1, slope1, slope)
                slope = if_above(values, knot2, slope2, slope)
                store(x_grad, row, column, slope if k + 3 < n_knots else slope * g)
                if k == 0:
                    sum_g = sum_g + g
                    sum_gx = fma(g, values, sum_gx)
                sum_g0 = if_above(values, knot0, sum_g0 + g, sum_g0)
                sum_gx0 = if_above(values, knot0, fma(g, values, sum_gx0), sum_gx0)
                sum_g1 = if_above(values, knot1, sum_g1 + g, sum_g1)
                sum_gx1 = if_above(values, knot1, fma(g, values, sum_gx1), sum_gx1)
                sum_g2 = if_above(values, knot2, sum_g2 + g, sum_g2)
                sum_gx2 = if_above(values, knot2, fma(g, values, sum_gx2), sum_gx2)
        table[SLOPE_GRADIENT, 0] += sum_lanes(sum_gx)
        table[INTERCEPT_GRADIENT, 0] += sum_lanes(sum_g)
        _move_sums(table, n_knots, k, sum_lanes(sum_g0), sum_lanes(sum_gx0))
        _move_sums(table, n_knots, k + 1, sum_lanes(sum_g1), sum_lanes(sum_gx1))
        _move_sums(table, n_knots, k + 2, sum_lanes(sum_g2), sum_lanes(sum_gx2))


@taped
def fused_forward(tables: ndarray, n_knots: ndarray, x: ndarray, out: ndarray) -> None:
    """Apply each function to its own matrix. ``x`` has shape (n_functions, n_rows, n_padded)."""
    top_level = tables.shape[1] - 1
    n_functions, n_rows, n_padded = x.shape
    for function in range(n_functions):
        table = tables[function, top_level]
        knot_count = slice_rows(n_knots[function], top_level, 1)
        for row in range(0, n_rows, _BLOCK_ROWS):
            size = min(_BLOCK_ROWS, n_rows - row)
            x_block = slice_rows(x[function], row, size)
            out_block = slice_rows(out[function], row, size)
            table_forward(table, knot_count, x_block, out_block, n_padded)


@taped
def fused_backward(
    tables: ndarray, n_knots: ndarray, x: ndarray, grad: ndarray, x_grad: ndarray
) -> None:
    """Apply `table_backward` to the same blocks as `fused_forward`."""
    top_level = tables.shape[1] - 1
    n_functions, n_rows, n_padded = x.shape
    for function in range(n_functions):
        table = tables[function, top_level]
        knot_count = slice_rows(n_knots[function], top_level, 1)
        for row in range(0, n_rows, _BLOCK_ROWS):
            size = min(_BLOCK_ROWS, n_rows - row)
            x_block = slice_rows(x[function], row, size)
            grad_block = slice_rows(grad[function], row, size)
            x_grad_block = slice_rows(x_grad[function], row, size)
            table_backward(table, knot_count, x_block, grad_block, x_grad_block, n_padded)
