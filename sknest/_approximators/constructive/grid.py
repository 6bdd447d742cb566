"""A box cut into equal cells, and a table with a value for each cell."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sknest._approximators.cells import cell_index
from sknest.exact._domain import grid_rounding
from sknest.exact._numbers import Rational, ceil_log2, power_of_two, rational, to_float

# Keeps the shifts of the median far inside `MARGIN`.
_MIN_STRIP_BITS = 56


@dataclass(frozen=True, eq=False)
class CellGrid:
    """Cells are closed on the left, and numbered with the last axis running fastest.

    An `anchor` says where in each cell a point lies: 0.5 for the centre, 0 for the lowest corner.
    """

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
        return grid_rounding(self.box)

    def cell_radius(self, anchor: float) -> float:
        """Return the greatest distance from one of `points` to anywhere in its cell."""
        return math.hypot(*(self.sides * max(anchor, 1 - anchor) + self.rounding))

    def points(self, cells: np.ndarray | slice, anchor: float = 0.5) -> np.ndarray:
        """Return a point in each of these cells, as an array of shape (n, n_features)."""
        numbers = np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
        positions = np.full((len(numbers), len(self.shape)), float(anchor))
        for axis, count in reversed(list(enumerate(self.shape))):
            if count > 1:
                numbers, index = np.divmod(numbers, count)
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
        multiple of one bit: the lowest among the box's ends and the floats near any edge.
        """
        bits = _MIN_STRIP_BITS
        for ends, count in zip(self.box.tolist(), self.shape, strict=True):
            low, high = map(rational, ends)
            if count > 1 and low < high:
                side = (high - low) / count
                edges_around_zero = (min(max(-low // side + i, 1), count - 1) for i in (0, 1))
                smallest_edge = min(abs(low + k * side) for k in edges_around_zero)
                of_edges = rational(math.ulp(to_float(smallest_edge / 4)))
                of_ends = min(_lowest_bit(end) for end in (low, high) if end != 0)
                bits = max(bits, ceil_log2((high - low) / min(of_edges, of_ends)))
        return bits


class CellTable(NamedTuple):
    """What the network computes, rounded to float64."""

    grid: CellGrid
    values: np.ndarray  # Of shape (n_cells, n_outputs).

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.values.take(self.grid.locate(X), axis=0)


def near_cubic_shape(widths: np.ndarray, finest: int) -> tuple[int, ...]:
    """Cut the longest axis into `finest` cells, and the others into cells no longer than those."""
    shares = widths / (widths.max() or 1.0)
    return tuple(np.maximum(np.ceil(finest * shares), 1).astype(np.int64).tolist())


def _lowest_bit(value: Rational) -> Rational:
    return power_of_two(value.numerator.bit_scan1()) / value.denominator
