"""Read one date from text, whatever the machine's locale, its zone and today's date are."""

import datetime
import re

from dateutil import parser

from sknest._data.cells import parse_date

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_MONTH = r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DAY_ENDS = r"(?=$|[T, ]+\d\d?:\d\d)"
# dateutil would also make a date of "18-24", "1.2.3" and "May", so it sees only these two kinds.
_WITH_ONE_READING = re.compile(
    rf"((1[6-9]|2[01])\d\d([-/.]\d\d?[-/.]\d\d?|[-/](0[1-9]|1[012]))|\d\d?/(19|20)\d\d){_DAY_ENDS}"
    rf"|(?=.*\d).*{_MONTH}",
    re.IGNORECASE,
)
_IN_SOME_ORDER = re.compile(
    rf"(\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d){_DAY_ENDS}"
)
_AROUND_A_MONTH = re.compile(  # Such as "23-Jan-09".
    rf"(?P<first>\d\d?)[-/. ]*(?P<month>{_MONTH}[a-z]*)[-/., ]*(?P<last>\d\d){_DAY_ENDS}",
    re.IGNORECASE,
)
# Web servers and SAS put a colon between the date and the time.
_COLON_BEFORE_TIME = re.compile(r"^\[?(\d\d?[-/]?[A-Za-z]{3}[-/]?\d{2,4}):(\d\d:[^]]*)]?$")
_LONGEST_TEXT = 80
# What dateutil fills missing fields from. It is in a leap year that no table holds.
_NO_YEAR = datetime.datetime(4, 1, 1)


def needs_order(text: str) -> bool:
    """Recognise the like of "03/01/2024"."""
    return bool(_IN_SOME_ORDER.match(text.strip()))


def may_start_with_year(text: str) -> bool:
    """Recognise the like of "23-Jan-09"."""
    return bool(_AROUND_A_MONTH.match(_tidied(text)))


def lacks_year(text: str) -> bool:
    """Recognise the like of "3 Jan", and of "Jan-24", where 24 may be the day."""
    date = _parse(text.strip())
    return date is not None and date.year == _NO_YEAR.year


def read_date(text: str, order: str, first_year: int) -> datetime.datetime | None:
    """Return the date that a text spells, or None.

    ``order`` is a key of `ORDERS`, or empty if it is not known. A year of two digits is taken to
    lie in the century that begins with ``first_year``.
    """
    text = _tidied(text)
    if date := parse_date(text):
        return date
    unambiguous = _with_fields_in_order(text, order, first_year)
    if unambiguous is None:
        return None
    date = _parse(unambiguous)
    if date is None or date.year == _NO_YEAR.year:
        return None
    if str(date.year) in unambiguous:
        return date
    try:  # dateutil has chosen the century, by today's date.
        return date.replace(year=_with_century(date.year, first_year))
    except ValueError:  # 29 February 1900.
        return None


def _with_fields_in_order(text: str, order: str, first_year: int) -> str | None:
    """Rewrite the like of "03/01/24" and "23-Jan-09" so that it has one reading, or return None.

    dateutil cannot be left to do this. Told that the day is first, it would still read
    "01/13/2024", with the month first.
    """
    if match := _IN_SOME_ORDER.match(text):
        if not order:
            return None
        fields = dict(zip(order, re.findall(r"\d+", match[0]), strict=True))
        year = fields["y"]
        if len(year) == 2:
            year = _with_century(int(year), first_year)
        return f"{year}-{fields['m']}-{fields['d']}{text[match.end() :]}"
    if match := _AROUND_A_MONTH.match(text):
        day, year = match["first"], match["last"]
        if order == "ymd":
            day, year = year, day
        if len(year) < 2:
            return None
        return f"{day} {match['month']} {_with_century(int(year), first_year)}{text[match.end() :]}"
    return text


def _tidied(text: str) -> str:
    return _COLON_BEFORE_TIME.sub(r"\1 \2", text.strip())


def _parse(text: str) -> datetime.datetime | None:
    if len(text) > _LONGEST_TEXT or not _WITH_ONE_READING.match(text):
        return None
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # dateutil takes "GMT+1" to be west of Greenwich.
    try:
        return parser.parse(text, default=_NO_YEAR, tzinfos=_written_offset)
    except (ValueError, OverflowError):
        return None


def _written_offset(name: str | None, seconds: int | None) -> datetime.tzinfo | None:
    """Give dateutil the zone of an offset. A name such as "CST" is ambiguous, and is ignored."""
    return None if seconds is None else datetime.timezone(datetime.timedelta(seconds=seconds))


def _with_century(year: int, first_year: int) -> int:
    return first_year + (year - first_year) % 100
