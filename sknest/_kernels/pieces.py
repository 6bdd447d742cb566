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

from sknest._kernels.jit import kernel, taped

MAX_PIECES = 2**13
"""The most pieces that one activation may be able to have. Depth multiplies them."""
MAX_TABLE = 2**21
"""The most pieces for all the activations of one table together."""

SLOPE, INTERCEPT, SLOPE_GRADIENT, INTERCEPT_GRADIENT, KNOT = range(5)
_FAR = 1e30  # Knots beyond this would overflow float32, and are dropped.


class PieceTables(NamedTuple):
    """The tables of several activations of one shape. Piece ``p`` ends at knot ``p``."""

    widths: ndarray  # (n_layers + 2,): the layers of every level, from the input to the output
    weights: ndarray  # (n_functions, n_levels, size): each affine map's matrix, then its bias
    gradients: ndarray  # like weights
    tables: ndarray  # (n_functions, n_levels + 1, 5, most pieces)
    n_knots: ndarray  # (n_functions, n_levels + 1)
    units: ndarray  # (n_units, 5): scratch for each unit's line and its gradient
    branches: ndarray  # (n_units,): scratch for the piece that each unit is on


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
    n_functions, n_levels, _ = weights.shape
    n_units = sum(layer_sizes) + 2
    tables = np.zeros((n_functions, n_levels + 1, 5, most_pieces(layer_sizes, n_levels)))
    tables[:, 0, SLOPE, 1] = 1.0
    return PieceTables(
        np.array([1, *layer_sizes, 1], dtype=np.int64),
        weights,
        np.zeros(weights.shape),
        tables,
        np.ones((n_functions, n_levels + 1), dtype=np.int64),
        np.zeros((n_units, 5)),
        np.zeros(n_units, dtype=np.int64),
    )


@kernel
def piece_at(table: ndarray, n_knots: int, x: float) -> int:
    low, high = 0, n_knots
    while low < high:
        middle = (low + high) >> 1
        if table[KNOT, middle] < x:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _trace(pieces: PieceTables, function: int, level: int, piece: int, n_maps: int) -> int:
    """Find each unit's line on one piece, through ``n_maps`` affine maps.

    The last map is left unactivated. Returns the index of its first unit.
    """
    widths, units, weights = pieces.widths, pieces.units, pieces.weights[function, level - 1]
    knots, n_knots = pieces.tables[function, level, KNOT], pieces.n_knots[function, level]
    inner, n_inner = pieces.tables[function, level - 1], pieces.n_knots[function, level - 1]
    if n_knots == 0:
        x = 0.0
    elif piece == 0:
        x = knots[0] - 1.0 - abs(knots[0])
    elif piece == n_knots:
        x = knots[piece - 1] + 1.0 + abs(knots[piece - 1])
    else:
        x = (knots[piece - 1] + knots[piece]) / 2

    units[0, SLOPE], units[0, INTERCEPT] = 1.0, 0.0
    first = at = 0
    for layer in range(n_maps):
        n_in, n_out = widths[layer], widths[layer + 1]
        for i in range(n_out):
            slope, intercept = 0.0, weights[at + n_out * n_in + i]
            for k in range(n_in):
                slope += weights[at + i * n_in + k] * units[first + k, SLOPE]
                intercept += weights[at + i * n_in + k] * units[first + k, INTERCEPT]
            unit = first + n_in + i
            if layer < n_maps - 1:
                branch = pieces.branches[unit] = piece_at(inner, n_inner, slope * x + intercept)
                slope *= inner[SLOPE, branch]
                intercept = intercept * inner[SLOPE, branch] + inner[INTERCEPT, branch]
            units[unit, SLOPE], units[unit, INTERCEPT] = slope, intercept
        first, at = first + n_in, at + n_out * (n_in + 1)
    return first


@kernel
def _add_knots(pieces: PieceTables, function: int, level: int, layer: int) -> None:
    """Split each piece wherever a unit of ``layer`` crosses a knot of the level below."""
    table, n_knots = pieces.tables[function, level], pieces.n_knots[function, level]
    inner, n_inner = pieces.tables[function, level - 1], pieces.n_knots[function, level - 1]
    found, count = table[SLOPE], 0  # The slopes are filled in last, so their row is free.
    for piece in range(n_knots + 1):
        low = table[KNOT, piece - 1] if piece > 0 else -_FAR
        high = table[KNOT, piece] if piece < n_knots else _FAR
        first = _trace(pieces, function, level, piece, layer)
        for unit in range(first, first + pieces.widths[layer]):
            for k in range(n_inner):
                x = (inner[KNOT, k] - pieces.units[unit, INTERCEPT]) / pieces.units[unit, SLOPE]
                if low < x < high:
                    place = count
                    while place > 0 and found[place - 1] > x:
                        found[place] = found[place - 1]
                        place -= 1
                    found[place] = x
                    count += 1
        if piece < n_knots:
            found[count] = high
            count += 1
    n_knots = 0
    for k in range(count):
        if k == 0 or found[k] > found[k - 1]:
            table[KNOT, n_knots] = found[k]
            n_knots += 1
    pieces.n_knots[function, level] = n_knots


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
                output = _trace(pieces, function, level, piece, n_maps)
                table[SLOPE, piece] = pieces.units[output, SLOPE]
                table[INTERCEPT, piece] = pieces.units[output, INTERCEPT]
                table[SLOPE_GRADIENT, piece] = table[INTERCEPT_GRADIENT, piece] = 0.0


@kernel
def _pull_back_piece(pieces: PieceTables, function: int, level: int, piece: int) -> None:
    """Add one piece's share to the gradients of this level's weights and of the table below."""
    widths, units = pieces.widths, pieces.units
    weights, gradients = pieces.weights[function, level - 1], pieces.gradients[function, level - 1]
    table, inner = pieces.tables[function, level], pieces.tables[function, level - 1]
    n_maps = len(widths) - 1
    first, at = _trace(pieces, function, level, piece, n_maps), len(weights)
    units[first, SLOPE_GRADIENT] = table[SLOPE_GRADIENT, piece]
    units[first, INTERCEPT_GRADIENT] = table[INTERCEPT_GRADIENT, piece]
    for layer in range(n_maps - 1, -1, -1):
        n_in, n_out = widths[layer], widths[layer + 1]
        first, at = first - n_in, at - n_out * (n_in + 1)
        for k in range(first, first + n_in):
            units[k, SLOPE_GRADIENT] = units[k, INTERCEPT_GRADIENT] = 0.0
        for i in range(n_out):
            unit, row, bias = first + n_in + i, at + i * n_in - first, at + n_out * n_in + i
            sum_gx, sum_g = units[unit, SLOPE_GRADIENT], units[unit, INTERCEPT_GRADIENT]
            if layer < n_maps - 1:
                branch = pieces.branches[unit]
                inner[INTERCEPT_GRADIENT, branch] += sum_g
                inner[SLOPE_GRADIENT, branch] += sum_g * weights[bias]
                for k in range(first, first + n_in):
                    share = sum_gx * units[k, SLOPE] + sum_g * units[k, INTERCEPT]
                    inner[SLOPE_GRADIENT, branch] += weights[row + k] * share
                sum_gx, sum_g = sum_gx * inner[SLOPE, branch], sum_g * inner[SLOPE, branch]
            gradients[bias] += sum_g
            for k in range(first, first + n_in):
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
