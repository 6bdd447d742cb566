"""Further codes for embeddings: for numbers that have few values, and for pairs of levels.

They are computed from the encoded row, and appended to it. A combination of two levels is known by
its key, a whole number that is computed from their two codes.
"""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np

from sknest._data.columns.base import FEW_VALUES
from sknest._utils.rules import require

MANY_LEVELS = 32  # From here on, a categorical column is paired with others, and gets statistics.
MIN_ROWS = 3
"""A model stores no statistic, and names no combination of levels, from fewer different rows."""

_ROWS_PER_VALUE = 10  # The least, on average, for a number's values to get codes.
_MAX_CODED_COLUMNS = 128  # If more numbers have few values, none gets codes.
_MAX_PAIRED_COLUMNS = 8  # They make 28 pairs.
_MAX_KEYS = 2**15  # Of one pair of columns.
_KEY_LIMIT = 2**24  # What float32 can count. Only the rarest of very many levels go beyond it.
_MAX_SECOND_LEVELS = 2**12  # Of the second column of a pair, only the commonest levels are paired.
# Where the edge between two values lies. It is not halfway, since new values often lie there, and
# rounding would then choose their side.
EDGE_FRACTION = 0.4871
_PADDING = np.finfo(float).max  # An edge that no value passes.

Cross = tuple[int, int]
"""Two encoded columns, each a number or a code, whose combinations are to get codes."""


