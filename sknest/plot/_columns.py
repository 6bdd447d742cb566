"""Find the column that a user names, and the range over which to draw a function of it."""

from numbers import Integral
from typing import Any

import numpy as np

_N_POINTS = 400
_N_BINS = 40


def find_column(feature: Any, names: list[str]) -> int:
    """Return the position of a feature that is given by its position or its name."""
    if isinstance(feature, Integral) and 0 <= int(feature) < len(names):
        return int(feature)
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    raise ValueError(
        f"A feature must be a position from 0 to {len(names) - 1}, or one of {names!r:.300}; "
        f"got {feature!r}."
    )


def points_to_draw(values: np.ndarray) -> np.ndarray:
    """Return even steps across the middle 99% of each column, so that outliers take no room."""
    low, high = np.quantile(values, [0.005, 0.995], axis=0)
    return np.linspace(low, high, _N_POINTS)


def histogram(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Count the values in equal bins across the range of ``x``."""
    edges = np.linspace(x.min(), x.max(), _N_BINS + 1)
    return np.histogram(values, edges)[0]
