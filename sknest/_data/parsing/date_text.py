"""Read one date from text. Neither the machine's locale and zone nor today's date has a say."""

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
_LONGEST = 80
_NO_YEAR = datetime.datetime(4, 1, 1)  # A leap year that no table holds.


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
    """A year of two digits is taken to lie in the century from ``first_year``."""
    text = _tidied(text)
    if date := parse_date(text):
        return date
    if match := _IN_SOME_ORDER.match(text):
        if not order:
            return None
        # Told that the day is first, dateutil would still read "01/13/2024", with the month first.
        fields = dict(zip(order, re.findall(r"\d+", match[0]), strict=True))
        year = _with_century(int(fields["y"]), first_year) if len(fields["y"]) == 2 else fields["y"]
        text = f"{year}-{fields['m']}-{fields['d']}{text[match.end() :]}"
    elif match := _AROUND_A_MONTH.match(text):
        day, year = match.group("last", "first") if order == "ymd" else match.group("first", "last")
        if len(year) < 2:
            return None
        text = f"{day} {match['month']} {_with_century(int(year), first_year)}{text[match.end() :]}"
    date = _parse(text)
    if date is None or date.year == _NO_YEAR.year:
        return None
    if str(date.year) in text:
        return date
    try:
        return date.replace(year=_with_century(date.year, first_year))
    except ValueError:  # 29 February 1900.
        return None


def _tidied(text: str) -> str:
    return _COLON_BEFORE_TIME.sub(r"\1 \2", text.strip())


def _parse(text: str) -> datetime.datetime | None:
    if len(text) > _LONGEST or not _WITH_ONE_READING.match(text):
        return None
    text = re.sub(r"(GMT|UTC)(?=[-+])", "", text)  # dateutil takes "GMT+1" to be west of Greenwich.
    try:
        return parser.parse(text, default=_NO_YEAR, tzinfos=_written_offset)
    except (ValueError, OverflowError):
        return None


def _written_offset(name: str | None, seconds: int | None) -> datetime.tzinfo | None:
    """A name such as "CST" stands for several zones, so it is passed over."""
    return None if seconds is None else datetime.timezone(datetime.timedelta(seconds=seconds))


def _with_century(year: int, first_year: int) -> int:
    return first_year + (year - first_year) % 100
