"""What the user states about the slopes of f: one Lipschitz constant, or one for each input.

The two classes have the same methods. They tell the search how much f can change, where to cut a
tile and how finely to sample it, and they check the samples against the statement.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from sknest._certify.contradictions import (
    RoundingAllowance,
    all_pairs,
    black_box_shifts,
    check_lipschitz,
    contradiction_message,
    neighbour_pairs,
)
from sknest._certify.modulus import MARGIN, HolderModulus
from sknest._utils import rules
from sknest._utils.labels import are_positions
from sknest.exact._domain import Rounding

_MAX_CELLS = 2**30  # Along one axis of a tile. It stands for a grid that no budget can pay for.
_ADVICE = "Give a list of constants in the order of the features"


class EuclideanConstant:
    """States that ``abs(f(x) - f(y)) <= constant * norm(x - y)``."""

    def __init__(self, constant: float) -> None:
        self._constant = constant
        self._modulus = HolderModulus(constant)

    def largest_change(self, distances: np.ndarray) -> np.ndarray:
        """Return how much f can change over each row of distances along the axes."""
        return self._constant * np.hypot.reduce(distances, axis=1)  # Squares could underflow.

    def largest_change_along_an_axis(self, widths: np.ndarray) -> np.ndarray:
        """Return how much f can change along any one side of each tile."""
        return self._constant * widths.max(axis=1)

    def side_lengths(self, widths: np.ndarray) -> np.ndarray:
        """Return lengths by which to compare a tile's sides. The longest needs the most samples."""
        return widths

    def sample_counts(
        self, half_widths: np.ndarray, slopes: np.ndarray, slack: np.ndarray
    ) -> np.ndarray:
        """Return the samples along each axis between which the error grows by at most `slack`.

        `slopes` are those of `Tiles`. A lone sample is at the centre, where they count too. More
        samples include the ends.
        """
        plane_change = abs(slopes).sum(axis=1).max(axis=1)
        one_suffices = self.largest_change(half_widths) + plane_change <= slack
        density = self._constant * np.sqrt((half_widths > 0).sum(axis=1)) / slack.clip(min=0)
        n_cells = _whole_cells(half_widths * density[:, None])
        return np.where(one_suffices[:, None] | (half_widths == 0), 1, n_cells + 1)

    def allowance(self, box: np.ndarray, largest: float, rounding: Rounding) -> RoundingAllowance:
        """Return how far rounding can have moved a sample, if values are up to `largest`."""
        return RoundingAllowance.of_black_box(box, largest, rounding)

    def sample_error(self, allowance: RoundingAllowance) -> float:
        """Return the most by which the value of a sample is off."""
        return allowance.total(self._constant)

    def check_neighbours(
        self,
        axes: list[np.ndarray],
        points: np.ndarray,
        values: np.ndarray,
        allowance: RoundingAllowance,
    ) -> None:
        """Raise ValueError if neighbours in some grids contradict the constant."""
        check_lipschitz(self._modulus, neighbour_pairs(axes, points, values), allowance)

    def check_all_pairs(
        self, points: np.ndarray, values: np.ndarray, allowance: RoundingAllowance
    ) -> None:
        """Raise ValueError if any two of these samples contradict the constant."""
        check_lipschitz(self._modulus, [all_pairs(points, values)], allowance)

    def contradiction_message(self, evidence: str) -> str:
        return contradiction_message(self._modulus, evidence)


