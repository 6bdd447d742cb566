"""Find the row of totals that a spreadsheet often has. Trained on, it spoils every prediction."""

import math

import numpy as np

from sknest._data.cells import is_blank
from sknest._data.table import Table
from sknest._utils.warn import warn

# A sum must be this many times its largest term. Otherwise a value can reach it by chance, as the
# last of 1, 2, 4, 8, ... does.
_MIN_SUM_OVER_LARGEST = 10
_ROUNDING = 1e-4  # A sheet that is saved with few digits no longer adds up exactly.


def without_totals(
    table: Table, y: np.ndarray, weight: np.ndarray, y_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``y`` and ``weight``. If a row holds totals, warn, and give it no weight."""
    rows = np.flatnonzero(weight)
    row = _find_row_of_totals(table, y, rows)
    if row is None:
        return y, weight
    warn(
        f"Row {row} (counting from 0) looks like a row of totals and was set aside: its {y_name}, "
        f"{y[row]}, is at least the sum of all the others. Drop the row to avoid this warning. If "
        "it is a real case, give that row twice."
    )
    y, weight = y.copy(), weight.copy()
    weight[row] = 0
    y[row] = y[weight.argmax()]  # A classifier takes its classes from rows without weight too.
    return y, weight


def _find_row_of_totals(table: Table, y: np.ndarray, rows: np.ndarray) -> int | None:
    if y.dtype.kind not in "iuf" or len(rows) <= _MIN_SUM_OVER_LARGEST:
        return None
    targets = y.reshape(len(y), -1)[rows].astype(np.float64)
    targets = (targets / targets.shape[1]).sum(axis=1)  # Unlike mean(), this cannot overflow.
    position = int(np.abs(targets).argmax())
    ratio = _ratio_to_sum(targets[position], np.delete(targets, position))
    if ratio < 1 - _ROUNDING:
        return None
    row = int(rows[position])
    if ratio <= 1 + _ROUNDING:
        return row

    # After a split or a filter, a total exceeds the sum of the rows that are left. But so can one
    # huge claim, so X must agree.
    if table.is_sparse:
        return None
    other_rows = np.delete(rows, position)
    for j in range(table.shape[1]):
        column = table.column(j)
        if _suits_a_row_of_totals(column[row], column[other_rows]):
            return row
    return None


def _suits_a_row_of_totals(cell: object, other_cells: np.ndarray) -> bool:
    """Tell whether a cell is its column's only gap, or at least the sum of the other cells."""
    if is_blank(cell):
        return not any(map(is_blank, other_cells))
    if not isinstance(cell, np.integer | np.floating) or other_cells.dtype.kind not in "iuf":
        return False
    others = other_cells[np.isfinite(other_cells)].astype(np.float64)
    return _ratio_to_sum(float(cell), others) >= 1 - _ROUNDING


def _ratio_to_sum(value: float, others: np.ndarray) -> float:
    """Return ``value / sum(others)``, or 0 if that sum is too small to stand out."""
    largest = float(np.abs(others).max(initial=0))
    if largest == 0 or not math.isfinite(value):
        return 0.0
    sum_over_largest = float((others / largest).sum())
    if abs(sum_over_largest) < _MIN_SUM_OVER_LARGEST:
        return 0.0
    return float(value) / largest / sum_over_largest
