"""Columns that only number the rows. In a sorted table, they would give the target away."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from sknest._data.cells import is_missing
from sknest._data.columns.base import HANDFUL, ColumnContext, Columns
from sknest._utils.warn import warn

# These match a name in lower case, with one space between its words.
_WRITTEN_BY_A_LIBRARY = re.compile(
    r"unnamed 0( \d+)?|unnamed 0 level \d+|level 0|index level 0|row ?names?"
)
_CHOSEN_BY_A_PERSON = re.compile(
    r"id|index|idx|row|obs|no|nr|(row|record|obs|serial|s|sl|sr) ?(id|index|no|nr|num|number)"
)
_OF_A_THING = re.compile(r".+ id")  # An order has one row, but a store has many.
# What ColumnTransformer, a join and read_csv add to a name.
_ADDED = re.compile(r"^[^_].*?__(?!$)|(_x|_y|_left|_right|\.\d+)$")
_FEWEST_VALUES = 5
_MOST_JOINED_ROWS = 10  # For a typical identifier.
_MOST_COMPARED_COLUMNS = 32


@dataclass(frozen=True, eq=False)
class Counters(Columns):
    """Claims row counters and numeric identifiers, and keeps none of them."""

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        if context.table.names is None:
            return []
        wanted = context.constrained
        found = [j for j in free if j not in wanted and _counts_rows(context, j)]
        return found if len(found) < context.table.shape[1] else []  # Or nothing would be left.

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        return cls(np.zeros(0, dtype=np.int64))

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        return "a row counter or an identifier"


def row_keys(context: ColumnContext, apart_from: int) -> np.ndarray:
    """Number the rows so that copies get one number, whatever their counters hold."""
    columns = [j for j in range(context.table.shape[1]) if j != apart_from]
    columns = [j for j in columns if not _numbers_the_copies(context, j)][:_MOST_COMPARED_COLUMNS]
    keys = [0] * len(context.y)
    for j in columns:
        cells = [
            None if is_missing(cell) else cell for cell in context.table.cells(j, context.rows)
        ]
        context.table.count(j, cells)  # Refuses a cell that has no hash.
        numbers: dict[tuple[int, object], int] = {}
        keys = [numbers.setdefault(pair, len(numbers)) for pair in zip(keys, cells, strict=True)]
    return np.array(keys)


def _numbers_the_copies(context: ColumnContext, j: int) -> bool:
    """Recognise a counter that was added after the rows were copied, as by ``reset_index``."""
    if _naming(context, j) is None:
        return False
    return len(context.table.count(j, context.table.cells(j, context.rows))) == len(context.y)


def _naming(context: ColumnContext, j: int) -> re.Pattern[str] | None:
    """Return the pattern that a column's name matches."""
    name = context.table.names[j] if context.table.names else None
    if not isinstance(name, str):
        return None
    if name.strip() in ("", "#", "...1"):
        return _WRITTEN_BY_A_LIBRARY
    name = _ADDED.sub("", name.strip())
    # "PassengerId" becomes "passenger id", and "Unnamed: 0" becomes "unnamed 0".
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    patterns = _WRITTEN_BY_A_LIBRARY, _CHOSEN_BY_A_PERSON, _OF_A_THING
    return next((pattern for pattern in patterns if pattern.fullmatch(words)), None)


def _counts_rows(context: ColumnContext, j: int) -> bool:
    """Go by the name, and by whole numbers that differ. A split leaves them no order or step."""
    naming = _naming(context, j)
    if naming is None or context.table.column(j).dtype.kind == "m":
        return False
    values = context.table.numbers(j)[context.rows].astype(np.float64)
    known = values[~np.isnan(values)]
    if not (np.isfinite(known) & (known >= 0) & (known == np.floor(known))).all():
        return False
    if naming is _WRITTEN_BY_A_LIBRARY:
        least_share = 0.25  # Tables that were joined end to end each count from the start.
    elif context.may_grow:
        least_share = 1  # A few repeats in the first rows foretell many.
    else:
        least_share = 0.9
    n_distinct = len(np.unique(known))
    if n_distinct < max(_FEWEST_VALUES, least_share * len(values)):
        return n_distinct >= HANDFUL and _repeats_with_its_target(context, j, values)
    if naming is _OF_A_THING and context.may_grow:
        return _will_not_repeat(context, j, values)
    return True


def _repeats_with_its_target(context: ColumnContext, j: int, values: np.ndarray) -> bool:
    """Tell whether the rows of one value come from one row, by oversampling or by a join."""
    _, first, inverse, sizes = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    originals = first[inverse]
    targets = _target_keys(context)
    chance_to_agree = np.square(np.bincount(targets) / len(targets)).sum()
    if (
        chance_to_agree ** (len(values) - len(sizes)) > 1e-3
        or (targets != targets[originals]).any()
    ):
        return False
    keys = row_keys(context, apart_from=j)
    if (keys == keys[originals]).all():
        return True
    if np.median(sizes) > _MOST_JOINED_ROWS:
        return False
    _warn_of_doubt(context, j, "its rows share their target wherever it repeats, as after a join")
    return True


def _will_not_repeat(context: ColumnContext, j: int, values: np.ndarray) -> bool:
    """Judge by the first call, in which the values of a feature such as store_id may differ too."""
    repeats_by_chance = len(values) ** 2 / (2 * np.ptp(values))
    if repeats_by_chance < 5:
        return False
    if not context.more_to_come:
        # A warm start may go on from one row for each store. A counter harms a sorted table only.
        targets = _target_keys(context)[np.argsort(values)]
        steps = np.diff(targets)
        is_in_blocks = np.count_nonzero(steps) == targets.max() < len(targets) / 2
        if not (is_in_blocks or (steps >= 0).all() or (steps <= 0).all()):
            return False
    _warn_of_doubt(context, j, "it counts the rows of the first call")
    return True


def _target_keys(context: ColumnContext) -> np.ndarray:
    """Number the distinct targets, in their order."""
    return np.unique(context.y, axis=0 if context.y.ndim > 1 else None, return_inverse=True)[
        1
    ].ravel()


def _warn_of_doubt(context: ColumnContext, j: int, reason: str) -> None:
    warn(
        f"{context.table.label(j)} is ignored as an identifier, since {reason}. If later rows will "
        "have the same values, list it in categorical_features or rename it. If not, drop it."
    )
