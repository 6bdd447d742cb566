"""Record what a user's function does to one row, and check the record against the function."""

from typing import cast

import numpy as np

from sknest._formula.array import FormulaArray
from sknest._formula.array_functions import ARRAY_FUNCTIONS
from sknest._formula.cells import Cell
from sknest._formula.domain import cover
from sknest._formula.enclosure import FormulaEncloser
from sknest._formula.graph import NotTraceableError, Recorder, ScalarOperation, TracedFormula
from sknest._utils.affine_form import Basis
from sknest.exact._domain import Target, sample_outputs

N_TRIAL_POINTS = 64


def trace(f: Target, n_inputs: int) -> TracedFormula:
    """Raise NotTraceableError unless f applies the same enclosable operations to each row."""
    recorder = Recorder()
    n_rows = 3 if n_inputs == 2 else 2  # So that rows cannot pass for columns.
    positions = [recorder.record(ScalarOperation("input", constant=j)) for j in range(n_inputs)]
    rows = [[Cell(recorder, position, row) for position in positions] for row in range(n_rows)]
    X = FormulaArray(recorder, ARRAY_FUNCTIONS, rows)
    try:
        result = X.read(f(cast(np.ndarray, X))).cells
    except Exception as error:
        if recorder.refusal is None:
            raise NotTraceableError(
                f"f raised {error!r:.200} on an array of enclosures."
            ) from error
        raise recorder.refusal from None
    if recorder.refusal is not None:
        raise recorder.refusal

    if result.shape[:1] != (n_rows,) or not result.size:
        raise NotTraceableError(f"f returned the shape {result.shape} for {n_rows} rows.")
    by_row = result.reshape(n_rows, -1)
    outputs = [cell.position for cell in by_row[0]]
    for row, cells in enumerate(by_row):
        is_own = all(cell.row in (row, None) for cell in cells)
        if not is_own or [cell.position for cell in cells] != outputs:
            raise NotTraceableError("f does not treat each row alike and on its own.")
    return recorder.formula(outputs, n_inputs)


def formula_on_box(f: Target, box: np.ndarray) -> TracedFormula:
    """Trace f. Raise NotTraceableError unless the formula is f's, and is finite on the box."""
    points = trial_points(box)
    with np.errstate(all="ignore"):
        formula = trace(f, len(box))
        cover(FormulaEncloser(formula, Basis(len(box))), box)
        check_formula(formula, points, sample_outputs(f, points)[0])
    return formula


def trial_points(box: np.ndarray) -> np.ndarray:
    low, high = box.T
    shares = np.random.default_rng(0).random((N_TRIAL_POINTS, len(box)))
    return (low + shares * (high - low)).clip(low, high)


def check_formula(formula: TracedFormula, points: np.ndarray, values: np.ndarray) -> None:
    """Raise NotTraceableError unless f's values, with a row for each point, are the formula's."""
    low, high = FormulaEncloser(formula, Basis(formula.n_inputs))(points, points).range
    if values.shape != low.T.shape or ((low > values.T) | (high < values.T)).any():
        raise NotTraceableError(
            "f gives other values on numbers than on an array of enclosures. It may be random, or "
            "depend on the number of rows or on the array's type."
        )
