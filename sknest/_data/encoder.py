"""Turn a table into the matrix that the members read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknest._data.columns.base import HANDFUL, ColumnContext, Columns
from sknest._data.columns.categories import NO_REPEATS, Categories
from sknest._data.columns.dates import Dates
from sknest._data.columns.levels import Codebook, Level, as_level
from sknest._data.columns.numbers import Numbers
from sknest._data.derived import Derived
from sknest._data.parsing import Notation, check_notations, learn_notations
from sknest._data.rounding import without_rounding
from sknest._data.table import BLOCK_CELLS, Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import already_warned, warn


@dataclass(frozen=True, eq=False)
class Encoder:
    """The columns of each kind.

    An encoded row holds `n_numbers` numbers, of which those with `knots` come first, and then a
    code for each entry of `n_levels`, of which the `derived` ones come last.
    """

    groups: tuple[Columns, ...]
    left_out: dict[str, list[int]]  # The positions of the columns that are in no group, by reason.
    derived: Derived = field(default_factory=Derived)
    notations: tuple[Notation, ...] = ()  # Of the columns that are parsed before they are read.

    @classmethod
    def learn(cls, context: ColumnContext, kinds: Sequence[type[Columns]]) -> Self:
        """Later kinds choose their columns first, and the first kind takes the rest."""
        notations, free = learn_notations(context), list(range(context.table.shape[1]))
        groups: list[Columns] = []
        left_out: dict[str, list[int]] = {}
        for kind in reversed(kinds):
            if (claimed := kind.claim(context, free)) or kind is kinds[0]:
                groups.insert(0, kind.learn(context, claimed))
                for j in sorted(set(claimed).difference(groups[0].positions.tolist())):
                    left_out.setdefault(kind.why_left_out(context, j), []).append(j)
                free = sorted(set(free).difference(claimed))
        return cls(tuple(groups), left_out, notations=_in_use(notations, groups))

    def parse(self, table: Table) -> None:
        """Turn a table's text and dates into numbers, as in training. A second call is free."""
        for notation in self.notations:
            if notation.position not in table.parsed:
                notation.parse(table)

    def relearned(self, context: ColumnContext) -> Self:
        """Learn the same columns, each of the same kind, from fewer rows."""
        groups, left_out = [], {why: list(columns) for why, columns in self.left_out.items()}
        with already_warned():
            for group in self.groups:
                positions = sorted(group.positions.tolist())
                groups.append(type(group).learn(context, positions))
                for j in sorted(set(positions).difference(groups[-1].positions.tolist())):
                    left_out.setdefault(group.why_left_out(context, j), []).append(j)
        return type(self)(tuple(groups), left_out, notations=_in_use(self.notations, groups))

    def extended(self, context: ColumnContext) -> Self:
        """Take in the rows of a later call that trains."""
        self.parse(context.table)
        groups = tuple(group.extended(context) if group.width else group for group in self.groups)
        return self if groups == self.groups else replace(self, groups=groups)

    def warn_of_lost_columns(self, table: Table) -> None:
        """Warn of a column that had nothing to learn from at first, and varies in a later call."""
        rows = slice(None, None, max(1, table.shape[0] // 1000))
        for why in "empty", "constant", NO_REPEATS:
            for j in self.left_out.get(why, ()):
                levels = [
                    level for level in map(as_level, table.cells(j, rows)) if level is not None
                ]
                most = len(levels) / 2 if why == NO_REPEATS else len(levels)
                if 1 < len(set(levels)) <= most:
                    warn(
                        f"{table.label(j)} could be learned from these rows, but the first call "
                        f"left it out ({why}). To learn from it, fit a new model."
                    )

    def describe(self, names: list[str]) -> list[dict[str, Any]]:
        found = {j: ("ignored", why) for why, columns in self.left_out.items() for j in columns}
        for group in self.groups:
            found |= {j: group.describe(i) for i, j in enumerate(group.positions.tolist())}
        for notation in self.notations:
            kind, detail = found[notation.position]
            found[notation.position] = kind, ", ".join(filter(None, [*notation.notes, detail]))
        counts = {j: len(levels) for j, levels in self.categories.items()}
        described = (
            found.get(j, ("ignored", "empty, constant or an identifier")) for j in range(len(names))
        )
        return [
            {"name": names[j], "kind": kind, "n_levels": counts.get(j), "detail": detail}
            for j, (kind, detail) in enumerate(described)
        ]

    def review(self, table: Table) -> None:
        """Warn of any column of a later table that seems not to mean what it did in training."""
        self.parse(table)
        n_rows, size = table.shape[0], max(HANDFUL, min(1000, BLOCK_CELLS // table.shape[1]))
        rows = (
            np.random.default_rng(0).integers(n_rows, size=size) if n_rows > size else slice(None)
        )
        for group in self.in_use:
            group.review(table, rows)
            group.warn_of_far_values(table)

    @cached_property
    def in_use(self) -> list[Columns]:
        return [group for group in self.groups if group.width]

    @cached_property
    def knots(self) -> np.ndarray:
        first, *others = (group.knots for group in self.groups)
        return np.concatenate([first, *filter(len, others)])

    @property
    def own_n_levels(self) -> tuple[int, ...]:
        """Those of `n_levels` that are not derived."""
        return tuple(n for group in self.groups for n in group.n_levels)

    @cached_property
    def n_levels(self) -> tuple[int, ...]:
        return self.own_n_levels + self.derived.n_levels

    @cached_property
    def own_width(self) -> int:
        """The `width` without derived codes. A table with no usable column gets one of zeros."""
        return max(1, sum(group.width for group in self.groups))

    @cached_property
    def width(self) -> int:
        return self.own_width + len(self.derived.n_levels)

    @property
    def n_numbers(self) -> int:
        return self.width - len(self.n_levels)

    @property
    def constant_so_far(self) -> np.ndarray:
        masks = [np.isin(np.arange(g.width), g.constant_so_far) for g in self.groups]
        return np.flatnonzero(self.join(np, [mask[None] for mask in masks]))

    @cached_property
    def sources(self) -> np.ndarray:
        """For each encoded column, two columns of the table. They differ only for a pair's code."""
        own = self.join(np, [group.sources[None] for group in self.groups])[0]
        own, derived = own if len(own) else np.zeros(1, np.int64), self.derived
        singles = (*range(len(own)), *derived.value_columns)
        return own[np.array([*((j, j) for j in singles), *(pair[:2] for pair in derived.pairs)])]

    def directions(self, wanted: list[int] | None) -> np.ndarray:
        """Turn a direction for each column of the table into one for each encoded number."""
        if wanted is None or not self.in_use:
            return np.zeros(self.n_numbers)
        found = [group.directions(np.array(wanted))[None] for group in self.groups]
        return self.join(np, found)[0, : self.n_numbers]

    @property
    def categories(self) -> dict[int, list[Level]]:
        groups = [group for group in self.groups if isinstance(group, Categories)]
        return {int(j): g.levels[i] for g in groups for i, j in enumerate(g.positions)}

    @property
    def spellings(self) -> dict[int, list[Level]]:
        """The levels of each categorical column, and then the other spellings that it had."""
        groups = [group for group in self.groups if isinstance(group, Categories)]
        return {
            j: levels + others
            for group in groups
            for j, levels, others in zip(
                group.codebooks, group.levels, group.spellings, strict=True
            )
        }

    @property
    def codebooks(self) -> dict[int, Codebook]:
        groups = [group for group in self.groups if isinstance(group, Categories)]
        return {j: codebook for group in groups for j, codebook in group.codebooks.items()}

    def numbers_with_knots(self) -> Iterator[tuple[int, Numbers, int]]:
        """Yield each numeric group's index, the group, and where its quantiles lie in `knots`."""
        end = 0
        for index, group in enumerate(self.groups):
            end += len(group.knots)
            if isinstance(group, Numbers):
                yield index, group, end - len(group.quantiles)

    @cached_property
    def _order(self) -> list[int] | None:
        """Where each encoded column lies among the groups' results, unless it is in its place."""
        counts = [(len(g.knots), g.width - len(g.n_levels), g.width) for g in self.groups]
        roles = np.concatenate([np.repeat([0, 1, 2], np.diff([0, *each])) for each in counts])
        return np.argsort(roles, kind="stable").tolist() if (np.diff(roles) < 0).any() else None

    def join(self, xp: Any, encoded: Iterable[Any]) -> Any:
        """Put what the groups have encoded into one matrix."""
        first, *others = encoded
        matrix = xp.concatenate([first, *others], 1) if others else first
        return matrix if self._order is None else matrix[:, self._order]

    def dense(self, table: Table, rows: Index) -> np.ndarray:
        """Encode some rows, in float64."""
        self.parse(table)
        if not self.in_use:
            return np.zeros_like(table.column(0)[rows, None], dtype=np.float64)
        with np.errstate(over="ignore"):
            X = self.join(np, [g.apply(np, g.read(table, rows)) for g in self.in_use])
        return self.derived.append(np, X)

    def columns_with_knots(self, table: Table, rows: Index) -> np.ndarray:
        """Encode those columns alone, with values that are equal up to rounding made the same."""
        self.parse(table)
        encoded = []
        for group in self.in_use:
            raw = np.apply_along_axis(without_rounding, 0, group.read(table, rows))
            with np.errstate(over="ignore"):
                encoded.append(group.apply(np, raw))
        # The encoding rounds too, as in the sines of a date.
        return np.apply_along_axis(
            without_rounding, 0, self.join(np, encoded)[:, : len(self.knots)]
        )

    def unseen(self, table: Table, rows: Index) -> Any:
        """Tell which rows have a cell whose novelty the encoding hides."""
        self.parse(table)
        return np.any([g.unseen(g.read(table, rows)).any(axis=1) for g in self.in_use], axis=0)

    def keeping_sparse(self, table: Table) -> Numbers | None:
        """Return the one group of columns, if the table is sparse and its zeros stay zeros."""
        match self.in_use:
            case [Numbers() as numbers] if type(numbers) is Numbers and table.is_sparse:
                is_whole = len(numbers.positions) == table.shape[1] and not self.derived.n_levels
                return numbers if is_whole and numbers.keeps_zeros else None
        return None

    def encode(self, table: Table, rows: Index, dtype: str) -> np.ndarray | sparse.csr_array:
        """Encode rows for training, with no temporary the size of the table."""
        if numbers := self.keeping_sparse(table):
            X = numbers.encode_sparse(table, rows)
            X.data = _narrow(X.data, dtype)
            return X
        index = np.arange(table.shape[0])[rows]
        out, start = np.empty((len(index), self.width), dtype=dtype), 0
        for some in table.split_rows(index):
            block = _narrow(self.dense(table, some), dtype)
            out[start : start + len(block)] = block
            start += len(block)
        return out

    def check(self) -> None:
        read = (*self.derived.value_columns, *(j for pair in self.derived.pairs for j in pair[:2]))
        require(max(read, default=0) < self.own_width, "a code is derived from no column")
        used = {j for group in self.groups for j in group.positions.tolist()}
        dates = {j for g in self.groups if isinstance(g, Dates) for j in g.positions.tolist()}
        check_notations(self.notations, used - dates - self.categories.keys(), dates)


def _in_use(notations: Iterable[Notation], groups: Iterable[Columns]) -> tuple[Notation, ...]:
    used = {j for group in groups for j in group.positions.tolist()}
    return tuple(notation for notation in notations if notation.position in used)


def _narrow(values: np.ndarray, dtype: str) -> np.ndarray:
    if (largest := np.abs(values).max(initial=0)) > np.finfo(dtype).max:
        raise ValueError(
            f"After scaling, X holds {largest:.3g}, which is too large for {dtype}. "
            'Use scaling="robust".'
        )
    return values.astype(dtype)
