"""Text that a CSV reader has left unparsed, and that a user hardly means as categories.

Nothing is converted here: ``03/01/2024`` and ``1,234`` each have two readings.
"""

import re
from collections import Counter
from typing import NamedTuple

from sknest._data.cells import parse_date

_LOOKED_AT = 1000  # Distinct strings.
_MOST = 0.8


class _Spelling(NamedTuple):
    pattern: str
    what: str
    remedy: str
    least: int = 3  # Fewer distinct values serve well enough as categories.
    mixes: bool = False  # Whether smaller numbers, spelt as usual, may stand beside it.


_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_GROUPED = r"[-+\u2212]?\d[\d.,'\u2019\s]*"
_CURRENCY = r"([a-z]{0,3}[$€£¥₹₩₽]|usd|eur|gbp|chf|jpy|cad|aud|inr|cny|kr\.?|zł)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?"
_DAY = (
    r"\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|(19|20)\d\d([-/.]\d\d?[-/.]\d\d?|[-/](0\d|1[012]))"
    rf"|([a-z]+,? )?(\d\d?\.?[- ]?{_MONTH}|{_MONTH}( \d\d?(st|nd|rd|th)?,?)?)[- ]?\d\d(\d\d)?"
)
_SPELLINGS = [
    _Spelling(
        rf"({_DAY})([t ,]+{_CLOCK}.*)?",
        "dates",
        "Parse them, as read_csv does with parse_dates and date_format or dayfirst",
    ),
    _Spelling(
        _CLOCK,
        "times of day or durations",
        "Parse them, as pandas.to_datetime does with a format, or to_timedelta with seconds",
    ),
    _Spelling(
        r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?",
        "numbers with commas",
        'Give read_csv thousands=",", or decimal="," if a comma is the decimal mark',
        mixes=True,
    ),
    _Spelling(
        r"[-+]?(\d+|\d{1,3}([.\s]\d{3})+),\d+",
        "numbers with a decimal comma",
        'Give read_csv decimal=",", and any separator of thousands as thousands',
        mixes=True,
    ),
    _Spelling(
        r"[-+]?[1-9]\d{0,2}(['\u2019\s]\d{3}|(\.\d{3}){2})+(\.\d+)?",
        "numbers in groups of digits",
        "Give read_csv their separator as thousands",
        mixes=True,
    ),
    _Spelling(
        rf"[-(]?({_CURRENCY}\s?{_GROUPED}|{_GROUPED}({_CURRENCY}|%))\)?|\({_GROUPED}\)",
        "amounts with a symbol",
        "Strip it with str.replace, and convert them with pandas.to_numeric",
        mixes=True,
    ),
    _Spelling(
        rf"{_GROUPED}[a-z°²/]{{1,6}}",
        "numbers with a unit",
        "Strip it with str.replace, and convert them with pandas.to_numeric",
        least=33,
    ),
    _Spelling(r".*[;\t|].*[;\t|].*", "whole rows", "Give read_csv their separator as sep", 33),
]
_GAP = re.compile(r"\W*|#.*|n\W?[ad]\W?|nan|none|null|nil|missing|unknown|not available", re.I)


def diagnose(strings: Counter[str]) -> str | None:
    """Say what the strings seem to be, show one, and give the remedy."""
    every = list(dict.fromkeys(text.strip() for text in strings))
    texts = [text for text in every[:: len(every) // _LOOKED_AT + 1] if not _GAP.fullmatch(text)]
    numbers, most = _matching(_NUMBER, texts), _MOST * len(texts)
    if texts and sum(parse_date(text) is not None for text in texts) >= most:
        return _with_strays("dates", [text for text in every if text and parse_date(text) is None])
    for pattern, what, remedy, least, mixes in _SPELLINGS:
        found = _matching(pattern, texts)
        if found and len({*found, *(numbers if mixes else ())}) >= max(least, most):
            gaps = [text for text in every if _GAP.fullmatch(text)]
            also = f", with na_values={gaps[:3]}" if gaps else ""
            return f"holds {what} as text, such as {found[0]!r}. {remedy}{also}"
    many = len(numbers) >= max(8, most)
    if many or len(numbers) == len(texts) > 1:
        strays = sorted(set(every).difference(_matching(_NUMBER, every)))
        # Several strays with digits of their own make the column one of codes, such as "136A".
        if strays and sum(text[:1].isdigit() for text in strays) <= 1 + len(every) // 500:
            return _with_strays("numbers", strays)
        if many and not strays and not all(text.isdigit() for text in strings):
            return f"holds numbers as text, such as {numbers[0]!r}. Convert them with to_numeric"
    words = sum(len(text.split()) for text in texts) / max(len(texts), 1)
    if len(texts) > 20 and words >= (3 if len(strings) > strings.total() / 2 else 6):
        return (
            f"holds free text, such as {texts[0][:60]!r}, whose words this model does not read. "
            "Encode it first, as skrub's StringEncoder does, or drop it"
        )
    return None


def _with_strays(what: str, strays: list[str]) -> str | None:
    if not strays:
        return None
    return (
        f"holds {what}, but also text such as {strays[0]!r}. If that marks a gap, give read_csv "
        f"na_values={strays[:3]}; if not, correct it"
    )


def _matching(pattern: str, texts: list[str]) -> list[str]:
    return [text for text in texts if len(text) < 200 and re.fullmatch(pattern, text, re.I)]
