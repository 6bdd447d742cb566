"""A function that is asked for values on tensor grids, and evaluated once at each point."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sknest.exact._domain import FLOAT64, Rounding, Target, sample_outputs
from sknest.exact._smooth.samples import Sampler


class _SampledGrid(NamedTuple):
    axes: list[np.ndarray]  # Each strictly increasing.
    values: np.ndarray  # With one more axis, for the outputs.


class CachedFunction:
    """Keeps each grid that it has sampled, as its axes and values. It keeps no list of points."""

    def __init__(self, f: Target) -> None:
        self._f = f
        self._grids: list[_SampledGrid] = []
        self.n_outputs: int | None = None  # Known from the first call on.
        self.rounding = FLOAT64  # The coarsest so far.

    def __call__(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the values on a grid, with the outputs along a last axis."""
        distinct, inverses = zip(*(np.unique(x, return_inverse=True) for x in axes), strict=True)
        is_missing = np.ones([len(x) for x in distinct], dtype=bool)
        cached = []
        for grid in self._grids:
            in_request, in_cache = zip(*map(_common_indices, distinct, grid.axes), strict=True)
            if all(len(indices) for indices in in_request):
                cached.append((np.ix_(*in_request), grid.values[np.ix_(*in_cache)]))
                is_missing[np.ix_(*in_request)] = False

        columns = [x[index] for x, index in zip(distinct, np.nonzero(is_missing), strict=True)]
        new_values = self._evaluate(np.column_stack(columns))
        values = np.empty((*is_missing.shape, new_values.shape[1]))
        values[is_missing] = new_values
        for index, cached_values in cached:
            values[index] = cached_values

        if len(new_values) and len(axes) == 1:
            self._store_line(_SampledGrid(columns, new_values))
        elif len(new_values):
            self._grids.append(_SampledGrid(list(distinct), values))
        return values[np.ix_(*inverses)]

    def has_value(self, axes: Sequence[np.ndarray]) -> bool:
        """Tell whether f is finite on a grid. A formula such as x * log(x) is not, at an end."""
        try:
            with np.errstate(all="ignore"):
                self(axes)
        except (ValueError, ArithmeticError, AssertionError):
            return False
        return True

    def samplers(self) -> list[Sampler]:
        """Return a sampler for each output. The function must have been called."""
        assert self.n_outputs is not None
        return [partial(self._sample_output, output) for output in range(self.n_outputs)]

    def _sample_output(
        self, output: int, axes: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, Rounding]:
        return self(axes)[..., output], self.rounding

    def _evaluate(self, points: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.empty((0, self.n_outputs or 1))
        values, rounding = sample_outputs(self._f, points, self.n_outputs)
        self.n_outputs = values.shape[1]
        self.rounding = max(self.rounding, rounding)
        return values

    def _store_line(self, line: _SampledGrid) -> None:
        """Merge grids of one axis and like length, so that many calls leave only a few."""
        while self._grids and len(self._grids[-1].values) < 2 * len(line.values):
            older = self._grids.pop()
            x = np.concatenate([*older.axes, *line.axes])
            order = np.argsort(x, kind="stable")
            line = _SampledGrid([x[order]], np.concatenate([older.values, line.values])[order])
        self._grids.append(line)


def _common_indices(requested: np.ndarray, cached: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices, in each of two sorted axes, of the coordinates that they share."""
    nearest = np.minimum(np.searchsorted(cached, requested), len(cached) - 1)
    in_request = np.flatnonzero(cached[nearest] == requested)
    return in_request, nearest[in_request]
