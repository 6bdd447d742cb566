"""A box cut into equal cells, and the exact cell of every float64 point."""

import math
from dataclasses import dataclass

import numpy as np

from sknest.exact._numbers import Rational, ceil_log2, float_above, power_of_two, rational, to_float

# Up to here, the rounding in `cell_index` is under half a cell.
MAX_CELLS_PER_AXIS = 2**48
# An exact half would land on round numbers, where a formula such as sin(x) / x has no value.
NEARLY_HALF = 0.5 - 2**0.5 / 100


def unit_position(x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map ``[low, high]`` to [0, 1] in floats, clipping what lies outside."""
    return (np.clip(x, low, high) - low) / ((high - low) or 1.0)


def cell_index(x: np.ndarray, low: float, high: float, n_cells: int) -> np.ndarray:
    """Return ``floor(n_cells * (x - low) / (high - low))``, clipped to the cells, without error."""
    position = unit_position(x, low, high) * n_cells
    index = position.astype(np.int64)
    # Four roundings can carry a point across an edge only from this close to it.
    nearest = np.rint(position)
    doubtful = np.flatnonzero(np.abs(position - nearest) < nearest * 2.0**-50)
    if len(doubtful):
        edges = nearest[doubtful].astype(np.int64)
        distinct = np.unique(edges)
        start, side = rational(low), (rational(high) - rational(low)) / n_cells
        first_floats = np.array([float_above(start + k * side) for k in distinct.tolist()])
        index[doubtful] = edges - (x[doubtful] < first_floats[np.searchsorted(distinct, edges)])
    return np.minimum(index, n_cells - 1, out=index)


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells are closed on the left, and numbered with the last axis running fastest."""

    box: np.ndarray  # Of shape (n_features, 2).
    shape: tuple[int, ...]

    @property
    def n_cells(self) -> int:
        return math.prod(self.shape)

    @property
    def widths(self) -> np.ndarray:
        return self.box[:, 1] - self.box[:, 0]

    @property
    def sides(self) -> np.ndarray:
        return self.widths / np.array(self.shape, dtype=np.float64)

    @property
    def rounding(self) -> np.ndarray:
        """How far along each axis the floats from `points` can be from where they belong."""
        error = self.widths * 2.0**-51 + np.spacing(np.abs(self.box).max(axis=1) / 2) * 2
        return np.where(self.widths > 0, error, 0)

    def reach(self, anchor: float) -> float:
        """The greatest distance from one of `points` to anywhere in its cell."""
        return math.hypot(*(self.sides * max(anchor, 1 - anchor) + self.rounding))

    def points(self, cells: np.ndarray | slice, anchor: float = 0.5) -> np.ndarray:
        """Return the cells' centres, or with ``anchor=0`` their lowest corners."""
        rest = np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
        positions = np.full((len(rest), len(self.shape)), float(anchor))
        for axis, count in reversed(list(enumerate(self.shape))):
            if count > 1:
                rest, index = np.divmod(rest, count)
                positions[:, axis] = (index + anchor) / count
        return np.minimum(self.box[:, 0] + self.widths * positions, self.box[:, 1])

    def locate(self, X: np.ndarray) -> np.ndarray:
        """Return the number of each row's cell. Outside the box, that is the nearest cell."""
        cells = np.zeros(len(X), dtype=np.int64)
        for x, (low, high), count in zip(X.T, self.box.tolist(), self.shape, strict=True):
            if count > 1:
                cells *= count
                cells += cell_index(x, low, high, count)
        return cells

    def strip_bits(self) -> int:
        """Return an e such that no float64 lies within ``2**-e`` cells under an inner edge.

        Between an edge and a float under it, the gap times the number of cells is a whole
        multiple of the grain: the lowest bit among the box's ends and the floats near any edge.
        """
        bits = 56  # Keeps the shifts of the median far inside the margin of `Modulus`.
        for ends, count in zip(self.box.tolist(), self.shape, strict=True):
            low, high = map(rational, ends)
            if count > 1 and low < high:
                side = (high - low) / count
                around_zero = (min(max(-low // side + i, 1), count - 1) for i in (0, 1))
                smallest_edge = min(abs(low + k * side) for k in around_zero)
                grains = [_lowest_bit(end) for end in (low, high) if end]
                grain = min(rational(math.ulp(to_float(smallest_edge / 4))), *grains)
                bits = max(bits, ceil_log2((high - low) / grain))
        return bits


def _lowest_bit(value: Rational) -> Rational:
    return power_of_two(value.numerator.bit_scan1()) / value.denominator


def near_cubic_shape(widths: np.ndarray, finest: int) -> tuple[int, ...]:
    """Cut the longest axis into `finest` cells, and the others into cells no longer than those."""
    shares = widths / (widths.max() or 1.0)
    return tuple(np.maximum(np.ceil(finest * shares), 1).astype(np.int64).tolist())
