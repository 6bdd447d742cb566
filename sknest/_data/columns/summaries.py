"""The statistics of numeric columns from which their scaling is made."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sknest._data import statistics as stats
from sknest._data.columns.base import N_RAMPS, QUANTILE_LEVELS, ColumnContext
from sknest._data.rounding import without_rounding
from sknest._data.table import Index, Table


class Summaries(NamedTuple):
    """Each field has an entry for each column."""

    centre: np.ndarray
    spread: np.ndarray  # Zero for a constant column.
    fill: np.ndarray  # What stands in for a missing value: the median, or 0 in a sparse table.
    is_empty: np.ndarray
    has_gaps: np.ndarray  # False for an empty column.
    has_many_values: np.ndarray  # More than two. False in a sparse table.
    quantiles: np.ndarray  # A row for each column, from its minimum to its maximum. 0 if sparse.

    @classmethod
    def zeros(cls, n_columns: int, n_quantiles: int) -> Self:
        return cls(
            centre=np.zeros(n_columns),
            spread=np.zeros(n_columns),
            fill=np.zeros(n_columns),
            is_empty=np.zeros(n_columns, dtype=bool),
            has_gaps=np.zeros(n_columns, dtype=bool),
            has_many_values=np.zeros(n_columns, dtype=bool),
            quantiles=np.zeros((n_columns, n_quantiles)),
        )

    def take(self, indices: np.ndarray | list[int]) -> Self:
        return type(self)(*(array[indices] for array in self))


def summarize(context: ColumnContext, positions: list[int]) -> Summaries:
    """Summarise these columns over the training rows, with the rows' weights."""
    if context.table.is_sparse:
        return _summarize_sparse(context).take(positions)
    summaries = Summaries.zeros(len(positions), N_RAMPS + 1)
    for index, j in enumerate(positions):
        values, weight = _present_values(context, j)
        if not len(values):
            summaries.is_empty[index] = True
            continue
        quantiles = stats.quantiles(values, weight, QUANTILE_LEVELS)
        low, median, high = quantiles[[0, N_RAMPS // 2, -1]]
        summaries.has_gaps[index] = len(values) < len(context.y)
        summaries.fill[index] = median
        if stats.is_constant(low, high):
            summaries.centre[index] = median
            summaries.quantiles[index] = median
            continue
        centre, spread = _centre_and_spread(values, weight, context.params["scaling"])
        summaries.centre[index] = centre
        summaries.spread[index] = spread
        summaries.has_many_values[index] = ((low < values) & (values < high)).any()
        summaries.quantiles[index] = quantiles
    return summaries


def sparse_rows(table: Table, rows: Index) -> sparse.csr_array:
    """Return a float64 copy of some rows of a sparse table, with no duplicate and no infinity."""
    X = sparse.csr_array(table.matrix[rows], dtype=np.float64, copy=True)
    X.sum_duplicates()
    is_infinite = np.isinf(X.data)
    if is_infinite.any():
        raise table.infinity_error(X.indices[is_infinite.argmax()])
    return X


def _present_values(context: ColumnContext, j: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a column's values without gaps and rounding errors, and their weights."""
    values = context.table.numbers(j)[context.rows].astype(np.float64)
    weight = context.weight
    if np.isinf(values).any():
        raise context.table.infinity_error(j)
    is_present = ~np.isnan(values)
    if not is_present.all():
        values = values[is_present]
        weight = None if weight is None else weight[is_present]
    return without_rounding(values), weight


def _centre_and_spread(
    values: np.ndarray, weight: np.ndarray | None, scaling: str | None
) -> tuple[float, float]:
    if scaling == "robust":
        return stats.median_and_spread(values, weight)
    if scaling:
        return stats.mean_and_deviation(values, weight)
    return 0.0, 1.0


def _summarize_sparse(context: ColumnContext) -> Summaries:
    """Summarise every column. The spread is the root mean square of its non-zero values.

    The centre is 0, since subtracting anything else would make the table dense.
    """
    X = sparse_rows(context.table, context.rows)
    n_columns = X.shape[1]
    summaries = Summaries.zeros(n_columns, n_quantiles=2)
    is_missing = np.isnan(X.data)
    summaries.has_gaps[X.indices[is_missing]] = True
    X.data[is_missing] = 0
    X.eliminate_zeros()

    low = X.min(axis=0).toarray().ravel()
    high = X.max(axis=0).toarray().ravel()
    spread = np.ones(n_columns)
    if context.params["scaling"]:
        if context.weight is None:
            weight = np.ones(X.nnz)
        else:
            weight = np.repeat(context.weight, np.diff(X.indptr))
        unit = np.maximum(-low, high)  # In this unit, no square overflows.
        squares = np.bincount(X.indices, weight * (X.data / unit[X.indices]) ** 2, n_columns)
        total_weight = np.bincount(X.indices, weight, n_columns)
        spread = unit * np.sqrt(squares / np.where(total_weight > 0, total_weight, 1))
    return summaries._replace(spread=np.where(stats.is_constant(low, high), 0, spread))
