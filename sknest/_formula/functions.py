"""The maths library's functions: their values, slopes and third derivatives over intervals.

The library is taken to be within `LIBRARY_ACCURACY` of the true value, to keep within the true
function's limits, and not to cross an exact value such as ``exp(0) = 1``.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sknest._formula import ranges
from sknest._formula.ranges import Range
from sknest._utils.affine_form import TINY

LIBRARY_ACCURACY = 2.0**-46  # Relative. That is 64 units in the last place or more.
_MARGIN = 2.0**-30  # On a derivative, for the rounding in its own formula.

Curve = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Elementary:
    """Over an interval, each of the three curves is extreme at an end or nearest to zero.

    Outside its domain, the function must be NaN or infinite at one of those points.
    """

    evaluate: Curve
    slope: Curve
    third_bound: Curve  # At least the size of the third derivative.
    exact_at: tuple[float, ...] = (0.0,)
    limits: tuple[float, float] = (-np.inf, np.inf)

    def values(self, x: Range) -> Range:
        points = _candidates(x)
        values = self.evaluate(points)
        margin = np.where(
            np.isin(points, self.exact_at), 0, 2 * LIBRARY_ACCURACY * abs(values) + TINY
        )
        low = (values - margin).min(axis=0).clip(*self.limits)
        high = (values + margin).max(axis=0).clip(*self.limits)
        return Range(low, high).only_where(np.isfinite(values).all(axis=0))

    def slopes(self, x: Range) -> Range:
        slopes = self.slope(_candidates(x))
        margin = _MARGIN * abs(slopes) + TINY
        return Range((slopes - margin).min(axis=0), (slopes + margin).max(axis=0))

    def largest_third_derivative(self, x: Range) -> np.ndarray:
        return abs(self.third_bound(_candidates(x))).max(axis=0) * (1 + _MARGIN) + TINY


class Root(Elementary):
    """It is correctly rounded."""

    def values(self, x: Range) -> Range:
        return ranges.root(x)


@dataclass(frozen=True)
class Wave(Elementary):
    """The sine or the cosine."""

    peak: float = 0.0  # Where it is 1, in turns.

    def values(self, x: Range) -> Range:
        return _with_peaks(super().values(x), x, self.peak)

    def slopes(self, x: Range) -> Range:
        return _with_peaks(super().slopes(x), x, self.peak - 0.25)


def _candidates(x: Range) -> np.ndarray:
    return np.stack([x.low, x.high, x.nearest_to_zero])


def _with_peaks(at_ends: Range, x: Range, peak: float) -> Range:
    slack = 2.0**-48 * (1 + x.magnitude)
    first = x.low / (2 * np.pi) - peak - slack
    last = x.high / (2 * np.pi) - peak + slack
    has_peak = np.ceil(first) <= last
    has_trough = np.ceil(first - 0.5) <= last - 0.5
    return Range(np.where(has_trough, -1.0, at_ends.low), np.where(has_peak, 1.0, at_ends.high))


def power(exponent: float) -> Elementary:
    def derivative(factor: float, order: int) -> Curve:
        return lambda x: factor * x ** (exponent - order) if factor else np.zeros_like(x)

    is_odd = exponent % 2 == 1
    return Elementary(
        evaluate=lambda x: x**exponent,
        slope=derivative(exponent, 1),
        third_bound=derivative(exponent * (exponent - 1) * (exponent - 2), 3),
        exact_at=(-1.0, 0.0, 1.0),
        limits=(-np.inf if is_odd else 0.0, np.inf),
    )


def _one_less_square(x: np.ndarray) -> np.ndarray:
    return (1 - x) * (1 + x)


def _falling_cube(x: np.ndarray) -> np.ndarray:
    return 2 * np.hypot(1, x) ** -3


def _third_of_arcsin(x: np.ndarray) -> np.ndarray:
    return (1 + 2 * x**2) / _one_less_square(x) ** 2.5


FUNCTIONS: dict[str, Elementary] = {
    "reciprocal": Elementary(np.reciprocal, lambda x: -(x**-2), lambda x: 6 * x**-4, (-1.0, 1.0)),
    "sqrt": Root(np.sqrt, lambda x: 0.5 / np.sqrt(x), lambda x: 3 / 8 * x**-2.5),
    "cbrt": Elementary(np.cbrt, lambda x: np.cbrt(x) ** -2 / 3, lambda x: np.cbrt(x) ** -8),
    "exp": Elementary(np.exp, np.exp, np.exp, limits=(0.0, np.inf)),
    "expm1": Elementary(np.expm1, np.exp, np.exp, limits=(-1.0, np.inf)),
    "log": Elementary(np.log, lambda x: 1 / x, lambda x: 2 * x**-3, exact_at=(1.0,)),
    "log1p": Elementary(np.log1p, lambda x: 1 / (1 + x), lambda x: 2 * (1 + x) ** -3),
    "sin": Wave(np.sin, np.cos, np.ones_like, limits=(-1.0, 1.0), peak=0.25),
    "cos": Wave(np.cos, lambda x: -np.sin(x), np.ones_like, limits=(-1.0, 1.0)),
    "arcsin": Elementary(np.arcsin, lambda x: _one_less_square(x) ** -0.5, _third_of_arcsin),
    "arccos": Elementary(
        np.arccos, lambda x: -(_one_less_square(x) ** -0.5), _third_of_arcsin, exact_at=(1.0,)
    ),
    "arctan": Elementary(np.arctan, lambda x: np.hypot(1, x) ** -2, _falling_cube),
    "sinh": Elementary(np.sinh, np.cosh, np.cosh),
    "cosh": Elementary(np.cosh, np.sinh, np.sinh, limits=(1.0, np.inf)),
    "tanh": Elementary(
        np.tanh, lambda x: np.cosh(x) ** -2, lambda x: 4 * np.cosh(x) ** -2, limits=(-1.0, 1.0)
    ),
    "arcsinh": Elementary(np.arcsinh, lambda x: 1 / np.hypot(1, x), _falling_cube),
    "arccosh": Elementary(
        np.arccosh,
        lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)),
        lambda x: 3 * (x - 1) ** -2.5 * (x + 1) ** -0.5,
        exact_at=(1.0,),
    ),
    "arctanh": Elementary(
        np.arctanh, lambda x: 1 / _one_less_square(x), lambda x: 8 / _one_less_square(x) ** 3
    ),
}  # fmt: skip


def elementary(name: str, constant: float) -> Elementary:
    """Return the function of a recorded operation."""
    return power(constant) if name == "power" else FUNCTIONS[name]