class PerInputConstants:
    """States that ``abs(f(x) - f(y)) <= sum(constants * abs(x - y))``.

    `names` are those of the inputs, if they have any. `EuclideanConstant` describes the methods.
    """

    def __init__(self, constants: np.ndarray, names: Sequence[str] | None) -> None:
        self._constants = constants
        self._names = names

    def largest_change(self, distances: np.ndarray) -> np.ndarray:
        return (self._constants * distances).sum(axis=1)

    def largest_change_along_an_axis(self, widths: np.ndarray) -> np.ndarray:
        return self.side_lengths(widths).max(axis=1)

    def side_lengths(self, widths: np.ndarray) -> np.ndarray:
        return self._constants * widths

    def sample_counts(
        self, half_widths: np.ndarray, slopes: np.ndarray, slack: np.ndarray
    ) -> np.ndarray:
        # A grid is smallest if each axis takes an equal share of the slack. The axes along which
        # f changes least may need less than that, so they go first and leave the rest to others.
        f_changes = self._constants * half_widths
        plane_changes = abs(slopes).max(axis=2)
        n_tiles, n_axes = half_widths.shape
        rows = np.arange(n_tiles)
        counts = np.empty((n_tiles, n_axes))
        slack_left = slack
        for n_done, axes in enumerate(f_changes.argsort(axis=1).T):
            share = slack_left.clip(min=0) / (n_axes - n_done)
            f_change = f_changes[rows, axes]
            growth_with_one = f_change + plane_changes[rows, axes]
            one_suffices = growth_with_one < share
            n_cells = _whole_cells(f_change / share)
            counts[rows, axes] = np.where(one_suffices, 1, n_cells + 1)
            slack_left = slack_left - np.where(one_suffices, growth_with_one, f_change / n_cells)
        return np.where(half_widths == 0, 1, counts)

    def allowance(self, box: np.ndarray, largest: float, rounding: Rounding) -> RoundingAllowance:
        # One distance for all inputs would mix their units. So the rounding of each input counts
        # as the error that it can cause in the value.
        value_error = RoundingAllowance.of_black_box(box, largest, rounding).value
        error_from_inputs = float((self._constants * black_box_shifts(box, rounding)).sum())
        return RoundingAllowance(value=value_error + error_from_inputs, point=0.0)

    def sample_error(self, allowance: RoundingAllowance) -> float:
        return allowance.value

    def check_neighbours(
        self,
        axes: list[np.ndarray],
        points: np.ndarray,
        values: np.ndarray,
        allowance: RoundingAllowance,
    ) -> None:
        sampled_axes = [axis for axis, coordinates in enumerate(axes) if coordinates.shape[1] > 1]
        for axis, pairs in zip(sampled_axes, neighbour_pairs(axes, points, values), strict=True):
            check_lipschitz(self._modulus_along(axis), [pairs], allowance)

    def check_all_pairs(
        self, points: np.ndarray, values: np.ndarray, allowance: RoundingAllowance
    ) -> None:
        allowed = pdist(points, "cityblock", w=self._constants) * MARGIN
        changes = pdist(values, "chebyshev")
        excess = changes - allowed
        if excess.max(initial=0) <= 2 * allowance.value:
            return
        worst = excess.argmax()
        first, second = (points[rows[worst]] for rows in np.triu_indices(len(points), 1))
        evidence = (
            f"from {first.tolist()} to {second.tolist()} they change by {changes[worst]:.6g}, "
            f"where at most {allowed[worst]:.6g} is allowed"
        )
        differing_axes = np.flatnonzero(first != second)
        if len(differing_axes) == 1:
            modulus = self._modulus_along(int(differing_axes[0]))
            raise ValueError(contradiction_message(modulus, evidence))
        raise ValueError(self.contradiction_message(evidence))

    def contradiction_message(self, evidence: str) -> str:
        listed = ", ".join(f"{constant:g}" for constant in self._constants)
        modulus = HolderModulus(1.0)  # For distances that the constants have weighted.
        modulus.description = f"lipschitz=[{listed:.200}]"
        return contradiction_message(modulus, evidence)

    def _modulus_along(self, axis: int) -> HolderModulus:
        """Return the statement for two points that differ in this input alone."""
        modulus = HolderModulus(float(self._constants[axis]))
        modulus.description += f" for {_describe_input(axis, self._names)}"
        return modulus


Lipschitz = EuclideanConstant | PerInputConstants


def read_lipschitz(value: Any, names: Sequence[str] | None, n_features: int) -> Lipschitz:
    """Check the argument `lipschitz`. The features' `names` are None for an array."""
    if isinstance(value, Real):
        rules.check_arguments(lipschitz=(value, rules.NON_NEGATIVE))
        return EuclideanConstant(float(value))

    if hasattr(value, "keys"):
        constants = _in_order_of_features(value, names)
    elif np.asarray(value, dtype=object).ndim == 1:
        constants = list(value)
    else:
        raise rules.ParameterError(
            f"lipschitz must be a number of at least 0, or one such number for each feature; got "
            f"{value!r:.200}. {_ADVICE}, or a dict by their names."
        )
    if len(constants) != n_features:
        raise rules.ParameterError(
            f"lipschitz must hold one constant for each of the {n_features} features, but has "
            f"{len(constants)}: {constants!r:.200}. Give 0 for a feature that f ignores, or a "
            "single number, not in a list, for all features together."
        )
    for axis, constant in enumerate(constants):
        if not rules.NON_NEGATIVE.accepts(constant):
            raise rules.ParameterError(
                f"lipschitz must hold finite numbers of at least 0; got {constant!r:.200} for "
                f"{_describe_input(axis, names)}. Give a bound on the absolute value of f's "
                "partial derivative by that input."
            )
    return PerInputConstants(np.array(constants, dtype=np.float64), names)


def _in_order_of_features(labelled: Any, names: Sequence[str] | None) -> list[Any]:
    """Return the values of a mapping or a series, by the rule of `pairs_in_order` for bounds."""
    labels = [str(label) for label, _ in labelled.items()]
    constants = [constant for _, constant in labelled.items()]
    if names is not None and sorted(labels) == sorted(names):
        by_label = dict(zip(labels, constants, strict=True))
        return [by_label[name] for name in names]
    if are_positions(labels):
        return constants
    if names is None:
        raise rules.ParameterError(
            f"The labels of lipschitz must be the feature names, but the features have none; got "
            f"{labels!r:.200}. {_ADVICE}, or fit on a data frame."
        )
    raise rules.ParameterError(
        f"The labels of lipschitz must be the feature names, {list(names)!r:.200}; got "
        f"{labels!r:.200}. {_ADVICE}, or correct the labels. Give 0 for a feature that f ignores."
    )


def _describe_input(axis: int, names: Sequence[str] | None) -> str:
    return f"input {axis}" if names is None else f"input {names[axis]!r}"


def _whole_cells(n_cells: np.ndarray) -> np.ndarray:
    """Round numbers of cells up. NaN comes from having no slack, which no grid can meet."""
    return np.nan_to_num(np.ceil(n_cells), nan=np.inf).clip(1, _MAX_CELLS)
