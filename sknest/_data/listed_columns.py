"""Read ``categorical_features`` and ``text_features``, which hold positions, names or a mask."""

import numbers
from typing import Any

import numpy as np


def read_listed_columns(
    categorical_features: Any, text_features: Any, n_columns: int, names: list[Any] | None
) -> dict[str, str | list[int] | None]:
    """Return both parameters by name, with any columns that they list as sorted positions."""
    categorical = _read("categorical_features", categorical_features, n_columns, names or [])
    text = _read("text_features", text_features, n_columns, names or [])
    if isinstance(text, list) and text and categorical is None:
        raise ValueError(
            "text_features cannot go with categorical_features=None, which reads every column as "
            'numbers. Leave categorical_features at "from_dtype".'
        )
    if isinstance(text, list) and isinstance(categorical, list):
        in_both = sorted(set(text) & set(categorical))
        if in_both:
            name = names[in_both[0]] if names else in_both[0]
            raise ValueError(
                f"A column can be in categorical_features or in text_features, but {name!r} is in "
                "both. Keep it in text_features, which also learns the strings that repeat."
            )
    return {
        "categorical_features": "from_dtype" if categorical == [] else categorical,
        "text_features": text or None,
    }


def _read(parameter: str, value: Any, n_columns: int, names: list[Any]) -> str | list[int] | None:
    if value is None or isinstance(value, str):
        return value
    items = list(value)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"A mask in {parameter} needs {n_columns} entries, one for each column of X; got "
                f"{len(items)}."
            )
        return np.flatnonzero(items).tolist()
    positions = set()
    for item in items:
        if isinstance(item, numbers.Integral) and 0 <= int(item) < n_columns:
            positions.add(int(item))
        elif isinstance(item, str) and item in names:
            positions.add(names.index(item))
        else:
            raise ValueError(
                f"{parameter} lists {item!r}, which is not a column of X. Give a position from 0 "
                f"to {n_columns - 1}, or the name of a column of a data frame."
            )
    return sorted(positions)
