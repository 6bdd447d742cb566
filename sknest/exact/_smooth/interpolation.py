"""Lemma 3: Chebyshev interpolation, with an error bound that accounts for every rounding."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import gmpy2
import numpy as np

from sknest.exact._domain import FLOAT64, Rounding, Target
from sknest.exact._numbers import ONE, ZERO, Rational, power_of_two, rational, to_float
from sknest.exact._smooth import samples
from sknest.exact._smooth.derivatives import Derivatives
from sknest.exact._smooth.digits import digits_for
from sknest.exact._smooth.samples import Sampler
from sknest.exact._smooth.series import Series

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


class Interpolant(NamedTuple):
    """Dense Chebyshev coefficients on a box, and their distance from the target."""

    box: np.ndarray
    coefficients: np.ndarray
    error: Rational
    rounding: Rounding  # That of the values of f.

    def is_refuted_by(self, observed: float) -> bool:
        """Tell whether an observed error is over the bound by more than floats could explain."""
        return observed > to_float(self.error) + samples.resolution(self.box, self.coefficients)


class SeriesPiece(NamedTuple):
    """A series, the digits at which a network will evaluate it, and that network's error."""

    series: Series
    n_digits: int
    error: Rational


def trim(
    box: np.ndarray, degrees: np.ndarray, coefficients: np.ndarray, room: Rational, error: Rational
) -> SeriesPiece:
    """Make a smaller network, whose error may exceed the series' `error` by `room`.

    Up to half of `room` goes on dropping the smallest terms, and the remainder on reading fewer
    digits. `degrees` has shape (n_terms, n_features), and `coefficients` has shape (n_terms,).
    """
    order = np.argsort(np.abs(coefficients), kind="stable")
    running = np.cumsum(np.abs(coefficients[order])) * (1 + 2**-30)  # Covers its own rounding.
    n_dropped = int(np.searchsorted(running, to_float(room / 2), side="right"))
    dropped = rational(running[n_dropped - 1]) if n_dropped else ZERO
    remaining = np.sort(order[n_dropped:])
    terms = zip(degrees[remaining].tolist(), coefficients[remaining].tolist(), strict=True)
    series = Series.of_chebyshev(box, {tuple(row): rational(value) for row, value in terms})
    n_digits = digits_for(sum(series.slopes), room - dropped)
    return SeriesPiece(series, n_digits, error + dropped + series.truncation_error(n_digits))


def to_piece(interpolant: Interpolant, tol: Rational, degree: int | None = None) -> SeriesPiece:
    """Fit what is left of `tol`, but at least a quarter of it, and cap the total degree."""
    box, coefficients, error, _ = interpolant
    degrees = np.indices(coefficients.shape).reshape(len(box), -1).T
    allowed = degrees.sum(axis=1) <= (np.inf if degree is None else degree)
    error += sum(map(rational, np.abs(coefficients.ravel()[~allowed]).tolist()))
    room = max(tol - error, tol / 4)
    return trim(box, degrees[allowed], coefficients.ravel()[allowed], room, error)


def _lebesgue_constant(count: int) -> Rational:
    """A bound on the norm of interpolation at this many Chebyshev nodes."""
    return rational(1 + 0.6367 * math.log(count))  # The factor is 2 / pi, rounded up.


def plan_counts(box: np.ndarray, derivatives: Derivatives, tol: Rational) -> list[int]:
    """Return the nodes along each axis that prove an interpolation error of ``tol / 2``."""
    counts = []
    allowed = tol / (2 * len(box))
    for low, high in box.tolist():
        counts.append(_fewest_nodes(low, high, derivatives, allowed))
        # Interpolating along this axis magnifies the errors along later ones.
        allowed /= _lebesgue_constant(counts[-1])
    check_counts(counts, "Raise tol, or narrow the bounds.")
    return counts


