"""Read a list of dicts, one for each row, as a web service has them."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.cells import MAX_EXACT_INTEGER, is_missing

Records = Sequence[Mapping[Any, Any]]

_TIME_DTYPES = (datetime.datetime | np.datetime64, datetime.timedelta | np.timedelta64)


def is_records(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and _is_mapping(X[0])


def check_not_one_record(X: Any) -> None:
    if _is_mapping(X):
        raise ValueError(
            f"X must be a table; got a {type(X).__name__}. If it is one row, put it in a list. If "
            "it holds columns, make a data frame of it."
        )


def _is_mapping(value: Any) -> bool:
    return isinstance(value, Mapping) and not sparse.issparse(value)  # A DOK matrix is a dict.


def all_keys(records: Records) -> list[Any]:
    """Return the keys that any row has, in the order in which they first occur."""
    _check_rows_are_mappings(records)
    return list(dict.fromkeys(chain.from_iterable(records)))


def keys_for_labels(records: Records, labels: list[str]) -> list[Any]:
    """Return the keys that spell these labels: the column 2024 may come as 2024 or as "2024"."""
    key_by_label = {str(key): key for key in records[0]}
    return [key_by_label.get(label, label) for label in labels]


def with_keys(records: Records, keys: Sequence[Any]) -> list[dict[Any, Any]]:
    """Return the rows with just these keys, in this order."""
    _check_keys(records, keys)
    return [{key: row[key] for key in keys} for row in records]


def read_columns(records: Records, keys: Sequence[Any]) -> list[np.ndarray]:
    """Return a column for each key. Other keys are not read."""
    _check_keys(records, keys)
    return [_as_column([row[key] for row in records]) for key in keys]


def _check_rows_are_mappings(records: Records) -> None:
    for index, row in enumerate(records):
        if type(row) is not dict and not _is_mapping(row):
            raise ValueError(
                f"X is a list of dicts, but row {index} (counting from 0) is {row!r:.60}. Give "
                "every row as a dict."
            )


def _check_keys(records: Records, keys: Sequence[Any]) -> None:
    """Refuse a missing key. Reading it would not do, since a defaultdict makes one up."""
    _check_rows_are_mappings(records)
    wanted = set(keys)
    for index, row in enumerate(records):
        if row.keys() >= wanted:
            continue
        missing = [key for key in keys if key not in row]
        others = [key for key in row if key not in wanted]
        hint = f" It has {_listed(others)}, which the model does not know." if others else ""
        raise ValueError(
            f"Each row of X needs a key for every column, but row {index} (counting from 0) lacks "
            f"{_listed(missing)}.{hint} Where a value is missing, give the key with None."
        )


def _listed(keys: Iterable[Any]) -> str:
    return f"{', '.join(map(repr, keys)):.300}"


def _as_column(cells: list[Any]) -> np.ndarray:
    """Give numbers and booleans the dtype that a frame would, and leave the rest as objects."""
    types = set(map(type, cells))
    if types <= {bool, np.bool_}:
        return np.array(cells, dtype=bool)
    integers = {kind for kind in types if kind is int or _is_numpy_number(kind, "iu")}
    floats = {kind for kind in types if kind is float or _is_numpy_number(kind, "f")}
    are_numbers = types - {type(None)} == integers | floats != set()
    has_long_integer = bool(integers) and any(
        type(cell) in integers and abs(int(cell)) >= MAX_EXACT_INTEGER for cell in cells
    )
    if are_numbers and not has_long_integer:
        return np.array(cells, dtype=np.int64 if types == integers else np.float64)
    return np.fromiter(cells, dtype=object, count=len(cells))


def _is_numpy_number(kind: type, dtype_kinds: str) -> bool:
    return issubclass(kind, np.generic) and np.dtype(kind).kind in dtype_kinds


def find_time_columns(columns: dict[int, np.ndarray]) -> dict[int, Any]:
    """Return the first time of each column of objects that a frame would give a dtype of times."""
    of_objects = {j: cells for j, cells in columns.items() if cells.dtype.kind == "O"}
    first_times = {j: _first_of_one_dtype(cells) for j, cells in of_objects.items()}
    return {j: time for j, time in first_times.items() if time is not None}


def _first_of_one_dtype(cells: np.ndarray) -> Any:
    """Return the first time if all are durations, or all are datetimes of one zone. Gaps aside."""
    times = (cell for cell in cells if not is_missing(cell))
    first = next(times, None)
    zone = getattr(first, "tzinfo", None)
    for kind in _TIME_DTYPES:
        if isinstance(first, kind) and all(
            isinstance(time, kind) and getattr(time, "tzinfo", None) == zone for time in times
        ):
            return first
    return None
