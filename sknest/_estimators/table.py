"""Read what people pass as X, column by column, without copying it."""

import datetime
import decimal
import numbers
import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def is_missing(cell: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if cell is None or type(cell).__name__ == "NAType":
        return True
    return isinstance(cell, _NUMBERS + _TIMES) and bool(cell != cell)


class Table:
    """An array, a list of rows, a sparse matrix, or a pandas or polars frame."""

    def __init__(self, X: Any) -> None:
        self.names: list[Any] | None = None
        self.declared: set[int] = set()  # Columns whose dtype says that they hold categories.
        self.matrix: Any = None  # The whole table, if it is one matrix of numbers.
        self._columns: list[np.ndarray] = []
        if library := _frame_library(X):
            self._read_frame(X, library)
        else:
            self._read_array(X)

    def _read_frame(self, frame: Any, library: str) -> None:
        self.names, self.shape = list(frame.columns), frame.shape
        if 0 in frame.shape:
            raise ValueError(f"X needs at least one row and one column; got shape {frame.shape}.")
        if library == "pandas":
            read = [_pandas_column(series) for _, series in frame.items()]
        else:
            read = [_polars_column(series) for series in frame.get_columns()]
        self._columns = [values for values, _ in read]
        self.declared = {j for j, (_, is_category) in enumerate(read) if is_category}

    def _read_array(self, X: Any) -> None:
        if isinstance(X, list | tuple):
            array = np.asarray(X)
            # NumPy would turn the numbers beside a string into strings.
            X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
        elif isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
        # Checking is most of the cost of predicting one row, and a plain matrix needs none.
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

    def cell_types(self, j: int) -> set[type]:
        """Return the types of the cells that are present, in a column of objects or strings."""
        values = self.column(j)
        return {type(cell) for cell in self.distinct(j, values.tolist()) if not is_missing(cell)}

    def distinct(self, j: int, cells: list[Any]) -> dict[Any, Any]:
        try:
            return dict.fromkeys(cells)
        except TypeError as error:
            raise self._unusable(j, str(error)) from None

    def numbers(self, j: int) -> np.ndarray:
        """Return a column as numbers, with NaN where one is missing, and times in seconds."""
        values = self.column(j)
        if values.dtype.kind in "biuf":
            return values
        if values.dtype.kind in "mM":
            self._columns[j] = _seconds(values)
        else:
            self._columns[j] = np.array([self._number(j, cell) for cell in values.tolist()])
        return self._columns[j]

    def block(self, rows: slice | np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return a float64 copy of some rows of some numeric columns."""
        if self.matrix is not None:
            part = self.matrix[rows].toarray() if self.is_sparse else self.matrix[rows]
            return part.take(columns, axis=1).astype(np.float64, copy=False)
        n_rows = len(self._columns[0][rows])
        block = np.empty((n_rows, len(columns)))
        for place, j in enumerate(columns.tolist()):
            block[:, place] = self.numbers(j)[rows]
        return block

    def infinite(self, j: int) -> ValueError:
        return ValueError(
            f"{self.label(j)} contains infinity, but X must be finite. Replace it with NaN, "
            "which counts as missing."
        )

    def _number(self, j: int, cell: Any) -> float:
        if is_missing(cell):
            return np.nan
        if isinstance(cell, _TIMES):
            return _second(cell)
        if isinstance(cell, _NUMBERS):
            return float(cell)
        if isinstance(cell, str | bytes):
            raise ValueError(
                f"{self.label(j)} is numeric in this model, but holds the string {cell!r}. Convert "
                "it to numbers, or list the column in categorical_features and fit again."
            )
        raise self._unusable(j, f"it holds {cell!r:.60}")

    def _unusable(self, j: int, reason: str) -> TypeError:
        # scikit-learn's checks look for the words "argument must be a string ... number".
        return TypeError(
            f"{self.label(j)} cannot be used ({reason}): each cell of the X argument must be a "
            "string, a real number, a boolean, a time or missing. Convert the column or drop it."
        )


def _frame_library(X: Any) -> str | None:
    for name in "pandas", "polars":
        if name in sys.modules and isinstance(X, sys.modules[name].DataFrame):
            return name
    return None


def _pandas_column(series: Any) -> tuple[np.ndarray, bool]:
    dtype = series.dtype
    if dtype.name == "category" or dtype.name.startswith("dictionary"):
        return series.astype(object).to_numpy(), True
    if dtype.name.startswith("period"):
        return series.dt.to_timestamp().to_numpy(), False
    if isinstance(dtype, np.dtype):
        return series.to_numpy(), False
    if dtype.kind in "biuf":
        return series.to_numpy(dtype=np.float64, na_value=np.nan), False
    return series.to_numpy(dtype=object), False


def _polars_column(series: Any) -> tuple[np.ndarray, bool]:
    if series.dtype.is_nested():
        return np.fromiter(series.to_list(), dtype=object), False
    return series.to_numpy(), str(series.dtype.base_type()) in ("Categorical", "Enum")


def _seconds(times: Any) -> Any:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def _second(time: Any) -> float:
    """Count from 1970. A time without a zone is taken as UTC."""
    if isinstance(time, np.generic):
        return float(_seconds(time))
    if isinstance(time, datetime.timedelta):
        return time.total_seconds()
    if not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    return (time.replace(tzinfo=time.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
