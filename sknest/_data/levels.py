"""The levels of one categorical column, and how a cell finds its own."""

import numbers
import unicodedata
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np

from sknest._data.cells import TIMES, is_missing, parse_date, second

Level = str | int | float | bool | None


def as_level(cell: Any) -> Level:
    """Reduce a cell to a built-in value. Missing is the level None."""
    if isinstance(cell, str):
        return str(cell)
    if is_missing(cell):
        return None
    if isinstance(cell, TIMES):
        return second(cell)
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, numbers.Integral):
        return int(cell)
    return float(cell) if isinstance(cell, numbers.Real) else str(cell)


class Codebook:
    """Numbers the levels from 1. Any other value gets 0."""

    def __init__(self, levels: list[Level], any_spelling: bool) -> None:
        self.codes = {level: code for code, level in enumerate(levels, start=1)}
        self.any_spelling = any_spelling

    def __getitem__(self, cell: Any) -> int:
        if (level := as_level(cell)) in self.codes:
            return self.codes[level]
        if self.any_spelling:
            return self._by_meaning.get(_meaning(level), 0)
        return self._as_in_format_1.get(level) or self._as_in_format_1.get(_rounded(level), 0)

    @cached_property
    def _by_meaning(self) -> dict[Hashable, int]:
        """Where training told two spellings apart, a third could be either, and is neither."""
        meanings = list(map(_meaning, self.codes))
        counts = Counter(meanings)
        return {each: code for code, each in enumerate(meanings, start=1) if counts[each] == 1}

    @cached_property
    def _as_in_format_1(self) -> dict[Level, int]:
        """Those models matched only a number with its text, and kept long integers as floats."""
        rounded = {level: code for level, code in self.codes.items() if isinstance(level, float)}
        return {_retyped(level): code for level, code in self.codes.items()} | rounded


def _meaning(level: Level) -> Hashable:
    """Return what is left of a level without its letter case, spacing, encoding and type."""
    if isinstance(level, str):
        text = " ".join(unicodedata.normalize("NFKC", level).split())
        if (date := parse_date(text)) is not None:
            return second(date)
        level = {"": None, "true": True, "false": False}.get(text.casefold(), text.casefold())
        with suppress(InvalidOperation):
            if (number := Decimal(text)).is_finite() and abs(number.adjusted()) < 40:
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
