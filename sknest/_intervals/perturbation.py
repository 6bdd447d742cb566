"""The model's outputs for training rows in which one column is changed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sknest._data.columns.dates import DAY, Dates
from sknest._data.columns.numbers import Numbers
from sknest._intervals.interval_model import IntervalModel
from sknest._model.ensemble import Ensemble
from sknest._model.losses import LogLink
from sknest._model.settings import fold_indices
from sknest._model.targets import Values
from sknest._rows.encoded_data import EncodedData

_MIN_MEMBERS = 3  # With fewer, their own noise would pass for a column's effect.


class PerturbedOutputs(NamedTuple):
    """Two arrays of one shape, whose last axis is for the targets."""

    outputs: np.ndarray  # On the scale of the link.
    log_scales: np.ndarray  # Of the residuals.


class DateCycle(NamedTuple):
    """The day, the week or the year."""

    period: float  # In seconds.
    encoded: list[int]  # Where it lies among the encoded columns of its group.


class NumericColumn(NamedTuple):
    """A column of numbers or of dates."""

    group: Numbers
    index_in_group: int

    @property
    def position(self) -> int:
        """Its index in the table."""
        return int(self.group.positions[self.index_in_group])

    def longest_cycle(self) -> DateCycle | None:
        group = self.group
        if not isinstance(group, Dates):
            return None
        cycles = []
        for wave, period in enumerate(group.wave_periods):
            if group.wave_columns[wave] == self.index_in_group:
                cycles.append(DateCycle(period, [2 * wave, 2 * wave + 1]))  # A sine and a cosine.
        if self.index_in_group in group.weekday_columns:
            first_code = group.width - len(group.weekday_columns)
            code = first_code + group.weekday_columns.index(self.index_in_group)
            cycles.append(DateCycle(7 * DAY, [code]))
        return max(cycles, default=None)


@dataclass(frozen=True)
class Perturber:
    """Changes rows of the encoded training data, and runs the model on them."""

    ensemble: Ensemble
    intervals: IntervalModel
    data: EncodedData

    def unchanged(self, rows: np.ndarray) -> PerturbedOutputs:
        """Return arrays of shape (n_rows, n_targets), for the rows as they are."""
        return self._run(rows, np.zeros(0, dtype=np.intp), np.zeros((len(rows), 0)))

    def with_unknown(self, column: int, rows: np.ndarray) -> PerturbedOutputs:
        """Return arrays of shape (n_rows, n_targets), with a gap or a new level in a column."""
        encoded = self.encoded_columns(column)
        return self._run(rows, encoded, np.tile(self._unknown_row[encoded], (len(rows), 1)))

    def sweep(
        self,
        column: NumericColumn,
        rows: np.ndarray,
        values: np.ndarray,
        cycle_times: np.ndarray | None = None,
    ) -> PerturbedOutputs:
        """Return arrays of shape (n_rows, n_values, n_targets), with each value in the column.

        A date's cycles stay as they are in the row. But if there are ``cycle_times``, one for each
        value, the longest cycle follows those.
        """
        group, index = column
        encoded = self.encoded_columns(column.position)
        # The scaled value comes after the sine and the cosine of each of a date's waves.
        n_waves = group.wave_columns.count(index) if isinstance(group, Dates) else 0
        changed = encoded[[2 * n_waves]]
        new_values = group.scale(values, index)[:, None]

        cycle = column.longest_cycle()
        if cycle is not None and cycle_times is not None:
            encoded_times = group.apply(np, np.tile(cycle_times[:, None], len(group.positions)))
            new_values = np.column_stack([new_values, encoded_times[:, cycle.encoded]])
            in_group = np.flatnonzero(group.sources == column.position)
            changed = np.append(changed, encoded[in_group.searchsorted(cycle.encoded)])

        flat = self._run(rows.repeat(len(values)), changed, np.tile(new_values, (len(rows), 1)))
        shape = len(rows), len(values), -1
        return PerturbedOutputs(flat.outputs.reshape(shape), flat.log_scales.reshape(shape))

    def encoded_columns(self, column: int) -> np.ndarray:
        """Return where a column of the table lies in the encoded row, without derived codes.

        Of a column of text, only the code counts. Its other numbers are as good for a new string.
        """
        encoder = self.ensemble.encoder
        if column in encoder.code_columns:
            return np.array([encoder.code_columns[column]])
        return np.flatnonzero(encoder.sources[: encoder.own_width, 0] == column)

    @cached_property
    def _unknown_row(self) -> np.ndarray:
        """The encoding of a row in which all numbers are missing, and all levels unknown."""
        encoder = self.ensemble.encoder
        encoded = []
        for group in encoder.in_use:
            unknown = np.nan if isinstance(group, Numbers) else 0.0
            n_read = group.width if group is encoder.text else len(group.positions)
            encoded.append(group.apply(np, np.full((1, n_read), unknown)))
        return encoder.join(np, encoded)[0]

    @cached_property
    def _small_ensemble(self) -> Ensemble:
        """The members of the first folds stand in for all, at a fraction of the cost."""
        members = self.ensemble.members
        folds = fold_indices(member.settings for member in members)
        n_folds = math.ceil(_MIN_MEMBERS / folds.count(0))
        chosen = [member for member, fold in zip(members, folds, strict=True) if fold < n_folds]
        return replace(self.ensemble, members=tuple(chosen))

    def _run(self, rows: np.ndarray, changed: np.ndarray, values: np.ndarray) -> PerturbedOutputs:
        """Run rows whose ``changed`` encoded columns hold ``values``, a row of those for each."""
        targets = self.ensemble.targets
        assert isinstance(targets, Values)
        chunks = [
            self.intervals.outputs_and_log_scales(self._small_ensemble, X)
            for X in self._changed_chunks(rows, changed, values)
        ]
        outputs = np.concatenate([outputs for outputs, _ in chunks])
        log_scales = np.concatenate([log_scales for _, log_scales in chunks])
        if not isinstance(targets.loss, LogLink):
            outputs = targets.loss.link(np, outputs)
        return PerturbedOutputs(outputs[:, targets.central], log_scales)

    def _changed_chunks(
        self, rows: np.ndarray, changed: np.ndarray, values: np.ndarray
    ) -> Iterator[Any]:
        ensemble = self._small_ensemble
        stays_sparse = sparse.issparse(self.data.X) and ensemble.reads_sparse
        chunk_rows = ensemble.sparse_chunk_rows if stays_sparse else ensemble.chunk_rows
        for start in range(0, len(rows), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            if stays_sparse:
                X = self.data.X[rows[chunk]].astype(float)
                steps = sparse.coo_array(values[chunk] - X[:, changed].toarray())
                yield X + sparse.csr_array((steps.data, (steps.row, changed[steps.col])), X.shape)
            else:
                X, _, _ = self.data.dense(rows[chunk])
                X = X[:, : ensemble.encoder.own_width].astype(float)
                X[:, changed] = values[chunk]
                yield ensemble.encoder.derived.append(np, X)  # Derived codes follow the change.
