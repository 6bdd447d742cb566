"""The box that a target function lives on, and checked samples of the function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sknest.exact._builder import Builder, Expression, apply, constant
from sknest.exact._network import Network
from sknest.exact._numbers import rational

Bounds = Sequence[tuple[float, float]]
Target = Callable[[np.ndarray], Any]

# Leaves room for the sums and differences of values, which must not overflow.
MAX_VALUE = 1e290


def check_box(bounds: Any, n_features: int | None = None) -> np.ndarray:
    """Return `bounds` as a new array of shape (n_features, 2)."""
    rule = "bounds must hold one (low, high) pair for each feature, such as [(0, 1)]"
    try:
        box = np.array(bounds, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{rule}, but got {bounds!r}.") from None
    if box.ndim != 2 or box.shape[1] != 2 or len(box) == 0:
        raise ValueError(f"{rule}, but got {bounds!r}.")
    if n_features not in (None, len(box)):
        raise ValueError(
            f"bounds must hold one (low, high) pair for each of the {n_features} features, "
            f"but has {len(box)}."
        )
    for feature, (low, high) in enumerate(box.tolist()):
        if not 0 <= high - low < np.inf:
            raise ValueError(
                f"bounds must have low <= high and a finite width, but feature {feature} spans "
                f"({low}, {high}). Correct or rescale it."
            )
    return box


def box_or_cube(bounds: Bounds | None, n_features: int | None) -> np.ndarray:
    """Return the checked box, or by default the unit cube. None allows any number of features."""
    return check_box([(0, 1)] * (n_features or 1) if bounds is None else bounds, n_features)


def unit_coordinates(builder: Builder, box: np.ndarray) -> list[Expression]:
    """Map the inputs from the box to the unit cube, exactly. An axis of no width maps to 0."""
    return [
        (x - low) / (rational(high) - rational(low)) if low < high else constant(0)
        for x, (low, high) in zip(builder.inputs, box.tolist(), strict=True)
    ]


def onto_box(network: Network, box: np.ndarray) -> Network:
    """Turn a network on the unit cube into one on the box, by changing its first affine map."""
    builder = Builder(len(box))
    return builder.build(*builder.inline(apply(network, *unit_coordinates(builder, box))))


def sample(f: Target, points: np.ndarray) -> np.ndarray:
    """Return ``f(points)`` as one finite float64 for each row."""
    try:
        values = np.asarray(f(points.copy()))
    except (TypeError, ValueError) as error:  # As from math.sin, or from an `if` on the input.
        error.add_note(
            f"f is called on many points at once, here an array of shape {points.shape}. Write it "
            "with NumPy functions, as in lambda X: np.sin(X[:, 0])."
        )
        raise
    if values.shape not in ((len(points),), (len(points), 1)):
        raise ValueError(
            f"f must map an array of shape (n, d) to n values, but for shape {points.shape} it "
            f"returned shape {values.shape}. Work on columns, as in lambda X: np.sin(X[:, 0])."
        )
    if values.dtype.kind not in "biufO":
        raise ValueError(f"f must return real numbers, but returned dtype {values.dtype}.")
    values = values.astype(np.float64).ravel()
    if len(bad := np.flatnonzero(~(np.abs(values) <= MAX_VALUE))):
        raise ValueError(
            f"f must return finite values up to {MAX_VALUE:g} in size, with no NaN, but gave "
            f"{values[bad[0]]} at {points[bad[0]].tolist()}. Mend f, or narrow the bounds."
        )
    return values
