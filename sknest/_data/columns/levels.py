"""The levels of one categorical column, and how a cell is matched to one of them."""

import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np

from sknest._data.cells import TIMES, cell_in_seconds, is_missing, parse_date

Level = str | int | float | bool | None

_NUMBER = re.compile(r"[-+]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[-+]?\d{1,2})?", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,39})(\.0*)?")
_WORDS: dict[str, Level] = {"": None, "true": True, "false": False}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))  # Spaces of no width.


def as_level(cell: Any) -> Level:
    """Reduce a cell to a built-in value. Missing is the level None."""
    if isinstance(cell, str):
        return str(cell)
    if type(cell) is int:  # Codes are often integers, and the tests for numbers are slow.
        return cell
    if is_missing(cell):
        return None
    if isinstance(cell, TIMES):
        return cell_in_seconds(cell)
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, numbers.Integral):
        return int(cell)
    return float(cell) if isinstance(cell, numbers.Real) else str(cell)


def tidied(level: Level) -> Level:
    """Remove what no reader sees: stray spaces, the encoding of accents, and rounding errors."""
    if isinstance(level, str):
        if not level.isascii():
            level = unicodedata.normalize("NFC", level).translate(_INVISIBLE)
        return " ".join(level.split())
    if isinstance(level, float) and _has_fraction(level):
        as_float32 = np.float32(level)
        if float(as_float32) == level:
            return float(str(as_float32))  # The shortest decimal that gives this float32.
        return float(f"{level:.14g}")
    return level


def meaning(level: Level, whole_numbers: bool) -> Hashable:
    """Return what is left of a level without its letter case and its type.

    Text stands for a number only if it is that number's plain spelling: "3.10" is not "3.1", nor
    "007" "7". In a column of ``whole_numbers``, "2.0" is also 2.
    """
    level = tidied(level)
    if not isinstance(level, str):
        return level
    text = " ".join(unicodedata.normalize("NFKC", level).casefold().split())
    if text in _WORDS:
        return _WORDS[text]
    if match := _WHOLE_NUMBER.fullmatch(text):
        digits, zero_fraction = match.groups()
        return int(digits) if whole_numbers or zero_fraction is None else text
    if _NUMBER.fullmatch(text):
        return tidied(float(text)) if repr(float(text)) == text else text
    date = parse_date(level)
    return text if date is None else cell_in_seconds(date)


def has_whole_numbers_only(levels: Iterable[Level]) -> bool:
    """Tell whether none of the levels is a number with a fraction."""
    return not any(isinstance(_numeric_value(level), float) for level in levels)


def _has_fraction(number: float) -> bool:
    return abs(number) < 2**23 and not number.is_integer()  # A larger float32 never has one.


def _numeric_value(level: Level) -> int | float | None:
    """Return the number that a level is or spells, as an int if it is whole. Otherwise None."""
    if isinstance(level, str):
        if not _NUMBER.fullmatch(level.strip()):
            return None
        exact = Decimal(level)
        level = int(exact) if exact == int(exact) else float(exact)
    if not isinstance(level, float):
        return level
    if level.is_integer():
        return int(level)
    return float(np.float32(level)) if _has_fraction(level) else level


class Codebook:
    """Numbers the levels from 1, the commonest first. A cell that matches none gets 0."""

    def __init__(self, levels: list[Level], first_code: int = 1) -> None:
        self.codes = {level: code for code, level in enumerate(levels, start=first_code)}

    def __getitem__(self, cell: Any) -> int:
        """Return the code of a cell."""
        level = as_level(cell)
        return self.codes.get(level) or self.match_spelling(level)

    def extended(self, levels: list[Level]) -> Self:
        """Add levels at the end, without working through the others again."""
        if not levels:
            return self
        extended = type(self)([*self.codes, *levels])
        if type(self) is not Codebook:  # Those of old formats have other lookups.
            return extended
        added = Codebook(levels, first_code=len(self.codes) + 1)
        if self._whole_numbers and not added._whole_numbers:
            return extended  # The first fraction changes what the earlier levels mean.
        # The cached lookups of the earlier levels still hold.
        added._whole_numbers = self._whole_numbers
        extended._whole_numbers = self._whole_numbers
        extended._by_tidied = added._by_tidied | self._by_tidied
        extended._by_meaning = added._by_meaning | self._by_meaning
        return extended

    def has_lookalike(self, level: Level) -> bool:
        """Tell whether some level differs from this one in nothing that a reader would see."""
        return tidied(level) in self._by_tidied

    def match_spelling(self, level: Level) -> int:
        """Return the code of a value that is not itself one of the levels."""
        if code := self._by_tidied.get(tidied(level)):
            return code
        if code := self._by_meaning.get(meaning(level, self._whole_numbers)):
            return code
        # A CSV reader that parses "007" or "3.10" drops the spelling, and leaves only the value.
        by_value = self._numbers_by_value if isinstance(level, str) else self._all_by_value
        return by_value.get(_numeric_value(level), 0)

    @cached_property
    def _whole_numbers(self) -> bool:
        return has_whole_numbers_only(self.codes)

    @cached_property
    def _by_tidied(self) -> dict[Level, int]:
        rarest_first = reversed(self.codes.items())
        return {tidied(level): code for level, code in rarest_first}

    @cached_property
    def _by_meaning(self) -> dict[Hashable, int]:
        # Where training told two spellings apart, a third takes the code of the commonest.
        rarest_first = reversed(self.codes.items())
        return {meaning(level, self._whole_numbers): code for level, code in rarest_first}

    @cached_property
    def _all_by_value(self) -> dict[Any, int]:
        return self._by_unique_value(self.codes)

    @cached_property
    def _numbers_by_value(self) -> dict[Any, int]:
        return self._by_unique_value(level for level in self.codes if not isinstance(level, str))

    def _by_unique_value(self, levels: Iterable[Level]) -> dict[Any, int]:
        """Return the codes of these levels by numeric value, unless two of them share it."""
        value_by_code = {self.codes[level]: _numeric_value(level) for level in levels}
        counts = Counter(value_by_code.values())
        return {
            value: code
            for code, value in value_by_code.items()
            if value is not None and counts[value] == 1
        }
