"""Turn a table into the matrix that the members read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknest._data.columns.base import MIN_TO_JUDGE, ColumnContext, Columns, ColumnSelection
from sknest._data.columns.categories import NO_REPEATS, Categories
from sknest._data.columns.dates import Dates
from sknest._data.columns.levels import Codebook, Level, as_level
from sknest._data.columns.numbers import Numbers
from sknest._data.columns.text import Text
from sknest._data.derived import DerivedCodes
from sknest._data.parsing import Notation, check_notations, learn_notations
from sknest._data.rounding import without_rounding
from sknest._data.table import MAX_CELLS_AT_ONCE, Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import already_warned, warn

PRUNED = "too little effect to keep within max_parameters"  # A reason for leaving a column out.
_REVIEWED_ROWS = 1000  # About this many rows are enough to show that a column has changed.


@dataclass(frozen=True, eq=False)
class Encoder:
    """What was learned about the columns of a table, as one group for each kind of column.

    An encoded row holds `n_numbers` numbers, of which those with `knots` come first, and then a
    code for each entry of `n_levels`, of which the `derived` ones come last.
    """

    groups: tuple[Columns, ...]
    left_out: dict[str, list[int]]  # The positions of the columns that are in no group, by reason.
    derived: DerivedCodes = field(default_factory=DerivedCodes)
    notations: tuple[Notation, ...] = ()  # Of the columns that are parsed before they are read.

    # Learning

    @classmethod
    def learn(cls, context: ColumnContext, kinds: Sequence[type[Columns]]) -> Self:
        """Learn every column. Later kinds choose first, and the first kind takes what is left."""
        notations = learn_notations(context)
        unclaimed = list(range(context.table.shape[1]))
        groups: list[Columns] = []
        left_out: dict[str, list[int]] = {}
        for kind in reversed(kinds):
            claimed = kind.claim(context, unclaimed)
            if claimed or kind is kinds[0]:
                groups.insert(0, _learn_group(kind, context, claimed, left_out))
                unclaimed = sorted(set(unclaimed).difference(claimed))
        return cls(tuple(groups), left_out, notations=_notations_in_use(notations, groups))

    def relearned(self, context: ColumnContext) -> Self:
        """Learn the same columns, each of the same kind, from fewer rows."""
        left_out = {reason: list(columns) for reason, columns in self.left_out.items()}
        with already_warned():
            groups = tuple(
                _learn_group(type(group), context, sorted(group.positions.tolist()), left_out)
                for group in self.groups
            )
        return type(self)(groups, left_out, notations=_notations_in_use(self.notations, groups))

    def extended(self, context: ColumnContext) -> Self:
        """Take in the rows of a later call that trains."""
        self.parse(context.table)
        if self.text is not None:
            context = context._replace(text_columns=_positions([self.text]))
        groups = tuple(group.extended(context) if group.width else group for group in self.groups)
        return self if groups == self.groups else replace(self, groups=groups)

    def with_text(self, text: Text) -> Self:
        """Read these columns as text too, in place of any that were read so before."""
        positions = set(text.positions.tolist())
        left_out = {
            reason: others
            for reason, columns in self.left_out.items()
            if (others := [j for j in columns if j not in positions])
        }
        groups = *(group for group in self.groups if group is not self.text), text
        return replace(self, groups=groups, left_out=left_out)

    def selected(self, selection: ColumnSelection) -> Self:
        """Keep some of the columns, knots and levels, and none of the derived codes."""
        dropped = sorted(_positions(self.groups) - selection.kept)
        left_out = dict(self.left_out)
        if dropped:
            left_out[PRUNED] = sorted(left_out.get(PRUNED, []) + dropped)
        first, *others = (g.selected(selection) if g.width else g for g in self.groups)
        groups = (first, *(group for group in others if group.width))
        return type(self)(groups, left_out, notations=_notations_in_use(self.notations, groups))

    def with_selected_categories(self, selection: ColumnSelection) -> Self:
        """Keep some of the categorical columns and their levels, and all other columns."""
        groups = [
            group.selected(selection) if isinstance(group, Categories) else group
            for group in self.groups
        ]
        return replace(self, groups=tuple(groups))

    # Encoding

    def parse(self, table: Table) -> None:
        """Turn a table's text and dates into numbers, as in training. A second call is free."""
        for notation in self.notations:
            if notation.position not in table.parsed:
                notation.parse(table)

    def dense(self, table: Table, rows: Index) -> np.ndarray:
        """Encode some rows, as a float64 array of shape (n_rows, width)."""
        return np.ascontiguousarray(self.dense_by(_apply, table, rows))

    def dense_by(
        self, apply: Callable[[Columns, np.ndarray], np.ndarray], table: Table, rows: Index
    ) -> np.ndarray:
        """Return `dense` in any layout, with a function in place of each group's `apply`."""
        self.parse(table)
        if not self.in_use:
            return np.zeros_like(table.column(0)[rows, None], dtype=np.float64)
        with np.errstate(over="ignore"):
            X = self.join(np, [apply(group, group.read(table, rows)) for group in self.in_use])
        return self.derived.append(np, X)

    def encode(self, table: Table, rows: Index, dtype: str) -> np.ndarray | sparse.csr_array:
        """Encode rows for training, with no temporary the size of the table."""
        if numbers := self.sparse_group(table):
            X = numbers.encode_sparse(table, rows)
            X.data = _checked_cast(X.data, dtype)
            return X
        row_numbers = table.row_numbers(rows)
        encoded = np.empty((len(row_numbers), self.width), dtype=dtype)
        start = 0
        for chunk in table.split_rows(row_numbers):
            block = _checked_cast(self.dense(table, chunk), dtype)
            encoded[start : start + len(block)] = block
            start += len(block)
        return encoded

    def columns_with_knots(self, table: Table, rows: Index) -> np.ndarray:
        """Encode only the columns that have knots, and merge values that differ by rounding."""
        self.parse(table)
        encoded = []
        for group in self.in_use:
            raw = np.apply_along_axis(without_rounding, 0, group.read(table, rows))
            with np.errstate(over="ignore"):
                encoded.append(group.apply(np, raw))
        with_knots = self.join(np, encoded)[:, : len(self.knots)]
        # The encoding rounds too, as in the sines of a date.
        return np.apply_along_axis(without_rounding, 0, with_knots)

    def sparse_group(self, table: Table) -> Numbers | None:
        """Return the one group of columns, if the table is sparse and its zeros stay zeros."""
        if not table.is_sparse or len(self.in_use) != 1 or self.derived.n_levels:
            return None
        (group,) = self.in_use
        if type(group) is Numbers and len(group.positions) == table.shape[1] and group.keeps_zeros:
            return group
        return None

    def join(self, xp: Any, encoded: Iterable[Any]) -> Any:
        """Put what the groups have encoded into one matrix, in the order of an encoded row."""
        first, *others = encoded
        matrix = xp.concatenate([first, *others], 1) if others else first
        return matrix if self._order is None else matrix[:, self._order]

    @cached_property
    def _order(self) -> list[int] | None:
        """Where each encoded column lies among the groups' results. None if they are in order."""
        ranks = []  # 0 for a number with knots, 1 for another number, and 2 for a code.
        for group in self.groups:
            n_with_knots = len(group.knots)
            n_codes = len(group.n_levels)
            n_others = group.width - n_with_knots - n_codes
            ranks += [0] * n_with_knots + [1] * n_others + [2] * n_codes
        if ranks == sorted(ranks):
            return None
        return np.argsort(ranks, kind="stable").tolist()

    # Comparing a later table with that of training

    def review(self, table: Table) -> None:
        """Warn of any column of a later table that seems not to mean what it did in training."""
        self.parse(table)
        n_rows, n_columns = table.shape
        n_reviewed = max(MIN_TO_JUDGE, min(_REVIEWED_ROWS, MAX_CELLS_AT_ONCE // n_columns))
        rows: Index = slice(None)
        if n_rows > n_reviewed:
            rows = np.random.default_rng(0).integers(n_rows, size=n_reviewed)
        for group in self._reviewed_groups:
            group.review(table, rows)
            group.warn_of_far_values(table)

    @cached_property
    def _reviewed_groups(self) -> list[Columns]:
        """New strings are no surprise in a column of text, so its levels are left out."""
        if self.text is None:
            return self.in_use
        others = ColumnSelection(_positions(self.groups) - _positions([self.text]), set(), {}, {})
        return self.with_selected_categories(others).in_use

    def warn_of_lost_columns(self, table: Table) -> None:
        """Warn of a column that had nothing to learn from at first, and varies in a later call."""
        rows = slice(None, None, max(1, table.shape[0] // _REVIEWED_ROWS))
        for reason in "empty", "constant", NO_REPEATS:
            for j in self.left_out.get(reason, ()):
                levels = map(as_level, table.cells(j, rows))
                present = [level for level in levels if level is not None]
                most_distinct = len(present) / 2 if reason == NO_REPEATS else len(present)
                if 1 < len(set(present)) <= most_distinct:
                    warn(
                        f"{table.label(j)} could be learned from these rows, but the first call "
                        f"left it out ({reason}). To learn from it, fit a new model."
                    )

    def unseen(self, table: Table, rows: Index) -> Any:
        """Mark the rows with a cell that is new to the model, but is encoded as an ordinary one."""
        self.parse(table)
        masks = [group.unseen(group.read(table, rows)).any(axis=1) for group in self.in_use]
        return np.any(masks, axis=0)

    # The layout of an encoded row

    @cached_property
    def in_use(self) -> list[Columns]:
        """The groups that encode at least one column."""
        return [group for group in self.groups if group.width]

    @cached_property
    def knots(self) -> np.ndarray:
        """A row of quantiles for each of the leading encoded columns."""
        first, *others = (group.knots for group in self.groups)
        # An array without rows is skipped, since its width may differ from the first one's.
        return np.concatenate([first, *(knots for knots in others if len(knots))])

    @property
    def needs_knots(self) -> np.ndarray:
        """For each row of `knots`, whether `selected` has to keep it with its column."""
        return np.concatenate([group.needs_knots for group in self.groups])

    @property
    def own_n_levels(self) -> tuple[int, ...]:
        """Those of `n_levels` that are not derived."""
        return tuple(n for group in self.groups for n in group.n_levels)

    @cached_property
    def n_levels(self) -> tuple[int, ...]:
        """The highest code in each encoded column that holds codes."""
        return self.own_n_levels + self.derived.n_levels

    @cached_property
    def own_width(self) -> int:
        """The `width` without derived codes. A table with no usable column gets one of zeros."""
        return max(1, sum(group.width for group in self.groups))

    @cached_property
    def width(self) -> int:
        return self.own_width + len(self.derived.n_levels)

    @cached_property
    def n_numbers(self) -> int:
        return self.width - len(self.n_levels)

    @property
    def constant_so_far(self) -> np.ndarray:
        """The encoded columns that have not varied."""
        masks = [np.isin(np.arange(group.width), group.constant_so_far) for group in self.groups]
        return np.flatnonzero(self._join_vectors(masks))

    @cached_property
    def sources(self) -> np.ndarray:
        """The two columns of the table that each encoded column comes from, as (width, 2).

        The two differ only for the code of a pair.
        """
        table_columns = self._join_vectors([group.sources for group in self.groups])
        if not len(table_columns):  # The column of zeros.
            table_columns = np.zeros(1, np.int64)
        table_columns = np.append(table_columns, table_columns[list(self.derived.value_columns)])
        encoded_columns = [(j, j) for j in range(len(table_columns))]
        encoded_columns += [(first, second) for first, second, _ in self.derived.pairs]
        return table_columns[np.array(encoded_columns)]

    def directions(self, wanted: list[int] | None) -> np.ndarray:
        """Turn a direction for each column of the table into one for each encoded number."""
        if wanted is None or not self.in_use:
            return np.zeros(self.n_numbers)
        by_group = [group.directions(np.array(wanted)) for group in self.groups]
        return self._join_vectors(by_group)[: self.n_numbers]

    def _join_vectors(self, vectors: list[np.ndarray]) -> np.ndarray:
        """As `join`, for a vector from each group with one entry for each encoded column."""
        return self.join(np, [vector[None] for vector in vectors])[0]

    def numbers_with_knots(self) -> Iterator[tuple[int, Numbers, int]]:
        """Yield each numeric group's index, the group, and where its quantiles begin in `knots`."""
        end = 0
        for index, group in enumerate(self.groups):
            end += len(group.knots)
            if isinstance(group, Numbers):
                yield index, group, end - len(group.quantiles)

    # The columns of the table

    @property
    def categories(self) -> dict[int, list[Level]]:
        """The levels of each categorical column, by its position."""
        return {
            j: group.levels[index]
            for group in self._categorical_groups
            for index, j in enumerate(group.positions.tolist())
        }

    @cached_property
    def code_columns(self) -> dict[int, int]:
        """Where each categorical column's code lies in an encoded row, by its position."""
        columns = range(self.n_numbers, self.own_width)
        by_position = {int(self.sources[column, 0]): column for column in columns}
        return {j: by_position[j] for j in self.categories}

    @property
    def columns_of_levels(self) -> list[int]:
        """The categorical columns, and those that were left out as their levels do not repeat."""
        return sorted([*self.categories, *self.left_out.get(NO_REPEATS, ())])

    @property
    def text(self) -> Text | None:
        return next((group for group in self.groups if isinstance(group, Text)), None)

    @property
    def n_text_weights(self) -> int:
        """These are the encoder's only trained numbers."""
        if self.text is None:
            return 0
        return sum(projection.weight.size for projection in self.text.projections)

    def refuse_text(self, purpose: str, names: list[str]) -> None:
        """Raise ValueError if a column is read as text, which takes more than arithmetic."""
        if self.text is not None:
            raise ValueError(
                f"{purpose} cannot cut strings into pieces, but column "
                f"{names[self.text.positions[0]]!r} is read as text. Serve this model with "
                "sknest.save and sknest.load, which need no torch. Or fit with text_features=None, "
                "which reads strings as categories."
            )

    @property
    def spellings(self) -> dict[int, list[Level]]:
        """The levels of each categorical column, and then the other spellings that it had."""
        return {
            j: group.levels[index] + group.spellings[index]
            for group in self._categorical_groups
            for index, j in enumerate(group.positions.tolist())
        }

    @property
    def codebooks(self) -> dict[int, Codebook]:
        return {
            j: codebook
            for group in self._categorical_groups
            for j, codebook in group.codebooks.items()
        }

    @property
    def _categorical_groups(self) -> list[Categories]:
        return [group for group in self.groups if isinstance(group, Categories)]

    def describe(self, names: list[str]) -> list[dict[str, Any]]:
        """Return the entry of ``columns_`` for each column of the table."""
        descriptions: dict[int, tuple[str, str]] = {}
        for reason, columns in self.left_out.items():
            descriptions |= dict.fromkeys(columns, ("ignored", reason))
        for group in self.groups:
            for index, j in enumerate(group.positions.tolist()):
                descriptions[j] = group.describe(index)
        notes = {notation.position: notation.notes for notation in self.notations}
        n_levels = {j: len(levels) for j, levels in self.categories.items()}

        entries = []
        for j, name in enumerate(names):
            # An old model did not store why it left a column out.
            kind, detail = descriptions.get(j, ("ignored", "empty, constant or an identifier"))
            detail = ", ".join(note for note in [*notes.get(j, []), detail] if note)
            entries.append(
                {"name": name, "kind": kind, "n_levels": n_levels.get(j), "detail": detail}
            )
        return entries

    def check(self) -> None:
        """Raise ValueError if the fields, which were stored, disagree with each other."""
        message = "a code is derived from no column"
        require(max(self.derived.value_columns, default=0) < self.own_width, message)
        n_pairable = self.width - len(self.derived.pairs)
        require(all(max(pair[:2]) < n_pairable for pair in self.derived.pairs), message)
        dates = _positions(group for group in self.groups if isinstance(group, Dates))
        text = _positions(group for group in self.groups if isinstance(group, Text))
        numbers = _positions(self.groups) - dates - text - self.categories.keys()
        check_notations(self.notations, numbers, dates)


def _apply(group: Columns, raw: np.ndarray) -> np.ndarray:
    return group.apply(np, raw)


def _learn_group(
    kind: type[Columns],
    context: ColumnContext,
    positions: list[int],
    left_out: dict[str, list[int]],
) -> Columns:
    """Learn these columns as one kind, and add to ``left_out`` those that it has no use for."""
    group = kind.learn(context, positions)
    for j in sorted(set(positions).difference(group.positions.tolist())):
        left_out.setdefault(kind.why_left_out(context, j), []).append(j)
    return group


def _positions(groups: Iterable[Columns]) -> set[int]:
    return {j for group in groups for j in group.positions.tolist()}


def _notations_in_use(
    notations: Iterable[Notation], groups: Iterable[Columns]
) -> tuple[Notation, ...]:
    used = _positions(groups)
    return tuple(notation for notation in notations if notation.position in used)


def _checked_cast(values: np.ndarray, dtype: str) -> np.ndarray:
    largest = np.abs(values).max(initial=0)
    if largest > np.finfo(dtype).max:
        raise ValueError(
            f"After scaling, X holds {largest:.3g}, which is too large for {dtype}. "
            'Use scaling="robust".'
        )
    return values.astype(dtype)
