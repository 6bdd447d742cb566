"""Reduce a nested activation to its linear pieces, in NumPy, one level at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sknest._model.folded import Hinges

MAX_PIECES = 2**20
_BLOCK_CELLS = 2**20
_FAR = 1e100  # A unit that turns only beyond this never does.

Maps = Sequence[tuple[np.ndarray, np.ndarray]]
"""The matrix and the bias of each affine map of a scalar network."""


class ActivationPieces(NamedTuple):
    """A function of one variable. Piece ``p`` ends at knot ``p``."""

    knots: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray


@np.errstate(all="ignore")  # A flat unit crosses no knot.
def tabulate(levels: Sequence[Maps]) -> ActivationPieces:
    """Each level is a network that is activated by the level before it, and the first by ReLU."""
    inner = ActivationPieces(np.zeros(1), np.array([0.0, 1.0]), np.zeros(2))
    for maps in levels:
        knots = np.zeros(0)
        for depth in range(1, len(maps)):
            found = [knots]
            for low, high, slope, intercept in _lines(maps[:depth], inner, knots):
                x = (inner.knots[:, None, None] - intercept) / slope
                found.append(x[(low < x) & (x < high)])
                _check_count(sum(map(len, found)))
            knots = np.unique(np.concatenate(found))
        blocks = [lines[2:] for lines in _lines(maps, inner, knots)]
        inner = ActivationPieces(knots, *np.concatenate(blocks, axis=-1)[:, 0])
    return inner


def _lines(
    maps: Maps, inner: ActivationPieces, knots: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the ends of some pieces, and the line on each of every unit that the maps end in."""
    edges = np.concatenate([[-_FAR], knots, [_FAR]])
    size = max(1, _BLOCK_CELLS // (max(len(bias) for _, bias in maps) * (len(inner.knots) + 1)))
    for start in range(0, len(edges) - 1, size):
        low, high = edges[:-1][start : start + size], edges[1:][start : start + size]
        # A point inside each piece, and near zero, where the lines' intercepts still count.
        x = (np.maximum(low, -2 * abs(high) - 1) + np.minimum(high, 2 * abs(low) + 1)) / 2
        slope, intercept = np.ones((1, len(x))), np.zeros((1, len(x)))
        for depth, (weight, bias) in enumerate(maps):
            if depth:
                piece = np.searchsorted(inner.knots, slope * x + intercept)
                slope = slope * inner.slopes[piece]
                intercept = intercept * inner.slopes[piece] + inner.intercepts[piece]
            slope, intercept = weight @ slope, weight @ intercept + bias[:, None]
        yield low, high, slope, intercept


def _check_count(count: int) -> None:
    if count > MAX_PIECES:
        raise ValueError(
            f"An activation may have {MAX_PIECES:,} linear pieces, and one of this model's has "
            "more. Fit it with a lower height, or fewer activation_layer_sizes."
        )


def as_hinges(functions: Sequence[ActivationPieces], width: int) -> Hinges:
    """Stack the functions. Those with fewer knots get idle ones."""
    knots, gains = np.zeros((2, len(functions), max(len(f.slopes) for f in functions)))
    for row, f in enumerate(functions):
        knots[row, 1 : len(f.slopes)] = f.knots
        # At a far knot, the slope changes by too little to measure. The intercept does not.
        far, turns = abs(f.knots) > 1, np.diff(f.slopes)
        turns[far] = -np.diff(f.intercepts)[far] / f.knots[far]
        gains[row, : len(f.slopes)] = f.slopes[0], *turns
    knots[:, 0] = -np.inf
    # Beyond the last knot every maximum is z itself, which leaves the last piece's intercept.
    offset = np.array([f.intercepts[-1:] for f in functions])
    return Hinges(width, knots[:, :, None], gains[:, None], offset)
