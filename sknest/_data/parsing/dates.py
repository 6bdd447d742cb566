"""Columns of dates, as text or not: the order of their fields, and their century."""

import datetime
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from sknest._data.cells import DATES, is_blank, short_repr
from sknest._data.columns.base import ColumnContext
from sknest._data.parsing.cell_counts import CellCounts, UnreadableError
from sknest._data.parsing.date_text import (
    ORDERS,
    lacks_year,
    may_start_with_year,
    needs_order,
    read_date,
)
from sknest._data.parsing.notation import Notation
from sknest._data.parsing.zones import Timestamps, set_seconds, written_offsets
from sknest._data.table import Table
from sknest._utils.warn import warn

_DEFAULT_FIRST_YEAR = 1969  # As in strptime.
_SHORTEST_MONTH = 28
_REMEDY = "Parse them, as read_csv does with parse_dates and date_format or dayfirst"


@dataclass(frozen=True)
class DateNotation(Notation):
    """Gives seconds since 1970: in UTC or, with several `offsets`, on each cell's own clock."""

    from_text: bool  # Whether training had any text in it. If not, a stray is an error.
    order: str = ""  # Of the fields of "03/01/2024". Empty if training did not settle it.
    first_year: int = _DEFAULT_FIRST_YEAR  # Of the century in which years of two digits lie.
    offsets: tuple[int, ...] = ()  # As `written_offsets` gives them.

    noun: ClassVar[str] = "dates"

    def read(self, cell: Any) -> Any:
        if isinstance(cell, str):
            return read_date(cell, self.order, self.first_year)
        return cell if isinstance(cell, DATES) and not is_blank(cell) else None

    def learn(self, context: ColumnContext) -> Self:
        times = self._read_column(context.table)
        notation = replace(self, offsets=written_offsets(times, context.rows))
        set_seconds(context.table, self.position, times, notation.offsets)
        return notation

    def parse(self, table: Table) -> None:
        set_seconds(table, self.position, self._read_column(table), self.offsets)

    def _read_column(self, table: Table) -> Timestamps:
        j = self.position
        if table.column(j).dtype.kind == "M":
            return Timestamps.of_column(table, j)
        cells, row_indices = table.distinct(j)
        dates = [self.read(cell) for cell in cells]
        is_stray_cell = [
            date is None and not is_blank(cell) for cell, date in zip(cells, dates, strict=True)
        ]
        is_stray = np.array(is_stray_cell)[row_indices]
        allows_strays = self.from_text and table.holds_objects(j)
        if is_stray.any() and not allows_strays:
            row = int(is_stray.argmax())
            raise ValueError(
                f"{table.label(j)} held dates in training, but row {row} (counting from 0) holds "
                f"{short_repr(table.column(j)[row])}. Give dates, or text such as '2024-12-31'; "
                "pandas.to_datetime converts other spellings, and numbers with their unit."
            )
        self.report_strays(table, is_stray)
        return Timestamps.of_dates(dates, row_indices)

    @property
    def notes(self) -> list[str]:
        notes = super().notes if self.from_text else []
        if self.order:
            notes.append(ORDERS[self.order])
        if len(self.offsets) > 1:
            notes.append("on each cell's own clock")
        return notes


def infer(column: CellCounts) -> DateNotation | None:
    """Return the notation that reads most rows, if the column is one of dates."""
    ambiguous = [text for text in column.texts if needs_order(text)]
    orders = _best_orders(column, ambiguous, ORDERS)
    if not orders:
        with_month_names = [text for text in column.texts if may_start_with_year(text)]
        if with_month_names:
            orders = [_order_around_month(column, with_month_names)]
    order = orders[0] if len(orders) == 1 else ""
    notation = DateNotation(column.position, from_text=True, order=order)

    dates = {cell: date for cell in column.counts if (date := notation.read(cell)) is not None}
    strays = column.other_than(dates)
    if dates and all(map(_is_season, dates)):
        return None
    if dates and column.are_few(strays):
        years = {date.year for cell, date in dates.items() if isinstance(cell, str)}
        return replace(notation, first_year=_first_year(years)) if years else notation

    if len(column.counts) >= 3:  # Fewer values lose nothing by being levels.
        _check_order_is_settled(column, ambiguous, orders)
        _check_strays(column, dates, strays)
    return None


