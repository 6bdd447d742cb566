"""The counts of a column's cells, from which its notation is inferred."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sknest._data.cells import is_blank, is_gap_mark
from sknest._data.columns.base import FEW_VALUES, ColumnContext

MAX_STRAYS = 0.1
"""The share of a column's cells that may be unreadable, beside those that mark a gap."""

_SAMPLE_ROWS = 2000


class UnreadableError(Exception):
    """A column is hardly meant as categories, yet cannot be read.

    The message continues a sentence that begins with the column's name.
    """


@dataclass(frozen=True, eq=False)
class CellCounts:
    """The training cells of one column, apart from blanks and marks of a gap such as "n.a."."""

    context: ColumnContext
    position: int
    all_counts: Counter[Any]  # Of all the rows.
    counts: Counter[Any]  # Of a sample of the rows, as trying a notation on them all is slow.
    has_gap_marks: bool
    may_be_levels: bool  # False if the estimator's parameters ask for a number.

    @classmethod
    def of(cls, context: ColumnContext, j: int, may_be_levels: bool) -> Self:
        with_blanks = context.table.count(j, context.table.cells(j, context.rows))
        with_gap_marks = {cell: n for cell, n in with_blanks.items() if not is_blank(cell)}
        counts = Counter({cell: n for cell, n in with_gap_marks.items() if not is_gap_mark(cell)})
        return cls(
            context=context,
            position=j,
            all_counts=counts,
            counts=_subsample(counts),
            has_gap_marks=len(counts) < len(with_gap_marks),
            may_be_levels=may_be_levels,
        )

    @property
    def label(self) -> str:
        return self.context.table.label(self.position)

    @property
    def texts(self) -> list[str]:
        """The distinct cells that are strings."""
        return [cell for cell in self.counts if isinstance(cell, str)]

    def share(self, cells: Iterable[Any]) -> float:
        """Return the share of the rows that hold one of these cells."""
        return sum(self.counts[cell] for cell in cells) / self.counts.total()

    def other_than(self, cells: Collection[Any]) -> list[Any]:
        """Return the distinct cells that are not among these."""
        return [cell for cell in self.counts if cell not in cells]

    def are_few(self, strays: Collection[Any]) -> bool:
        """Tell whether strays are rare, apart from one word like "refused" among many values.

        That word loses nothing by being missing, as the model learns what a gap means.
        """
        stray_counts = sorted(self.counts[cell] for cell in strays)
        if len(self.counts) - len(strays) > FEW_VALUES:
            stray_counts = stray_counts[:-1]
        return sum(stray_counts) <= MAX_STRAYS * self.counts.total()

    def are_mostly_single(self, cells: Collection[Any]) -> bool:
        """Tell whether most of the rows that hold these cells share their value with no other."""
        singles = [cell for cell in cells if self.all_counts[cell] == 1]
        return self.share(singles) > self.share(cells) / 2

    @property
    def repeats(self) -> bool:
        """Whether most rows share their value with another."""
        return sum(n for n in self.all_counts.values() if n > 1) >= self.all_counts.total() / 2

    @property
    def suits_levels(self) -> bool:
        """Whether it has few values, and they repeat. Each can then be learned, strays included."""
        return self.may_be_levels and len(self.all_counts) <= FEW_VALUES and self.repeats


def _subsample(counts: Counter[Any]) -> Counter[Any]:
    if len(counts) <= _SAMPLE_ROWS:
        return counts
    shares = np.array(list(counts.values())) / counts.total()
    drawn = np.random.default_rng(0).multinomial(_SAMPLE_ROWS, shares).tolist()
    return Counter({cell: n for cell, n in zip(counts, drawn, strict=True) if n})
