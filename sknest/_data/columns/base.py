"""The interface of a kind of column. Each kind is one subclass, listed in `sknest._registry`."""

from collections.abc import Container
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sknest._data.table import Index, Table

N_RAMPS = 192  # The intervals between the quantiles that are kept. Members take knots from these.
QUANTILE_LEVELS = np.arange(N_RAMPS + 1) / N_RAMPS
MIN_TO_JUDGE = 20  # Fewer rows or values than this may be odd by chance, and draw no warning.
FEW_VALUES = 32  # A column with at most this many distinct values loses little by being levels.


class ColumnContext(NamedTuple):
    """What the columns are learned from."""

    table: Table
    rows: Index
    weight: np.ndarray | None  # Of those rows. None if they are all alike.
    y: np.ndarray  # Of those rows.
    classifies: bool  # Whether y holds classes.
    params: dict[str, Any]  # The estimator's.
    more_to_come: bool  # True in partial_fit. A column that has not varied yet then stays in use.
    clips_far_values: bool = True  # Whether numbers are clipped far beyond their range.
    text_columns: Container[int] = ()  # In a later call, those that are read as text.

    @property
    def may_grow(self) -> bool:
        """Whether later calls are expected, which may bring values that these rows lack."""
        return self.more_to_come or self.params["warm_start"]

    @property
    def listed(self) -> list[int]:
        """The columns that ``categorical_features`` or ``text_features`` names. All get levels."""
        choices = self.params["categorical_features"], self.params["text_features"]
        return sorted(j for choice in choices if isinstance(choice, list) for j in choice)

    @property
    def constrained(self) -> set[int]:
        """The columns that ``monotonic_cst`` gives a direction."""
        return set(np.flatnonzero(self.params.get("monotonic_cst") or ()).tolist())


class ColumnSelection(NamedTuple):
    """What a distilled model keeps of the table's columns, by their positions."""

    kept: set[int]
    without_knots: set[int]  # The numbers among them that need no feature activations.
    levels: dict[int, np.ndarray]  # Of a categorical column that loses some, the rising codes.
    level_shares: dict[int, float]  # What share of its known cells has one of those.


@dataclass(frozen=True, eq=False)
class Columns:
    """A group: all the columns of one kind, and what was learned about them.

    A kind reads its columns as numbers, and then encodes those. The encoded columns that have
    `knots` come first, and any codes for an embedding come last.
    """

    positions: np.ndarray  # In the table. A column that is of no use is left out.

    constants: ClassVar[tuple[str, ...]] = ()
    """The arrays that `apply` computes with. ``module_`` holds them as buffers."""

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        """Choose this kind's columns among the ``free`` ones, which no other kind has taken."""
        raise NotImplementedError

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        """Learn how to encode the columns that `claim` chose."""
        raise NotImplementedError

    def extended(self, context: ColumnContext) -> Self:
        """Take in the rows of a later call that trains. Only the count of levels may grow."""
        return self

    def selected(self, selection: ColumnSelection) -> Self:
        """Keep only part of what was learned. Each column's encoded columns keep their order."""
        raise ValueError(f"max_parameters cannot prune a column of {type(self).__name__}.")

    @classmethod
    def why_left_out(cls, context: ColumnContext, j: int) -> str:
        """Return the reason that ``columns_`` shows for a claimed column that `learn` dropped."""
        return "of no use"

    def describe(self, index: int) -> tuple[str, str]:
        """Return the kind and the detail that ``columns_`` shows for ``positions[index]``."""
        return type(self).__name__.lower(), ""

    def review(self, table: Table, rows: Index) -> None:
        """Warn if these rows of a later table suggest that a column has changed its meaning."""

    def warn_of_far_values(self, table: Table) -> None:
        """Warn of any cell that lies far outside the range of training."""

    def read(self, table: Table, rows: Index) -> np.ndarray:
        """Return the float64 input of `apply` and of ``module_``, as (n_rows, len(positions))."""
        return table.block(rows, self.positions)

    def fingerprints(self, table: Table, rows: Index) -> np.ndarray:
        """Return one float64 for each cell, by which copies of a row are recognised."""
        return self.read(table, rows)

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        """Mark the cells that are encoded as if they were usual, though training had none such."""
        return np.zeros(raw.shape, dtype=bool)

    def apply(self, xp: Any, raw: Any) -> Any:
        """Encode what `read` gave, as (n_rows, width). ``xp`` is NumPy, torch or an ONNX graph."""
        return raw

    @property
    def width(self) -> int:
        """The number of encoded columns."""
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
    def needs_knots(self) -> np.ndarray:
        """For each row of `knots`, whether `selected` has to keep it with its column."""
        return np.ones(len(self.knots), dtype=bool)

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
        """What must be the same, beside the `constants`, for weights to suit another model.

        By default, that is every field but the arrays of floats.
        """
        layout = []
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, np.ndarray):
                layout.append(value)
            elif value.dtype.kind != "f":
                layout.append(value.tolist())
        return layout

    def check(self) -> None:
        """Raise ValueError if the fields, which were stored, disagree with each other."""
