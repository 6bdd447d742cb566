"""An interval cut into equal cells, and the exact cell of every float64 point."""

import numpy as np

from sknest.exact._numbers import float_above, rational

# Up to here, the rounding in `cell_index` is under half a cell.
MAX_CELLS_PER_AXIS = 2**48
# Where to bisect. An exact half would land on round numbers, at which a formula such as
# sin(x) / x has no value.
NEARLY_HALF = 0.5 - 2**0.5 / 100


def unit_position(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map ``[low, high]`` to [0, 1] in floats, clipping what lies outside."""
    return (np.clip(x, low, high) - low) / ((high - low) or 1.0)


def unit_positions(X: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Map the rows of X from a box to the unit cube, clipping what lies outside."""
    columns = zip(X.T, box.tolist(), strict=True)
    return np.column_stack([unit_position(x, low, high) for x, (low, high) in columns])


def cell_index(x: np.ndarray, low: float, high: float, n_cells: int) -> np.ndarray:
    """Return ``floor(n_cells * (x - low) / (high - low))``, clipped to the cells, without error."""
    position = unit_position(x, low, high) * n_cells
    index = position.astype(np.int64)
    # Four roundings can carry a point across an edge only from this close to it.
    nearest_edge = np.rint(position)
    borderline = np.flatnonzero(np.abs(position - nearest_edge) < nearest_edge * 2.0**-50)
    if len(borderline):
        edges = nearest_edge[borderline].astype(np.int64)
        distinct = np.unique(edges)
        start = rational(low)
        side = (rational(high) - start) / n_cells
        first_floats = np.array([float_above(start + k * side) for k in distinct.tolist()])
        is_under_edge = x[borderline] < first_floats[np.searchsorted(distinct, edges)]
        index[borderline] = np.where(is_under_edge, edges - 1, edges)
    return np.minimum(index, n_cells - 1, out=index)
