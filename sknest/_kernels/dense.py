"""Matrix products.

They are written out because these matrices are small and already in cache: BLAS would spend much
of its time packing them, and would start threads of its own under the members' threads. Numbered
variables, such as ``sum0`` to ``sum4``, are a tile of the result that stays in registers.
"""

from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.simd import (
    LANES,
    TILE,
    fill,
    fill_wide,
    fma,
    load,
    load_wide,
    store,
    sum_lanes,
)

# The rows of ``params``, which has a column for each parameter.
VALUE = 0
GRADIENT = 1
FIRST_MOMENT = 2  # The optimiser's running mean of the gradient,
SECOND_MOMENT = 3  # and of its square.

_BLOCK_ROWS = 66  # The rows of x that stay in the second-level cache while all of grad goes by.


@taped
def multiply(
    params: ndarray,
    start: int,
    row_stride: int,
    column_stride: int,
    bias: int,
    x: ndarray,
    out: ndarray,
    n_padded: int,
) -> None:
    """Set ``out = W @ x + b``.

    ``W[i, k]`` is the parameter at ``start + i * row_stride + k * column_stride``, so that swapping
    the strides transposes it. ``b`` starts at ``bias``, and is zero if that is negative.
    """
    last = len(out) - 1
    for column in range(0, n_padded, TILE):
        for i0 in range(0, len(out), 5):
            # Five rows at once fill the registers. Past the end, the last row is done again.
            i1 = min(i0 + 1, last)
            i2 = min(i0 + 2, last)
            i3 = min(i0 + 3, last)
            i4 = min(i0 + 4, last)
            sum0 = sum1 = sum2 = sum3 = sum4 = fill_wide(x, 0.0)
            if bias >= 0:
                sum0 = fill_wide(x, params[VALUE, bias + i0])
                sum1 = fill_wide(x, params[VALUE, bias + i1])
                sum2 = fill_wide(x, params[VALUE, bias + i2])
                sum3 = fill_wide(x, params[VALUE, bias + i3])
                sum4 = fill_wide(x, params[VALUE, bias + i4])
            for k in range(len(x)):
                offset = start + k * column_stride
                inputs = load_wide(x, k, column)
                sum0 = fma(inputs, params[VALUE, offset + i0 * row_stride], sum0)
                sum1 = fma(inputs, params[VALUE, offset + i1 * row_stride], sum1)
                sum2 = fma(inputs, params[VALUE, offset + i2 * row_stride], sum2)
                sum3 = fma(inputs, params[VALUE, offset + i3 * row_stride], sum3)
                sum4 = fma(inputs, params[VALUE, offset + i4 * row_stride], sum4)
            store(out, i0, column, sum0)
            store(out, i1, column, sum1)
            store(out, i2, column, sum2)
            store(out, i3, column, sum3)
            store(out, i4, column, sum4)


@taped
def add(x: ndarray, out: ndarray, n_padded: int) -> None:
    """Add ``x`` to ``out``."""
    for i in range(len(x)):
        for column in range(0, n_padded, TILE):
            store(out, i, column, load_wide(out, i, column) + load_wide(x, i, column))


@taped
def weight_gradient(params: ndarray, start: int, grad: ndarray, x: ndarray, n_padded: int) -> None:
    """Set the gradient of the matrix at ``start`` to ``grad @ x.T``.

    A tile is four rows of ``grad``, ``i0`` to ``i3``, by three rows of ``x``: ``a``, ``b`` and
    ``c``. So ``b2`` sums ``grad[i2] * x[b]``. Past the end, the last row is done again.
    """
    out = params[GRADIENT]
    n_out = len(grad)
    n_in = len(x)
    n_tiles = -(-n_out // 4)
    n_blocks = -(-n_in // _BLOCK_ROWS)
    for task in range(n_tiles * n_blocks):
        block_start = task // n_tiles * _BLOCK_ROWS
        i0 = task % n_tiles * 4
        i1 = min(i0 + 1, n_out - 1)
        i2 = min(i0 + 2, n_out - 1)
        i3 = min(i0 + 3, n_out - 1)
        row0 = start + i0 * n_in
        row1 = start + i1 * n_in
        row2 = start + i2 * n_in
        row3 = start + i3 * n_in
        for a in range(block_start, min(block_start + _BLOCK_ROWS, n_in), 3):
            b = min(a + 1, n_in - 1)
            c = min(a + 2, n_in - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = fill(x, 0.0)
            for column in range(0, n_padded, LANES):
                xa, xb, xc = load(x, a, column), load(x, b, column), load(x, c, column)
                g = load(grad, i0, column)
                a0, b0, c0 = fma(g, xa, a0), fma(g, xb, b0), fma(g, xc, c0)
                g = load(grad, i1, column)
                a1, b1, c1 = fma(g, xa, a1), fma(g, xb, b1), fma(g, xc, c1)
                g = load(grad, i2, column)
                a2, b2, c2 = fma(g, xa, a2), fma(g, xb, b2), fma(g, xc, c2)
                g = load(grad, i3, column)
                a3, b3, c3 = fma(g, xa, a3), fma(g, xb, b3), fma(g, xc, c3)
            out[row0 + a] = sum_lanes(a0)
            out[row0 + b] = sum_lanes(b0)
            out[row0 + c] = sum_lanes(c0)
            out[row1 + a] = sum_lanes(a1)
            out[row1 + b] = sum_lanes(b1)
            out[row1 + c] = sum_lanes(c1)
            out[row2 + a] = sum_lanes(a2)
            out[row2 + b] = sum_lanes(b2)
            out[row2 + c] = sum_lanes(c2)
            out[row3 + a] = sum_lanes(a3)
            out[row3 + b] = sum_lanes(b3)
            out[row3 + c] = sum_lanes(c3)


@taped
def bias_gradient(params: ndarray, start: int, grad: ndarray, n_padded: int) -> None:
    """Set the gradient of the bias at ``start`` to the sum of each row of ``grad``."""
    for i in range(len(grad)):
        sums = fill_wide(grad, 0.0)
        for column in range(0, n_padded, TILE):
            sums += load_wide(grad, i, column)
        params[GRADIENT, start + i] = sum_lanes(sums)
