"""The two constructions of Theorem 2.1 behind one interface, and the grid that each one needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gmpy2 import iroot

from sknest._approximators.grid import MAX_CELLS_PER_AXIS, Grid, near_cubic_shape
from sknest._approximators.modulus import Modulus
from sknest.exact import Network, paper
from sknest.exact._compact import Layout, compact_network, quantise
from sknest.exact._domain import onto_box
from sknest.exact._numbers import ceil_log2, ceil_root, power_of_two, rational, to_float
from sknest.exact.paper._theorem import bridged_rows, check_theorem_size


@dataclass(frozen=True)
class CompactForm:
    grid: Grid
    height: int
    everywhere: bool
    n: int | None
    digits_per_cell: int

    anchor: ClassVar[float] = 0.5  # Where in its cell the target is sampled: the centre.

    @property
    def _layout(self) -> Layout:
        return Layout(self.grid.shape, self.height, self.digits_per_cell, self.everywhere)

    @property
    def _strip_bits(self) -> int:
        return self.grid.strip_bits() + ceil_log2(self._layout.n_copies)

    def check_size(self, n_outputs: int, advice: str) -> None:
        """Check the size of one network that holds as many digits as all the outputs."""
        layout = self._layout._replace(digits_per_cell=self.digits_per_cell * n_outputs)
        layout.check_size(self._strip_bits, advice)

    def worst_error(self, modulus: Modulus, noise: float) -> float:
        """Bound the error before sampling: half a cell's diagonal, and half a level."""
        grid = self.grid
        strides = (grid.sides + 2 * grid.rounding)[np.array(grid.shape) > 1]
        step = modulus(strides.max()) + 2 * noise if len(strides) else 0
        return float(modulus(grid.reach(self.anchor)) + noise + step / (2 * self.digits_per_cell))

    def build(self, values: np.ndarray) -> tuple[Network, np.ndarray]:
        """Return the network, and the float nearest to its output in each cell."""
        levels, quantum = quantise(values, self._layout)
        network = compact_network(levels, quantum, self._layout, self._strip_bits)
        # One product of two exact floats is correctly rounded.
        return onto_box(network, self.grid.box), levels * quantum


@dataclass(frozen=True)
class PaperForm:
    grid: Grid
    height: int
    everywhere: bool
    n: int

    anchor: ClassVar[float] = 0.0  # The lowest corner.

    def check_size(self, n_outputs: int, advice: str) -> None:
        """Check the size of one network that holds as many values as all the outputs."""
        n = ceil_root(self.n ** (self.height + 1) * n_outputs, self.height + 1)
        check_theorem_size(len(self.grid.shape), n, self.height, self.everywhere, advice)

    def worst_error(self, modulus: Modulus, noise: float) -> float:
        """Bound the error before sampling: a cell's diagonal, and a whole level."""
        return float(2 * modulus(self.grid.reach(self.anchor)) + 3 * noise)

    def build(self, values: np.ndarray) -> tuple[Network, np.ndarray]:
        """Return the network, and the float nearest to its output in each cell."""
        d, K, exact = len(self.grid.shape), self.grid.shape[0], list(map(rational, values.tolist()))
        # Two strips fit in the gap under an edge, so a shifted copy cannot leave a float's cell.
        delta = power_of_two(-self.grid.strip_bits() - 1) / K
        network = paper.grid_fit(exact, d, self.n, self.height, delta)
        if self.everywhere:
            network = paper.remove_strips(network, delta)
        _, eps, shift = bridged_rows(exact, K)
        table = [to_float(value - (value - shift) % eps) for value in exact]
        return onto_box(network, self.grid.box), np.array(table)


Form = CompactForm | PaperForm


def theorem_grid(box: np.ndarray, n: int, height: int, cut_flat_axes: bool) -> Grid:
    K = paper.cells_per_axis(len(box), n, height)
    return Grid(box, tuple(K if low < high or cut_flat_axes else 1 for low, high in box))


def compact_form_for(
    suffices: Callable[[Form], bool], box: np.ndarray, height: int, everywhere: bool, max_cells: int
) -> CompactForm | None:
    """Return the form with the fewest digits that suffices, if there is one.

    Finer levels allow fewer cells. That pays for a small Hölder exponent, or when cells are scarce.
    """

    def coarsest(digits_per_cell: int) -> CompactForm | None:
        def form(finest: int) -> CompactForm:
            grid = Grid(box, near_cubic_shape(box[:, 1] - box[:, 0], finest))
            # The largest n whose grid is no finer, so that the theorem's error bound holds too.
            n = int(iroot(grid.n_cells, height + 1)[0])
            return CompactForm(grid, height, everywhere, n, digits_per_cell)

        finest = _smallest(lambda k: suffices(form(k)))
        return None if finest is None else form(finest)

    def cost(form: CompactForm) -> tuple[int, int]:
        return max(form.grid.n_cells - max_cells, 0), form.grid.n_cells * form.digits_per_cell

    return min(filter(None, map(coarsest, (1, 2, 4, 8))), key=cost, default=None)


def paper_form_for(
    suffices: Callable[[Form], bool], box: np.ndarray, height: int, everywhere: bool
) -> PaperForm | None:
    """Return the form with the smallest n that suffices, if there is one."""
    K = _smallest(lambda k: suffices(PaperForm(Grid(box, (k,) * len(box)), height, everywhere, 1)))
    if K is None:
        return None
    n = ceil_root(K ** len(box), height + 1)
    return PaperForm(theorem_grid(box, n, height, cut_flat_axes=True), height, everywhere, n)


def _smallest(suffices: Callable[[int], bool]) -> int | None:
    """Return the fewest cells along an axis that suffice, given that more never do harm."""
    too_few, enough = 0, 1
    while not suffices(enough):
        if enough >= MAX_CELLS_PER_AXIS:
            return None
        too_few, enough = enough, 4 * enough
    while enough - too_few > max(1, enough >> 20):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if suffices(middle) else (middle, enough)
    return enough


def theorem_error_bound(box: np.ndarray, n: int, height: int, modulus: Modulus) -> float:
    """Return Theorem 2.1's ``7 sqrt(d) omega(n**(-(s + 1) / d))``, scaled from the unit cube."""
    d, longest = len(box), (box[:, 1] - box[:, 0]).max()
    return float(7 * math.sqrt(d) * modulus(longest * n ** (-(height + 1) / d)))
