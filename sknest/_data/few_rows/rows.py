"""Take a few rows out of their container, as Python's own values."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sknest._data.columns.base import MIN_TO_JUDGE

MAX_ROWS = MIN_TO_JUDGE - 1  # From here on, the share of gaps or of new levels may draw a warning.
_MAX_ARRAY_CELLS = 128  # NumPy encodes more than this faster.


def named_rows(X: Any, names: list[str]) -> list[Any] | None:
    """Return the rows of a few dicts or of a small frame, if they have these columns."""
    if type(X) is list:
        return _rows_of_dicts(X, names) if 0 < len(X) <= MAX_ROWS else None
    if nw.dependencies.is_pandas_dataframe(X):
        is_suitable = 0 < len(X) <= MAX_ROWS and X.columns.tolist() == names
        return X.to_numpy(dtype=object).tolist() if is_suitable else None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and 0 < len(frame) <= MAX_ROWS and frame.columns == names:
        return frame.rows() if all(map(_is_plain, frame.schema.values())) else None
    return None


def unnamed_rows(X: Any, n_columns: int) -> list[Any] | None:
    """Return the rows of a small matrix of floats, if it has so many columns."""
    if type(X) is not np.ndarray or X.dtype.kind != "f" or X.shape[1:] != (n_columns,):
        return None
    return X.tolist() if 0 < len(X) <= MAX_ROWS and X.size <= _MAX_ARRAY_CELLS else None


def _rows_of_dicts(X: list[Any], names: list[str]) -> list[Any] | None:
    rows = []
    for row in X:
        if type(row) is not dict:  # A subclass may make up a missing key.
            return None
        try:
            rows.append([row[name] for name in names])
        except KeyError:
            return None
    return rows


def _is_plain(dtype: Any) -> bool:
    """Tell whether Python has a value for each cell of a dtype. It lacks some dates and times."""
    return dtype.is_numeric() or isinstance(
        dtype, nw.String | nw.Boolean | nw.Categorical | nw.Enum
    )