def _check_order_is_settled(column: CellCounts, ambiguous: list[str], orders: list[str]) -> None:
    """Raise if the column is largely one of dates that several orders read equally well."""
    if len(orders) > 1 and column.share(ambiguous) >= 0.5:
        fields = " or the ".join(ORDERS[order].removesuffix(" first") for order in orders)
        raise UnreadableError(
            f"holds dates such as {ambiguous[0]!r}, and no cell tells whether the {fields} comes "
            f"first. {_REMEDY}"
        )


def _check_strays(column: CellCounts, dates: Collection[Any], strays: list[Any]) -> None:
    """Raise if the column is largely one of dates, although too many cells cannot be read."""
    near_dates = [cell for cell in strays if isinstance(cell, str) and _resembles_a_date(cell)]
    if column.share([*dates, *near_dates]) >= 0.5 and (near_dates or not column.suits_levels):
        example = short_repr((near_dates or strays)[0])
        raise UnreadableError(
            f"seems to hold dates, but {column.share(strays):.0%} of its cells, such as {example}, "
            f"lack a year, have another order or are no dates. {_REMEDY}"
        )


def _best_orders(column: CellCounts, texts: list[str], orders: Collection[str]) -> list[str]:
    """Return the orders of day, month and year that read most of these texts."""
    shares = {order: column.share(_read_dates(texts, order)) for order in orders}
    best = [order for order in orders if 0 < shares[order] == max(shares.values())]
    # Any "13/01/24" could have its year first. But days take more values than years do.
    if best == ["dmy", "ymd"] and _n_years(texts, "ymd") > max(12, _n_years(texts, "dmy")):
        return ["dmy"]
    return best


def _order_around_month(column: CellCounts, texts: list[str]) -> str:
    """Return "ymd" if the like of "23-Jan-09" starts with the year, and "" if with the day."""
    orders = _best_orders(column, texts, ("dmy", "ymd"))
    if len(orders) < 2 or not column.are_few(column.other_than(set(texts))):
        return "ymd" if orders == ["ymd"] else ""
    # The last field is far more often the year. It is the day only if it runs through a month.
    n_first_values = _n_years(texts, "ymd")
    n_last_values = _n_years(texts, "dmy")
    order = "ymd" if n_first_values < _SHORTEST_MONTH <= n_last_values else "dmy"
    warn(
        f"{column.label} holds dates such as {texts[0]!r}, and no cell tells whether the day or "
        f"the year comes first. They are read {ORDERS[order]}. {_REMEDY}."
    )
    return "ymd" if order == "ymd" else ""


def _read_dates(texts: list[str], order: str) -> dict[str, datetime.datetime]:
    return {text: date for text in texts if (date := read_date(text, order, _DEFAULT_FIRST_YEAR))}


def _n_years(texts: list[str], order: str) -> int:
    return len({date.year for date in _read_dates(texts, order).values()})


def _resembles_a_date(text: str) -> bool:
    return lacks_year(text) or any(read_date(text, order, _DEFAULT_FIRST_YEAR) for order in ORDERS)


def _is_season(cell: Any) -> bool:
    """Recognise "2010-11" as two years."""
    match = re.fullmatch(r"(\d{4})[-/](\d\d)", str(cell).strip())
    return bool(match and (int(match[1]) + 1) % 100 == int(match[2]))


def _first_year(years: set[int]) -> int:
    """Centre a century on the years, so that "55" and "99" are in order, and "99" and "05" too."""
    two_digits = np.unique([year % 100 for year in years])
    # The century ends in the middle of the longest gap between them, which may wrap around 00.
    gaps = np.diff(two_digits, append=two_digits[0] + 100)
    latest = max(year for year in years if year % 100 == two_digits[gaps.argmax()])
    last_year = latest + gaps.max() // 2
    return int(np.clip(last_year - 99, 1600, 2100))
