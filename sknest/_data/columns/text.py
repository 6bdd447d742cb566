"""Columns of text, which are read through the pieces of their strings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sknest._data.columns.base import N_RAMPS, ColumnContext, Columns, ColumnSelection
from sknest._data.table import Index, Table
from sknest._data.text.pieces import read_strings
from sknest._data.text.projection import TextProjection
from sknest._utils.progress import blocks
from sknest._utils.rules import require

_CELLS_AT_ONCE = 2048  # Their pieces take a few hundred megabytes if every cell is of full length.


@dataclass(frozen=True, eq=False)
class Text(Columns):
    """Encodes as the scores of all its columns, which have knots, and then their other numbers.

    Unlike other kinds, it shares its columns: `Categories` gives a string that repeats a code as
    well. It is added to a finished encoder, since its scores need y; see `sknest._training.text`.
    """

    projections: tuple[TextProjection, ...]

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        return []

    def selected(self, selection: ColumnSelection) -> Self:
        kept = np.flatnonzero(np.isin(self.positions, list(selection.kept)))
        projections = tuple(self.projections[index] for index in kept)
        return replace(self, positions=self.positions[kept], projections=projections)

    def read(self, table: Table, rows: Index) -> np.ndarray:
        """Return the encoded columns, as no one number could stand for a string."""
        scores = []
        others = []
        for j, projection in zip(self.positions.tolist(), self.projections, strict=True):
            if j in table.encoded_text:
                encoded = table.encoded_text[j][rows].astype(np.float64)
            else:
                encoded = encode_rows(projection, table, j, rows)
            scores.append(encoded[:, : projection.n_scores])
            others.append(encoded[:, projection.n_scores :])
        return np.hstack(scores + others)

    def fingerprints(self, table: Table, rows: Index) -> np.ndarray:
        columns = []
        for j in self.positions.tolist():
            strings, indices = read_strings(table, j, rows)
            columns.append(np.array([hash(string) % 2**40 for string in strings], float)[indices])
        return np.column_stack(columns)

    def unseen(self, raw: np.ndarray) -> np.ndarray:
        return np.zeros((len(raw), len(self.positions)), dtype=bool)

    def describe(self, index: int) -> tuple[str, str]:
        return "text", f"{len(self.projections[index].pieces):,} pieces"

    @property
    def width(self) -> int:
        return sum(projection.width for projection in self.projections)

    @property
    def sources(self) -> np.ndarray:
        n_scores = [projection.n_scores for projection in self.projections]
        n_others = [projection.width - projection.n_scores for projection in self.projections]
        return np.append(self.positions.repeat(n_scores), self.positions.repeat(n_others))

    @property
    def knots(self) -> np.ndarray:
        no_rows = np.zeros((0, N_RAMPS + 1))
        return np.vstack([no_rows, *(projection.quantiles for projection in self.projections)])

    def check(self) -> None:
        require(len(self.projections) == len(self.positions), "a column of text has no pieces")
        has_knots = all(each.quantiles.shape[1] == N_RAMPS + 1 for each in self.projections)
        require(has_knots, "the knots do not suit the columns")


def encode_rows(projection: TextProjection, table: Table, j: int, rows: Index) -> np.ndarray:
    """Encode some rows of one column, with each distinct string once."""
    strings, indices = read_strings(table, j, rows)
    encoded = np.empty((len(strings), projection.width))
    for block in blocks(len(strings), _CELLS_AT_ONCE):
        encoded[block] = projection.encode(strings[block])
    return encoded[indices]
