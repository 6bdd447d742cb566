"""The interface of a notation: the way in which one column writes its numbers, times or dates."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sknest._data.cells import is_blank, short_repr
from sknest._data.columns.base import ColumnContext
from sknest._data.table import Table
from sknest._utils.warn import warn


@dataclass(frozen=True)
class Notation:
    """How a column's cells become numbers. Each cell is read alone, whatever rows it comes with.

    A cell that is not blank and cannot be read is a stray. It counts as missing.
    """

    position: int  # Of the column in the table.

    noun: ClassVar[str] = "numbers"  # What messages say that the column is read as.

    def read(self, cell: Any) -> Any:
        """Return the value in a cell that is not blank, or None if the cell is a stray."""
        raise NotImplementedError

    def learn(self, context: ColumnContext) -> Self:
        """Parse the training table, and return this notation with anything that only that shows."""
        self.parse(context.table)
        return self

    def parse(self, table: Table) -> None:
        """Give the table this column's numbers, with NaN for blanks and strays."""
        if not table.holds_objects(self.position):
            return
        cells, row_indices = table.distinct(self.position)
        values = [np.nan if is_blank(cell) else self.read(cell) for cell in cells]
        self.report_strays(table, np.array([value is None for value in values])[row_indices])
        table.set_parsed(self.position, np.array(values, dtype=np.float64)[row_indices])

    def report_strays(self, table: Table, is_stray: np.ndarray) -> None:
        """Warn once of the rows that ``is_stray`` marks, with a few examples."""
        rows = np.flatnonzero(is_stray)
        if not len(rows):
            return
        strays = table.cells(self.position, rows[:100])
        examples = list(dict.fromkeys(map(short_repr, strays)))[:3]
        warn(
            f"{table.label(self.position)} is read as {self.noun} ({', '.join(self.notes)}), but "
            f"{len(rows):,} of its {len(is_stray):,} cells cannot be, and count as missing: "
            f"{', '.join(examples)}, first in row {rows[0]} (counting from 0). Write them like the "
            "others, in one unit, or make them missing. Or list the column in categorical_features "
            "and fit again."
        )

    @property
    def notes(self) -> list[str]:
        """What ``columns_`` says of it."""
        return ["from text"]
