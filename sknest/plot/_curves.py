"""The range over which a function is drawn."""

import numpy as np

_N_POINTS, _N_BINS = 400, 40


def span(values: np.ndarray) -> np.ndarray:
    """Return even steps across the middle 99% of each column, so that outliers take no room."""
    low, high = np.quantile(values, [0.005, 0.995], axis=0)
    return np.linspace(low, high, _N_POINTS)


def density(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Count the values in equal bins across the range of ``x``."""
    edges = np.linspace(x.min(), x.max(), _N_BINS + 1)
    return np.histogram(values, edges)[0]
