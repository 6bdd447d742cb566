"""The range of each numeric column in training.

An array of extents has shape (2, n_columns): the lowest values, and then the highest. A column's
span is the difference between the two.
"""

import numpy as np

_LARGEST = np.finfo(float).max


def none() -> np.ndarray:
    """Return the empty array that stands for no extents."""
    return np.zeros((2, 0))


@np.errstate(over="ignore")
def one_span_wider(extents: np.ndarray) -> np.ndarray:
    """Go one span beyond each end. A column that has not varied has no span, and so no bounds."""
    low, high = extents
    span = np.where(high > low, high - low, np.inf)
    return np.array([low - span, high + span]).clip(-_LARGEST, _LARGEST)


def including(extents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Widen the extents to hold these rows, in which NaN is missing."""
    low = np.fmin(extents[0], np.fmin.reduce(values, axis=0))
    high = np.fmax(extents[1], np.fmax.reduce(values, axis=0))
    return np.array([low, high])
