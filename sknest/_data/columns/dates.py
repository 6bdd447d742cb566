"""Columns of dates: each as a number, and by its place in the day, the week and the year."""

import datetime
import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from sknest._data import statistics as stats
from sknest._data.cells import EPOCH
from sknest._data.columns.base import N_RAMPS, QUANTILE_LEVELS, ColumnContext, ColumnSelection
from sknest._data.columns.numbers import Numbers
from sknest._data.rounding import without_narrow_ramps, without_rounding
from sknest._data.table import Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import warn

DAY = 86_400
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
PERIODS = {"time of day": DAY, "day of the week": WEEK, "time of year": YEAR}
_WEEKS_OF_1900_TO_2100 = range(-70 * 365 * DAY, 131 * 365 * DAY, WEEK)


@dataclass(frozen=True, eq=False)
class Dates(Numbers):
    """Encodes as each wave's sine and cosine, the seconds as numbers, and the weekdays' codes.

    A column has up to three cycles. The day and the year are waves, and the week is a code.
    The cycles follow the clock of the zone that the column had in training. Without a zone, the
    seconds are those of each cell's own clock. A column that has to be monotone has no cycles.
    """

    zones: tuple[str | None, ...]  # Their names, for messages. None for times without a zone.
    changes: np.ndarray  # The seconds at which the clock of some zone is moved.
    # A row for each column: its offset from UTC before each of the changes, and after the last.
    offsets: np.ndarray
    wave_columns: tuple[int, ...]  # The column of each wave, as an index into `positions`.
    wave_periods: tuple[float, ...]  # In seconds.
    wave_knots: np.ndarray  # Two rows for each wave: the quantiles of its sine and its cosine.
    weekday_columns: tuple[int, ...]  # Indices into `positions`.

    constants = (*Numbers.constants, "changes", "offsets")

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        return [j for j in free if j in context.table.zones]

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        as_numbers = replace(Numbers.learn(context, positions), takes_dates=True)
        zones = [context.table.zones[j] for j in as_numbers.positions.tolist()]
        changes, offsets = _offset_table(zones)
        wave_columns = []
        wave_periods = []
        wave_knots = []
        weekday_columns = []
        for i, j in enumerate(as_numbers.positions.tolist()):
            if j in context.constrained:
                continue
            seconds = context.table.numbers(j)[context.rows]
            is_present = ~np.isnan(seconds)
            local = _local_seconds(np, seconds[is_present], changes, offsets[i])
            weight = None if context.weight is None else context.weight[is_present]
            for period in _covered_periods(local, context.more_to_come):
                if period == WEEK:
                    weekday_columns.append(i)
                    continue
                wave_columns.append(i)
                wave_periods.append(float(period))
                for values in _sine_and_cosine(np, local, period):
                    quantiles = stats.quantiles(without_rounding(values), weight, QUANTILE_LEVELS)
                    wave_knots.append(quantiles)
        return cls(
            **vars(as_numbers),
            zones=tuple(None if zone is None else str(zone) for zone in zones),
            changes=changes,
            offsets=offsets,
            wave_columns=tuple(wave_columns),
            wave_periods=tuple(wave_periods),
            wave_knots=without_narrow_ramps(np.reshape(wave_knots, (-1, N_RAMPS + 1))),
            weekday_columns=tuple(weekday_columns),
        )

    def selected(self, selection: ColumnSelection) -> Self:
        indices, _ = self._selected_indices(selection)
        new_index = {old: new for new, old in enumerate(indices.tolist())}
        waves = [wave for wave, column in enumerate(self.wave_columns) if column in new_index]
        return replace(
            super().selected(selection),
            zones=tuple(self.zones[index] for index in indices),
            offsets=self.offsets[indices],
            wave_columns=tuple(new_index[self.wave_columns[wave]] for wave in waves),
            wave_periods=tuple(self.wave_periods[wave] for wave in waves),
            wave_knots=self.wave_knots[[2 * wave + row for wave in waves for row in (0, 1)]],
            weekday_columns=tuple(new_index[i] for i in self.weekday_columns if i in new_index),
        )

    def read(self, table: Table, rows: Index) -> np.ndarray:
        seconds = table.block(rows, self.positions)
        for i, j in enumerate(self.positions.tolist()):
            if self.zones[i] and table.zones[j] is None:
                # These times have lost their zone, and are taken to be in that of training.
                seconds[:, i] = _utc_seconds(seconds[:, i], self.changes, self.offsets[i])
        return seconds

    def apply(self, xp: Any, raw: Any) -> Any:
        is_missing = xp.isnan(raw)
        seconds = xp.where(is_missing, 0.0, raw)
        local = {
            i: _local_seconds(xp, seconds[:, [i]], self.changes, self.offsets[i])
            for i in sorted({*self.wave_columns, *self.weekday_columns})
        }
        waves = []
        for i, period in zip(self.wave_columns, self.wave_periods, strict=True):
            for values in _sine_and_cosine(xp, local[i], period):
                waves.append(xp.where(is_missing[:, [i]], 0.0, values))
        weekdays = []
        for i in self.weekday_columns:
            since_monday = (local[i] + 3 * DAY) % WEEK  # 1970 began on a Thursday.
            # This is a floor division, in the operations that an ONNX graph has.
            day = ((since_monday - since_monday % DAY) / DAY).clip(0, 6)
            weekdays.append(xp.where(is_missing[:, [i]], 0.0, day + 1))
        return xp.concatenate([*waves, super().apply(xp, raw), *weekdays], 1)

    def review(self, table: Table, rows: Index) -> None:
        super().review(table, rows)
        for i, j in enumerate(self.positions.tolist()):
            if self.multiplier[i] and not np.isnan(table.numbers(j)).all():
                _warn_of_another_zone(table.label(j), self.zones[i], table.zones[j])

    def describe(self, index: int) -> tuple[str, str]:
        kind, detail = super().describe(index)
        if kind != "number":
            return kind, detail
        waves = zip(self.wave_columns, self.wave_periods, strict=True)
        periods = {period for column, period in waves if column == index}
        if index in self.weekday_columns:
            periods.add(WEEK)
        notes = [name for name, period in PERIODS.items() if period in periods]
        if self.zones[index]:
            notes.append(f"in {self.zones[index]}")
        if detail:
            notes.append(detail)
        return "date", ", ".join(notes)

    @property
    def width(self) -> int:
        return len(self.wave_knots) + super().width + len(self.weekday_columns)

    @property
    def sources(self) -> np.ndarray:
        waves = self.positions[list(self.wave_columns)].repeat(2)
        return np.concatenate([waves, super().sources, self.positions[list(self.weekday_columns)]])

    def directions(self, wanted: np.ndarray) -> np.ndarray:
        return np.pad(super().directions(wanted), (len(self.wave_knots), len(self.weekday_columns)))

    @property
    def knots(self) -> np.ndarray:
        return np.concatenate([self.wave_knots, self.quantiles])

    @property
    def needs_knots(self) -> np.ndarray:
        return np.append(np.ones(len(self.wave_knots), dtype=bool), super().needs_knots)

    @property
    def n_levels(self) -> tuple[int, ...]:
        return (7,) * len(self.weekday_columns)

    @property
    def constant_so_far(self) -> np.ndarray:
        return self.unvaried + len(self.wave_knots)

    def check(self) -> None:
        super().check()
        n_columns = len(self.positions)
        n_waves = len(self.wave_columns)
        require(len(self.zones) == n_columns, "a column of dates has no zone")
        require(self.offsets.shape == (n_columns, len(self.changes) + 1), "an offset is missing")
        require(len(self.wave_periods) == n_waves, "a cycle has no period")
        require(len(self.wave_knots) == 2 * n_waves, "a cycle has no knots")
        for column in (*self.wave_columns, *self.weekday_columns):
            require(column < n_columns, "a cycle has no column")
        require((np.diff(self.changes) > 0).all(), "the changes of the clock are out of order")


