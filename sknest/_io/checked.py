"""Checked reads from a stored state, which may be damaged or forged."""

from typing import Any

import numpy as np


def read(state: Any, key: str, *types: type) -> Any:
    if not isinstance(state, dict) or key not in state:
        raise ValueError(f"{key!r} is missing")
    if type(state[key]) not in types:
        raise ValueError(f"{key!r} has the wrong type, {type(state[key]).__name__}")
    return state[key]


def read_count(state: Any, key: str, largest: int) -> int:
    if not 0 <= (count := read(state, key, int)) <= largest:
        raise ValueError(f"{key!r} is not between 0 and {largest}")
    return count


def read_array(state: Any, key: str, dtype: type, *shape: int | None) -> np.ndarray:
    """Read a finite array. None in `shape` stands for any length."""
    array = read(state, key, np.ndarray, np.memmap)
    if array.dtype != dtype or array.ndim != len(shape):
        raise ValueError(f"{key!r} is not a {len(shape)}-dimensional {dtype.__name__} array")
    if any(wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)):
        raise ValueError(f"{key!r} has the wrong shape, {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{key!r} is not finite")
    return array
