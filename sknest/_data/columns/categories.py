"""Categorical columns: which they are, and the codes of their levels."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sknest._data.columns.base import (
    FEW_VALUES,
    MIN_TO_JUDGE,
    ColumnContext,
    Columns,
    ColumnSelection,
)
from sknest._data.columns.level_counts import count_levels
from sknest._data.columns.levels import Codebook, Level, as_level
from sknest._data.columns.old_codebooks import Format1Codebook, Format2Codebook
from sknest._data.derived import MIN_ROWS
from sknest._data.table import Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import warn

MAX_LEVELS = 2**20
NO_REPEATS = "its values do not repeat"  # The reason for leaving out an identifier.

# A stream may bring a level only once in each call, so there one row is enough for a new level.
_MIN_KNOWN_SHARE = 0.01  # Below this, the column is an identifier, and a level needs two rows.
_MAX_LEVELS_FROM_ONE_ROW = 2**16  # In a column with more levels, it needs two rows as well.
_KNOWN_SHARE_ROWS = 100  # In a later call, the known share so far counts as this many rows.
_CODEBOOKS = {1: Format1Codebook, 2: Format2Codebook, 3: Codebook}  # By `Categories.matching`.


class _LearnedColumn(NamedTuple):
    """One column's entries in the fields of `Categories`."""

    levels: list[Level]
    known_share: float
    spellings: list[Level]


@dataclass(frozen=True, eq=False)
class Categories(Columns):
    """Strings, category dtypes, and the columns that ``categorical_features`` lists.

    Each is encoded as the code of its level, from 1. An unknown level has the code 0.
    """

    levels: tuple[list[Level], ...]  # For each column, in the order of their codes.
    known_shares: np.ndarray  # For each column, the share of training rows whose level was learned.
    spellings: tuple[list[Level], ...]  # For each column, the levels' other spellings in training.
    matching: int = 3  # The format whose rules match a cell to its level.

    # Learning

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        table = context.table
        if context.params["categorical_features"] is None:
            return []
        if table.is_sparse and context.listed:
            raise ValueError(
                "A sparse X cannot have categorical_features or text_features; got "
                f"{context.listed!r}. Make X dense, or one-hot encode those columns."
            )
        explicit = {*context.listed, *table.declared}
        claimed = [j for j in free if j in explicit or table.holds_text(j)]
        constrained = context.constrained.intersection(claimed)
        if constrained:
            raise ValueError(
                f"{table.label(min(constrained))} holds categories or text, but monotonic_cst "
                "takes numbers and dates. Give it the direction 0, or turn its values into numbers."
            )
        return claimed

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        columns = {}
        for j in positions:
            column = _learn_column(context, j)
            if len(column.levels) > 1 or context.may_grow:
                columns[j] = column
        return cls(
            positions=np.array(list(columns), dtype=np.int64),
            levels=tuple(column.levels for column in columns.values()),
            known_shares=np.array([column.known_share for column in columns.values()], float),
            spellings=tuple(column.spellings for column in columns.values()),
        )

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        counts = count_levels(context, j).counts
        if len(counts) > 1:
            return NO_REPEATS
        return "empty" if None in counts else "constant"

    def selected(self, selection: ColumnSelection) -> Self:
        columns = {
            j: self._selected_column(selection, index)
            for index, j in enumerate(self.positions.tolist())
            if j in selection.kept
        }
        return replace(
            self,
            positions=np.array(list(columns), dtype=np.int64),
            levels=tuple(column.levels for column in columns.values()),
            known_shares=np.array([column.known_share for column in columns.values()], float),
            spellings=tuple(column.spellings for column in columns.values()),
        )

    def _selected_column(self, selection: ColumnSelection, index: int) -> _LearnedColumn:
        j = int(self.positions[index])
        column = _LearnedColumn(self.levels[index], self.known_shares[index], self.spellings[index])
        if j not in selection.levels:
            return column
        codes = selection.levels[j].tolist()
        kept_codes = set(codes)
        return _LearnedColumn(
            levels=[column.levels[code - 1] for code in codes],
            known_share=column.known_share * selection.level_shares[j],
            spellings=[cell for cell in column.spellings if self.codebooks[j][cell] in kept_codes],
        )

    def extended(self, context: ColumnContext) -> Self:
        columns = [self._extended_column(context, index) for index in range(len(self.positions))]
        extended = replace(
            self,
            levels=tuple(column.levels for column in columns),
            known_shares=np.array([column.known_share for column in columns]),
            spellings=tuple(column.spellings for column in columns),
        )
        # This fills the cached property. To build the codebooks afresh, each call would have to go
        # through all the earlier levels.
        vars(extended)["codebooks"] = {
            j: codebook.extended(column.levels[len(codebook.codes) :])
            for (j, codebook), column in zip(self.codebooks.items(), columns, strict=True)
        }
        return extended

    def _extended_column(self, context: ColumnContext, index: int) -> _LearnedColumn:
        """Add the levels and the spellings of a later call to those of one column."""
        j = int(self.positions[index])
        levels = self.levels[index]
        spellings = self.spellings[index]
        codebook = self.codebooks[j]
        counts, main_spellings, told_apart = count_levels(context, j, is_first_call=False)

        # A spelling that matches a level is still a new level if its targets differ.
        distinct_variants = {level for level in told_apart if not codebook.has_lookalike(level)}
        unknown: Counter[Level] = Counter()
        for level, count in counts.items():
            if level in distinct_variants or not codebook[level]:
                unknown[level] = count

        n_rows = counts.total()
        n_single_rows = list(unknown.values()).count(1)
        n_known = self.known_shares[index] * _KNOWN_SHARE_ROWS + n_rows - n_single_rows
        known_share = n_known / (_KNOWN_SHARE_ROWS + n_rows)
        most_levels = FEW_VALUES
        if context.more_to_come and known_share >= _MIN_KNOWN_SHARE:
            most_levels = _MAX_LEVELS_FROM_ONE_ROW
        least_rows = 1 if len(levels) + len(unknown) <= most_levels else 2
        if j in context.text_columns:
            least_rows = MIN_ROWS
        new_levels = _choose_levels(context, j, unknown, least_rows)
        _check_count(context.table, j, len(levels) + len(new_levels))

        too_rare = unknown.keys() - set(new_levels)
        matched = {level: level for level in counts if level not in unknown} | main_spellings
        new_spellings = [
            spelling
            for spelling, level in matched.items()
            if spelling not in codebook.codes and level not in too_rare
        ]
        # The lists may be long, so they are copied only if they grow.
        if new_levels:
            levels = levels + new_levels
        if new_spellings:
            spellings = list(dict.fromkeys(spellings + new_spellings))
        return _LearnedColumn(levels, known_share, spellings)

    # Encoding

    @cached_property
    def codebooks(self) -> dict[int, Codebook]:
        """The codebook of each column, by its position in the table."""
        codebook_class = _CODEBOOKS[self.matching]
        return {
            j: codebook_class(levels)
            for j, levels in zip(self.positions.tolist(), self.levels, strict=True)
        }

    def read(self, table: Table, rows: Index) -> np.ndarray:
        return np.array([table.codes(j, rows, book) for j, book in self.codebooks.items()]).T

    def fingerprints(self, table: Table, rows: Index) -> np.ndarray:
        """Return the codes, with a negative hash for each level that was too rare to learn.

        If most of a column's levels are that rare, it is a key of the rows, and would hide their
        copies. There they all keep the code 0.
        """
        codes = self.read(table, rows)
        for index, j in enumerate(self.positions.tolist()):
            rare_rows = np.flatnonzero(codes[:, index] == 0)
            if len(rare_rows) and self.known_shares[index] >= 0.5:
                cells = table.cells(j, rows)
                hashes = [hash(repr(as_level(cells[row]))) % 2**40 for row in rare_rows]
                codes[rare_rows, index] = -1 - np.array(hashes)
        return codes

    # Comparing a later table with that of training

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        return raw == 0

    def review(self, table: Table, rows: Index) -> None:
        n_rows = table.shape[0]
        if n_rows < MIN_TO_JUDGE:
            return
        for index, j in enumerate(self.positions.tolist()):
            known_share = self.known_shares[index]
            if n_rows * known_share < MIN_TO_JUDGE / 2:
                continue
            is_unknown = table.codes(j, rows, self.codebooks[j]) == 0
            # A column with many rare levels always has some unknown ones, so it needs a larger
            # share of them to warn.
            if is_unknown.mean() > 1 - known_share**2 / 2:
                example = table.cells(j, rows)[is_unknown.argmax()]
                warn(
                    f"{table.label(j)} has values that training did not see or did not keep, in "
                    f"{is_unknown.mean():.0%} of the rows, and they all count alike. One is "
                    f"{example!r:.60}, where training had the like of "
                    f"{self.levels[index][:3]!r:.120}. Spell them as in training, or fit again."
                )

    # Describing the encoded columns

    def describe(self, index: int) -> tuple[str, str]:
        has_rare = self.known_shares[index] < 0.75
        return "category", "many values are too rare to learn" if has_rare else ""

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @property
    def layout(self) -> list[Any]:
        # The weights that 0.2 stored have a boolean here, and they must still load.
        return [self.positions.tolist(), self.levels, self.matching > 1]

    def check(self) -> None:
        for entries in self.levels, self.known_shares, self.spellings:
            require(len(entries) == len(self.positions), "a categorical column has no levels")
        for levels in self.levels:
            require(len(set(levels)) == len(levels), "a level occurs twice")


