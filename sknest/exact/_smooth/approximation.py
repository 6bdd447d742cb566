"""A network with its proved error, and the sums and products of such networks."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sknest._utils.intervals import Interval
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
from sknest.exact._ranges.boxes import as_box
from sknest.exact._ranges.combined import product_of, sum_of
from sknest.exact._ranges.formula import Formula
from sknest.exact._ranges.sampled import NetworkFormula
from sknest.exact._smooth.digits import digits_for
from sknest.exact._smooth.multiplier import WEIGHTS_PER_DIGIT, multiply_all, product_size

# Formulas are walked and pickled by recursion, so a long chain must not make a tree as deep.
_MAX_FORMULA_DEPTH = 32


@dataclass(frozen=True)
class Approximation:
    """A network, with proved bounds on it and on the target function that it approximates.

    Functions such as `polynomial` and `chebyshev` return one. You can add, subtract and multiply
    approximations and numbers, and divide an approximation by a number. These operators call `add`
    and `multiply`. Every parameter is stored as an attribute.

    Parameters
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
        A constant L such that ``abs(target(x) - target(y)) <= L * max(abs(x - y))``. None if the
        target may jump.

    See Also
    --------
    add : A linear combination of approximations.
    multiply : A product of approximations.
    compose : One approximation applied to another.
    piecewise : Different approximations on different regions.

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
        if isinstance(other, numbers.Real):
            return add([self], [other])
        return NotImplemented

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_formula", None)  # See `old_pickles`.

    def _plus(self, sign: int, other: Any, other_sign: int) -> Approximation:
        if isinstance(other, Approximation):
            return add([self, other], [sign, other_sign])
        if isinstance(other, numbers.Real):
            return add([self], [sign], other_sign * rational(other))
        return NotImplemented


def make_approximation(
    network: Network,
    *,
    error_bound: Rational,
    bounds: Iterable[Sequence[float]],
    max_abs: Rational,
    lipschitz: Rational | None,
    formula: Formula | None = None,
) -> Approximation:
    """Wrap a network and what the caller has proved. `formula` is what is known of the target."""
    pairs = bounds.tolist() if isinstance(bounds, np.ndarray) else bounds
    approximation = Approximation(
        network=network,
        error_bound=to_fraction(error_bound),
        bounds=tuple((low, high) for low, high in pairs),
        max_abs=to_fraction(max_abs),
        lipschitz=None if lipschitz is None else to_fraction(lipschitz),
    )
    # It is no field, so dataclasses.replace cannot hand it on to a different target.
    object.__setattr__(approximation, "_target_formula", formula)
    return approximation


def formula_of(approximation: Approximation) -> Formula:
    """Return what is known of the target. Of one made by hand, that is its public attributes."""
    formula = getattr(approximation, "_target_formula", None)
    if formula is not None:
        return formula
    largest = rational(approximation.max_abs) + rational(approximation.error_bound)
    return _network_formula(approximation, Interval(-largest, largest))


def as_part(approximation: Approximation) -> Formula:
    """Return the formula to build on. A deep one is cut off, and leaves just its range."""
    formula = formula_of(approximation)
    if formula.depth < _MAX_FORMULA_DEPTH:
        return formula
    return _network_formula(approximation, formula.enclose(formula.box))


def _network_formula(approximation: Approximation, known_range: Interval) -> Formula:
    proved = _ProvedBounds.of(approximation)
    box = as_box(approximation.bounds)
    return NetworkFormula(box, approximation.network, proved.error, proved.lipschitz, known_range)


