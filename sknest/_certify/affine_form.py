"""Values over a box, each as a linear function of the box's coordinates and a bounded remainder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

TINY = 2.0**-1000  # Covers underflow, and keeps every interval from having no width.


class AffineForm(NamedTuple):
    """``centre + sum(slopes * t)``, give or take `remainder`, with each t from -1 to 1."""

    centre: np.ndarray  # (n_values, n_boxes)
    slopes: np.ndarray  # (n_axes, n_values, n_boxes)
    remainder: np.ndarray  # (n_values, n_boxes)

    @classmethod
    def concatenate(cls, forms: Sequence["AffineForm"], axis: int) -> "AffineForm":
        """Join forms along their values with ``axis=-2``, or along their boxes with ``axis=-1``."""
        return cls(
            np.concatenate([form.centre for form in forms], axis),
            np.concatenate([form.slopes for form in forms], axis),
            np.concatenate([form.remainder for form in forms], axis),
        )

    @property
    def radius(self) -> np.ndarray:
        """The farthest that each value can be from its centre."""
        return abs(self.slopes).sum(axis=0) + self.remainder

    @property
    def magnitude(self) -> np.ndarray:
        """The farthest that each value can be from zero."""
        return abs(self.centre) + self.radius

    def interval(self, rounding: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest of each value, widened by this relative error."""
        radius = self.radius * (1 + rounding) + rounding * abs(self.centre) + TINY
        return self.centre - radius, self.centre + radius

    def select(self, values: np.ndarray | slice) -> "AffineForm":
        return AffineForm(self.centre[values], self.slopes[:, values], self.remainder[values])

    def through(self, chord: "Chord") -> "AffineForm":
        """Apply a function of one variable, given its chord over this form's `interval`."""
        remainder = self.remainder * abs(chord.slope) + chord.error
        return AffineForm(chord.centre, self.slopes * chord.slope, remainder)


class Chord(NamedTuple):
    """A line that stays within `error` of a function of one variable over an interval."""

    centre: np.ndarray  # Its height in the middle of the interval.
    slope: np.ndarray
    error: np.ndarray

    @classmethod
    def between(
        cls,
        first: np.ndarray,
        last: np.ndarray,
        width: np.ndarray,
        below: np.ndarray,
        above: np.ndarray,
    ) -> "Chord":
        """Join a function's values at the ends, and shift the line to balance its two errors.

        `below` and `above` are how far the function may lie from the line through those values.
        """
        centre = (first + last + above - below) / 2
        return cls(centre, slope=(last - first) / width, error=(below + above) / 2)
