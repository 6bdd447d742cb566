"""Predict for masked rows inside the folded members, without building the rows.

A member's first layer is a sum of one term for each column of the table, and so is its shortcut to
the outputs. A masked row takes each term from the explained row or from the background row. So
nothing is read or encoded for it, and the remaining layers run in float32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sknest._data.table import Table
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Inputs, SplitMember

_STEPS_PER_BLOCK = 1024  # So many go through the layers together, and stay in the cache.


@dataclass
class FoldedPredictor:
    """A `PathPredictor` for an ensemble in which each input of the layers has one source column."""

    ensemble: Ensemble
    table: Table
    background: Table
    decode: Callable[[np.ndarray], np.ndarray]  # From outputs to predictions.

    def __call__(
        self, rows: np.ndarray, background_rows: np.ndarray, masks: np.ndarray
    ) -> np.ndarray:
        encoder = self.ensemble.encoder
        n_rows = len(rows)
        n_paths, n_columns, n_steps = masks.shape
        n_outputs = self.ensemble.targets.n_outputs
        masks = masks.astype(np.float32)

        # Encode the explained rows, and after them each background row once.
        distinct, inverse = np.unique(background_rows, return_inverse=True)
        X = np.vstack([encoder.dense(self.table, rows), encoder.dense(self.background, distinct)])
        starts = n_rows + inverse  # The row of X at which each path starts.
        source_columns = encoder.sources[:, 0]

        x = Inputs(np, X.T.copy())
        outputs = np.zeros((n_rows, n_outputs, n_paths, n_steps))
        for member, factor in self.ensemble.split_members:
            terms = _column_terms(member, x, source_columns[member.sources], n_columns)
            outputs += factor * _member_outputs(member, terms[:n_rows], terms[starts], masks)
        paths = outputs.transpose(0, 2, 3, 1) + self.ensemble.shift

        exact_outputs = self.ensemble.outputs(np, X)
        n_changed = _count_changed_columns(X[:n_rows], X[starts], source_columns, masks)
        paths = _without_rounding(paths, n_changed, exact_outputs[starts], exact_outputs[:n_rows])
        return self.decode(paths.reshape(-1, n_outputs))


def _column_terms(
    member: SplitMember, x: Inputs, source_columns: np.ndarray, n_columns: int
) -> np.ndarray:
    """Return what each column adds to the first layer's neurons, and then to the outputs.

    ``source_columns`` holds the table's column for each of the member's inputs. The result has the
    shape (n_rows, n_neurons + n_outputs, n_columns).
    """
    inputs = member.inputs(x).astype(np.float32)
    n_inputs, n_rows = inputs.shape
    first_weight = member.layers[0].weight
    n_neurons = len(first_weight)
    n_outputs, n_numbers = member.skip.shape
    weight = np.zeros((n_inputs, n_neurons + n_outputs), dtype=np.float32)
    weight[:, :n_neurons] = first_weight.T
    weight[:n_numbers, n_neurons:] = member.skip.T

    # This matrix has a row for each cell of the table, with only the inputs that come from it.
    cells = source_columns[:, None] + n_columns * np.arange(n_rows)
    entries = inputs.ravel(), cells.ravel(), n_rows * np.arange(n_inputs + 1)
    inputs_by_cell = sparse.csc_array(entries, shape=(n_rows * n_columns, n_inputs))
    return (inputs_by_cell @ weight).reshape(n_rows, n_columns, -1).swapaxes(1, 2)


def _member_outputs(
    member: SplitMember, row_terms: np.ndarray, background_terms: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Return one member's outputs, of shape (n_rows, n_outputs, n_paths, n_steps).

    The terms are the `_column_terms` of the explained rows, and of each path's background row.
    """
    first_layer, *later_layers = map(_in_float32, member.layers)
    n_paths, n_columns, n_steps = masks.shape
    n_rows, n_sums, _ = row_terms.shape
    n_neurons = len(first_layer.bias)
    n_outputs = n_sums - n_neurons
    no_inputs = Inputs(np, None)  # The later layers read only the layer before them.

    outputs = np.empty((n_rows, n_outputs, n_paths, n_steps), dtype=np.float32)
    paths_per_block = max(_STEPS_PER_BLOCK // n_steps, 1)
    for start in range(0, n_paths, paths_per_block):
        block = slice(start, start + paths_per_block)
        flat_masks = masks[block].swapaxes(0, 1).reshape(n_columns, -1)

        # The background's part of the sums is the same for all explained rows.
        background_sums = np.empty((n_sums, flat_masks.shape[1]), dtype=np.float32)
        view_by_path = background_sums.reshape(n_sums, -1, n_steps).swapaxes(0, 1)
        np.matmul(background_terms[block], 1 - masks[block], out=view_by_path)
        background_sums[:n_neurons] += first_layer.bias

        for row, terms in enumerate(row_terms):
            sums = terms @ flat_masks
            sums += background_sums
            hidden = sums[:n_neurons]
            for step in later_layers:
                hidden = step(hidden, no_inputs)
            outputs[row, :, block] = (hidden + sums[n_neurons:]).reshape(n_outputs, -1, n_steps)
    return outputs


def _in_float32(step: Any) -> Any:
    if not isinstance(step, tuple):  # A ReLU, which has no arrays.
        return step
    fields = [
        field.astype(np.float32) if isinstance(field, np.ndarray) else field for field in step
    ]
    return type(step)(*fields)


def _count_changed_columns(
    X: np.ndarray, X_background: np.ndarray, source_columns: np.ndarray, masks: np.ndarray
) -> np.ndarray:
    """Count the columns in which each masked row differs from its background row.

    ``X_background`` has an encoded row for each path. The result is (n_rows, n_paths, n_steps).
    """
    n_paths, n_columns, _ = masks.shape
    differs = np.zeros((n_columns, len(X), n_paths), dtype=bool)
    np.logical_or.at(differs, source_columns, X.T[:, :, None] != X_background.T[:, None, :])
    return (differs.T.astype(np.float32) @ masks).swapaxes(0, 1)


def _without_rounding(
    paths: np.ndarray, n_changed: np.ndarray, start_outputs: np.ndarray, end_outputs: np.ndarray
) -> np.ndarray:
    """Remove float32's rounding from paths of shape (n_rows, n_paths, n_steps, n_outputs).

    Each path gets its float64 ends, so that a row's values sum to its prediction. A step that
    changes no cell repeats the step before it, so that its column gets exactly zero.
    """
    paths[:, :, 0] = start_outputs
    has_arrived = n_changed == n_changed[..., -1:]
    paths = np.where(has_arrived[..., None], end_outputs[:, None, None], paths)

    changes_a_cell = np.diff(n_changed, prepend=-1) > 0
    steps = np.where(changes_a_cell, np.arange(paths.shape[2]), 0)
    last_change = np.maximum.accumulate(steps, axis=2)
    return np.take_along_axis(paths, last_change[..., None], axis=2)