class _ProvedBounds(NamedTuple):
    """The three bounds of an `Approximation`, as rationals."""

    max_abs: Rational
    error: Rational
    lipschitz: Rational | None

    @classmethod
    def of(cls, approximation: Approximation) -> _ProvedBounds:
        lipschitz = approximation.lipschitz
        return cls(
            max_abs=rational(approximation.max_abs),
            error=rational(approximation.error_bound),
            lipschitz=None if lipschitz is None else rational(lipschitz),
        )

    def times(self, other: _ProvedBounds) -> _ProvedBounds:
        """Return the bounds for the exact product of the two networks."""
        error = self.max_abs * other.error + other.max_abs * self.error + self.error * other.error
        lipschitz = None
        if self.lipschitz is not None and other.lipschitz is not None:
            # A target may exceed its network's max_abs by its error.
            lipschitz = round_up(
                self.lipschitz * (other.max_abs + other.error)
                + other.lipschitz * (self.max_abs + self.error)
            )
        return _ProvedBounds(round_up(self.max_abs * other.max_abs), round_up(error), lipschitz)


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
    approximations = list(values)
    if not approximations:
        raise ValueError(f"{name} must hold at least one Approximation, but is empty.")
    for approximation in approximations:
        check_approximation(f"Each of the {name}", approximation)
    counts = {len(approximation.bounds) for approximation in approximations}
    if len(counts) > 1:
        raise ValueError(
            f"{name} must have the same number of variables, but have {sorted(counts)}. To make "
            "f(x) a function of (x, y), use compose(f, linear([1, 0], bounds=...))."
        )
    return approximations


def count_side_by_side(networks: Sequence[Network], least_depth: int = 0) -> int:
    """Count the non-zero weights of networks in parallel, with those that pad the shallow ones."""
    depth = max([least_depth, *(network.depth for network in networks)])
    total = 0
    for network, n_copies in Counter(networks).items():
        n_weights = sum(len(neuron._terms) for layer in network.layers for neuron in layer)
        total += n_copies * (n_weights + depth - network.depth)
    return total


