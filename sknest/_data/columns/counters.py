"""Columns that only number the rows. In a sorted table, they would give the target away."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from sknest._data.cells import is_missing
from sknest._data.columns.base import MIN_TO_JUDGE, ColumnContext, Columns
from sknest._data.row_hashes import row_ids
from sknest._utils.warn import warn

# These three match a name in lower case, with one space between its words.
_LIBRARY_INDEX = re.compile(  # As pandas and R call an index when they write it out.
    r"unnamed 0( \d+)?|unnamed 0 level \d+|level 0|index level 0|row ?names?"
)
_ROW_ID = re.compile(
    r"id|index|idx|row|obs|no|nr|(row|record|obs|serial|s|sl|sr) ?(id|index|no|nr|num|number)"
)
_ENTITY_ID = re.compile(r".+ id")  # An order has one row, but a store has many.
# What ColumnTransformer, a join and read_csv add to a name.
_AFFIXES = re.compile(r"^[^_].*?__(?!$)|(_x|_y|_left|_right|\.\d+)$")

_MIN_VALUES = 5
_MAX_JOINED_ROWS = 10  # That a join makes of a typical row.
_MAX_COMPARED_COLUMNS = 32  # When rows are compared, to save time.
_SIGNIFICANCE = 1e-3
_MIN_EXPECTED_REPEATS = 5  # For a lack of repeats to be evidence.


@dataclass(frozen=True, eq=False)
class Counters(Columns):
    """Claims row counters and numeric identifiers, and keeps none of them."""

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        if context.table.names is None:
            return []
        constrained = context.constrained
        counters = [j for j in free if j not in constrained and _is_counter(context, j)]
        if len(counters) == context.table.shape[1]:  # Nothing would be left to learn from.
            return []
        return counters

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        return cls(np.zeros(0, dtype=np.int64))

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        return "a row counter or an identifier"


def row_ids_apart_from(context: ColumnContext, j: int) -> np.ndarray:
    """Return an id for each row, the same for rows that are equal in the columns other than ``j``.

    This serves before there is an encoder to read the cells. Like `find_copies`, it lets no
    counter hide a copy.
    """
    columns: list[int] = []
    for other in range(context.table.shape[1]):
        if other != j and not _is_unique_counter(context, other):
            columns.append(other)
        if len(columns) == _MAX_COMPARED_COLUMNS:
            break
    fingerprints = np.empty((len(context.y), len(columns)))
    for index, other in enumerate(columns):
        fingerprints[:, index] = _cell_fingerprints(context, other)
    return row_ids(fingerprints)


def _cell_fingerprints(context: ColumnContext, j: int) -> np.ndarray:
    """Return a float's own value, and for any other cell its index among the distinct ones."""
    table = context.table
    if table.column(j).dtype.kind == "f":
        return table.column(j)[context.rows]
    cells = [None if is_missing(cell) else cell for cell in table.cells(j, context.rows)]
    indices = {cell: index for index, cell in enumerate(table.count(j, cells))}
    return np.array([indices[cell] for cell in cells])


def _is_unique_counter(context: ColumnContext, j: int) -> bool:
    """Recognise a counter that was added after any rows were copied, as by ``reset_index``."""
    if _name_pattern(context, j) is None:
        return False
    return len(context.table.count(j, context.table.cells(j, context.rows))) == len(context.y)


def _name_pattern(context: ColumnContext, j: int) -> re.Pattern[str] | None:
    """Return the pattern of counters' names that a column's name matches, if any."""
    name = context.table.names[j] if context.table.names else None
    if not isinstance(name, str):
        return None
    if name.strip() in ("", "#", "...1"):
        return _LIBRARY_INDEX
    name = _AFFIXES.sub("", name.strip())
    # "PassengerId" becomes "passenger id", and "Unnamed: 0" becomes "unnamed 0".
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W_]+", name)).lower()
    for pattern in _LIBRARY_INDEX, _ROW_ID, _ENTITY_ID:
        if pattern.fullmatch(words):
            return pattern
    return None


