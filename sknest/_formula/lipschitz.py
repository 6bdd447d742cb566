"""Prove a Lipschitz constant of a formula, by enclosing its gradient over tiles.

A value is a `Range`, NaN where undefined. A gradient is an `Interval`, and may be infinite.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from sknest._formula import ranges
from sknest._formula.domain import cover, halve, relative_widths
from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.functions import FUNCTIONS, LIBRARY_ACCURACY, elementary
from sknest._formula.graph import NotTraceableError, ScalarOperation, TracedFormula
from sknest._formula.ranges import Range
from sknest._formula.trace import check_formula, trace, trial_points
from sknest._utils.affine_form import TINY, Basis
from sknest._utils.intervals import Interval, hull
from sknest._utils.progress import blocks
from sknest.exact._domain import Target, sample_outputs

_CLOSE_ENOUGH = 1.01  # The search ends within this factor of a slope that it has seen.
_BATCH_TILES = 512
_MAX_ROUNDS = 100
_MAX_WORK = 2**25  # Tiles, times operations, times inputs.
_BLOCK_VALUES = 2**21
_MARGIN = 1 + 2.0**-40  # Covers the rounding in one operation's steepness.
_CORRECTLY_ROUNDED = "add", "divide", "multiply", "scale", "square", "sqrt"


class _Slopes(NamedTuple):
    """Of one value, over some tiles."""

    gradient: Interval  # Its ends have the shape (n_axes, n_tiles).
    # A bound on the gradient's length. At the tip of a cone, the interval alone would give more.
    steepness: np.ndarray
    rounding: np.ndarray  # How far the computed value may be from the exact one.


class ProvedConstants(NamedTuple):
    lipschitz: np.ndarray  # Of each output's exact formula, in Euclidean distances.
    rounding: float  # How far any value that f returns may be from that.


def prove_lipschitz(f: Target, box: np.ndarray) -> ProvedConstants:
    """Raise NotTraceableError if f cannot be enclosed, may jump, or may be infinitely steep."""
    formula = trace(f, len(box))
    enclose = FormulaEncloser(formula, Basis(len(box)))
    low, high = cover(enclose, box)
    points = trial_points(box)
    values, _ = sample_outputs(f, points)
    check_formula(formula, points, values)

    bounds, _ = _steepness_and_rounding(enclose, low, high)
    seen = np.full(len(formula.outputs), TINY)
    work_per_round = 3 * _BATCH_TILES * len(formula.operations) * len(box)
    for _ in range(int(np.clip(_MAX_WORK // work_per_round, 1, _MAX_ROUNDS))):
        steepest = np.argsort(-_excess(bounds, seen))[:_BATCH_TILES]
        middles = low[steepest] / 2 + high[steepest] / 2
        at_middles, _ = _steepness_and_rounding(enclose, middles, middles)
        seen = np.maximum(seen, np.nan_to_num(at_middles, posinf=0).max(axis=0))
        widths = relative_widths(low[steepest], high[steepest], box, formula.used_inputs)
        is_cut = (_excess(bounds[steepest], seen) > _CLOSE_ENOUGH) & widths.any(axis=1)
        if not is_cut.any():
            break
        cut = steepest[is_cut]
        new_low, new_high = halve(low[cut], high[cut], widths[is_cut].argmax(axis=1))
        new_bounds, _ = _steepness_and_rounding(enclose, new_low, new_high)
        new_bounds = np.minimum(new_bounds, np.tile(bounds[cut], (2, 1)))
        low = np.vstack([np.delete(low, cut, axis=0), new_low])
        high = np.vstack([np.delete(high, cut, axis=0), new_high])
        bounds = np.vstack([np.delete(bounds, cut, axis=0), new_bounds])

    if not np.isfinite(bounds).all():
        tile = bounds.max(axis=1).argmax()
        point = [float(f"{x:.3g}") for x in low[tile] / 2 + high[tile] / 2]
        raise NotTraceableError(
            f"f may jump, or be infinitely steep, near {point}. If it only bends there, write it "
            "with np.maximum or abs in place of np.where."
        )
    _, rounding = _steepness_and_rounding(enclose, low, high)
    if not np.isfinite(rounding).all():
        raise NotTraceableError("f may lose all its digits to rounding.")
    return ProvedConstants(bounds.max(axis=0), float(rounding.max()))


def _excess(bounds: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the largest factor by which each tile's bounds exceed the slopes that were seen."""
    with np.errstate(over="ignore"):
        return (bounds / seen).max(axis=1)


