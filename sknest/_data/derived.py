"""Further codes, made from the encoded row: for numbers with few values, and pairs of levels."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np

from sknest._utils.rules import require

FEW_VALUES, MANY_LEVELS = 32, 32
FEWEST_ROWS = 3
"""A model stores no statistic, and names no combination of levels, from fewer different rows."""
_ROWS_PER_VALUE = 10
_MOST_CODED, _MOST_PAIRED = 128, 8  # Columns. Eight make 28 pairs.
_MOST_KEYS = 2**15  # Of one pair of columns.
_KEY_LIMIT = 2**24  # What float32 can count. Only the rarest of very many levels go beyond it.
_MOST_SECOND_LEVELS = 2**12
_EDGE = 0.4871  # Not halfway, where new values often lie and rounding would choose their side.


@dataclass(frozen=True, eq=False)
class Derived:
    """The codes of values come first. A number that training did not see takes a neighbour's."""

    value_columns: tuple[int, ...] = ()  # In the encoded row, as the pairs are.
    n_values: tuple[int, ...] = ()
    edges: np.ndarray = field(default_factory=partial(np.zeros, (0, 0)))  # Rows end in padding.
    pairs: tuple[tuple[int, ...], ...] = ()  # Two columns, and how many levels the second pairs.
    n_keys: tuple[int, ...] = ()
    keys: np.ndarray = field(default_factory=partial(np.zeros, 0))  # Each pair's are sorted.

    constants: ClassVar[tuple[str, ...]] = ("edges", "keys")

    def with_values(self, numbers: np.ndarray, ordered: Container[int] = ()) -> Self:
        """The ``ordered`` columns get no codes, as their vectors would have no order."""
        most = min(FEW_VALUES, len(numbers) // _ROWS_PER_VALUE)
        few = {j: v for j, v in enumerate(map(np.unique, numbers.T)) if 2 < len(v) <= most}
        few = {j: values for j, values in few.items() if j not in ordered}
        if not 0 < len(few) <= _MOST_CODED:
            return self
        counts = tuple(map(len, few.values()))
        edges = np.full((len(few), max(counts) - 1), np.finfo(float).max)
        for row, values in zip(edges, few.values(), strict=True):
            row[: len(values) - 1] = values[:-1] * (1 - _EDGE) + values[1:] * _EDGE
        return replace(self, value_columns=tuple(few), n_values=counts, edges=edges)

    def with_pairs(self, X: np.ndarray, pairs: list[tuple[int, ...]]) -> Self:
        """Give codes to the commonest combinations of levels in X, whose rows hold no copies."""
        named = {pair: _keys_to_name(X[:, pair[:2]].astype(np.float64), pair[2]) for pair in pairs}
        kept = {pair: keys for pair, keys in named.items() if len(keys)}
        keys = np.concatenate([np.zeros(0), *kept.values()])
        return replace(self, pairs=tuple(kept), n_keys=tuple(map(len, kept.values())), keys=keys)

    @property
    def n_levels(self) -> tuple[int, ...]:
        return self.n_values + self.n_keys

    def append(self, xp: Any, X: Any) -> Any:
        """Return X with the codes after it, in NumPy, torch or ONNX."""
        parts, start = [X], 0
        if self.value_columns:
            passed = X[:, list(self.value_columns)].reshape(-1, len(self.edges), 1) > self.edges
            parts.append(xp.asarray(xp.sum(passed, axis=2, keepdims=False), dtype=X.dtype) + 1)
        for pair, count in zip(self.pairs, self.n_keys, strict=True):
            known, keys = self.keys[start : (start := start + count)], _keys(xp, X, pair)
            at = xp.searchsorted(known[1:], keys, side="right")
            is_new = abs(keys - xp.take(known, at)) > 0
            parts.append(xp.where(is_new, 0.0, xp.asarray(at, dtype=X.dtype) + 1))
        return xp.concatenate(parts, 1) if len(parts) > 1 else X

    def check(self) -> None:
        """A code past the end of a table would make the kernels read other memory."""
        sizes = len(self.value_columns), len(self.edges), len(self.pairs), len(self.keys)
        expected = len(self.n_values), len(self.n_values), len(self.n_keys), sum(self.n_keys)
        require(sizes == expected and all(len(p) == 3 for p in self.pairs), "a code is lost")
        n_edges = (self.edges < np.finfo(float).max).sum(axis=1)
        require((n_edges < self.n_values).all(), "a column has more edges than values")


def choose_pairs(first: int, n_levels: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Pair up the columns with the most levels. Their codes begin at column ``first``."""
    ranked = sorted(range(len(n_levels)), key=lambda i: -n_levels[i])[:_MOST_PAIRED]
    many = sorted(i for i in ranked if n_levels[i] >= MANY_LEVELS)
    return [
        (first + a, first + b, min(n_levels[b], _MOST_SECOND_LEVELS))
        for a, b in combinations(many, 2)
    ]


def count_different(codes: np.ndarray, copies: np.ndarray | None, size: int) -> np.ndarray:
    """Count the rows that have each code, with each set of copies as one row."""
    if copies is None:
        return np.bincount(codes, minlength=size)
    return np.bincount(codes, 1 / np.bincount(copies)[copies], size).round()


def _keys_to_name(codes: np.ndarray, n_second_levels: int) -> np.ndarray:
    """Choose among the combinations in two columns of codes, and return their keys in order."""
    all_keys = _keys(np, codes, (0, 1, n_second_levels))[:, 0]
    keys, counts = np.unique(all_keys, return_counts=True)
    usable = np.flatnonzero((keys >= 0) & (keys < _KEY_LIMIT) & (counts >= FEWEST_ROWS))
    chosen = usable[np.argsort(-counts[usable], kind="stable")[:_MOST_KEYS]]
    keys, counts = keys[chosen].astype(np.int64), counts[chosen]

    # A level's statistic, less those of its combinations, is that of its other rows. Where these
    # are too few, its rarest combination joins them.
    for side in 0, 1:
        levels = np.divmod(keys, n_second_levels)[side] + 1
        totals = np.bincount(codes[:, side].astype(np.int64))
        others = (totals - np.bincount(levels, counts, len(totals)))[levels]
        is_rarest = np.zeros(len(keys), dtype=bool)
        is_rarest[len(keys) - 1 - np.unique(levels[::-1], return_index=True)[1]] = True
        is_kept = ~(is_rarest & (others > 0) & (others < FEWEST_ROWS))
        keys, counts = keys[is_kept], counts[is_kept]
    return np.sort(keys).astype(np.float64)


def _keys(xp: Any, X: Any, pair: tuple[int, ...]) -> Any:
    """Number each combination. -1 is one with a level that is unknown, or is not paired."""
    first, second = X[:, [pair[0]]], X[:, [pair[1]]]
    second = xp.where(second > pair[2], 0.0, second)
    return xp.where(first * second > 0, (first - 1) * pair[2] + (second - 1), -1.0)
