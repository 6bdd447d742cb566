"""Numbers as text, with either decimal mark, and with one unit or currency."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from babel import Locale
from babel.numbers import NumberFormatError, list_currencies, parse_decimal

from sknest._data.cells import NUMBERS, shown
from sknest._data.parsing.codes import are_codes, check_targets
from sknest._data.parsing.notation import Notation
from sknest._data.parsing.tally import FEW_VALUES, MOST_STRAYS, Tally, UnreadableError
from sknest._utils.warn import warn

LOCALES = {name: Locale.parse(name) for name in ("en", "de", "en_IN")}
"""They write 123,456.7 and 123.456,7 and 1,23,456.7."""

# Babel reads the digits. This only takes off what stands around them.
_AMOUNT = re.compile(
    r"""
    (?P<sign> [-+(]? ) \s?
    (?P<currency> [A-Za-z]{2,3}[.\s] | [A-Z]{3} | [A-Z]{0,3}[^-+(\w\s.,] )? \s*
    (?P<inner_sign> [-+(]? )
    (?P<digits> [.,]?\d (?:[\d.,' ]{0,40}\d)? \.? (?:[eE][-+]?\d{1,3})? )
    (?P<closing_sign> (?<=\d)[-)] )? \s*
    (?P<unit> [^-+()\d\s.,:;|] [^()\d\t,:;|]{0,15} (?:(?<=[a-z])[23])? | \+ )?
    (?P<last_sign> \)? )
    """,
    re.VERBOSE,
)
_PLAIN_CHARACTERS = str.maketrans("\u2212\u2013\u2019", "--'")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_BOUNDS = set("<>\u2264\u2265~\u2248")
# Milli and mega, and bits and bytes.
_CASE_MATTERS = re.compile(r"m\w?|m(wh|hz|pa)|[kmgt]?b(ps|/s)?", re.IGNORECASE)
_WITH_A_DECIMAL_POINT = {"$", "£", "¥", "₹", "us$", "usd", "gbp"}


class _Amount(NamedTuple):
    sign: int
    digits: str
    unit: str  # In the singular, and in lower case unless that matters. Empty if there is none.


@dataclass(frozen=True)
class NumberNotation(Notation):
    """``15%`` is 15, and ``(15)`` is -15, as in accounts."""

    locale: str
    unit: str

    def read(self, cell: Any) -> float | None:
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, NUMBERS) else None
        amount = _split(cell)
        if amount is None or amount.unit not in ("", self.unit):
            return None
        separator = "." if self.locale == "de" else ","
        digits = amount.digits.replace(" ", separator).replace("'", separator)
        try:
            value = float(parse_decimal(digits, LOCALES[self.locale], strict=True))
        except (NumberFormatError, ArithmeticError):
            return None
        if value and amount.unit != self.unit and not _is_currency_symbol(self.unit):
            return None  # "856" beside "4.1 GB", or "0.15" beside "15%", may be on another scale.
        return amount.sign * value

    @property
    def notes(self) -> list[str]:
        notes = super().notes
        if self.unit:
            notes.append(f"in {self.unit}")
        if self.locale == "de":
            notes.append("with a decimal comma")
        return notes


def infer(tally: Tally) -> NumberNotation | None:
    """Return the notation that reads most rows, unless the column is one of categories."""
    units = _count_units(tally)
    unit = _choose_unit(tally)
    readings = {
        name: _values(tally, NumberNotation(tally.position, name, unit)) for name in LOCALES
    }
    locale = max(readings, key=lambda name: tally.share(readings[name]))  # The first, in a tie.
    values = readings[locale]
    strays = tally.other_than(values)

    are_alike = not strays and len(units) <= 1 and len(values) > 1
    if tally.suits_levels and (not are_alike or any(isinstance(cell, bool) for cell in values)):
        return None
    if not values or (tally.may_be_levels and are_codes(tally, strays)):
        return None
    # As levels, numbers that do not repeat would all be lost. That is worse than many gaps.
    are_most = tally.may_be_levels and tally.share(values) > 0.5 and len(values) > FEW_VALUES
    if not (tally.are_few(strays) or (are_most and tally.are_mostly_single(values))):
        _explain_strays(tally, next(iter(values)), strays, units)
        return None
    notation = NumberNotation(tally.position, locale, unit)
    label = tally.context.table.label(tally.position)
    if tally.may_be_levels and re.fullmatch(r"[A-Za-z ]*", unit):  # No code has "$" or "%".
        check_targets(tally, notation)
    bare = [cell for cell, value in values.items() if value and not isinstance(cell, str)]
    if bare and unit and not _is_currency_symbol(unit):
        warn(
            f"{label} holds text in {unit!r} beside plain numbers such as {shown(bare[0])}, which "
            "are taken to be in that unit too. If they are not, write them all in one unit."
        )
    if values.keys() == readings["de"].keys() and unit not in _WITH_A_DECIMAL_POINT:
        unclear = [cell for cell, value in values.items() if value != readings["de"][cell]]
        if unclear:
            warn(
                f"{label} holds numbers such as {unclear[0]!r}, and no cell tells a decimal mark "
                f"from a separator of thousands. That one is read as {values[unclear[0]]:g}. "
                "Convert them, as read_csv does with thousands and decimal."
            )
    return notation


def _split(text: str) -> _Amount | None:
    """Take the sign and the unit off a number. Only a currency or a bound may stand before it."""
    if re.search(r"\d[⁰¹²³⁴-⁹¼-¾]", text):  # Normalising would make 102 of "10²".
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_CHARACTERS)
    match = _AMOUNT.fullmatch(text.strip())
    if not match:
        return None
    parts = match.groupdict("")
    signs = parts["sign"] + parts["inner_sign"] + parts["closing_sign"] + parts["last_sign"]
    currency = parts["currency"].rstrip(". ")
    if signs not in _SIGNS or (currency and currency not in _BOUNDS and not _is_currency(currency)):
        return None
    unit = parts["unit"].strip()
    if not _CASE_MATTERS.fullmatch(unit):
        unit = re.sub(r"(?<=[a-z]{2})s$", "", unit.lower())
    return _Amount(_SIGNS[signs], parts["digits"], f"{currency.lower()} {unit}".strip())


def _is_currency(text: str) -> bool:
    return _is_currency_symbol(text) or text.upper() in _currency_codes()


def _is_currency_symbol(text: str) -> bool:
    """Recognise "$" and "R$", which people leave out at will, but neither "$ k" nor cents."""
    match = re.fullmatch(r"[A-Za-z]{0,3}([^¢])", text)
    return match is not None and unicodedata.category(match[1]) == "Sc"


@cache
def _currency_codes() -> set[str]:
    return list_currencies() | {"RS", "KR"}


def _values(tally: Tally, notation: NumberNotation) -> dict[Any, float]:
    return {cell: value for cell in tally.counts if (value := notation.read(cell)) is not None}


def _count_units(tally: Tally) -> Counter[str]:
    units: Counter[str] = Counter()
    for text in tally.texts:
        if amount := _split(text):
            units[amount.unit] += tally.counts[text]
    return units


def _choose_unit(tally: Tally) -> str:
    """Return the unit that reads most values. They count once each, as "3000+" may be common."""
    units = Counter(amount.unit for text in tally.texts if (amount := _split(text)))
    units[""] += len(tally.counts) - len(tally.texts)
    for unit in filter(_is_currency_symbol, list(units)):
        units[unit] += units[""]
    return units.most_common(1)[0][0]


def _explain_strays(tally: Tally, number: Any, strays: list[Any], units: Counter[str]) -> None:
    """Raise if the column is largely one of numbers, although too many cells cannot be read."""
    if tally.suits_levels:
        return
    both = f"such as {shown(number)} and {shown(strays[0])}"
    in_few_units = sum(count for _, count in units.most_common(4)) / tally.counts.total()
    if in_few_units >= 1 - MOST_STRAYS:
        how = "in several units" if len(units) > 1 else "whose points and commas disagree"
        raise UnreadableError(f"holds numbers {how}, {both}. Write them all in one way")
    if tally.share(strays) <= 0.5 or len(tally.counts) - len(strays) > FEW_VALUES >= len(strays):
        raise UnreadableError(
            f"holds numbers, but other text in {tally.share(strays):.0%} of its cells, {both}. If "
            "that marks a gap, give it to read_csv as na_values; if not, correct it"
        )
