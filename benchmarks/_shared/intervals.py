"""How 90% prediction intervals are judged. ``ends`` has shape (n_rows, 2)."""

import numpy as np


def is_covered(y: np.ndarray, ends: np.ndarray) -> np.ndarray:
    low, high = ends.T
    return (low <= y) & (y <= high)


def interval_score(y: np.ndarray, ends: np.ndarray) -> float:
    """Return the mean of the width plus 2 / (1 - 0.9) times the distance from y to the interval."""
    low, high = ends.T
    distance = np.maximum(low - y, y - high).clip(min=0)
    return np.mean(high - low + 20 * distance)
