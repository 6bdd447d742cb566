"""A kind of column that learns a constant, and has a column with knots and one without."""

from dataclasses import dataclass

import numpy as np

from sknest._data.columns.base import N_RAMPS, Columns


@dataclass(frozen=True, eq=False)
class Amounts(Columns):
    """Columns named like "fee ($)", as logarithms about their mean and as flags for nothing."""

    middle: np.ndarray

    constants = ("middle",)

    @classmethod
    def claim(cls, context, free):
        return [j for j in free if context.table.label(j).endswith("($)'")]

    @classmethod
    def learn(cls, context, positions):
        positions = np.array(positions, dtype=np.int64)
        return cls(positions, np.log1p(context.table.block(context.rows, positions)).mean(axis=0))

    def apply(self, xp, raw):
        return xp.concatenate([xp.log1p(raw) - self.middle, xp.where(raw > 0, 0.0, 1.0)], 1)

    @property
    def width(self):
        return 2 * len(self.positions)

    @property
    def knots(self):
        return np.tile(np.linspace(-4, 4, N_RAMPS + 1), (len(self.positions), 1))
