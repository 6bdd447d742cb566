"""A member's matrices, for one block of the steps along the paths of `explain`.

The buffers are laid out as in `steps`, with zeros in the columns up to whole tiles. They are mostly
float32, for which it takes wide vectors to keep the processor busy.
"""

from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.simd import LANES, TILE, fill, fma, load, load_wide, store, sum_lanes

ROWS_AT_ONCE = 5  # Their sums fill ten registers, and some processors have only sixteen.


@taped
def take_steps(
    edges: ndarray,
    swaps: ndarray,
    terms: ndarray,
    places: ndarray,
    first: int,
    n_steps: int,
    sums: ndarray,
    out: ndarray,
) -> None:
    """Swap each step's terms in its path's row of ``sums``, and copy the result to ``out``.

    The block has the steps from ``first`` on. ``edges``, ``swaps`` and ``places`` are the fields of
    a `PathSteps`, and ``terms`` has a row for each term.
    """
    for row in range(n_steps):
        step = first + row
        place = places[step]
        for column in range(0, sums.shape[1], TILE):
            total = load_wide(sums, place, column)
            for swap in range(edges[step], edges[step + 1]):
                old = load_wide(terms, swaps[swap, 0], column)
                total += load_wide(terms, swaps[swap, 1], column) - old
            store(sums, place, column, total)
            store(out, row, column, total)


@taped
def multiply(h: ndarray, n_steps: int, panels: ndarray, bias: ndarray, out: ndarray) -> None:
    """Set ``out = h @ W.T + bias``. ``panels`` is (n_panels, n_inputs, TILE), and holds ``W.T``."""
    for panel in range(len(panels)):
        matrix = panels[panel]
        column = panel * TILE
        for row in range(0, n_steps, ROWS_AT_ONCE):
            sum0 = sum1 = sum2 = sum3 = sum4 = load_wide(bias, 0, column)
            for k in range(len(matrix)):
                weights = load_wide(matrix, k, 0)
                sum0 = fma(weights, h[row, k], sum0)
                sum1 = fma(weights, h[row + 1, k], sum1)
                sum2 = fma(weights, h[row + 2, k], sum2)
                sum3 = fma(weights, h[row + 3, k], sum3)
                sum4 = fma(weights, h[row + 4, k], sum4)
            store(out, row, column, sum0)
            store(out, row + 1, column, sum1)
            store(out, row + 2, column, sum2)
            store(out, row + 3, column, sum3)
            store(out, row + 4, column, sum4)


@taped
def add_last_layer(
    h: ndarray, first: int, n_steps: int, weight: ndarray, bias: ndarray, totals: ndarray
) -> None:
    """Add ``weight @ h.T + bias`` to the block's columns of ``totals``.

    The outputs are few, so the vectors run along the inputs.
    """
    for output in range(len(totals)):
        for row in range(n_steps):
            total = fill(h, 0.0)
            for column in range(0, weight.shape[1], LANES):
                total = fma(load(h, row, column), load(weight, output, column), total)
            totals[output, first + row] += sum_lanes(total) + bias[output, 0]
