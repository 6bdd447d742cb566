"""A value for each cell of the grid, and how far the target can be from it.

With a modulus of continuity, the samples of one output give `CellLimits`, which prove a bound.
Without one they give a `CellEstimate`.
"""

import math
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from sknest._approximators.constructive.forms import TheoremForm
from sknest._approximators.constructive.grid import CellGrid
from sknest._approximators.constructive.jumps import Jump, jump_in_function, jump_in_samples
from sknest._approximators.constructive.neighbours import NeighbourSearch
from sknest._approximators.constructive.pairs import grid_pairs, scattered_pairs, steepest_slope
from sknest._approximators.training_points import TrainingPoints
from sknest._certify.contradictions import (
    ABSOLUTE_FLOOR,
    RELATIVE_FLOOR,
    Contradiction,
    RoundingAllowance,
    SamplePairs,
    find_contradiction,
)
from sknest._certify.modulus import MARGIN, HolderModulus, Modulus
from sknest._utils.progress import blocks
from sknest.exact._domain import Rounding, Target, sample_outputs


class CellLimits(NamedTuple):
    """Up to `noise`, one output lies between these limits at the cells' sample points."""

    lower: np.ndarray
    upper: np.ndarray
    noise: float  # As stated, and from rounding.
    contradiction: Contradiction | None  # Between the samples and the modulus.

    @property
    def values(self) -> np.ndarray:
        return (self.lower + self.upper) / 2

    def error_bound(self, table: np.ndarray, within_cell: float) -> float:
        """Bound the error of a table, if the target changes by at most this within a cell."""
        if self.contradiction is not None:
            return math.inf
        # Float64 rounds both the target's values and the predictions.
        largest = float(max(np.abs(self.lower).max(), np.abs(self.upper).max()))
        noise = self.noise + (largest * RELATIVE_FLOOR + ABSOLUTE_FLOOR)
        at_samples = max((self.upper - table).max(), (table - self.lower).max()) + noise
        return float(at_samples + within_cell) * MARGIN


class CellEstimate(NamedTuple):
    """One output's value in each cell, and a guess at how far it strays from that."""

    values: np.ndarray
    spread: float
    jump: Jump | None

    def error_bound(self, table: np.ndarray) -> float:
        jump_size = 0 if self.jump is None else self.jump.size
        return max(self.spread, jump_size) + np.abs(table - self.values).max()


def noise_with_rounding(
    noise: float, values: np.ndarray, rounding: Rounding, modulus: Modulus, box: np.ndarray
) -> float:
    """Add to the stated noise what a function loses if it returns float32 or float16."""
    if not rounding.is_coarse:
        return noise
    # Such a function has probably rounded its input too.
    error = rounding.error(values) + float(modulus(math.hypot(*rounding.shift(box))))
    # It counts twice, so that the bound also holds against the values that the function returns.
    return noise + 2 * error


def limits_of_function(
    form: TheoremForm, values: np.ndarray, rounding: Rounding, modulus: Modulus, noise: float
) -> list[CellLimits]:
    """Return the limits of each output, given its value in every cell."""
    box = form.grid.box
    shift = rounding.shift(box) if rounding.is_coarse else np.zeros(len(box))
    limits = []
    for y in values.T:
        allowance = RoundingAllowance.of(box, float(np.abs(y).max()), rounding, shift)
        pairs = grid_pairs(form.grid, y, form.anchor)
        contradiction = find_contradiction(modulus, pairs, allowance, noise)
        total_noise = noise_with_rounding(noise, y, rounding, modulus, box)
        limits.append(CellLimits(y, y, total_noise, contradiction))
    return limits


def limits_of_samples(
    grid: CellGrid, samples: TrainingPoints, modulus: Modulus, noise: float, verbose: bool
) -> list[CellLimits]:
    """Return the limits of each output, given scattered samples."""
    X = samples.X
    shift = samples.input_shift
    limits = []
    for y, rounding in zip(samples.Y.T, samples.roundings, strict=True):
        lower, upper = _envelopes(grid, X, y, modulus, verbose, slack=math.hypot(*shift))
        allowance = RoundingAllowance.of(grid.box, float(np.abs(y).max()), rounding, shift)
        # Limits that cross are like two samples at one point. They can show what the pairs miss.
        crossings = SamplePairs(np.zeros(1), lower - upper, partial(_centre, grid))
        pairs = chain(scattered_pairs(X, y), [crossings])
        contradiction = find_contradiction(modulus, pairs, allowance, noise)
        limits.append(CellLimits(lower, upper, noise + rounding.error(y), contradiction))
    return limits


