"""Scale numeric columns in a kernel. For a small network, NumPy would take longer than it."""

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.numbers import LARGEST_LOGARITHM, Numbers
from sknest._kernels.prediction import scaling
from sknest._kernels.tape import Tape


def apply_compiled(group: Columns, raw: np.ndarray) -> np.ndarray:
    """Return ``group.apply(np, raw)``. It may overwrite ``raw``."""
    if type(group) is not Numbers:
        return group.apply(np, raw)
    columns = np.ascontiguousarray(raw.T)
    flags = np.isnan(columns[group.flagged])
    tape = Tape()
    tape.add(scaling.scale_columns, columns, _constants(group))
    tape.play()
    return np.concatenate([columns, flags]).T if len(flags) else columns.T


def _constants(group: Numbers) -> np.ndarray:
    constants = np.empty((len(group.positions), scaling.N_CONSTANTS))
    constants[:, scaling.FILL] = group.fill
    low, high = group.clip_range if group.clip_range.size else (-np.inf, np.inf)
    constants[:, scaling.LOW] = low
    constants[:, scaling.HIGH] = high
    constants[:, scaling.CENTRE] = group.centre
    constants[:, scaling.MULTIPLIER] = group.multiplier
    constants[:, scaling.LINEAR_RANGE] = group.linear_range if len(group.linear_range) else np.inf
    constants[:, scaling.LARGEST_LOGARITHM] = LARGEST_LOGARITHM
    return constants
