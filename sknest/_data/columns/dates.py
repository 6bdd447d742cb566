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
from sknest._data.columns.base import N_RAMPS, SHARES, ColumnContext
from sknest._data.columns.numbers import Numbers
from sknest._data.rounding import without_narrow_ramps, without_rounding
from sknest._data.table import Index, Table
from sknest._utils.rules import require
from sknest._utils.warn import warn

DAY = 86_400
PERIODS = {"time of day": DAY, "day of the week": 7 * DAY, "time of year": 365.2425 * DAY}
_ZONE_RULES = range(-70 * 365 * DAY, 131 * 365 * DAY, 7 * DAY)  # Each week of 1900 to 2100.


@dataclass(frozen=True, eq=False)
class Dates(Numbers):
    """Encodes as each wave's sine and cosine, the seconds as numbers, and the weekdays' codes.

    The cycles follow the clock of the zone that the column had in training. Without a zone, the
    seconds are those of each cell's own clock. A column that has to be monotone has no cycles.
    """

    zones: tuple[str | None, ...]  # Their names, for messages. None for times without a zone.
    changes: np.ndarray  # The seconds at which the clock of some zone is moved.
    offsets: np.ndarray  # For each column, its clock less UTC, before each change and at last.
    wave_columns: tuple[int, ...]  # Indices into positions, as the weekday columns are.
    wave_periods: tuple[float, ...]
    wave_knots: np.ndarray
    weekday_columns: tuple[int, ...]

    constants = (*Numbers.constants, "changes", "offsets")

    @classmethod
    def claim(cls, context: ColumnContext, free: list[int]) -> list[int]:
        return [j for j in free if j in context.table.zones]

    @classmethod
    def learn(cls, context: ColumnContext, positions: list[int]) -> Self:
        line, table = Numbers.learn(context, positions), context.table
        zones = [table.zones[j] for j in line.positions.tolist()]
        distinct = {str(zone): zone for zone in zones}.values()
        changes = np.unique([0.0, *(time for zone in distinct for time in _changes(zone))])
        moments = [changes[0] - 1, *changes]
        offsets = np.array([[_offset(zone, time) for time in moments] for zone in zones])
        offsets = offsets.reshape(len(zones), len(moments))
        waves, knots, weekdays = [], [], []
        for i, j in enumerate(line.positions.tolist()):
            seconds = table.numbers(j)[context.rows]
            known = ~np.isnan(seconds)
            clock = _on_the_clock(np, seconds[known], changes, offsets[i])
            weight = None if context.weight is None else context.weight[known]
            for period in () if j in context.constrained else _cycles(clock, context.more_to_come):
                if period == 7 * DAY:
                    weekdays.append(i)
                    continue
                waves.append((i, float(period)))
                for wave in _waves(np, clock, period):
                    knots.append(stats.quantiles(without_rounding(wave), weight, SHARES))
        return cls(
            **vars(replace(line, takes_dates=True)),
            zones=tuple(None if zone is None else str(zone) for zone in zones),
            changes=changes,
            offsets=offsets,
            wave_columns=tuple(i for i, _ in waves),
            wave_periods=tuple(period for _, period in waves),
            wave_knots=without_narrow_ramps(np.reshape(knots, (-1, N_RAMPS + 1))),
            weekday_columns=tuple(weekdays),
        )

    def read(self, table: Table, rows: Index) -> np.ndarray:
        seconds = table.block(rows, self.positions)
        for i, j in enumerate(self.positions.tolist()):
            if self.zones[i] and table.zones[j] is None:  # Take the clock to be that of training.
                guess = _on_the_clock(np, seconds[:, i], self.changes, -self.offsets[i])
                seconds[:, i] -= self.offsets[i][np.searchsorted(self.changes, guess, "right")]
        return seconds

    def apply(self, xp: Any, raw: Any) -> Any:
        missing = xp.isnan(raw)
        seconds, waves, codes = xp.where(missing, 0.0, raw), [], []
        clocks = {
            i: _on_the_clock(xp, seconds[:, [i]], self.changes, self.offsets[i])
            for i in sorted({*self.wave_columns, *self.weekday_columns})
        }
        for i, period in zip(self.wave_columns, self.wave_periods, strict=True):
            waves += [xp.where(missing[:, [i]], 0.0, w) for w in _waves(xp, clocks[i], period)]
        for i in self.weekday_columns:
            since_monday = (clocks[i] + 3 * DAY) % (7 * DAY)  # 1970 began on a Thursday.
            day = ((since_monday - since_monday % DAY) / DAY).clip(0, 6)
            codes.append(xp.where(missing[:, [i]], 0.0, day + 1))
        return xp.concatenate([*waves, super().apply(xp, raw), *codes], 1)

    def review(self, table: Table, rows: Index) -> None:
        super().review(table, rows)
        for i, j in enumerate(self.positions.tolist()):
            zone, given, label = self.zones[i], table.zones[j], table.label(j)
            if not self.multiplier[i] or np.isnan(table.numbers(j)).all():
                continue
            if zone and not given:
                warn(
                    f"{label} had times in the zone {zone} in training, but now they have none. "
                    "They are taken to be in that zone. Give them theirs with tz_localize."
                )
            elif given and not zone:
                warn(
                    f"{label} had times without a zone in training, but now they are in {given}. "
                    "They are read in UTC. To keep their clock, use tz_localize(None)."
                )
            elif zone == "UTC" and str(given) == "UTC+01:00":
                warn(
                    f"{label} had the offset +00:00 in training, and now has +01:00. These times "
                    "are converted to UTC, which is wrong for summer time in London or Lisbon. "
                    "Give both tables their zone, or UTC, with tz_convert."
                )
            elif zone and zone[:4] in ("UTC+", "UTC-") and str(given) != zone:  # In format 2.
                warn(
                    f"{label} had the one offset {zone} in training, and now has another. Its "
                    "cycles keep to the first, as in sknest 0.2. To have them follow each cell's "
                    "own clock, fit the model again."
                )

    def describe(self, index: int) -> tuple[str, str]:
        kind, detail = super().describe(index)
        waves = zip(self.wave_columns, self.wave_periods, strict=True)
        periods = {p for i, p in waves if i == index} | {7 * DAY * (index in self.weekday_columns)}
        notes = [name for name, period in PERIODS.items() if period in periods]
        notes += [f"in {self.zones[index]}"] * bool(self.zones[index]) + [detail] * bool(detail)
        return ("date", ", ".join(notes)) if kind == "number" else (kind, detail)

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
    def n_levels(self) -> tuple[int, ...]:
        return (7,) * len(self.weekday_columns)

    @property
    def constant_so_far(self) -> np.ndarray:
        return self.unvaried + len(self.wave_knots)

    def check(self) -> None:
        super().check()
        n, n_waves = len(self.positions), len(self.wave_columns)
        shapes = len(self.zones), self.offsets.shape, len(self.wave_periods), len(self.wave_knots)
        require(shapes == (n, (n, len(self.changes) + 1), n_waves, 2 * n_waves), "a cycle is lost")
        require(max([-1, *self.wave_columns, *self.weekday_columns]) < n, "a cycle has no column")
        require((np.diff(self.changes) > 0).all(), "the changes of the clock are out of order")


