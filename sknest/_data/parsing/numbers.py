"""Numbers as text, with either decimal mark, and with one unit or currency."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from babel import Locale
from babel.numbers import NumberFormatError, list_currencies, parse_decimal

from sknest._data.cells import NUMBERS, short_repr
from sknest._data.columns.base import FEW_VALUES
from sknest._data.parsing.cell_counts import MAX_STRAYS, CellCounts, UnreadableError
from sknest._data.parsing.codes import are_codes, check_targets
from sknest._data.parsing.notation import Notation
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
    (?P<closing_sign> (?<=\d) (?: \) | -(?![^\W\d]) ) )? \s*  # "12-month" has a hyphen, not a sign.
    (?P<unit> [^-+()\d\s.,:;|] [^()\d\t,:;|]{0,15} (?:(?<=[a-z])[23])? | \+ )?
    (?P<last_sign> \)? )
    """,
    re.VERBOSE,
)
_PLAIN_CHARACTERS = str.maketrans("\u2212\u2013\u2019", "--'")  # Minus, en dash and apostrophe.
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_BOUNDS = set("<>\u2264\u2265~\u2248")  # As in "<5" and "~20".
# The units in which letter case tells milli from mega, or bits from bytes.
_CASE_MATTERS = re.compile(r"m\w?|m(wh|hz|pa)|[kmgt]?b(ps|/s)?", re.IGNORECASE)
# The currencies whose amounts are taken to have a decimal point, without a warning.
_WITH_A_DECIMAL_POINT = {"$", "£", "¥", "₹", "us$", "usd", "gbp"}


class _Amount(NamedTuple):
    sign: int
    digits: str
    unit: str  # In the singular, and in lower case unless that matters. Empty if there is none.


@dataclass(frozen=True)
class NumberNotation(Notation):
    """Numbers in one locale and one unit. ``15%`` is 15, and ``(15)`` is -15, as in accounts."""

    locale: str  # A key of `LOCALES`.
    unit: str  # Empty if there is none.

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


def infer(column: CellCounts) -> NumberNotation | None:
    """Return the notation that reads most rows, unless the column is one of categories."""
    unit_counts = _count_units(column)
    unit = _choose_unit(column)
    values_by_locale = {
        locale: _read_values(column, NumberNotation(column.position, locale, unit))
        for locale in LOCALES
    }
    # In a tie, the first locale is taken.
    locale = max(LOCALES, key=lambda locale: column.share(values_by_locale[locale]))
    values = values_by_locale[locale]
    strays = column.other_than(values)

    if not values:
        return None
    if column.suits_levels:
        is_written_alike = not strays and len(unit_counts) <= 1 and len(values) > 1
        if not is_written_alike or any(isinstance(cell, bool) for cell in values):
            return None
    if column.may_be_levels and are_codes(column, strays):
        return None
    if not (column.are_few(strays) or _would_be_lost_as_levels(column, values)):
        _check_strays(column, next(iter(values)), strays, unit_counts)
        return None

    notation = NumberNotation(column.position, locale, unit)
    if column.may_be_levels and re.fullmatch(r"[A-Za-z ]*", unit):  # No code has "$" or "%".
        check_targets(column, notation)
    _warn_of_numbers_without_the_unit(column, values, unit)
    if unit not in _WITH_A_DECIMAL_POINT:
        _warn_of_unclear_decimal_mark(column, values, values_by_locale["de"])
    return notation


def _would_be_lost_as_levels(column: CellCounts, values: dict[Any, float]) -> bool:
    """Tell whether most cells are numbers that do not repeat. Losing those is worse than gaps."""
    are_most = column.share(values) > 0.5 and len(values) > FEW_VALUES
    return column.may_be_levels and are_most and column.are_mostly_single(values)


def _warn_of_numbers_without_the_unit(
    column: CellCounts, values: dict[Any, float], unit: str
) -> None:
    if not unit or _is_currency_symbol(unit):
        return
    plain = [cell for cell, value in values.items() if value and not isinstance(cell, str)]
    if plain:
        warn(
            f"{column.label} holds text in {unit!r} beside plain numbers such as "
            f"{short_repr(plain[0])}, which are taken to be in that unit too. If they are not, "
            "write them all in one unit."
        )


def _warn_of_unclear_decimal_mark(
    column: CellCounts, values: dict[Any, float], with_decimal_comma: dict[Any, float]
) -> None:
    """Warn if a decimal comma reads the same cells, but gives some of them another value."""
    if values.keys() != with_decimal_comma.keys():
        return
    unclear = [cell for cell, value in values.items() if value != with_decimal_comma[cell]]
    if unclear:
        warn(
            f"{column.label} holds numbers such as {unclear[0]!r}, and no cell tells a decimal "
            f"mark from a separator of thousands. That one is read as {values[unclear[0]]:g}. "
            "Convert them, as read_csv does with thousands and decimal."
        )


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
    if signs not in _SIGNS:
        return None
    if currency and currency not in _BOUNDS and not _is_currency(currency):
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


def _read_values(column: CellCounts, notation: NumberNotation) -> dict[Any, float]:
    """Return the value of each distinct cell that the notation can read."""
    return {cell: value for cell in column.counts if (value := notation.read(cell)) is not None}


def _count_units(column: CellCounts) -> Counter[str]:
    """Count the rows of text in each unit."""
    unit_counts: Counter[str] = Counter()
    for text in column.texts:
        if amount := _split(text):
            unit_counts[amount.unit] += column.counts[text]
    return unit_counts


def _choose_unit(column: CellCounts) -> str:
    """Return the unit that reads most values. They count once each, as "3000+" may be common."""
    n_values = Counter(amount.unit for text in column.texts if (amount := _split(text)))
    n_values[""] += len(column.counts) - len(column.texts)
    for unit in list(n_values):
        if _is_currency_symbol(unit):  # It also reads the numbers that have no unit.
            n_values[unit] += n_values[""]
    return n_values.most_common(1)[0][0]


def _check_strays(
    column: CellCounts, number: Any, strays: list[Any], unit_counts: Counter[str]
) -> None:
    """Raise if the column is largely one of numbers, although too many cells cannot be read.

    ``number`` is one of the cells that can.
    """
    if column.suits_levels:
        return
    examples = f"such as {short_repr(number)} and {short_repr(strays[0])}"
    n_in_few_units = sum(count for _, count in unit_counts.most_common(4))
    if n_in_few_units / column.counts.total() >= 1 - MAX_STRAYS:
        cause = "in several units" if len(unit_counts) > 1 else "whose points and commas disagree"
        raise UnreadableError(f"holds numbers {cause}, {examples}. Write them all in one way")
    n_numbers = len(column.counts) - len(strays)
    has_many_numbers_and_few_words = n_numbers > FEW_VALUES and len(strays) <= FEW_VALUES
    if column.share(strays) <= 0.5 or has_many_numbers_and_few_words:
        raise UnreadableError(
            f"holds numbers, but other text in {column.share(strays):.0%} of its cells, "
            f"{examples}. If that marks a gap, give it to read_csv as na_values; if not, correct it"
        )
