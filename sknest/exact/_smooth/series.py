"""A polynomial in several variables, and the network that evaluates it at the truncated input."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sknest.exact._builder import Expression, constant, is_constant, weighted_sum
from sknest.exact._checks import check_size
from sknest.exact._numbers import ONE, ZERO, Rational, rational
from sknest.exact._smooth.approximation import Approximation, proved
from sknest.exact._smooth.digits import Digits, Form, count_weights
from sknest.exact._smooth.formula import Formula

Index = tuple[int, ...]  # A degree for each variable.

ADVICE = "Raise tol, or lower the degree."


@dataclass(frozen=True, eq=False)
class Series:
    """A sum of products of Chebyshev polynomials, or of powers, of variables in [-1, 1].

    Either way every basis function lies in [-1, 1], which is what bounds the values in the layers.
    """

    box: np.ndarray
    terms: dict[Index, Rational]
    variables: list[Form]
    is_chebyshev: bool

    @classmethod
    def of_chebyshev(cls, box: np.ndarray, terms: dict[Index, Rational]) -> "Series":
        return cls(box, terms, [Form({i: 2 * ONE}, -ONE) for i in range(len(box))], True)

    @classmethod
    def of_powers(cls, box: np.ndarray, terms: dict[Index, Rational]) -> "Series":
        """Take coefficients of powers of x, and restate them for ``x / max(abs(x))``."""
        ends = [(rational(low), rational(high)) for low, high in box.tolist()]
        radii = [max(abs(low), abs(high)) or ONE for low, high in ends]
        variables = [
            Form({i: (high - low) / radii[i]}, low / radii[i]) for i, (low, high) in enumerate(ends)
        ]
        scaled = {}
        for index, coefficient in terms.items():
            for radius, k in zip(radii, index, strict=True):
                coefficient *= radius**k
            scaled[index] = coefficient
        return cls(box, scaled, variables, False)

    @cached_property
    def magnitude(self) -> Rational:
        """A bound on the absolute value."""
        return sum(map(abs, self.terms.values()), ZERO)

    @cached_property
    def slopes(self) -> list[Rational]:
        """Bounds on the partial derivatives, with the box scaled to the unit cube."""
        power = 2 if self.is_chebyshev else 1  # The slope of T_k is at most k**2.
        return [
            form.slopes[i] * sum(abs(c) * k[i] ** power for k, c in self.terms.items() if k[i])
            for i, form in enumerate(self.variables)
        ]

    def truncation_error(self, n_digits: int) -> Rational:
        return sum(self.slopes) / 2**n_digits

    def count_weights(self, n_digits: int) -> int:
        """Estimate the size of the network that `wire` builds."""
        shared = self._shared_axis
        n_shared = 0 if shared is None else max(index[shared] for index in self.terms)
        reached: set[Index] = set()
        for index in self.terms:
            index = index if shared is None else _lowered(index, shared, index[shared])
            while any(index) and index not in reached:
                reached.add(index)
                index = _lowered(index, _last_axis(index), 1)
        n_rounds = max(map(sum, reached), default=0)
        n_products = len(reached) + n_shared
        n_weights = count_weights(len(self.box), n_digits, n_rounds + n_shared, n_products)
        if shared is not None:  # Its basis, and the coefficients made from it, are carried along.
            n_weights += n_shared**2 + 2 * sum(n_rounds - sum(index) for index in reached)
        return n_weights + len(self.terms)

    def wire(
        self,
        n_digits: int,
        error: Rational,
        lipschitz: Rational | None,
        formula: Formula | None = None,
    ) -> Approximation:
        """Wire the sum from its highest degree down, by Horner's or Clenshaw's rule.

        All the terms of one total degree are lowered side by side, so the depth is
        O(degree + n_digits) in any dimension. The caller has proved `error` and `lipschitz`.
        """
        check_size(n_weights=self.count_weights(n_digits), advice=ADVICE)
        digits = Digits(self.box, n_digits)
        pending, sizes = self._fold_shared_axis(digits)
        top, tail = max(sizes, default=0), ZERO
        for degree in range(top, 0, -1):
            tail += sizes.get(degree, ZERO)
            # Clenshaw's partial sums hold polynomials U_k of the second kind, and |U_k| <= k + 1.
            limit = tail * (top - degree + 1) if self.is_chebyshev else tail
            self._lower(digits, pending, degree, limit)
        network = digits.builder.build(pending.get((0,) * len(self.box), 0))
        return proved(network, error, self.box, self.magnitude, lipschitz, formula)

    @cached_property
    def _shared_axis(self) -> int | None:
        """The variable of the highest degree, if the series has more than one variable."""
        degrees = [max(column) for column in zip(*self.terms, strict=True)]
        return degrees.index(max(degrees)) if np.count_nonzero(degrees) > 1 else None

    def _fold_shared_axis(
        self, digits: Digits
    ) -> tuple[dict[Index, Expression], dict[int, Rational]]:
        """Compute one variable's basis once, and fold it into the coefficients of the others.

        This divides the number of products by about the degree. Also returns the sum of the
        absolute coefficients at each total degree that remains.
        """
        axis, basis = self._shared_axis, [constant(1)]
        if axis is not None:
            form = self.variables[axis]
            basis.append(digits.value(form))
            for _ in range(1, max(index[axis] for index in self.terms)):
                (product,), basis = digits.multiply([(form, basis[-1])], ONE, basis)
                basis.append(2 * product - basis[-2] if self.is_chebyshev else product)
        groups = defaultdict(list)
        sizes: dict[int, Rational] = defaultdict(int)
        for index, coefficient in self.terms.items():
            k = 0 if axis is None else index[axis]
            groups[_lowered(index, axis or 0, k)].append((coefficient, basis[k]))
            sizes[sum(index) - k] += abs(coefficient)
        return {index: weighted_sum(*zip(*g, strict=True)) for index, g in groups.items()}, sizes

    def _lower(
        self, digits: Digits, pending: dict[Index, Expression], degree: int, limit: Rational
    ) -> None:
        """Pass the coefficients of one total degree down, by ``T_k = 2 v T_(k-1) - T_(k-2)``."""
        level = {
            index: self.variables[_last_axis(index)] for index in pending if sum(index) == degree
        }
        varying = [index for index, g in pending.items() if not is_constant(g)]
        products = {}
        if wired := [index for index in varying if index in level]:
            pairs = [(level[index], pending[index]) for index in wired]
            results, carried = digits.multiply(pairs, limit, [pending[index] for index in varying])
            products = dict(zip(wired, results, strict=True))
            pending.update(zip(varying, carried, strict=True))
        for index, form in level.items():
            g, axis = pending.pop(index), _last_axis(index)
            product = products[index] if index in products else digits.value(form) * g._constant
            three_terms = self.is_chebyshev and index[axis] > 1
            for drop, part in ((1, 2 * product), (2, -g)) if three_terms else ((1, product),):
                lower = _lowered(index, axis, drop)
                pending[lower] = part + pending.get(lower, ZERO)


def _last_axis(index: Index) -> int:
    return next(axis for axis in reversed(range(len(index))) if index[axis])


def _lowered(index: Index, axis: int, drop: int) -> Index:
    return (*index[:axis], index[axis] - drop, *index[axis + 1 :])
