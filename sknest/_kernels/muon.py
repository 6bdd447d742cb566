"""Muon's step for one matrix. Its plain twin is `sknest._solvers.muon_optimizer`."""

import math

import numpy as np
from numpy import ndarray

from sknest._kernels.dense import GRADIENT, MEAN, VALUE, multiply
from sknest._kernels.jit import kernel, taped
from sknest._kernels.optimizers import without_tiny
from sknest._kernels.simd import LANES, TILE, fill_wide, fma, load, load_wide, store, total
from sknest._kernels.views import like, rows

STRETCHES = (1.718, 1.696, 1.639, 1.507)
"""Each round maps a singular value s to 1.5 t - 0.5 t^3, where t is s times the stretch.

With Chen and Chow's stretches (2014), four rounds bring all from 0.017 up to between 0.55 and 1.
They take 8 products where Muon's five quintic rounds take 15. Six rounds gained little on tables.
"""
STEP_SIZE = 0.2  # About the root mean square of AdamW's steps, at a rate of 1.
TINY = 1e-12


@kernel
def _norm(x: ndarray, n: int) -> float:
    squares = fill_wide(x, 0.0)
    for i in range(len(x)):
        for column in range(0, n, TILE):
            squares = fma(load_wide(x, i, column), load_wide(x, i, column), squares)
    return math.sqrt(total(squares))


@kernel
def _scale(x: ndarray, factor: float, n: int) -> None:
    for i in range(len(x)):
        for column in range(0, n, TILE):
            store(x, i, column, load_wide(x, i, column) * factor)


@taped
def look_ahead(params: ndarray, segments: ndarray, index: int) -> None:
    """Replace a matrix's gradient by its Nesterov momentum."""
    matrix = segments[index]
    matrix.step += 1
    for k in range(matrix.start, matrix.stop, LANES):
        fresh = load(params, GRADIENT, k) * (1 - matrix.beta1)
        mean = load(params, MEAN, k) * matrix.beta1 + fresh
        store(params, MEAN, k, without_tiny(mean))
        store(params, GRADIENT, k, mean * matrix.beta1 + fresh)


@taped
def orthogonal_step(
    params: ndarray, segments: ndarray, index: int, scratch: ndarray, factors: ndarray, step: int
) -> None:
    """Step along the orthogonalised gradient, and clear that. It is worked on long side down."""
    matrix = segments[index]
    rate = factors[step] * matrix.rate
    start, n_out, n_in = matrix.start, matrix.n_out, matrix.n_in
    long, short = max(n_out, n_in), min(n_out, n_in)
    down, across = (n_in, 1) if n_out >= n_in else (1, n_in)
    n, pitch, zero, one = -(-short // TILE) * TILE, scratch.shape[1], np.int64(0), np.int64(1)
    y, other = rows(scratch, 0, long), rows(scratch, long, long)
    square = rows(scratch, 2 * long, short)
    for i in range(long):
        store(y, i, n - TILE, fill_wide(y, 0.0))
        for j in range(short):
            at = start + i * down + j * across
            y[i, j], params[GRADIENT, at] = params[GRADIENT, at], 0.0
    _scale(y, 1 / (_norm(y, n) + TINY), n)
    for turn in range(len(STRETCHES)):
        multiply(y, zero, one, pitch, -one, y, square, n)
        stretch = STRETCHES[turn]
        if turn == 0:
            stretch /= math.sqrt(max(_norm(square, n), short**-0.5))
        _scale(square, -0.5 * stretch**3, n)
        for j in range(short):
            square[j, j] += 1.5 * stretch
        multiply(y, zero, pitch, one, -one, square, other, n)
        y, other = other, y
    keep, size = like(y, 1 - rate * matrix.decay), like(y, rate * STEP_SIZE * math.sqrt(long))
    for i in range(long):
        for j in range(short):
            at = start + i * down + j * across
            params[VALUE, at] = params[VALUE, at] * keep - size * y[i, j]
