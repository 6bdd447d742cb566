"""The points that `fit` and `predict` were given, and where they lie relative to the box."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from sknest.exact._domain import Rounding
from sknest.exact._smooth.samples import rounding_at_nodes

_NEAR = 0.1  # How far outside the box a point is still clipped, as a share of the side.


class TrainingPoints(NamedTuple):
    X: np.ndarray  # In the box.
    Y: np.ndarray  # With a column for each output.
    shift: np.ndarray  # How far along each axis a row of X can be from where Y was measured.
    roundings: list[Rounding]  # Of each column of Y.


def within_box(
    box: np.ndarray, X: np.ndarray, Y: np.ndarray, of_X: list[Rounding], of_Y: list[Rounding]
) -> TrainingPoints:
    """Leave out the samples beyond the box, where nothing has been stated about the target."""
    shift = _shift(box, of_X)
    nearest = np.clip(X, *box.T)
    with np.errstate(over="ignore"):
        inside = (np.abs(X - nearest) <= shift).all(axis=1)
    if inside.all():
        return TrainingPoints(nearest, Y, shift, of_Y)
    if not inside.any():
        raise ValueError(
            f"fit needs a sample within bounds, {box.tolist()}, but all {len(X):,} lie outside. "
            "Widen bounds, or pass bounds=None for the range of the data."
        )
    warnings.warn(
        f"{np.count_nonzero(~inside):,} of the {len(X):,} samples lie outside bounds, such as "
        f"{X[~inside][0].tolist()}, and are left out. Widen bounds to use them.",
        stacklevel=3,
    )
    return TrainingPoints(nearest[inside], Y[inside], shift, of_Y)


def rounding_of_values(y: np.ndarray, of_type: Rounding) -> Rounding:
    """See through float32 values that were cast to float64. Whole numbers are taken as exact."""
    return rounding_at_nodes(y, of_type) if (y % 1).any() else of_type


def check_not_transposed(box: np.ndarray, ranges: np.ndarray) -> None:
    """For two features, ``[X.min(axis=0), X.max(axis=0)]`` has the shape of two pairs."""
    if np.array_equal(box.T, ranges) and not np.array_equal(box, ranges):
        raise ValueError(
            f"bounds must hold one (low, high) pair for each feature, but {box.tolist()} holds the "
            f"minima of X and then its maxima. Transpose it to {ranges.tolist()}."
        )


def check_near_box(box: np.ndarray, points: np.ndarray, X: Any, names: list[str] | None) -> None:
    """Refuse points that the nearest point of the box cannot stand in for. X is their source."""
    columns = zip(points.T, box.tolist(), strict=True)
    if all(low <= x.min() and x.max() <= high for x, (low, high) in columns):
        return  # The usual case, found without a copy of the points.
    with np.errstate(over="ignore"):
        distances = np.abs(points - np.clip(points, *box.T))
    # Rounding must not decide, and it is all the room that a side of no width has.
    rounding = 2 * _shift(box, Rounding.of_columns(X, len(box)))
    is_far = distances > _NEAR * np.ptp(box, axis=1) + rounding
    if is_far.any():
        row, axis = np.argwhere(is_far)[0].tolist()
        feature = axis if names is None else repr(names[axis])
        raise ValueError(
            f"X must lie within bounds, or at most a tenth of a side outside, but feature "
            f"{feature} is {points[row, axis]} in row {row} (counting from 0), and its bounds are "
            f"{tuple(box[axis].tolist())}. Fit again with wider bounds, or for the value at the "
            "nearest point of the box pass np.clip(X, *model.bounds_.T)."
        )


def _shift(box: np.ndarray, of_X: list[Rounding]) -> np.ndarray:
    """Return how far along each axis the type of its column can move a point of the box."""
    return np.array([rounding.shift(box)[axis] for axis, rounding in enumerate(of_X)])
