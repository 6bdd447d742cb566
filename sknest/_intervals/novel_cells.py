"""Find the cells of a table that are gaps, unknown levels, or numbers outside their range.

A column's extents are the two ends of its training range, and its span is their difference.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sknest._data.columns.numbers import Numbers
from sknest._data.encoder import Encoder
from sknest._data.table import Index, Table

_MAX_DISTANCE = 1e12  # In spans. A greater distance could overflow.


class NovelCells(NamedTuple):
    """Three vectors, with an entry for each novel cell.

    A distance is in spans from the nearer end of the column's range, and is negative below it. It
    is NaN for an unknown cell: a gap, a new level, or a change in a column that was constant.
    """

    rows: np.ndarray
    columns: np.ndarray
    distances: np.ndarray

    @staticmethod
    def concatenate(parts: Iterable["NovelCells"]) -> "NovelCells":
        empty = NovelCells(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
        rows, columns, distances = zip(empty, *parts, strict=True)
        return NovelCells(np.concatenate(rows), np.concatenate(columns), np.concatenate(distances))

    def where(self, mask: np.ndarray) -> "NovelCells":
        return NovelCells(self.rows[mask], self.columns[mask], self.distances[mask])

    def unknown(self) -> "NovelCells":
        return self.where(np.isnan(self.distances))

    def out_of_range(self) -> "NovelCells":
        return self.where(~np.isnan(self.distances))


def numeric_groups(encoder: Encoder) -> list[Numbers]:
    """Return the encoder's groups of numbers and of dates."""
    return [group for group in encoder.in_use if isinstance(group, Numbers)]


def all_extents(encoder: Encoder, fallback_extents: np.ndarray) -> np.ndarray:
    """Return each column's extents, of shape (2, n_columns): the encoder's, or else the spare."""
    groups = [group for group in numeric_groups(encoder) if group.extents.size]
    if not groups:
        # This runs for each prediction, and a sparse table may have millions of columns to copy.
        return fallback_extents
    extents = fallback_extents.copy()
    for group in groups:
        extents[:, group.positions] = group.extents
    return extents


def find_novel_cells(
    encoder: Encoder, extents: np.ndarray, table: Table, rows: Index
) -> NovelCells:
    """Return the novel cells of some rows of a table. Their rows are counted within ``rows``."""
    if encoder.sparse_group(table):
        return _novel_sparse_numbers(extents, table.matrix[rows])
    parts = []
    for group in encoder.in_use:
        raw = group.read(table, rows)
        if isinstance(group, Numbers):
            parts.append(_novel_numbers(extents, raw, group.positions))
        else:
            cell_rows, indices = np.nonzero(group.unseen(raw))
            distances = np.full(len(cell_rows), np.nan)
            parts.append(NovelCells(cell_rows, group.positions[indices], distances))
    return NovelCells.concatenate(parts)


def _novel_numbers(extents: np.ndarray, values: np.ndarray, columns: np.ndarray) -> NovelCells:
    """``values`` is a dense matrix of those columns of the table."""
    low, high = extents[:, columns]
    is_inside = (low <= values) & (values <= high)  # False for a gap too.
    rows, indices = np.nonzero(~is_inside)
    return _with_distances(extents, rows, columns[indices], values[rows, indices])


def _novel_sparse_numbers(extents: np.ndarray, matrix: sparse.csr_array) -> NovelCells:
    X = sparse.coo_array(matrix, dtype=np.float64, copy=True)
    X.sum_duplicates()
    low, high = extents
    zero_is_inside = (low <= 0) & (high >= 0)

    # In a column whose range holds zero, only a stored entry can be novel.
    is_inside = (low[X.col] <= X.data) & (X.data <= high[X.col])
    is_novel = zero_is_inside[X.col] & ~is_inside
    among_entries = _with_distances(extents, X.row[is_novel], X.col[is_novel], X.data[is_novel])

    # The other columns are read whole.
    columns = np.flatnonzero(~zero_is_inside)
    in_other_columns = _novel_numbers(extents, X.tocsr()[:, columns].toarray(), columns)
    return NovelCells.concatenate([among_entries, in_other_columns])


@np.errstate(all="ignore")
def _with_distances(
    extents: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> NovelCells:
    """Measure cells that are not within their extents, and drop those that are not novel."""
    # The difference of two halves cannot overflow.
    low, high = extents[:, columns] / 2
    values = values / 2
    distances = (values - values.clip(low, high)) / (high - low)
    distances = distances.clip(-_MAX_DISTANCE, _MAX_DISTANCE)

    # A constant column has no span to measure by. A gap in one most likely hides the constant.
    is_constant = low == high
    distances[is_constant] = np.nan
    is_unchanged = np.isnan(values) | np.isclose(values, low, rtol=1e-6, atol=0)
    return NovelCells(rows, columns, distances).where(~(is_constant & is_unchanged))