def _is_counter(context: ColumnContext, j: int) -> bool:
    """Recognise a counter by its name, and by whole numbers that mostly differ.

    Their order and their step are no evidence, since a random split of the rows destroys both.
    """
    pattern = _name_pattern(context, j)
    if pattern is None or context.table.column(j).dtype.kind == "m":
        return False
    values = context.table.numbers(j)[context.rows].astype(np.float64)
    present = values[~np.isnan(values)]
    # "PEN-1001" has been read as a negative amount of Peruvian money.
    has_one_sign = (present >= 0).all() or (present < 0).all()
    if not (has_one_sign and (np.isfinite(present) & (present == np.floor(present))).all()):
        return False
    if pattern is _LIBRARY_INDEX:
        least_distinct_share = 0.25  # Tables that were joined end to end each count from the start.
    elif context.may_grow:
        least_distinct_share = 1  # A few repeats in the first rows mean many in later ones.
    else:
        least_distinct_share = 0.9
    n_distinct = len(np.unique(present))
    if n_distinct < max(_MIN_VALUES, least_distinct_share * len(values)):
        return n_distinct >= MIN_TO_JUDGE and _repeats_with_its_target(context, j, values)
    if pattern is _ENTITY_ID and context.may_grow:
        return _will_not_repeat(context, j, values)
    return True


def _repeats_with_its_target(context: ColumnContext, j: int, values: np.ndarray) -> bool:
    """Tell whether the rows of one value come from one row, by oversampling or by a join."""
    _, first_rows, value_ids, counts = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    originals = first_rows[value_ids]  # For each row, the first one with its value.
    targets = _sorted_target_ids(context.y)
    if (targets != targets[originals]).any():
        return False
    p_two_rows_agree = np.square(np.bincount(targets) / len(targets)).sum()
    n_repeats = len(values) - len(counts)
    if p_two_rows_agree**n_repeats > _SIGNIFICANCE:
        return False
    other_cells = row_ids_apart_from(context, j)
    if (other_cells == other_cells[originals]).all():  # They are copies.
        return True
    if np.median(counts) > _MAX_JOINED_ROWS:
        return False
    _warn_of_ignoring(
        context, j, "its rows share their target wherever it repeats, as after a join"
    )
    return True


def _will_not_repeat(context: ColumnContext, j: int, values: np.ndarray) -> bool:
    """Tell whether an identifier whose values all differ in the first call will go on so.

    The values of a real feature, such as store_id, may also differ in a few rows.
    """
    expected_repeats = len(values) ** 2 / (2 * np.ptp(values))  # Among random draws from its range.
    if expected_repeats < _MIN_EXPECTED_REPEATS:
        return False
    # A warm start may go on from one row for each store. A counter harms only a sorted table.
    if not context.more_to_come and not _sorts_the_targets(values, context.y):
        return False
    _warn_of_ignoring(context, j, "it counts the rows of the first call")
    return True


def _sorts_the_targets(values: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether y, in the order of the values, is monotone or has each class in one block."""
    targets = _sorted_target_ids(y)[np.argsort(values)]
    steps = np.diff(targets)
    is_in_blocks = np.count_nonzero(steps) == targets.max() < len(targets) / 2
    return bool(is_in_blocks or (steps >= 0).all() or (steps <= 0).all())


def _sorted_target_ids(y: np.ndarray) -> np.ndarray:
    """Number the distinct targets from 0, in their order."""
    _, ids = np.unique(y, axis=0 if y.ndim > 1 else None, return_inverse=True)
    return ids.ravel()


def _warn_of_ignoring(context: ColumnContext, j: int, reason: str) -> None:
    warn(
        f"{context.table.label(j)} is ignored as an identifier, since {reason}. If later rows will "
        "have the same values, list it in categorical_features or rename it. If not, drop it."
    )
