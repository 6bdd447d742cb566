"""Matrix products.

They are written out because these matrices are small and already in cache: BLAS would spend much
of its time packing them, and would start threads of its own under the members' threads.
"""

from numpy import ndarray

from sknest._kernels.jit import taped
from sknest._kernels.simd import (
    LANES,
    TILE,
    fill,
    fill_wide,
    fma,
    load,
    load_wide,
    store,
    total,
)

VALUE, GRADIENT, MEAN, SQUARE = range(4)
"""The rows of ``params``: each parameter, its gradient, and the optimiser's two moments."""

_BLOCK = 66  # The rows of x that stay in the second-level cache while all of g goes by.


@taped
def multiply(
    params: ndarray,
    start: int,
    row_step: int,
    step: int,
    bias: int,
    x: ndarray,
    out: ndarray,
    n: int,
) -> None:
    """Set ``out = W @ x + b`` on ``n`` columns.

    ``W[i, k]`` is the parameter at ``start + i * row_step + k * step``, so that swapping the steps
    transposes it. ``b`` starts at ``bias``, and is zero if that is negative.
    """
    last = len(out) - 1
    for column in range(0, n, TILE):
        for i0 in range(0, len(out), 5):
            # Five rows at once fill the registers. Past the end, the last row is done again.
            i1, i2 = min(i0 + 1, last), min(i0 + 2, last)
            i3, i4 = min(i0 + 3, last), min(i0 + 4, last)
            s0 = s1 = s2 = s3 = s4 = fill_wide(x, 0.0)
            if bias >= 0:
                s0 = fill_wide(x, params[VALUE, bias + i0])
                s1 = fill_wide(x, params[VALUE, bias + i1])
                s2 = fill_wide(x, params[VALUE, bias + i2])
                s3 = fill_wide(x, params[VALUE, bias + i3])
                s4 = fill_wide(x, params[VALUE, bias + i4])
            for k in range(len(x)):
                at, inputs = start + k * step, load_wide(x, k, column)
                s0 = fma(inputs, params[VALUE, at + i0 * row_step], s0)
                s1 = fma(inputs, params[VALUE, at + i1 * row_step], s1)
                s2 = fma(inputs, params[VALUE, at + i2 * row_step], s2)
                s3 = fma(inputs, params[VALUE, at + i3 * row_step], s3)
                s4 = fma(inputs, params[VALUE, at + i4 * row_step], s4)
            store(out, i0, column, s0)
            store(out, i1, column, s1)
            store(out, i2, column, s2)
            store(out, i3, column, s3)
            store(out, i4, column, s4)


@taped
def add(x: ndarray, out: ndarray, n: int) -> None:
    for i in range(len(x)):
        for column in range(0, n, TILE):
            store(out, i, column, load_wide(out, i, column) + load_wide(x, i, column))


@taped
def weight_gradient(params: ndarray, start: int, g: ndarray, x: ndarray, n: int) -> None:
    """Set the gradient of the matrix at ``start`` to ``g @ x.T``, in tiles of four by three."""
    out, width, n_tiles = params[GRADIENT], len(x), -(-len(g) // 4)
    for task in range(n_tiles * -(-width // _BLOCK)):
        first, i0 = task // n_tiles * _BLOCK, task % n_tiles * 4
        i1, i2, i3 = min(i0 + 1, len(g) - 1), min(i0 + 2, len(g) - 1), min(i0 + 3, len(g) - 1)
        r0, r1 = start + i0 * width, start + i1 * width
        r2, r3 = start + i2 * width, start + i3 * width
        for a in range(first, min(first + _BLOCK, width), 3):
            b, c = min(a + 1, width - 1), min(a + 2, width - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = fill(x, 0.0)
            for column in range(0, n, LANES):
                xa, xb, xc = load(x, a, column), load(x, b, column), load(x, c, column)
                v = load(g, i0, column)
                a0, b0, c0 = fma(v, xa, a0), fma(v, xb, b0), fma(v, xc, c0)
                v = load(g, i1, column)
                a1, b1, c1 = fma(v, xa, a1), fma(v, xb, b1), fma(v, xc, c1)
                v = load(g, i2, column)
                a2, b2, c2 = fma(v, xa, a2), fma(v, xb, b2), fma(v, xc, c2)
                v = load(g, i3, column)
                a3, b3, c3 = fma(v, xa, a3), fma(v, xb, b3), fma(v, xc, c3)
            out[r0 + a], out[r0 + b], out[r0 + c] = total(a0), total(b0), total(c0)
            out[r1 + a], out[r1 + b], out[r1 + c] = total(a1), total(b1), total(c1)
            out[r2 + a], out[r2 + b], out[r2 + c] = total(a2), total(b2), total(c2)
            out[r3 + a], out[r3 + b], out[r3 + c] = total(a3), total(b3), total(c3)


@taped
def bias_gradient(params: ndarray, start: int, g: ndarray, n: int) -> None:
    for i in range(len(g)):
        partial = fill_wide(g, 0.0)
        for column in range(0, n, TILE):
            partial += load_wide(g, i, column)
        params[GRADIENT, start + i] = total(partial)
