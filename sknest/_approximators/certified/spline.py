"""The activation of a layer: a uniform cubic B-spline, which is a small network of cubed ReLUs.

Its spans cover ``-REACH`` to ``REACH``, and it goes on as a straight line at both ends. It takes
only sums and products, so the exported code needs no maths library, and its rounding has a proof.
"""

from typing import Any, NamedTuple

import numpy as np

REACH = 2.0

# Row k holds the k-th power's factor in each of the four B-splines that act on a span.
_B_SPLINES = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class SplinePosition(NamedTuple):
    span: Any
    within: Any  # From 0 to 1 across the span.
    beyond: Any  # The distance beyond the nearer end, in spans. It is 0 between the ends.


def count_spans(coefficients: np.ndarray) -> int:
    return len(coefficients) - 3


def coefficient_positions(n_spans: int) -> np.ndarray:
    """Return where each B-spline peaks."""
    return (np.arange(n_spans + 3) - 1) * (2 * REACH / n_spans) - REACH


def locate(z: Any, n_spans: int) -> SplinePosition:
    position = z * (n_spans / (2 * REACH)) + n_spans / 2
    clipped = position.clip(0, n_spans)
    # NaN turns into an arbitrary integer, which the clip brings back into the table.
    span = clipped.astype(np.int64).clip(*np.array([0, n_spans - 1]))
    return SplinePosition(span, clipped - span.astype(np.float64), position - clipped)


def evaluate(xp: Any, coefficients: Any, at: SplinePosition) -> tuple[Any, Any]:
    """Return the values, and the slopes for each span. `xp` is NumPy or a stand-in for it.

    rounding.py counts these operations, and the C code repeats them. Change all three together.
    """
    steps = coefficients[1:] - coefficients[:-1]
    bends = steps[1:] - steps[:-1]
    base = xp.take(coefficients[1:], at.span, 0)
    constant = xp.take(bends * (1 / 6), at.span, 0)
    linear = xp.take((steps[:-1] + steps[1:]) * 0.5, at.span, 0)
    quadratic = xp.take(bends * 0.5, at.span, 0)
    cubic = xp.take((bends[1:] - bends[:-1]) * (1 / 6), at.span, 0)

    u = at.within
    inner = quadratic + u * cubic
    rise = constant + u * (linear + u * inner)
    slope = linear + u * (2 * inner + u * cubic)
    return base + (rise + at.beyond * slope), slope


def design_matrix(at: SplinePosition, factors: np.ndarray, n_spans: int) -> np.ndarray:
    """Differentiate ``(factors * values).sum(axis=0)`` by the coefficients.

    The arrays have the shape (n_neurons, n_points), and the result (n_spans + 3, n_points).
    """
    u, beyond = at.within, at.beyond
    powers = [factors, factors * (u + beyond), factors * u * (u + 2 * beyond)]
    powers.append(factors * u * u * (u + 3 * beyond))
    shares = _B_SPLINES.T @ np.reshape(powers, (4, -1))
    n_points = u.shape[1]
    first_entries = (at.span * n_points + np.arange(n_points)).ravel()
    entries = first_entries + n_points * np.arange(4)[:, None]
    sums = np.bincount(entries.ravel(), shares.ravel(), (n_spans + 3) * n_points)
    return sums.reshape(-1, n_points)
