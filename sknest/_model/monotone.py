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

Signed = tuple[dict[str, np.ndarray], np.ndarray]
"""The signs of a part's tensors by name, and the directions of its result.

A sign of 0 holds a weight at zero, and `FREE` leaves it alone. The size of any other multiplies the
weight as it starts.
"""


class Directions(NamedTuple):
    numbers: tuple[int, ...] = ()  # Of the encoded numbers. Empty if none is constrained.
    layers: tuple[tuple[int, ...], ...] = ()  # Of each hidden layer's units, and of the outputs.

    @classmethod
    def choose(
        cls, numbers: np.ndarray, hidden: Sequence[int], outputs: np.ndarray, all_bound: bool
    ) -> "Directions":
        """Leave half of the units free of the constrained columns, unless there are no others."""
        if not numbers.any():
            return cls()
        counts = [width if all_bound else max(width // 2, min(width, 2)) for width in hidden]
        units = [
            np.pad(in_turn(n), (0, width - n)) for n, width in zip(counts, hidden, strict=True)
        ]
        first, *layers = (tuple(map(int, each)) for each in (numbers, *units, outputs))
        return cls(first, tuple(layers))


def in_turn(n_units: int) -> np.ndarray:
    return np.resize([1, -1], n_units)


def between(sources: np.ndarray, targets: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the signs of a matrix that maps values of the first directions to the second."""
    return np.where(sources != 0, np.outer(targets, sources), FREE)


def keeping(directions: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the signs of factors that leave these directions as they are."""
    return np.where(np.not_equal(directions, 0), 1.0, FREE)


def bounds(signs: np.ndarray) -> np.ndarray:
    """Return the least and the most of each weight."""
    return np.stack([np.where(signs >= 0, 0, -np.inf), np.where(signs <= 0, 0, np.inf)])
