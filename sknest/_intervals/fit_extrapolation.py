"""Measure the deviation beyond each column's range, by sweeping some rows along the column."""

import numpy as np

from sknest._data.derived import MIN_ROWS
from sknest._intervals.extrapolation import (
    DISTANCES,
    MAX_LAG,
    N_STEPS,
    deviations_beyond,
    mean_square_changes,
)
from sknest._intervals.novel_cells import numeric_groups
from sknest._intervals.perturbation import NumericColumn, Perturber
from sknest._rows import distinct_rows

_MAX_COLUMNS = 10  # Dates come first, and then the most important numbers.
_MAX_ROWS = 8  # That are swept along one column.
_MIN_OVERLAP = 0.15  # The share of a range that must repeat a cycle, to show that it is one.

# Where a sweep goes, in spans from the lower end of the range. It is symmetric about the middle.
_POSITIONS = np.concatenate([-DISTANCES[::-1], np.linspace(0, 1, N_STEPS + 1), 1 + DISTANCES])
_INSIDE = slice(len(DISTANCES), -len(DISTANCES))
_ABOVE = slice(-len(DISTANCES), None)


def fit_extrapolation(
    perturber: Perturber,
    rows: np.ndarray,
    extents: np.ndarray,
    importances: np.ndarray,
    chance_variance: np.ndarray,
    exponents: np.ndarray,
) -> tuple[list[int], np.ndarray]:
    """Return the positions of the columns that were swept, and their curves as `Novelty` has them.

    The rows to sweep are drawn from ``rows``. ``chance_variance`` is, for each target, the variance
    of an effect that noise alone could cause.
    """
    columns = _columns_to_sweep(perturber, extents, importances)
    curves = np.zeros((len(columns), 2, 1 + len(DISTANCES), len(exponents)))
    for curve, column in zip(curves, columns, strict=True):
        # A date gets the most rows, as does a number of twice the mean importance.
        share = 1 if column.group.takes_dates else importances[column.position] * len(columns) / 2
        n_rows = int(np.clip(share * _MAX_ROWS, MIN_ROWS, _MAX_ROWS))
        drawn = rows[distinct_rows.draw_with_capped_weights(perturber.data.weight[rows], n_rows)]

        low, high = extents[:, column.position]
        middle = low / 2 + high / 2  # Halves cannot overflow.
        half_span = high / 2 - low / 2
        values = middle + (2 * _POSITIONS - 1) * half_span
        outputs, log_scales = perturber.sweep(column, drawn, values)
        units = np.exp(exponents * log_scales)
        min_roughness = _roughness_hidden_by_cycle(perturber, column, drawn, low, high)

        # Read backwards, the sweep ends below the range. At distance 0 a curve stays 0.
        for side, direction in enumerate([-1, 1]):
            curve[side, 1:] = deviations_beyond(
                effect=outputs[:, ::direction][:, _INSIDE],
                continuation=outputs[:, ::direction][:, _ABOVE],
                units=units[:, ::direction][:, _INSIDE],
                min_roughness=min_roughness,
                chance_variance=chance_variance,
            )
    return [column.position for column in columns], curves


def _columns_to_sweep(
    perturber: Perturber, extents: np.ndarray, importances: np.ndarray
) -> list[NumericColumn]:
    columns = []
    for group in numeric_groups(perturber.ensemble.encoder):
        low, high = extents[:, group.positions]
        varying = np.flatnonzero(low < high)
        by_importance = varying[np.argsort(-importances[group.positions[varying]], kind="stable")]
        columns += [NumericColumn(group, index) for index in by_importance[:_MAX_COLUMNS].tolist()]
    columns.sort(key=lambda column: (not column.group.takes_dates, -importances[column.position]))
    return columns[:_MAX_COLUMNS]


def _roughness_hidden_by_cycle(
    perturber: Perturber, column: NumericColumn, rows: np.ndarray, low: float, high: float
) -> np.ndarray:
    """Return the `mean_square_changes` that a date's longest cycle may have absorbed.

    Over a few years, the time of year can fit much of a random walk. A true season cancels in the
    difference from the year before, and a random walk does not.
    """
    cycle = column.longest_cycle()
    if cycle is None:
        return np.zeros(1)
    overlap = 1 - cycle.period / (high - low)
    if overlap < _MIN_OVERLAP:  # Nothing shows that the cycle repeats, so all of it counts.
        times = np.linspace(low, high, N_STEPS + 1)
        effect = perturber.sweep(column, rows, times, cycle_times=times).outputs
        return mean_square_changes(effect, length=1.0, max_lag=MAX_LAG)
    times = np.linspace(low + cycle.period, high, N_STEPS + 1)
    now = perturber.sweep(column, rows, times, cycle_times=times).outputs
    a_period_before = perturber.sweep(column, rows, times - cycle.period, cycle_times=times).outputs
    max_lag = min(MAX_LAG, overlap / 2)
    return mean_square_changes(now - a_period_before, length=overlap, max_lag=max_lag)
