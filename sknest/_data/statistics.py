"""Weighted statistics of one column, in float64 and safe from overflow."""

from typing import Any

import numpy as np


def quantiles(values: np.ndarray, weight: np.ndarray | None, levels: Any) -> np.ndarray:
    """Return values of the sample itself, as if each row were repeated by its weight."""
    if weight is None:
        ranks = np.ceil(np.multiply(levels, len(values))).astype(np.intp) - 1
        return np.sort(values)[np.maximum(ranks, 0)]
    return np.quantile(values, levels, weights=weight, method="inverted_cdf")


def mean_and_deviation(values: np.ndarray, weight: np.ndarray | None) -> tuple[float, float]:
    """Return the mean and the standard deviation."""
    unit = np.abs(values).max() or 1.0  # In this unit, no square overflows.
    mean = np.average(values / unit, weights=weight)
    variance = np.average((values / unit - mean) ** 2, weights=weight)
    return mean * unit, variance**0.5 * unit


def median_and_spread(values: np.ndarray, weight: np.ndarray | None) -> tuple[float, float]:
    """Return the median and the interquartile range.

    If that range is zero, the spread is the median distance of the other values from the median.
    """
    low, median, high = quantiles(values, weight, [0.25, 0.5, 0.75])
    if high > low:
        return median, high - low
    differs = values != median
    if not differs.any():
        return median, 0.0
    if weight is not None:
        weight = weight[differs]
    return median, float(quantiles(np.abs(values[differs] - median), weight, 0.5))


def is_constant(low: Any, high: Any) -> Any:
    """Tell whether a range is no more than rounding error."""
    return high / 2 - low / 2 <= 4 * np.finfo(float).eps * np.maximum(np.abs(low), np.abs(high))
