"""Categorical columns: which they are, and the codes of their levels."""

import numbers
import re
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sknest._data.columns import Columns, Study
from sknest._data.table import TIMES, Index, Table, is_missing, second
from sknest._rules import require

MAX_LEVELS = 4096
_FEW_LEVELS = 32  # Up to here, even a level that occurs once is kept.
# What a CSV reader leaves as strings, and a user hardly means as categories.
_UNPARSED = {
    "numbers": re.compile(r"\s*[-+]?\d*\.\d+([eE][-+]?\d+)?\s*"),
    "dates": re.compile(r"\s*\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?\s*"),
}

Level = str | int | float | bool | None
Choice = str | list[int] | None


@dataclass(frozen=True, eq=False)
class Categories(Columns):
    """Strings, category dtypes, and the columns that ``categorical_features`` lists."""

    levels: tuple[list[Level], ...]

    @classmethod
    def claim(cls, study: Study, free: list[int]) -> list[int]:
        table, chosen = study.table, study.params["categorical_features"]
        if chosen is None:
            return []
        listed = set() if isinstance(chosen, str) else set(chosen)
        if table.is_sparse and listed:
            raise ValueError(
                f"A sparse X cannot have categorical_features; got {chosen!r}. Make X dense, or "
                "one-hot encode those columns."
            )
        given, has_cells = listed.union(table.declared), table.matrix is None
        return [j for j in free if j in given or (has_cells and _holds_strings(table, j))]

    @classmethod
    def learn(cls, study: Study, positions: list[int]) -> Self:
        found = {j: _learn_levels(study, j) for j in positions}
        useful = {j: levels for j, levels in found.items() if len(levels) + study.more_to_come > 1}
        return cls(np.array(list(useful), dtype=np.int64), tuple(useful.values()))

    def read(self, table: Table, rows: Index) -> np.ndarray:
        columns = zip(self.positions.tolist(), self.levels, strict=True)
        return np.column_stack([_codes(table, j, rows, levels) for j, levels in columns])

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    def check(self) -> None:
        require(len(self.levels) == len(self.positions), "a categorical column has no levels")
        require(all(len(set(each)) == len(each) for each in self.levels), "a level occurs twice")


def by_position(chosen: Any, n_columns: int, names: list[Any] | None) -> Choice:
    """Write ``categorical_features`` one way, whether it gave positions, names or a mask."""
    if chosen is None or isinstance(chosen, str):
        return chosen
    return sorted(_listed(list(chosen), n_columns, names or [])) or "from_dtype"


def _listed(items: list[Any], n_columns: int, names: list[Any]) -> set[int]:
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != n_columns:
            raise ValueError(
                f"A mask in categorical_features needs {n_columns} entries, one for each column "
                f"of X; got {len(items)}."
            )
        return set(np.flatnonzero(items).tolist())
    columns = set()
    for item in items:
        if isinstance(item, numbers.Integral) and 0 <= int(item) < n_columns:
            columns.add(int(item))
        elif isinstance(item, str) and item in names:
            columns.add(names.index(item))
        else:
            raise ValueError(
                f"categorical_features lists {item!r}, which is not a column of X. Give a position "
                f"from 0 to {n_columns - 1}, or the name of a column of a data frame."
            )
    return columns


def _holds_strings(table: Table, j: int) -> bool:
    if table.column(j).dtype.kind not in "OUST":
        return False
    present = [cell for cell in table.distinct(j, table.cells(j)) if not is_missing(cell)]
    strings = [cell for cell in present if isinstance(cell, str | bytes)]
    for kind, pattern in _UNPARSED.items():
        found = [cell for cell in strings[: 2 * _FEW_LEVELS] if pattern.fullmatch(str(cell))]
        if len(found) > _FEW_LEVELS:
            warnings.warn(
                f"{table.label(j)} holds {kind} as strings, such as {found[0]!r}, so it is read as "
                f"categories. Convert it to {kind}, or list it in categorical_features.",
                stacklevel=2,
            )
            return True
    if 0 < len(strings) < len(present):
        warnings.warn(
            f"{table.label(j)} mixes strings with other values, so it is read as categories. If "
            "it is numeric, replace the strings with NaN; if not, list it in categorical_features.",
            stacklevel=2,
        )
    return bool(strings)


def _level(cell: Any) -> Level:
    """Reduce a cell to a built-in value. Missing is the level None."""
    if isinstance(cell, str):
        return str(cell)
    if is_missing(cell):
        return None
    if isinstance(cell, TIMES):
        return second(cell)
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, numbers.Integral):
        return int(cell)
    return float(cell) if isinstance(cell, numbers.Real) else str(cell)


def _retyped(level: Level) -> Level:
    """Return what a level becomes if a CSV reader guesses the other type for its column."""
    if not isinstance(level, str):
        return None if level is None else str(level).removesuffix(".0")
    if level.lower() in ("true", "false"):
        return level.lower() == "true"
    try:
        return float(level)
    except ValueError:
        return level


def _learn_levels(study: Study, j: int) -> list[Level]:
    """List a column's levels, the commonest first. An identifier has none worth learning.

    With more rows to come, the other levels that the column's dtype lists follow.
    """
    cells = study.table.cells(j, study.rows)
    study.table.distinct(j, cells)
    counts: Counter[Level] = Counter()
    for cell, count in Counter(cells).items():
        counts[_level(cell)] += count
    least = 1 if len(counts) <= _FEW_LEVELS else 2
    levels = [level for level, count in counts.items() if count >= least]
    levels.sort(key=lambda level: (-counts[level], str(level)))
    if study.more_to_come:
        levels += map(_level, study.table.declared.get(j, ()))
    return list(dict.fromkeys(levels))[:MAX_LEVELS]


def _codes(table: Table, j: int, rows: Index, levels: list[Level]) -> np.ndarray:
    """Number the cells from 1 by their level. Any other value gets 0."""
    cells = table.cells(j, rows)
    found = {cell: _level(cell) for cell in table.distinct(j, cells)}
    known = {level: code for code, level in enumerate(levels, start=1)}
    if not known.keys() >= set(found.values()):
        known = {_retyped(level): code for level, code in known.items()} | known
    codes = {cell: known.get(level, 0) for cell, level in found.items()}
    return np.fromiter(map(codes.__getitem__, cells), dtype=np.float64, count=len(cells))
