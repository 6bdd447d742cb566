"""Lemma 3: Chebyshev interpolation, with an error bound that accounts for every rounding."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import gmpy2
import numpy as np

from sknest.exact._domain import Target, sample
from sknest.exact._numbers import ONE, ZERO, Number, Rational, power_of_two, rational, to_float
from sknest.exact._smooth.digits import digits_for
from sknest.exact._smooth.series import Series

DerivativeBound = Callable[[int], Number]
Derivatives = Callable[[int], Rational | None]  # One that has been through `checked_derivatives`.

MAX_NODES_PER_AXIS = 2**10
_FIXED_POINT_BITS = 100


def fits_limits(counts: Sequence[int]) -> bool:
    """Whether a grid of nodes is at most 1,024 long, and like 256**2 or 64**3 in size."""
    most = 2**16 if len(counts) <= 2 else 2**18
    return max(counts) <= MAX_NODES_PER_AXIS and math.prod(counts) <= most


def check_counts(counts: Sequence[int], advice: str) -> None:
    if not fits_limits(counts):
        raise ValueError(
            f"This request needs a grid of {' x '.join(map(str, counts))} nodes, but the limit is "
            f"{MAX_NODES_PER_AXIS:,} along an axis, 256**2 in two dimensions and 64**3 in more. "
            f"{advice}"
        )


def sample_grid(f: Target, axes: Sequence[np.ndarray]) -> np.ndarray:
    """Return f on the tensor grid with these coordinates."""
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    return sample(f, points.reshape(-1, len(axes))).reshape(points.shape[:-1])


class Interpolant(NamedTuple):
    """Dense Chebyshev coefficients on a box, and their distance from the target."""

    box: np.ndarray
    coefficients: np.ndarray
    error: Rational


class Piece(NamedTuple):
    """A series, the digits at which a network will evaluate it, and that network's error."""

    series: Series
    n_digits: int
    error: Rational


def trim(
    box: np.ndarray, degrees: np.ndarray, coefficients: np.ndarray, room: Rational, error: Rational
) -> Piece:
    """Spend `room` on a smaller network: up to half on dropping terms, and the rest on digits."""
    order = np.argsort(np.abs(coefficients), kind="stable")
    running = np.cumsum(np.abs(coefficients[order])) * (1 + 2**-30)  # Covers its own rounding.
    n_dropped = int(np.searchsorted(running, to_float(room / 2), side="right"))
    dropped = rational(running[n_dropped - 1]) if n_dropped else ZERO
    kept = np.sort(order[n_dropped:])
    terms = zip(map(tuple, degrees[kept].tolist()), coefficients[kept].tolist(), strict=True)
    series = Series.of_chebyshev(box, {index: rational(c) for index, c in terms})
    n_digits = digits_for(sum(series.slopes), room - dropped)
    return Piece(series, n_digits, error + dropped + series.truncation_error(n_digits))


def to_piece(interpolant: Interpolant, tol: Rational, degree: int | None = None) -> Piece:
    """Fit what is left of `tol`, but at least a quarter of it, and cap the total degree."""
    box, coefficients, error = interpolant
    degrees = np.indices(coefficients.shape).reshape(len(box), -1).T
    allowed = degrees.sum(axis=1) <= (np.inf if degree is None else degree)
    error += sum(map(rational, np.abs(coefficients.ravel()[~allowed]).tolist()))
    room = max(tol - error, tol / 4)
    return trim(box, degrees[allowed], coefficients.ravel()[allowed], room, error)


def checked_derivatives(derivative_bound: DerivativeBound) -> Derivatives:
    """Wrap the user's function so that it gives a rational, or None where it gives no bound."""

    @cache
    def bound(k: int) -> Rational | None:
        try:
            with np.errstate(over="ignore"):
                value = derivative_bound(k)
        except OverflowError:  # As from math.factorial(k) * 2.0**k.
            return None
        if not value >= 0:
            raise ValueError(f"derivative_bound must not be negative, but gave {value} for k={k}.")
        return None if value == math.inf else rational(value)

    if bound(1) is None:
        raise ValueError("derivative_bound must be finite for k=1, but is not.")
    return bound


def _lebesgue(count: int) -> Rational:
    """A bound on the norm of interpolation at this many Chebyshev nodes."""
    return rational(1 + 0.6367 * math.log(count))  # The factor is 2 / pi, rounded up.


