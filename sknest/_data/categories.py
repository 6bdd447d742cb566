"""Categorical columns: which they are, and the codes of their levels."""

import numbers
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sknest._data.cells import is_missing
from sknest._data.columns import HANDFUL, Columns, Study
from sknest._data.levels import Codebook, Level, as_level
from sknest._data.spellings import diagnose
from sknest._data.table import Index, Table
from sknest._data.warn import warn
from sknest._rules import require

MAX_LEVELS = 4096
_FEW_LEVELS = 32  # Up to here, even a level that occurs once is kept.

Choice = str | list[int] | None


@dataclass(frozen=True, eq=False)
class Categories(Columns):
    """Strings, category dtypes, and the columns that ``categorical_features`` lists."""

    levels: tuple[list[Level], ...]
    known_shares: np.ndarray  # Of the training rows, those whose level was learned.
    any_spelling: bool = True  # Off in a model from format 1.

    @classmethod
    def claim(cls, study: Study, free: list[int]) -> list[int]:
        table, chosen = study.table, study.params["categorical_features"]
        if chosen is None:
            return []
        listed = set(study.listed)
        if table.is_sparse and listed:
            raise ValueError(
                f"A sparse X cannot have categorical_features; got {chosen!r}. Make X dense, or "
                "one-hot encode those columns."
            )
        given, has_cells = listed.union(table.declared), table.matrix is None
        found = [j for j in free if j in given or (has_cells and _holds_strings(table, j))]
        if unordered := sorted(study.constrained.intersection(found)):
            raise ValueError(
                f"{table.label(unordered[0])} is categorical, but monotonic_cst takes numbers and "
                "dates. Give it the direction 0, or turn its levels into numbers."
            )
        return found

    @classmethod
    def learn(cls, study: Study, positions: list[int]) -> Self:
        kept, all_levels, shares = [], [], []
        for j in positions:
            counts = _count_levels(study, j)
            if len(levels := _choose_levels(study, j, counts)) + study.more_to_come > 1:
                kept.append(j)
                all_levels.append(levels)
                shares.append(sum(counts[level] for level in levels) / counts.total())
        return cls(np.array(kept, dtype=np.int64), tuple(all_levels), np.array(shares, float))

    @classmethod
    def why_left_out(cls, study: Study, j: int) -> str:
        counts = _count_levels(study, j)
        if len(counts) > 1:
            return "its values do not repeat"
        return "empty" if None in counts else "constant"

    def describe(self, index: int) -> tuple[str, str]:
        has_rare = self.known_shares[index] < 0.75
        return "category", "many values are too rare to learn" if has_rare else ""

    @cached_property
    def _codebooks(self) -> dict[int, Codebook]:
        pairs = zip(self.positions.tolist(), self.levels, strict=True)
        return {j: Codebook(levels, self.any_spelling) for j, levels in pairs}

    def read(self, table: Table, rows: Index) -> np.ndarray:
        return np.column_stack([self._codes(table, j, rows) for j in self._codebooks])

    def _codes(self, table: Table, j: int, rows: Index) -> np.ndarray:
        cells = table.cells(j, rows)
        codes = {cell: self._codebooks[j][cell] for cell in table.count(j, cells)}
        return np.fromiter(map(codes.__getitem__, cells), dtype=np.float64, count=len(cells))

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        return raw == 0

    def review(self, table: Table, rows: Index) -> None:
        for j, levels, share in zip(self._codebooks, self.levels, self.known_shares, strict=True):
            if table.shape[0] * share < HANDFUL / 2 or table.shape[0] < HANDFUL:
                continue
            # Where training itself had many rare values, only far fewer known ones tell of a fault.
            if (unknown := self._codes(table, j, rows) == 0).mean() > 1 - share**2 / 2:
                warn(
                    f"{table.label(j)} has values that training did not see, in "
                    f"{unknown.mean():.0%} of the rows, and they all count alike. One is "
                    f"{table.cells(j, rows)[unknown.argmax()]!r:.60}, where training had the like "
                    f"of {levels[:3]!r:.120}. Spell them as in training, or fit again."
                )

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    def check(self) -> None:
        n = len(self.positions)
        require(
            len(self.levels) == len(self.known_shares) == n, "a categorical column has no levels"
        )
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
    """Tell whether a column has text, and warn if that hardly stands for categories."""
    if table.column(j).dtype.kind not in "OUST":
        return False
    counts = table.count(j, table.cells(j))
    others = [cell for cell in counts if not (isinstance(cell, str | bytes) or is_missing(cell))]
    strings = Counter({cell: n for cell, n in counts.items() if isinstance(cell, str)})
    if strings and others:
        found: str | None = (
            f"mixes strings with other values, such as {next(iter(strings))!r:.60} and "
            f"{others[0]!r:.60}. If it is numeric, replace the strings with NaN"
        )
    else:
        found = diagnose(strings)
    if found:
        warn(
            f"{table.label(j)} {found}. For now it is read as categories, and ignored if its "
            "values do not repeat. If that is right, list it in categorical_features."
        )
    return any(isinstance(cell, str | bytes) for cell in counts)


def _count_levels(study: Study, j: int) -> Counter[Level]:
    counts: Counter[Level] = Counter()
    for cell, count in study.table.count(j, study.table.cells(j, study.rows)).items():
        counts[as_level(cell)] += count
    return counts


def _choose_levels(study: Study, j: int, counts: Counter[Level]) -> list[Level]:
    """List a column's levels, the commonest first. An identifier has none worth learning.

    With more rows to come, the other levels that the column's dtype lists follow.
    """
    least = 1 if len(counts) <= _FEW_LEVELS else 2
    levels = [level for level, count in counts.items() if count >= least]
    levels.sort(key=lambda level: (-counts[level], str(level)))
    if long := [each for each in levels if isinstance(each, float) and 2**53 <= each < 2**128]:
        warn(
            f"{study.table.label(j)} holds codes as floats, such as {long[0]!r}, which have lost "
            'their last digits. Read it with dtype="Int64" or dtype=str.'
        )
    if study.more_to_come:
        levels += map(as_level, study.table.declared.get(j, ()))
    return list(dict.fromkeys(levels))[:MAX_LEVELS]
