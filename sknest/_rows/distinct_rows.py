"""Statistics that rest on at least three different rows, so that a stored model reveals none."""

import numpy as np
from scipy import sparse

from sknest._data.derived import MIN_ROWS
from sknest._rows.encoded_data import EncodedData


def first_copies(data: EncodedData, rows: np.ndarray) -> np.ndarray:
    """Mark the rows that are no copy of an earlier one."""
    labels = rows if data.copies is None else data.copies[rows]
    is_first = np.zeros(len(rows), dtype=bool)
    is_first[np.unique(labels, return_index=True)[1]] = True
    return is_first


def blocks(is_first: np.ndarray) -> np.ndarray:
    """Cut sorted rows into numbered runs, each with three different rows or a few more.

    ``is_first`` is the result of `first_copies`, in the rows' sorted order.
    """
    ranks = (is_first.cumsum() - 1).clip(min=0)
    n_distinct = ranks[-1] + 1
    return ranks * max(n_distinct // MIN_ROWS, 1) // n_distinct


def block_means(values: np.ndarray, block: np.ndarray) -> np.ndarray:
    return np.bincount(block, values) / np.bincount(block)


def shared_values(values: np.ndarray) -> np.ndarray:
    """Return, in order, the values that three rows have, and the means of the rest in threes."""
    distinct, counts = np.unique(values, return_counts=True)
    is_common = counts >= MIN_ROWS
    rare = distinct[~is_common].repeat(counts[~is_common])
    if len(rare) < MIN_ROWS:
        return distinct[is_common]
    means = block_means(rare, blocks(np.ones(len(rare), dtype=bool)))
    return np.union1d(distinct[is_common], means)


def highest(X: sparse.csc_array) -> np.ndarray:
    """Return the mean of each column's three highest values, if none of them is zero.

    A mean with zeros would reveal the other values. So a column with only one or two positive
    values gets the highest result of any other, and a column with none gets 0.
    """
    n_columns = X.shape[1]
    columns, values = _top_values(X)
    means = np.bincount(columns, values / MIN_ROWS, n_columns)
    has_enough = np.bincount(columns[values != 0], minlength=n_columns) == MIN_ROWS
    has_positive = np.bincount(columns[values > 0], minlength=n_columns) > 0
    fallback = np.where(has_positive, means[has_enough].max(initial=0), 0.0)
    return np.where(has_enough, means, fallback)


def _top_values(X: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the values of each column's three highest cells that are not NaN."""
    X.sum_duplicates()
    n_entries = np.diff(X.indptr)
    n_zeros = np.minimum(X.shape[0] - n_entries, MIN_ROWS)  # More could not be among them.
    every_column = np.arange(X.shape[1])
    columns = np.append(every_column.repeat(n_entries), every_column.repeat(n_zeros))
    values = np.append(X.data, np.zeros(n_zeros.sum()))

    order = np.lexsort([-values, columns])  # NaN comes last.
    columns = columns[order]
    values = values[order]
    rank_in_column = np.arange(len(columns)) - columns.searchsorted(columns)
    is_top = (rank_in_column < MIN_ROWS) & ~np.isnan(values)
    return columns[is_top], values[is_top]


def at_even_steps(weight: np.ndarray, count: int) -> np.ndarray:
    """Return ``count`` indices into ``weight``, at even steps of its cumulative sum."""
    ends = weight.cumsum(dtype=float)
    return ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])


def draw_with_capped_weights(weight: np.ndarray, count: int) -> np.ndarray:
    """Return `at_even_steps`, with no row counting for more than the third heaviest."""
    third_heaviest = np.sort(weight)[-MIN_ROWS:][0]
    return at_even_steps(np.minimum(weight, third_heaviest), count)
