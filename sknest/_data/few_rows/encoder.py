"""Encode a cell at a time, to the very numbers that `Encoder.dense` gives."""

import datetime
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from sknest._data.cells import (
    MAX_EXACT_INTEGER,
    cell_in_seconds,
    is_blank,
    is_missing,
    number_in_text,
)
from sknest._data.columns.categories import Categories
from sknest._data.columns.dates import DAY, WEEK, Dates
from sknest._data.columns.levels import Codebook
from sknest._data.columns.numbers import Numbers, compress
from sknest._data.encoder import Encoder
from sknest._data.parsing import Notation
from sknest._data.parsing.dates import DateNotation

_PYTHON_NUMBERS = frozenset({float, int, bool})
_NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?efd" + np.typecodes["AllInteger"])
_MAX_NUMBER = 1e100  # A larger one might overflow in scaling.


class _UnusualCellError(Exception):
    """A cell might draw a warning or an error, or might be read otherwise in a whole column."""


class CellEncoder:
    """An object for each column writes that column's entries of an encoded row."""

    def __init__(self, encoder: Encoder) -> None:
        self._derived = encoder.derived
        self._width = encoder.own_width
        notations = {notation.position: notation for notation in encoder.notations}
        self._columns: list[tuple[int, _NumberColumn | _CategoryColumn]] = []
        for group, places in zip(encoder.in_use, _places_by_group(encoder), strict=True):
            for index, j in enumerate(group.positions.tolist()):
                column: _NumberColumn | _CategoryColumn
                if isinstance(group, Categories):
                    column = _CategoryColumn(group.codebooks[j], places[index])
                elif isinstance(group, Dates):
                    column = _DateColumn(group, index, places, notations[j])
                else:
                    assert isinstance(group, Numbers)
                    column = _NumberColumn(group, index, places, notations.get(j))
                self._columns.append((j, column))

    @classmethod
    def of(cls, encoder: Encoder) -> Self | None:
        """Return None for other kinds of columns, and for dates that training had with offsets."""
        kinds = {type(group) for group in encoder.in_use}
        if not kinds or not kinds <= {Numbers, Dates, Categories}:
            return None
        if any(isinstance(each, DateNotation) and each.offsets for each in encoder.notations):
            return None
        return cls(encoder)

    def encode(self, rows: Sequence[Sequence[Any]]) -> np.ndarray | None:
        """Return the encoded rows, or None if any cell is unusual."""
        encoded_rows = []
        try:
            for row in rows:
                encoded = [0.0] * self._width
                for j, column in self._columns:
                    column.write(row[j], encoded)
                encoded_rows.append(encoded)
        except _UnusualCellError:
            return None
        return self._derived.append(np, np.array(encoded_rows, dtype=np.float64))


def _places_by_group(encoder: Encoder) -> Iterator[list[int]]:
    """Yield, for each group, where its encoded columns lie in an encoded row."""
    places = np.argsort(encoder.join(np, [np.arange(encoder.own_width)[None]])[0]).tolist()
    start = 0
    for group in encoder.in_use:
        yield places[start : start + group.width]
        start += group.width


class _CategoryColumn:
    def __init__(self, codebook: Codebook, place: int) -> None:
        self._codebook = codebook
        self._place = place

    def write(self, cell: Any, encoded: list[float]) -> None:
        kind = type(cell)
        if kind is str or kind is int or kind is bool:
            encoded[self._place] = self._codebook.codes.get(cell) or self._codebook[cell]
        # A frame may have rounded a long code to a float, as it gave out the row.
        elif is_missing(cell) or (_is_number(cell) and abs(float(cell)) < MAX_EXACT_INTEGER):
            encoded[self._place] = self._codebook[cell]
        else:
            raise _UnusualCellError


