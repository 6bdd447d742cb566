"""A network with its proved error, and the two ways to join such networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from sknest.exact._blocks import clamp
from sknest.exact._builder import Builder, apply, constant, relu, step, weighted_sum
from sknest.exact._network import Network
from sknest.exact._numbers import ONE, Rational, ceil_log2, power_of_two, rational, to_fraction


@dataclass(frozen=True)
class Approximation:
    """A network, and what has been proved about it and its target function.

    Attributes
    ----------
    network : Network
        The network.
    error_bound : Fraction
        A bound on ``abs(network(x) - target(x))`` at every real x in the box.
    bounds : tuple of (low, high)
        The box.
    max_abs : Fraction
        A bound on ``abs(network(x))`` in the box.
    lipschitz : Fraction or None
        A bound on the target's change over the largest change in a coordinate. None if the target
        may jump.

    Examples
    --------
    >>> from sknest import exact
    >>> square = exact.polynomial([0, 0, 1], tol=1e-3)
    >>> square.error_bound, square.network(0.75)
    (Fraction(1, 1024), Fraction(9, 16))
    """

    __module__ = "sknest.exact"

    network: Network
    error_bound: Fraction
    bounds: tuple[tuple[float, float], ...]
    max_abs: Fraction
    lipschitz: Fraction | None


def proved(
    network: Network, error: Rational, box: np.ndarray, max_abs: Rational, slope: Rational | None
) -> Approximation:
    bounds = tuple((low, high) for low, high in box.tolist())
    lipschitz = None if slope is None else to_fraction(slope)
    return Approximation(network, to_fraction(error), bounds, to_fraction(max_abs), lipschitz)


def compose(outer: Approximation, inner: Approximation) -> Approximation:
    """Corollaries 7, 10, 13 and 14: feed one approximation into another.

    Parameters
    ----------
    outer : Approximation
        Of a Lipschitz function g of one variable. Its interval should hold the values of h.
    inner : Approximation
        Of a function h of any number of variables.

    Returns
    -------
    Approximation
        Of ``g(h(x))``, where h is clipped to the interval of g. The error bound is that of
        `outer`, plus that of `inner` times ``outer.lipschitz``.

    Examples
    --------
    >>> from sknest import exact
    >>> square = exact.polynomial([0, 0, 1], tol=1e-6)
    >>> exact.compose(square, square).network(0.5)
    Fraction(1, 16)
    """
    if len(outer.bounds) != 1 or outer.lipschitz is None:
        raise ValueError(
            f"outer must be a Lipschitz function of one variable, but has {len(outer.bounds)} "
            f"variable(s) and lipschitz={outer.lipschitz}. Compose each piece, and join them after."
        )
    builder = Builder(len(inner.bounds))
    (value,) = builder.inline(apply(inner.network, *builder.inputs))
    (value,) = clamp(builder, value, *outer.bounds[0])
    return Approximation(
        builder.build(*builder.inline(apply(outer.network, value))),
        outer.error_bound + outer.lipschitz * inner.error_bound,
        inner.bounds,
        outer.max_abs,
        None if inner.lipschitz is None else outer.lipschitz * inner.lipschitz,
    )


def piecewise(pieces: Sequence[Approximation]) -> Approximation:
    """Join approximations on adjoining intervals, with a step unit at each joint.

    Parameters
    ----------
    pieces : sequence of Approximation
        Functions of one variable, from left to right. A joint belongs to the piece on its right.

    Returns
    -------
    Approximation
        Of the joined function, which may jump. The error bound is the largest of the pieces'.

    Examples
    --------
    >>> from sknest import exact
    >>> left = exact.polynomial([0, 0, 1], tol=1e-6, bounds=[(-1, 0)])
    >>> right = exact.linear([-1], 2, bounds=[(0, 1)])
    >>> network = exact.piecewise([left, right]).network
    >>> network(-0.5), network(0)
    (Fraction(1, 4), Fraction(2, 1))
    """
    boxes = [piece.bounds for piece in pieces]
    if {len(box) for box in boxes} != {1} or any(a[0][1] != b[0][0] for a, b in pairwise(boxes)):
        raise ValueError(
            f"pieces must be functions of one variable, each starting where the last ends, but "
            f"their bounds are {boxes}."
        )
    if len(pieces) == 1:
        return pieces[0]
    cuts = [boxes[0][0][0], *(box[0][1] for box in boxes)]
    builder = Builder(1)
    (x,) = builder.inputs
    outputs = builder.layer(*(relu(x - c) for c in cuts), *(step(x - c) for c in cuts[1:-1]))
    hinges, passed = outputs[: len(cuts)], outputs[len(cuts) :]
    clamped = [cut + a - b for cut, (a, b) in zip(cuts, pairwise(hinges), strict=False)]
    active = [a - b for a, b in pairwise([constant(1), *passed, constant(0)])]
    calls = [apply(piece.network, z) for piece, z in zip(pieces, clamped, strict=True)]
    outputs = builder.inline(*calls, *active)

    # The active piece gives its value plus C, and the others give 0.
    max_abs = max(piece.max_abs for piece in pieces)
    C = power_of_two(ceil_log2(rational(max_abs) or ONE))
    pairs = zip(outputs[: len(pieces)], outputs[len(pieces) :], strict=True)
    gated = builder.layer(*(relu(value + C * (2 * bit - 1)) for value, bit in pairs))
    network = builder.build(weighted_sum([1] * len(gated), gated) - C)
    error_bound = max(piece.error_bound for piece in pieces)
    return Approximation(network, error_bound, ((cuts[0], cuts[-1]),), max_abs, None)
