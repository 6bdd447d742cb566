"""Enclose a formula over tiles.

Each value is enclosed twice. Its `AffineForm` follows how it varies across the tile, so that its
remainder falls as the square or the cube of the tile's width. Its interval keeps to a function's
domain and limits, and serves where the tile is too wide for the form. Both hold the exact value,
and the one that NumPy computes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sknest._formula import ranges
from sknest._formula.functions import FUNCTIONS, LIBRARY_ACCURACY, Elementary, elementary
from sknest._formula.graph import ScalarOperation, TracedFormula
from sknest._formula.ranges import Range
from sknest._utils.affine_form import TINY, AffineForm, Basis, Parabola
from sknest._utils.progress import blocks

_BLOCK_VALUES = 2**22  # About the most numbers that are held at once.
_MAX_BLOCK_TILES = 4096
_KINKS = ("absolute", "less", "maximum")


class EnclosedValue(NamedTuple):
    """One value over some tiles, or several along a further axis before that of the tiles."""

    form: AffineForm
    range: Range  # NaN where the value may be undefined.
    causes: np.ndarray  # (n_axes, n_tiles): about how much of the remainder each axis causes.


class FormulaEncloser:
    """Tiles are given by their corners, of shape (n_tiles, n_axes)."""

    def __init__(self, formula: TracedFormula, basis: Basis) -> None:
        self.formula = formula
        self.basis = basis
        # After each operation, the values that nothing later needs.
        last_use = {a: i for i, each in enumerate(formula.operations) for a in each.arguments}
        self._expiring: list[list[int]] = [[] for _ in formula.operations]
        for position in last_use.keys() - set(formula.outputs):
            self._expiring[last_use[position]].append(position)
        n_alive = np.cumsum([1 - len(each) for each in self._expiring]).max() + 8
        values_per_tile = n_alive * (basis.n_terms + basis.n_axes + 4)
        self.block_tiles = int(np.clip(_BLOCK_VALUES // values_per_tile, 1, _MAX_BLOCK_TILES))

    @property
    def has_kinks(self) -> bool:
        return any(each.name in _KINKS for each in self.formula.operations)

    def __call__(
        self, low: np.ndarray, high: np.ndarray, features: AffineForm | None = None
    ) -> EnclosedValue:
        """Enclose the outputs. Their causes have the shape (n_axes, n_outputs, n_tiles).

        With `features`, the result is in their terms, and for the part of each tile that they hold.
        """
        parts = []
        for rows in blocks(len(low), self.block_tiles):
            own_features = None if features is None else features.of_boxes(rows)
            values = enumerate(self.each_value(low[rows], high[rows], own_features))
            wanted = set(self.formula.outputs)
            by_position = {position: value for position, value in values if position in wanted}
            outputs = [_arrays(by_position[position]) for position in self.formula.outputs]
            parts.append([np.stack(arrays, axis=-2) for arrays in zip(*outputs, strict=True)])
        *form, least, most, causes = (np.concatenate(part, -1) for part in zip(*parts, strict=True))
        return EnclosedValue(AffineForm(*form), Range(least, most), causes)

    def kinks(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal of a kink or a jump in each tile, and how far it is from flat.

        The normal is in the tile's coordinates, and its largest entry is 1. The second result is
        the kink's thickness in that direction, as a share of the tile's. Without a kink it is inf.
        """
        normals = np.zeros(low.shape)
        curvatures = np.full(len(low), np.inf)
        for rows in blocks(len(low), self.block_tiles):
            for gap in self._gaps_at_choices(low[rows], high[rows]):
                slopes = gap.slopes[: self.basis.n_axes].T
                thickness = abs(slopes).sum(axis=1)
                largest = np.take_along_axis(slopes, abs(slopes).argmax(axis=1)[:, None], axis=1)
                is_crossed = (abs(gap.centre) < gap.radius) & (thickness > 0)
                normals[rows][is_crossed] = (slopes / largest)[is_crossed]
                curvatures[rows][is_crossed] = (gap.radius / thickness - 1)[is_crossed]
        return normals, curvatures

    def _gaps_at_choices(self, low: np.ndarray, high: np.ndarray) -> Iterator[AffineForm]:
        """Yield about the value whose sign decides each choice."""
        forms: dict[int, AffineForm] = {}
        for position, value in enumerate(self.each_value(low, high)):
            name, arguments, _ = self.formula.operations[position]
            if name == "absolute":
                yield forms[arguments[0]]
            elif name in _KINKS:
                a, b = (forms[argument] for argument in arguments)
                yield AffineForm(
                    a.centre - b.centre, a.slopes - b.slopes, a.remainder + b.remainder
                )
            forms[position] = value.form
            for expired in self._expiring[position]:
                del forms[expired]

    def each_value(
        self, low: np.ndarray, high: np.ndarray, features: AffineForm | None = None
    ) -> Iterator[EnclosedValue]:
        """Yield the result of each operation in turn."""
        arithmetic = _Arithmetic(self.basis, low, high, features)
        values: dict[int, EnclosedValue] = {}
        for position, operation in enumerate(self.formula.operations):
            with np.errstate(all="ignore"):
                values[position] = arithmetic.run(
                    operation, [values[a] for a in operation.arguments]
                )
            yield values[position]
            for expired in self._expiring[position]:
                del values[expired]


