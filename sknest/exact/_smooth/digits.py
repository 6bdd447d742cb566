"""The paper's two devices: step units find binary digits, and a ReLU multiplies by a digit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sknest._utils.intervals import Interval, linear_combination
from sknest.exact._builder import Builder, Expression, constant, relu, step, weighted_sum
from sknest.exact._domain import unit_coordinates
from sknest.exact._numbers import ONE, ZERO, Rational, ceil_log2, power_of_two


class UnitCubeForm(NamedTuple):
    """The affine function ``offset + sum(slopes[i] * u[i])`` of a point u in the unit cube."""

    slopes: Mapping[int, Rational]
    offset: Rational

    @property
    def max_abs(self) -> Rational:
        """The largest absolute value in the unit cube."""
        terms = [(slope, Interval(ZERO, ONE)) for slope in self.slopes.values()]
        return linear_combination(terms, self.offset).magnitude


class DigitBuilder:
    """A builder whose layers carry the binary digits of its inputs, scaled to the unit cube.

    The paper spends one more digit so that 1 is exact. Here 1, and anything over it, becomes
    0.11...1, which is no worse than any other truncation and clamps the input for free.
    """

    def __init__(self, box: np.ndarray, n_digits: int) -> None:
        self.builder = Builder(len(box))
        self._places = [power_of_two(-i) for i in range(1, n_digits + 1)]
        self._bits: list[Expression] = []  # Digit i of input k is at i * len(box) + k.
        self._truncated = [constant(0)] * len(box)
        remainders = unit_coordinates(self.builder, box)
        for place in self._places:
            outputs = self._layer(*(step(value - place) for value in remainders), *remainders)
            bits = outputs[: len(box)]
            remainders = outputs[len(box) :]
            for axis, bit in enumerate(bits):
                remainders[axis] -= bit * place
                self._truncated[axis] += bit * place
            self._bits += bits

    def _layer(self, *items: object) -> list[Expression]:
        """Add a layer for these items, which also carries the digits and the truncated input."""
        outputs = self.builder.layer(*self._truncated, *self._bits, *items)
        n_inputs = len(self._truncated)
        n_carried = n_inputs + len(self._bits)
        self._truncated = outputs[:n_inputs]
        self._bits = outputs[n_inputs:n_carried]
        return outputs[n_carried:]

    def value(self, form: UnitCubeForm) -> Expression:
        """Return the form at the truncated input. This takes no layer."""
        terms = [self._truncated[axis] for axis in form.slopes]
        return weighted_sum([*form.slopes.values(), ONE], [*terms, form.offset])

    def multiply(
        self,
        pairs: Sequence[tuple[UnitCubeForm, Expression]],
        limit: Rational,
        carried: Sequence[Expression] = (),
    ) -> tuple[list[Expression], list[Expression]]:
        """Return ``form * g`` for each pair, where ``abs(g) <= limit``, and the carried values.

        For a digit b, ``b * g = relu(g + C * (2 * b - 1)) - C * b`` with any C >= limit. The
        paper's ``relu(g + b - 1)`` is wrong for a negative g.
        """
        C = power_of_two(ceil_log2(limit or ONE))
        n_inputs = len(self._truncated)
        # Gathering each g in one neuron first saves every ReLU from reading a whole wide layer.
        gathered = self._layer(*(g for _, g in pairs), *carried)
        gates = [
            relu(weighted_sum((ONE, 2 * C, ONE), (g, bit, -C)))
            for (form, _), g in zip(pairs, gathered, strict=False)
            for axis in form.slopes
            for bit in self._bits[axis::n_inputs]
        ]
        outputs = self._layer(*gathered, *gates)
        gated = iter(outputs[len(gathered) :])
        products = []
        for (form, _), g in zip(pairs, outputs, strict=False):
            weights = [slope * place for slope in form.slopes.values() for place in self._places]
            raised = weighted_sum(weights, [next(gated) for _ in weights])
            products.append(raised - C * (self.value(form) - form.offset) + g * form.offset)
        return products, outputs[len(pairs) : len(gathered)]


def digits_for(slope: Rational, tol: Rational) -> int:
    """The fewest digits at which truncation costs at most `tol`, for this slope in the cube."""
    return ceil_log2(slope / tol) if slope > 2 * tol else 1


def count_weights(n_inputs: int, n_digits: int, n_rounds: int, n_products: int) -> int:
    """Estimate the non-zero weights for the digits and some rounds of `DigitBuilder.multiply`."""
    return n_digits * (n_inputs * (n_digits // 2 + 6 + 2 * n_rounds) + 3 * n_products)
