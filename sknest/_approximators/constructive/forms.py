"""The two constructions of Theorem 2.1 behind one interface, and the grid that each one needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from gmpy2 import iroot

from sknest._approximators.cells import MAX_CELLS_PER_AXIS
from sknest._approximators.constructive.grid import CellGrid, near_cubic_shape
from sknest._certify.modulus import Modulus
from sknest.exact import Network, paper
from sknest.exact._compact import CompactLayout, compact_network, quantise
from sknest.exact._domain import onto_box
from sknest.exact._numbers import ceil_log2, ceil_root, power_of_two, rational, to_float
from sknest.exact.paper._theorem import bridged_rows, check_theorem_size


@dataclass(frozen=True)
class CompactForm:
    """The default construction, which packs the steps of a walk through the cells into words."""

    grid: CellGrid
    height: int
    everywhere: bool
    n: int | None  # The theorem's n, unless the samples chose the grid.
    digits_per_cell: int  # Also the number of levels in the largest step between two cells.

    anchor: ClassVar[float] = 0.5  # Where in its cell the target is sampled: the centre.

    @property
    def _layout(self) -> CompactLayout:
        return CompactLayout(self.grid.shape, self.height, self.digits_per_cell, self.everywhere)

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
        half_level = step / (2 * self.digits_per_cell)
        return float(modulus(grid.cell_radius(self.anchor)) + noise + half_level)

    def build(self, values: np.ndarray) -> tuple[Network, np.ndarray]:
        """Return the network, and the float nearest to its output in each cell."""
        levels, quantum = quantise(values, self._layout)
        network = compact_network(levels, quantum, self._layout, self._strip_bits)
        # One product of two exact floats is correctly rounded.
        return onto_box(network, self.grid.box), levels * quantum


@dataclass(frozen=True)
class PaperForm:
    """The construction of the published proof, lemma by lemma."""

    grid: CellGrid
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
        return float(2 * modulus(self.grid.cell_radius(self.anchor)) + 3 * noise)

    def build(self, values: np.ndarray) -> tuple[Network, np.ndarray]:
        """Return the network, and the float nearest to its output in each cell."""
        n_axes = len(self.grid.shape)
        cells_per_axis = self.grid.shape[0]
        exact_values = [rational(value) for value in values.tolist()]
        # Two strips fit in the gap under an edge, so a shifted copy cannot leave a float's cell.
        strip_width = power_of_two(-self.grid.strip_bits() - 1) / cells_per_axis
        network = paper.grid_fit(exact_values, n_axes, self.n, self.height, strip_width)
        if self.everywhere:
            network = paper.remove_strips(network, strip_width)
        _, level, shift = bridged_rows(exact_values, cells_per_axis)
        table = [to_float(value - (value - shift) % level) for value in exact_values]
        return onto_box(network, self.grid.box), np.array(table)


TheoremForm = CompactForm | PaperForm


def theorem_grid(box: np.ndarray, n: int, height: int, cut_flat_axes: bool) -> CellGrid:
    """Return the theorem's grid for n. Without `cut_flat_axes`, a side of no width is one cell."""
    count = paper.cells_per_axis(len(box), n, height)
    return CellGrid(box, tuple(count if low < high or cut_flat_axes else 1 for low, high in box))


def smallest_compact_form(
    suffices: Callable[[TheoremForm], bool],
    box: np.ndarray,
    height: int,
    everywhere: bool,
    max_cells: int,
) -> CompactForm | None:
    """Return the form with the fewest digits that suffices, if there is one.

    Finer levels allow fewer cells. That pays for a small Hölder exponent, or when cells are scarce.
    """

    def form_with(digits_per_cell: int, finest: int) -> CompactForm:
        grid = CellGrid(box, near_cubic_shape(box[:, 1] - box[:, 0], finest))
        # The largest n whose grid is no finer, so that the theorem's error bound holds too.
        n, _ = iroot(grid.n_cells, height + 1)
        return CompactForm(grid, height, everywhere, int(n), digits_per_cell)

    def cost(form: CompactForm) -> tuple[int, int]:
        n_cells_too_many = max(form.grid.n_cells - max_cells, 0)
        return n_cells_too_many, form.grid.n_cells * form.digits_per_cell

    candidates = []
    for digits_per_cell in 1, 2, 4, 8:
        finest = _fewest_cells(partial(form_with, digits_per_cell), suffices)
        if finest is not None:
            candidates.append(form_with(digits_per_cell, finest))
    return min(candidates, key=cost, default=None)


def smallest_paper_form(
    suffices: Callable[[TheoremForm], bool], box: np.ndarray, height: int, everywhere: bool
) -> PaperForm | None:
    """Return the form with the smallest n that suffices, if there is one."""

    def form_with(count: int) -> PaperForm:
        # The error depends on the grid alone, so any n serves here.
        return PaperForm(CellGrid(box, (count,) * len(box)), height, everywhere, n=1)

    count = _fewest_cells(form_with, suffices)
    if count is None:
        return None
    n = ceil_root(count ** len(box), height + 1)
    return PaperForm(theorem_grid(box, n, height, cut_flat_axes=True), height, everywhere, n)


def _fewest_cells(
    form_with: Callable[[int], TheoremForm], suffices: Callable[[TheoremForm], bool]
) -> int | None:
    """Return the fewest cells along an axis whose form suffices, given that more never do harm."""
    too_few = 0
    enough = 1
    while not suffices(form_with(enough)):
        if enough >= MAX_CELLS_PER_AXIS:
            return None
        too_few = enough
        enough *= 4
    while enough - too_few > max(1, enough // 2**20):
        middle = (too_few + enough) // 2
        if suffices(form_with(middle)):
            enough = middle
        else:
            too_few = middle
    return enough


def theorem_error_bound(box: np.ndarray, n: int, height: int, modulus: Modulus) -> float:
    """Return Theorem 2.1's ``7 sqrt(d) omega(n**(-(s + 1) / d))``, scaled from the unit cube."""
    d = len(box)
    longest = (box[:, 1] - box[:, 0]).max()
    return float(7 * math.sqrt(d) * modulus(longest * n ** (-(height + 1) / d)))