def _on_the_clock(xp: Any, seconds: Any, changes: Any, offsets: Any) -> Any:
    return seconds + xp.take(offsets, xp.searchsorted(changes, seconds, side="right"))


def _waves(xp: Any, clock: Any, period: float) -> list[Any]:
    angle = clock % period * (2 * math.pi / period)
    return [xp.sin(angle), xp.sin(angle + math.pi / 2)]  # onnxruntime has no cosine in float64.


def _cycles(clock: np.ndarray, more_to_come: bool) -> list[float]:
    """Return the periods that the times cover once, or yet may, at more than two points in each."""
    if len(times := np.unique(clock)) < 3:
        return []
    step, span = np.diff(times).min(), np.inf if more_to_come else np.ptp(times)
    return [period for period in PERIODS.values() if 2 * step < period <= (span + step) / 0.99]


def _offset(zone: datetime.tzinfo | None, seconds: float) -> float:
    moment = (EPOCH + datetime.timedelta(seconds=seconds)).astimezone(zone or datetime.UTC)
    return (moment.utcoffset() or datetime.timedelta()).total_seconds()


def _changes(zone: datetime.tzinfo | None) -> list[int]:
    """Find when a zone's clock is moved. Stored, they need no database of zones to predict."""
    if zone is None or zone.utcoffset(None) is not None:
        return []
    weekly = ((time, _offset(zone, time)) for time in _ZONE_RULES)
    return [
        start + bisect_left(range(start, end), True, key=lambda t: _offset(zone, t) != before)
        for (start, before), (end, after) in pairwise(weekly)
        if before != after
    ]