def _remainder(bound: Rational | None, width: Rational, count: int) -> Rational:
    """Lemma 3 on an interval of this width; `bound` is for the derivative of order `count`."""
    if bound is None:
        return math.inf if width else ZERO
    return 2 * bound * (width / 4) ** count / math.factorial(count)


def plan_counts(box: np.ndarray, derivatives: Derivatives, tol: Rational) -> list[int]:
    """Return the nodes along each axis that prove an interpolation error of ``tol / 2``."""
    counts, allowed = [], tol / (2 * len(box))
    for low, high in box.tolist():
        width = rational(high) - rational(low)
        candidates = range(1, MAX_NODES_PER_AXIS + 1)
        count = next((k for k in candidates if _remainder(derivatives(k), width, k) <= allowed), 0)
        if not count:
            raise ValueError(
                f"derivative_bound grows too fast to prove this tol on ({low}, {high}) with a "
                f"degree under {MAX_NODES_PER_AXIS:,}. Cut the interval into pieces, or raise tol."
            )
        counts.append(count)
        allowed /= _lebesgue(count)  # Interpolating along this axis magnifies the later errors.
    check_counts(counts, "Raise tol, or narrow the bounds.")
    return counts


def proved_interpolant(
    f: Target, box: np.ndarray, derivatives: Derivatives, counts: Sequence[int]
) -> Interpolant:
    """Interpolate on a grid of Chebyshev nodes.

    The bound takes the values of f to be right to ``2**-51`` times the largest of them.
    """
    axes, node_error, remainder, norm = [], ZERO, ZERO, ONE
    for ends, count in zip(box.tolist(), counts, strict=True):
        low, high = map(rational, ends)
        cosines = _cosines(count)[1 : 2 * count : 2] * power_of_two(-_FIXED_POINT_BITS)
        nodes = [low + (high - low) * (1 + cosine) / 2 for cosine in cosines]
        axes.append(np.array([to_float(node) for node in nodes]))
        node_error += max(abs(rational(x) - node) for x, node in zip(axes[-1], nodes, strict=True))
        node_error += (high - low) * power_of_two(-_FIXED_POINT_BITS)
        if derivatives(count) is None and low < high:
            raise ValueError(f"derivative_bound must be finite for k={count}. Lower the degree.")
        remainder += norm * _remainder(derivatives(count), high - low, count)
        norm *= _lebesgue(count)

    values = sample_grid(f, axes)
    coefficients = _transform(values)
    largest = rational(np.abs(values).max())
    in_values = norm * (derivatives(1) * node_error + largest * power_of_two(-51))
    in_coefficients = rational(np.abs(coefficients).sum()) * power_of_two(-52)
    return Interpolant(box, coefficients, remainder + in_values + in_coefficients)


def _cosines(count: int) -> np.ndarray:
    """Return ``cos(pi * j / (2 * count))`` over a whole period, as fixed-point integers."""
    with gmpy2.context(precision=_FIXED_POINT_BITS + 28):
        angle = gmpy2.const_pi() / (2 * count)
        scaled = [int(gmpy2.cos(angle * j) * 2**_FIXED_POINT_BITS) for j in range(4 * count)]
    return np.array(scaled, dtype=object)


def _transform(values: np.ndarray) -> np.ndarray:
    """The discrete cosine transform in long integers, so that only its last rounding matters."""
    shift = _FIXED_POINT_BITS - math.frexp(np.abs(values).max())[1]
    table = np.frompyfunc(int, 1, 1)(np.ldexp(values, shift))
    for count in values.shape:
        k = np.arange(count)
        matrix = _cosines(count)[np.outer(2 * k + 1, k) % (4 * count)]
        matrix[:, 1:] *= 2
        # Each product moves the transformed axis to the end, so they finish in order.
        table = np.tensordot(table, matrix, (0, 0)) // (count << _FIXED_POINT_BITS)
    return np.ldexp(table.astype(np.float64), -shift)


def check_resolved(interpolant: Interpolant, tol: Rational) -> None:
    if 4 * interpolant.error > 3 * tol:
        raise ValueError(
            f"tol={to_float(tol):g} cannot be proved from float64 values of f: their rounding "
            f"needs a tol of about {to_float(2 * interpolant.error):.2g}. Raise tol, or rescale f."
        )