def _learn_column(context: ColumnContext, j: int) -> _LearnedColumn:
    counts, main_spellings, _ = count_levels(context, j)
    least_rows = 1 if len(counts) <= FEW_VALUES else 2
    levels = _choose_levels(context, j, counts, least_rows)
    if context.more_to_come:
        levels = _with_declared(levels, context.table.declared.get(j, []))
    if context.may_grow and not levels:
        levels = [""]  # An embedding needs a row, even if no value has come twice so far.
    _check_count(context.table, j, len(levels))
    learned = set(levels)
    return _LearnedColumn(
        levels=levels,
        known_share=sum(counts[level] for level in levels) / counts.total(),
        spellings=[spelling for spelling, level in main_spellings.items() if level in learned],
    )


def _choose_levels(
    context: ColumnContext, j: int, counts: Counter[Level], least_rows: int
) -> list[Level]:
    """List the levels that have at least ``least_rows`` rows, the commonest first."""
    levels = [level for level, count in counts.items() if count >= least_rows]
    levels.sort(key=lambda level: (-counts[level], str(level)))
    inexact = [level for level in levels if isinstance(level, float) and 2**53 <= level < 2**128]
    if inexact:
        warn(
            f"{context.table.label(j)} holds codes as floats, such as {inexact[0]!r}, which have "
            'lost their last digits. Read it with dtype="Int64" or dtype=str.'
        )
    return levels


def _with_declared(levels: list[Level], declared: list[Any]) -> list[Level]:
    """Add the levels that a dtype lists, apart from other spellings of those that have rows."""
    codebook = Codebook(levels)
    without_rows = dict.fromkeys(as_level(cell) for cell in declared if not codebook[cell])
    return levels + list(without_rows)


def _check_count(table: Table, j: int, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"{table.label(j)} has {n_levels:,} levels, but a column may have {MAX_LEVELS:,}. "
            "Merge its rarest levels, or drop it."
        )
