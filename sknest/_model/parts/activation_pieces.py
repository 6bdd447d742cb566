"""Reduce a nested activation to its linear pieces, in NumPy, one level at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sknest._model.folded import Hinges

MAX_PIECES = 2**20
_BLOCK_CELLS = 2**20
_MAX_KNOT = 1e100  # A knot further from zero than this is left out.

Maps = Sequence[tuple[np.ndarray, np.ndarray]]
"""The matrix and the bias of each affine map of a scalar network."""


class ActivationPieces(NamedTuple):
    """A piecewise linear function of one variable. Piece ``p`` ends at knot ``p``."""

    knots: np.ndarray  # (n_pieces - 1,)
    slopes: np.ndarray  # (n_pieces,)
    intercepts: np.ndarray  # (n_pieces,)


class _UnitLines(NamedTuple):
    """Some intervals of the input, on each of which every unit of a layer is a line."""

    low: np.ndarray  # (n_intervals,)
    high: np.ndarray  # (n_intervals,)
    slopes: np.ndarray  # (n_units, n_intervals)
    intercepts: np.ndarray  # (n_units, n_intervals)


@np.errstate(all="ignore")  # A flat unit divides by zero, and crosses no knot.
def tabulate(levels: Sequence[Maps]) -> ActivationPieces:
    """Return the pieces of the last level.

    Each level is a network that is activated by the level before it, and the first by ReLU.
    """
    activation = ActivationPieces(np.zeros(1), np.array([0.0, 1.0]), np.zeros(2))
    for maps in levels:
        knots = _find_knots(maps, activation)
        blocks = list(_unit_lines(maps, activation, knots))
        slopes = np.concatenate([lines.slopes[0] for lines in blocks])
        intercepts = np.concatenate([lines.intercepts[0] for lines in blocks])
        activation = ActivationPieces(knots, slopes, intercepts)
    return activation


def _find_knots(maps: Maps, activation: ActivationPieces) -> np.ndarray:
    """Return, in order, the inputs at which any hidden unit crosses a knot of its activation."""
    knots = np.zeros(0)
    for depth in range(1, len(maps)):
        crossings = [knots]
        for lines in _unit_lines(maps[:depth], activation, knots):
            x = (activation.knots[:, None, None] - lines.intercepts) / lines.slopes
            crossings.append(x[(lines.low < x) & (x < lines.high)])
            _check_count(sum(map(len, crossings)))
        knots = np.unique(np.concatenate(crossings))
    return knots


def _unit_lines(
    maps: Maps, activation: ActivationPieces, knots: np.ndarray
) -> Iterator[_UnitLines]:
    """Yield the lines of the last map's units between the knots, a block of intervals at a time."""
    lows = np.append(-_MAX_KNOT, knots)
    highs = np.append(knots, _MAX_KNOT)
    cells_per_interval = max(len(bias) for _, bias in maps) * len(activation.slopes)
    size = max(1, _BLOCK_CELLS // cells_per_interval)
    for start in range(0, len(lows), size):
        low = lows[start : start + size]
        high = highs[start : start + size]
        # A point inside each interval, and near zero, where the intercepts are not rounded away.
        x = (np.maximum(low, -2 * abs(high) - 1) + np.minimum(high, 2 * abs(low) + 1)) / 2
        slopes = np.ones((1, len(x)))
        intercepts = np.zeros((1, len(x)))
        for depth, (weight, bias) in enumerate(maps):
            if depth > 0:
                piece = np.searchsorted(activation.knots, slopes * x + intercepts)
                slopes = slopes * activation.slopes[piece]
                intercepts = intercepts * activation.slopes[piece] + activation.intercepts[piece]
            slopes = weight @ slopes
            intercepts = weight @ intercepts + bias[:, None]
        yield _UnitLines(low, high, slopes, intercepts)


def _check_count(count: int) -> None:
    if count > MAX_PIECES:
        raise ValueError(
            f"An activation may have {MAX_PIECES:,} linear pieces, and one of this model's has "
            "more. Fit it with a lower height, or fewer activation_layer_sizes."
        )


def as_hinges(functions: Sequence[ActivationPieces], width: int) -> Hinges:
    """Stack the functions into a step for ``width`` neurons. Shorter ones are padded with zeros."""
    shape = len(functions), max(len(function.slopes) for function in functions)
    knots = np.zeros(shape)
    gains = np.zeros(shape)
    knots[:, 0] = -np.inf
    for row, function in enumerate(functions):
        slope_changes = np.diff(function.slopes)
        # At a far knot, the slope changes by too little to measure. The intercept does not.
        is_far = abs(function.knots) > 1
        slope_changes[is_far] = -np.diff(function.intercepts)[is_far] / function.knots[is_far]
        n_pieces = len(function.slopes)
        knots[row, 1:n_pieces] = function.knots
        gains[row, 0] = function.slopes[0]
        gains[row, 1:n_pieces] = slope_changes
    # Beyond the last knot every maximum is z itself, which leaves the last piece's intercept.
    offset = np.array([function.intercepts[-1:] for function in functions])
    return Hinges(width, knots[:, :, None], gains[:, None], offset)
