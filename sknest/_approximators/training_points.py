"""The points that `fit` and `predict` were given, and where they lie relative to the box."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from sknest.exact._domain import Rounding
from sknest.exact._smooth.samples import rounding_at_nodes

_MAX_CLIPPED_SHARE = 0.1  # How far outside the box a point is still clipped, in sides.


class TrainingPoints(NamedTuple):
    """The samples that an approximator is built from, and how they may have been rounded."""

    X: np.ndarray  # In the box.
    Y: np.ndarray  # With a column for each output.
    input_shift: np.ndarray  # How far along each axis a row of X can be from where Y was measured.
    roundings: list[Rounding]  # Of each column of Y.

    def rounding_errors(self) -> list[float]:
        """Return the most by which rounding has changed a value of each output."""
        return [rounding.error(y) for rounding, y in zip(self.roundings, self.Y.T, strict=True)]


def output_roundings(Y: np.ndarray, original: Any) -> list[Rounding]:
    """Return the rounding of each column of Y, which is `original` as float64.

    Float32 values that had already been cast are recognised. Whole numbers are taken as exact.
    """
    roundings = []
    for y, of_type in zip(Y.T, Rounding.of_columns(original, Y.shape[1]), strict=True):
        has_fractions = (y % 1).any()
        roundings.append(rounding_at_nodes(y, of_type) if has_fractions else of_type)
    return roundings


def input_shift(box: np.ndarray, original: Any) -> np.ndarray:
    """Return how far the type of each column of a table can move a point of the box."""
    roundings = Rounding.of_columns(original, len(box))
    return np.array([rounding.shift(box)[axis] for axis, rounding in enumerate(roundings)])


def within_box(samples: TrainingPoints, box: np.ndarray) -> TrainingPoints:
    """Leave out the samples beyond the box, where nothing has been stated about the target."""
    X = samples.X
    clipped = np.clip(X, *box.T)
    with np.errstate(over="ignore"):
        is_inside = (np.abs(X - clipped) <= samples.input_shift).all(axis=1)
    if is_inside.all():
        return samples._replace(X=clipped)
    if not is_inside.any():
        raise ValueError(
            f"fit needs a sample within bounds, {box.tolist()}, but all {len(X):,} lie outside. "
            "Widen bounds, or pass bounds=None for the range of the data."
        )
    warnings.warn(
        f"{np.count_nonzero(~is_inside):,} of the {len(X):,} samples lie outside bounds, such as "
        f"{X[~is_inside][0].tolist()}, and are left out. Widen bounds to use them.",
        stacklevel=3,
    )
    return samples._replace(X=clipped[is_inside], Y=samples.Y[is_inside])


def check_not_transposed(box: np.ndarray, ranges: np.ndarray) -> None:
    """Refuse ``[X.min(axis=0), X.max(axis=0)]``. For two features, it has the shape of a box."""
    if np.array_equal(box.T, ranges) and not np.array_equal(box, ranges):
        raise ValueError(
            f"bounds must hold one (low, high) pair for each feature, but {box.tolist()} holds the "
            f"minima of X and then its maxima. Transpose it to {ranges.tolist()}."
        )


def check_near_box(
    box: np.ndarray, points: np.ndarray, original: Any, names: list[str] | None
) -> None:
    """Refuse points that are too far outside the box to clip. They are `original` as float64."""
    columns = zip(points.T, box.tolist(), strict=True)
    if all(low <= x.min() and x.max() <= high for x, (low, high) in columns):
        return  # The usual case, found without a copy of the points.
    with np.errstate(over="ignore"):
        distances = np.abs(points - np.clip(points, *box.T))
    # Rounding must not decide, and it is all the room that a side of no width has.
    rounding = 2 * input_shift(box, original)
    is_far = distances > _MAX_CLIPPED_SHARE * np.ptp(box, axis=1) + rounding
    if is_far.any():
        row, axis = np.argwhere(is_far)[0].tolist()
        feature = axis if names is None else repr(names[axis])
        raise ValueError(
            f"X must lie within bounds, or at most a tenth of a side outside, but feature "
            f"{feature} is {points[row, axis]} in row {row} (counting from 0), and its bounds are "
            f"{tuple(box[axis].tolist())}. Fit again with wider bounds, or for the value at the "
            "nearest point of the box pass np.clip(X, *model.bounds_.T)."
        )
