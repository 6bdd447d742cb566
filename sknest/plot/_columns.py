"""Find the column that a user names."""

from numbers import Integral
from typing import Any


def find_column(feature: Any, names: list[str]) -> int:
    if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
        return int(feature)
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    raise ValueError(
        f"A feature must be a position from 0 to {len(names) - 1}, or one of {names!r:.300}; "
        f"got {feature!r}."
    )
