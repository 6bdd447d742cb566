"""Read ``monotonic_cst``, as a list of directions or as a dict by the columns' names."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np


def read_monotonic_cst(
    monotonic_cst: Any, n_columns: int, names: list[Any] | None
) -> list[int] | None:
    """Return a direction for each column, or None if they are all 0."""
    if monotonic_cst is None:
        return None
    names = names or []
    directions = monotonic_cst
    if _is_keyed(monotonic_cst, names):
        by_position = {_position(key, names): value for key, value in monotonic_cst.items()}
        if len(by_position) < len(monotonic_cst):
            raise ValueError(
                f"monotonic_cst lists a column twice; got {monotonic_cst!r:.300}. Keep one."
            )
        directions = [by_position.get(j, 0) for j in range(n_columns)]

    shape = np.asarray(directions, dtype=object).shape
    if shape != (n_columns,):
        raise ValueError(
            f"monotonic_cst needs a direction for each of the {n_columns} columns of X; got shape "
            f"{shape}. Give 0 for a free column, or a dict that names the constrained ones."
        )
    for direction in directions:
        if not (isinstance(direction, Real) and direction in (-1, 0, 1)):
            raise ValueError(
                "A direction in monotonic_cst must be 1 (rises), -1 (falls) or 0; got "
                f"{direction!r}."
            )
    return list(map(int, directions)) if any(directions) else None


def _is_keyed(monotonic_cst: Any, names: list[Any]) -> bool:
    """Tell whether the directions are matched to the columns by name, rather than by position."""
    if isinstance(monotonic_cst, Mapping):
        return True
    if not hasattr(monotonic_cst, "items"):
        return False
    # A Series is read by its labels, unless they only count its entries and name no columns.
    labels = list(monotonic_cst.keys())
    return labels != list(range(len(labels))) or set(labels) <= set(names)


def _position(key: Any, names: list[Any]) -> int:
    """Return the position of the column that a key names."""
    # A key is never taken as a position, which would move to another column when RFE drops one.
    if key in names:
        return names.index(key)
    if names:
        way_out = f"Choose from {names!r:.300}, or give a list with a direction for each column."
    else:
        way_out = (
            "X has no names, so give a list with a direction for each column. A Pipeline passes "
            'names on with set_output(transform="pandas"). RFE drops them, so select the columns '
            "first and constrain after."
        )
    raise ValueError(
        f"monotonic_cst as a dict takes the names of columns, but {key!r} is not one. {way_out}"
    )
