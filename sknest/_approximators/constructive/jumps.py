"""Evidence that a target jumps, which no estimate from its slopes can allow for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sknest._approximators.grid import NEARLY_HALF, Grid

_N_PAIRS, _N_HALVINGS, _N_RECENT = 8, 30, 8
_N_BESIDE, _LEAST_SAMPLES, _CONTRAST = 5, 32, 10


class Jump(NamedTuple):
    size: float
    point: list[float]


def follow_steps(
    f: Callable[[np.ndarray], np.ndarray],
    grid: Grid,
    anchor: float,
    values: np.ndarray,
    noise: float,
    shift: np.ndarray,
) -> tuple[float, Jump | None]:
    """Bisect the largest steps between neighbouring cells, always into the half that holds more.

    A steep slope or a cusp gives way in the end, and a jump does not. Returns the largest distance
    seen between f and its cell's value, and the jump. `shift` is how far f may round its input.
    """
    cells, axes = _largest_steps(grid.shape, values)
    if not len(axes):
        return 0.0, None
    ends = np.stack([grid.points(side, anchor) for side in cells])
    heights, pairs = values[cells], np.arange(len(axes))
    history, seen = [np.abs(heights[1] - heights[0])], 0.0
    finest = np.abs(grid.box).max(axis=1)[axes] * 2.0**-42
    while len(history) <= _N_HALVINGS and ((ends[1] - ends[0])[pairs, axes] > finest).all():
        middles = ends[0] + (ends[1] - ends[0]) * NEARLY_HALF
        found = f(middles)
        seen = max(seen, float(np.abs(found - values[grid.locate(middles)]).max()))
        replaced = (np.abs(found - heights[0]) > np.abs(found - heights[1])).astype(int)
        ends[replaced, pairs], heights[replaced, pairs] = middles, found
        history.append(np.abs(heights[1] - heights[0]))
    if len(history) <= _N_RECENT:
        return seen, None
    first, recent, last = history[0], history[-1 - _N_RECENT], history[-1]
    explained = 2 * noise + 4 * first * np.minimum(shift[axes] / grid.sides[axes], 1)
    sizes = np.where((last > 0.95 * recent) & (last > explained), last, 0)
    # Beside far larger steps, a small jump does the estimate no harm.
    if sizes.max() <= first.max() / 4:
        return seen, None
    return seen, Jump(float(sizes.max()), ends[1, sizes.argmax()].tolist())


def _largest_steps(shape: tuple[int, ...], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two cells of each of the largest steps, of shape (2, n), and the steps' axes."""
    steps, stride = [], len(values)
    for axis, count in enumerate(shape):
        stride //= count
        gaps = np.abs(np.diff(values.reshape(-1, count, stride), axis=1))
        if gaps.size:
            n = min(_N_PAIRS, gaps.size)
            for place in np.argpartition(gaps, -n, axis=None)[-n:].tolist():
                cell = place + place // ((count - 1) * stride) * stride
                steps.append((gaps.flat[place], cell, cell + stride, axis))
    largest = [step[1:] for step in sorted(steps, reverse=True)[:_N_PAIRS] if step[0] > 0]
    table = np.array(largest, dtype=np.int64).reshape(-1, 3).T
    return table[:2], table[2]


def between_samples(x: np.ndarray, y: np.ndarray) -> Jump | None:
    """Look along one feature for a step that dwarfs the changes and the slopes on both sides."""
    if len(np.unique(x)) < _LEAST_SAMPLES:
        return None
    order, n = np.argsort(x, kind="stable"), _N_BESIDE
    x, y = x[order], y[order]
    ranges, spans = np.ptp(sliding_window_view(y, n), axis=1), x[n - 1 :] - x[: 1 - n]
    steps, gaps = np.abs(np.diff(y))[n - 1 : 1 - n], np.diff(x)[n - 1 : 1 - n]
    # Across a void in the samples, the slopes beside it account for a larger step.
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        before = ranges[:-n] * np.maximum(gaps / spans[:-n], 1)
        after = ranges[n:] * np.maximum(gaps / spans[n:], 1)
    sizes = np.where(steps / _CONTRAST > np.maximum(before, after), steps, 0)
    if sizes.max() <= steps.max() / 4:
        return None
    return Jump(float(sizes.max()), [float(x[sizes.argmax() + n])])
