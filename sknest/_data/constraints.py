"""Read ``monotonic_cst``, as a list of directions or as a dict by the columns' names."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np


def by_column(given: Any, n_columns: int, names: list[Any] | None) -> list[int] | None:
    """Return a direction for each column, or None if they are all 0."""
    if given is None:
        return None
    if _is_keyed(given, names or []):
        found = {_position(key, names or []): value for key, value in given.items()}
        if len(found) < len(given):
            raise ValueError(f"monotonic_cst lists a column twice; got {given!r:.300}. Keep one.")
        given = [found.get(j, 0) for j in range(n_columns)]
    if (shape := np.asarray(given, dtype=object).shape) != (n_columns,):
        raise ValueError(
            f"monotonic_cst needs a direction for each of the {n_columns} columns of X; got shape "
            f"{shape}. Give 0 for a free column, or a dict that names the constrained ones."
        )
    if odd := [each for each in given if not (isinstance(each, Real) and each in (-1, 0, 1))]:
        raise ValueError(
            f"A direction in monotonic_cst must be 1 (rises), -1 (falls) or 0; got {odd[0]!r}."
        )
    return list(map(int, given)) if any(given) else None


def _is_keyed(given: Any, names: list[Any]) -> bool:
    """A Series is read by its labels, unless they only count its entries and name no columns."""
    if isinstance(given, Mapping):
        return True
    if not hasattr(given, "items"):
        return False
    labels = list(given.keys())
    return labels != list(range(len(labels))) or set(labels) <= set(names)


def _position(key: Any, names: list[Any]) -> int:
    """A key is never a position, which would move to another column when RFE drops one."""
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
