"""How the models of formats 1 and 2 match a cell to a level. They go on predicting as they did."""

import unicodedata
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property

import numpy as np

from sknest._data.cells import cell_in_seconds, parse_date
from sknest._data.columns.levels import Codebook, Level


class Format1Codebook(Codebook):
    """Matches only a number with its text. Those models kept long integers as floats."""

    def match_spelling(self, level: Level) -> int:
        return self._by_type.get(level) or self._by_type.get(_rounded(level), 0)

    @cached_property
    def _by_type(self) -> dict[Level, int]:
        floats = {level: code for level, code in self.codes.items() if isinstance(level, float)}
        return {_retyped(level): code for level, code in self.codes.items()} | floats


class Format2Codebook(Codebook):
    """Matches any spelling of a number, and neither of two levels that differ only in spelling."""

    def match_spelling(self, level: Level) -> int:
        return self._by_meaning.get(_meaning(level), 0)

    @cached_property
    def _by_meaning(self) -> dict[Hashable, int]:
        meanings = list(map(_meaning, self.codes))
        counts = Counter(meanings)
        return {
            meaning: code for code, meaning in enumerate(meanings, start=1) if counts[meaning] == 1
        }


def _meaning(level: Level) -> Hashable:
    """Return what is left of a level without its letter case, spacing, encoding and type."""
    if isinstance(level, str):
        text = " ".join(unicodedata.normalize("NFKC", level).split())
        date = parse_date(text)
        if date is not None:
            return cell_in_seconds(date)
        level = {"": None, "true": True, "false": False}.get(text.casefold(), text.casefold())
        with suppress(InvalidOperation):
            number = Decimal(text)
            if number.is_finite() and abs(number.adjusted()) < 40:
                level = int(number) if number == int(number) else float(number)
    if isinstance(level, float) and abs(level) < 2**23 and not level.is_integer():
        return "fraction", float(np.float32(level))
    return level


def _rounded(level: Level) -> Level:
    return float(level) if isinstance(level, int) and abs(level) < 2**128 else level


def _retyped(level: Level) -> Level:
    """Return what a level becomes if a CSV reader guesses the other type for its column."""
    if not isinstance(level, str):
        return None if level is None else str(level).removesuffix(".0")
    if level.lower() in ("true", "false"):
        return level.lower() == "true"
    try:
        return float(level)
    except ValueError:
        return level
