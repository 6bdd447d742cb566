"""The derivatives of a regressor's predictions by the columns of a table."""

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._gradient.knots import ColumnKnots
from sknest._gradient.tape import GradientTape, Variable
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values

MAX_DERIVATIVES = 2**30  # They take 8 GiB.
_CHUNK_ROWS = 256  # Enough to make Python's overhead small, while the arrays stay in the cache.
_MEMBERS_PER_CHUNK = 4  # The tape of a chunk may be as large as so many members' full chunks.


def predict_gradient(ensemble: Ensemble, table: Table) -> np.ndarray:
    """Return the derivatives, in the shape of the predictions with a last axis for the columns."""
    targets = ensemble.targets
    assert isinstance(targets, Values)
    n_rows, n_columns = table.shape
    shape = n_rows, *targets.centre.shape, n_columns
    _check_unedited(ensemble)
    _check_size(n_rows, targets.centre.size, n_columns)

    gradient = np.zeros((n_rows, targets.centre.size, n_columns))
    groups = [group for group in ensemble.encoder.in_use if _reads_numbers(group)]
    if groups:
        positions = np.concatenate([group.positions for group in groups])
        knots = ColumnKnots(ensemble)
        size = _chunk_rows(ensemble, n_columns)
        for start in range(0, n_rows, size):
            rows = slice(start, start + size)
            with np.errstate(all="ignore"):
                _fill_chunk(gradient[rows], ensemble, table, rows, positions, knots)
    gradient[:, :, _other_than_numbers(ensemble.encoder, table)] = np.nan
    return gradient.reshape(shape)


def _fill_chunk(
    gradient: np.ndarray,
    ensemble: Ensemble,
    table: Table,
    rows: slice,
    positions: np.ndarray,
    knots: ColumnKnots,
) -> None:
    """Write the derivatives by the columns at ``positions``, as (n_rows, n_outputs, n_columns)."""
    assert isinstance(ensemble.targets, Values)
    tape = GradientTape()
    numbers = tape.input(table.block(rows, positions))
    encoded = _encode(tape, ensemble.encoder, table, rows, numbers)
    outputs = ensemble.outputs(tape, encoded + knots.offsets(encoded.value))
    predictions = ensemble.targets.decode(outputs, tape).reshape(len(gradient), -1)

    # The rows do not affect each other, so one pass serves them all. Reverse mode takes a pass for
    # each output, and forward mode one for each column.
    n_outputs = predictions.shape[1]
    if n_outputs <= len(positions):
        for k in range(n_outputs):
            gradient[:, k, positions] = tape.backward(predictions, _unit_rows(predictions, k))
    else:
        for k, j in enumerate(positions):
            gradient[:, :, j] = tape.forward(predictions, _unit_rows(numbers, k))
    ensemble.check_finite(encoded.value, outputs.value, predictions.value, gradient)

    missing_rows, missing_columns = np.nonzero(np.isnan(numbers.value))
    gradient[missing_rows, :, positions[missing_columns]] = np.nan


def _encode(
    tape: GradientTape, encoder: Encoder, table: Table, rows: slice, numbers: Variable
) -> Variable:
    """Record `Encoder.dense`. ``numbers`` holds the cells of the groups that read numbers."""
    encoded_groups = []
    start = 0
    for group in encoder.in_use:
        if _reads_numbers(group):
            stop = start + len(group.positions)
            encoded_groups.append(group.apply(tape, numbers[:, start:stop]))
            start = stop
        else:
            encoded_groups.append(group.apply(np, group.read(table, rows)))
    joined = encoder.join(tape, encoded_groups)
    codes = encoder.derived.append(np, joined.value)[:, encoder.own_width :]
    return tape.concatenate([joined, codes], 1)


def _unit_rows(matrix: Variable, column: int) -> np.ndarray:
    """Return a matrix of the same shape, with ones in one column and zeros elsewhere."""
    unit_rows = np.zeros(matrix.shape)
    unit_rows[:, column] = 1
    return unit_rows


def _chunk_rows(ensemble: Ensemble, n_columns: int) -> int:
    """Choose fewer rows than ``predict`` does, since a tape holds all the members at once."""
    n_members = max(len(ensemble.members), _MEMBERS_PER_CHUNK)
    rows_in_memory = ensemble.chunk_rows * _MEMBERS_PER_CHUNK // n_members
    rows_in_cache = max(_CHUNK_ROWS, ensemble.chunk_rows // 32)
    return max(1, min(rows_in_memory, rows_in_cache, CHUNK_CELLS // n_columns))


def _reads_numbers(group: Columns) -> bool:
    """Categories, dates and text each read their cells in their own way."""
    return type(group).read is Columns.read


def _other_than_numbers(encoder: Encoder, table: Table) -> list[int]:
    """Return the columns that have no derivative: the categories, the dates and the text."""
    others = set(encoder.columns_of_levels)
    numeric = set()
    for group in encoder.in_use:
        if _reads_numbers(group):
            numeric.update(group.positions.tolist())
        else:
            others.update(group.positions.tolist())
    if table.matrix is None:
        # The model does not know what an ignored column holds. One from format 1 reads its dates
        # as numbers.
        for j in set(range(table.shape[1])) - others:
            holds_levels = j not in numeric and (j in table.declared or table.holds_text(j))
            if holds_levels or table.holds_dates(j):
                others.add(j)
    return sorted(others)


def _check_unedited(ensemble: Ensemble) -> None:
    for index, member in enumerate(ensemble.members):
        if member.edited_layer:
            raise ValueError(
                "predict_gradient takes members as they were built, with any weights, but "
                f"nets_[{index}].{member.edited_layer} has other layers, options or hooks. Undo "
                "that change, or differentiate model.module_ with torch.autograd."
            )


def _check_size(n_rows: int, n_outputs: int, n_columns: int) -> None:
    n_derivatives = n_rows * n_outputs * n_columns
    if n_derivatives > MAX_DERIVATIVES:
        raise ValueError(
            f"predict_gradient returns at most {MAX_DERIVATIVES:,} values, one for each row, "
            f"output and column; these {n_rows:,} rows need {n_derivatives:,}. Pass fewer rows at "
            "a time."
        )
