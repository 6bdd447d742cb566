"""How an export tells the levels of a column apart, and finds those that are numbers."""

from typing import Any

import numpy as np

from sknest._data.columns.levels import Codebook, Level


def one_code_each(
    keys: list[Any], spellings: list[Level], codebook: Codebook, name: str, read_as: str
) -> dict[Any, int]:
    """Map each spelling's key to its code. Refuse two levels that the export would confuse."""
    codes: dict[Any, int] = {}
    for key, spelling in zip(keys, spellings, strict=True):
        if codes.setdefault(key, codebook[spelling]) != codebook[spelling]:
            raise ValueError(
                f"The export reads column {name!r} as {read_as}, in which two of its categories "
                "are the same. Convert it to distinct strings, and refit."
            )
    return codes


def codes_of_numbers(
    codebook: Codebook, spellings: list[Level], float_type: type, name: str
) -> dict[Any, int]:
    """Map each level, as this type holds it, to its code. NaN is the missing level."""
    keys = [np.nan if level is None else float(float_type(level)) for level in spellings]
    return one_code_each(keys, spellings, codebook, name, float_type.__name__)


def look_up_numbers(xp: Any, cells: Any, codes: dict[Any, int]) -> Any:
    """Replace each cell by its code as a float, or by 0 if it has none."""
    pairs = sorted((key, code) for key, code in codes.items() if not np.isnan(key))
    keys, key_codes = np.array(pairs or [(0, 0)], dtype=float).T
    nearest = xp.searchsorted(keys[1:], cells, side="right")
    is_known = xp.equal(cells, xp.take(keys, nearest))
    cell_codes = xp.where(is_known, xp.take(key_codes, nearest), 0.0)
    missing_code = next((float(code) for key, code in codes.items() if np.isnan(key)), 0.0)
    return xp.where(xp.isnan(cells), missing_code, cell_codes)
