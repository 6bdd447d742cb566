"""Categorical columns: which they are, and the codes of their levels."""

import numbers
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sknest._data.columns.base import HANDFUL, ColumnContext, Columns
from sknest._data.columns.level_counts import count_levels
from sknest._data.columns.levels import Codebook, Level, as_level
from sknest._data.columns.old_codebooks import Format1Codebook, Format2Codebook
from sknest._data.table import Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import warn

MAX_LEVELS = 2**20
NO_REPEATS = "its values do not repeat"
_FEW_LEVELS = 32  # Up to here, even a level that occurs once is kept.
# A stream may bring a level once in each call. It is kept at first sight, unless the column is an
# identifier, whose values hardly ever come back, or has very many levels already.
_LEAST_KNOWN_SHARE, _MOST_LEVELS_AT_FIRST_SIGHT = 0.01, 2**16
_KNOWN_SHARE_ROWS = 100  # In a later call, the share so far counts as this many rows.
_CODEBOOKS = {1: Format1Codebook, 2: Format2Codebook, 3: Codebook}

Choice = str | list[int] | None


@dataclass(frozen=True, eq=False)
class Categories(Columns):
    """Strings, category dtypes, and the columns that ``categorical_features`` lists."""

    levels: tuple[list[Level], ...]
    known_shares: np.ndarray  # Of the training rows, those whose level was learned.
    spellings: tuple[list[Level], ...]  # The others that training had for the levels.
    matching: int = 3  # The format whose rules match a cell to its level.

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        table, chosen = context.table, context.params["categorical_features"]
        if chosen is None:
            return []
        listed = set(context.listed)
        if table.is_sparse and listed:
            raise ValueError(
                f"A sparse X cannot have categorical_features; got {chosen!r}. Make X dense, or "
                "one-hot encode those columns."
            )
        given = listed.union(table.declared)
        found = [j for j in free if j in given or table.holds_text(j)]
        if unordered := sorted(context.constrained.intersection(found)):
            raise ValueError(
                f"{table.label(unordered[0])} is categorical, but monotonic_cst takes numbers and "
                "dates. Give it the direction 0, or turn its levels into numbers."
            )
        return found

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        kept, all_levels, shares, all_spellings = [], [], [], []
        for j in positions:
            counts, respelt, _ = count_levels(context, j)
            levels = _choose_levels(context, j, counts, 1 if len(counts) <= _FEW_LEVELS else 2)
            if context.more_to_come:
                levels = _with_declared(levels, context.table.declared.get(j, []))
            if context.may_grow and not levels:
                levels = [""]  # An embedding needs a row, even if no value has come twice so far.
            _check_count(context.table, j, len(levels))
            if len(levels) > 1 or context.may_grow:
                chosen = set(levels)
                kept.append(j)
                all_levels.append(levels)
                shares.append(sum(counts[level] for level in levels) / counts.total())
                all_spellings.append([each for each, level in respelt.items() if level in chosen])
        return cls(
            positions=np.array(kept, dtype=np.int64),
            levels=tuple(all_levels),
            known_shares=np.array(shares, float),
            spellings=tuple(all_spellings),
        )

    def extended(self, context: ColumnContext) -> Self:
        found = [self._extended_column(context, index) for index in range(len(self.positions))]
        levels, shares, spellings = zip(*found, strict=True)
        extended = replace(self, levels=levels, known_shares=np.array(shares), spellings=spellings)
        vars(extended)["codebooks"] = {  # Fills the cached property.
            j: codebook.extended(each[len(codebook.codes) :])
            for (j, codebook), each in zip(self.codebooks.items(), levels, strict=True)
        }
        return extended

    def _extended_column(
        self, context: ColumnContext, index: int
    ) -> tuple[list[Level], float, list[Level]]:
        """Return a column's levels, known share and spellings, with those of a later call."""
        j = int(self.positions[index])
        levels, spellings, codebook = self.levels[index], self.spellings[index], self.codebooks[j]
        counts, respelt, told_apart = count_levels(context, j, is_first_call=False)
        own_cases = {level for level in told_apart if not codebook.has_lookalike(level)}
        unknown = Counter(
            {level: n for level, n in counts.items() if level in own_cases or not codebook[level]}
        )

        n_rows, n_singles = counts.total(), sum(n == 1 for n in unknown.values())
        n_known = self.known_shares[index] * _KNOWN_SHARE_ROWS + n_rows - n_singles
        share = n_known / (_KNOWN_SHARE_ROWS + n_rows)
        most = _FEW_LEVELS
        if context.more_to_come and share >= _LEAST_KNOWN_SHARE:
            most = _MOST_LEVELS_AT_FIRST_SIGHT
        new = _choose_levels(context, j, unknown, 1 if len(levels) + len(unknown) <= most else 2)
        _check_count(context.table, j, len(levels) + len(new))

        left_out = unknown.keys() - set(new)
        seen = {level: level for level in counts if level not in unknown} | respelt
        others = [s for s, level in seen.items() if not (s in codebook.codes or level in left_out)]
        return (
            levels + new if new else levels,
            share,
            list(dict.fromkeys(spellings + others)) if others else spellings,
        )

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        counts = count_levels(context, j).counts
        if len(counts) > 1:
            return NO_REPEATS
        return "empty" if None in counts else "constant"

    def describe(self, index: int) -> tuple[str, str]:
        has_rare = self.known_shares[index] < 0.75
        return "category", "many values are too rare to learn" if has_rare else ""

    @cached_property
    def codebooks(self) -> dict[int, Codebook]:
        pairs = zip(self.positions.tolist(), self.levels, strict=True)
        return {j: _CODEBOOKS[self.matching](levels) for j, levels in pairs}

    def read(self, table: Table, rows: Index) -> np.ndarray:
        return np.column_stack([self._codes(table, j, rows) for j in self.codebooks])

    def _codes(self, table: Table, j: int, rows: Index) -> np.ndarray:
        cells = table.cells(j, rows)
        codes = {cell: self.codebooks[j][cell] for cell in table.count(j, cells)}
        return np.fromiter(map(codes.__getitem__, cells), dtype=np.float64, count=len(cells))

    def fingerprints(self, table: Table, rows: Index) -> np.ndarray:
        """Tell apart the levels that were too rare to learn, unless most are, as in a row's key."""
        codes = self.read(table, rows)
        for column, j, share in zip(codes.T, self.codebooks, self.known_shares, strict=True):
            if share >= 0.5 and len(rare := np.flatnonzero(column == 0)):
                cells = table.cells(j, rows)
                column[rare] = [-1 - hash(repr(as_level(cells[i]))) % 2**40 for i in rare]
        return codes

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        return raw == 0

    def review(self, table: Table, rows: Index) -> None:
        for j, levels, share in zip(self.codebooks, self.levels, self.known_shares, strict=True):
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

    @property
    def layout(self) -> list[Any]:
        return [self.positions.tolist(), self.levels, self.matching > 1]

    def check(self) -> None:
        lengths = len(self.levels), len(self.known_shares), len(self.spellings)
        require(set(lengths) == {len(self.positions)}, "a categorical column has no levels")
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


def _choose_levels(
    context: ColumnContext, j: int, counts: Counter[Level], least_rows: int
) -> list[Level]:
    """List the levels that have so many rows, the commonest first."""
    levels = [level for level, count in counts.items() if count >= least_rows]
    levels.sort(key=lambda level: (-counts[level], str(level)))
    if long := [each for each in levels if isinstance(each, float) and 2**53 <= each < 2**128]:
        warn(
            f"{context.table.label(j)} holds codes as floats, such as {long[0]!r}, which have lost "
            'their last digits. Read it with dtype="Int64" or dtype=str.'
        )
    return levels


def _with_declared(levels: list[Level], declared: list[Any]) -> list[Level]:
    """Add the levels that a dtype lists, apart from other spellings of those that have rows."""
    codebook = Codebook(levels)
    return levels + list(dict.fromkeys(as_level(each) for each in declared if not codebook[each]))


def _check_count(table: Table, j: int, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"{table.label(j)} has {n_levels:,} levels, but a column may have {MAX_LEVELS:,}. "
            "Merge its rarest levels, or drop it."
        )
