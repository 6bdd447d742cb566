"""The smallest multilinear table, and the smallest tensor Chebyshev series, with a given error.

Errors are measured on test points and not proved, which favours both.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from scipy.interpolate import RegularGridInterpolator

from benchmarks._shared.simulators import Simulator
from sknest.exact._chebyshev import ChebyshevSeries, basis

MAX_TABLE_ENTRIES = 30_000_000
MAX_COEFFICIENTS = 1_000_000
_MAX_DEGREE = 1000
_N_TEST_POINTS = 40_000


def unit_test_points(n_inputs: int, n_points: int = _N_TEST_POINTS, seed: int = 0) -> np.ndarray:
    """Return random points of the unit cube. Many lie on its faces, where errors tend to peak."""
    return np.random.default_rng(seed).uniform(-0.15, 1.15, (n_points, n_inputs)).clip(0, 1)


def values_at(formula: Simulator, unit: np.ndarray) -> np.ndarray:
    low, high = np.transpose(formula.bounds)
    return formula(low + unit * (high - low))


def _values_on_grid(formula: Simulator, axes: list[np.ndarray]) -> np.ndarray:
    coordinates = [
        low + axis * (high - low) for axis, (low, high) in zip(axes, formula.bounds, strict=True)
    ]
    return formula.formula(*np.meshgrid(*coordinates, indexing="ij", sparse=True))


def table(formula: Simulator, counts: list[int]) -> np.ndarray:
    """Return the function's values on an even grid."""
    return _values_on_grid(formula, [np.linspace(0, 1, count) for count in counts])


def series(formula: Simulator, counts: list[int]) -> np.ndarray:
    """Return the coefficients of the interpolant at Chebyshev nodes."""
    axes = [(chebpts1(count) + 1) / 2 for count in counts]
    values = _values_on_grid(formula, axes)
    for nodes in axes:  # Each product moves the finished axis to the end.
        values = np.tensordot(values, np.linalg.inv(basis(nodes, len(nodes) - 1)), (0, 1))
    return values


def smallest_table(formula: Simulator, tol: float) -> np.ndarray | None:
    unit = unit_test_points(len(formula.bounds))
    expected = values_at(formula, unit)

    def error(counts: list[int]) -> float:
        axes = [np.linspace(0, 1, count) for count in counts]
        return abs(RegularGridInterpolator(axes, table(formula, counts))(unit) - expected).max()

    counts = _fewest_nodes(error, len(formula.bounds), tol, MAX_TABLE_ENTRIES, max_count=100_000)
    return None if counts is None else table(formula, counts)


def smallest_series(formula: Simulator, tol: float) -> np.ndarray | None:
    unit = unit_test_points(len(formula.bounds))
    expected = values_at(formula, unit)

    def error(counts: list[int]) -> float:
        return abs(ChebyshevSeries.from_dense(series(formula, counts))(unit) - expected).max()

    counts = _fewest_nodes(error, len(formula.bounds), tol, MAX_COEFFICIENTS, max_count=_MAX_DEGREE)
    return None if counts is None else series(formula, counts)


def _fewest_nodes(
    error: Callable[[list[int]], float], n_axes: int, tol: float, max_entries: int, max_count: int
) -> list[int] | None:
    """Grow the axis that helps most until `tol` is met, and then shrink each while it still is."""
    counts = [2] * n_axes
    current = error(counts)
    while current > tol:
        trials = [_scaled(counts, axis, 1.25) for axis in range(n_axes)]
        errors = [error(trial) for trial in trials]
        if min(errors) > 0.98 * current:  # The errors of several axes are about equal.
            counts = [trial[axis] for axis, trial in enumerate(trials)]
        else:
            counts = trials[int(np.argmin(errors))]
        if math.prod(counts) > max_entries or max(counts) > max_count:
            return None
        current = error(counts)

    for factor in 0.5, 0.8, 0.95, 0.99:
        while True:
            trials = [_scaled(counts, axis, factor) for axis in range(n_axes) if counts[axis] > 2]
            errors = [error(trial) for trial in trials]
            if min(errors, default=math.inf) > tol:
                break
            counts = trials[int(np.argmin(errors))]
    return counts


def _scaled(counts: list[int], axis: int, factor: float) -> list[int]:
    """Change one count by about this factor, and by at least 1."""
    rounded = math.ceil if factor > 1 else math.floor
    return [*counts[:axis], max(rounded(counts[axis] * factor), 2), *counts[axis + 1 :]]
