"""The pairs of samples that best show how fast the target changes."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from sknest._approximators.constructive.grid import CellGrid
from sknest._approximators.constructive.neighbours import (
    NeighbourSearch,
    evenly_spaced_rows,
    pair_budget,
)
from sknest._certify.contradictions import SamplePairs
from sknest._utils.progress import blocks

_SUBSET_SIZE = 1000  # Of the samples or cells among which all pairs are compared.


def scattered_pairs(X: np.ndarray, y: np.ndarray) -> Iterator[SamplePairs]:
    """Yield all pairs of samples. Past the budget, yield neighbours, and all pairs of a subset."""
    search = NeighbourSearch(X, n_queries=len(X))
    for block in blocks(len(X), search.queries_per_call):
        distances, rows = search(X[block])
        yield _pairs_by_row(X[block], distances, np.abs(y[block, None] - y[rows]))
    budget = pair_budget(X)
    if len(X) ** 2 > budget and len(X) > _SUBSET_SIZE:  # Near neighbours miss the long trends.
        rows = evenly_spaced_rows(len(X), min(_SUBSET_SIZE, math.isqrt(budget)))
        yield from scattered_pairs(X[rows], y[rows])


def grid_pairs(grid: CellGrid, values: np.ndarray, anchor: float) -> Iterator[SamplePairs]:
    """Yield the pairs of cells that are most likely to contradict a modulus.

    They are all neighbours along an axis at strides 1, 4, 16, ...; all diagonal neighbours, in up
    to three dimensions; and all pairs among a thousand scattered cells, for the other directions.
    """
    cut_axes = [axis for axis, count in enumerate(grid.shape) if count > 1]
    table = values.reshape([grid.shape[axis] for axis in cut_axes])
    for offset in _offsets(table.shape):
        # These pairs are all equally far apart, so only the largest change matters.
        cell, change = _largest_change(table, offset)
        distance = math.hypot(*(grid.sides[cut_axes] * offset))
        point = grid.points(np.array([cell]), anchor)
        yield _pairs_by_row(point, np.array([[distance]]), np.array([[change]]))
    n_cells = min(len(values), _SUBSET_SIZE)
    cells = np.random.default_rng(0).choice(len(values), n_cells, replace=False)
    yield from scattered_pairs(grid.points(cells, anchor), values[cells])


def steepest_slope(batches: Iterable[SamplePairs], exponent: float, slack: float = 0) -> float:
    """Return the largest ``change / distance**exponent``: a lower bound on the Hölder constant.

    `slack` is added to each distance.
    """
    steepest = 0.0
    with np.errstate(over="ignore"):
        for pairs in batches:
            distances = pairs.distances + slack
            is_apart = distances > 0
            slopes = pairs.changes[is_apart] / distances[is_apart] ** exponent
            steepest = max(steepest, float(slopes.max(initial=0)))
    return steepest


def _pairs_by_row(points: np.ndarray, distances: np.ndarray, changes: np.ndarray) -> SamplePairs:
    """Each row of `distances` and `changes` pairs one of the points with some others."""
    return SamplePairs(distances, changes, lambda index: points[index // changes.shape[1]])


def _offsets(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield the steps from a cell to its partners, in cells along each axis."""
    n_axes = len(shape)
    for moving_axis, count in enumerate(shape):
        stride = 1
        while stride < count:
            yield tuple(stride if axis == moving_axis else 0 for axis in range(n_axes))
            stride *= 4
    if n_axes <= 3:
        for offset in itertools.product((-1, 0, 1), repeat=n_axes):
            is_forward = offset > (0,) * n_axes  # The opposite offset gives the same pairs.
            if is_forward and np.count_nonzero(offset) > 1:
                yield offset


def _largest_change(table: np.ndarray, offset: tuple[int, ...]) -> tuple[int, float]:
    """Return the cell that differs most from its partner at `offset`, and that difference."""
    starts = [max(-step, 0) for step in offset]
    stops = [count - max(step, 0) for step, count in zip(offset, table.shape, strict=True)]
    cells = tuple(map(slice, starts, stops))
    partners = tuple(map(slice, np.add(starts, offset), np.add(stops, offset)))
    changes = np.abs(table[cells] - table[partners])
    index = np.unravel_index(changes.argmax(), changes.shape)
    cell = np.ravel_multi_index(tuple(np.add(index, starts)), table.shape)
    return int(cell), float(changes[index])