def estimates_of_function(
    f: Target,
    form: TheoremForm,
    values: np.ndarray,
    rounding: Rounding,
    exponent: float,
    noise: float,
) -> list[CellEstimate]:
    """Return an estimate for each output, from its steepest slope and a search for a jump."""
    grid = form.grid
    shift = rounding.shift(grid.box)
    # Rounding the inputs of f costs it as much accuracy as moving them would.
    slack = 2 * math.hypot(*grid.rounding)
    estimates = []
    for output, y in enumerate(values.T):
        slope = steepest_slope(grid_pairs(grid, y, form.anchor), exponent, slack)
        spread = float(HolderModulus(slope, exponent)(grid.cell_radius(form.anchor)))
        total_noise = noise + rounding.error(y)
        one_output = partial(_sample_output, f, values.shape[1], output)
        seen, jump = jump_in_function(one_output, grid, form.anchor, y, total_noise, shift)
        estimates.append(CellEstimate(y, max(spread, seen) + total_noise, jump))
    return estimates


def estimates_of_samples(
    grid: CellGrid, samples: TrainingPoints, exponent: float, verbose: bool
) -> list[CellEstimate]:
    """Return an estimate for each output, given scattered samples.

    An occupied cell takes the mean of its samples, because noise would ruin a slope measured on
    the samples themselves. The empty cells get the Hölder extension of those means. Distances are
    measured in the unit cube, so that the features' units do not matter.
    """
    X = samples.X
    occupied, cell_of_sample = np.unique(grid.locate(X), return_inverse=True)
    shape = tuple(count for count in grid.shape if count > 1) or (1,)
    cube = CellGrid(np.tile([0.0, 1.0], (len(shape), 1)), shape)
    centres = cube.points(occupied)
    estimates = []
    for y in samples.Y.T:
        means = np.bincount(cell_of_sample, y) / np.bincount(cell_of_sample)
        modulus = HolderModulus(steepest_slope(scattered_pairs(centres, means), exponent), exponent)
        lower, upper = _envelopes(cube, centres, means, modulus, verbose)
        values = (lower + upper) / 2
        values[occupied] = means
        between_samples = np.abs(upper - lower).max() / 2 + modulus(cube.cell_radius(0.5))
        at_samples = np.abs(y - means[cell_of_sample]).max()
        jump = jump_in_samples(X[:, 0], y) if X.shape[1] == 1 else None
        estimates.append(CellEstimate(values, float(max(between_samples, at_samples)), jump))
    return estimates


def _envelopes(
    grid: CellGrid, X: np.ndarray, y: np.ndarray, modulus: Modulus, verbose: bool, slack: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value that the samples allow at each cell's centre.

    Any subset of the samples gives valid limits, so the search may leave some out. Each sample may
    have been taken up to `slack` away from its row of X.
    """
    lower = np.empty(grid.n_cells)
    upper = np.empty(grid.n_cells)
    search = NeighbourSearch(X, n_queries=grid.n_cells)
    label = "Filling the cells" if verbose else None
    for cells in blocks(grid.n_cells, search.queries_per_call, label):
        distances, rows = search(grid.points(cells))
        allowed = modulus(distances + slack)
        lower[cells] = (y[rows] - allowed).max(axis=1)
        upper[cells] = (y[rows] + allowed).min(axis=1)
    if not np.isfinite(upper).all():
        raise ValueError(
            "The modulus must be finite between the samples and the cells, but it overflows. "
            "Rescale the data, or state a smaller lipschitz."
        )
    return lower, upper


def _centre(grid: CellGrid, cell: int) -> np.ndarray:
    return grid.points(np.array([cell]))[0]


def _sample_output(f: Target, n_outputs: int, output: int, points: np.ndarray) -> np.ndarray:
    values, _ = sample_outputs(f, points, n_outputs)
    return values[:, output]
