"""The check of a Lipschitz constant, or any modulus of continuity, against sampled values.

Samples can refute a constant, but never confirm it. `ConstructiveApproximator`, `certify` and
`approximation_curves` each choose which pairs of samples to compare, and `find_contradiction`
judges them all by one rule.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial.distance import pdist

from sknest._certify.modulus import Modulus
from sknest.exact._domain import FLOAT64, Rounding, grid_rounding

# No float64 value is taken to be more accurate than this share of the largest, plus this amount.
RELATIVE_FLOOR = 2.0**-48
ABSOLUTE_FLOOR = 8 * FLOAT64.absolute
# The share of its largest value, and of each input, that `certify` lets a function lose.
BLACK_BOX_ACCURACY = 2.0**-40


class RoundingAllowance(NamedTuple):
    """How far rounding can have moved one sample."""

    value: float  # The error in its value.
    point: float  # The distance from its point to where the value really belongs.

    @classmethod
    def of(cls, box: np.ndarray, largest: float, rounding: Rounding, shift: np.ndarray) -> Self:
        """Allow for values of up to `largest` in size, and points in `box`.

        `rounding` is that of the values, and `shift` is how far the points were rounded along each
        axis.
        """
        relative = max(rounding.relative, RELATIVE_FLOOR)
        value = relative * largest + max(rounding.absolute, ABSOLUTE_FLOOR)
        return cls(value, math.hypot(*np.maximum(shift, grid_rounding(box))))

    @classmethod
    def of_black_box(cls, box: np.ndarray, largest: float, rounding: Rounding) -> Self:
        """Allow for a function that may lose `BLACK_BOX_ACCURACY`, or what its type loses."""
        relative = max(rounding.relative, BLACK_BOX_ACCURACY)
        shift = black_box_shifts(box, rounding)
        return cls.of(box, largest, rounding._replace(relative=relative), shift)

    def total(self, lipschitz: float) -> float:
        """Return the most by which a sample is off, for a function with this constant."""
        return self.value + lipschitz * self.point


def black_box_shifts(box: np.ndarray, rounding: Rounding) -> np.ndarray:
    """Return how far rounding can have moved a point of `box` along each axis."""
    relative = max(rounding.relative, BLACK_BOX_ACCURACY)
    return np.maximum(relative * np.abs(box).max(axis=1) + rounding.absolute, grid_rounding(box))


class SamplePairs(NamedTuple):
    """A batch of pairs of samples. `distances` broadcasts to the shape of `changes`."""

    distances: np.ndarray
    changes: np.ndarray  # The absolute differences of the values.
    point_of: Callable[[int], np.ndarray]  # One point of a pair, by its flat index in `changes`.


class Contradiction(NamedTuple):
    least_noise: float  # The smallest error in the values that would reconcile the samples.
    evidence: str


def find_contradiction(
    modulus: Modulus, batches: Iterable[SamplePairs], allowance: RoundingAllowance, noise: float = 0
) -> Contradiction | None:
    """Return the pair that exceeds the modulus most, unless rounding and `noise` explain it."""
    contradiction = None
    least_noise = noise + allowance.value
    for pairs in batches:
        excess = pairs.changes - modulus(pairs.distances + 2 * allowance.point)
        if excess.size == 0:
            continue
        worst = int(excess.argmax())
        if excess.flat[worst] / 2 > least_noise:
            least_noise = float(excess.flat[worst]) / 2
            distance = np.broadcast_to(pairs.distances, excess.shape).flat[worst]
            evidence = (
                f"from {pairs.point_of(worst).tolist()} they change by "
                f"{pairs.changes.flat[worst]:.6g} over a distance of {distance:.6g}, which would "
                f"take errors of {least_noise:.3g}"
            )
            contradiction = Contradiction(least_noise, evidence)
    return contradiction


def contradiction_message(modulus: Modulus, evidence: str, name: str = "f") -> str:
    return (
        f"The sampled values of {name} contradict {modulus.description}: {evidence}. State a "
        "larger constant. Noise and jumps fit none, and a function that computes in float32 must "
        "return float32."
    )


def check_lipschitz(
    modulus: Modulus, batches: Iterable[SamplePairs], allowance: RoundingAllowance
) -> None:
    """Raise ValueError if some pair of samples contradicts the modulus."""
    contradiction = find_contradiction(modulus, batches, allowance)
    if contradiction is not None:
        raise ValueError(contradiction_message(modulus, contradiction.evidence))


def all_pairs(points: np.ndarray, values: np.ndarray) -> SamplePairs:
    """Pair each of a few thousand samples with every other. `values` has a column per output."""
    unit = np.abs(points).max() or 1  # In this unit, squared distances cannot overflow.

    def point_of(index: int) -> np.ndarray:
        first_rows, _ = np.triu_indices(len(points), 1)
        return points[first_rows[index]]

    return SamplePairs(unit * pdist(points / unit), pdist(values, "chebyshev"), point_of)


def neighbour_pairs(
    axes: list[np.ndarray], points: np.ndarray, values: np.ndarray
) -> Iterator[SamplePairs]:
    """Pair the neighbours along each axis, in some tensor grids that have the same shape.

    Each of `axes` has shape (n_grids, count). `points` has shape (n_grids, n_samples, n_axes), and
    `values` has shape (n_grids, n_samples, n_outputs).
    """
    counts = [coordinates.shape[1] for coordinates in axes]
    for axis, coordinates in enumerate(axes):
        if counts[axis] > 1:
            shape = len(values), math.prod(counts[:axis]), counts[axis], -1, values.shape[2]
            changes = np.diff(values.reshape(shape), axis=2)
            np.abs(changes, out=changes)
            distances = np.diff(coordinates)[:, None, :, None, None]
            yield SamplePairs(distances, changes, partial(_lower_point, points, changes.shape))


def _lower_point(points: np.ndarray, shape: tuple[int, ...], index: int) -> np.ndarray:
    """Return the lower of two neighbours, given their flat index in changes of this shape."""
    grid, before, along, after, _ = np.unravel_index(index, shape)
    _, _, n_gaps, n_after, _ = shape
    return points[grid, (before * (n_gaps + 1) + along) * n_after + after]
