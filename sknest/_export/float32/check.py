"""Refuse float32 for a model that needs more digits.

The model predicts some trial rows twice: as ``predict`` does, and with its inputs, constants and
arithmetic in float32.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.categories import Categories
from sknest._data.columns.dates import Dates
from sknest._data.columns.numbers import Numbers
from sknest._data.encoder import Encoder
from sknest._export.float32.codes import append_codes
from sknest._export.float32.trial_rows import LARGEST_WHOLE, trial_cells
from sknest._model import folded
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Classes, Targets

TOLERANCE = 2e-4
"""Of a probability, or of the spread of y.

Real rows have erred up to three times as much as the trial rows, which keeps them within 1e-3.
"""

_MAX_SUSPECTS = 32  # The columns that are tried, one at a time, as the cause of an error.


@np.errstate(all="ignore")  # An overflow is one of the things to find.
def check_float32(ensemble: Ensemble, names: list[str]) -> None:
    """Raise ValueError, with the cause, unless float32 predicts as the model does."""
    encoder = ensemble.encoder
    targets = ensemble.targets
    _check_kinds(encoder, names)
    _check_levels(encoder, names)

    X, rounded_X = _encode_both_ways(encoder)
    expected = _decode(targets, _outputs(ensemble, X))
    found = _decode(_rounded_targets(targets), _outputs(ensemble, rounded_X))
    errors = _errors(targets, found, expected)
    row = errors.argmax()
    if errors[row] <= TOLERANCE:
        return

    column = _column_at_fault(ensemble, X[row], rounded_X[row], expected[row])
    if column is not None:
        cause = f"cannot hold the values of column {names[column]!r} precisely enough"
    elif _errors(targets, expected.astype(np.float32), expected).max() > TOLERANCE / 4:
        cause = "cannot hold this model's predictions precisely enough"
    else:
        cause = "is not precise enough for this model's weights"
    unit = "in a probability" if isinstance(targets, Classes) else "times the spread of y"
    effect = f"errs by {errors[row]:.2g} {unit}" if np.isfinite(errors[row]) else "overflows"
    raise _refusal(f"{cause}: it {effect}, and the limit is {TOLERANCE}")


def _refusal(reason: str) -> ValueError:
    return ValueError(f'float32 {reason}. Export with dtype="float64".')


def _check_kinds(encoder: Encoder, names: list[str]) -> None:
    for group in encoder.in_use:
        name = names[group.positions[0]]
        if isinstance(group, Dates):
            raise _refusal(
                f"cannot hold the times of column {name!r}: as seconds since 1970, it rounds them "
                "to about two minutes"
            )
        if type(group) not in (Numbers, Categories):
            raise _refusal(f"cannot be checked for column {name!r}, of {type(group).__name__}")


def _check_levels(encoder: Encoder, names: list[str]) -> None:
    """Refuse numeric levels so large that a neighbour, known or not, would be rounded to them."""
    for j, spellings in encoder.spellings.items():
        if any(isinstance(level, str) for level in spellings):
            continue
        for level in spellings:
            if isinstance(level, int | float) and abs(level) >= LARGEST_WHOLE:
                raise _refusal(
                    f"holds whole numbers only below {LARGEST_WHOLE:,}, but column {names[j]!r} "
                    f"has the category {level!r}"
                )


def _encode_both_ways(encoder: Encoder) -> tuple[np.ndarray, np.ndarray]:
    """Return the trial rows as they are encoded in float64, and in float32."""
    if not encoder.in_use:
        return np.zeros((1, 1)), np.zeros((1, 1), np.float32)
    cells = trial_cells(encoder)
    X = encoder.join(np, [group.apply(np, cells[group]) for group in cells])

    rounded_cells = {group: cells[group].astype(np.float32) for group in cells}
    rounded_X = encoder.join(
        np, [_rounded_group(group).apply(np, rounded_cells[group]) for group in cells]
    )
    rounded_X = append_codes(np, encoder, rounded_X, rounded_cells.__getitem__)
    return encoder.derived.append(np, X), rounded_X.astype(np.float32)


def _rounded_group(group: Columns) -> Columns:
    constants = {name: getattr(group, name).astype(np.float32) for name in group.constants}
    return replace(group, **constants)


def _rounded_targets(targets: Targets) -> Targets:
    if isinstance(targets, Classes):
        return targets
    centre = targets.centre.astype(np.float32)
    return replace(targets, centre=centre, spread=targets.spread.astype(np.float32))


def _step_in(dtype: np.dtype, step: Any) -> Any:
    """Return a folded step whose arrays of floats, and those of its own steps, have this type."""
    if not hasattr(step, "_fields"):
        return step
    fields = []
    for value in step:
        is_float_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
        fields.append(value.astype(dtype, copy=False) if is_float_array else _step_in(dtype, value))
    return type(step)(*fields)


def _outputs(ensemble: Ensemble, X: np.ndarray) -> np.ndarray:
    """Do what `Ensemble.outputs` does, in the type of X."""
    total = np.zeros((len(X), ensemble.targets.n_outputs), X.dtype)
    total += ensemble.shift
    for float64_steps, factor in ensemble.networks:
        steps = [_step_in(X.dtype, step) for step in float64_steps]
        for start in range(0, len(X), ensemble.chunk_rows):
            rows = slice(start, start + ensemble.chunk_rows)
            inputs = folded.Inputs(np, np.ascontiguousarray(X[rows].T))
            h = inputs.columns[: ensemble.encoder.n_numbers]
            for step in steps:
                h = step(h, inputs).astype(X.dtype, copy=False)
            total[rows] += h.T * factor
    return total


def _decode(targets: Targets, outputs: np.ndarray) -> np.ndarray:
    """Return the probabilities or the predictions, as a matrix."""
    if isinstance(targets, Classes):
        return targets.loss.link(np, outputs)
    return targets.decode(outputs).reshape(len(outputs), -1)


def _errors(targets: Targets, found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return each row's largest error. An unusually large prediction may err in proportion."""
    errors = np.abs(found - expected)
    if not isinstance(targets, Classes):
        errors /= np.maximum(targets.spread.ravel(), np.abs(expected - targets.centre.ravel()))
    return np.where(np.isnan(errors), np.inf, errors).max(axis=1)


def _column_at_fault(
    ensemble: Ensemble, row: np.ndarray, rounded_row: np.ndarray, expected: np.ndarray
) -> int | None:
    """Return the column of the table whose rounding alone explains much of a row's error."""
    sources = ensemble.encoder.sources[:, 0]
    changes = np.nan_to_num(np.abs(rounded_row - row), nan=np.inf)
    suspects = sources[np.argsort(-changes)[:_MAX_SUSPECTS]]
    rows = np.where(sources == suspects[:, None], rounded_row, row)
    targets = ensemble.targets
    errors = _errors(targets, _decode(targets, _outputs(ensemble, rows)), expected)
    return int(suspects[errors.argmax()]) if errors.max() > TOLERANCE / 4 else None
