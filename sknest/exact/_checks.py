"""What a construction asks before it starts: are its arguments valid, and is its size allowed?"""

import math
import numbers
from typing import Any

from sknest.exact._numbers import Number, Rational, describe, rational

MAX_HEIGHT = 64
MAX_BITS = 2**30
# Wiring is a Python loop over the non-zero weights, so this limits the time of a build.
MAX_WEIGHTS = 2_000_000


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but got {value!r}.")
    return int(value)


def check_positive(name: str, value: Number) -> Rational:
    try:
        is_positive = 0 < value < math.inf
    except TypeError:
        raise TypeError(f"{name} must be a positive number, but got {value!r}.") from None
    if not is_positive:
        raise ValueError(f"{name} must be positive and finite, but got {value!r}.")
    return rational(value)


def check_size(*, n_weights: int, n_bits: int = 0, advice: str) -> None:
    """Refuse a network whose estimated size is over a limit; `advice` names the way out."""
    if n_bits > MAX_BITS:
        raise ValueError(
            f"This network needs an estimated {describe(n_bits)} bits, but the limit is "
            f"{MAX_BITS:,}. {advice}"
        )
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"This network would take too long to build: it needs an estimated "
            f"{describe(n_weights)} non-zero weights, but the limit is {MAX_WEIGHTS:,}. {advice}"
        )
