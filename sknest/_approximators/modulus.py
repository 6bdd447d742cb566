"""The modulus of continuity, and what sampled values have to say about it."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from sknest._approximators.grid import Grid
from sknest._approximators.neighbours import Pairs, sample_pairs
from sknest.exact._domain import FLOAT64, Rounding

# Every float64 step towards a certificate is rounded up by this factor, which is thousands of times
# the step's own error.
MARGIN = 1 + 2.0**-40


class Modulus:
    """An upper bound on ``abs(f(x) - f(y))``, given the Euclidean distance of x and y."""

    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self._function = function

    @classmethod
    def holder(cls, constant: float, exponent: float) -> "Modulus":
        return cls(lambda t: constant * (t if exponent == 1 else t**exponent))

    @classmethod
    def checked(cls, function: Callable[[np.ndarray], Any], diameter: float) -> "Modulus":
        """Wrap the user's function, after a look at its values over the box."""
        modulus = cls(function)
        values = modulus((diameter or 1.0) * 2.0 ** np.arange(-30, 1))
        if (values[1:] * MARGIN < values[:-1]).any() or not values[-1] > 0:
            raise ValueError(
                "modulus must be positive and must not decrease with distance, but at doubling "
                f"distances up to {diameter:g} it ends with {values[-4:].tolist()}."
            )
        return modulus

    def __call__(self, distances: Any) -> np.ndarray:
        t = np.asarray(distances, dtype=np.float64)
        flat = t.ravel() * MARGIN
        # Formulas such as 1 / log(1 / t) reach their limit at zero by way of a division by zero.
        with np.errstate(over="ignore", divide="ignore"):
            try:
                returned = np.asarray(self._function(flat))
                margin = MARGIN + Rounding.of(returned).relative
                values = np.asarray(returned, dtype=np.float64) * margin
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"modulus must accept an array of distances, but raised {error!r}. Write it "
                    "with NumPy functions, as in lambda t: np.minimum(np.sqrt(t), 1)."
                ) from error
        if values.shape != flat.shape or not values.min(initial=0) >= 0:
            raise ValueError(
                "modulus must map an array of distances to as many non-negative values, with no "
                f"NaN, but for shape {flat.shape} it returned shape {values.shape} with minimum "
                f"{values.min(initial=np.inf)}. An example is lambda t: 2 * np.sqrt(t)."
            )
        return values.reshape(t.shape)

    def least_noise(self, pairs: Iterable[Pairs]) -> float:
        """Return the smallest error in the values that reconciles these pairs with the modulus."""
        return max((float((gaps - self(t)).max(initial=0)) / 2 for t, gaps in pairs), default=0.0)


def steepest_slope(pairs: Iterable[Pairs], exponent: float) -> float:
    """Return the largest ``gap / distance**exponent``: a lower bound on the Hölder constant."""
    with np.errstate(over="ignore"):
        slopes = ((gaps[t > 0] / t[t > 0] ** exponent).max(initial=0) for t, gaps in pairs)
        return float(max(slopes, default=0))


def float_slack(values: np.ndarray) -> float:
    """The allowance for rounding in the target's values, and in a prediction."""
    return float(np.abs(values).max()) * 2.0**-48 + 8 * FLOAT64.absolute


def grid_pairs(grid: Grid, values: np.ndarray, anchor: float) -> Iterator[Pairs]:
    """Yield the pairs of cells that are most likely to contradict a modulus.

    They are all neighbours along an axis at strides 1, 4, 16, ...; all diagonal neighbours, in up
    to three dimensions; and all pairs among a thousand scattered cells, for the other directions.
    """
    axes = [axis for axis, count in enumerate(grid.shape) if count > 1]
    table = values.reshape([grid.shape[axis] for axis in axes])
    offsets = [
        tuple(4**k * (i == moving) for i in range(table.ndim))
        for moving, count in enumerate(table.shape)
        for k in range(((count - 1).bit_length() + 1) // 2)
    ]
    if table.ndim <= 3:
        around = itertools.product((-1, 0, 1), repeat=table.ndim)
        offsets += [o for o in around if np.count_nonzero(o) > 1 and o > (0,) * table.ndim]
    # Rounding the inputs of f costs it as much accuracy as moving them would.
    blur = 2 * math.hypot(*grid.rounding)
    for offset in offsets:
        here = tuple(
            slice(max(-k, 0), n - max(k, 0)) for k, n in zip(offset, table.shape, strict=True)
        )
        there = tuple(slice(s.start + k, s.stop + k) for s, k in zip(here, offset, strict=True))
        distance = math.hypot(*(grid.sides[axes] * offset)) + blur
        yield np.array([distance]), np.array([np.abs(table[here] - table[there]).max()])
    cells = np.random.default_rng(0).choice(len(values), min(len(values), 1000), replace=False)
    for distances, gaps in sample_pairs(grid.points(cells, anchor), values[cells]):
        yield distances + blur, gaps