def _fewest_nodes(low: float, high: float, derivatives: Derivatives, allowed: Rational) -> int:
    for count in range(1, MAX_NODES_PER_AXIS + 1):
        if derivatives.remainder(rational(high) - rational(low), count) <= allowed:
            return count
        if count in derivatives.float_zeros:
            raise ValueError(
                f"derivative_bound must not underflow, but gave the float 0.0 for k={count}, and "
                f"on ({low}, {high}) a derivative that is too small for a float still matters. "
                "Return a Fraction, or the integer 0 if the derivative vanishes, or rescale x."
            )
    raise ValueError(
        f"derivative_bound grows too fast to prove this tol on ({low}, {high}) with a "
        f"degree under {MAX_NODES_PER_AXIS:,}. Cut the interval into pieces, or raise tol."
    )


def proved_interpolant(
    f: Target, box: np.ndarray, derivatives: Derivatives, counts: Sequence[int]
) -> Interpolant:
    """Return `bounded_interpolant`, unless as many samples between its nodes refute the bound."""
    sampler = partial(samples.sample_grid, f)
    interpolant = bounded_interpolant(sampler, box, derivatives, counts)
    between = [
        samples.at_angles((np.arange(count) + 0.2) / count, *ends)
        for ends, count in zip(box.tolist(), counts, strict=True)
    ]
    observed = samples.largest_difference(sampler, box, interpolant.coefficients, between)
    if interpolant.is_refuted_by(observed):
        raise ValueError(
            f"The sampled values contradict derivative_bound: it promises an error of "
            f"{to_float(interpolant.error):.2g}, but {observed:.2g} occurs. State a larger bound, "
            "in Python's own integers or fractions if NumPy's could overflow."
        )
    return interpolant


def bounded_interpolant(
    sampler: Sampler, box: np.ndarray, derivatives: Derivatives, counts: Sequence[int]
) -> Interpolant:
    """Interpolate on a grid of Chebyshev nodes, taking the values as right to their `Rounding`."""
    axes = []
    node_error = ZERO  # How far a sampled point may be from its node, summed over the axes.
    remainder = ZERO  # The error of interpolation at the true nodes.
    norm = ONE  # How much interpolation magnifies an error in the values.
    for (low, high), count in zip(box.tolist(), counts, strict=True):
        if derivatives(count) is None and low < high:
            raise ValueError(f"derivative_bound must be finite for k={count}. Lower the degree.")
        nodes, displacement = _float_nodes(low, high, count)
        axes.append(nodes)
        node_error += displacement
        remainder += norm * derivatives.remainder(rational(high) - rational(low), count)
        norm *= _lebesgue_constant(count)

    values, rounding = sampler(axes)
    rounding = samples.rounding_at_nodes(values, rounding)
    slope = rational(derivatives(1))
    value_error = rational(rounding.error(values))
    if rounding.is_coarse:
        # Such an f has probably rounded its input too.
        value_error += slope * sum(map(rational, rounding.shift(box).tolist()))
        remainder += value_error  # So that the bound holds against the values that f returns.
    value_error += slope * node_error

    coefficients = _transform(values)
    coefficient_error = rational(np.abs(coefficients).sum()) * power_of_two(-52)
    coefficient_error += coefficients.size * rational(FLOAT64.absolute)
    error = remainder + norm * value_error + coefficient_error
    return Interpolant(box, coefficients, error, rounding)


def _float_nodes(low: float, high: float, count: int) -> tuple[np.ndarray, Rational]:
    """Return an interval's Chebyshev nodes as floats, and how far they are from the true ones."""
    width = rational(high) - rational(low)
    cosines = _cosines(count)[1 : 2 * count : 2] * power_of_two(-_FIXED_POINT_BITS)
    nodes = [rational(low) + width * (1 + cosine) / 2 for cosine in cosines]
    floats = samples.clip_to_half_open(np.array([to_float(node) for node in nodes]), low, high)
    displacement = max(abs(rational(x) - node) for x, node in zip(floats, nodes, strict=True))
    return floats, displacement + width * power_of_two(-_FIXED_POINT_BITS)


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
    """Refuse an interpolant whose error leaves less than a quarter of `tol` for the network."""
    if 4 * interpolant.error > 3 * tol:
        way_out = "compute f in float64" if interpolant.rounding.is_coarse else "rescale f"
        raise ValueError(
            f"tol={to_float(tol):g} cannot be proved from {interpolant.rounding.name} values of f: "
            f"their rounding needs a tol of about {to_float(5 * interpolant.error):.2g}. Raise "
            f"tol, or {way_out}."
        )
