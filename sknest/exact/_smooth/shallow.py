"""Section 4: how large a network must be, and the shallow network to compare with."""

from itertools import pairwise

import numpy as np

from sknest.exact._checks import check_count, check_positive, check_size
from sknest.exact._domain import Bounds, Target, box_or_cube, sample, sample_with_rounding
from sknest.exact._numbers import (
    ZERO,
    Number,
    Rational,
    ceil_log2,
    ceil_root,
    power_of_two,
    rational,
    round_up,
    to_float,
)
from sknest.exact._smooth.approximation import Approximation, proved
from sknest.exact._smooth.leaves import NearChords
from sknest.exact._smooth.samples import rounding_at_nodes
from sknest.exact.paper import piecewise_linear


def shallow(
    f: Target, curvature: Number, *, tol: Number, bounds: Bounds | None = None
) -> Approximation:
    """Interpolate linearly between equally spaced knots, with one hidden layer of ReLU units.

    It takes about ``(high - low) * sqrt(curvature / (8 * tol))`` units.

    Parameters
    ----------
    f : callable
        Maps an array of shape (n, 1) to n values, which the bound takes to be right to ``2**-51``
        times the largest of them. For float32 or float16 values it allows for their rounding,
        and for that of the argument.
    curvature : number
        A bound on the absolute second derivative of f. Samples cannot confirm it, but any that
        contradict it raise a ValueError.
    tol : number
        The error to guarantee.
    bounds : sequence of one (low, high), default=None
        The interval, by default [0, 1].

    Returns
    -------
    Approximation
        Of f.

    Examples
    --------
    >>> from sknest import exact
    >>> exact.shallow(lambda X: X[:, 0] ** 2, curvature=2, tol=1e-4).network.n_relu_units
    52
    """
    curvature, tol = check_positive("curvature", curvature), check_positive("tol", tol)
    box = box_or_cube(bounds, 1)
    # A hundredth of tol is left for rounding, and more if the first values show that it is needed.
    knots, values, rounding, error = _sample_knots(f, box, curvature, tol * 99 / 100)
    if error > tol > 2 * rounding:
        knots, values, rounding, error = _sample_knots(f, box, curvature, tol - rounding * 3 / 2)
    if error > tol:
        raise ValueError(
            f"tol={to_float(tol):g} cannot be proved from the values of f, whose rounding leaves "
            f"an error of {to_float(error):.3g}. Raise tol, rescale f, or compute it in float64."
        )
    _check_between_knots(f, np.array(knots), np.array(values), to_float(error + rounding))
    # Between two knots the derivative equals the chord's slope somewhere, and stays near it.
    points = zip(map(rational, knots), map(rational, values), strict=True)
    slopes = (
        (abs(y1 - y0) + 2 * rounding) / (x1 - x0) + curvature * (x1 - x0)
        for (x0, y0), (x1, y1) in pairwise(points)
    )
    network, lipschitz = piecewise_linear(knots, values), round_up(max(slopes, default=ZERO))
    largest = rational(max(map(abs, values)))
    return proved(network, error, box, largest, lipschitz, NearChords(knots, values, error))


def _sample_knots(
    f: Target, box: np.ndarray, curvature: Rational, room: Rational
) -> tuple[list[float], list[float], Rational, Rational]:
    """Return knots for an error of `room`, the values, their rounding, and the whole error."""
    width = rational(box[0, 1]) - rational(box[0, 0])
    n_pieces = ceil_root(curvature * width**2 / (8 * room), 2)
    check_size(n_weights=2 * n_pieces, advice="Raise tol, or use chebyshev.")
    knots = np.unique(np.linspace(box[0, 0], box[0, 1], n_pieces + 1).clip(*box[0]))
    values, kind = sample_with_rounding(f, knots[:, None])
    if (np.ldexp(np.frexp(knots)[0], 24) % 1).any():  # At round knots, short values may be exact.
        kind = rounding_at_nodes(values, kind)
    rounding = rational(kind.error(values))
    if kind.is_coarse:  # f may have rounded its argument too, which costs its slope times that.
        shift = rational(kind.shift(box)[0])
        if 4 * shift > width:
            raise ValueError(
                f"f returns {kind.name}, which cannot tell the points of {box[0].tolist()} apart. "
                "Compute it in float64."
            )
        rise = abs(rational(values[-1]) - rational(values[0])) + 2 * rounding
        rounding += shift * (rise + curvature * width * (width + shift)) / (width - 2 * shift)
    # The factor covers the rounding in the differences.
    gap = rational(np.diff(knots).max(initial=0)) * (1 + power_of_two(-50))
    return knots.tolist(), values.tolist(), rounding, curvature * gap**2 / 8 + rounding


def _check_between_knots(f: Target, knots: np.ndarray, values: np.ndarray, error: float) -> None:
    """Compare f with its chords, off their centres, where a symmetric f could meet them."""
    if len(knots) == 1:
        return
    points = knots[:-1] + np.diff(knots) * (2**0.5 - 1)
    chords = values[:-1] + np.diff(values) * ((points - knots[:-1]) / np.diff(knots))
    miss = np.abs(sample(f, points[:, None]) - chords).max()
    if miss > error + np.abs(values).max() * 2.0**-48:  # The chords are rounded too.
        raise ValueError(
            f"The sampled values contradict curvature: it promises an error of {error:.2g}, but "
            f"{miss:.2g} occurs. State a larger curvature."
        )


def size_lower_bound(
    convexity: Number, *, tol: Number, depth: int | None = None, length: Number = 1
) -> int:
    """Theorem 11, corrected: the fewest ReLU and step units that can fit a strongly convex target.

    Along a line, N units in L layers make at most ``(N / L + 1)**L <= 2**N`` affine pieces, and a
    piece that is within `tol` of the target is at most ``4 * sqrt(tol / convexity)`` long. The
    paper omits the 1, which makes its bound slightly too strong to be true.

    Parameters
    ----------
    convexity : number
        The constant mu of strong convexity: a lower bound on the second derivative along a line.
    tol : number
        The network's greatest error.
    depth : int, default=None
        The most hidden layers that the network may have. None allows any number.
    length : number, default=1
        The length of that line within the domain.

    Returns
    -------
    int
        No network of height 1 with fewer units is within `tol` of the target.

    Examples
    --------
    >>> from sknest import exact
    >>> [exact.size_lower_bound(2, tol=1e-12, depth=depth) for depth in (1, 2, None)]
    [353553, 1188, 19]
    """
    curve = check_positive("convexity", convexity) * check_positive("length", length) ** 2
    squared_pieces = curve / (16 * check_positive("tol", tol))
    at_any_depth = max((ceil_log2(squared_pieces) + 1) // 2, 0)
    if depth is None or (L := check_count("depth", depth)) >= at_any_depth:
        return at_any_depth
    return ceil_root(squared_pieces * L ** (2 * L), 2 * L) - L
