"""Tell codes and identifiers from quantities, where both are written in digits."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from sknest._data.cells import is_blank, shown
from sknest._data.parsing.level_effects import has_level_effects
from sknest._data.parsing.notation import Notation
from sknest._data.parsing.tally import FEW_VALUES, Tally, UnreadableError

_PLAIN = re.compile(r"[-+]?(?P<whole>\d+)(\.(?P<fraction>\d+))?")
# Such as "V57.1" and "136A", but not "12K" or "3M".
_LETTERED = re.compile(r"[A-Z]+[- ]?\d[\w.]*|\d+(?![KM]$)[A-Z][A-Z\d]*")
_PADDED = re.compile(r"([A-Za-z]+[- ]?)?0\d+[A-Z]*(\.0)?")  # Such as "007" and "CUP007".
_IP_ADDRESS = re.compile(r"((25[0-5]|2[0-4]\d|[01]?\d?\d)(\.|$)){4}")
_RARE = 0.01  # So small a share of the rows may be typing errors.
_REMEDY = 'If they are quantities, convert them, as pandas.to_numeric does with errors="coerce"'


def are_codes(tally: Tally, strays: Collection[Any]) -> bool:
    """Tell whether the way in which a column is written shows that it is to keep its levels."""
    was_made_text = _was_made_text(tally)
    padded = _matching(_PADDED, tally.other_than(set(strays)))
    if padded and (was_made_text or tally.share(padded) > _RARE):
        return True
    if tally.share(_matching(_IP_ADDRESS, tally.counts)) > 1 - _RARE:
        return True
    plain = {cell: match for cell in tally.counts if (match := _plain(cell))}
    if not plain or tally.share(tally.other_than({*plain, *strays})) > _RARE:
        return False  # Units and separators go with quantities.
    lettered = _matching(_LETTERED, strays)
    if len(lettered) >= 2 and tally.share(lettered) >= tally.share(strays) / 2 and tally.repeats:
        return True

    fractions = {match["fraction"] for match in plain.values() if match["fraction"]}
    if not fractions <= {"0"}:  # Integers with a gap among them become "2.0".
        # Neither a float nor a fixed precision gives "3.10" beside "3.9".
        ends_in_zero = any(len(each) > 1 and each.endswith("0") for each in fractions)
        are_versions = ends_in_zero and len(set(map(len, fractions))) > 1
        return was_made_text and (tally.suits_levels or (are_versions and tally.repeats))
    widths = {len(match["whole"]) for match in plain.values()}
    if len(widths) == 1 and min(widths) >= 8:  # Telephone, account and card numbers.
        return True
    if was_made_text and (tally.repeats or len(tally.counts) <= FEW_VALUES):
        return True
    if was_made_text and tally.context.more_to_come:  # They may yet repeat.
        raise UnreadableError(
            f"holds whole numbers such as {next(iter(plain))!r}, which may be codes. {_REMEDY}"
        )
    return False


def check_targets(tally: Tally, notation: Notation) -> None:
    """Raise if the targets show that numbers which repeat are codes, though their text does not."""
    if not tally.repeats:
        return
    context, j = tally.context, tally.position
    cells = context.table.cells(j, context.rows)
    numbers = {cell: notation.read(cell) for cell in set(cells) if not is_blank(cell)}
    values = np.array([numbers.get(cell) for cell in cells], dtype=np.float64)
    if has_level_effects(context, j, values):
        raise UnreadableError(
            f"holds numbers such as {shown(cells[np.nanargmax(values)])}, which seem to be codes: "
            f"rows with one value have like targets, and neighbouring values do not. {_REMEDY}"
        )


def _matching(pattern: re.Pattern[str], cells: Collection[Any]) -> list[Any]:
    return [cell for cell in cells if pattern.fullmatch(str(cell).strip())]


def _plain(cell: Any) -> re.Match[str] | None:
    return _PLAIN.fullmatch(str(cell).strip())


def _was_made_text(tally: Tally) -> bool:
    """A CSV reader leaves numbers as text only beside a stray. Without one, somebody chose text."""
    are_plain = (isinstance(cell, str) and _plain(cell) for cell in tally.all_counts)
    return not tally.has_gap_marks and all(are_plain)
