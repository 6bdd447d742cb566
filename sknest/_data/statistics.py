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
    unit = np.abs(values).max() or 1.0
    mean = np.average(values / unit, weights=weight)
    return mean * unit, np.average((values / unit - mean) ** 2, weights=weight) ** 0.5 * unit


def median_and_spread(values: np.ndarray, weight: np.ndarray | None) -> tuple[float, float]:
    """The spread is the interquartile range or, if that is zero, the typical departure."""
    low, median, high = quantiles(values, weight, [0.25, 0.5, 0.75])
    if high > low:
        return median, high - low
    departs = values != median
    if not departs.any():
        return median, 0.0
    weight = None if weight is None else weight[departs]
    return median, float(quantiles(np.abs(values[departs] - median), weight, 0.5))


def is_constant(low: Any, high: Any) -> Any:
    """Tell whether a range is no more than rounding error."""
    return high / 2 - low / 2 <= 4 * np.finfo(float).eps * np.maximum(np.abs(low), np.abs(high))
