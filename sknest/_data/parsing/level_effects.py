"""Tell from the targets whether a column's values act as levels or as quantities."""

import numpy as np
from scipy import special

from sknest._data.columns.base import ColumnContext
from sknest._data.columns.counters import row_ids_apart_from
from sknest._data.columns.outcomes import as_outcomes

_SIGNIFICANCE = 1e-3
_MIN_SHARE = 0.2  # Of the variance that the values explain, this much must follow no trend.


def has_level_effects(context: ColumnContext, j: int, values: np.ndarray) -> bool:
    """Tell whether rows of one value agree clearly more than rows of neighbouring values do.

    ``values`` are the numbers in column ``j`` of the context's rows, with NaN where there is none.
    This is an F-test of the steps between neighbouring means, against the variance about them.
    """
    rows = _distinct_rows(context, j, values)
    _, groups, sizes = np.unique(values[rows], return_inverse=True, return_counts=True)
    n_repeats = len(rows) - len(sizes)
    if len(sizes) < 2 or not n_repeats:
        return False
    outcomes = as_outcomes(context.y[rows], context.classifies)
    means = np.column_stack([np.bincount(groups, outcome) / sizes for outcome in outcomes.T])
    variance_within = np.square(outcomes - means[groups]).sum() / n_repeats
    squared_steps = np.square(np.diff(means, axis=0)).sum(axis=1)
    step_weights = 1 / (1 / sizes[:-1] + 1 / sizes[1:])
    variance_between = np.mean(step_weights * squared_steps)

    # Successive steps share a mean, so that three of them have two degrees of freedom.
    degrees_of_freedom = max(1, 2 * len(squared_steps) / 3)
    critical_ratio = special.fdtri(degrees_of_freedom, n_repeats, 1 - _SIGNIFICANCE)
    is_significant = variance_between > critical_ratio * variance_within

    level_variance = (variance_between - variance_within) / (2 * step_weights.mean())
    explained_variance = outcomes.var(axis=0).sum() - variance_within
    return bool(is_significant and level_variance > _MIN_SHARE * explained_variance)


def _distinct_rows(context: ColumnContext, j: int, values: np.ndarray) -> np.ndarray:
    """Return the rows that have a value. Copies agree whatever the column is, and count once."""
    rows = np.flatnonzero(~np.isnan(values))
    other_cells = row_ids_apart_from(context, j)[rows]
    _, first_rows = np.unique(
        np.column_stack([other_cells, values[rows]]), axis=0, return_index=True
    )
    if len(np.unique(other_cells)) < len(first_rows) / 2:
        return rows  # The other columns have so few values that rows are equal by chance.
    return rows[first_rows]
