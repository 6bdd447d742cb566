"""Decide in which zone, or with which offsets, the times of a column are read.

A named zone has rules, which `Dates` stores, so its times are kept in UTC. Text has only offsets,
which change with the season and the place, so each cell is read on the clock that it shows.
"""

import datetime
from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np

from sknest._data.cells import array_in_seconds, cell_in_seconds
from sknest._data.table import Index, Table
from sknest._utils.warn import warn

_ONE_HOUR = 3600


class Timestamps(NamedTuple):
    """The rows of a column of dates."""

    seconds: np.ndarray  # Since 1970 in UTC. A time without a zone is taken as UTC. NaN in a gap.
    offsets: np.ndarray  # From UTC, in seconds. NaN without a zone.
    zones: list[datetime.tzinfo | None]  # The distinct ones. None stands for times without one.

    @classmethod
    def of_column(cls, table: Table, j: int) -> Self:
        """Read a column of a datetime dtype."""
        seconds = array_in_seconds(table.column(j))
        zone = table.zone(j)
        if zone is None:
            return cls(seconds, np.full(len(seconds), np.nan), [None])
        return cls(seconds, np.round(table.clock(j) - seconds), [zone])

    @classmethod
    def of_dates(cls, dates: list[Any], row_indices: np.ndarray) -> Self:
        """Read distinct dates, in which None is a gap, and each row's index among them."""
        seconds = np.full(len(dates), np.nan)
        offsets = np.full(len(dates), np.nan)
        zones_by_name = {}  # Not every zone has a hash.
        for index, date in enumerate(dates):
            if date is None:
                continue
            seconds[index] = cell_in_seconds(date)
            zone = getattr(date, "tzinfo", None)
            zones_by_name[str(zone)] = zone
            if zone:
                offsets[index] = date.utcoffset().total_seconds()
        return cls(seconds[row_indices], offsets[row_indices], list(zones_by_name.values()))


def written_offsets(times: Timestamps, rows: Index) -> tuple[int, ...]:
    """Return the offsets of training, the commonest first, if cells are to keep their own clock.

    There are none if all times are in one named zone, in UTC, or without a zone.
    """
    offsets = times.offsets[rows]
    offsets = offsets[~np.isnan(offsets)].astype(int)
    if len(times.zones) == 1:
        (zone,) = times.zones
        is_named = zone is not None and zone.utcoffset(None) is None
        if zone is None or is_named or not offsets.any():
            return ()
    return tuple(offset for offset, _ in Counter(offsets.tolist()).most_common())


def set_seconds(table: Table, j: int, times: Timestamps, offsets: tuple[int, ...]) -> None:
    """Give the table a column's seconds and its zone. ``offsets`` are those of training."""
    if not offsets:
        seconds = times.seconds
        zone = _common_zone(table, j, times)
    elif len(offsets) == 1:  # It serves as the column's zone, so that the seconds are in UTC.
        seconds = times.seconds + _local_offsets(table, j, times, offsets) - offsets[0]
        zone = _fixed_zone(offsets[0])
    else:
        seconds = times.seconds + _local_offsets(table, j, times, offsets)
        zone = None
    table.set_parsed(j, seconds)
    table.zones[j] = zone


def _common_zone(table: Table, j: int, times: Timestamps) -> datetime.tzinfo | None:
    if not times.zones:
        return None
    if len(times.zones) == 1:
        return times.zones[0]
    if None in times.zones:
        warn(
            f"{table.label(j)} has times with a zone and times without one, which are taken as "
            "UTC. Give them all a zone, or none."
        )
    return datetime.UTC


def _local_offsets(table: Table, j: int, times: Timestamps, trained: tuple[int, ...]) -> np.ndarray:
    """Return each row's offset. Times that were converted to UTC get the commonest of training."""
    has_utc_dtype = str(table.zone(j)) == "UTC"
    is_converted = (times.offsets == 0) & (has_utc_dtype or 0 not in trained)
    # After training at +01:00 alone, +00:00 may also be London in winter.
    is_unclear = len(trained) > 1 or (trained == (_ONE_HOUR,) and not has_utc_dtype)
    if is_converted.any() and is_unclear:
        warn(
            f"{table.label(j)} had local times in training, but now has times in UTC, whose local "
            f"clock is not known. They are converted to {_fixed_zone(trained[0])}. Give them with "
            "their own offsets, or in their zone with tz_convert."
        )
    return np.where(is_converted, trained[0], np.nan_to_num(times.offsets))


def _fixed_zone(offset: int) -> datetime.tzinfo:
    return datetime.timezone(datetime.timedelta(seconds=offset))
