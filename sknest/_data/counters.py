"""Columns that only number the rows. In a sorted table, they would give the target away."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from sknest._data.cells import is_missing
from sknest._data.columns import HANDFUL, Columns, Study

# Both match a name in lower case, with one space between its words.
_WRITTEN_BY_A_LIBRARY = re.compile(
    r"unnamed 0( \d+)?|unnamed 0 level \d+|level 0|index level 0|row ?names?"
)
_CHOSEN_BY_A_PERSON = re.compile(
    r"(.+ )?id|index|idx|row|obs|no|nr|(row|record|obs|serial|s|sl|sr) ?(id|index|no|nr|num|number)"
)
_FEWEST_VALUES = 5


@dataclass(frozen=True, eq=False)
class Counters(Columns):
    """Claims row counters and numeric identifiers, and keeps none of them."""

    @classmethod
    def claim(cls, study: Study, free: list[int]) -> list[int]:
        if study.table.names is None:
            return []
        wanted = study.constrained
        found = [j for j in free if j not in wanted and _counts_rows(study, j)]
        return found if len(found) < study.table.shape[1] else []  # Or nothing would be left.

    @classmethod
    def learn(cls, study: Study, positions: list[int]) -> Self:
        return cls(np.zeros(0, dtype=np.int64))

    @classmethod
    def why_left_out(cls, study: Study, j: int) -> str:
        return "a row counter or an identifier"


def _counts_rows(study: Study, j: int) -> bool:
    """Go by the name, and by whole numbers that differ. A split leaves them no order or step."""
    assert study.table.names is not None
    name = study.table.names[j]
    if not isinstance(name, str) or study.table.column(j).dtype.kind == "m":
        return False
    if name.strip() in ("", "#", "...1") or _WRITTEN_BY_A_LIBRARY.fullmatch(_words(name)):
        least_share = 0.25  # Tables that were joined end to end each count from the start.
    elif _CHOSEN_BY_A_PERSON.fullmatch(_words(name)):
        least_share = 0.9
    else:
        return False
    values = study.table.numbers(j)[study.rows].astype(np.float64)
    known = values[~np.isnan(values)]
    if not (np.isfinite(known) & (known >= 0) & (known == np.floor(known))).all():
        return False
    n_distinct = len(np.unique(known))
    if n_distinct >= max(_FEWEST_VALUES, least_share * len(values)):
        return True
    return n_distinct >= HANDFUL and _repeats_only_in_copies(study, values)


def _words(name: str) -> str:
    """Turn "PassengerId" into "passenger id", and "Unnamed: 0" into "unnamed 0"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _repeats_only_in_copies(study: Study, values: np.ndarray) -> bool:
    """Tell whether rows with one value are alike in X and in y, as after oversampling."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    originals = first[inverse].tolist()
    if not np.array_equal(study.y, study.y[originals]):
        return False
    for j in range(study.table.shape[1]):
        cells = [None if is_missing(cell) else cell for cell in study.table.cells(j, study.rows)]
        if cells != [cells[row] for row in originals]:
            return False
    return True
