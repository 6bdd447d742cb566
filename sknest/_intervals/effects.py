"""How a model's outputs move when one column of some training rows is changed."""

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
from sknest._rows.batches import EncodedData

_FEWEST_MEMBERS = 3  # Fewer would show their own noise as an effect.


class Response(NamedTuple):
    """Both have a last axis for the targets."""

    outputs: np.ndarray  # On the scale of the link.
    log_scales: np.ndarray  # Of the bands.


class Cycle(NamedTuple):
    period: float
    encoded: list[int]  # Its places among the encoded columns of its group.


@dataclass(frozen=True)
class Effects:
    ensemble: Ensemble
    intervals: IntervalModel
    data: EncodedData

    def as_they_are(self, rows: np.ndarray) -> Response:
        return self._respond(rows, np.zeros(0, dtype=np.intp), np.zeros((len(rows), 0)))

    def without(self, column: int, rows: np.ndarray) -> Response:
        """Respond to rows in which a column has a gap, or an unknown level."""
        encoded = self.encoded_columns(column)
        return self._respond(rows, encoded, np.tile(self._blank_row[encoded], (len(rows), 1)))

    def along(
        self, group: Numbers, index: int, rows: np.ndarray, values: np.ndarray,
        cycle_times: np.ndarray | None = None,
    ) -> Response:  # fmt: skip
        """Respond at (row, value, target), with each value in a group's column.

        A date's cycles stay as in the row. Given ``cycle_times``, the longest one follows those.
        """
        column = group.positions[index]
        n_waves = 2 * group.wave_columns.count(index) if isinstance(group, Dates) else 0
        encoded, new = self.encoded_columns(column), group.scale(values, index)[:, None]
        changed = encoded[[n_waves]]
        if cycle_times is not None and (cycle := longest_cycle(group, index)):
            times = np.tile(cycle_times[:, None], len(group.positions))
            new = np.column_stack([new, group.apply(np, times)[:, cycle.encoded]])
            within_column = np.flatnonzero(group.sources == column).searchsorted(cycle.encoded)
            changed = np.append(changed, encoded[within_column])
        response = self._respond(rows.repeat(len(values)), changed, np.tile(new, (len(rows), 1)))
        return Response(*(each.reshape(len(rows), len(values), -1) for each in response))

    def encoded_columns(self, column: int) -> np.ndarray:
        """Return where a column of the table lies in the encoded row, without derived codes."""
        encoder = self.ensemble.encoder
        return np.flatnonzero(encoder.sources[: encoder.own_width, 0] == column)

    @cached_property
    def _blank_row(self) -> np.ndarray:
        """The encoding of a row in which all numbers are missing, and all levels unknown."""
        encoder, encoded = self.ensemble.encoder, []
        for group in encoder.in_use:
            blank = np.nan if isinstance(group, Numbers) else 0.0
            encoded.append(group.apply(np, np.full((1, len(group.positions)), blank)))
        return encoder.join(np, encoded)[0]

    @cached_property
    def _model(self) -> Ensemble:
        """The members of the first folds stand in for all, at a fraction of the cost."""
        members = self.ensemble.members
        folds = fold_indices(member.settings for member in members)
        n_folds = math.ceil(_FEWEST_MEMBERS / folds.count(0))
        kept = (member for member, fold in zip(members, folds, strict=True) if fold < n_folds)
        return replace(self.ensemble, members=tuple(kept))

    def _respond(self, rows: np.ndarray, encoded: np.ndarray, values: np.ndarray) -> Response:
        targets = self.ensemble.targets
        assert isinstance(targets, Values)
        chunks = (
            self.intervals.outputs_and_log_scales(self._model, X)
            for X in self._changed(rows, encoded, values)
        )
        outputs, log_scales = map(np.concatenate, zip(*chunks, strict=True))
        if not isinstance(targets.loss, LogLink):
            outputs = targets.loss.link(np, outputs)
        return Response(outputs[:, targets.central], log_scales)

    def _changed(self, rows: np.ndarray, encoded: np.ndarray, values: np.ndarray) -> Iterator[Any]:
        """Yield chunks of encoded rows, with other values in some of their columns."""
        model = self._model
        stays_sparse = sparse.issparse(self.data.X) and model.reads_sparse
        size = model.sparse_chunk_rows if stays_sparse else model.chunk_rows
        for start in range(0, len(rows), size):
            some, new = rows[start : start + size], values[start : start + size]
            if stays_sparse:
                X = self.data.X[some].astype(float)
                changes = sparse.coo_array(new - X[:, encoded].toarray())
                entries = changes.data, (changes.row, encoded[changes.col])
                yield X + sparse.csr_array(entries, shape=X.shape)
            else:
                X = self.data.dense(some)[0][:, : model.encoder.own_width].astype(float)
                X[:, encoded] = new
                yield model.encoder.derived.append(np, X)


def longest_cycle(group: Numbers, index: int) -> Cycle | None:
    if not isinstance(group, Dates):
        return None
    waves = enumerate(zip(group.wave_columns, group.wave_periods, strict=True))
    cycles = [Cycle(period, [2 * k, 2 * k + 1]) for k, (i, period) in waves if i == index]
    if index in group.weekday_columns:
        first_code = group.width - len(group.weekday_columns)
        cycles.append(Cycle(7 * DAY, [first_code + group.weekday_columns.index(index)]))
    return max(cycles, default=None)
