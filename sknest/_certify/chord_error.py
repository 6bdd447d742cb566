"""How far a folded function of one variable can stray from its chord over an interval.

The function is piecewise linear, and its slope changes at each knot. If the slope rises by ``p`` in
all over a width ``w``, the function lies at most ``p w / 4`` below the chord. Likewise the falls
put it above. Running sums over the knots give both totals from two searches.
"""

from typing import Any, Self

import numpy as np

from sknest._model.folded import EvenPieces, Hinges, Ramps, ReLU

# Knots this close are merged. One ramp ends where the next begins, but for float32's rounding.
_MERGE_DISTANCE = 2.0**-18


class ChordError:
    """The chord errors of one folded step, in which several functions may share a row of knots.

    `knots` has shape (n_rows, n_knots), and `slope_changes` (n_rows, n_functions, n_knots). `slope`
    and `offset` give the size of each function's linear part, which matters only for rounding.
    """

    def __init__(
        self,
        knots: np.ndarray,
        slope_changes: np.ndarray,
        slope: np.ndarray | float = 0,
        offset: np.ndarray | float = 0,
    ) -> None:
        order = knots.argsort(axis=1)
        knots = np.take_along_axis(knots, order, 1)
        slope_changes = np.take_along_axis(slope_changes, order[:, None], 2)
        n_rows, n_functions, self.n_knots = slope_changes.shape

        # Changes that nearly cancel would count twice, so those of close knots are added first.
        self._group_starts = knots.copy()  # For each knot, the first of those that it merges with.
        self._group_ends = knots.copy()
        amounts = np.zeros((3, n_rows, n_functions, self.n_knots + 1))
        rises, falls, merging_errors = amounts[..., 1:]
        for row, row_knots in enumerate(knots):
            is_start = np.diff(row_knots, prepend=-np.inf) > _MERGE_DISTANCE * (1 + abs(row_knots))
            starts = np.flatnonzero(is_start)
            group_of_knot = is_start.cumsum() - 1
            self._group_starts[row] = row_knots[starts][group_of_knot]
            self._group_ends[row] = np.maximum.reduceat(row_knots, starts)[group_of_knot]
            merged = np.add.reduceat(slope_changes[row], starts, axis=1)
            rises[row][:, starts] = merged.clip(min=0)
            falls[row][:, starts] = -merged.clip(max=0)
            merging_errors[row] = abs(slope_changes[row]) * (row_knots - self._group_starts[row])
        # Of shape (n_rows, 3, n_functions, n_knots + 1). Each sum starts at zero.
        self._running_sums = np.ascontiguousarray(amounts.cumsum(axis=3).swapaxes(0, 1))
        # The other rows hold only straight lines, which need no search.
        self._bent_rows = np.flatnonzero(slope_changes.any(axis=(1, 2)))

        # ``steepness * abs(z) + size`` bounds the sum of the sizes of a function's terms at z.
        self._steepness = (abs(slope_changes).sum(axis=2) + abs(slope))[..., None]
        self._size = (abs(slope_changes * knots[:, None]).sum(axis=2) + abs(offset))[..., None]

    @classmethod
    def of(cls, step: Any) -> Self:
        """Read the knots of a step of the folded form."""
        if isinstance(step, ReLU):
            return cls(np.zeros((1, 1)), np.ones((1, 1, 1)))
        if isinstance(step, Hinges):  # The first knot is minus infinity, and gives a line.
            return cls(step.knots[:, 1:, 0], step.gains[..., 1:], step.gains[..., 0], step.offset)
        if isinstance(step, EvenPieces) and step.degree == 1:
            heights, slopes = step.coefficients
            n_functions, n_pieces = heights.shape
            knots = np.tile(step.start + step.spacing * np.arange(1, n_pieces), (n_functions, 1))
            size = abs(heights).max(axis=1) + n_pieces * step.spacing * abs(slopes).max(axis=1)
            return cls(knots, np.diff(slopes)[:, None], slopes[:, :1], size[:, None])
        if isinstance(step, Ramps):  # Each is a line, clipped to [-0.5, 0.5].
            slopes = step.slopes[..., 0]
            intercepts = step.intercepts[..., 0]
            divisors = np.where(slopes != 0, slopes, np.inf)
            knots = np.hstack([(-0.5 - intercepts) / divisors, (0.5 - intercepts) / divisors])
            at_starts = step.weight * abs(slopes[:, None])
            size = (abs(step.weight) * (1 + abs(intercepts[:, None]))).sum(axis=2)
            return cls(knots, np.dstack([at_starts, -at_starts]), offset=size)
        # A guess would prove a false bound.
        raise NotImplementedError(f"The knots of a {type(step).__name__} step are not known.")

    def __call__(
        self, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each function may lie below its chord, and how far above.

        `low` and `high` have a column for each box, and a row for each row of knots. If there is
        only one row of knots, they may have any number of rows.
        """
        n_rows = len(self._running_sums)
        n_boxes = low.shape[1]
        low = low.reshape(n_rows, 1, -1)
        high = high.reshape(n_rows, 1, -1)
        below = rounding * (self._steepness * np.maximum(-low, high) + self._size)
        above = below.copy()
        for row in self._bent_rows:
            start = self._group_ends[row].searchsorted(low[row, 0])
            stop = self._group_starts[row].searchsorted(high[row, 0], side="right")
            sums = self._running_sums[row]
            rises, falls, errors = sums.take(stop, axis=2) - sums.take(start, axis=2)
            errors += below[row]
            quarter_widths = (high[row] - low[row]) / 4
            below[row] = rises * quarter_widths + errors
            above[row] = falls * quarter_widths + errors
        return below.reshape(-1, n_boxes), above.reshape(-1, n_boxes)
