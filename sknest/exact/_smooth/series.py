"""A polynomial in several variables, and the network that evaluates it at the truncated input."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sknest.exact._builder import Expression, constant, is_constant, weighted_sum
from sknest.exact._checks import check_size
from sknest.exact._numbers import ONE, ZERO, Rational
from sknest.exact._ranges.boxes import as_box
from sknest.exact._ranges.formula import Formula
from sknest.exact._smooth.approximation import Approximation, make_approximation
from sknest.exact._smooth.digits import DigitBuilder, UnitCubeForm, count_weights

Degrees = tuple[int, ...]  # A degree for each variable.

ADVICE = "Raise tol, or lower the degree."


@dataclass(frozen=True, eq=False)
class Series:
    """A sum of products of Chebyshev polynomials, or of powers, of variables in [-1, 1].

    Either way every basis function lies in [-1, 1], which is what bounds the values in the layers.
    """

    box: np.ndarray
    terms: dict[Degrees, Rational]
    variables: list[UnitCubeForm]  # Each variable, as a function of the box's unit coordinates.
    is_chebyshev: bool

    @classmethod
    def of_chebyshev(cls, box: np.ndarray, terms: dict[Degrees, Rational]) -> "Series":
        variables = [UnitCubeForm({axis: 2 * ONE}, -ONE) for axis in range(len(box))]
        return cls(box, terms, variables, is_chebyshev=True)

    @classmethod
    def of_powers(cls, box: np.ndarray, terms: dict[Degrees, Rational]) -> "Series":
        """Take coefficients of powers of x, and restate them for ``x / max(abs(x))``."""
        radii = []
        variables = []
        for axis, side in enumerate(as_box(box.tolist())):
            radius = side.magnitude or ONE
            radii.append(radius)
            variables.append(UnitCubeForm({axis: side.width / radius}, side.low / radius))
        scaled = {}
        for degrees, coefficient in terms.items():
            for radius, k in zip(radii, degrees, strict=True):
                coefficient *= radius**k
            scaled[degrees] = coefficient
        return cls(box, scaled, variables, is_chebyshev=False)

    @cached_property
    def magnitude(self) -> Rational:
        """A bound on the absolute value."""
        return sum(map(abs, self.terms.values()), ZERO)

    @cached_property
    def slopes(self) -> list[Rational]:
        """Bounds on the partial derivatives, with the box scaled to the unit cube."""
        power = 2 if self.is_chebyshev else 1  # The slope of T_k is at most k**2.
        slopes = []
        for axis, variable in enumerate(self.variables):
            slope = sum(
                abs(coefficient) * degrees[axis] ** power
                for degrees, coefficient in self.terms.items()
                if degrees[axis]
            )
            slopes.append(variable.slopes[axis] * slope)
        return slopes

    def truncation_error(self, n_digits: int) -> Rational:
        return sum(self.slopes) / 2**n_digits

    def count_weights(self, n_digits: int) -> int:
        """Estimate the size of the network that `wire` builds."""
        shared = self._shared_axis
        n_shared = 0 if shared is None else max(degrees[shared] for degrees in self.terms)
        reached: set[Degrees] = set()  # The terms that occur on the way down to the constant.
        for degrees in self.terms:
            if shared is not None:
                degrees = _lowered(degrees, shared, degrees[shared])
            while any(degrees) and degrees not in reached:
                reached.add(degrees)
                degrees = _lowered(degrees, _last_axis(degrees), 1)
        n_rounds = max(map(sum, reached), default=0)
        n_products = len(reached) + n_shared
        n_weights = count_weights(len(self.box), n_digits, n_rounds + n_shared, n_products)
        if shared is not None:  # Its basis, and the coefficients made from it, are carried along.
            n_weights += n_shared**2 + 2 * sum(n_rounds - sum(degrees) for degrees in reached)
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
        digits = DigitBuilder(self.box, n_digits)
        pending, sizes = self._fold_shared_axis(digits)
        top = max(sizes, default=0)
        tail = ZERO  # The sum of the absolute coefficients from this degree up.
        for degree in range(top, 0, -1):
            tail += sizes.get(degree, ZERO)
            # Clenshaw's partial sums hold polynomials U_k of the second kind, and |U_k| <= k + 1.
            limit = tail * (top - degree + 1) if self.is_chebyshev else tail
            self._lower(digits, pending, degree, limit)
        network = digits.builder.build(pending.get((0,) * len(self.box), 0))
        return make_approximation(
            network,
            error_bound=error,
            bounds=self.box,
            max_abs=self.magnitude,
            lipschitz=lipschitz,
            formula=formula,
        )

    @cached_property
    def _shared_axis(self) -> int | None:
        """The variable of the highest degree, if the series has more than one variable."""
        degrees = [max(column) for column in zip(*self.terms, strict=True)]
        return degrees.index(max(degrees)) if np.count_nonzero(degrees) > 1 else None

    def _fold_shared_axis(
        self, digits: DigitBuilder
    ) -> tuple[dict[Degrees, Expression], dict[int, Rational]]:
        """Compute one variable's basis once, and fold it into the coefficients of the others.

        This divides the number of products by about the degree. Also returns the sum of the
        absolute coefficients at each total degree that remains.
        """
        axis = self._shared_axis
        basis = [constant(1)]
        if axis is not None:
            form = self.variables[axis]
            basis.append(digits.value(form))
            for _ in range(1, max(degrees[axis] for degrees in self.terms)):
                (product,), basis = digits.multiply([(form, basis[-1])], ONE, basis)
                basis.append(2 * product - basis[-2] if self.is_chebyshev else product)
        coefficients = defaultdict(list)
        basis_values = defaultdict(list)
        sizes: dict[int, Rational] = defaultdict(int)
        for degrees, coefficient in self.terms.items():
            k = 0
            if axis is not None:
                k = degrees[axis]
                degrees = _lowered(degrees, axis, k)
            coefficients[degrees].append(coefficient)
            basis_values[degrees].append(basis[k])
            sizes[sum(degrees)] += abs(coefficient)
        folded = {key: weighted_sum(coefficients[key], basis_values[key]) for key in coefficients}
        return folded, sizes

    def _lower(
        self, digits: DigitBuilder, pending: dict[Degrees, Expression], degree: int, limit: Rational
    ) -> None:
        """Pass the coefficients of one total degree down, by ``T_k = 2 v T_(k-1) - T_(k-2)``.

        `pending` maps each term to its coefficient so far, which is at most `limit` in size. It is
        updated in place.
        """
        variable_of = {
            key: self.variables[_last_axis(key)] for key in pending if sum(key) == degree
        }
        varying = [key for key, coefficient in pending.items() if not is_constant(coefficient)]
        wired = [key for key in varying if key in variable_of]  # A constant needs no multiplier.
        products = {}
        if wired:
            pairs = [(variable_of[key], pending[key]) for key in wired]
            results, carried = digits.multiply(pairs, limit, [pending[key] for key in varying])
            products = dict(zip(wired, results, strict=True))
            pending.update(zip(varying, carried, strict=True))

        def add_to(key: Degrees, value: Expression) -> None:
            pending[key] = value + pending.get(key, ZERO)

        for key, variable in variable_of.items():
            coefficient = pending.pop(key)
            if key in products:
                product = products[key]
            else:
                product = digits.value(variable) * coefficient._constant
            axis = _last_axis(key)
            if self.is_chebyshev and key[axis] > 1:
                add_to(_lowered(key, axis, 1), 2 * product)
                add_to(_lowered(key, axis, 2), -coefficient)
            else:
                add_to(_lowered(key, axis, 1), product)


def _last_axis(degrees: Degrees) -> int:
    """Return the last variable that occurs in a term."""
    return next(axis for axis in reversed(range(len(degrees))) if degrees[axis])


def _lowered(degrees: Degrees, axis: int, drop: int) -> Degrees:
    return (*degrees[:axis], degrees[axis] - drop, *degrees[axis + 1 :])