def _steepness_and_rounding(
    enclose: FormulaEncloser, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return both bounds for each tile and output. They are infinite where none is proved."""
    formula: TracedFormula = enclose.formula
    block_tiles = _BLOCK_VALUES // (len(formula.operations) * (formula.n_inputs + 2))
    bounds = []
    for rows in blocks(len(low), min(block_tiles, enclose.block_tiles)):
        values = [value.range for value in enclose.each_value(low[rows], high[rows])]
        slopes: list[_Slopes] = []
        with np.errstate(all="ignore"):
            for operation, result in zip(formula.operations, values, strict=True):
                arguments = [(values[a], slopes[a]) for a in operation.arguments]
                gradient, steepness, rounding = _slopes_of(
                    operation, result, arguments, formula.n_inputs
                )
                length = np.hypot.reduce(gradient.magnitude, axis=0) * _MARGIN
                slopes.append(_Slopes(gradient, np.fmin(steepness * _MARGIN, length), rounding))
        for_outputs = [
            np.where(np.isnan(values[output].low), np.inf, slopes[output][1:])
            for output in formula.outputs
        ]
        bounds.append(np.nan_to_num(np.transpose(for_outputs), nan=np.inf, posinf=np.inf))
    steepness, rounding = np.concatenate(bounds).swapaxes(0, 1)
    return steepness, rounding


def _slopes_of(
    operation: ScalarOperation, result: Range, arguments: list[tuple[Range, _Slopes]], n_axes: int
) -> _Slopes:
    name, _, constant = operation
    values = [value for value, _ in arguments]
    slopes = [each for _, each in arguments]
    zeros = np.zeros((n_axes, len(result.low)))
    if name == "input":
        zeros[int(constant)] = 1
        return _Slopes(Interval.point(zeros), np.ones(len(result.low)), np.zeros(len(result.low)))
    flat = _Slopes(Interval.point(zeros), zeros[0], zeros[0])
    infinite = zeros + np.inf
    unbounded = _Slopes(Interval(-infinite, infinite), infinite[0], infinite[0])

    if name == "constant":
        return flat
    if name in ("less", "not"):
        return _select(result.low == result.high, flat, unbounded)
    if name == "where":
        low, high = values[0]
        return _select(low > 0, slopes[1], _select(high < 1, slopes[2], unbounded))
    if name == "maximum":
        a, b = slopes
        either = _Slopes(hull([a.gradient, b.gradient]), *np.maximum(a[1:], b[1:]))
        return _select(
            values[0].low >= values[1].high, a, _select(values[1].low >= values[0].high, b, either)
        )

    factors = _partial_derivatives(operation, result, values)
    terms = [
        each.gradient * Interval(*factor) for each, factor in zip(slopes, factors, strict=True)
    ]
    steepness = sum(each.steepness * f.magnitude for each, f in zip(slopes, factors, strict=True))
    if name == "norm":  # The largest singular value of the parts' Jacobian is at most this.
        sizes = np.array([each.gradient.magnitude for each in slopes])
        by_rows, by_columns = (sizes.sum(axis=axis).max(axis=0) for axis in (0, 1))
        steepness = np.fmin(steepness, np.sqrt(by_rows) * np.sqrt(by_columns))
    margin = _MARGIN ** len(terms)
    rounding = _own_rounding(name, result, values)
    for each, factor in zip(slopes, factors, strict=True):
        rounding = rounding + np.where(each.rounding > 0, each.rounding * factor.magnitude, 0)
    return _Slopes(
        reduce(Interval.__add__, terms), np.asarray(steepness) * margin, rounding * margin
    )


def _own_rounding(name: str, result: Range, values: list[Range]) -> np.ndarray:
    if name == "sum":
        return (len(values) + 8) * 2.0**-52 * np.sum([value.magnitude for value in values], axis=0)
    if name == "norm":  # Its squares may underflow.
        return (len(values) * 2.0**-52 + LIBRARY_ACCURACY) * result.magnitude + TINY**0.5
    accuracy = 2.0**-52 if name in _CORRECTLY_ROUNDED else 4 * LIBRARY_ACCURACY
    return accuracy * result.magnitude + TINY


def _partial_derivatives(
    operation: ScalarOperation, result: Range, values: list[Range]
) -> list[Range]:
    """Enclose the derivative by each argument."""
    name, _, constant = operation
    ones = np.ones_like(result.low)
    if name == "power" or name in FUNCTIONS:
        return [elementary(name, constant).slopes(values[0])]
    if name in ("add", "sum", "inexact"):
        return [Range(ones, ones)] * len(values)
    if name == "scale":
        return [Range(constant * ones, constant * ones)]
    if name == "multiply":
        return values[::-1]
    if name == "square":
        return [ranges.scale(values[0], 2)]
    if name == "divide":
        by_divisor = ranges.scale(ranges.divide(result, values[1]), -1)
        return [ranges.divide(Range(ones, ones), values[1]), by_divisor]
    assert name in ("absolute", "norm")
    if name == "absolute":
        low, high = values[0]
        return [Range(np.where(low >= 0, 1.0, -1.0), np.where((high > 0) | (low >= 0), 1.0, -1.0))]
    cosines = [ranges.divide(value, result) for value in values]
    return [Range(np.fmax(low, -1), np.fmin(high, 1)) for low, high in cosines]


def _select(mask: np.ndarray, a: _Slopes, b: _Slopes) -> _Slopes:
    low = np.where(mask, a.gradient.low, b.gradient.low)
    high = np.where(mask, a.gradient.high, b.gradient.high)
    return _Slopes(Interval(low, high), *np.where(mask, a[1:], b[1:]))
