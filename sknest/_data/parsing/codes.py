"""Tell codes and identifiers from quantities, where both are written in digits."""

import re
from typing import Any

from sknest._data.parsing.tally import FEW_VALUES, Tally, UnreadableError

_PLAIN = re.compile(r"[-+]?(?P<whole>\d+)(\.(?P<fraction>\d+))?")
_LETTERED = re.compile(r"[A-Z]+[- ]?\d[\w.]*|\d+[A-Z][A-Z\d]*")  # Such as "V57.1" and "136A".
_YEAR = re.compile(r"(1[6-9]|20)\d\d")
_RARE = 0.01  # So small a share of the rows may be typing errors.


def are_codes(tally: Tally, strays: list[Any]) -> bool:
    """Tell whether a column of text that could be read as numbers is to keep its levels."""
    plain = {cell: match for cell in tally.counts if (match := _plain(cell))}
    if not plain or tally.share(tally.other_than({*plain, *strays})) > _RARE:
        return False  # Units and separators go with quantities.
    fractions = {match["fraction"] for match in plain.values() if match["fraction"]}
    are_whole = fractions <= {"0"}  # Integers with a gap among them become "2.0".
    lettered = [cell for cell in strays if _LETTERED.fullmatch(str(cell))]
    if len(lettered) >= 2 and tally.share(lettered) >= tally.share(strays) / 2:
        return are_whole or tally.repeats
    if are_whole:
        return _are_whole_codes(tally, {cell: match["whole"] for cell, match in plain.items()})
    # Neither a float nor a fixed precision gives "3.10" beside "3.9".
    ends_in_zero = any(len(each) > 1 and each.endswith("0") for each in fractions)
    are_versions = ends_in_zero and len(set(map(len, fractions))) > 1
    return _was_made_text(tally) and (tally.suits_levels or (are_versions and tally.repeats))


def _are_whole_codes(tally: Tally, digits: dict[Any, str]) -> bool:
    was_made_text, widths = _was_made_text(tally), set(map(len, digits.values()))
    padded = [cell for cell, text in digits.items() if len(text) > 1 and text.startswith("0")]
    if padded and (was_made_text or tally.share(padded) > _RARE):
        return True
    if len(widths) == 1 and min(widths) >= 8:  # Telephone, account and card numbers.
        return True
    if was_made_text:
        if tally.repeats or len(tally.counts) <= FEW_VALUES:
            return True
        is_unclear = tally.study.more_to_come  # They may yet repeat.
    else:
        are_years = all(map(_YEAR.fullmatch, digits.values()))
        is_unclear = tally.repeats and len(widths) == 1 and min(widths) >= 4 and not are_years
    if is_unclear:
        raise UnreadableError(
            f"holds whole numbers such as {next(iter(digits))!r}, which may be codes. If they are "
            'quantities, convert them, as pandas.to_numeric does with errors="coerce"'
        )
    return False


def _plain(cell: Any) -> re.Match[str] | None:
    return _PLAIN.fullmatch(str(cell).strip())


def _was_made_text(tally: Tally) -> bool:
    """A CSV reader leaves numbers as text only beside a stray. Without one, somebody chose text."""
    are_plain = (isinstance(cell, str) and _plain(cell) for cell in tally.all_counts)
    return not tally.has_gap_marks and all(are_plain)
