"""Directed rounding to float32 or float64, and exact bounds on the error of rounding to nearest."""

import numpy as np

from sknest._export.tracing import FloatType
from sknest.exact._numbers import ZERO, Rational, ceil_log2, power_of_two, rational


@np.errstate(over="ignore", under="ignore")
def nearest_floats(values: np.ndarray, float_type: FloatType) -> np.ndarray:
    """Round to nearest. A value beyond the range of the type becomes infinite."""
    return values.astype(float_type)


@np.errstate(over="ignore", under="ignore")
def floats_above(values: np.ndarray, float_type: FloatType) -> np.ndarray:
    """Return for each float64 the smallest float of the type that is at least as large."""
    nearest = values.astype(float_type)
    return np.where(nearest < values, np.nextafter(nearest, float_type(np.inf)), nearest)


def enclosing_box(box: np.ndarray, float_type: FloatType) -> np.ndarray:
    """Round a box outwards. It then holds every point of the box, before and after its rounding."""
    low = -floats_above(-box[:, 0], float_type)
    high = floats_above(box[:, 1], float_type)
    return np.column_stack([low, high])


def significant_bits(float_type: FloatType) -> int:
    return int(np.finfo(float_type).nmant) + 1


def unit_roundoff(float_type: FloatType) -> Rational:
    """Return the largest relative error of one rounding that does not underflow."""
    return power_of_two(-significant_bits(float_type))


def underflow_error(float_type: FloatType) -> Rational:
    """Return the largest absolute error of one rounding that underflows."""
    return rational(np.finfo(float_type).smallest_subnormal) / 2


def rounding_error(magnitude: Rational, float_type: FloatType) -> Rational:
    """Return the largest error of rounding a number whose absolute value is at most `magnitude`."""
    if magnitude == 0:
        return ZERO
    half_spacing = power_of_two(ceil_log2(magnitude) - 1) * unit_roundoff(float_type)
    return max(half_spacing, underflow_error(float_type))
