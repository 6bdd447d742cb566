"""Text that a CSV reader has left unparsed, and that a user hardly means as categories.

Nothing is converted here: ``03/01/2024`` and ``1,234`` each have two readings.
"""

import re
from collections import Counter
from typing import NamedTuple

_LOOKED_AT = 1000  # Distinct strings.
_MOST = 0.8


class _Spelling(NamedTuple):
    pattern: str
    what: str
    remedy: str
    least: int = 3  # Fewer distinct values serve well enough as categories.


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
    _Spelling(_CLOCK, "times of day or durations", "Convert them, as pandas.to_timedelta does"),
    _Spelling(
        r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?",
        "numbers with commas",
        'Give read_csv thousands=",", or decimal="," if a comma is the decimal mark',
    ),
    _Spelling(
        r"[-+]?(\d+|\d{1,3}([.\s]\d{3})+),\d+",
        "numbers with a decimal comma",
        'Give read_csv decimal=",", and any separator of thousands as thousands',
    ),
    _Spelling(
        r"[-+]?[1-9]\d{0,2}(['\u2019\s]\d{3}|(\.\d{3}){2})+(\.\d+)?",
        "numbers in groups of digits",
        "Give read_csv their separator as thousands",
    ),
    _Spelling(
        rf"[-(]?({_CURRENCY}\s?{_GROUPED}|{_GROUPED}({_CURRENCY}|%))\)?|\({_GROUPED}\)",
        "amounts with a symbol",
        "Strip it with str.replace, and convert them with pandas.to_numeric",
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
    texts = list(dict.fromkeys(text.strip() for text in list(strings)[:_LOOKED_AT]))
    gaps = [text for text in texts if _GAP.fullmatch(text)]
    texts = [text for text in texts if text not in gaps]
    numbers = _matching(_NUMBER, texts)
    for pattern, what, remedy, least in _SPELLINGS:
        found = _matching(pattern, texts)
        # Beside "1,234.50", a smaller number is spelt as usual.
        alike = {*found, *numbers} if what.startswith(("numbers", "amounts")) else found
        if found and len(alike) >= max(least, _MOST * len(texts)):
            also = f", with na_values={gaps[:3]}" if gaps else ""
            return f"holds {what} as text, such as {found[0]!r}. {remedy}{also}"
    strays = gaps + [text for text in texts if text not in numbers]
    few = len(numbers) >= 8 and len(numbers) >= _MOST * len(texts)
    if strays and (few or (len(numbers) == len(texts) > 2)):
        return (
            f"holds numbers, but also text such as {strays[0]!r}. If that marks a gap, give "
            f"read_csv na_values={strays[:3]}; if not, correct it"
        )
    if few and not all(text.isdigit() for text in strings):  # Digits alone may well be codes.
        return f"holds numbers as text, such as {numbers[0]!r}. Convert them with to_numeric"
    words = sum(len(text.split()) for text in texts) / max(len(texts), 1)
    if len(texts) > 20 and words >= (3 if len(strings) > strings.total() / 2 else 6):
        return (
            f"holds free text, such as {texts[0][:60]!r}, whose words this model does not read. "
            "Encode it first, as skrub's StringEncoder does, or drop it"
        )
    return None


def _matching(pattern: str, texts: list[str]) -> list[str]:
    return [text for text in texts if len(text) < 200 and re.fullmatch(pattern, text, re.I)]