def _common_box(name: str, values: Sequence[Approximation]) -> list[tuple[float, float]]:
    box = []
    for axis, sides in enumerate(zip(*(value.bounds for value in values), strict=True)):
        ends_first = min(sides, key=lambda side: side[1])
        starts_last = max(sides)
        low = starts_last[0]
        high = ends_first[1]
        # Boxes that only touch were meant for piecewise, unless one is flat itself.
        if low > high or (low == high and all(start < end for start, end in sides)):
            raise ValueError(
                f"The boxes of the {name} must overlap, but feature {axis} spans {ends_first} in "
                f"one and {starts_last} in another. Build them on one box, or join them with "
                "piecewise."
            )
        box.append((low, high))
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
    """Form a linear combination of approximations.

    This is Corollary 5 of [1]_. It needs no further ReLU or step units.

    Parameters
    ----------
    terms : sequence of Approximation
        Approximations of functions of the same variables.
    weights : sequence of number, default=None
        One weight for each term, of any sign. None makes them all 1.
    bias : number, default=0
        The constant term.

    Returns
    -------
    Approximation
        The approximation of ``sum(weight * term) + bias``, on the intersection of the terms' boxes.
        Its proved error bound is the sum of ``abs(weight) * term.error_bound``.

    See Also
    --------
    multiply : A product of approximations.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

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
    box = _common_box("terms", terms)
    bias = rational(bias)
    used = [(weight, term) for weight, term in zip(scales, terms, strict=True) if weight]
    n_weights = count_side_by_side(list({term.network for _, term in used}))
    check_size(n_weights=n_weights, advice="Use fewer terms, or build them with a larger tol.")

    def weighted_total(attribute: str) -> Rational:
        shares = (abs(weight) * rational(getattr(term, attribute)) for weight, term in used)
        return sum(shares, ZERO)

    builder = Builder(len(box))
    outputs = _inline(builder, [term for _, term in used])
    may_jump = any(term.lipschitz is None for _, term in used)
    return make_approximation(
        builder.build(weighted_sum([weight for weight, _ in used], outputs) + bias),
        error_bound=weighted_total("error_bound"),
        bounds=box,
        max_abs=weighted_total("max_abs") + abs(bias),
        lipschitz=None if may_jump else weighted_total("lipschitz"),
        formula=sum_of(as_box(box), [(weight, as_part(term)) for weight, term in used], bias),
    )


def multiply(factors: Sequence[Approximation], *, tol: Number | None = None) -> Approximation:
    """Multiply approximations, whose values may have any sign.

    This is Corollary 6 of [1]_. The factors run side by side, and their outputs are multiplied in
    pairs. For k factors and ``v = log(k / tol)``, that adds O(v log k) layers, and O(k v) step and
    ReLU units.

    Parameters
    ----------
    factors : sequence of Approximation
        Approximations of functions of the same variables.
    tol : number, default=None
        The error to guarantee. It must exceed the error due to the factors themselves, which is
        ``prod(max_abs + error_bound) - prod(max_abs)``. With None, the multiplications increase
        that error by at most a sixteenth. If the factors have no error, None gives
        ``2**-52 * prod(max_abs)``.

    Returns
    -------
    Approximation
        The approximation of the product, on the intersection of the factors' boxes. Its error bound
        is proved.

    See Also
    --------
    add : A linear combination of approximations.
    linear_product : A product of affine functions.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> x, y = (exact.linear(row, bounds=[(-1, 1)] * 2) for row in ([1, 0], [0, 1]))
    >>> product = exact.multiply([x, y, x - y], tol=1e-6)
    >>> product.network(0.5, -0.25), product.error_bound <= 1e-6
    (Fraction(-3, 32), True)
    """
    factors = check_approximations("factors", factors)
    box = _common_box("factors", factors)
    if tol is not None:
        tol = check_positive("tol", tol)
    sizes = [round_up(rational(factor.max_abs)) for factor in factors]
    _check_product_size(factors, sizes, n_digits=1)
    # These hold for the exact product of the factors' networks, to which truncation adds an error.
    inherited = reduce(_ProvedBounds.times, map(_ProvedBounds.of, factors))
    if tol is not None and inherited.error >= tol:
        raise ValueError(
            f"tol must exceed the error that the factors bring, {to_float(inherited.error):.3g}, "
            f"but is {to_float(tol):.3g}. Raise tol, or build the factors with a smaller one."
        )
    if len(factors) == 1:
        return factors[0]

    max_abs = product_size(sizes)
    if tol is not None:
        truncation_tol = tol - inherited.error
    elif inherited.error:
        truncation_tol = inherited.error / 16
    else:
        truncation_tol = max_abs * power_of_two(-52)
    slope = 2 * (len(factors) - 1) * max_abs
    n_digits = digits_for(slope, truncation_tol)

    builder = Builder(len(box))
    output = constant(0)
    if max_abs:
        _check_product_size(factors, sizes, n_digits)
        output = multiply_all(builder, _inline(builder, factors), sizes, n_digits)
    # A repeated factor has one formula, so that a square is seen to be one.
    formula_by_id = {id(factor): as_part(factor) for factor in factors}
    parts = [formula_by_id[id(factor)] for factor in factors]
    return make_approximation(
        builder.build(output),
        error_bound=inherited.error + slope / 2**n_digits,
        bounds=box,
        max_abs=max_abs,
        lipschitz=inherited.lipschitz,
        formula=product_of(as_box(box), parts, inherited.max_abs + inherited.error),
    )


def _check_product_size(
    factors: Sequence[Approximation], sizes: Sequence[Rational], n_digits: int
) -> None:
    n_factor_weights = count_side_by_side(list({factor.network for factor in factors}))
    n_digits_in_all = (len(factors) - 1) * n_digits
    # The partial products, and so the weights, have up to this many bits before or after the point.
    n_scale_bits = sum(abs(ceil_log2(size)) for size in sizes if size)
    check_size(
        n_weights=n_factor_weights + WEIGHTS_PER_DIGIT * n_digits_in_all,
        n_bits=8 * n_digits * (n_digits_in_all + n_scale_bits * len(factors).bit_length()),
        advice="Use fewer factors, or raise tol.",
    )
