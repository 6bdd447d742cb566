"""Read what people pass as X, column by column, without copying it."""

import datetime
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sknest._data.cells import (
    DATES,
    NUMBERS,
    TIMES,
    array_in_seconds,
    cell_in_seconds,
    is_blank,
    is_missing,
    number_in_text,
    short_repr,
)
from sknest._data.reading import records
from sknest._data.reading.code_memo import CodeMemo
from sknest._data.reading.series import FrameColumn, frame_columns

Index = np.ndarray | slice
MAX_CELLS_AT_ONCE = 2**18  # A larger table is converted a chunk of rows at a time.


def as_array(cells: Any) -> np.ndarray:
    """Make an array. NumPy alone would turn the numbers and NaNs beside a string into strings."""
    array = np.asarray(cells)
    if isinstance(cells, list | tuple) and array.dtype.kind in "US":
        return np.asarray(cells, dtype=object)
    return array


class Table:
    """One interface to an array, a list of rows or of dicts, a sparse matrix, or a data frame.

    Throughout, ``j`` is the position of a column. A table remembers what it has converted, so X
    must not change while the table is in use.

    The columns of a list of dicts are those of ``keys``, or else all that it has.
    """

    def __init__(self, X: Any, keys: list[Any] | None = None) -> None:
        self.names: list[Any] | None = None
        self.matrix: Any = None  # The whole table, if it is one matrix of numbers.
        self.parsed: dict[int, np.ndarray] = {}  # The numbers that a notation has read.
        # What a call that trains has made of each column of text. Its scores are cross-fitted.
        self.encoded_text: dict[int, np.ndarray] = {}
        self.zones: dict[int, datetime.tzinfo | None] = {}  # Of the columns parsed as dates.
        self.rows_of_totals: list[int] = []  # Those that were set aside, subtotals included.
        self._converted: dict[int, np.ndarray] = {}  # The numbers of columns without a notation.
        self._whole_blocks: dict[bytes, np.ndarray] = {}  # See `block`. The key is the columns.
        self._columns: dict[int, np.ndarray] = {}  # Those of a frame are read when needed.
        self._frame_columns: list[FrameColumn] = []
        self._factorized: dict[int, tuple[list[Any], np.ndarray]] = {}
        self._codes_by_cell: dict[tuple[int, Any], Any] = {}  # See `codes`.
        self._first_times: dict[int, Any] = {}  # See `records.find_time_columns`.
        if records.is_records(X):
            self._read_records(X, records.all_keys(X) if keys is None else keys)
            return
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            self._read_frame(frame)
        else:
            self._read_array(X)

    def _read_records(self, X: records.Records, keys: list[Any]) -> None:
        self.names = keys
        self.shape = len(X), len(keys)
        _check_not_empty(self.shape)
        self._columns = dict(enumerate(records.read_columns(X, keys)))
        self._first_times = records.find_time_columns(self._columns)

    def _read_frame(self, frame: nw.DataFrame[Any]) -> None:
        self.names = list(frame.columns)
        self.shape = frame.shape
        _check_not_empty(self.shape)
        self._frame_columns = frame_columns(frame)

    def _read_array(self, X: Any) -> None:
        records.check_not_one_record(X)
        if isinstance(X, list | tuple):
            if not X:
                _check_not_empty((0, 0))
            X = as_array(X)
        elif nw.dependencies.is_polars_lazyframe(X):
            raise TypeError("X must hold its rows; got a LazyFrame. Call .collect() on it.")
        elif isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
        # Checking is most of the cost of predicting one row, and a float matrix needs none.
        is_float_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f"
        if not is_float_matrix:
            X = check_array(
                X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"
            )
        self.shape = X.shape
        if X.dtype.kind in "biuf":
            self.matrix = X
        else:
            self._columns = dict(enumerate(X.T))

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.matrix)

    @cached_property
    def declared(self) -> dict[int, list[Any]]:
        """The levels that each category dtype lists."""
        return {
            j: column.declared_levels()
            for j, column in enumerate(self._frame_columns)
            if column.is_categorical
        }

    def label(self, j: int) -> str:
        """Name a column, for the start of a message."""
        return f"Column {j}" if self.names is None else f"Column {self.names[j]!r}"

    # Rows

    def row_numbers(self, rows: Index) -> np.ndarray:
        """Turn a slice, a mask or an array of positions into an array of positions."""
        return np.arange(self.shape[0])[rows]

    def split_rows(self, rows: Index) -> Iterator[Index]:
        """Yield some rows a chunk at a time, so that no temporary has the size of the table."""
        size = max(1, MAX_CELLS_AT_ONCE // self.shape[1])
        if self.shape[0] <= size:
            yield rows
            return
        if _is_all(rows):  # Slices are read faster than positions.
            yield from (slice(start, start + size) for start in range(0, self.shape[0], size))
            return
        row_numbers = self.row_numbers(rows)
        for start in range(0, len(row_numbers), size):
            yield row_numbers[start : start + size]

    def _count_rows(self, rows: Index) -> int:
        if isinstance(rows, slice):
            return len(range(self.shape[0])[rows])
        return int(rows.sum()) if rows.dtype.kind == "b" else len(rows)

    # Cells as they are

    def column(self, j: int) -> np.ndarray:
        if self.matrix is None:
            if j not in self._columns:
                self._columns[j] = self._frame_columns[j].cells()
            return self._columns[j]
        return self.matrix[:, [j]].toarray()[:, 0] if self.is_sparse else self.matrix[:, j]

    def cells(self, j: int, rows: Index = slice(None)) -> list[Any]:
        """Return some cells as Python objects. NumPy's times come in seconds, whatever the unit."""
        if self._frame_columns and self.column(j).dtype.kind == "f":
            series = self._frame_columns[j].series
            if series.dtype.is_integer():
                # Floats stand in for nullable integers, and would merge long codes.
                self._columns[j] = np.fromiter(series.to_list(), dtype=object)
        values = self.column(j)[rows]
        if values.dtype.kind in "mM":
            values = array_in_seconds(values)
        return values.tolist()

    def count(self, j: int, cells: list[Any]) -> Counter[Any]:
        """Count some cells of a column, and refuse the column if one of them has no hash."""
        try:
            return Counter(cells)
        except TypeError as error:
            raise self._unusable_error(j, str(error)) from None

    def distinct(self, j: int) -> tuple[list[Any], np.ndarray]:
        """Return a column's distinct cells, and the index of each row's cell among them."""
        if factorized := self._factorize(j):
            return factorized
        cells = self.cells(j)
        indices = {cell: index for index, cell in enumerate(self.count(j, cells))}
        if any(getattr(cell, "tzinfo", None) for cell in indices):
            # Times in two zones compare equal if they are one moment, whatever their clocks.
            return cells, np.arange(len(cells))
        return list(indices), np.fromiter(map(indices.__getitem__, cells), np.intp, len(cells))

    def _factorize(self, j: int) -> tuple[list[Any], np.ndarray] | None:
        """Return `distinct` for a column whose own library finds it much faster."""
        if not (self._frame_columns and self._frame_columns[j].can_factorize):
            return None
        if j not in self._factorized:
            self._factorized[j] = self._frame_columns[j].factorize()
        return self._factorized[j]

    def codes(self, j: int, rows: Index, codebook: Any) -> np.ndarray:
        """Return ``codebook[cell]`` for some cells, as floats. It is asked once for each value."""
        key = j, codebook
        if factorized := self._factorize(j):
            cells, indices = factorized
            if key not in self._codes_by_cell:
                self._codes_by_cell[key] = np.array([codebook[cell] for cell in cells], np.float64)
            return self._codes_by_cell[key][indices[rows]]
        memo = self._codes_by_cell.setdefault(key, CodeMemo(codebook))
        cells = self.cells(j, rows)
        try:
            return np.fromiter(map(memo.__getitem__, cells), np.float64, len(cells))
        except TypeError as error:  # A cell has no hash.
            raise self._unusable_error(j, str(error)) from None

    def holds_objects(self, j: int) -> bool:
        """Tell whether a column's dtype is one for text or for any object."""
        if self.matrix is not None or j in self._first_times:
            return False
        if self._frame_columns and self._frame_columns[j].can_factorize:
            return True
        return self.column(j).dtype.kind in "OUST"

    def holds_text(self, j: int) -> bool:
        """Tell whether a column has any string, and has not been parsed."""
        if j in self.parsed or not self.holds_objects(j):
            return False
        return any(isinstance(cell, str | bytes) for cell in self.column(j))

    def holds_dates(self, j: int) -> bool:
        """Tell whether a column has datetimes or dates, and nothing else but gaps."""
        values = self.column(j)
        if values.dtype.kind != "O":
            return values.dtype.kind == "M"
        has_date = False
        for cell in values:
            if is_missing(cell):
                continue
            if not isinstance(cell, DATES):
                return False
            has_date = True
        return has_date

    def zone(self, j: int) -> datetime.tzinfo | None:
        """Return the zone of a column's datetime dtype, unless the column is empty."""
        if j in self._first_times:
            return getattr(self._first_times[j], "tzinfo", None)
        if not self._frame_columns:
            return None
        series = self._frame_columns[j].series
        if not getattr(series.dtype, "time_zone", None):
            return None
        times = series.drop_nulls().head(1).to_list()
        return times[0].tzinfo if times else None

    def clock(self, j: int) -> np.ndarray:
        """Return a column's local times in its `zone`, as seconds since 1970."""
        series = self._frame_columns[j].series
        return array_in_seconds(series.dt.replace_time_zone(None).to_numpy())

    # Cells as numbers

    def numbers(self, j: int) -> np.ndarray:
        """Return a column as numbers, with NaN where one is missing, and times in seconds."""
        if j in self.parsed:
            return self.parsed[j]
        values = self.column(j)
        if values.dtype.kind in "biuf":
            return values
        if j not in self._converted:
            if values.dtype.kind in "mM":
                self._converted[j] = array_in_seconds(values)
            else:
                numbers = [self._as_number(j, row, cell) for row, cell in enumerate(values)]
                self._converted[j] = np.array(numbers)
        return self._converted[j]

    def block(self, rows: Index, columns: np.ndarray) -> np.ndarray:
        """Return a float64 copy of some rows of some numeric columns, with no infinity.

        It is stored by column, so that NumPy's loops over it are long even if the rows are short.

        Once all the rows of a small table have been read, they are kept. ``predict`` looks at
        them for its warnings and then encodes them, and so gathers them only once.
        """
        key = columns.tobytes()
        if key not in self._whole_blocks:
            if not _is_all(rows) or self.shape[0] * self.shape[1] > MAX_CELLS_AT_ONCE:
                return self._gather(rows, columns)
            self._whole_blocks[key] = self._gather(rows, columns)
        return self._whole_blocks[key][rows].copy(order="F")

    def is_within(self, columns: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
        """Tell whether no number in these columns lies beyond its column's two ends."""
        if self.matrix is not None or self.shape[0] * self.shape[1] <= MAX_CELLS_AT_ONCE:
            blocks = (self.block(rows, columns) for rows in self.split_rows(slice(None)))
            return not any(((block < low) | (block > high)).any() for block in blocks)
        return not any(
            np.fmin.reduce(numbers) < lowest or np.fmax.reduce(numbers) > highest
            for numbers, lowest, highest in zip(
                map(self.numbers, columns.tolist()), low, high, strict=True
            )
        )

    def _gather(self, rows: Index, columns: np.ndarray) -> np.ndarray:
        if self.is_sparse:  # A pruned model may read only a few of very many columns.
            block = self.matrix[rows][:, columns].toarray(order="F").astype(np.float64, copy=False)
        elif self.matrix is not None and not self.parsed:
            block = self.matrix[rows].T.take(columns, axis=0).T.astype(np.float64, copy=False)
        else:
            block = np.empty((self._count_rows(rows), len(columns)), order="F")
            for index, j in enumerate(columns.tolist()):
                block[:, index] = self.numbers(j)[rows]
        is_infinite = np.isinf(block)
        if is_infinite.any():
            raise self.infinity_error(columns[is_infinite.any(axis=0).argmax()])
        return block

    def set_parsed(self, j: int, numbers: np.ndarray) -> None:
        """Give a column of a dense table the numbers that are to stand for its cells."""
        self.parsed[j] = numbers
        self._whole_blocks.clear()

    def forget_parsed(self) -> None:
        self.parsed.clear()
        self.zones.clear()
        self._whole_blocks.clear()

    def _as_number(self, j: int, row: int, cell: Any) -> float:
        if is_blank(cell):
            return np.nan
        if isinstance(cell, TIMES):
            return cell_in_seconds(cell)
        if isinstance(cell, NUMBERS):
            try:
                return float(cell)
            except OverflowError:  # JSON's integers have no limit.
                raise self.infinity_error(j) from None
        if isinstance(cell, str | bytes):
            # One bad cell makes a CSV reader leave all the others as text.
            number = number_in_text(cell)
            if number is None:
                raise ValueError(
                    f"{self.label(j)} is numeric in this model, but row {row} (counting from 0) "
                    f"holds {short_repr(cell)}. Correct it or make it missing, or list the column "
                    "in categorical_features and fit again."
                )
            return number
        raise self._unusable_error(j, f"it holds {cell!r:.60}")

    def infinity_error(self, j: int) -> ValueError:
        return ValueError(
            f"{self.label(j)} contains infinity, but X must be finite. Replace it with NaN, "
            "which counts as missing."
        )

    def _unusable_error(self, j: int, reason: str) -> TypeError:
        # scikit-learn's checks look for the words "argument must be a string ... number".
        return TypeError(
            f"{self.label(j)} cannot be used ({reason}): each cell of the X argument must be a "
            "string, a real number, a boolean, a time or missing. Convert the column or drop it."
        )


def _is_all(rows: Index) -> bool:
    return isinstance(rows, slice) and rows == slice(None)


def _check_not_empty(shape: tuple[int, int]) -> None:
    if 0 in shape:
        raise ValueError(f"X needs at least one row and one column; got shape {shape}.")
