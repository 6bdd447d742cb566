"""Argument checks that the modules share."""

from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Any

MAX_PARAMETERS = 2**30


def count(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def layer_sizes(name: str, value: Any) -> tuple[int, ...]:
    """Read one width, or a sequence of them."""
    sizes = value if isinstance(value, Iterable) else [value]
    return tuple(count(f"Each width in {name}", size) for size in sizes)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def affordable(n_parameters: int, remedy: str) -> None:
    if n_parameters > MAX_PARAMETERS:
        raise ValueError(
            f"This model needs {n_parameters:,} parameters, and the limit is "
            f"{MAX_PARAMETERS:,}. {remedy}"
        )
