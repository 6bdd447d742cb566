"""Times of day and durations as text, in seconds."""

import datetime
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from dateutil import parser

from sknest._data.cells import DATES, NUMBERS, TIMES, cell_in_seconds
from sknest._data.parsing.cell_counts import CellCounts, UnreadableError
from sknest._data.parsing.notation import Notation

_CLOCK = re.compile(r"\d{1,4}:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]\.?m\.?)?", re.IGNORECASE)
_DURATION = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d+)?)")


@dataclass(frozen=True)
class TimeNotation(Notation):
    """Times of day and durations.

    "12:30" is read as hours and minutes. If it meant minutes and seconds, only the scale is wrong.
    """

    noun: ClassVar[str] = "times"

    def read(self, cell: Any) -> float | None:
        if isinstance(cell, TIMES):
            return None if isinstance(cell, DATES) else cell_in_seconds(cell)
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, NUMBERS) else None
        if duration := _DURATION.fullmatch(cell.strip()):  # dateutil reads none beyond a day.
            days, hours, minutes, seconds = map(float, duration.groups("0"))
            return 86_400 * days + 3600 * hours + 60 * minutes + seconds
        if not _CLOCK.fullmatch(cell.strip()):
            return None
        try:
            return cell_in_seconds(parser.parse(cell, default=datetime.datetime.min).time())
        except ValueError:
            return None

    @property
    def notes(self) -> list[str]:
        return [*super().notes, "in seconds"]


def infer(column: CellCounts) -> TimeNotation | None:
    """Return the notation, if the column is one of times."""
    time_texts = [text for text in column.texts if _is_a_time(text.strip())]
    time_objects = [cell for cell in column.counts if isinstance(cell, TIMES)]
    strays = column.other_than({*time_texts, *time_objects})
    if not column.are_few(strays) or (strays and column.suits_levels):
        return None
    notation = TimeNotation(column.position)
    too_long = [text for text in time_texts if notation.read(text) is None]  # Such as "75:30".
    if not too_long:
        return notation
    if column.suits_levels:
        return None
    raise UnreadableError(
        f"holds durations such as {too_long[0]!r}, which may be in hours or in minutes. Write "
        "them with hours, minutes and seconds"
    )


def _is_a_time(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text) or _DURATION.fullmatch(text))
