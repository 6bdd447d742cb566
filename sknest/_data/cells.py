"""Single cells: which are missing, and what a time is in seconds."""

import datetime
import decimal
import numbers
import re
from typing import Any

import numpy as np

NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
DATES = (datetime.date, np.datetime64)
TIMES = (*DATES, datetime.time, datetime.timedelta, np.timedelta64)
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d([T ]|$)")  # Without its hyphens, it could be any code.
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
    return isinstance(cell, NUMBERS + TIMES) and bool(cell != cell)


def is_blank(cell: Any) -> bool:
    """Recognise a missing cell, also after it was turned into text."""
    return cell.strip() in _BLANKS if isinstance(cell, str) else is_missing(cell)


def is_gap_mark(cell: Any) -> bool:
    """Recognise what people write where they have no value, such as "n.a.", "-" or "#N/A"."""
    return isinstance(cell, str) and bool(_GAP_MARK.fullmatch(cell.strip()))


def shown(cell: Any) -> str:
    return f"{cell.item() if isinstance(cell, np.generic) else cell!r:.60}"


def parse_date(text: str) -> datetime.datetime | None:
    """Read an ISO 8601 date, with any time and offset. It has only one reading."""
    try:
        return datetime.datetime.fromisoformat(text) if _ISO_DAY.match(text) else None
    except ValueError:
        return None


def in_seconds(times: Any) -> Any:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    return times / np.timedelta64(1, "s")


def second(time: Any) -> float:
    """Count from 1970, or a time of day from midnight. A time without a zone is taken as UTC."""
    if isinstance(time, np.generic):
        return float(in_seconds(time))
    if isinstance(time, datetime.timedelta):
        return time.total_seconds()
    if isinstance(time, datetime.time):
        time = datetime.datetime.combine(EPOCH, time)
    elif not isinstance(time, datetime.datetime):
        time = datetime.datetime.combine(time, datetime.time())
    return (time.replace(tzinfo=time.tzinfo or datetime.UTC) - EPOCH).total_seconds()
