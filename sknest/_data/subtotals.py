"""Find the subtotals of a spreadsheet by their labels, such as "Subtotal" and "North Total"."""

import re
from collections import Counter

import numpy as np

from sknest._data.cells import is_blank
from sknest._data.table import Table

_WORD = re.compile(r"\b(?P<sub>sub[- ]?)?totals?\b", re.IGNORECASE)
# Their mean is at least this many times that of the other rows. A level "Total" beside "Male" and
# "Female" is not.
_MIN_MULTIPLE = 3


def find_subtotals(table: Table, targets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return those of the rows that are subtotals. A grand total is not among them."""
    if table.matrix is not None or targets.dtype.kind not in "iuf":
        return rows[:0]
    sizes = np.abs(targets[rows].astype(np.float64))
    sizes /= sizes.max() or 1  # Their sum must not overflow.

    # Only a grand total can exceed the largest subtotal, so two rows show which column to search.
    two_largest = rows[np.argpartition(sizes, -2)[-2:]]
    for j in filter(table.holds_objects, range(table.shape[1])):
        if not any(_WORD.search(str(cell)) for cell in table.column(j)[two_largest]):
            continue
        is_subtotal = _has_label_of_subtotal(table, j, rows)
        if not is_subtotal.any() or is_subtotal.all():
            continue
        others = sizes[~is_subtotal]
        # The largest of the others is left out, since it may be the grand total.
        usual_size = (others.sum() - others.max()) / len(others)
        if sizes[is_subtotal].mean() > _MIN_MULTIPLE * usual_size:
            return rows[is_subtotal]
    return rows[:0]


def _has_label_of_subtotal(table: Table, j: int, rows: np.ndarray) -> np.ndarray:
    labels = [str(cell).strip() for cell in table.column(j)[rows]]
    counts = Counter(labels)
    is_subtotal = np.zeros(len(rows), dtype=bool)
    is_repeated_total = np.zeros(len(rows), dtype=bool)
    for position, label in enumerate(labels):
        word = _WORD.search(label)
        if word is None:
            continue
        group = _WORD.sub("", label).strip(" :-")
        if group:  # "North Total" comes once, beside "North". "Total loss" is an ordinary level.
            is_subtotal[position] = counts[label] == 1 and group in counts
        elif word["sub"]:
            is_subtotal[position] = True
        else:
            is_repeated_total[position] = counts[label] > 1

    # A repeated "Total" may be an ordinary level too, but then its rows are filled in.
    if is_repeated_total.any() and _have_a_gap_of_their_own(table, rows, is_repeated_total):
        is_subtotal |= is_repeated_total
    return is_subtotal


def _have_a_gap_of_their_own(table: Table, rows: np.ndarray, is_chosen: np.ndarray) -> bool:
    """Tell whether a column is empty in all the chosen rows, and filled in most of the others."""
    for j in range(table.shape[1]):
        cells = table.column(j)[rows]
        if all(map(is_blank, cells[is_chosen])):
            others = cells[~is_chosen]
            if sum(map(is_blank, others)) < len(others) / 2:
                return True
    return False