def _warn_of_another_zone(label: str, trained: str | None, zone: datetime.tzinfo | None) -> None:
    """Warn if times in ``zone`` may be misread by a column that was ``trained`` in another."""
    if trained and not zone:
        warn(
            f"{label} had times in the zone {trained} in training, but now they have none. "
            "They are taken to be in that zone. Give them theirs with tz_localize."
        )
    elif zone and not trained:
        warn(
            f"{label} had times without a zone in training, but now they are in {zone}. "
            "They are read in UTC. To keep their clock, use tz_localize(None)."
        )
    elif trained == "UTC" and str(zone) == "UTC+01:00":
        warn(
            f"{label} had the offset +00:00 in training, and now has +01:00. These times "
            "are converted to UTC, which is wrong for summer time in London or Lisbon. "
            "Give both tables their zone, or UTC, with tz_convert."
        )
    elif trained and trained.startswith(("UTC+", "UTC-")) and str(zone) != trained:
        # Only a model of format 2 gets here.
        warn(
            f"{label} had the one offset {trained} in training, and now has another. Its "
            "cycles keep to the first, as in sknest 0.2. To have them follow each cell's "
            "own clock, fit the model again."
        )


def _local_seconds(xp: Any, seconds: Any, changes: Any, offsets: Any) -> Any:
    """Convert seconds in UTC to those that a zone's clock shows."""
    return seconds + xp.take(offsets, xp.searchsorted(changes, seconds, side="right"))


