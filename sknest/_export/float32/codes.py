"""The codes of few-valued numbers, found in float32 without rounding.

A model jumps at the edge between two codes. Scaling in float32 could carry a number across an edge,
so the edges are moved back to the column's own unit, and the number is compared as it comes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.numbers import Numbers
from sknest._data.encoder import Encoder

_LARGEST_RANK = int(np.finfo(np.float32).max.view(np.int32))


def append_codes(xp: Any, encoder: Encoder, X: Any, read: Callable[[Columns], Any]) -> Any:
    """Do what ``encoder.derived.append`` does. ``read`` gives the cells of a group."""
    parts = [X]
    for numbers, index, edges in coded_columns(encoder):
        cells = read(numbers)[:, [index]]
        filled = xp.where(xp.isnan(cells), float(numbers.fill[index]), cells)
        n_passed = xp.searchsorted(_unscaled_edges(numbers, index, edges), filled, side="left")
        parts.append(xp.asarray(n_passed, dtype=X.dtype) + 1)
    return encoder.derived.append_pairs(xp, xp.concatenate(parts, 1))


def coded_columns(encoder: Encoder) -> list[tuple[Numbers, int, np.ndarray]]:
    """List each column whose values have codes: its group, its index in that, and its edges."""
    places = {
        first + index: (numbers, index)
        for _, numbers, first in encoder.numbers_with_knots()
        for index in range(len(numbers.quantiles))
    }
    derived = encoder.derived
    columns = zip(derived.value_columns, derived.n_values, derived.edges, strict=True)
    return [(*places[column], edges[: n_values - 1]) for column, n_values, edges in columns]


def _unscaled_edges(numbers: Numbers, index: int, edges: np.ndarray) -> np.ndarray:
    """Find by bisection the largest float32 that ``predict`` does not scale beyond each edge."""
    low = np.full(len(edges), -_LARGEST_RANK)
    high = np.full(len(edges), _LARGEST_RANK + 1)
    while (high - low > 1).any():
        middle = (low + high) // 2
        is_beyond = numbers.scale(_float_of_rank(middle), index) > edges
        low = np.where(is_beyond, low, middle)
        high = np.where(is_beyond, middle, high)
    return _float_of_rank(low)


def _float_of_rank(ranks: np.ndarray) -> np.ndarray:
    """Return the float32 that lies so many places from zero, as a float64."""
    return np.sign(ranks) * np.abs(ranks).astype(np.int32).view(np.float32).astype(np.float64)
