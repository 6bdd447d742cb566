"""Columns of dates, as text or not: the order of their fields, and their century."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sknest._data.cells import DATES, is_blank, shown
from sknest._data.columns.base import ColumnContext
from sknest._data.parsing import clocks
from sknest._data.parsing.date_text import (
    ORDERS,
    lacks_year,
    may_start_with_year,
    needs_order,
    read_date,
)
from sknest._data.parsing.notation import Notation
from sknest._data.parsing.tally import Tally, UnreadableError
from sknest._data.table import Table
from sknest._utils.warn import warn

_SHORTEST_MONTH = 28
_REMEDY = "Parse them, as read_csv does with parse_dates and date_format or dayfirst"


@dataclass(frozen=True)
class DateNotation(Notation):
    """Gives seconds since 1970: in UTC or, with several `offsets`, on each cell's own clock."""

    from_text: bool  # Whether training had any text in it. If not, a stray is an error.
    order: str = ""  # Of the fields of "03/01/2024". Empty if training did not settle it.
    first_year: int = 1969  # Of the century in which years of two digits lie. This is strptime's.
    offsets: tuple[int, ...] = ()  # As `clocks.written_offsets` gives them.

    noun: ClassVar[str] = "dates"

    def read(self, cell: Any) -> Any:
        if isinstance(cell, str):
            return read_date(cell, self.order, self.first_year)
        return cell if isinstance(cell, DATES) and not is_blank(cell) else None

    def learn(self, context: ColumnContext) -> Self:
        times = self._times(context.table)
        notation = replace(self, offsets=clocks.written_offsets(times, context.rows))
        clocks.set_seconds(context.table, self.position, times, notation.offsets)
        return notation

    def parse(self, table: Table) -> None:
        clocks.set_seconds(table, self.position, self._times(table), self.offsets)

    def _times(self, table: Table) -> clocks.Times:
        j = self.position
        if table.column(j).dtype.kind == "M":
            return clocks.Times.of_column(table, j)
        cells, index = table.distinct(j)
        dates = [self.read(cell) for cell in cells]
        pairs = zip(cells, dates, strict=True)
        is_stray = np.array([date is None and not is_blank(cell) for cell, date in pairs])[index]
        if is_stray.any() and not (self.from_text and table.holds_objects(j)):
            row = int(is_stray.argmax())
            raise ValueError(
                f"{table.label(j)} held dates in training, but row {row} (counting from 0) holds "
                f"{shown(table.column(j)[row])}. Give dates, or text such as '2024-12-31'; "
                "pandas.to_datetime converts other spellings, and numbers with their unit."
            )
        self.report_strays(table, is_stray)
        return clocks.Times.of_dates(dates, index)

    @property
    def notes(self) -> list[str]:
        notes = super().notes if self.from_text else []
        if self.order:
            notes.append(ORDERS[self.order])
        if len(self.offsets) > 1:
            notes.append("on each cell's own clock")
        return notes


def infer(tally: Tally) -> DateNotation | None:
    """Return the notation that reads most rows, if the column is one of dates."""
    unordered = [text for text in tally.texts if needs_order(text)]
    orders = _best_orders(tally, unordered, ORDERS)
    if not orders and (named := list(filter(may_start_with_year, tally.texts))):
        orders = [_order_around_month(tally, named)]
    notation = DateNotation(tally.position, True, orders[0] if len(orders) == 1 else "")
    dates = {cell: date for cell in tally.counts if (date := notation.read(cell)) is not None}
    strays = tally.other_than(dates)
    if dates and all(map(_is_season, dates)):
        return None
    if dates and tally.are_few(strays):
        years = {date.year for cell, date in dates.items() if isinstance(cell, str)}
        return replace(notation, first_year=_first_year(years)) if years else notation

    if len(tally.counts) < 3:
        return None
    if len(orders) > 1 and tally.share(unordered) >= 0.5:
        fields = " or the ".join(ORDERS[order].removesuffix(" first") for order in orders)
        raise UnreadableError(
            f"holds dates such as {unordered[0]!r}, and no cell tells whether the {fields} comes "
            f"first. {_REMEDY}"
        )
    unread = [cell for cell in strays if isinstance(cell, str) and _resembles_a_date(cell)]
    if tally.share([*dates, *unread]) >= 0.5 and (unread or not tally.suits_levels):
        raise UnreadableError(
            f"seems to hold dates, but {tally.share(strays):.0%} of its cells, such as "
            f"{shown((unread or strays)[0])}, lack a year, have another order or are no dates. "
            f"{_REMEDY}"
        )
    return None


def _best_orders(tally: Tally, texts: list[str], orders: Collection[str]) -> list[str]:
    """Return the orders of day, month and year that read most of these texts."""
    shares = {order: tally.share(_dates(texts, order)) for order in orders}
    best = [order for order in orders if 0 < shares[order] == max(shares.values())]
    # Any "13/01/24" could have its year first. But days take more values than years do.
    if best == ["dmy", "ymd"] and _n_years(texts, "ymd") > max(12, _n_years(texts, "dmy")):
        return ["dmy"]
    return best


def _order_around_month(tally: Tally, texts: list[str]) -> str:
    """Return "ymd" if the like of "23-Jan-09" starts with the year. Otherwise the day is first."""
    orders = _best_orders(tally, texts, ("dmy", "ymd"))
    if len(orders) < 2 or not tally.are_few(tally.other_than(set(texts))):
        return "ymd" if orders == ["ymd"] else ""
    # The year comes last far more often. It is the day only if it runs through a whole month.
    n_first, n_last = (_n_years(texts, order) for order in ("ymd", "dmy"))
    order = "ymd" if n_first < _SHORTEST_MONTH <= n_last else "dmy"
    warn(
        f"{tally.context.table.label(tally.position)} holds dates such as {texts[0]!r}, and no "
        f"cell tells whether the day or the year comes first. They are read {ORDERS[order]}. "
        f"{_REMEDY}."
    )
    return "ymd" if order == "ymd" else ""


def _dates(texts: list[str], order: str) -> dict[str, datetime.datetime]:
    return {text: date for text in texts if (date := read_date(text, order, 1969))}


def _n_years(texts: list[str], order: str) -> int:
    return len({date.year for date in _dates(texts, order).values()})


def _resembles_a_date(text: str) -> bool:
    return lacks_year(text) or any(read_date(text, order, 1969) for order in ORDERS)


def _is_season(cell: Any) -> bool:
    """Recognise "2010-11" as two years."""
    match = re.fullmatch(r"(\d{4})[-/](\d\d)", str(cell).strip())
    return bool(match and (int(match[1]) + 1) % 100 == int(match[2]))


def _first_year(years: set[int]) -> int:
    """Centre a century on the years, so that "55" and "99" are in order, and "99" and "05" too."""
    short = np.unique([year % 100 for year in years])
    gaps = np.diff(short, append=short[0] + 100)
    latest = max(year for year in years if year % 100 == short[gaps.argmax()])
    return int(np.clip(latest + gaps.max() // 2 - 99, 1600, 2100))
