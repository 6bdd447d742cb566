"""The steps of the folded form, for one block of rows, in float64.

Vectors run along the neurons. So the channels of one feature are neighbours in memory, and every
row goes through the same operations, which gives equal rows equal results.

columns
    All the encoded rows, transposed. The block is ``columns[:, first : first + n_rows]``.
h, out
    A step's input and its result. Their rows are padded to a multiple of `ROWS_AT_ONCE`, and their
    columns to whole vectors, with one to spare. The padding may hold anything.
"""

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.simd import (
    LANES,
    NARROW,
    TILE,
    fill_wide,
    fma,
    if_above,
    load,
    load_narrow,
    load_wide,
    maximum,
    store,
)

ROWS_AT_ONCE = 6  # Their sums fill twelve registers, and some processors have only sixteen.


@taped
def copy_numbers(columns: ndarray, first: int, n_rows: int, n_numbers: int, out: ndarray) -> None:
    for j in range(n_numbers):
        for row in range(n_rows):
            out[row, j] = columns[j, first + row]


@taped
def find_pieces(
    columns: ndarray,
    first: int,
    n_rows: int,
    edges: ndarray,
    centres: ndarray,
    stride: int,
    pieces: ndarray,
    distances: ndarray,
) -> None:
    """Find the piece that each number lies in, and how far it lies from that piece's centre.

    ``edges`` and ``centres`` are (n_features, n_pieces), and piece ``p`` starts at edge ``p``.
    ``stride`` is a power of two that divides n_pieces. ``pieces`` and ``distances`` are
    (n_features, n_rows), with the rows padded to whole tiles.
    """
    for j in range(len(edges)):
        for row in range(n_rows):
            distances[j, row] = columns[j, first + row]
        # Narrow it down to ``stride`` pieces by trying each edge, which vectors do at once.
        for row in range(0, n_rows, TILE):
            x = load_wide(distances, j, row)
            n_passed = fill_wide(distances, 0.0)
            for piece in range(stride, edges.shape[1], stride):
                n_passed = if_above(x, edges[j, piece], n_passed + stride, n_passed)
            store(distances, j, row, n_passed)
        for row in range(n_rows):
            pieces[j, row] = np.int64(distances[j, row])
        # Go on by bisection. The rows take each step together, which keeps it free of branches.
        half = stride >> 1
        while half:
            for row in range(n_rows):
                pieces[j, row] += half * (columns[j, first + row] > edges[j, pieces[j, row] + half])
            half >>= 1
        for row in range(n_rows):
            distances[j, row] = columns[j, first + row] - centres[j, pieces[j, row]]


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
    columns: ndarray,
    first: int,
    n_rows: int,
    tables: ndarray,
    vectors: ndarray,
    out: ndarray,
    start: int,
) -> None:
    """Write the vector of each code, from column ``start`` on.

    ``vectors`` is one row, which holds all the tables and then padding. Each row of ``tables`` is a
    table's column of codes, its start, its highest code and its width. Whole narrow vectors are
    copied, and each table overwrites what the one before wrote in excess.
    """
    column = start
    for table in range(len(tables)):
        codes = columns[tables[table, 0]]
        table_start = tables[table, 1]
        highest_code = tables[table, 2]
        width = tables[table, 3]
        for offset in range(0, width, NARROW):
            for row in range(n_rows):
                code = min(max(np.int64(codes[first + row]), 0), highest_code)
                vector = load_narrow(vectors, 0, table_start + code * width + offset)
                store(out, row, column + offset, vector)
        column += width


@taped
def append_columns(h: ndarray, n_rows: int, n_columns: int, out: ndarray, start: int) -> None:
    """Copy the leading columns of ``h`` to ``out``, from column ``start`` on, in whole vectors."""
    for row in range(n_rows):
        for column in range(0, n_columns, NARROW):
            store(out, row, start + column, load_narrow(h, row, column))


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
