"""Values over a box, each as a polynomial in the box's coordinates and a bounded remainder."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

TINY = 2.0**-1000  # Covers underflow, and keeps every interval from having no width.


class AffineForm(NamedTuple):
    """``centre + sum(slopes * t)``, give or take `remainder`, with each t from -1 to 1.

    The t are the terms of a `Basis`. The first are the box's coordinates.
    """

    centre: np.ndarray  # (n_values, n_boxes)
    slopes: np.ndarray  # (n_terms, n_values, n_boxes)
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

    def select(self, values: np.ndarray | slice | int) -> "AffineForm":
        return AffineForm(self.centre[values], self.slopes[:, values], self.remainder[values])

    def of_boxes(self, boxes: slice) -> "AffineForm":
        return AffineForm(*(array[..., boxes] for array in self))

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


class Basis:
    """The terms of the forms over a box, each of which runs from -1 to 1.

    They are the coordinates t. With ``degree=2``, each ``2 t^2 - 1`` follows, and then the products
    of two different coordinates. A smooth function's remainder then falls as the cube of the width.
    """

    def __init__(self, n_axes: int, degree: int = 1) -> None:
        self.n_axes = n_axes
        self.degree = degree
        self.pairs = np.triu_indices(n_axes if degree == 2 else 0, 1)
        self.n_terms = degree * n_axes + len(self.pairs[0])

    def product_of_deviations(self, a: AffineForm, b: AffineForm) -> AffineForm:
        """Enclose ``(a - a.centre) * (b - b.centre)``, without allowing for rounding."""
        linear_a, size_a, rest_a = self._split(a)
        linear_b, size_b, rest_b = (linear_a, size_a, rest_a) if b is a else self._split(b)
        half_squares = linear_a * linear_b / 2  # Each t^2 is a half, plus half its term.
        remainder = size_a * rest_b + rest_a * (size_b + rest_b)
        slopes = np.zeros_like(a.slopes)
        if self.degree == 2:
            first, second = self.pairs
            slopes[self.n_axes : 2 * self.n_axes] = half_squares
            slopes[2 * self.n_axes :] = linear_a[first] * linear_b[second]
            slopes[2 * self.n_axes :] += linear_a[second] * linear_b[first]
        else:
            remainder += size_a * size_b - abs(half_squares).sum(axis=0)
        return AffineForm(half_squares.sum(axis=0), slopes, remainder)

    def sizes_by_axis(self, slopes: np.ndarray) -> np.ndarray:
        """Add up the sizes of the terms in which each coordinate takes part."""
        sizes = abs(slopes[: self.n_axes])
        if self.degree == 2:
            sizes += 2 * abs(slopes[self.n_axes : 2 * self.n_axes])
            for pair, size in zip(
                np.transpose(self.pairs), abs(slopes[2 * self.n_axes :]), strict=True
            ):
                sizes[pair] += size
        return sizes

    def _split(self, form: AffineForm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the linear part, its largest size, and that of all the rest."""
        linear = form.slopes[: self.n_axes]
        rest = abs(form.slopes[self.n_axes :]).sum(axis=0) + form.remainder
        return linear, abs(linear).sum(axis=0), rest


class Parabola(NamedTuple):
    """``height + rise * u + bend * u^2`` stays within `error` of a function of one variable.

    There ``u = (x - middle) / radius``, which runs from -1 to 1 over the interval.
    """

    middle: np.ndarray
    radius: np.ndarray
    height: np.ndarray
    rise: np.ndarray
    bend: np.ndarray
    error: np.ndarray

    @classmethod
    def through(
        cls,
        function: Callable[[np.ndarray], np.ndarray],
        low: np.ndarray,
        high: np.ndarray,
        third_derivative: np.ndarray | float,
        value_error: np.ndarray,
    ) -> "Parabola":
        """Interpolate at the three Chebyshev points, given a bound on the third derivative.

        `value_error` bounds how far a computed value is from the smooth function, also when its
        point is rounded. Interpolation magnifies that by at most 5/3.
        """
        middle = low / 2 + high / 2
        radius = np.maximum(high - middle, middle - low) * (1 + 2.0**-50) + TINY
        step = radius * (3**0.5 / 2)
        left = function(np.maximum(middle - step, low))
        height = function(middle.clip(low, high))
        right = function(np.minimum(middle + step, high))
        rise = (right - left) / 3**0.5
        bend = ((right - height) + (left - height)) * (2 / 3)
        error = third_derivative * radius * radius * radius / 24 + 8 * value_error
        return cls(middle, radius, height, rise, bend, error)

    def apply(
        self, x: AffineForm, basis: Basis, rounding: float
    ) -> tuple[AffineForm, np.ndarray, np.ndarray]:
        """Return the function of x, the slope at which x's remainder enters it, and the further
        error that this step adds."""
        u = AffineForm(
            (x.centre - self.middle) / self.radius,
            x.slopes / self.radius,
            x.remainder / self.radius,
        )
        square = basis.product_of_deviations(u, u)
        rise = self.rise + 2 * self.bend * u.centre
        reach = 1 + u.magnitude
        size = abs(self.height) + abs(self.rise) * reach + abs(self.bend) * reach**2
        error = self.error * (1 + rounding) + abs(self.bend) * square.remainder
        error += rounding * size + TINY
        form = AffineForm(
            self.height + self.rise * u.centre + self.bend * (u.centre**2 + square.centre),
            rise * u.slopes + self.bend * square.slopes,
            abs(rise) * u.remainder + error,
        )
        return form, rise / self.radius, error
