"""Members that rise or fall with some columns, for every input.

Each value in a member has a direction: 1 if it rises with the constrained columns, -1 if it falls,
and 0 if it does not depend on them. A weight between two values keeps the product of their
directions as its sign, and activations never fall. So a rising unit bends the output upwards, and a
falling one bends it downwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FREE = np.nan

SignsAndDirections = tuple[dict[str, np.ndarray], np.ndarray]
"""The signs of a part's tensors by name, and the directions of its result.

A sign of 0 holds a weight at zero, and `FREE` leaves it alone. The size of any other sign
multiplies the initial weight.
"""


class Directions(NamedTuple):
    """The directions of a member's inputs, hidden units and outputs."""

    numbers: tuple[int, ...] = ()  # Of the encoded numbers. Empty if none is constrained.
    layers: tuple[tuple[int, ...], ...] = ()  # Of each hidden layer's units, and of the outputs.

    @classmethod
    def choose(
        cls,
        numbers: np.ndarray,
        hidden_layer_sizes: Sequence[int],
        outputs: np.ndarray,
        all_constrained: bool,
    ) -> "Directions":
        """Leave half of the units free of the constrained columns, unless there are no others."""
        if not numbers.any():
            return cls()
        layers = []
        for width in hidden_layer_sizes:
            n_monotone = width if all_constrained else max(width // 2, min(width, 2))
            layers.append(np.pad(alternating_directions(n_monotone), (0, width - n_monotone)))
        layers.append(outputs)
        return cls(_as_integers(numbers), tuple(map(_as_integers, layers)))


def _as_integers(directions: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, directions))


def alternating_directions(n_units: int) -> np.ndarray:
    """Return 1, -1, 1 and so on."""
    return np.resize([1, -1], n_units)


def matrix_signs(inputs: np.ndarray, outputs: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the signs of a matrix, (n_outputs, n_inputs), between values of these directions."""
    return np.where(inputs != 0, np.outer(outputs, inputs), FREE)


def gain_signs(directions: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the signs of factors that leave these directions as they are."""
    return np.where(np.not_equal(directions, 0), 1.0, FREE)


def bounds(signs: np.ndarray) -> np.ndarray:
    """Return the lower and the upper bound of each weight, as (2, *signs.shape)."""
    lower = np.where(signs >= 0, 0, -np.inf)
    upper = np.where(signs <= 0, 0, np.inf)
    return np.stack([lower, upper])
