"""From scattered samples to a value in every cell of a grid."""

import math
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from sknest._approximators.grid import Grid, near_cubic_shape, unit_position
from sknest._approximators.modulus import Modulus, steepest_slope
from sknest._approximators.neighbours import finder, sample_pairs
from sknest._utils.progress import blocks

# Past this, the samples rather than the cells limit the accuracy of almost any data set.
MAX_AUTOMATIC_CELLS = 2**18
_MAX_SEARCH_VALUES = 2_000_000  # Rows times features. A larger table chooses its grid on a sample.


def envelopes(
    grid: Grid, X: np.ndarray, y: np.ndarray, modulus: Modulus, verbose: bool, blur: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value that the samples allow at each cell's centre.

    Any subset of the samples gives valid limits, so `finder` may leave some out. Each sample
    may have been taken up to `blur` away from its row of X.
    """
    lower, upper = np.empty(grid.n_cells), np.empty(grid.n_cells)
    find, per_call = finder(X, grid.n_cells)
    for cells in blocks(grid.n_cells, per_call, "Filling the cells" if verbose else None):
        distances, rows = find(grid.points(cells))
        allowed = modulus(distances + blur)
        lower[cells], upper[cells] = (y[rows] - allowed).max(1), (y[rows] + allowed).min(1)
    if not np.isfinite(upper).all():
        raise ValueError(
            "The modulus must be finite between the samples and the cells, but it overflows. "
            "Rescale the data, or state a smaller lipschitz."
        )
    return lower, upper


def extended_means(
    grid: Grid, X: np.ndarray, y: np.ndarray, exponent: float, verbose: bool
) -> tuple[np.ndarray, float]:
    """Fill a grid when no modulus is known. Returns the values, and an estimate of their error.

    An occupied cell takes the mean of its samples, because noise would ruin a slope measured on
    the samples themselves. The empty cells get the Hölder extension of those means. Distances are
    measured in the unit cube, so that the features' units do not matter.
    """
    occupied, members = np.unique(grid.locate(X), return_inverse=True)
    means = np.bincount(members, y) / np.bincount(members)
    shape = tuple(count for count in grid.shape if count > 1) or (1,)
    cube = Grid(np.tile([0.0, 1.0], (len(shape), 1)), shape)
    centres = cube.points(occupied)
    modulus = Modulus.holder(steepest_slope(sample_pairs(centres, means), exponent), exponent)
    lower, upper = envelopes(cube, centres, means, modulus, verbose)
    values = (lower + upper) / 2
    values[occupied] = means
    between = np.abs(upper - lower).max() / 2 + modulus(cube.reach(0.5))
    return values, float(max(between, np.abs(y - means[members]).max()))


def dense_shape(widths: np.ndarray, n_samples: int, max_cells: int) -> tuple[int, ...] | None:
    """Return near-cubic cells, many for each sample; None if there are too many features."""
    wanted = min(max(64 * n_samples, 4096), max_cells)
    counts = range(1, wanted + 1)  # Along the longest axis.
    finest = bisect_right(counts, wanted, key=lambda k: math.prod(near_cubic_shape(widths, k)))
    return near_cubic_shape(widths, finest) if finest >= 6 else None


def greedy_shape(box: np.ndarray, X: np.ndarray, Y: np.ndarray, max_cells: int) -> tuple[int, ...]:
    """Refine the grid one move at a time, while the leave-one-out error of the cell means falls.

    Each column of Y counts in proportion to its own spread.
    """
    shape = (1,) * len(box)
    if len(Y) > (affordable := max(_MAX_SEARCH_VALUES // (len(box) * Y.shape[1]), 2000)):
        rows = np.random.default_rng(0).choice(len(Y), affordable, replace=False)
        X, Y = X[rows], Y[rows]
    # Scaling by the range first keeps the squares within that of a float.
    scaled = [(y - y.mean()) / np.ptp(y) for y in Y.T if np.ptp(y) > 0]
    if not scaled:
        return shape
    outputs = np.array([y / y.std() for y in scaled])
    positions = [unit_position(x, *ends) for x, ends in zip(X.T, box.tolist(), strict=True)]
    axes = [axis for axis, position in enumerate(positions) if np.ptp(position) > 0]

    def left_out(shape: tuple[int, ...], fallback: np.ndarray) -> np.ndarray:
        cells = np.zeros(len(Y), dtype=np.int64)
        for position, count in zip(positions, shape, strict=True):
            if count > 1:
                cells = cells * count + np.minimum((position * count).astype(np.int64), count - 1)
        others = np.bincount(cells)[cells] - 1
        sums = np.array([np.bincount(cells, y)[cells] - y for y in outputs])
        return np.where(others > 0, sums / np.maximum(others, 1), fallback)

    def loss(predicted: np.ndarray) -> float:
        return float(np.sum((predicted - outputs) ** 2))

    best = left_out(shape, outputs)
    while True:
        # A sample that is alone in its cell keeps its prediction from the coarser grid.
        start, coarser = shape, best
        for move in _refinements(start, axes):
            if math.prod(move) <= max_cells:
                predicted = left_out(move, coarser)
                if loss(predicted) < loss(best):
                    shape, best = move, predicted
        if loss(best) >= 0.99 * loss(coarser):
            return start


def _refinements(shape: tuple[int, ...], axes: list[int]) -> Iterator[tuple[int, ...]]:
    """Refine each axis alone, and all together: no single axis reveals a pure interaction."""
    for moving in (*({axis} for axis in axes), set(axes)):
        for factor, extra in ((1, 1), (1, 2), (2, 2), (4, 4)):
            yield tuple(k * factor + extra if i in moving else k for i, k in enumerate(shape))
