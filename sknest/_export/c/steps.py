"""The folded steps in C. Three have forms that are faster for one row, and the rest are traced."""

import numpy as np

from sknest._export.c.arrays import CArray
from sknest._export.c.function import CFunction
from sknest._export.tracing import FloatType
from sknest._model.folded import Hinges, Inputs, Ramps, Step, Terms

_MAX_SUMMED_HINGES = 16  # With more, a search for the piece is faster than a sum in vectors.
_ROUNDING_STEPS = 4  # Ends of ramps that lie within this many roundings are one knot.


def apply_step(step: Step, h: CArray, x: Inputs) -> CArray:
    if type(step) is Ramps:
        return x.xp.concatenate([x.xp.store(h), _interpolate_ramps(step, x)], 0)
    if type(step) is Terms:
        terms = step.coefficients @ _interpolate_ramps(step.operands, x)
        return x.xp.concatenate([x.xp.store(h), _search_hinges(step.activations, terms, x.xp)], 0)
    if type(step) is Hinges:
        is_short = step.knots.shape[1] <= _MAX_SUMMED_HINGES
        return _sum_hinges(step, h, x.xp) if is_short else _search_hinges(step, h, x.xp)
    return step(h, x)


def _interpolate_ramps(ramps: Ramps, x: Inputs) -> CArray:
    """Interpolate between the two knots around each number, instead of summing all its ramps."""
    function: CFunction = x.xp
    n_features, n_channels, _ = ramps.weight.shape
    knots = []
    heights = []
    for slopes, intercepts, weight in zip(
        ramps.slopes, ramps.intercepts, ramps.weight, strict=True
    ):
        is_live = (slopes[:, 0] != 0) & weight.any(axis=0)
        own_knots = _knots(slopes[is_live, 0], intercepts[is_live, 0], function.file.float_type)
        knots.append(own_knots)
        heights.append((weight @ (slopes * own_knots + intercepts).clip(-0.5, 0.5)).T)

    numbers = function.contiguous(x.columns[:n_features])
    channels = function.allocate(n_features * n_channels, 1)
    tables = np.array(list(map(len, knots))), np.concatenate(knots), np.concatenate(heights)
    function.call("interpolate", n_features, n_channels, *tables, numbers, channels)
    return channels


def _knots(slopes: np.ndarray, intercepts: np.ndarray, float_type: FloatType) -> np.ndarray:
    """Return, in order, two or more floats of this type between which a sum of ramps is linear."""
    if not len(slopes):
        return np.array([0.0, 1.0])
    starts, ends = np.sort([(-0.5 - intercepts) / slopes, (0.5 - intercepts) / slopes], axis=0)
    # Each end moves outwards, so that a ramp which is only a step still lies between its own two.
    starts = -_float_above(-starts, float_type)
    ends = _float_above(ends, float_type)

    # A ramp begins where the last one ends, but for rounding. The narrower has the more exact end.
    narrowest_first = np.argsort(ends - starts, kind="stable")
    knots = np.column_stack([starts, ends])[narrowest_first].ravel()
    widths = (ends - starts)[narrowest_first].repeat(2)
    rounding = _ROUNDING_STEPS * np.finfo(float_type).eps * (np.abs(knots) + widths)
    is_near = np.abs(knots[:, None] - knots) <= np.minimum(rounding, widths / 16)[:, None]
    is_repeat = np.tril(is_near, -1).any(axis=1)
    return np.unique(knots[~is_repeat])


def _float_above(values: np.ndarray, float_type: FloatType) -> np.ndarray:
    """Return the nearest float of this type that is above each value, as a float64."""
    rounded = values.astype(float_type)
    return np.where(rounded > values, rounded, np.nextafter(rounded, np.inf)).astype(np.float64)


def _sum_hinges(hinges: Hinges, z: CArray, function: CFunction) -> CArray:
    """Use ``max(z, knot) = (z + knot + abs(z - knot)) / 2``, which gcc vectorises."""
    # A knot that no input falls below adds only to the slope, but its distance could overflow.
    knots = hinges.knots[:, 1:, 0].clip(min=-np.sqrt(np.finfo(function.file.float_type).max))
    half_gains = hinges.gains[:, 0, 1:] / 2
    slope = hinges.gains[:, 0, :1] + half_gains.sum(axis=1, keepdims=True)
    y = z * slope + (hinges.offset + (half_gains * knots).sum(axis=1, keepdims=True))
    for k in np.flatnonzero(half_gains.any(axis=0)):
        y = y + abs(z - knots[:, [k]]) * half_gains[:, [k]]
    return y


def _search_hinges(hinges: Hinges, z: CArray, function: CFunction) -> CArray:
    knots = hinges.knots[:, 1:, 0]
    gains = hinges.gains[:, 0, 1:]
    order = np.argsort(knots, axis=1, kind="stable")  # The padding of a short function is not.
    knots = np.take_along_axis(knots, order, axis=1)
    gains = np.take_along_axis(gains, order, axis=1)

    # On a piece, each knot before it adds to the slope, and each knot after it to the intercept.
    starts = np.insert(knots, 0, -np.inf, axis=1)
    slopes = np.column_stack([hinges.gains[:, 0, 0], gains]).cumsum(axis=1)
    terms = np.column_stack([gains * knots, hinges.offset])
    intercepts = terms[:, ::-1].cumsum(axis=1)[:, ::-1]

    n_functions, n_pieces = starts.shape
    stride = n_pieces if n_functions > 1 else 0
    y = function.allocate(hinges.width, 1)
    function.call("activate", hinges.width, n_pieces, stride, starts, slopes, intercepts, z, y)
    return y
