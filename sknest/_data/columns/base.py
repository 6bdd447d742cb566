"""What a kind of column is. Each kind is one subclass, listed in `sknest._registry`."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sknest._data.table import Index, Table

N_RAMPS = 192  # Between the quantiles that are kept. Each member takes its knots from these.
SHARES = np.arange(N_RAMPS + 1) / N_RAMPS
HANDFUL = 20  # Fewer rows than this may be odd by chance, and draw no warning.


class ColumnContext(NamedTuple):
    """What the columns are learned from."""

    table: Table
    rows: Index
    weight: np.ndarray | None  # Of those rows. None if they are all alike.
    y: np.ndarray  # Of those rows.
    classifies: bool
    params: dict[str, Any]  # The estimator's.
    more_to_come: bool  # If so, a column that has not varied yet stays in use.
    levels_off: bool = True  # Whether numbers are clipped far beyond their range.

    @property
    def may_grow(self) -> bool:
        """Whether later calls are expected, which may bring values that these rows lack."""
        return self.more_to_come or self.params["warm_start"]

    @property
    def listed(self) -> list[int]:
        """The columns that ``categorical_features`` names."""
        chosen = self.params["categorical_features"]
        return chosen if isinstance(chosen, list) else []

    @property
    def constrained(self) -> set[int]:
        """The columns that ``monotonic_cst`` gives a direction."""
        return set(np.flatnonzero(self.params.get("monotonic_cst") or ()).tolist())


@dataclass(frozen=True, eq=False)
class Columns:
    """All the columns of one kind, and what was learned about them.

    A kind reads its columns as numbers, and then encodes those. The encoded columns that have
    `knots` come first, and any codes for an embedding come last.
    """

    positions: np.ndarray  # In the table. A column that is of no use is left out.

    constants: ClassVar[tuple[str, ...]] = ()
    """The arrays that `apply` computes with. ``module_`` holds them as buffers."""

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        """Choose this kind's columns among those that no later kind has taken."""
        raise NotImplementedError

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        raise NotImplementedError

    def extended(self, context: ColumnContext) -> Self:
        """Take in the rows of a later call that trains. Only the count of levels may grow."""
        return self

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        return "of no use"

    def describe(self, index: int) -> tuple[str, str]:
        """Return the kind and the detail that ``columns_`` shows for ``positions[index]``."""
        return type(self).__name__.lower(), ""

    def review(self, table: Table, rows: Index) -> None:
        """Warn if these rows of a later table are unlike those of training in a telling way."""

    def warn_of_far_values(self, table: Table) -> None:
        """Warn of any cell that lies far outside the range of training."""

    def read(self, table: Table, rows: Index) -> np.ndarray:
        """Return one float64 for each cell, as ``module_`` takes it."""
        return table.block(rows, self.positions)

    def fingerprints(self, table: Table, rows: Index) -> np.ndarray:
        """Return one float64 for each cell, by which copies of a row are recognised."""
        return self.read(table, rows)

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        """Mark the cells that are encoded as if they were usual, though training had none such."""
        return np.zeros(raw.shape, dtype=bool)

    def apply(self, xp: Any, raw: Any) -> Any:
        """Encode what `read` gave. ``xp`` is NumPy, torch or an ONNX graph."""
        return raw

    @property
    def width(self) -> int:
        return len(self.positions)

    @property
    def sources(self) -> np.ndarray:
        """For each encoded column, the position in the table of the one that it comes from."""
        return np.resize(self.positions, self.width)

    def directions(self, wanted: np.ndarray) -> np.ndarray:
        """Turn a direction for each column of the table into one for each encoded column."""
        if wanted[self.positions].any():
            raise ValueError(f"monotonic_cst cannot constrain a column of {type(self).__name__}.")
        return np.zeros(self.width)

    @property
    def knots(self) -> np.ndarray:
        """A row of quantiles for each encoded column that suits feature activations."""
        return np.zeros((0, N_RAMPS + 1))

    @property
    def n_levels(self) -> tuple[int, ...]:
        """For each encoded column that holds codes, the highest. Code 0 is an unknown level."""
        return ()

    @property
    def constant_so_far(self) -> np.ndarray:
        """The encoded columns that have not varied. They start with no influence."""
        return np.zeros(0, dtype=np.int64)

    @property
    def layout(self) -> list[Any]:
        """What must be the same, beside the `constants`, for weights to suit another model."""
        values = (getattr(self, field.name) for field in fields(self))
        return [
            value.tolist() if isinstance(value, np.ndarray) else value
            for value in values
            if not (isinstance(value, np.ndarray) and value.dtype.kind == "f")
        ]

    def check(self) -> None:
        """Raise ValueError if the fields, which were stored, disagree with each other."""
