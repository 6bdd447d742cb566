"""Evidence that a target jumps, which no estimate from its slopes can allow for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sknest._approximators.cells import NEARLY_HALF
from sknest._approximators.constructive.grid import CellGrid

# For a function.
_N_STEPS = 8  # The largest steps between cells, which are bisected.
_MAX_HALVINGS = 30
_N_STEADY_HALVINGS = 8  # A jump keeps its size over this many of the last halvings.

# For samples.
_MIN_SAMPLES = 32
_N_BESIDE = 5  # The samples on each side of a step that it is compared with.
_CONTRAST = 10  # A jump is this many times the change among them.


class Jump(NamedTuple):
    size: float
    point: list[float]


def jump_in_function(
    f: Callable[[np.ndarray], np.ndarray],
    grid: CellGrid,
    anchor: float,
    values: np.ndarray,
    noise: float,
    shift: np.ndarray,
) -> tuple[float, Jump | None]:
    """Bisect the largest steps between neighbouring cells, always into the half that holds more.

    The step of a steep slope or a cusp shrinks in the end, and that of a jump does not. Returns the
    largest distance seen between f and its cell's value, and the jump if there is one. `shift` is
    how far f may round its input along each axis.
    """
    cells, axes = _largest_steps(grid.shape, values)
    if len(axes) == 0:
        return 0.0, None
    steps = np.arange(len(axes))
    # The first index of these two is the side of the step.
    ends = np.stack([grid.points(side, anchor) for side in cells])
    end_values = values[cells]
    size_history = [np.abs(end_values[1] - end_values[0])]
    largest_error = 0.0
    finest = np.abs(grid.box).max(axis=1)[axes] * 2.0**-42
    while len(size_history) <= _MAX_HALVINGS and ((ends[1] - ends[0])[steps, axes] > finest).all():
        middles = ends[0] + (ends[1] - ends[0]) * NEARLY_HALF
        middle_values = f(middles)
        errors = np.abs(middle_values - values[grid.locate(middles)])
        largest_error = max(largest_error, float(errors.max()))
        nearer_side = np.abs(middle_values - end_values).argmin(axis=0)
        ends[nearer_side, steps] = middles
        end_values[nearer_side, steps] = middle_values
        size_history.append(np.abs(end_values[1] - end_values[0]))
    if len(size_history) <= _N_STEADY_HALVINGS:
        return largest_error, None

    first_sizes = size_history[0]
    last_sizes = size_history[-1]
    is_steady = last_sizes > 0.95 * size_history[-1 - _N_STEADY_HALVINGS]
    from_rounding = 2 * noise + 4 * first_sizes * np.minimum(shift[axes] / grid.sides[axes], 1)
    sizes = np.where(is_steady & (last_sizes > from_rounding), last_sizes, 0)
    # Beside far larger steps, a small jump does the estimate no harm.
    if sizes.max() <= first_sizes.max() / 4:
        return largest_error, None
    return largest_error, Jump(float(sizes.max()), ends[1, sizes.argmax()].tolist())


def _largest_steps(shape: tuple[int, ...], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two cells of each of the largest steps, of shape (2, n), and the steps' axes."""
    steps = []
    stride = len(values)
    for axis, count in enumerate(shape):
        stride //= count
        if count == 1:
            continue
        sizes = np.abs(np.diff(values.reshape(-1, count, stride), axis=1))
        n_largest = min(_N_STEPS, sizes.size)
        for index in np.argpartition(sizes, -n_largest, axis=None)[-n_largest:].tolist():
            # Each block of `sizes` before this one is a stride shorter than in `values`.
            cell = index + index // ((count - 1) * stride) * stride
            steps.append((sizes.flat[index], cell, cell + stride, axis))
    largest = sorted(steps, reverse=True)[:_N_STEPS]
    rows = [(cell, neighbour, axis) for size, cell, neighbour, axis in largest if size > 0]
    table = np.array(rows, dtype=np.int64).reshape(-1, 3).T
    return table[:2], table[2]


def jump_in_samples(x: np.ndarray, y: np.ndarray) -> Jump | None:
    """Look along one feature for a step far larger than the changes on both sides of it."""
    if len(np.unique(x)) < _MIN_SAMPLES:
        return None
    order = np.argsort(x, kind="stable")
    x = x[order]
    y = y[order]
    n = _N_BESIDE
    window_changes = np.ptp(sliding_window_view(y, n), axis=1)
    window_widths = x[n - 1 :] - x[: 1 - n]
    steps = np.abs(np.diff(y))[n - 1 : 1 - n]
    gaps = np.diff(x)[n - 1 : 1 - n]
    # Across a wide gap in the samples, the slopes beside it account for a larger step.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        before = window_changes[:-n] * np.maximum(gaps / window_widths[:-n], 1)
        after = window_changes[n:] * np.maximum(gaps / window_widths[n:], 1)
    sizes = np.where(steps / _CONTRAST > np.maximum(before, after), steps, 0)
    if sizes.max() <= steps.max() / 4:
        return None
    return Jump(float(sizes.max()), [float(x[sizes.argmax() + n])])
