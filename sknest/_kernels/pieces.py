"""Reduce a nested activation to its linear pieces, and carry gradients back through them.

An activation is a stack of levels. Level 0 is ReLU, and each further level is a scalar network
activated by the level below. Every level is piecewise linear, so it is tabulated from the table of
the level below, and the cost per sample depends on the number of knots alone.

On a piece the activation is ``slope * x + intercept``, so the gradient of its weights needs two
sums from the samples there: ``sum(g * x)`` for the slope and ``sum(g)`` for the intercept.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sknest._kernels.decorators import kernel, taped

MAX_PIECES = 2**13
"""The most pieces that one activation may be able to have. Depth multiplies them."""
MAX_TABLE = 2**21
"""The most pieces for all the activations of one table together."""

# The rows of a table, and the columns of `PieceTables.units`.
SLOPE = 0
INTERCEPT = 1
SLOPE_GRADIENT = 2
INTERCEPT_GRADIENT = 3
KNOT = 4
_N_FIELDS = 5

_MAX_KNOT = 1e30  # Knots beyond this would overflow float32, and are dropped.


class PieceTables(NamedTuple):
    """The tables of several activations of one shape. Piece ``p`` ends at knot ``p``."""

    widths: ndarray  # (n_layers + 2,): the layers of every level, from the input to the output
    weights: ndarray  # (n_functions, n_levels, size): each affine map's matrix, then its bias
    gradients: ndarray  # like weights
    tables: ndarray  # (n_functions, n_levels + 1, 5, most pieces)
    n_knots: ndarray  # (n_functions, n_levels + 1)
    units: ndarray  # (n_units, 5): scratch for each unit's line and its gradient
    inner_pieces: ndarray  # (n_units,): scratch for the piece of the level below that each is on


def most_pieces(layer_sizes: Sequence[int], n_levels: int) -> int:
    """Bound the pieces: on each piece so far, every unit can cross each inner knot once."""
    count = 2
    for _ in range(n_levels):
        count = min(math.prod(1 + size * (count - 1) for size in layer_sizes), MAX_PIECES + 1)
    return count


def can_tabulate(layer_sizes: Sequence[int], n_levels: int, n_functions: int) -> bool:
    count = most_pieces(layer_sizes, n_levels)
    return count <= MAX_PIECES and count * n_functions <= MAX_TABLE


def allocate(layer_sizes: Sequence[int], weights: ndarray) -> PieceTables:
    """Return tables for ``weights``, in which only level 0, ReLU, is filled in."""
    n_functions, n_levels, _ = weights.shape
    n_units = sum(layer_sizes) + 2
    tables = np.zeros((n_functions, n_levels + 1, _N_FIELDS, most_pieces(layer_sizes, n_levels)))
    tables[:, 0, SLOPE, 1] = 1.0
    return PieceTables(
        widths=np.array([1, *layer_sizes, 1], dtype=np.int64),
        weights=weights,
        gradients=np.zeros(weights.shape),
        tables=tables,
        n_knots=np.ones((n_functions, n_levels + 1), dtype=np.int64),
        units=np.zeros((n_units, _N_FIELDS)),
        inner_pieces=np.zeros(n_units, dtype=np.int64),
    )


@kernel
def _piece_at(table: ndarray, n_knots: int, x: float) -> int:
    """Find the piece that holds ``x``, by bisection."""
    low, high = 0, n_knots
    while low < high:
        middle = (low + high) >> 1
        if table[KNOT, middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _find_lines(pieces: PieceTables, function: int, level: int, piece: int, n_maps: int) -> int:
    """Find each unit's line on one piece, through ``n_maps`` affine maps.

    The last map is left unactivated. Returns the index of its first unit.
    """
    widths = pieces.widths
    units = pieces.units
    weights = pieces.weights[function, level - 1]
    knots = pieces.tables[function, level, KNOT]
    n_knots = pieces.n_knots[function, level]
    inner = pieces.tables[function, level - 1]
    n_inner_knots = pieces.n_knots[function, level - 1]

    # Any point well inside the piece tells which inner piece each unit is on.
    if n_knots == 0:
        x = 0.0
    elif piece == 0:
        x = knots[0] - 1.0 - abs(knots[0])
    elif piece == n_knots:
        x = knots[piece - 1] + 1.0 + abs(knots[piece - 1])
    else:
        x = (knots[piece - 1] + knots[piece]) / 2

    units[0, SLOPE] = 1.0
    units[0, INTERCEPT] = 0.0
    first_input = 0  # The first unit that the map reads.
    matrix = 0  # Where the map starts in the weights.
    for layer in range(n_maps):
        n_in, n_out = widths[layer], widths[layer + 1]
        for i in range(n_out):
            slope = 0.0
            intercept = weights[matrix + n_out * n_in + i]
            for k in range(n_in):
                slope += weights[matrix + i * n_in + k] * units[first_input + k, SLOPE]
                intercept += weights[matrix + i * n_in + k] * units[first_input + k, INTERCEPT]
            unit = first_input + n_in + i
            if layer < n_maps - 1:
                inner_piece = _piece_at(inner, n_inner_knots, slope * x + intercept)
                pieces.inner_pieces[unit] = inner_piece
                slope *= inner[SLOPE, inner_piece]
                intercept = intercept * inner[SLOPE, inner_piece] + inner[INTERCEPT, inner_piece]
            units[unit, SLOPE] = slope
            units[unit, INTERCEPT] = intercept
        first_input += n_in
        matrix += n_out * (n_in + 1)
    return first_input


@kernel
def _add_knots(pieces: PieceTables, function: int, level: int, layer: int) -> None:
    """Split each piece wherever a unit of ``layer`` crosses a knot of the level below."""
    table = pieces.tables[function, level]
    n_knots = pieces.n_knots[function, level]
    inner = pieces.tables[function, level - 1]
    n_inner_knots = pieces.n_knots[function, level - 1]

    new_knots = table[SLOPE]  # The slopes are filled in last, so their row is free.
    count = 0
    for piece in range(n_knots + 1):
        low = table[KNOT, piece - 1] if piece > 0 else -_MAX_KNOT
        high = table[KNOT, piece] if piece < n_knots else _MAX_KNOT
        first_unit = _find_lines(pieces, function, level, piece, layer)
        for unit in range(first_unit, first_unit + pieces.widths[layer]):
            for k in range(n_inner_knots):
                x = (inner[KNOT, k] - pieces.units[unit, INTERCEPT]) / pieces.units[unit, SLOPE]
                if low < x < high:  # Insert it in order.
                    position = count
                    while position > 0 and new_knots[position - 1] > x:
                        new_knots[position] = new_knots[position - 1]
                        position -= 1
                    new_knots[position] = x
                    count += 1
        if piece < n_knots:
            new_knots[count] = high
            count += 1

    n_distinct = 0
    for k in range(count):
        if k == 0 or new_knots[k] > new_knots[k - 1]:
            table[KNOT, n_distinct] = new_knots[k]
            n_distinct += 1
    pieces.n_knots[function, level] = n_distinct


@taped
def tabulate(pieces: PieceTables) -> None:
    """Fill the tables from the weights, and clear their gradients."""
    n_maps = len(pieces.widths) - 1
    for function in range(len(pieces.tables)):
        for level in range(1, pieces.tables.shape[1]):
            table = pieces.tables[function, level]
            pieces.n_knots[function, level] = 0
            for layer in range(1, n_maps):
                _add_knots(pieces, function, level, layer)
            for piece in range(pieces.n_knots[function, level] + 1):
                output = _find_lines(pieces, function, level, piece, n_maps)
                table[SLOPE, piece] = pieces.units[output, SLOPE]
                table[INTERCEPT, piece] = pieces.units[output, INTERCEPT]
                table[SLOPE_GRADIENT, piece] = 0.0
                table[INTERCEPT_GRADIENT, piece] = 0.0


@kernel
def _pull_back_piece(pieces: PieceTables, function: int, level: int, piece: int) -> None:
    """Add one piece's share to the gradients of this level's weights and of the table below."""
    widths = pieces.widths
    units = pieces.units
    weights = pieces.weights[function, level - 1]
    gradients = pieces.gradients[function, level - 1]
    table = pieces.tables[function, level]
    inner = pieces.tables[function, level - 1]
    n_maps = len(widths) - 1

    output = _find_lines(pieces, function, level, piece, n_maps)
    units[output, SLOPE_GRADIENT] = table[SLOPE_GRADIENT, piece]
    units[output, INTERCEPT_GRADIENT] = table[INTERCEPT_GRADIENT, piece]
    first_input = output
    matrix = len(weights)
    for layer in range(n_maps - 1, -1, -1):
        n_in, n_out = widths[layer], widths[layer + 1]
        first_input -= n_in
        matrix -= n_out * (n_in + 1)
        for k in range(first_input, first_input + n_in):
            units[k, SLOPE_GRADIENT] = 0.0
            units[k, INTERCEPT_GRADIENT] = 0.0
        for i in range(n_out):
            unit = first_input + n_in + i
            row = matrix + i * n_in - first_input  # Its weight for unit k is at row + k.
            bias = matrix + n_out * n_in + i
            sum_gx = units[unit, SLOPE_GRADIENT]
            sum_g = units[unit, INTERCEPT_GRADIENT]
            if layer < n_maps - 1:  # Go back through the unit's activation.
                inner_piece = pieces.inner_pieces[unit]
                inner[INTERCEPT_GRADIENT, inner_piece] += sum_g
                inner[SLOPE_GRADIENT, inner_piece] += sum_g * weights[bias]
                for k in range(first_input, first_input + n_in):
                    sum_g_input = sum_gx * units[k, SLOPE] + sum_g * units[k, INTERCEPT]
                    inner[SLOPE_GRADIENT, inner_piece] += weights[row + k] * sum_g_input
                sum_gx *= inner[SLOPE, inner_piece]
                sum_g *= inner[SLOPE, inner_piece]
            gradients[bias] += sum_g
            for k in range(first_input, first_input + n_in):
                gradients[row + k] += sum_gx * units[k, SLOPE] + sum_g * units[k, INTERCEPT]
                units[k, SLOPE_GRADIENT] += sum_gx * weights[row + k]
                units[k, INTERCEPT_GRADIENT] += sum_g * weights[row + k]


@taped
def pull_back(pieces: PieceTables) -> None:
    """Turn the gradients of the top tables into gradients of the weights."""
    for function in range(len(pieces.tables)):
        for level in range(pieces.tables.shape[1] - 1, 0, -1):
            for k in range(pieces.gradients.shape[2]):
                pieces.gradients[function, level - 1, k] = 0.0
            for piece in range(pieces.n_knots[function, level] + 1):
                _pull_back_piece(pieces, function, level, piece)
