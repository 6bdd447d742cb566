"""The shape of the grid that `fit` chooses, when neither `n` nor `tol` is given."""

import math
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from sknest._approximators.cells import unit_position
from sknest._approximators.constructive.grid import near_cubic_shape

# Past this, the samples rather than the cells limit the accuracy of almost any data set.
MAX_AUTOMATIC_CELLS = 2**18
_MAX_SEARCH_VALUES = 2_000_000  # Rows times features. A larger table chooses its grid on a sample.
# Each turns the cells along an axis into ``count * factor + extra``.
_REFINEMENTS = ((1, 1), (1, 2), (2, 2), (4, 4))


def dense_shape(widths: np.ndarray, n_samples: int, max_cells: int) -> tuple[int, ...] | None:
    """Return near-cubic cells, many for each sample, or None if there are too many features."""
    n_cells = min(max(64 * n_samples, 4096), max_cells)

    def size(finest: int) -> int:
        return math.prod(near_cubic_shape(widths, finest))

    finest = bisect_right(range(1, n_cells + 1), n_cells, key=size)
    return near_cubic_shape(widths, finest) if finest >= 6 else None


def greedy_shape(box: np.ndarray, X: np.ndarray, Y: np.ndarray, max_cells: int) -> tuple[int, ...]:
    """Refine the grid one move at a time, while the leave-one-out error of the cell means falls.

    Each column of Y counts in proportion to its own spread.
    """
    shape = (1,) * len(box)
    max_rows = max(_MAX_SEARCH_VALUES // (len(box) * Y.shape[1]), 2000)
    if len(Y) > max_rows:
        rows = np.random.default_rng(0).choice(len(Y), max_rows, replace=False)
        X = X[rows]
        Y = Y[rows]
    # Scaling by the range first keeps the squares within that of a float.
    scaled = [(y - y.mean()) / np.ptp(y) for y in Y.T if np.ptp(y) > 0]
    if not scaled:
        return shape
    outputs = np.array([y / y.std() for y in scaled])
    positions = [unit_position(x, *ends) for x, ends in zip(X.T, box.tolist(), strict=True)]
    varying_axes = [axis for axis, position in enumerate(positions) if np.ptp(position) > 0]

    def loss(predictions: np.ndarray) -> float:
        return float(np.sum((predictions - outputs) ** 2))

    predictions = _leave_one_out_means(positions, outputs, shape, fallback=outputs)
    while True:
        best_shape = shape
        best_predictions = predictions
        for finer in _finer_shapes(shape, varying_axes):
            if math.prod(finer) <= max_cells:
                # A sample that is alone in its cell keeps its prediction from the coarser grid.
                candidate = _leave_one_out_means(positions, outputs, finer, fallback=predictions)
                if loss(candidate) < loss(best_predictions):
                    best_shape = finer
                    best_predictions = candidate
        if loss(best_predictions) >= 0.99 * loss(predictions):
            return shape
        shape = best_shape
        predictions = best_predictions


def _leave_one_out_means(
    positions: list[np.ndarray], outputs: np.ndarray, shape: tuple[int, ...], fallback: np.ndarray
) -> np.ndarray:
    """Predict each sample by the mean of the others in its cell, or by `fallback` if it is alone.

    `outputs`, `fallback` and the result have shape (n_outputs, n_samples).
    """
    cells = np.zeros(outputs.shape[1], dtype=np.int64)
    for position, count in zip(positions, shape, strict=True):
        if count > 1:
            cells = cells * count + np.minimum((position * count).astype(np.int64), count - 1)
    n_others = np.bincount(cells)[cells] - 1
    sums = np.array([np.bincount(cells, y)[cells] - y for y in outputs])
    return np.where(n_others > 0, sums / np.maximum(n_others, 1), fallback)


def _finer_shapes(shape: tuple[int, ...], axes: list[int]) -> Iterator[tuple[int, ...]]:
    """Refine each axis alone, and all together: no single axis reveals a pure interaction."""
    each_alone = [[axis] for axis in axes]
    for refined_axes in [*each_alone, axes]:
        for factor, extra in _REFINEMENTS:
            finer = list(shape)
            for axis in refined_axes:
                finer[axis] = shape[axis] * factor + extra
            yield tuple(finer)
