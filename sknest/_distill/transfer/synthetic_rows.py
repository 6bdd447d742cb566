"""Make rows that resemble the real ones, for the teacher to label.

A synthetic row starts as a real one, and takes some of its cells from a second: half of them from
a neighbour, or fewer from any row. Some numbers are then moved off the values that the table has,
and some strings of text are joined from those of both rows.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from sknest._data.columns.dates import DAY, Dates
from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._distill.transfer.new_strings import StringMaker
from sknest._distill.transfer.raw_rows import RawRows
from sknest._rows.encoded_data import EncodedData
from sknest._utils.progress import blocks

_ANY_ROW_SHARE = 0.5  # Of the rows, those whose second row is no neighbour.
_CELLS_FROM_ANY_ROW = 0.3
_CELLS_FROM_A_NEIGHBOUR = 0.5
_N_NEIGHBOURS = 20  # A neighbour is about one of so many nearest rows,
_MAX_CANDIDATES = 1000  # unless more candidates than these would have to be compared.
_MAX_COORDINATE = 2.0  # Of a scaled number, when distances are measured.
_LEVEL_DIMENSIONS = 4  # Each level is a random direction in so many, when distances are measured.
_ROWS_PER_DRAW = 256  # These many rows share their candidates.

_BEYOND_SHARE = 0.03  # Of the rows, those in which a number lies beyond its range.
_LATER_SHARE = 0.1  # Of the rows, those in which dates lie after their range.
_MOVING_DATES_SHARE = 0.75  # Of the dates in such a row. A date of birth does not move with time.


class SyntheticRows(NamedTuple):
    X: Any  # Of the real table's type. Its numbers are not moved yet.
    table: Table  # X, parsed.
    moves: dict[int, np.ndarray]  # What to add to some columns, by their positions.
    are_typical: bool  # Whether they stand for new rows. If not, some are unusual on purpose.


class _MovableColumn(NamedTuple):
    position: int
    values: np.ndarray  # The distinct ones, in order.
    is_unique: np.ndarray  # For each of those, whether only one row has it.
    step: float  # Any move is a multiple of this, unless it is 0.
    is_date: bool


class RowSampler:
    """``data`` holds the encoded ``rows`` of the table."""

    def __init__(
        self,
        raw: RawRows,
        rows: np.ndarray,
        data: EncodedData,
        encoder: Encoder,
        makes_strings: bool,
        rng: np.random.Generator,
    ) -> None:
        self.raw = raw
        self.rows = rows
        self.encoder = encoder
        self.rng = rng
        self.shares = data.weight / data.weight.sum(dtype=float)
        self.coordinates = _coordinates(data.X, encoder, rng)
        self.movable = _movable_columns(raw.table, rows, encoder)
        text_columns = encoder.text.positions.tolist() if encoder.text and makes_strings else []
        self.string_makers = {j: StringMaker(raw.table, j, rows) for j in text_columns}

    def draw(self, n_rows: int, typical: bool = False) -> SyntheticRows:
        """Typical rows all take their cells from neighbours, and stay within the ranges."""
        rng = self.rng
        first, second = rng.choice(len(self.rows), (2, n_rows), p=self.shares)
        has_neighbour = typical | (rng.random(n_rows) >= _ANY_ROW_SHARE)
        second[has_neighbour] = self._neighbours(first[has_neighbour])
        cell_shares = np.where(has_neighbour, _CELLS_FROM_A_NEIGHBOUR, _CELLS_FROM_ANY_ROW)

        X = self.raw.mix(self.rows[first], self.rows[second], cell_shares, rng)
        for j, maker in self.string_makers.items():
            X = self.raw.with_strings(X, j, maker.make(first, second, rng))
        table = Table(X)
        self.encoder.parse(table)
        return SyntheticRows(X, table, self._moves(table, typical), typical)

    def _neighbours(self, rows: np.ndarray) -> np.ndarray:
        """Return for each row the nearest other one among a random draw of candidates."""
        n_rows = len(self.rows)
        n_candidates = min(max(n_rows // _N_NEIGHBOURS, 2), _MAX_CANDIDATES, n_rows)
        neighbours = np.empty_like(rows)
        for block in blocks(len(rows), _ROWS_PER_DRAW):
            candidates = self.rng.choice(n_rows, n_candidates, replace=False)
            points = self.coordinates[candidates]
            closeness = safe_sparse_dot(self.coordinates[rows[block]], points.T, dense_output=True)
            closeness -= row_norms(points, squared=True) / 2
            closeness[rows[block, None] == candidates] = -np.inf
            neighbours[block] = candidates[closeness.argmax(axis=1)]
        return neighbours

    def _moves(self, table: Table, typical: bool) -> dict[int, np.ndarray]:
        """Move numbers into the gaps between the real values, and a few beyond them all."""
        rng = self.rng
        n_rows = table.shape[0]
        far_column = rng.integers(max(len(self.movable), 1), size=n_rows)
        far_column[typical | (rng.random(n_rows) >= _BEYOND_SHARE)] = -1
        is_later = (not typical) & (rng.random(n_rows) < _LATER_SHARE)
        distances = rng.random(n_rows) ** 2  # In spans. Most rows that come later are near.
        is_above = rng.random(n_rows) < 0.5

        moves = {}
        for index, column in enumerate(self.movable):
            values = table.numbers(column.position).astype(np.float64)
            move = _into_gaps(column, values, rng.random(n_rows) - 0.5)
            is_far = far_column == index
            move[is_far] = _beyond(column, distances[is_far], is_above[is_far]) - values[is_far]
            if column.is_date:
                moves_on = is_later & (rng.random(n_rows) < _MOVING_DATES_SHARE)
                move[moves_on] = _beyond(column, distances[moves_on], True) - values[moves_on]
            if column.step:
                move = np.trunc(move / column.step) * column.step
            moves[column.position] = np.nan_to_num(move, posinf=0, neginf=0)
        return moves


def _coordinates(X: Any, encoder: Encoder, rng: np.random.Generator) -> Any:
    """Place the encoded rows so that distances between them mean something."""
    if sparse.issparse(X):
        return X
    coordinates = [X[:, : encoder.n_numbers].clip(-_MAX_COORDINATE, _MAX_COORDINATE)]
    for column, n_levels in enumerate(encoder.own_n_levels, start=encoder.n_numbers):
        directions = rng.normal(size=(n_levels + 1, _LEVEL_DIMENSIONS)).astype(X.dtype)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        coordinates.append(directions[X[:, column].astype(np.intp)])
    return np.hstack(coordinates)


def _movable_columns(table: Table, rows: np.ndarray, encoder: Encoder) -> list[_MovableColumn]:
    """List the numbers and the dates that have more than two values."""
    movable: list[_MovableColumn] = []
    if table.is_sparse:
        return movable
    for _, group, _ in encoder.numbers_with_knots():
        for j in group.positions[: len(group.quantiles)].tolist():
            cells = table.numbers(j)[rows].astype(np.float64)
            values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            if len(values) < 2:
                continue
            is_date = isinstance(group, Dates)
            if is_date and np.ptp(values) > 7 * DAY:
                step = DAY  # The time of day stays one that the table has.
            else:
                step = 1 if (values == values.round()).all() else 0
            movable.append(_MovableColumn(j, values, counts == 1, step, is_date))
    return movable


def _into_gaps(column: _MovableColumn, values: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return moves by those fractions of the way to the next value, or back to the one before.

    A value that several rows have, such as a zero, is likely to come again as it is, and stays.
    """
    last = len(column.values) - 1
    index = np.searchsorted(column.values, values).clip(max=last)
    next_index = (index + np.sign(fractions).astype(np.intp)).clip(0, last)
    moves = np.abs(fractions) * (column.values[next_index] - values)
    return np.where(column.is_unique[index], moves, 0)


def _beyond(column: _MovableColumn, distances: np.ndarray, is_above: Any) -> np.ndarray:
    """Return values at these distances, in spans, from the range. Their sign stays possible."""
    low, high = column.values[[0, -1]]
    below = low - distances * (high - low)
    if low >= 0:
        below = np.maximum(below, low * (1 - distances))
    return np.where(is_above, high + distances * (high - low), below)
