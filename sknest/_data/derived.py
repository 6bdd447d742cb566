"""Further codes, made from the encoded row: for numbers with few values, and pairs of levels."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np

from sknest._rules import require

FEW_VALUES, MANY_LEVELS = 32, 32
_ROWS_PER_VALUE = 10
_MOST_CODED, _MOST_PAIRED = 128, 8  # Columns. Eight make 28 pairs.
_MOST_KEYS = 2**15  # Of one pair of columns.
_EDGE = 0.4871  # Not halfway, where new values often lie and rounding would choose their side.


@dataclass(frozen=True, eq=False)
class Derived:
    """The codes of values come first. A number that training did not see takes a neighbour's."""

    value_columns: tuple[int, ...] = ()  # In the encoded row, as the pairs are.
    n_values: tuple[int, ...] = ()
    edges: np.ndarray = field(default_factory=partial(np.zeros, (0, 0)))  # Rows end in padding.
    pairs: tuple[tuple[int, ...], ...] = ()  # Two columns, and the second one's count of levels.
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
        """Give a code to each combination of levels in X, or to the commonest."""
        kept = {}
        for pair in pairs:
            keys = _keys(np, X, pair)
            found, counts = np.unique(keys[keys >= 0], return_counts=True)
            if counts.max(initial=0) > 1:
                kept[pair] = np.sort(found[np.argsort(-counts, kind="stable")[:_MOST_KEYS]])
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
    return [(first + a, first + b, n_levels[b]) for a, b in combinations(many, 2)]


def _keys(xp: Any, X: Any, pair: tuple[int, ...]) -> Any:
    """Number each combination, within what float32 can count. -1 is one with an unknown level."""
    first, second = X[:, [pair[0]]], X[:, [pair[1]]]
    return xp.where(first * second > 0, (first - 1) * pair[2] + (second - 1), -1.0)
