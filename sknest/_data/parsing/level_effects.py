"""Tell from the targets whether a column's values act as levels or as quantities."""

import numpy as np
from scipy import special

from sknest._data.columns.base import ColumnContext
from sknest._data.columns.counters import row_keys

_SIGNIFICANCE = 1e-3
_LEAST_SHARE = 0.2  # Of the variance that the values explain, the part that no trend does.
_MOST_OUTCOMES = 10


def has_level_effects(context: ColumnContext, j: int, values: np.ndarray) -> bool:
    """Tell whether rows of one value agree clearly more than rows of neighbouring values do.

    ``values`` are the numbers in column ``j`` of the study's rows, with NaN where there is none.
    This is an F-test of the steps between neighbouring means, against the variance about them.
    """
    rows = _without_copies(context, j, values)
    _, groups, sizes = np.unique(values[rows], return_inverse=True, return_counts=True)
    n_repeats = len(rows) - len(sizes)
    if len(sizes) < 2 or not n_repeats:
        return False
    outcomes = _outcomes(context.y[rows], context.classifies)
    means = np.column_stack([np.bincount(groups, outcome) / sizes for outcome in outcomes.T])
    within = np.square(outcomes - means[groups]).sum() / n_repeats
    steps = np.square(np.diff(means, axis=0)).sum(axis=1)
    weights = 1 / (1 / sizes[:-1] + 1 / sizes[1:])

    # Successive steps share a mean, so that three of them have two degrees of freedom.
    critical = special.fdtri(max(1, 2 * len(steps) / 3), n_repeats, 1 - _SIGNIFICANCE)
    between = np.mean(weights * steps)
    level_variance = (between - within) / (2 * weights.mean())
    explained = outcomes.var(axis=0).sum() - within
    return bool(between > critical * within and level_variance > _LEAST_SHARE * explained)


def _without_copies(context: ColumnContext, j: int, values: np.ndarray) -> np.ndarray:
    """Return the rows that have a value. Copies agree whatever the column is, and count once."""
    rows = np.flatnonzero(~np.isnan(values))
    others = row_keys(context, apart_from=j)[rows]
    whole_rows = np.column_stack([others, values[rows]])
    _, first = np.unique(whole_rows, axis=0, return_index=True)
    if len(np.unique(others)) < len(first) / 2:
        return rows  # The other columns have so few values that rows are equal by chance.
    return rows[first]


def _outcomes(y: np.ndarray, classifies: bool) -> np.ndarray:
    """Return a column for each common class, or the ranks of each target."""
    if classifies and y.ndim == 1:
        _, classes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        commonest = np.argsort(-sizes, kind="stable")[:_MOST_OUTCOMES]
        return np.equal.outer(classes, commonest).astype(np.float64)
    ranks = []
    for target in y.reshape(len(y), -1).T[:_MOST_OUTCOMES]:
        _, index, sizes = np.unique(target, return_inverse=True, return_counts=True)
        ranks.append((sizes.cumsum() - sizes / 2)[index])
    return np.column_stack(ranks)
