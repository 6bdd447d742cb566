"""Find the cells of a table that are gaps, unknown levels, or numbers outside their range."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sknest._data.columns.numbers import Numbers
from sknest._data.encoder import Encoder
from sknest._data.table import Index, Table

_FARTHEST = 1e12  # Spans. A greater distance could overflow.


class NovelCells(NamedTuple):
    """A distance is in spans of the column's range, and is negative below it.

    It is NaN for a gap, an unknown level, and a change in a column that was constant.
    """

    rows: np.ndarray
    columns: np.ndarray
    distances: np.ndarray

    @staticmethod
    def joined(parts: Iterable["NovelCells"]) -> "NovelCells":
        none = NovelCells(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
        return NovelCells(*map(np.concatenate, zip(none, *parts, strict=True)))

    def where(self, is_kept: np.ndarray) -> "NovelCells":
        return NovelCells(*(each[is_kept] for each in self))


def all_extents(encoder: Encoder, spare_extents: np.ndarray) -> np.ndarray:
    """Return the range of each column of the table: the encoder's, or else the spare one."""
    extents = spare_extents.copy()
    for group in encoder.in_use:
        if isinstance(group, Numbers) and group.extents.size:
            extents[:, group.positions] = group.extents
    return extents


def find_novel_cells(
    encoder: Encoder, extents: np.ndarray, table: Table, rows: Index
) -> NovelCells:
    """The cells' rows are counted within ``rows``."""
    if encoder.keeping_sparse(table):
        return _outside_sparse(extents, table.matrix[rows])
    parts = []
    for group in encoder.in_use:
        raw = group.read(table, rows)
        if isinstance(group, Numbers):
            parts.append(_outside_dense(extents, raw, group.positions))
        else:
            found, places = np.nonzero(group.unseen(raw))
            parts.append(NovelCells(found, group.positions[places], np.full(len(found), np.nan)))
    return NovelCells.joined(parts)


def _outside_dense(extents: np.ndarray, raw: np.ndarray, columns: np.ndarray) -> NovelCells:
    low, high = extents[:, columns]
    rows, places = np.nonzero(~((low <= raw) & (raw <= high)))
    return _measured(extents, rows, columns[places], raw[rows, places])


def _outside_sparse(extents: np.ndarray, matrix: sparse.csr_array) -> NovelCells:
    """Read the zeros only of the columns whose range does not hold zero."""
    (low, high), X = extents, sparse.coo_array(matrix, dtype=np.float64, copy=True)
    X.sum_duplicates()
    holds_zero = (low <= 0) & (high >= 0)
    is_outside = holds_zero[X.col] & ~((low[X.col] <= X.data) & (X.data <= high[X.col]))
    entries = _measured(extents, X.row[is_outside], X.col[is_outside], X.data[is_outside])
    full = np.flatnonzero(~holds_zero)
    return NovelCells.joined([entries, _outside_dense(extents, X.tocsr()[:, full].toarray(), full)])


@np.errstate(all="ignore")
def _measured(
    extents: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> NovelCells:
    (low, high), values = extents[:, columns] / 2, values / 2  # Halves cannot overflow.
    distances = ((values - values.clip(low, high)) / (high - low)).clip(-_FARTHEST, _FARTHEST)
    # A constant column has no span to measure by. A gap in one most likely hides the constant.
    is_constant = low == high
    is_the_same = np.isnan(values) | np.isclose(values, low, rtol=1e-6, atol=0)
    cells = NovelCells(rows, columns, np.where(is_constant, np.nan, distances))
    return cells.where(~(is_constant & is_the_same))