class _NumberColumn:
    def __init__(
        self, group: Numbers, index: int, places: list[int], notation: Notation | None
    ) -> None:
        self._notation = notation
        self._place = places[index]
        flags = len(group.positions) + np.flatnonzero(group.flagged == index)
        self._flag_places = [places[flag] for flag in flags]
        self._centre = float(group.centre[index])
        self._multiplier = float(group.multiplier[index])
        self._linear_range = math.inf
        if len(group.linear_range):
            self._linear_range = float(group.linear_range[index])
        self._scaled_fill = float(group.scale(group.fill[[index]], [index])[0])
        # Between these, a value is neither clipped nor warned of.
        self._low, self._high = -_MAX_NUMBER, _MAX_NUMBER
        for ends in group.clip_range, group.usual_range:
            if ends.size:
                self._low = max(self._low, float(ends[0, index]))
                self._high = min(self._high, float(ends[1, index]))

    def write(self, cell: Any, encoded: list[float]) -> None:
        value = cell if type(cell) in _PYTHON_NUMBERS else self._read(cell)
        if self._low <= value <= self._high:
            z = (value - self._centre) * self._multiplier
            if not -self._linear_range <= z <= self._linear_range:
                z = compress(np, np.float64(z), np.copysign(self._linear_range, z))
            encoded[self._place] = z
        elif value != value:  # It is NaN.
            encoded[self._place] = self._scaled_fill
            for place in self._flag_places:
                encoded[place] = 1.0
        else:
            raise _UnusualCellError

    def _read(self, cell: Any) -> float:
        if type(cell) in _NUMPY_NUMBERS:
            return float(cell)
        if isinstance(cell, datetime.date | np.datetime64):  # Even NaT may draw a warning.
            raise _UnusualCellError
        if is_blank(cell):
            return math.nan
        value = None
        if type(cell) is str:
            value = self._notation.read(cell) if self._notation else number_in_text(cell)
        if value is None:
            raise _UnusualCellError
        return value


class _DateColumn(_NumberColumn):
    def __init__(self, group: Dates, index: int, places: list[int], notation: Notation) -> None:
        super().__init__(group, index, places[len(group.wave_knots) :], notation)
        self._date_notation = notation
        self._zone = group.zones[index]
        self._changes = group.changes.tolist()
        self._offsets = group.offsets[index].tolist()
        self._waves = [
            (group.wave_periods[wave], places[2 * wave], places[2 * wave + 1])
            for wave, column in enumerate(group.wave_columns)
            if column == index
        ]
        weekday_places = places[group.width - len(group.weekday_columns) :]
        self._weekday_places = [
            place
            for column, place in zip(group.weekday_columns, weekday_places, strict=True)
            if column == index
        ]

    def write(self, cell: Any, encoded: list[float]) -> None:
        if is_blank(cell):
            super().write(math.nan, encoded)
            return
        seconds = self._seconds(cell)
        super().write(seconds, encoded)
        local = seconds + self._offsets[bisect_right(self._changes, seconds)]
        for period, sine_place, cosine_place in self._waves:
            angle = local % period * (2 * math.pi / period)
            encoded[sine_place] = np.sin(angle)
            encoded[cosine_place] = np.sin(angle + math.pi / 2)
        for place in self._weekday_places:
            encoded[place] = (
                min((local + 3 * DAY) % WEEK // DAY, 6) + 1
            )  # 1970 began on a Thursday.

    def _seconds(self, cell: Any) -> float:
        """Read a date that is in the zone of training."""
        date = self._date_notation.read(cell)
        if (
            not isinstance(date, datetime.date)
            or not datetime.MINYEAR < date.year < datetime.MAXYEAR
        ):
            raise _UnusualCellError
        zone = getattr(date, "tzinfo", None)
        # A frame's column counts in nanoseconds, and so rounds a fraction in another way.
        has_fraction = not isinstance(cell, str) and getattr(date, "microsecond", 0) != 0
        if has_fraction or self._zone != (None if zone is None else str(zone)):
            raise _UnusualCellError
        return cell_in_seconds(date)


def _is_number(cell: Any) -> bool:
    return type(cell) in _PYTHON_NUMBERS or type(cell) in _NUMPY_NUMBERS
