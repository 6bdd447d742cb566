"""The samples that `fit` was given, with what their types leave in doubt."""

import warnings
from typing import NamedTuple

import numpy as np

from sknest.exact._domain import Rounding


class Samples(NamedTuple):
    X: np.ndarray  # In the box.
    Y: np.ndarray  # With a column for each output.
    shift: np.ndarray  # How far along each axis a row of X can be from where Y was measured.
    roundings: list[Rounding]  # Of each column of Y.


def within_box(
    box: np.ndarray, X: np.ndarray, Y: np.ndarray, of_X: list[Rounding], of_Y: list[Rounding]
) -> Samples:
    """Leave out the samples beyond the box, where nothing has been stated about the target."""
    shift = np.array([rounding.shift(box)[axis] for axis, rounding in enumerate(of_X)])
    nearest = np.clip(X, *box.T)
    with np.errstate(over="ignore"):
        inside = (np.abs(X - nearest) <= shift).all(axis=1)
    if inside.all():
        return Samples(nearest, Y, shift, of_Y)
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
    return Samples(nearest[inside], Y[inside], shift, of_Y)
