"""Classify single cells as missing or not, and convert times to seconds."""

import datetime
import decimal
import numbers
import re
from typing import Any

import numpy as np

NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
DATES = (datetime.date, np.datetime64)
TIMES = (*DATES, datetime.time, datetime.timedelta, np.timedelta64)
MAX_EXACT_INTEGER = 2**53  # From here on, floats merge whole numbers, and so the codes of levels.
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)")  # Without its hyphens, it could be any code.
_BOOLEANS: dict[Any, Any] = {"true": 1, "false": 0}
_BLANKS = {"", "nan", "NaN", "NaT", "None", "<NA>"}  # What ``astype(str)`` makes of a gap.
_GAP_MARK = re.compile(
    r"\W*|#\D*0?!?|n\W?[ad]\W?|nan|none|null|\\n|nil|missing|unknown|not available|tb[ad]",
    re.IGNORECASE,
)


def is_missing(cell: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA."""
    if isinstance(cell, str):  # The commonest case, and the tests for numbers are slow.
        return False
    if cell is None or type(cell).__name__ == "NAType":
        return True
    return isinstance(cell, NUMBERS + TIMES) and bool(cell != cell)  # True of NaN and NaT alone.


def is_blank(cell: Any) -> bool:
    """Recognise a missing cell, also after it was turned into text."""
    return cell.strip() in _BLANKS if isinstance(cell, str) else is_missing(cell)


def is_gap_mark(cell: Any) -> bool:
    """Recognise what people write where they have no value, such as "n.a.", "-" or "#N/A"."""
    return isinstance(cell, str) and bool(_GAP_MARK.fullmatch(cell.strip()))


def number_in_text(text: str | bytes) -> float | None:
    """Read a number as Python writes it, or a boolean. Return None for any other text."""
    try:
        return float(_BOOLEANS.get(text.strip().lower(), text))
    except ValueError:
        return None


def short_repr(cell: Any) -> str:
    """Write a cell for a message: briefly, and without the name of a NumPy type."""
    if isinstance(cell, np.datetime64 | np.timedelta64) and np.datetime_data(cell.dtype)[0] == "ns":
        cell = cell.astype(f"{cell.dtype.kind}8[us]")  # Its item would be a bare integer.
    if isinstance(cell, np.generic):
        cell = cell.item()
    return f"{cell!r:.60}"


def parse_date(text: str) -> datetime.datetime | None:
    """Read an ISO 8601 date, with any time and offset. Return None for any other text."""
    if not _ISO_DAY.match(text):
        return None
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return None


def array_in_seconds(times: Any) -> Any:
    """Convert NumPy's durations to seconds, and its dates to seconds since 1970."""
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def cell_in_seconds(time: Any) -> float:
    """Convert one duration, date or time of day to seconds.

    A date counts from 1970, and a time of day from midnight. Without a zone, it is taken as UTC.
    """
    if isinstance(time, np.generic):
        return float(array_in_seconds(time))
    if isinstance(time, datetime.timedelta):
        return time.total_seconds()
    if isinstance(time, datetime.time):
        time = datetime.datetime.combine(EPOCH, time)
    elif not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    return (time.replace(tzinfo=time.tzinfo or datetime.UTC) - EPOCH).total_seconds()
