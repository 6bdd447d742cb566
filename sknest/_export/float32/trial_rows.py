"""Rows on which to try float32. A model stores no rows, so they are made from its encoder."""

import numpy as np

from sknest._data.columns.base import Columns
from sknest._data.columns.numbers import Numbers
from sknest._data.derived import EDGE_FRACTION
from sknest._data.encoder import Encoder
from sknest._export.float32.codes import coded_columns

LARGEST_WHOLE = 2**24  # Up to here, float32 holds every whole number.

_MAX_ROWS = 2048  # Ten for each of a column's ramps.
_MIN_ROWS = 64
_MAX_CELLS = 2**23  # A wide table gets fewer rows.
_ROUNDING = 1e-6  # What is this close to a whole number, after undoing the scaling, is one.


def trial_cells(encoder: Encoder) -> dict[Columns, np.ndarray]:
    """Return cells for each group in use, as its ``read`` would. They are numbers or codes.

    Each column goes through the values at which rounding matters most, in an order of its own.
    """
    rng = np.random.default_rng(0)
    n_rows = int(np.clip(_MAX_CELLS // encoder.width, _MIN_ROWS, _MAX_ROWS))
    with_few_values = coded_columns(encoder)[: encoder.derived.n_few_valued]
    edges = {(numbers, index): edges for numbers, index, edges in with_few_values}
    cells = {}
    for group in encoder.in_use:
        columns = []
        for index in range(len(group.positions)):
            if isinstance(group, Numbers):
                values = _trial_values(group, index, edges.get((group, index)), rng)
            else:
                values = np.arange(group.n_levels[index] + 1.0)
            columns.append(rng.permutation(np.resize(rng.permutation(values), n_rows)))
        cells[group] = np.column_stack(columns)
    return cells


def _trial_values(
    numbers: Numbers, index: int, edges: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return a column's quantiles, values between them, and a gap."""
    known = _known_values(numbers, index)
    is_whole = (np.abs(known - known.round()) < _ROUNDING) & (np.abs(known) <= LARGEST_WHOLE)
    if edges is None:
        shares = rng.random((2, len(known) - 1))
        others = (known[:-1] * (1 - shares) + known[1:] * shares).ravel()
        if is_whole.all():
            others = others.round()
    else:
        # A random value might lie on an edge by chance. Those of training must not.
        others = _unscale(numbers, index, _coded_values(numbers.quantiles[index, 0], edges))
    return np.concatenate([known, others, [np.nan]])


def _known_values(numbers: Numbers, index: int) -> np.ndarray:
    """Return some of the values of training in order, or the like of them if none are stored."""
    if not numbers.multiplier[index]:
        return numbers.centre[[index, index]]
    values = list(numbers.extents[:, index]) if numbers.extents.size else []
    if index < len(numbers.quantiles):
        values += list(_unscale(numbers, index, numbers.quantiles[index]))
    return np.unique(values or _unscale(numbers, index, np.array([-1.0, 0.0, 1.0])))


def _coded_values(lowest: float, edges: np.ndarray) -> np.ndarray:
    """Recover the scaled values that have codes. The rare ones are not among the quantiles."""
    values = [lowest]
    for edge in edges:
        values.append(values[-1] + (edge - values[-1]) / EDGE_FRACTION)
    return np.array(values)


def _unscale(numbers: Numbers, index: int, scaled: np.ndarray) -> np.ndarray:
    return numbers.uncompress(scaled, index) / numbers.multiplier[index] + numbers.centre[index]
