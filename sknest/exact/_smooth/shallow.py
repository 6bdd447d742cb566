"""Section 4: how large a network must be, and the shallow network to compare with."""

from itertools import pairwise
from typing import NamedTuple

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
from sknest.exact._ranges.sampled import PolylineFormula
from sknest.exact._smooth.approximation import Approximation, make_approximation
from sknest.exact._smooth.samples import rounding_at_nodes
from sknest.exact.paper import piecewise_linear


def shallow(
    f: Target, curvature: Number, *, tol: Number, bounds: Bounds | None = None
) -> Approximation:
    """Approximate a function of one variable with one hidden layer of ReLU units.

    The network interpolates linearly between equally spaced knots. It has about
    ``(high - low) * sqrt(curvature / (8 * tol))`` units.

    Parameters
    ----------
    f : callable
        Maps an array of shape (n, 1) to n values. The proof assumes that their error is at most
        ``2**-51`` times the largest of them. If they are float32 or float16, it allows for that
        rounding of both the values and the argument.
    curvature : number
        A bound on the absolute second derivative of f. Samples that contradict it raise a
        ``ValueError``, but samples cannot confirm it.
    tol : number
        The error to guarantee.
    bounds : sequence of one (low, high), default=None
        The interval, by default [0, 1].

    Returns
    -------
    Approximation
        The approximation of f. Its error bound is proved if `curvature` is true.

    See Also
    --------
    chebyshev : A deep network, which needs far fewer units for a small `tol`.
    size_lower_bound : How many units any network needs.

    Examples
    --------
    >>> from sknest import exact
    >>> exact.shallow(lambda X: X[:, 0] ** 2, curvature=2, tol=1e-4).network.n_relu_units
    52
    """
    curvature = check_positive("curvature", curvature)
    tol = check_positive("tol", tol)
    box = box_or_cube(bounds, 1)
    # A hundredth of tol is left for rounding, and more if the first values show that it is needed.
    line = _sample_polyline(f, box, curvature, tol * 99 / 100)
    if line.error > tol > 2 * line.rounding:
        line = _sample_polyline(f, box, curvature, tol - line.rounding * 3 / 2)
    if line.error > tol:
        raise ValueError(
            f"tol={to_float(tol):g} cannot be proved from the values of f, whose rounding leaves "
            f"an error of {to_float(line.error):.3g}. Raise tol, rescale f, or compute it in "
            "float64."
        )
    _check_between_knots(f, line)
    # Between two knots the derivative equals the chord's slope somewhere, and stays near it.
    points = zip(map(rational, line.knots), map(rational, line.values), strict=True)
    slopes = (
        (abs(y1 - y0) + 2 * line.rounding) / (x1 - x0) + curvature * (x1 - x0)
        for (x0, y0), (x1, y1) in pairwise(points)
    )
    return make_approximation(
        piecewise_linear(line.knots, line.values),
        error_bound=line.error,
        bounds=box,
        max_abs=rational(max(map(abs, line.values))),
        lipschitz=round_up(max(slopes, default=ZERO)),
        formula=PolylineFormula(line.knots, line.values, line.error),
    )


class _SampledPolyline(NamedTuple):
    knots: list[float]
    values: list[float]
    rounding: Rational  # How far a value may be from the true one.
    error: Rational  # How far the chords may be from f, with that rounding.


def _sample_polyline(
    f: Target, box: np.ndarray, curvature: Rational, chord_tol: Rational
) -> _SampledPolyline:
    """Sample f at enough knots for the chords to be within `chord_tol` of it, but for rounding."""
    width = rational(box[0, 1]) - rational(box[0, 0])
    n_pieces = ceil_root(curvature * width**2 / (8 * chord_tol), 2)
    check_size(n_weights=2 * n_pieces, advice="Raise tol, or use chebyshev.")
    knots = np.unique(np.linspace(box[0, 0], box[0, 1], n_pieces + 1).clip(*box[0]))
    values, precision = sample_with_rounding(f, knots[:, None])
    # At round knots, values that fit in float32 may be exact, and so show nothing about f.
    has_long_knots = (np.ldexp(np.frexp(knots)[0], 24) % 1).any()
    if has_long_knots:
        precision = rounding_at_nodes(values, precision)
    rounding = rational(precision.error(values))
    if precision.is_coarse:
        # f may have rounded its argument too, which costs its slope times that.
        shift = rational(precision.shift(box)[0])
        if 4 * shift > width:
            raise ValueError(
                f"f returns {precision.name}, which cannot tell the points of {box[0].tolist()} "
                "apart. Compute it in float64."
            )
        rise = abs(rational(values[-1]) - rational(values[0])) + 2 * rounding
        rounding += shift * (rise + curvature * width * (width + shift)) / (width - 2 * shift)
    # The factor covers the rounding in the differences.
    gap = rational(np.diff(knots).max(initial=0)) * (1 + power_of_two(-50))
    error = curvature * gap**2 / 8 + rounding
    return _SampledPolyline(knots.tolist(), values.tolist(), rounding, error)


def _check_between_knots(f: Target, line: _SampledPolyline) -> None:
    """Compare f with its chords, off their centres, where a symmetric f could meet them."""
    knots = np.array(line.knots)
    values = np.array(line.values)
    error = to_float(line.error + line.rounding)
    if len(knots) == 1:
        return
    points = knots[:-1] + np.diff(knots) * (2**0.5 - 1)
    chords = values[:-1] + np.diff(values) * ((points - knots[:-1]) / np.diff(knots))
    observed = np.abs(sample(f, points[:, None]) - chords).max()
    if observed > error + np.abs(values).max() * 2.0**-48:  # The chords are rounded too.
        raise ValueError(
            f"The sampled values contradict curvature: it promises an error of {error:.2g}, but "
            f"{observed:.2g} occurs. State a larger curvature."
        )


def size_lower_bound(
    convexity: Number, *, tol: Number, depth: int | None = None, length: Number = 1
) -> int:
    """Return a lower bound on the units needed to approximate a strongly convex function.

    This is Theorem 11 of [1]_, with a correction. It counts ReLU and step units.

    Parameters
    ----------
    convexity : number
        A positive lower bound on the second derivative of the function along a line.
    tol : number
        The largest error that the network may have.
    depth : int, default=None
        The largest number of hidden layers that the network may have. None allows any number.
    length : number, default=1
        The length of that line within the domain.

    Returns
    -------
    int
        The bound. No network of height 1 with fewer units is within `tol` of the function.

    See Also
    --------
    shallow : A network with one hidden layer.
    chebyshev : A deep network.

    Notes
    -----
    Along a line, N units in L layers make at most ``(N / L + 1)**L <= 2**N`` affine pieces. A piece
    that is within `tol` of the function is at most ``4 * sqrt(tol / convexity)`` long. The paper
    omits the ``+ 1``, so its bound is slightly too high.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> [exact.size_lower_bound(2, tol=1e-12, depth=depth) for depth in (1, 2, None)]
    [353553, 1188, 19]
    """
    convexity = check_positive("convexity", convexity)
    length = check_positive("length", length)
    n_pieces_squared = convexity * length**2 / (16 * check_positive("tol", tol))
    at_any_depth = max((ceil_log2(n_pieces_squared) + 1) // 2, 0)
    if depth is None:
        return at_any_depth
    L = check_count("depth", depth)
    if at_any_depth <= L:
        return at_any_depth
    return ceil_root(n_pieces_squared * L ** (2 * L), 2 * L) - L
