"""Which clock the times of a column are read on.

A named zone has rules, which `Dates` stores, so its times are kept in UTC. Text has only offsets,
which change with the season and the place, so each cell is read on the clock that it shows.
"""

import datetime
from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np

from sknest._data.cells import in_seconds, second
from sknest._data.table import Index, Table
from sknest._utils.warn import warn

_SUMMER_TIME = 3600


class Times(NamedTuple):
    """The rows of a column of dates."""

    seconds: np.ndarray  # Since 1970 in UTC, as which a time without a zone is taken. NaN in a gap.
    offsets: np.ndarray  # Its clock less UTC. NaN without a zone.
    zones: list[datetime.tzinfo | None]  # Each once. None stands for times without one.

    @classmethod
    def of_column(cls, table: Table, j: int) -> Self:
        """Read a column of a datetime dtype."""
        seconds, zone = in_seconds(table.column(j)), table.zone(j)
        if zone is None:
            return cls(seconds, np.full(len(seconds), np.nan), [None])
        return cls(seconds, np.round(table.clock(j) - seconds), [zone])

    @classmethod
    def of_dates(cls, dates: list[Any], index: np.ndarray) -> Self:
        """``index`` gives each row's place among the dates, in which None is a gap."""
        seconds, offsets = np.full((2, len(dates)), np.nan)
        zones = {}  # By name, as not every zone has a hash.
        for place, date in enumerate(dates):
            if date is not None:
                zone = getattr(date, "tzinfo", None)
                seconds[place], zones[str(zone)] = second(date), zone
                offsets[place] = date.utcoffset().total_seconds() if zone else np.nan
        return cls(seconds[index], offsets[index], list(zones.values()))


def written_offsets(times: Times, rows: Index) -> tuple[int, ...]:
    """Return the offsets of training, the commonest first, if cells are to keep their own clock.

    There are none if all times are in one named zone, in UTC, or without a zone.
    """
    offsets = times.offsets[rows]
    offsets = offsets[~np.isnan(offsets)].astype(int)
    if len(times.zones) == 1:
        (zone,) = times.zones
        if zone is None or zone.utcoffset(None) is None or not offsets.any():
            return ()
    return tuple(offset for offset, _ in Counter(offsets.tolist()).most_common())


def set_seconds(table: Table, j: int, times: Times, offsets: tuple[int, ...]) -> None:
    """Give the table a column's seconds and its zone. ``offsets`` are those of training."""
    if not offsets:
        table.parsed[j], table.zones[j] = times.seconds, _common_zone(table, j, times)
        return
    clock = times.seconds + _local_offsets(table, j, times, offsets)
    if len(offsets) == 1:  # It serves as the column's zone, so that the seconds are in UTC.
        table.parsed[j], table.zones[j] = clock - offsets[0], _zone(offsets[0])
    else:
        table.parsed[j], table.zones[j] = clock, None


def _common_zone(table: Table, j: int, times: Times) -> datetime.tzinfo | None:
    if len(times.zones) <= 1:
        return next(iter(times.zones), None)
    if None in times.zones:
        warn(
            f"{table.label(j)} has times with a zone and times without one, which are taken as "
            "UTC. Give them all a zone, or none."
        )
    return datetime.UTC


def _local_offsets(table: Table, j: int, times: Times, trained: tuple[int, ...]) -> np.ndarray:
    """Return each row's offset. Times that were converted to UTC get the commonest of training."""
    has_utc_dtype = str(table.zone(j)) == "UTC"
    is_converted = (times.offsets == 0) & (has_utc_dtype or 0 not in trained)
    # After training at +01:00 alone, +00:00 may also be London in winter.
    is_unclear = len(trained) > 1 or (trained == (_SUMMER_TIME,) and not has_utc_dtype)
    if is_converted.any() and is_unclear:
        warn(
            f"{table.label(j)} had local times in training, but now has times in UTC, whose local "
            f"clock is not known. They are converted to {_zone(trained[0])}. Give them with their "
            "own offsets, or in their zone with tz_convert."
        )
    return np.where(is_converted, trained[0], np.nan_to_num(times.offsets))


def _zone(offset: int) -> datetime.tzinfo:
    return datetime.timezone(datetime.timedelta(seconds=offset))
