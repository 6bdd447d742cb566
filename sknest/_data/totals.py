"""Find the row of totals that a spreadsheet often has. Trained on, it spoils every prediction."""

import math
import re
from typing import NamedTuple

import numpy as np

from sknest._data.cells import is_blank, number_in_text
from sknest._data.columns.base import FEW_VALUES
from sknest._data.subtotals import find_subtotals
from sknest._data.table import Table
from sknest._utils.warn import warn

# A total is at least this many times the largest other value. The last of 1, 2, 4, 8, ... is not.
_MIN_MULTIPLE = 3
_MIN_MULTIPLE_IF_UNSURE = 10  # Where neither a label nor an exact sum shows what the row is.
_MIN_ROWS = 6
_USUAL_GAP_SHARE = 0.1  # In a column with so many gaps, one more shows nothing.
_ROUNDING = 1e-4  # A sheet that is saved with few digits no longer adds up exactly.
_LABEL = re.compile(
    r"(grand )?total(s|e| g[eé]n[eé]ral| \d+)?|totaal|sum(a|me)?|gesamt\w*|all|overall",
    re.IGNORECASE,
)


class _Excess(NamedTuple):
    """A value that is at least the sum of the others in its column."""

    position: int
    multiple: float  # Of the largest other value.
    is_exact_sum: bool


def without_totals(
    table: Table, y: np.ndarray, weight: np.ndarray, y_name: str, weight_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``y`` and ``weight``. Warn of any rows of totals, and give them no weight."""
    rows = np.flatnonzero(weight)
    if len(rows) < _MIN_ROWS:
        return y, weight

    # The warnings give values. A position would mislead, once rows are shuffled or cut into blocks.
    targets = _output_with_clearest_excess(y, rows)
    subtotals = find_subtotals(table, targets, rows)
    if len(subtotals):
        warn(
            f"Subtotals were set aside in {len(subtotals):,} of the rows, such as the one in which "
            f"{y_name} is {targets[subtotals[0]]}. Leave them out when you read the file. If they "
            'are real cases, take the word "total" out of their labels.'
        )
        rows = np.setdiff1d(rows, subtotals)
    table.rows_of_totals = subtotals.tolist()

    name, values = y_name, targets
    row = _row_with_total_target(table, targets, rows)
    if row is None:  # Where y is a rate, the total is in the exposure.
        name, values = weight_name, weight
        row = _row_with_total_weight(table, weight, rows)
    if row is not None:
        warn(
            f"The row in which {name} is {values[row]} looks like a row of totals, and was set "
            "aside. Leave it out when you read the file. If it is a real case, give that row twice."
        )
        table.rows_of_totals.append(row)
    if not table.rows_of_totals:
        return y, weight

    y, weight = y.copy(), weight.copy()
    weight[table.rows_of_totals] = 0
    # A classifier takes its classes from rows without weight too, so they get a real row's y.
    y[table.rows_of_totals] = y[weight.argmax()]
    return y, weight


def _output_with_clearest_excess(y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the column of y in which a total stands out most. Others may hold an average."""
    if y.ndim == 1:
        return y

    def multiple(output: np.ndarray) -> float:
        excess = _find_excess(output[rows])
        return excess.multiple if excess else 0.0

    return max(y.T, key=multiple)


def _row_with_total_target(table: Table, targets: np.ndarray, rows: np.ndarray) -> int | None:
    excess = _find_excess(targets[rows])
    if excess is None:
        return None
    row = int(rows[excess.position])
    if excess.is_exact_sum:
        # Few values, such as the codes of classes, can add up by chance.
        has_many_values = len(np.unique(targets[rows])) > FEW_VALUES
        if has_many_values or _count_total_cells(table, row, rows):
            return row
    return row if _x_shows_totals(table, excess, rows) else None


def _row_with_total_weight(table: Table, weight: np.ndarray, rows: np.ndarray) -> int | None:
    """An exact sum shows nothing here: balancing gives one to the only row of a class."""
    excess = _find_excess(weight[rows])
    if excess and _x_shows_totals(table, excess, rows):
        return int(rows[excess.position])
    return None


def _x_shows_totals(table: Table, excess: _Excess, rows: np.ndarray) -> bool:
    """Tell a total from one huge case, when some of the rows that it sums may be elsewhere."""
    if table.is_sparse:
        return False
    row = int(rows[excess.position])
    n_columns = table.shape[1]
    if any(_is_only_label(table.column(j), row, rows) for j in range(n_columns)):
        return True
    if excess.multiple < _MIN_MULTIPLE_IF_UNSURE:
        return False
    # A huge case is often huge in one column of X too.
    return _count_total_cells(table, row, rows) >= max(2, n_columns / 2)


def _is_only_label(column: np.ndarray, row: int, rows: np.ndarray) -> bool:
    """A label that other rows have too, such as "All", is an ordinary level."""
    label = column[row]
    if not (isinstance(label, str) and _LABEL.fullmatch(label.strip(" :*"))):
        return False
    return sum(isinstance(cell, str) and cell == label for cell in column[rows]) == 1


def _count_total_cells(table: Table, row: int, rows: np.ndarray) -> int:
    """Count the row's cells that are an unusual gap, or at least the sum of their column."""
    if table.is_sparse:
        return 0
    position = int(np.searchsorted(rows, row))
    count = 0
    for j in range(table.shape[1]):
        cells = table.column(j)[rows]
        if is_blank(cells[position]):
            n_other_gaps = sum(map(is_blank, cells)) - 1
            count += n_other_gaps < _USUAL_GAP_SHARE * len(cells)
        elif excess := _find_excess(_finite_numbers(cells)):
            count += excess.position == position
    return count


def _finite_numbers(cells: np.ndarray) -> np.ndarray:
    """Return a column as floats, with 0 for every cell that holds no finite number."""
    if cells.dtype.kind not in "biuf":
        cells = np.array([number_in_text(str(cell)) or 0.0 for cell in cells])
    return np.where(np.isfinite(cells), cells, 0.0)


def _find_excess(values: np.ndarray) -> _Excess | None:
    if values.dtype.kind not in "iuf" or len(values) < _MIN_ROWS:
        return None
    values = values.astype(np.float64, copy=False)
    position = int(np.abs(values).argmax())
    value, others = float(values[position]), np.delete(values, position)
    largest = float(np.abs(others).max())
    multiple = abs(value) / largest if largest else 0.0
    if multiple < _MIN_MULTIPLE:
        return None

    # In units of the largest other value, the sum cannot overflow.
    sum_of_others = float((others / largest).sum()) * math.copysign(1, value)
    if not 0 < sum_of_others * (1 - _ROUNDING) <= multiple:
        return None
    return _Excess(position, multiple, is_exact_sum=multiple <= sum_of_others * (1 + _ROUNDING))
