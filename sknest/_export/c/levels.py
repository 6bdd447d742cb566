"""How the C function takes a categorical column: by the codes of its levels, or by their values."""

from typing import NamedTuple

import numpy as np

from sknest._data.columns.levels import Codebook, Level
from sknest._data.encoder import Encoder
from sknest._export.c.arrays import CArray
from sknest._export.c.function import CFunction
from sknest._export.level_keys import codes_of_numbers, look_up_numbers

LARGEST_WHOLE_DOUBLE = 2**53  # Up to here, a double holds every whole number.


class CategoricalInput(NamedTuple):
    name: str
    levels: list[Level]  # In the order of their codes, from 1.
    spellings: list[Level]  # The levels, and their other spellings in training.
    codebook: Codebook
    is_numeric: bool  # Whether the input is the level itself, as in X. If not, it is the code.

    def value(self, code: int) -> float:
        """Return the input that stands for a code."""
        if not self.is_numeric:
            return float(code)
        if not code:
            return np.inf  # Which no numeric level is.
        level = self.levels[code - 1]
        return np.nan if level is None else float(level)

    def read(self, function: CFunction, cell: CArray) -> CArray:
        """Turn the input into a code that the model's tables have."""
        if self.is_numeric:
            return look_up_numbers(function, cell, self._codes_by_value(function.file.float_type))
        code = function.arithmetic("{name}_known_code({0}, {1})", cell, len(self.levels))
        missing_code = self.codebook[None]
        return function.where(function.isnan(cell), missing_code, code) if missing_code else code

    def _codes_by_value(self, float_type: type) -> dict[float, int]:
        codes = codes_of_numbers(self.codebook, self.spellings, float_type, self.name)
        # predict also knows a fraction that has been through float32.
        fractions = [key for key in codes if np.isfinite(key) and not key.is_integer()]
        for key in np.array(fractions, dtype=np.float32).tolist():
            codes.setdefault(key, self.codebook[key])
        return codes


def categorical_inputs(encoder: Encoder, names: list[str]) -> dict[int, CategoricalInput]:
    """Describe each categorical column in use, by its position."""
    levels = encoder.categories
    codebooks = encoder.codebooks
    return {
        j: CategoricalInput(
            names[j], levels[j], spellings, codebooks[j], all(map(_fits_a_double, spellings))
        )
        for j, spellings in encoder.spellings.items()
    }


def _fits_a_double(level: Level) -> bool:
    return level is None or (not isinstance(level, str) and abs(level) < LARGEST_WHOLE_DOUBLE)
