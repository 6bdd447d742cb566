"""Read ``monotonic_cst``, however it names the columns."""

from numbers import Integral, Real
from typing import Any

import numpy as np


def by_column(given: Any, n_columns: int, names: list[Any] | None) -> list[int] | None:
    """Return a direction for each column, or None if they are all 0."""
    if given is None:
        return None
    if hasattr(given, "items"):
        places = {name: j for j, name in enumerate(names or ())}
        found = {_position(key, n_columns, places): value for key, value in given.items()}
        if len(found) < len(given):
            raise ValueError(f"monotonic_cst lists a column twice; got {given!r:.300}. Keep one.")
        given = [found.get(j, 0) for j in range(n_columns)]
    if (shape := np.asarray(given, dtype=object).shape) != (n_columns,):
        raise ValueError(
            f"monotonic_cst needs a direction for each of the {n_columns} columns of X; got shape "
            f"{shape}. Give 0 for a free column, or a dict of only the constrained ones."
        )
    if odd := [each for each in given if not (isinstance(each, Real) and each in (-1, 0, 1))]:
        raise ValueError(
            f"A direction in monotonic_cst must be 1 (rises), -1 (falls) or 0; got {odd[0]!r}."
        )
    return list(map(int, given)) if any(given) else None


def _position(key: Any, n_columns: int, places: dict[Any, int]) -> int:
    if key in places:
        return places[key]
    is_unambiguous = all(isinstance(name, str) for name in places)
    if isinstance(key, Integral) and 0 <= int(key) < n_columns and is_unambiguous:
        return int(key)
    way_out = (
        f"Choose from {list(places)!r:.300}."
        if places
        else f"X has no names, so give a position from 0 to {n_columns - 1}. A Pipeline passes "
        'names on with set_output(transform="pandas"). Under RFE or another wrapper that drops '
        "columns, a position would move to another column, so select first and constrain after."
    )
    raise ValueError(f"monotonic_cst lists {key!r}, which is not a column of X. {way_out}")
