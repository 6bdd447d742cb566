"""Tell codes and identifiers from quantities, where both are written in digits."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from sknest._data.cells import is_blank, short_repr
from sknest._data.columns.base import FEW_VALUES
from sknest._data.parsing.cell_counts import CellCounts, UnreadableError
from sknest._data.parsing.level_effects import has_level_effects
from sknest._data.parsing.notation import Notation

_PLAIN = re.compile(r"[-+]?(?P<whole>\d+)(\.(?P<fraction>\d+))?")  # With no unit or separator.
# Such as "V57.1" and "136A", but not "12K" or "3M".
_LETTERED = re.compile(r"[A-Z]+[- ]?\d[\w.]*|\d+(?![KM]$)[A-Z][A-Z\d]*")
_PADDED = re.compile(r"([A-Za-z]+[- ]?)?0\d+[A-Z]*(\.0)?")  # Such as "007" and "CUP007".
_IP_ADDRESS = re.compile(r"((25[0-5]|2[0-4]\d|[01]?\d?\d)(\.|$)){4}")
_TYPO_SHARE = 0.01  # So small a share of the rows may be typing errors.
_LONG_CODE_DIGITS = 8  # Telephone, account and card numbers have at least this many.
_REMEDY = 'If they are quantities, convert them, as pandas.to_numeric does with errors="coerce"'


def are_codes(column: CellCounts, strays: Collection[Any]) -> bool:
    """Tell whether the way in which a column's numbers are written shows that they are codes.

    ``strays`` are the cells that cannot be read as numbers.
    """
    is_text_on_purpose = _is_text_on_purpose(column)
    padded = _matching(_PADDED, column.other_than(set(strays)))
    if padded and (is_text_on_purpose or column.share(padded) > _TYPO_SHARE):
        return True
    if column.share(_matching(_IP_ADDRESS, column.counts)) > 1 - _TYPO_SHARE:
        return True
    plain = {cell: match for cell in column.counts if (match := _match_plain(cell))}
    if not plain or column.share(column.other_than({*plain, *strays})) > _TYPO_SHARE:
        return False  # Units and separators go with quantities.
    if _strays_are_codes(column, strays):
        return True

    fractions = {match["fraction"] for match in plain.values() if match["fraction"]}
    if fractions - {"0"}:  # "2.0" is no fraction, since integers with a gap among them become that.
        are_versions = _look_like_versions(fractions) and column.repeats
        return is_text_on_purpose and (column.suits_levels or are_versions)
    widths = {len(match["whole"]) for match in plain.values()}
    if len(widths) == 1 and min(widths) >= _LONG_CODE_DIGITS:
        return True
    if not is_text_on_purpose:
        return False
    if column.repeats or len(column.counts) <= FEW_VALUES:
        return True
    if column.context.more_to_come:  # They may yet repeat.
        raise UnreadableError(
            f"holds whole numbers such as {next(iter(plain))!r}, which may be codes. {_REMEDY}"
        )
    return False


def check_targets(column: CellCounts, notation: Notation) -> None:
    """Raise if the targets show that numbers which repeat are codes, though their text does not."""
    if not column.repeats:
        return
    context = column.context
    cells = context.table.cells(column.position, context.rows)
    value_by_cell = {cell: notation.read(cell) for cell in set(cells) if not is_blank(cell)}
    values = np.array([value_by_cell.get(cell) for cell in cells], dtype=np.float64)
    if has_level_effects(context, column.position, values):
        example = short_repr(cells[np.nanargmax(values)])
        raise UnreadableError(
            f"holds numbers such as {example}, which seem to be codes: rows with one value have "
            f"like targets, and neighbouring values do not. {_REMEDY}"
        )


def _strays_are_codes(column: CellCounts, strays: Collection[Any]) -> bool:
    """Tell whether the strays are mostly codes with letters, in a column that repeats."""
    lettered = _matching(_LETTERED, strays)
    if len(lettered) < 2:
        return False
    return column.share(lettered) >= column.share(strays) / 2 and column.repeats


def _look_like_versions(fractions: set[str]) -> bool:
    """Recognise "3.10" beside "3.9", which neither a float nor a fixed precision would give."""
    has_trailing_zero = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)
    return has_trailing_zero and len(set(map(len, fractions))) > 1


def _matching(pattern: re.Pattern[str], cells: Collection[Any]) -> list[Any]:
    return [cell for cell in cells if pattern.fullmatch(str(cell).strip())]


def _match_plain(cell: Any) -> re.Match[str] | None:
    return _PLAIN.fullmatch(str(cell).strip())


def _is_text_on_purpose(column: CellCounts) -> bool:
    """Tell whether every cell is a plain number as text. No CSV reader would leave that as text."""
    if column.has_gap_marks:
        return False
    # One "Total" or "1,250" in a row of totals is enough to make the column text.
    table = column.context.table
    totals = table.column(column.position)[table.rows_of_totals]
    cells = [*column.all_counts, *(cell for cell in totals if not is_blank(cell))]
    return all(isinstance(cell, str) and _match_plain(cell) for cell in cells)
