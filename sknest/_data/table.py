"""Read what people pass as X, column by column, without copying it."""

import datetime
from collections import Counter
from collections.abc import Iterator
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
    short_repr,
)

Index = np.ndarray | slice
MAX_CELLS_AT_ONCE = 2**18  # A larger table is converted a chunk of rows at a time.

_BOOLEANS: dict[Any, Any] = {"true": 1, "false": 0}


def as_array(cells: Any) -> np.ndarray:
    """Make an array. NumPy alone would turn the numbers and NaNs beside a string into strings."""
    array = np.asarray(cells)
    if isinstance(cells, list | tuple) and array.dtype.kind in "US":
        return np.asarray(cells, dtype=object)
    return array


class Table:
    """One interface to an array, a list of rows, a sparse matrix, or a data frame.

    Throughout, ``j`` is the position of a column. A table remembers what it has converted, so X
    must not change while the table is in use.
    """

    def __init__(self, X: Any) -> None:
        self.names: list[Any] | None = None
        self.declared: dict[int, list[Any]] = {}  # The levels that each category dtype lists.
        self.matrix: Any = None  # The whole table, if it is one matrix of numbers.
        self.parsed: dict[int, np.ndarray] = {}  # The numbers that a notation has read.
        self.zones: dict[int, datetime.tzinfo | None] = {}  # Of the columns parsed as dates.
        self._converted: dict[int, np.ndarray] = {}  # The numbers of columns without a notation.
        self._whole_blocks: dict[bytes, np.ndarray] = {}  # See `block`. The key is the columns.
        self._columns: list[np.ndarray] = []  # Empty if there is a `matrix`.
        self._series: list[Any] = []  # A frame's own columns.
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            self._read_frame(frame)
        else:
            self._read_array(X)

    def _read_frame(self, frame: nw.DataFrame[Any]) -> None:
        self.names = list(frame.columns)
        self.shape = frame.shape
        if 0 in self.shape:
            raise ValueError(f"X needs at least one row and one column; got shape {self.shape}.")
        self._series = list(frame.iter_columns())
        for j, series in enumerate(self._series):
            cells, levels = _read_series(series)
            self._columns.append(cells)
            if levels is not None:
                self.declared[j] = levels

    def _read_array(self, X: Any) -> None:
        if isinstance(X, list | tuple):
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
            self._columns = list(X.T)

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.matrix)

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
        row_numbers = self.row_numbers(rows)
        for start in range(0, len(row_numbers), size):
            yield row_numbers[start : start + size]

    # Cells as they are

    def column(self, j: int) -> np.ndarray:
        if self.matrix is None:
            return self._columns[j]
        return self.matrix[:, [j]].toarray()[:, 0] if self.is_sparse else self.matrix[:, j]

    def cells(self, j: int, rows: Index = slice(None)) -> list[Any]:
        """Return some cells as Python objects. NumPy's times come in seconds, whatever the unit."""
        if self._series and self.column(j).dtype.kind == "f" and self._series[j].dtype.is_integer():
            # Floats stand in for nullable integers, and would merge long codes.
            self._columns[j] = np.fromiter(self._series[j].to_list(), dtype=object)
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
        cells = self.cells(j)
        indices = {cell: index for index, cell in enumerate(self.count(j, cells))}
        if any(getattr(cell, "tzinfo", None) for cell in indices):
            # Times in two zones compare equal if they are one moment, whatever their clocks.
            return cells, np.arange(len(cells))
        return list(indices), np.array([indices[cell] for cell in cells])

    def holds_objects(self, j: int) -> bool:
        """Tell whether a column's dtype is one for text or for any object."""
        return self.matrix is None and self.column(j).dtype.kind in "OUST"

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
        if not (self._series and getattr(self._series[j].dtype, "time_zone", None)):
            return None
        times = self._series[j].drop_nulls().head(1).to_list()
        return times[0].tzinfo if times else None

    def clock(self, j: int) -> np.ndarray:
        """Return a column's local times in its `zone`, as seconds since 1970."""
        return array_in_seconds(self._series[j].dt.replace_time_zone(None).to_numpy())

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

        Once all the rows of a small table have been read, they are kept. ``predict`` looks at
        them for its warnings and then encodes them, and so gathers them only once.
        """
        key = columns.tobytes()
        if key not in self._whole_blocks:
            is_whole = isinstance(rows, slice) and rows == slice(None)
            if not is_whole or self.shape[0] * self.shape[1] > MAX_CELLS_AT_ONCE:
                return self._gather(rows, columns)
            self._whole_blocks[key] = self._gather(rows, columns)
        return self._whole_blocks[key][rows].copy()

    def _gather(self, rows: Index, columns: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            whole_rows = self.matrix[rows].toarray() if self.is_sparse else self.matrix[rows]
            block = whole_rows.take(columns, axis=1).astype(np.float64, copy=False)
        else:
            block = np.empty((len(self._columns[0][rows]), len(columns)))
            for index, j in enumerate(columns.tolist()):
                block[:, index] = self.numbers(j)[rows]
        is_infinite = np.isinf(block)
        if is_infinite.any():
            raise self.infinity_error(columns[is_infinite.any(axis=0).argmax()])
        return block

    def set_parsed(self, j: int, numbers: np.ndarray) -> None:
        """Give a column the numbers that a notation has read from its cells."""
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
            return float(cell)
        if isinstance(cell, str | bytes):
            try:  # One bad cell makes a CSV reader leave all the others as text.
                return float(_BOOLEANS.get(cell.strip().lower(), cell))
            except ValueError:
                raise ValueError(
                    f"{self.label(j)} is numeric in this model, but row {row} (counting from 0) "
                    f"holds {short_repr(cell)}. Correct it or make it missing, or list the column "
                    "in categorical_features and fit again."
                ) from None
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


def _read_series(series: Any) -> tuple[np.ndarray, list[Any] | None]:
    """Return a narwhals series' cells, and the levels that its dtype lists if it is categorical."""
    native = series.to_native()
    native_dtype = getattr(native, "dtype", None)
    if isinstance(native_dtype, np.dtype):  # This needs no conversion, and asking narwhals is slow.
        return np.asarray(native), None
    dtype = series.dtype
    is_pandas = series.implementation.is_pandas()
    if isinstance(dtype, nw.Categorical | nw.Enum):
        # A polars Categorical has no levels of its own: it shares them with every other.
        levels = getattr(native_dtype if is_pandas else dtype, "categories", ())
        return np.fromiter(series.to_list(), dtype=object), list(levels)
    if dtype.is_nested():
        return np.fromiter(series.to_list(), dtype=object), None
    if is_pandas:
        if native.dtype.name.startswith("period"):  # narwhals has no dtype for it.
            return native.dt.to_timestamp().to_numpy(), None
        if native.dtype.kind in "biuf":  # The same numbers, whether or not any is missing.
            return native.to_numpy(dtype=np.float64, na_value=np.nan), None
    if isinstance(dtype, nw.Int128 | nw.UInt128):  # NumPy has no such dtype.
        series = series.cast(nw.Float64)
    return series.to_numpy(), None