def _arrays(value: EnclosedValue) -> list[np.ndarray]:
    return [*value.form, *value.range, value.causes]


class _Arithmetic:
    """The operations, on one block of tiles."""

    def __init__(
        self, basis: Basis, low: np.ndarray, high: np.ndarray, features: AffineForm | None
    ) -> None:
        self.basis = basis
        self.features = features
        self.low = low.T
        self.high = high.T
        self.rounding = (basis.n_terms + 64) * 2.0**-52

    def run(self, operation: ScalarOperation, arguments: list[EnclosedValue]) -> EnclosedValue:
        name, _, constant = operation
        if name == "not":
            return self.add(self.constant(1.0), self.scale(arguments[0], -1))
        if name in ("input", "constant", "scale"):
            return getattr(self, name)(*arguments, constant)
        if name == "power" or name in FUNCTIONS:
            return self.function(elementary(name, constant), *arguments)
        return getattr(self, name)(*arguments)

    # The start and the end of each operation.

    def input(self, column: float) -> EnclosedValue:
        axis = int(column)
        values = Range(self.low[axis], self.high[axis])
        if self.features is not None:
            return EnclosedValue(self.features.select(axis), values, np.zeros_like(self.low))
        slopes = np.zeros((self.basis.n_terms, len(values.low)))
        slopes[axis] = values.high / 2 - values.low / 2
        remainder = 2.0**-50 * values.magnitude + TINY
        form = AffineForm(values.low / 2 + values.high / 2, slopes, remainder)
        return EnclosedValue(form, values, np.zeros_like(self.low))

    def constant(self, value: float) -> EnclosedValue:
        """An infinite one can serve as a limit. In arithmetic, it gives NaN."""
        values = np.full(self.low.shape[1], value)
        slopes = np.zeros((self.basis.n_terms, len(values)))
        form = AffineForm(values, slopes, np.zeros_like(values))
        return EnclosedValue(form, Range(values, values), np.zeros_like(self.low))

    def _result(self, form: AffineForm, values: Range, causes: np.ndarray) -> EnclosedValue:
        """Let the form and the interval tighten each other."""
        values = values.only_where(np.isfinite(values.low) & np.isfinite(values.high))
        least, most = form.interval(self.rounding)
        has_form = np.isfinite(least) & np.isfinite(most)
        low = np.where(has_form, np.maximum(values.low, least), values.low)
        high = np.where(has_form, np.minimum(values.high, most), values.high)
        values = Range(low, high)

        half_width = high / 2 - low / 2 + 2.0**-50 * values.magnitude + TINY
        is_useful = has_form & (form.remainder <= half_width)
        if not is_useful.all():
            form = AffineForm(
                np.where(is_useful, form.centre, low / 2 + high / 2),
                np.where(is_useful, form.slopes, 0),
                np.where(is_useful, form.remainder, half_width),
            )
            causes = np.where(is_useful, causes, half_width * _shares(causes))
        return EnclosedValue(form, values, causes)

    def _origins(self, a: EnclosedValue) -> np.ndarray:
        """Return the share of a value's variation that comes from each axis."""
        return _shares(abs(a.form.slopes[: self.basis.n_axes]) + a.causes)

    def _weighted_sum(
        self, terms: list[tuple[np.ndarray | float, EnclosedValue]]
    ) -> tuple[AffineForm, np.ndarray]:
        """Return the form, and the causes of its remainder."""
        rounding = self.rounding * len(terms)
        centre = slopes = remainder = causes = np.zeros(())
        for weight, a in terms:
            centre = centre + weight * a.form.centre
            slopes = slopes + weight * a.form.slopes
            error = a.form.remainder + rounding * a.form.magnitude
            remainder = remainder + abs(weight) * error + TINY
            causes = causes + abs(weight) * a.causes
        return AffineForm(centre, slopes, remainder), causes

    # Arithmetic.

    def add(self, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
        form, causes = self._weighted_sum([(1.0, a), (1.0, b)])
        return self._result(form, ranges.add(a.range, b.range), causes)

    def sum(self, *terms: EnclosedValue) -> EnclosedValue:
        """In any order, a sum of n terms is off by at most n 2^-53 times their sizes."""
        form, causes = self._weighted_sum([(1.0, term) for term in terms])
        low, high = np.swapaxes([term.range for term in terms], 0, 1)
        rounding = (len(terms) + 8) * 2.0**-51
        values = Range(
            low.sum(axis=0) - rounding * abs(low).sum(axis=0),
            high.sum(axis=0) + rounding * abs(high).sum(axis=0),
        )
        return self._result(form, values, causes)

    def scale(self, a: EnclosedValue, factor: float) -> EnclosedValue:
        if factor == -1:  # This is exact, and an infinite limit must pass through it.
            form = AffineForm(-a.form.centre, -a.form.slopes, a.form.remainder)
            return EnclosedValue(form, Range(-a.range.high, -a.range.low), a.causes)
        form, causes = self._weighted_sum([(factor, a)])
        return self._result(form, ranges.scale(a.range, factor), causes)

    def multiply(self, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
        return self._product(a, b, ranges.multiply(a.range, b.range))

    def square(self, a: EnclosedValue) -> EnclosedValue:
        return self._product(a, a, ranges.square(a.range))

    def divide(self, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
        reciprocal = self.function(FUNCTIONS["reciprocal"], b)
        return self._product(a, reciprocal, ranges.divide(a.range, b.range))

    def _product(self, a: EnclosedValue, b: EnclosedValue, values: Range) -> EnclosedValue:
        linear, causes = self._weighted_sum([(b.form.centre, a), (a.form.centre, b)])
        cross = self.basis.product_of_deviations(a.form, b.form)
        rounding_error = self.rounding * a.form.magnitude * b.form.magnitude
        form = AffineForm(
            a.form.centre * b.form.centre + cross.centre,
            linear.slopes + cross.slopes,
            linear.remainder + cross.remainder + rounding_error,
        )
        causes = causes + cross.remainder * (self._origins(a) + self._origins(b)) / 2
        return self._result(form, values, causes)

    def inexact(self, a: EnclosedValue) -> EnclosedValue:
        low, high = a.range
        margin = 4 * LIBRARY_ACCURACY
        form = a.form._replace(remainder=a.form.remainder + margin * a.form.magnitude)
        values = Range(low - margin * abs(low), high + margin * abs(high))
        return self._result(form, values, a.causes)

    def function(self, function: Elementary, a: EnclosedValue) -> EnclosedValue:
        values = function.values(a.range)
        rounding_error = (2 * LIBRARY_ACCURACY + self.rounding) * values.magnitude
        rounding_error += 2.0**-50 * a.range.magnitude * function.slopes(a.range).magnitude
        third_derivative = function.largest_third_derivative(a.range)
        parabola = Parabola.through(function.evaluate, *a.range, third_derivative, rounding_error)
        form, slope, error = parabola.apply(a.form, self.basis, self.rounding)

        # Where the parabola has failed, the argument's own variation is the cause.
        origins = self._origins(a)
        causes = abs(slope) * a.causes + error * origins
        return self._result(form, values, np.where(np.isfinite(causes).all(0), causes, origins))

    def norm(self, *parts: EnclosedValue) -> EnclosedValue:
        squares = self.sum(*map(self.square, parts))
        return self.inexact(self.function(FUNCTIONS["sqrt"], squares))

    # Choices.

    def _difference(self, a: EnclosedValue, b: EnclosedValue) -> tuple[Range, np.ndarray]:
        """Return the range of a less b, which may be infinite, and the origins of its variation."""
        difference = self.add(a, self.scale(b, -1))
        low = np.where(a.range.low >= b.range.high, 0, -np.inf)
        high = np.where(a.range.high <= b.range.low, 0, np.inf)
        values = Range(np.fmax(difference.range.low, low), np.fmin(difference.range.high, high))
        is_defined = ~np.isnan(a.range.low) & ~np.isnan(b.range.low)
        return values.only_where(is_defined), self._origins(difference)

    def maximum(self, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
        """Across a kink, it exceeds a weighted mean of the two by at most the chord's height."""
        (low, high), origins = self._difference(a, b)
        share_of_a = high / (high - low)
        height = np.maximum(high * (1 - share_of_a), -low * share_of_a) * (1 + self.rounding)
        mean, causes = self._weighted_sum([(share_of_a, a), (1 - share_of_a, b)])
        rounding_error = self.rounding * (a.form.magnitude + b.form.magnitude)
        form = AffineForm(
            mean.centre + height / 2, mean.slopes, mean.remainder + height / 2 + rounding_error
        )
        values = Range(np.maximum(a.range.low, b.range.low), np.maximum(a.range.high, b.range.high))
        across = EnclosedValue(form, values, causes + height / 2 * origins)
        chosen = _select(low >= 0, a, _select(high <= 0, b, across))
        return self._result(chosen.form, values, chosen.causes)

    def absolute(self, a: EnclosedValue) -> EnclosedValue:
        largest = self.maximum(a, self.scale(a, -1))
        return largest._replace(range=Range(np.maximum(largest.range.low, 0), largest.range.high))

    def less(self, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
        (low, high), origins = self._difference(a, b)
        is_true = (high < 0) | (a.range.high < b.range.low)
        values = Range(is_true * 1.0, (low < 0) * 1.0).only_where(~np.isnan(low))
        half_width = (values.high - values.low) / 2
        slopes = np.zeros_like(a.form.slopes)
        form = AffineForm(values.low + half_width, slopes, half_width)
        return EnclosedValue(form, values, half_width * origins)

    def where(self, condition: EnclosedValue, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
        mean, causes = self._weighted_sum([(0.5, a), (0.5, b)])
        half_gap, _ = self._weighted_sum([(0.5, a), (-0.5, b)])
        jump = half_gap.magnitude * (1 + self.rounding)
        either = EnclosedValue(
            mean._replace(remainder=mean.remainder + jump),
            Range(np.minimum(a.range.low, b.range.low), np.maximum(a.range.high, b.range.high)),
            causes + jump * self._origins(condition),
        )
        low, high = condition.range
        chosen = _select(low > 0, a, _select(high < 1, b, either))
        return self._result(chosen.form, chosen.range.only_where(~np.isnan(low)), chosen.causes)


def _select(mask: np.ndarray, a: EnclosedValue, b: EnclosedValue) -> EnclosedValue:
    *form, low, high, causes = map(np.where, [mask] * 6, _arrays(a), _arrays(b))
    return EnclosedValue(AffineForm(*form), Range(low, high), causes)


def _shares(amounts: np.ndarray) -> np.ndarray:
    return np.nan_to_num(amounts / amounts.sum(axis=0), posinf=0)
