"""Predict for masked rows inside the folded members, without building the rows.

A step changes a few terms of each member's first layer, so nothing is read or encoded for it. The
ends of a path take the model's own predictions, so that a row's values sum to its prediction
however the steps between are rounded.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from sknest._data.table import Table
from sknest._explain.path_member import PathMember
from sknest._explain.path_steps import PathSteps, source_of_encoded_columns
from sknest._explain.shapley import MAX_EXACT_COLUMNS, Paths
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.compiled import choice
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Affine, Inputs, cells_per_row
from sknest._model.split_member import SplitMember

if TYPE_CHECKING:
    from sknest._explain.compiled_member import CompiledPathMember

_MAX_STEPS = 2**16  # More would leave the cache, and fewer would not repay the terms.
_MAX_CELLS = 4 * CHUNK_CELLS  # Of any one array of a call.
# A step takes a background row's term out of a sum, and the rounding error stays behind. These are
# the largest encoded numbers whose error is negligible. Robust scaling gives none near them.
_LARGEST_FOR_FLOAT32 = 1e3
_LARGEST_FOR_FLOAT64 = 1e10
_SHARE_OF_TIME_IN_FLOAT32 = 0.5  # Of what NumPy takes in float64.


class PathEnds(NamedTuple):
    """The explained rows, or the background rows."""

    table: Table
    predictions: np.ndarray


class FoldedPredictor:
    """A `PathPredictor` for an ensemble whose members can be split at their first layer."""

    def __init__(
        self, ensemble: Ensemble, rows: PathEnds, background: PathEnds, dtype: DTypeLike
    ) -> None:
        self.ensemble = ensemble
        self.rows = rows
        self.background = background
        n_columns = rows.table.shape[1]
        members = [*ensemble.split_members, *_shortcut_as_member(ensemble)]
        sources = source_of_encoded_columns(ensemble.encoder, n_columns)
        self.members = [PathMember(member, factor, sources, dtype) for member, factor in members]
        self.is_read = _columns_read(ensemble, [member for member, _ in members], n_columns)

        # At worst, each path brings encoded rows of its own, and each step its own terms.
        cells_per_path = max(cells_per_row(steps) for steps, _ in ensemble.networks)
        widths = [member.width for member in self.members]
        cells_per_step = max(cells_per_path // n_columns, ensemble.targets.n_outputs, *widths)
        self.max_steps = min(_MAX_CELLS // cells_per_step, _MAX_STEPS)

    @classmethod
    def of(cls, ensemble: Ensemble, rows: PathEnds, background: PathEnds) -> Self | None:
        """Return None if the masked rows have to be built."""
        if not ensemble.split_members:
            return None
        n_numbers = ensemble.encoder.n_numbers
        chunks = ensemble.chunks(background.table)
        largest = max(abs(X[:, :n_numbers]).max() for X in chunks) if n_numbers else 0
        if largest > _LARGEST_FOR_FLOAT64:
            return None
        # Where orders are sampled, their error is far above that of float32.
        is_sampled = rows.table.shape[1] > MAX_EXACT_COLUMNS
        dtype = np.float32 if is_sampled and largest <= _LARGEST_FOR_FLOAT32 else np.float64
        return cls(ensemble, rows, background, dtype)

    def __call__(self, paths: Paths) -> np.ndarray:
        encoder = self.ensemble.encoder
        starts, start_indices = np.unique(paths.background_rows, return_inverse=True)
        ends, end_indices = np.unique(paths.rows, return_inverse=True)
        X = np.vstack(
            [encoder.dense(self.background.table, starts), encoder.dense(self.rows.table, ends)]
        )
        paths = Paths(len(starts) + end_indices, start_indices, paths.ranks)
        steps = PathSteps.of(encoder, X, paths, self.is_read)

        predictions = [self.background.predictions[starts], self.rows.predictions[ends]]
        if steps.n_steps:
            predictions.append(self._predict_steps(steps))
        stacked = np.vstack([values.reshape(len(values), -1) for values in predictions])
        return stacked.take(steps.prediction_indices, axis=0)

    def _predict_steps(self, steps: PathSteps) -> np.ndarray:
        targets = self.ensemble.targets
        totals = np.empty((targets.n_outputs, steps.n_steps))
        totals[:] = np.reshape(self.ensemble.shift, (-1, 1))
        x = Inputs(np, steps.X.T.copy())
        members = self._compiled_members if self._kernels_pay(steps.n_steps) else self.members
        for member in members:
            member.add_outputs(steps, x, totals)
        if targets.loss.classifies:
            return targets.loss.link(np, totals.T)
        return targets.decode(totals.T)

    def _kernels_pay(self, n_steps: int) -> bool:
        seconds = self._numpy_seconds_per_step
        return seconds is not None and choice.LOADER.is_worth_using(n_steps * seconds)

    @cached_property
    def _numpy_seconds_per_step(self) -> float | None:
        """None if a layer has no kernel."""
        layers = [step for member in self.members for step in member.later_layers]
        seconds = choice.numpy_seconds_per_row(layers)
        return None if seconds is None else seconds * _SHARE_OF_TIME_IN_FLOAT32

    @cached_property
    def _compiled_members(self) -> "list[CompiledPathMember]":
        from sknest._explain.compiled_member import CompiledPathMember

        return [CompiledPathMember(member) for member in self.members]


def _shortcut_as_member(ensemble: Ensemble) -> list[tuple[SplitMember, float]]:
    """Join the linear maps from the encoded numbers to the outputs, as a member of one layer."""
    weight = np.sum([factor * member.skip for member, factor in ensemble.split_members], axis=0)
    if not weight.any():
        return []
    n_outputs, n_numbers = weight.shape
    layer = Affine(weight, np.zeros((n_outputs, 1)))
    return [(SplitMember([], np.arange(n_numbers), [layer], np.zeros_like(weight)), 1.0)]


def _columns_read(ensemble: Ensemble, members: list[SplitMember], n_columns: int) -> np.ndarray:
    """Tell for each column of the table whether a first layer has a weight for it."""
    is_read = np.zeros(n_columns, dtype=bool)
    for member in members:
        encoded_columns = member.sources[member.layers[0].weight.any(axis=0)]
        is_read[ensemble.encoder.sources[encoded_columns]] = True
    return is_read