def _utc_seconds(local: np.ndarray, changes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Invert `_local_seconds`. The changes are in UTC, so a first estimate finds the offset."""
    estimate = local - offsets[np.searchsorted(changes, local, side="right")]
    return local - offsets[np.searchsorted(changes, estimate, side="right")]


def _sine_and_cosine(xp: Any, seconds: Any, period: float) -> list[Any]:
    angle = seconds % period * (2 * math.pi / period)
    return [xp.sin(angle), xp.sin(angle + math.pi / 2)]  # onnxruntime has no cosine in float64.


def _covered_periods(seconds: np.ndarray, more_to_come: bool) -> list[float]:
    """Return the periods that the times cover in full, with more than two points in each.

    If more rows are to come, they are expected to cover every period.
    """
    times = np.unique(seconds)
    if len(times) < 3:
        return []
    step = np.diff(times).min()
    span = np.inf if more_to_come else np.ptp(times)
    longest = (span + step) / 0.99  # The margin lets 365 days count as a year.
    shortest = 2 * step  # A cycle needs more than two times in each period to show.
    return [period for period in PERIODS.values() if shortest < period <= longest]


def _offset_table(zones: list[datetime.tzinfo | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `changes` and the `offsets` of `Dates`, so that predicting needs no zone rules."""
    by_name = {str(zone): zone for zone in zones}  # Not every zone has a hash.
    times = [time for zone in by_name.values() for time in _clock_changes(zone)]
    changes = np.unique([0.0, *times])  # With 0, it is never empty.
    moments = [changes[0] - 1, *changes]
    offsets = np.array([[_offset(zone, moment) for moment in moments] for zone in zones])
    return changes, offsets.reshape(len(zones), len(moments))


def _offset(zone: datetime.tzinfo | None, seconds: float) -> float:
    moment = (EPOCH + datetime.timedelta(seconds=seconds)).astimezone(zone or datetime.UTC)
    return (moment.utcoffset() or datetime.timedelta()).total_seconds()


def _clock_changes(zone: datetime.tzinfo | None) -> list[int]:
    """Return the seconds at which a zone's clock is moved."""
    if zone is None or zone.utcoffset(None) is not None:  # Its offset is fixed.
        return []
    weekly = [(time, _offset(zone, time)) for time in _WEEKS_OF_1900_TO_2100]
    return [
        _first_change(zone, start, end)
        for (start, before), (end, after) in pairwise(weekly)
        if before != after
    ]


def _first_change(zone: datetime.tzinfo, start: int, end: int) -> int:
    """Find by bisection the first second whose offset is not that of ``start``."""
    before = _offset(zone, start)
    return start + bisect_left(range(start, end), True, key=lambda t: _offset(zone, t) != before)
