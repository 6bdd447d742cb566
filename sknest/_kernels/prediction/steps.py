"""The steps of the folded form, for one block of rows, in float64.

Vectors run along the neurons. So the channels of one feature are neighbours in memory, and every
row goes through the same operations, which gives equal rows equal results.

X
    All the encoded rows. The block is ``X[first : first + n_rows]``.
h, out
    A step's input and its result. Their rows are padded to a multiple of `ROWS_AT_ONCE`, and their
    columns to whole vectors, with one to spare. The padding may hold anything.
"""

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.simd import LANES, NARROW, fma, load, load_narrow, maximum, store

ROWS_AT_ONCE = 6  # Their sums fill twelve registers, and some processors have only sixteen.


@taped
def copy_numbers(X: ndarray, first: int, n_rows: int, n_numbers: int, out: ndarray) -> None:
    for row in range(n_rows):
        for j in range(n_numbers):
            out[row, j] = X[first + row, j]


@taped
def find_pieces(
    numbers: ndarray,
    n_rows: int,
    edges: ndarray,
    centres: ndarray,
    pieces: ndarray,
    distances: ndarray,
) -> None:
    """Find the piece that each number lies in, and how far it lies from that piece's centre.

    ``edges`` and ``centres`` are (n_features, n_pieces), and piece ``p`` starts at edge ``p``.
    ``pieces`` and ``distances`` are (n_features, n_rows).
    """
    for j in range(len(edges)):
        for row in range(n_rows):
            pieces[j, row] = 0
        # A binary search without branches. The rows take each step together, so that none waits.
        n_candidates = edges.shape[1]
        while n_candidates > 1:
            half = n_candidates // 2
            for row in range(n_rows):
                pieces[j, row] += half * (numbers[row, j] >= edges[j, pieces[j, row] + half])
            n_candidates -= half
        for row in range(n_rows):
            distances[j, row] = numbers[row, j] - centres[j, pieces[j, row]]


@taped
def append_channels(
    pieces: ndarray,
    distances: ndarray,
    n_rows: int,
    lines: ndarray,
    n_channels: int,
    out: ndarray,
    start: int,
) -> None:
    """Write each feature's functions, from column ``start`` on.

    ``lines`` is (n_features, n_pieces, 2 * padded channels): the slopes, and then the values at the
    piece's centre. Each feature overwrites the padding of the one before.
    """
    n_padded = lines.shape[2] // 2
    for j in range(len(lines)):
        table = lines[j]
        column = start + j * n_channels
        for channel in range(0, n_padded, NARROW):
            for row in range(n_rows):
                slopes = load_narrow(table, pieces[j, row], channel)
                values = load_narrow(table, pieces[j, row], n_padded + channel)
                store(out, row, column + channel, fma(slopes, distances[j, row], values))


@taped
def append_vectors(
    X: ndarray,
    first: int,
    n_rows: int,
    columns: ndarray,
    starts: ndarray,
    values: ndarray,
    out: ndarray,
    start: int,
) -> None:
    """Write the results of a `Lookup`, from column ``start`` on."""
    last = len(values) - 1
    for row in range(n_rows):
        for result in range(len(columns)):
            index = starts[result] + np.int64(X[first + row, columns[result]])
            out[row, start + result] = values[min(max(index, 0), last)]


@taped
def add_product(
    h: ndarray, n_rows: int, panels: ndarray, base: ndarray, base_stride: int, out: ndarray
) -> None:
    """Set ``out = base + h @ W.T``. With a ``base_stride`` of 0, all rows share the base's first.

    ``panels`` is (n_panels, n_inputs, LANES), and each holds the weights of ``LANES`` neurons.
    """
    for panel in range(len(panels)):
        matrix = panels[panel]
        column = panel * LANES
        for row in range(0, n_rows, ROWS_AT_ONCE):
            sum0 = load(base, row * base_stride, column)
            sum1 = load(base, (row + 1) * base_stride, column)
            sum2 = load(base, (row + 2) * base_stride, column)
            sum3 = load(base, (row + 3) * base_stride, column)
            sum4 = load(base, (row + 4) * base_stride, column)
            sum5 = load(base, (row + 5) * base_stride, column)
            for k in range(len(matrix)):
                weights = load(matrix, k, 0)
                sum0 = fma(weights, h[row, k], sum0)
                sum1 = fma(weights, h[row + 1, k], sum1)
                sum2 = fma(weights, h[row + 2, k], sum2)
                sum3 = fma(weights, h[row + 3, k], sum3)
                sum4 = fma(weights, h[row + 4, k], sum4)
                sum5 = fma(weights, h[row + 5, k], sum5)
            store(out, row, column, sum0)
            store(out, row + 1, column, sum1)
            store(out, row + 2, column, sum2)
            store(out, row + 3, column, sum3)
            store(out, row + 4, column, sum4)
            store(out, row + 5, column, sum5)


@taped
def apply_hinges(
    h: ndarray, n_rows: int, knots: ndarray, gains: ndarray, offset: ndarray, out: ndarray
) -> None:
    """Set ``out = offset + sum(gains * max(h, knots))``. Each has a column for each neuron."""
    for row in range(0, n_rows, 2):
        for column in range(0, knots.shape[1], LANES):
            z0 = load(h, row, column)
            z1 = load(h, row + 1, column)
            sum0 = sum1 = load(offset, 0, column)
            for k in range(len(knots)):
                knot = load(knots, k, column)
                gain = load(gains, k, column)
                sum0 = fma(maximum(z0, knot), gain, sum0)
                sum1 = fma(maximum(z1, knot), gain, sum1)
            store(out, row, column, sum0)
            store(out, row + 1, column, sum1)


@taped
def add_outputs(h: ndarray, first: int, n_rows: int, factor: ndarray, totals: ndarray) -> None:
    """Add ``factor[0] * h`` to the block's rows of ``totals``, which has a row for each output."""
    for output in range(len(totals)):
        for row in range(n_rows):
            totals[output, first + row] += factor[0] * h[row, output]
