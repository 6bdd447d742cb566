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
    in_seconds,
    is_blank,
    is_missing,
    second,
    shown,
)

Index = np.ndarray | slice
BLOCK_CELLS = 2**18

_BOOLEANS: dict[Any, Any] = {"true": 1, "false": 0}


def as_array(cells: Any) -> np.ndarray:
    """Make an array. NumPy alone would turn the numbers and NaNs beside a string into strings."""
    array = np.asarray(cells)
    if isinstance(cells, list | tuple) and array.dtype.kind in "US":
        return np.asarray(cells, dtype=object)
    return array


class Table:
    """An array, a list of rows, a sparse matrix, or a data frame."""

    def __init__(self, X: Any) -> None:
        self.names: list[Any] | None = None
        self.declared: dict[int, list[Any]] = {}  # The levels that each category dtype lists.
        self.matrix: Any = None  # The whole table, if it is one matrix of numbers.
        self.parsed: dict[int, np.ndarray] = {}  # The numbers that a notation has read.
        self.zones: dict[int, datetime.tzinfo | None] = {}  # Of the columns parsed as dates.
        self._converted: dict[int, np.ndarray] = {}  # The numbers of columns without a notation.
        self._columns: list[np.ndarray] = []
        self._series: list[Any] = []  # A frame's own columns.
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            self._read_frame(frame)
        else:
            self._read_array(X)

    def _read_frame(self, frame: nw.DataFrame[Any]) -> None:
        self.names, self.shape = list(frame.columns), frame.shape
        if 0 in frame.shape:
            raise ValueError(f"X needs at least one row and one column; got shape {frame.shape}.")
        self._series = list(frame.iter_columns())
        read = [_read_series(series) for series in self._series]
        self._columns = [values for values, _ in read]
        self.declared = {j: levels for j, (_, levels) in enumerate(read) if levels is not None}

    def _read_array(self, X: Any) -> None:
        if isinstance(X, list | tuple):
            X = as_array(X)
        elif nw.dependencies.is_polars_lazyframe(X):
            raise TypeError("X must hold its rows; got a LazyFrame. Call .collect() on it.")
        elif isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
        # Checking is most of the cost of predicting one row, and a float matrix needs none.
        if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind == "f"):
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
        return f"Column {j}" if self.names is None else f"Column {self.names[j]!r}"

    def column(self, j: int) -> np.ndarray:
        if self.matrix is None:
            return self._columns[j]
        return self.matrix[:, [j]].toarray()[:, 0] if self.is_sparse else self.matrix[:, j]

    def cells(self, j: int, rows: Index = slice(None)) -> list[Any]:
        """Return some cells as Python objects. NumPy's times come in seconds, whatever the unit."""
        if self._series and self.column(j).dtype.kind == "f" and self._series[j].dtype.is_integer():
            # Floats stand in for nullable integers, and would merge long codes.
            self._columns[j] = np.fromiter(self._series[j].to_list(), dtype=object)
        values = self.column(j)
        return (in_seconds(values[rows]) if values.dtype.kind in "mM" else values[rows]).tolist()

    def count(self, j: int, cells: list[Any]) -> Counter[Any]:
        try:
            return Counter(cells)
        except TypeError as error:
            raise self._unusable(j, str(error)) from None

    def numbers(self, j: int) -> np.ndarray:
        """Return a column as numbers, with NaN where one is missing, and times in seconds."""
        if j in self.parsed:
            return self.parsed[j]
        values = self.column(j)
        if values.dtype.kind in "biuf":
            return values
        if j not in self._converted:
            if values.dtype.kind in "mM":
                self._converted[j] = in_seconds(values)
            else:
                self._converted[j] = np.array([self._number(j, *c) for c in enumerate(values)])
        return self._converted[j]

    def distinct(self, j: int) -> tuple[list[Any], np.ndarray]:
        """Return a column's distinct cells, and the index of each row's cell among them."""
        cells = self.cells(j)
        places = {cell: place for place, cell in enumerate(self.count(j, cells))}
        if any(getattr(cell, "tzinfo", None) for cell in places):
            # Times in two zones compare equal if they are one moment, whatever their clocks.
            return cells, np.arange(len(cells))
        return list(places), np.array([places[cell] for cell in cells])

    def holds_objects(self, j: int) -> bool:
        """Tell whether a column's dtype is one for text or for any object."""
        return self.matrix is None and self.column(j).dtype.kind in "OUST"

    def holds_text(self, j: int) -> bool:
        """Tell whether a column has any string, and has not been parsed."""
        cells = self.column(j) if self.holds_objects(j) and j not in self.parsed else ()
        return any(isinstance(cell, str | bytes) for cell in cells)

    def holds_dates(self, j: int) -> bool:
        """Tell whether a column has datetimes or dates, and nothing else but gaps."""
        values = self.column(j)
        if values.dtype.kind != "O":
            return values.dtype.kind == "M"
        are_dates = (isinstance(cell, DATES) for cell in values if not is_missing(cell))
        return next(are_dates, False) and all(are_dates)

    def zone(self, j: int) -> datetime.tzinfo | None:
        """Return the zone of a column's datetime dtype, unless the column is empty."""
        if not (self._series and getattr(self._series[j].dtype, "time_zone", None)):
            return None
        return next((time.tzinfo for time in self._series[j].drop_nulls().head(1).to_list()), None)

    def clock(self, j: int) -> np.ndarray:
        """Return the seconds that the clock of a column's `zone` shows."""
        return in_seconds(self._series[j].dt.replace_time_zone(None).to_numpy())

    def forget_parsed(self) -> None:
        self.parsed.clear()
        self.zones.clear()

    def split_rows(self, rows: Index) -> Iterator[Index]:
        """Yield some rows a few at a time, so that no temporary has the size of the table."""
        size = max(1, BLOCK_CELLS // self.shape[1])
        if self.shape[0] <= size:
            yield rows
            return
        index = np.arange(self.shape[0])[rows]
        for start in range(0, len(index), size):
            yield index[start : start + size]

    def block(self, rows: Index, columns: np.ndarray) -> np.ndarray:
        """Return a float64 copy of some rows of some numeric columns, with no infinity."""
        if self.matrix is not None:
            part = self.matrix[rows].toarray() if self.is_sparse else self.matrix[rows]
            block = part.take(columns, axis=1).astype(np.float64, copy=False)
        else:
            block = np.empty((len(self._columns[0][rows]), len(columns)))
            for place, j in enumerate(columns.tolist()):
                block[:, place] = self.numbers(j)[rows]
        if (infinite := np.isinf(block)).any():
            raise self.infinite(columns[infinite.any(axis=0).argmax()])
        return block

    def infinite(self, j: int) -> ValueError:
        return ValueError(
            f"{self.label(j)} contains infinity, but X must be finite. Replace it with NaN, "
            "which counts as missing."
        )

    def _number(self, j: int, row: int, cell: Any) -> float:
        if is_blank(cell):
            return np.nan
        if isinstance(cell, TIMES):
            return second(cell)
        if isinstance(cell, NUMBERS):
            return float(cell)
        if isinstance(cell, str | bytes):
            try:  # One bad cell makes a CSV reader leave all the others as text.
                return float(_BOOLEANS.get(cell.strip().lower(), cell))
            except ValueError:
                raise ValueError(
                    f"{self.label(j)} is numeric in this model, but row {row} (counting from 0) "
                    f"holds {shown(cell)}. Correct it or make it missing, or list the column in "
                    "categorical_features and fit again."
                ) from None
        raise self._unusable(j, f"it holds {cell!r:.60}")

    def _unusable(self, j: int, reason: str) -> TypeError:
        # scikit-learn's checks look for the words "argument must be a string ... number".
        return TypeError(
            f"{self.label(j)} cannot be used ({reason}): each cell of the X argument must be a "
            "string, a real number, a boolean, a time or missing. Convert the column or drop it."
        )


def _read_series(series: Any) -> tuple[np.ndarray, list[Any] | None]:
    """Return the cells, and the levels that the dtype lists if it is categorical."""
    own = getattr(native := series.to_native(), "dtype", None)
    if isinstance(own, np.dtype):  # There is nothing to convert, and narwhals takes long to say so.
        return np.asarray(native), None
    if isinstance(dtype := series.dtype, nw.Categorical | nw.Enum):
        # A polars Categorical has no levels of its own: it shares them with every other.
        listed = getattr(own if series.implementation.is_pandas() else dtype, "categories", ())
        return np.fromiter(series.to_list(), dtype=object), list(listed)
    if dtype.is_nested():
        return np.fromiter(series.to_list(), dtype=object), None
    if series.implementation.is_pandas():
        if native.dtype.name.startswith("period"):  # narwhals has no dtype for it.
            return native.dt.to_timestamp().to_numpy(), None
        if native.dtype.kind in "biuf":  # The same numbers, whether or not any is missing.
            return native.to_numpy(dtype=np.float64, na_value=np.nan), None
    if isinstance(dtype, nw.Int128 | nw.UInt128):  # NumPy has none.
        series = series.cast(nw.Float64)
    return series.to_numpy(), None
