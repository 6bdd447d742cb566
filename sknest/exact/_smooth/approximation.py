"""A network with its proved error, and the sums and products of such networks."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from sknest.exact._builder import Builder, Expression, apply, constant, weighted_sum
from sknest.exact._checks import check_positive, check_size
from sknest.exact._network import Network
from sknest.exact._numbers import (
    ONE,
    ZERO,
    Number,
    Rational,
    ceil_log2,
    power_of_two,
    rational,
    round_up,
    to_float,
    to_fraction,
)
from sknest.exact._smooth.branches import product_of, sum_of
from sknest.exact._smooth.digits import digits_for
from sknest.exact._smooth.formula import Formula
from sknest.exact._smooth.intervals import Interval, cell_of, exactly
from sknest.exact._smooth.leaves import NearNetwork
from sknest.exact._smooth.multiplier import WEIGHTS_PER_DIGIT, multiply_all, product_size

# Formulas are walked and pickled by recursion, so a long chain must not make a tree as deep.
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Approximation:
    """A network, and what has been proved about it and its target function.

    Approximations add, subtract and multiply with each other and with numbers, and divide by
    numbers. The operators call `add` and `multiply`.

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
    >>> (1 - 2 * square).error_bound
    Fraction(1, 512)
    """

    __module__ = "sknest.exact"

    network: Network
    error_bound: Fraction
    bounds: tuple[tuple[float, float], ...]
    max_abs: Fraction
    lipschitz: Fraction | None

    def __add__(self, other: Approximation | Number) -> Approximation:
        return self._plus(1, other, 1)

    def __sub__(self, other: Approximation | Number) -> Approximation:
        return self._plus(1, other, -1)

    def __rsub__(self, other: Number) -> Approximation:
        return self._plus(-1, other, 1)

    def __mul__(self, other: Approximation | Number) -> Approximation:
        if isinstance(other, Approximation):
            return multiply([self, other])
        return add([self], [other]) if isinstance(other, numbers.Real) else NotImplemented

    def __truediv__(self, divisor: Number) -> Approximation:
        if not isinstance(divisor, numbers.Real):
            return NotImplemented
        if not divisor:
            raise ZeroDivisionError(f"An Approximation cannot be divided by {divisor!r}.")
        return add([self], [ONE / rational(divisor)])

    def __neg__(self) -> Approximation:
        return add([self], [-1])

    __radd__ = __add__
    __rmul__ = __mul__

    def _plus(self, sign: int, other: Any, other_sign: int) -> Approximation:
        if isinstance(other, Approximation):
            return add([self, other], [sign, other_sign])
        if isinstance(other, numbers.Real):
            return add([self], [sign], other_sign * rational(other))
        return NotImplemented


def proved(
    network: Network,
    error: Rational,
    box: Iterable[Sequence[float]],
    max_abs: Rational,
    slope: Rational | None,
    formula: Formula | None = None,
) -> Approximation:
    sides = box.tolist() if isinstance(box, np.ndarray) else box
    bounds = tuple((low, high) for low, high in sides)
    lipschitz = None if slope is None else to_fraction(slope)
    result = Approximation(network, to_fraction(error), bounds, to_fraction(max_abs), lipschitz)
    # It is no field, so dataclasses.replace cannot hand it on to a different target.
    object.__setattr__(result, "_formula", formula)
    return result


def formula_of(approximation: Approximation) -> Formula:
    return getattr(approximation, "_formula", None) or _near_network(approximation)


def as_part(approximation: Approximation) -> Formula:
    """Return the formula to build on. A deep one is cut off, and leaves just its range."""
    formula = formula_of(approximation)
    if formula.depth < _MAX_DEPTH:
        return formula
    return _near_network(approximation, formula.enclose(formula.box))


def _near_network(approximation: Approximation, values: Interval | None = None) -> Formula:
    error, slope = rational(approximation.error_bound), approximation.lipschitz
    return NearNetwork(
        cell_of(approximation.bounds),
        approximation.network,
        error,
        None if slope is None else rational(slope),
        values or exactly(ZERO).padded(rational(approximation.max_abs) + error),
    )


def check_approximation(name: str, value: Any) -> None:
    if not isinstance(value, Approximation):
        raise TypeError(
            f"{name} must be an Approximation, but got {value!r}. Make one with a function of "
            "sknest.exact, such as polynomial or chebyshev."
        )


def check_approximations(name: str, values: Iterable[Approximation]) -> list[Approximation]:
    """Return a list of at least one approximation, all of the same variables."""
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of approximations, but got {values!r}.")
    if not (found := list(values)):
        raise ValueError(f"{name} must hold at least one Approximation, but is empty.")
    for value in found:
        check_approximation(f"Each of the {name}", value)
    if len(counts := {len(value.bounds) for value in found}) > 1:
        raise ValueError(
            f"{name} must have the same number of variables, but have {sorted(counts)}. To make "
            "f(x) a function of (x, y), use compose(f, linear([1, 0], bounds=...))."
        )
    return found


def count_side_by_side(networks: Sequence[Network], least_depth: int = 0) -> int:
    """Count the non-zero weights of networks in parallel, with those that pad the shallow ones."""
    depth = max([least_depth, *(network.depth for network in networks)])
    return sum(
        copies * (sum(len(n._terms) for layer in net.layers for n in layer) + depth - net.depth)
        for net, copies in Counter(networks).items()
    )


def _common_box(name: str, values: Sequence[Approximation]) -> list[tuple[float, float]]:
    box = []
    for axis, sides in enumerate(zip(*(value.bounds for value in values), strict=True)):
        first, last = min(sides, key=lambda side: side[1]), max(sides)
        # Boxes that only touch were meant for piecewise, unless one is flat itself.
        if last[0] > first[1] or (last[0] == first[1] and all(low < high for low, high in sides)):
            raise ValueError(
                f"The boxes of the {name} must overlap, but feature {axis} spans {first} in one "
                f"and {last} in another. Build them on one box, or join them with piecewise."
            )
        box.append((last[0], first[1]))
    return box


def _inline(builder: Builder, values: Sequence[Approximation]) -> list[Expression]:
    """Copy the networks in side by side, each one once however often it occurs."""
    networks = list(dict.fromkeys(value.network for value in values))
    outputs = builder.inline(*(apply(network, *builder.inputs) for network in networks))
    output_of = dict(zip(networks, outputs, strict=True))
    return [output_of[value.network] for value in values]


def add(
    terms: Sequence[Approximation], weights: Sequence[Number] | None = None, bias: Number = 0
) -> Approximation:
    """Corollary 5: a linear combination of approximations, which needs no further units.

    Parameters
    ----------
    terms : sequence of Approximation
        Of functions of the same variables.
    weights : sequence of number, default=None
        One for each term, of any sign. By default all are 1.
    bias : number, default=0
        The constant term.

    Returns
    -------
    Approximation
        Of ``sum(weight * term) + bias``, on the box that the terms have in common. The proved
        error bound is the sum of ``abs(weight) * term.error_bound``.

    Examples
    --------
    >>> from sknest import exact
    >>> square = exact.polynomial([0, 0, 1], tol=1e-3)
    >>> total = exact.add([square, exact.linear([1], bounds=[(0.5, 2)])], [4, -1], bias=1)
    >>> total.network(0.5), total.error_bound, total.bounds
    (Fraction(3, 2), Fraction(1, 256), ((0.5, 1.0),))
    """
    terms = check_approximations("terms", terms)
    if not isinstance(weights, Iterable | None):
        raise TypeError(f"weights must be a list of numbers, but got {weights!r}.")
    scales = [ONE] * len(terms) if weights is None else list(map(rational, weights))
    if len(scales) != len(terms):
        raise ValueError(
            f"weights must hold one number for each of the {len(terms)} terms, but has "
            f"{len(scales)}."
        )
    box, bias = _common_box("terms", terms), rational(bias)
    used = [(weight, term) for weight, term in zip(scales, terms, strict=True) if weight]
    n_weights = count_side_by_side(list({term.network for _, term in used}))
    check_size(n_weights=n_weights, advice="Use fewer terms, or build them with a larger tol.")

    def total(name: str) -> Rational:
        return sum((abs(weight) * rational(getattr(term, name)) for weight, term in used), ZERO)

    builder = Builder(len(box))
    outputs = _inline(builder, [term for _, term in used])
    return proved(
        builder.build(weighted_sum([weight for weight, _ in used], outputs) + bias),
        total("error_bound"),
        box,
        total("max_abs") + abs(bias),
        None if any(term.lipschitz is None for _, term in used) else total("lipschitz"),
        sum_of(cell_of(box), [(weight, as_part(term)) for weight, term in used], bias),
    )


def multiply(factors: Sequence[Approximation], *, tol: Number | None = None) -> Approximation:
    """Corollary 6: a product of approximations, of any signs.

    The factors run side by side, and their outputs are multiplied in pairs. For k factors, and with
    ``v = log(k / tol)``, that adds O(v log k) layers, and O(k v) step and ReLU units.

    Parameters
    ----------
    factors : sequence of Approximation
        Of functions of the same variables.
    tol : number, default=None
        The error to guarantee. It must exceed the error that the factors bring with them, which is
        ``prod(max_abs + error_bound) - prod(max_abs)``. By default the multiplications add at most
        a sixteenth to that, or ``2**-52 * prod(max_abs)`` if the factors have no error.

    Returns
    -------
    Approximation
        Of the product, on the box that the factors have in common, with a proved error bound.

    Examples
    --------
    >>> from sknest import exact
    >>> x, y = (exact.linear(row, bounds=[(-1, 1)] * 2) for row in ([1, 0], [0, 1]))
    >>> product = exact.multiply([x, y, x - y], tol=1e-6)
    >>> product.network(0.5, -0.25), product.error_bound <= 1e-6
    (Fraction(-3, 32), True)
    """
    factors = check_approximations("factors", factors)
    box, tol = _common_box("factors", factors), None if tol is None else check_positive("tol", tol)
    sizes = [round_up(rational(factor.max_abs)) for factor in factors]
    n_weights = count_side_by_side(list({factor.network for factor in factors}))
    # The partial products, and so the weights, have up to this many bits before or after the point.
    reach = sum(abs(ceil_log2(size)) for size in sizes if size)

    def check_digits(n_digits: int) -> None:
        n_own = (len(factors) - 1) * n_digits
        check_size(
            n_weights=n_weights + WEIGHTS_PER_DIGIT * n_own,
            n_bits=8 * n_digits * (n_own + reach * len(factors).bit_length()),
            advice="Use fewer factors, or raise tol.",
        )

    check_digits(1)
    size, inherited, lipschitz = reduce(_bound_product, map(_bounds_of, factors))
    if tol is not None and inherited >= tol:
        raise ValueError(
            f"tol must exceed the error that the factors bring, {to_float(inherited):.3g}, but is "
            f"{to_float(tol):.3g}. Raise tol, or build the factors with a smaller one."
        )
    if len(factors) == 1:
        return factors[0]
    largest = product_size(sizes)
    room = (inherited / 16 or largest * power_of_two(-52)) if tol is None else tol - inherited
    slope = 2 * (len(factors) - 1) * largest
    builder, n_digits = Builder(len(box)), digits_for(slope, room)
    output = constant(0)
    if largest:
        check_digits(n_digits)
        output = multiply_all(builder, _inline(builder, factors), sizes, n_digits)
    parts = {id(factor): as_part(factor) for factor in factors}
    formula = product_of(cell_of(box), [parts[id(factor)] for factor in factors], size + inherited)
    error = inherited + slope / 2**n_digits
    return proved(builder.build(output), error, box, largest, lipschitz, formula)


_Bounds = tuple[Rational, Rational, Rational | None]  # max_abs, error_bound and lipschitz.


def _bounds_of(factor: Approximation) -> _Bounds:
    slope = None if factor.lipschitz is None else rational(factor.lipschitz)
    return rational(factor.max_abs), rational(factor.error_bound), slope


def _bound_product(left: _Bounds, right: _Bounds) -> _Bounds:
    """The bounds for the exact product of two networks. A target exceeds max_abs by its error."""
    (a, error_a, slope_a), (b, error_b, slope_b) = left, right
    error = round_up(a * error_b + b * error_a + error_a * error_b)
    if slope_a is None or slope_b is None:
        return round_up(a * b), error, None
    return round_up(a * b), error, round_up(slope_a * (b + error_b) + slope_b * (a + error_a))
