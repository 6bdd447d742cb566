"""Read bounds that carry labels: a mapping, a series, a data frame, or a list of series.

As an array, ``X.agg(["min", "max"])`` for two features would pass for two (low, high) pairs. So
the labels decide which axis holds the features, and which feature each pair belongs to.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sknest._utils.labels import are_positions

_NAMES_OF_ENDS = [
    ("min", "max"),
    ("minimum", "maximum"),
    ("low", "high"),
    ("lo", "hi"),
    ("lower", "upper"),
    ("lb", "ub"),
]
_ADVICE = "Give a list of (low, high) pairs in the order of the features"


class LabelledPairs(NamedTuple):
    labels: list[str] | None  # The features' labels as text, if the bounds have any.
    pairs: Any  # One (low, high) for each feature. They have not been checked.


class _BoundsTable(NamedTuple):
    """The cells of the bounds, with their labels as text. An axis may have no labels."""

    cells: np.ndarray
    rows: list[str] | None
    columns: list[str] | None

    def transposed(self) -> "_BoundsTable":
        return _BoundsTable(self.cells.T, self.columns, self.rows)


def read_bounds(bounds: Any, names: Sequence[str] | None = None) -> LabelledPairs:
    """Return the pairs in the order in which `bounds` lists the features.

    The features' `names`, if they are known, help to tell which axis holds the features.
    """
    table = _as_table(as_builtins(bounds))
    if table is None:
        return LabelledPairs(None, bounds)
    table = _with_features_as_columns(table, names)
    low, high = _find_ends(table.rows) or (0, 1)
    return LabelledPairs(table.columns, table.cells[[low, high]].T.tolist())


def pairs_in_order(bounds: Any, names: Sequence[str] | None) -> Any:
    """Return the pairs in the order of a table's columns, whose `names` are None for an array."""
    labels, pairs = read_bounds(bounds, names)
    if labels is None:
        return pairs
    if names is not None and sorted(labels) == sorted(names):
        by_label = dict(zip(labels, pairs, strict=True))
        return [by_label[name] for name in names]
    if are_positions(labels):
        return pairs
    if names is None:
        raise ValueError(
            f"The labels of bounds must be the feature names, but the features have none; got "
            f"{labels!r:.200}. {_ADVICE}, or fit on a data frame."
        )
    raise ValueError(
        f"The labels of bounds must be the feature names, {list(names)!r:.200}; got "
        f"{labels!r:.200}. {_ADVICE}, or correct the labels."
    )


def as_builtins(bounds: Any) -> Any:
    """Turn frames and series into dicts, which read alike and which a model file can hold."""
    if hasattr(bounds, "keys"):
        return _as_dict(bounds)
    if isinstance(bounds, list | tuple) and any(hasattr(item, "keys") for item in bounds):
        return [as_builtins(item) for item in bounds]
    frame = nw.from_native(bounds, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):  # Unlike one of pandas, it has no labels on its rows.
        return {name: dict(enumerate(frame[name].to_list())) for name in frame.columns}
    return bounds


def _as_dict(labelled: Any) -> dict[Any, Any]:
    labels = list(labelled.keys())
    if len(set(map(str, labels))) < len(labels):
        raise ValueError(f"The labels of bounds must differ; got {labels!r:.200}. {_ADVICE}.")
    return {
        label if isinstance(label, int | str) else str(label): as_builtins(value)
        for label, value in labelled.items()
    }


def _as_table(plain: Any) -> _BoundsTable | None:
    """Make each item of a dict or a list a column. None means that nothing has a label."""
    if isinstance(plain, dict):
        labels = list(map(str, plain))
        columns = list(plain.values())
    elif isinstance(plain, list) and any(isinstance(item, dict) for item in plain):
        labels = None
        columns = plain
    else:
        return None
    rows = None
    labelled = [column for column in columns if isinstance(column, dict)]
    if labelled:
        keys = labelled[0].keys()
        if len(labelled) < len(columns) or any(column.keys() != keys for column in labelled):
            raise ValueError(
                f"The items of bounds must all have the same labels; got {plain!r:.200}. {_ADVICE}."
            )
        rows = list(map(str, keys))
        columns = [[column[key] for key in keys] for column in columns]
    cells = np.array(columns, dtype=object)
    if cells.ndim not in (1, 2) or cells.size == 0:
        raise _no_pairs(plain)
    return _BoundsTable(np.atleast_2d(cells.T), rows, labels)


def _with_features_as_columns(table: _BoundsTable, names: Sequence[str] | None) -> _BoundsTable:
    """Return the table or its transpose, whichever has the ends along its rows."""
    options = [table]
    # The keys of a plain mapping are features, unless they name the ends.
    if table.rows is not None or _find_ends(table.columns):
        options.append(table.transposed())
    options = [option for option in options if len(option.cells) == 2 or _find_ends(option.rows)]
    if not options:
        raise _no_pairs(table.cells.T.tolist())
    # Prefer the one whose columns are the features' names, and then the one that names its ends.
    if names is not None and not are_positions(names):
        matching = [option for option in options if sorted(option.columns or ()) == sorted(names)]
        options = matching or options
    with_named_ends = [option for option in options if _find_ends(option.rows)]
    options = with_named_ends or options
    if len(options) > 1:
        raise ValueError(
            f"bounds must show which of its axes holds the features, but with the labels "
            f"{table.rows!r:.100} and {table.columns!r:.100} either could. {_ADVICE}, or label "
            "the two ends, and nothing else, 'min' and 'max'."
        )
    return options[0]


def _find_ends(labels: list[str] | None) -> tuple[int, int] | None:
    """Return the positions of the labels that name the low end and the high end."""
    lowered = [label.lower() for label in labels or ()]
    for low, high in _NAMES_OF_ENDS:
        if low in lowered and high in lowered:
            return lowered.index(low), lowered.index(high)
    return None


def _no_pairs(bounds: Any) -> ValueError:
    return ValueError(
        f"bounds must hold one (low, high) pair for each feature, but got {bounds!r:.200}. "
        f"{_ADVICE}, or a table whose ends are labelled 'min' and 'max'."
    )