@dataclass(frozen=True, eq=False)
class DerivedCodes:
    """The codes that are appended to an encoded row: first those of values, then those of pairs.

    A number that training did not see takes the code of a neighbour. A combination of levels that
    has no key takes the code 0. Columns are counted in the encoded row, and a pair may be made of
    the codes of values.
    """

    value_columns: tuple[int, ...] = ()
    n_values: tuple[int, ...] = ()  # For each of those columns.
    # A row for each of those columns, with the edges between its values and then padding.
    edges: np.ndarray = field(default_factory=partial(np.zeros, (0, 0)))
    n_binned: int = 0  # In so many of the last of those columns, a code stands for a bin of values.
    # Each is (first column, second column, how many of the second's levels are paired).
    pairs: tuple[tuple[int, ...], ...] = ()
    n_keys: tuple[int, ...] = ()  # For each pair.
    keys: np.ndarray = field(default_factory=partial(np.zeros, 0))  # Sorted within each pair.

    constants: ClassVar[tuple[str, ...]] = ("edges", "keys")

    def with_values(self, numbers: np.ndarray, ordered: Container[int] = ()) -> Self:
        """Give codes to the columns of ``numbers``, of shape (n_rows, n), that have few values.

        The ``ordered`` columns get none, since an embedding could not be kept monotone.
        """
        most_values = min(FEW_VALUES, len(numbers) // _ROWS_PER_VALUE)
        values_by_column = {}
        for j, column in enumerate(numbers.T):
            values = np.unique(column)
            if 2 < len(values) <= most_values and j not in ordered:
                values_by_column[j] = values
        if not 0 < len(values_by_column) <= _MAX_CODED_COLUMNS:
            return self

        cuts = {j: (values[:-1], values[1:]) for j, values in values_by_column.items()}
        return self._with_cuts(cuts)

    def with_bins(self, cuts: dict[int, tuple[np.ndarray, np.ndarray]]) -> Self:
        """Give codes to further numbers. Each has the values below its cuts, and those above."""
        cuts = {j: values for j, values in cuts.items() if j not in self.value_columns}
        return replace(self._with_cuts(cuts), n_binned=len(cuts)) if cuts else self

    def _with_cuts(self, cuts: dict[int, tuple[np.ndarray, np.ndarray]]) -> Self:
        rows = [row[: count - 1] for row, count in zip(self.edges, self.n_values, strict=True)]
        for lower, upper in cuts.values():
            rows.append(lower * (1 - EDGE_FRACTION) + upper * EDGE_FRACTION)
        edges = np.full((len(rows), max(map(len, rows))), _PADDING)
        for padded_row, row in zip(edges, rows, strict=True):
            padded_row[: len(row)] = row
        n_values = tuple(len(row) + 1 for row in rows)
        value_columns = *self.value_columns, *cuts
        return replace(self, value_columns=value_columns, n_values=n_values, edges=edges)

    def with_pairs(self, X: np.ndarray, pairs: list[tuple[int, ...]]) -> Self:
        """Give codes to the commonest combinations of levels in X, whose rows hold no copies."""
        keys_by_pair = {}
        for pair in pairs:
            first, second, n_second_levels = pair
            keys = _choose_keys(X[:, [first, second]].astype(np.float64), n_second_levels)
            if len(keys):
                keys_by_pair[pair] = keys
        return replace(
            self,
            pairs=tuple(keys_by_pair),
            n_keys=tuple(map(len, keys_by_pair.values())),
            keys=np.concatenate([np.zeros(0), *keys_by_pair.values()]),
        )

    @property
    def n_few_valued(self) -> int:
        """How many of the first `value_columns` have a code for each value."""
        return len(self.value_columns) - self.n_binned

    @property
    def n_levels(self) -> tuple[int, ...]:
        """The highest code in each appended column."""
        return self.n_values + self.n_keys

    def append(self, xp: Any, X: Any) -> Any:
        """Return X with the codes after it, in NumPy, torch or ONNX."""
        if self.value_columns:
            is_above = X[:, list(self.value_columns)].reshape(-1, len(self.edges), 1) > self.edges
            codes = xp.asarray(xp.sum(is_above, axis=2, keepdims=False), dtype=X.dtype) + 1
            X = xp.concatenate([X, codes], 1)
        return self.append_pairs(xp, X)

    def append_pairs(self, xp: Any, X: Any) -> Any:
        """Append the codes of the pairs to rows that have those of their values already."""
        parts = [X]
        start = 0
        for pair, n_keys in zip(self.pairs, self.n_keys, strict=True):
            known_keys = self.keys[start : start + n_keys]
            start += n_keys
            keys = _compute_keys(xp, X, pair)
            index = xp.searchsorted(known_keys[1:], keys, side="right")
            is_unknown = abs(keys - xp.take(known_keys, index)) > 0
            parts.append(xp.where(is_unknown, 0.0, xp.asarray(index, dtype=X.dtype) + 1))
        return xp.concatenate(parts, 1) if len(parts) > 1 else X

    def check(self) -> None:
        """Raise ValueError if stored fields disagree. A stray code would read other memory."""
        require(len(self.value_columns) == len(self.edges) == len(self.n_values), "a code is lost")
        require(self.n_binned <= len(self.value_columns), "a code is lost")
        require(len(self.pairs) == len(self.n_keys), "a code is lost")
        require(len(self.keys) == sum(self.n_keys), "a code is lost")
        require(all(len(pair) == 3 for pair in self.pairs), "a code is lost")
        n_edges = (self.edges < _PADDING).sum(axis=1)
        require((n_edges < self.n_values).all(), "a column has more edges than values")


def choose_pairs(first: int, n_levels: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Pair up the columns with the most levels. Their codes begin at column ``first``."""
    largest = sorted(range(len(n_levels)), key=lambda i: -n_levels[i])[:_MAX_PAIRED_COLUMNS]
    paired = sorted(i for i in largest if n_levels[i] >= MANY_LEVELS)
    return [
        (first + i, first + j, min(n_levels[j], _MAX_SECOND_LEVELS))
        for i, j in combinations(paired, 2)
    ]


def pair_of_cross(
    cross: Cross, code_columns: dict[int, int], n_levels: dict[int, int]
) -> tuple[int, ...]:
    """``code_columns`` has the column of each number's codes, and ``n_levels`` is by column."""
    first, second = sorted(code_columns.get(column, column) for column in cross)
    return first, second, min(n_levels[second], _MAX_SECOND_LEVELS)


def count_distinct_rows(codes: np.ndarray, copies: np.ndarray | None, size: int) -> np.ndarray:
    """Count the rows that have each code, with each set of copies as one row."""
    if copies is None:
        return np.bincount(codes, minlength=size)
    return np.bincount(codes, weights=1 / np.bincount(copies)[copies], minlength=size).round()


def _choose_keys(codes: np.ndarray, n_second_levels: int) -> np.ndarray:
    """Return the sorted keys of the common combinations in ``codes``, of shape (n_rows, 2)."""
    row_keys = _compute_keys(np, codes, (0, 1, n_second_levels))[:, 0]
    keys, counts = np.unique(row_keys, return_counts=True)
    usable = np.flatnonzero((keys >= 0) & (keys < _KEY_LIMIT) & (counts >= MIN_ROWS))
    commonest_first = usable[np.argsort(-counts[usable], kind="stable")[:_MAX_KEYS]]
    keys = keys[commonest_first].astype(np.int64)
    counts = counts[commonest_first]

    # Subtracting the statistics of a level's combinations from its own gives that of its remaining
    # rows. If those are too few to be disclosed, the level's rarest combination loses its key.
    for side in 0, 1:
        levels = np.divmod(keys, n_second_levels)[side] + 1
        totals = np.bincount(codes[:, side].astype(np.int64))
        n_remaining = (totals - np.bincount(levels, counts, len(totals)))[levels]
        _, places_from_end = np.unique(levels[::-1], return_index=True)
        is_rarest = np.zeros(len(keys), dtype=bool)
        is_rarest[len(keys) - 1 - places_from_end] = True
        is_dropped = is_rarest & (n_remaining > 0) & (n_remaining < MIN_ROWS)
        keys = keys[~is_dropped]
        counts = counts[~is_dropped]
    return np.sort(keys).astype(np.float64)


def _compute_keys(xp: Any, X: Any, pair: tuple[int, ...]) -> Any:
    """Return each row's key, of shape (n_rows, 1). It is -1 if a level is unknown or unpaired."""
    first_column, second_column, n_second_levels = pair
    first = X[:, [first_column]]
    second = X[:, [second_column]]
    second = xp.where(second > n_second_levels, 0.0, second)
    return xp.where(first * second > 0, (first - 1) * n_second_levels + (second - 1), -1.0)
