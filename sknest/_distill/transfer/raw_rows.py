"""Put new rows together from the cells of a user's X, as a table of the same type."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sknest._data.reading.records import is_records
from sknest._data.table import Table, as_array


class RawRows:
    """A user's X: a data frame, a list of dicts, a sparse matrix or an array."""

    def __init__(self, X: Any, table: Table) -> None:
        self.table = table
        self.source: Any = nw.from_native(X, eager_only=True, pass_through=True)
        if table.matrix is not None:
            self.source = table.matrix
        elif table.names is None:
            self.source = as_array(X)

    def take(self, rows: np.ndarray) -> Any:
        """Return a copy of some rows, which a teacher may overwrite."""
        if is_records(self.source):
            return [dict(self.source[row]) for row in rows]
        if isinstance(self.source, nw.DataFrame):
            return self.source[rows].to_native()
        return self.source[rows]

    def mix(
        self, first: np.ndarray, second: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> Any:
        """Return the ``first`` rows, each with about that share of its cells from a ``second``."""
        if sparse.issparse(self.source):
            return self._mix_sparse(first, second, shares, rng)
        n_columns = self.table.shape[1]
        rows_by_column = np.where(rng.random((n_columns, len(first))) < shares, second, first)
        if is_records(self.source):
            keys = self.table.names or []
            return [
                {key: self.source[row][key] for key, row in zip(keys, rows, strict=True)}
                for rows in rows_by_column.T.tolist()
            ]
        if isinstance(self.source, nw.DataFrame):
            columns = zip(self.source.iter_columns(), rows_by_column, strict=True)
            mixed = {series.name: nw.maybe_reset_index(series[rows]) for series, rows in columns}
            return nw.from_dict(mixed).to_native()
        return self.source[rows_by_column.T, np.arange(n_columns)]

    def _mix_sparse(
        self, first: np.ndarray, second: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> Any:
        """Only the cells that either row has stored are drawn for."""
        firsts = self.source[first].tocoo()
        seconds = self.source[second].tocoo()
        rows = np.append(firsts.row, seconds.row)
        columns = np.append(firsts.col, seconds.col)
        cells = rows.astype(np.int64) * self.table.shape[1] + columns
        distinct_cells, cell_ids = np.unique(cells, return_inverse=True)
        is_from_second = rng.random(len(distinct_cells))[cell_ids] < shares[rows]
        is_used = is_from_second == (np.arange(len(cells)) >= firsts.nnz)
        values = np.append(firsts.data, seconds.data)[is_used]
        return type(self.source)((values, (rows[is_used], columns[is_used])), shape=firsts.shape)

    def with_strings(self, X: Any, j: int, strings: dict[int, str]) -> Any:
        """Put strings in some rows of a column of X, which is a result of `mix` or `take`."""
        if isinstance(self.source, nw.DataFrame):
            frame = nw.from_native(X, eager_only=True)
            if not strings or frame[:, j].dtype != nw.String:  # A category takes no new value.
                return X
            column = frame[:, j].scatter(list(strings), list(strings.values()))
            return frame.with_columns(column).to_native()
        key = (self.table.names or [])[j] if is_records(X) else j
        for row, string in strings.items():
            X[row][key] = string
        return X

    def can_move(self, j: int) -> bool:
        """Tell whether `moved` can change a numeric column: not if it is text, for example."""
        if isinstance(self.source, nw.DataFrame):
            dtype = self.source[:, j].dtype
            return dtype.is_float() or dtype.is_integer() or dtype in (nw.Datetime, nw.Date)
        if self.table.matrix is not None:
            return True
        first_cell = self.table.column(j)[0]
        return j not in self.table.parsed and isinstance(first_cell, int | float | np.number)

    def moved(self, X: Any, table: Table, moves: dict[int, np.ndarray]) -> Any:
        """Copy a result of `mix`, and add these numbers or seconds to its columns."""
        if isinstance(self.source, nw.DataFrame):
            frame = nw.from_native(X, eager_only=True)
            return frame.with_columns(_plus(frame[:, j], moves[j]) for j in moves).to_native()
        if is_records(X):
            copy = [dict(row) for row in X]
            for j, move in moves.items():
                for row in np.flatnonzero(move):
                    copy[row][(table.names or [])[j]] = float(table.numbers(j)[row] + move[row])
            return copy
        X = X.copy()
        for j, move in moves.items():
            is_moved = move != 0
            X[is_moved, j] = table.numbers(j)[is_moved] + move[is_moved]
        return X


def _plus(series: nw.Series[Any], move: np.ndarray) -> nw.Series[Any]:
    if not series.dtype.is_numeric():
        move = (move * 1e6).astype("timedelta64[us]")
    addend = nw.new_series("move", move, backend=series.implementation)
    return (series + addend).cast(series.dtype)
