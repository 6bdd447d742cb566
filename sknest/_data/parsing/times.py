"""Times of day and durations as text, in seconds."""

import datetime
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from dateutil import parser

from sknest._data.cells import DATES, NUMBERS, TIMES, second
from sknest._data.parsing.notation import Notation
from sknest._data.parsing.tally import Tally, UnreadableError

_CLOCK = re.compile(r"\d{1,4}:[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]\.?m\.?)?", re.IGNORECASE)
_DURATION = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,4}):([0-5]\d):([0-5]\d(?:\.\d+)?)")


@dataclass(frozen=True)
class TimeNotation(Notation):
    """Two fields are hours and minutes. Were they minutes and seconds, only the scale would err."""

    noun: ClassVar[str] = "times"

    def read(self, cell: Any) -> float | None:
        if isinstance(cell, TIMES):
            return None if isinstance(cell, DATES) else second(cell)
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, NUMBERS) else None
        if duration := _DURATION.fullmatch(cell.strip()):  # dateutil reads none beyond a day.
            days, hours, minutes, seconds = map(float, duration.groups("0"))
            return 86_400 * days + 3600 * hours + 60 * minutes + seconds
        if not _CLOCK.fullmatch(cell.strip()):
            return None
        try:
            return second(parser.parse(cell, default=datetime.datetime.min).time())
        except ValueError:
            return None

    @property
    def notes(self) -> list[str]:
        return [*super().notes, "in seconds"]


def infer(tally: Tally) -> TimeNotation | None:
    """Return the notation, if the column is one of times."""
    clocks = [text for text in tally.texts if _is_a_time(text.strip())]
    times = [cell for cell in tally.counts if isinstance(cell, TIMES)]
    strays = tally.other_than({*clocks, *times})
    if not tally.are_few(strays) or (strays and tally.suits_levels):
        return None
    notation = TimeNotation(tally.position)
    too_long = [text for text in clocks if notation.read(text) is None]
    if too_long and tally.suits_levels:
        return None
    if too_long:
        raise UnreadableError(
            f"holds durations such as {too_long[0]!r}, which may be in hours or in minutes. Write "
            "them with hours, minutes and seconds"
        )
    return notation


def _is_a_time(text: str) -> bool:
    return bool(_CLOCK.fullmatch(text) or _DURATION.fullmatch(text))
