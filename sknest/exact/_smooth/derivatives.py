"""The user's bounds on the derivatives of f, read so that no underflow can make them too small."""

import math
from collections.abc import Callable

import numpy as np

from sknest.exact._numbers import ONE, ZERO, Number, Rational, rational

DerivativeBound = Callable[[int], Number]


class Derivatives:
    """Maps k to a rational bound on the k-th derivative, or to None where there is no bound."""

    def __init__(self, derivative_bound: DerivativeBound) -> None:
        if not callable(derivative_bound):
            raise TypeError(
                f"derivative_bound must be a function of the order k, but got "
                f"{derivative_bound!r}. If one number M bounds every order, pass lambda k: M."
            )
        self._function = derivative_bound
        self._bounds: dict[int, Rational | None] = {}
        self.float_zeros: set[int] = set()  # The orders so far that may have underflowed.
        if self(1) is None:
            raise ValueError("derivative_bound must be finite for k=1, but is not.")

    def __call__(self, k: int) -> Rational | None:
        if k not in self._bounds:
            self._bounds[k] = self._read(k)
        return self._bounds[k]

    def remainder(self, width: Rational, count: int) -> Rational:
        """Lemma 3: the error of interpolation at `count` nodes on an interval of this width."""
        bound = self(count)
        if bound is None:
            return math.inf if width else ZERO
        if count in self.float_zeros:
            # In amplitude * rate**k, the power underflows before the amplitude is applied.
            bound *= max(ONE, self(1) * width)
        return 2 * bound * (width / 4) ** count / math.factorial(count)

    def _read(self, k: int) -> Rational | None:
        try:
            with np.errstate(over="ignore", under="ignore"):
                value = self._function(k)
        except OverflowError:  # As from math.factorial(k) * 2.0**k.
            return None
        if value is None:
            raise TypeError(
                f"derivative_bound must return a number, but gave None for k={k}. Return math.inf "
                "for an order that has no bound."
            )
        if not value >= 0:
            raise ValueError(f"derivative_bound must not be negative, but gave {value} for k={k}.")
        if value == math.inf:
            return None
        if isinstance(value, float | np.floating):
            # What underflows may be a power that is multiplied by k! afterwards.
            underflow_limit = rational(np.finfo(type(value)).tiny) * math.factorial(k)
            if not value:
                self.float_zeros.add(k)
                return underflow_limit
            if rational(value) < underflow_limit:  # That power may have kept a single bit.
                return 2 * rational(value)
        return rational(value)
