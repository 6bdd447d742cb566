"""A function that is asked for values on tensor grids, and evaluated once at each point."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sknest.exact._domain import FLOAT64, Rounding, Target, sample_outputs
from sknest.exact._smooth.samples import Sampler


class _Record(NamedTuple):
    axes: list[np.ndarray]  # Each strictly increasing.
    values: np.ndarray  # With one more axis, for the outputs.


class RememberedFunction:
    """Keeps each grid that it has sampled. That takes the values alone, and no list of points."""

    def __init__(self, f: Target) -> None:
        self._f = f
        self._records: list[_Record] = []
        self.n_outputs: int | None = None  # Known from the first call on.
        self.rounding = FLOAT64

    def output(self, index: int) -> Sampler:
        def sampler(axes: Sequence[np.ndarray]) -> tuple[np.ndarray, Rounding]:
            return self(axes)[..., index], self.rounding

        return sampler

    def __call__(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the values on a grid, with the outputs along a last axis."""
        distinct, places = zip(*(np.unique(x, return_inverse=True) for x in axes), strict=True)
        missing = np.ones([len(x) for x in distinct], dtype=bool)
        overlaps = []
        for record in self._records:
            here, there = zip(*map(_shared, distinct, record.axes), strict=True)
            if all(map(len, here)):
                overlaps.append((np.ix_(*here), np.ix_(*there), record.values))
                missing[np.ix_(*here)] = False
        columns = [x[index] for x, index in zip(distinct, np.nonzero(missing), strict=True)]
        new = self._evaluate(np.column_stack(columns))
        values = np.empty((*missing.shape, new.shape[1]))
        values[missing] = new
        for target, source, known in overlaps:
            values[target] = known[source]
        if len(new) and len(axes) == 1:
            self._keep_line(_Record(columns, new))
        elif len(new):
            self._records.append(_Record(list(distinct), values))
        return values[np.ix_(*places)]

    def _evaluate(self, points: np.ndarray) -> np.ndarray:
        if not len(points):
            return np.empty((0, self.n_outputs or 1))
        values, rounding = sample_outputs(self._f, points, self.n_outputs)
        self.n_outputs, self.rounding = values.shape[1], max(self.rounding, rounding)
        return values

    def _keep_line(self, record: _Record) -> None:
        """Merge records of like length, so that the many calls of a search leave only a few."""
        while self._records and len(self._records[-1].values) < 2 * len(record.values):
            older = self._records.pop()
            x = np.concatenate([*older.axes, *record.axes])
            order = np.argsort(x, kind="stable")
            record = _Record([x[order]], np.concatenate([older.values, record.values])[order])
        self._records.append(record)


def _shared(wanted: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where the coordinates that two axes share lie in each."""
    there = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    here = np.flatnonzero(known[there] == wanted)
    return here, there[here]
