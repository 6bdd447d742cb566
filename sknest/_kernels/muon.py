"""Muon's step for one matrix. Its plain twin is `sknest._solvers.muon_optimizer`."""

import math

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import kernel, taped
from sknest._kernels.dense import FIRST_MOMENT, GRADIENT, VALUE, multiply
from sknest._kernels.optimizers import flush_to_zero
from sknest._kernels.simd import LANES, TILE, fill_wide, fma, load, load_wide, store, sum_lanes
from sknest._kernels.views import cast_like, slice_rows

SCALES = (1.718, 1.696, 1.639, 1.507)
"""Each round maps a singular value s to 1.5 t - 0.5 t^3, where t is s times the stretch.

With Chen and Chow's stretches (2014), four rounds bring all from 0.017 up to between 0.55 and 1.
They take 8 products where Muon's five quintic rounds take 15. Six rounds gained little on tables.
"""
STEP_SIZE = 0.2  # About the root mean square of AdamW's steps, at a rate of 1.
TINY = 1e-12  # Added to a norm before dividing by it.


@kernel
def _frobenius_norm(x: ndarray, n_padded: int) -> float:
    squares = fill_wide(x, 0.0)
    for i in range(len(x)):
        for column in range(0, n_padded, TILE):
            squares = fma(load_wide(x, i, column), load_wide(x, i, column), squares)
    return math.sqrt(sum_lanes(squares))


@kernel
def _scale(x: ndarray, factor: float, n_padded: int) -> None:
    for i in range(len(x)):
        for column in range(0, n_padded, TILE):
            store(x, i, column, load_wide(x, i, column) * factor)


@taped
def nesterov_momentum(params: ndarray, segments: ndarray, index: int) -> None:
    """Replace the gradient of the matrix ``segments[index]`` by its Nesterov momentum."""
    matrix = segments[index]
    matrix.step += 1
    for k in range(matrix.start, matrix.stop, LANES):
        new_part = load(params, GRADIENT, k) * (1 - matrix.beta1)
        mean = load(params, FIRST_MOMENT, k) * matrix.beta1 + new_part
        store(params, FIRST_MOMENT, k, flush_to_zero(mean))
        store(params, GRADIENT, k, mean * matrix.beta1 + new_part)


@taped
def orthogonal_step(
    params: ndarray,
    segments: ndarray,
    index: int,
    scratch: ndarray,
    rate_factors: ndarray,
    step: int,
) -> None:
    """Step along the orthogonalised gradient of the matrix ``segments[index]``, and clear that.

    The work is done on a copy ``y`` of shape (long, short), transposed if the matrix is wide.
    """
    matrix = segments[index]
    rate = rate_factors[step] * matrix.rate
    start = matrix.start
    long = max(matrix.n_out, matrix.n_in)
    short = min(matrix.n_out, matrix.n_in)
    is_tall = matrix.n_out >= matrix.n_in
    long_stride = matrix.n_in if is_tall else 1
    short_stride = 1 if is_tall else matrix.n_in
    n_padded = -(-short // TILE) * TILE
    y = slice_rows(scratch, 0, long)
    next_y = slice_rows(scratch, long, long)
    gram = slice_rows(scratch, 2 * long, short)

    for i in range(long):
        store(y, i, n_padded - TILE, fill_wide(y, 0.0))
        for j in range(short):
            position = start + i * long_stride + j * short_stride
            y[i, j] = params[GRADIENT, position]
            params[GRADIENT, position] = 0.0
    _scale(y, 1 / (_frobenius_norm(y, n_padded) + TINY), n_padded)

    # Literal arguments would have `multiply` compiled again.
    zero, one, no_bias = np.int64(0), np.int64(1), np.int64(-1)
    y_stride = scratch.shape[1]
    for iteration in range(len(SCALES)):
        multiply(y, zero, one, y_stride, no_bias, y, gram, n_padded)  # gram = y.T @ y
        stretch = SCALES[iteration]
        if iteration == 0:  # This gives a closer bound on the largest singular value.
            stretch /= math.sqrt(max(_frobenius_norm(gram, n_padded), short**-0.5))
        _scale(gram, -0.5 * stretch**3, n_padded)
        for j in range(short):
            gram[j, j] += 1.5 * stretch
        multiply(y, zero, y_stride, one, no_bias, gram, next_y, n_padded)  # next_y = y @ gram
        y, next_y = next_y, y

    decay_factor = cast_like(y, 1 - rate * matrix.decay)
    step_size = cast_like(y, rate * STEP_SIZE * math.sqrt(long))
    for i in range(long):
        for j in range(short):
            position = start + i * long_stride + j * short_stride
            params[VALUE, position] = params[VALUE, position] * decay_factor - step_size * y[i, j]
