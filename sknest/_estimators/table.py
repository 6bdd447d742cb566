"""Read what people pass as X, column by column, without copying it."""

import datetime
import decimal
import numbers
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import _get_feature_names

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def is_missing(cell: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if isinstance(cell, str):  # The commonest case, and the tests for numbers are slow.
        return False
    if cell is None or type(cell).__name__ == "NAType":
        return True
    return isinstance(cell, _NUMBERS + TIMES) and bool(cell != cell)


def as_array(cells: Any) -> np.ndarray:
    """Make an array. NumPy alone would turn the numbers and NaNs beside a string into strings."""
    array = np.asarray(cells)
    if isinstance(cells, list | tuple) and array.dtype.kind in "US":
        return np.asarray(cells, dtype=object)
    return array


class Table:
    """An array, a list of rows, a sparse matrix, or a pandas or polars frame."""

    def __init__(self, X: Any) -> None:
        self.names: list[Any] | None = None
        self.declared: dict[int, list[Any]] = {}  # The levels that each category dtype lists.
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
        self.declared = {j: levels for j, (_, levels) in enumerate(read) if levels is not None}

    def _read_array(self, X: Any) -> None:
        if isinstance(X, list | tuple):
            X = as_array(X)
        elif type(X).__name__ == "LazyFrame":
            raise TypeError("X must hold its rows; got a LazyFrame. Call .collect() on it.")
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

    def outline(self, X: Any) -> Any:
        """Return something from which scikit-learn can read the number and names of X's columns."""
        if self.names is None:
            return self
        if _frame_library(X) == "polars" and _get_feature_names(X) is None:
            # Older releases of scikit-learn read names through a protocol that polars 2 lacks.
            protocol = SimpleNamespace(column_names=lambda: self.names)
            return SimpleNamespace(shape=self.shape, __dataframe__=lambda: protocol)
        return X

    def label(self, j: int) -> str:
        return f"Column {j}" if self.names is None else f"Column {self.names[j]!r}"

    def column(self, j: int) -> np.ndarray:
        if self.matrix is None:
            return self._columns[j]
        return self.matrix[:, [j]].toarray()[:, 0] if self.is_sparse else self.matrix[:, j]

    def cells(self, j: int, rows: slice | np.ndarray = slice(None)) -> list[Any]:
        """Return some cells as Python objects. NumPy's times come in seconds, whatever the unit."""
        return (self.numbers(j) if self.column(j).dtype.kind in "mM" else self.column(j))[
            rows
        ].tolist()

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
        if isinstance(cell, TIMES):
            return second(cell)
        if isinstance(cell, _NUMBERS):
            return float(cell)
        if isinstance(cell, str | bytes):
            raise ValueError(
                f"{self.label(j)} is numeric in this model, but holds the string {cell!r}. Convert "
                "it to numbers or times, or list the column in categorical_features and fit again."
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


def _pandas_column(series: Any) -> tuple[np.ndarray, list[Any] | None]:
    dtype = series.dtype
    if dtype.name == "category" or dtype.name.startswith("dictionary"):
        return series.astype(object).to_numpy(), list(getattr(dtype, "categories", ()))
    if dtype.name.startswith("period"):
        return series.dt.to_timestamp().to_numpy(), None
    if isinstance(dtype, np.dtype):
        return series.to_numpy(), None
    if dtype.name.startswith("datetime64"):  # It has a time zone.
        return series.dt.tz_convert(None).to_numpy(), None
    if dtype.kind in "biuf":
        return series.to_numpy(dtype=np.float64, na_value=np.nan), None
    return series.to_numpy(dtype=object), None


def _polars_column(series: Any) -> tuple[np.ndarray, list[Any] | None]:
    kind = str(series.dtype.base_type())
    if series.dtype.is_nested():
        return np.fromiter(series.to_list(), dtype=object), None
    if kind in ("Categorical", "Enum"):
        return series.to_numpy(), list(series.dtype.categories) if kind == "Enum" else []
    # NumPy has no 128-bit integers.
    return (series.cast(float) if kind.endswith("Int128") else series).to_numpy(), None


def _seconds(times: Any) -> Any:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def second(time: Any) -> float:
    """Count from 1970, or a time of day from midnight. A time without a zone is taken as UTC."""
    if isinstance(time, np.generic):
        return float(_seconds(time))
    if isinstance(time, datetime.timedelta):
        return time.total_seconds()
    if isinstance(time, datetime.time):
        time = datetime.datetime.combine(_EPOCH, time)
    elif not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    return (time.replace(tzinfo=time.tzinfo or datetime.UTC) - _EPOCH).total_seconds()
