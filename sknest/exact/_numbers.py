"""Exact numbers: GMP rationals inside the package, ``Fraction`` at its surface."""

import math
import numbers
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from gmpy2 import iroot, mpq, mpz

# Anything with an exact value: an int, a float, a Fraction, or a NumPy or gmpy2 scalar.
Number: TypeAlias = Any
# A gmpy2.mpq. Mixing one with a float rounds silently, so every input passes through `rational`.
Rational: TypeAlias = Any

ZERO = mpq(0)
ONE = mpq(1)

# GMP ends the process when it runs out of memory, so no single number may be longer than this.
_MAX_EXPONENT = 2**27


def rational(value: Number) -> Rational:
    """Take a number at its exact value; for a float, that is its binary value."""
    if type(value) is mpq:
        return value
    if isinstance(value, int):
        return mpq(value)
    if isinstance(value, numbers.Rational):
        return mpq(int(value.numerator), int(value.denominator))
    try:
        return mpq(*value.as_integer_ratio())
    except AttributeError:
        raise TypeError(f"Expected an int, a float or a Fraction, but got {value!r}.") from None
    except (OverflowError, ValueError):
        raise ValueError(f"Exact networks work on finite numbers, but got {value!r}.") from None


def to_fraction(value: Rational) -> Fraction:
    return Fraction(int(value.numerator), int(value.denominator))


def to_float(value: Rational) -> float:
    """Return the nearest float, whatever the rounding mode of the gmpy2 context."""
    try:
        return int(value.numerator) / int(value.denominator)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def float_above(value: Rational) -> float:
    """Return the smallest float that is at least `value`."""
    nearest = to_float(value)
    if nearest == math.inf or (nearest > -math.inf and rational(nearest) >= value):
        return nearest
    return math.nextafter(nearest, math.inf)


def power_of_two(exponent: int) -> Rational:
    """Return ``2**exponent``, unless it is too long to compute with."""
    if abs(exponent) > _MAX_EXPONENT:
        raise ValueError(
            f"This construction needs a weight of {describe(abs(exponent))} bits, but the limit "
            f"is {_MAX_EXPONENT:,}. Ask for a smaller network."
        )
    return mpq(1 << exponent) if exponent >= 0 else mpq(1, 1 << -exponent)


def ceil_log2(value: Rational) -> int:
    """Return the smallest integer e with ``2**e >= value``, for a positive value."""
    top = int(value.numerator)
    bottom = int(value.denominator)
    if top > bottom:
        return ((top - 1) // bottom).bit_length()
    return 1 - (bottom // top).bit_length()


def round_up(value: Rational) -> Rational:
    """Round a bound of at least 0 up to 53 significant bits, at any scale, to keep it short."""
    if not value:
        return ZERO
    unit = power_of_two(ceil_log2(value) - 53)
    return math.ceil(value / unit) * unit


def ceil_root(value: Rational, order: int) -> int:
    """Return the smallest integer r with ``r**order >= value``, for a value of at least 0."""
    root, is_exact = iroot(math.ceil(value), order)
    return int(root) if is_exact else int(root) + 1


def pack_digits(digits: np.ndarray, base: int) -> Rational:
    """Return the number ``0.d_1 d_2...`` in a base of at most ten."""
    text = (digits.astype(np.uint8) + ord("0")).tobytes().decode()
    return mpq(mpz(text, base), mpz(base) ** len(digits))


def describe(count: int) -> str:
    """Write out a count that may have more digits than `str` allows."""
    if count < 10**15:
        return f"{count:,}"
    exponent = math.log10(count)
    return f"about {10 ** (exponent % 1):.1f}e{int(exponent)}"
