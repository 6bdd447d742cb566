"""How far a folded function of one variable can stray from its chord over an interval.

The function is piecewise linear, and its slope changes at each knot. If the slope rises by ``p`` in
all over a width ``w``, the function lies at most ``p w / 4`` below the chord. Likewise the falls
put it above. Running sums over the knots give both totals from two searches.

That is loose for a function whose slope rises and falls by turns, as a learned function of an input
does. The distance from the chord is greatest at a knot, so visiting each knot in the interval gives
it exactly. That is done where it is cheap: if a step has few knots, or few functions.
"""

from typing import Any, Self

import numpy as np

from sknest._model.folded import EvenPieces, Hinges, Ramps, ReLU

# Knots this close are merged. One ramp ends where the next begins, but for float32's rounding.
_MERGE_DISTANCE = 2.0**-18
_FEW_KNOTS = 4  # Visiting all of these takes no longer than a search among them.
_MAX_VISITED_KNOTS = 64  # In one interval. With more, the running sums give the bound.


class ChordError:
    """The chord errors of one folded step, in which several functions may share a row of knots.

    `knots` has shape (n_rows, n_knots), and `slope_changes` (n_rows, n_functions, n_knots). `slope`
    and `offset` give the size of each function's linear part, which matters only for rounding.
    If `has_few_functions`, the knots in each interval are visited even if there are many.
    """

    def __init__(
        self,
        knots: np.ndarray,
        slope_changes: np.ndarray,
        slope: np.ndarray | float = 0,
        offset: np.ndarray | float = 0,
        has_few_functions: bool = False,
    ) -> None:
        self._has_few_functions = has_few_functions
        order = knots.argsort(axis=1)
        knots = np.take_along_axis(knots, order, 1)
        slope_changes = np.take_along_axis(slope_changes, order[:, None], 2)
        n_rows, n_functions, self.n_knots = slope_changes.shape
        self._knots = knots
        self._slope_changes = slope_changes

        # Changes that nearly cancel would count twice, so those of close knots are added first.
        self._group_starts = knots.copy()  # For each knot, the first of those that it merges with.
        self._group_ends = knots.copy()
        amounts = np.zeros((3, n_rows, n_functions, self.n_knots + 1))
        rises, falls, merging_errors = amounts[..., 1:]
        self._merged: list[tuple[np.ndarray, np.ndarray]] = []  # Each row's knots and changes.
        for row, row_knots in enumerate(knots):
            is_start = np.diff(row_knots, prepend=-np.inf) > _MERGE_DISTANCE * (1 + abs(row_knots))
            starts = np.flatnonzero(is_start)
            group_of_knot = is_start.cumsum() - 1
            self._group_starts[row] = row_knots[starts][group_of_knot]
            self._group_ends[row] = np.maximum.reduceat(row_knots, starts)[group_of_knot]
            merged = np.add.reduceat(slope_changes[row], starts, axis=1)
            self._merged.append((row_knots[starts], merged))
            rises[row][:, starts] = merged.clip(min=0)
            falls[row][:, starts] = -merged.clip(max=0)
            merging_errors[row] = abs(slope_changes[row]) * (row_knots - self._group_starts[row])
        # Of shape (n_rows, 3, n_functions, n_knots + 1). Each sum starts at zero.
        self._running_sums = np.ascontiguousarray(amounts.cumsum(axis=3).swapaxes(0, 1))
        # The other rows hold only straight lines, which need no search.
        self._bent_rows = np.flatnonzero(slope_changes.any(axis=(1, 2))).tolist()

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
            return cls(
                knots, np.dstack([at_starts, -at_starts]), offset=size, has_few_functions=True
            )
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
        bound_row = self._visit_all_knots if self.n_knots <= _FEW_KNOTS else self._search_knots
        for row in self._bent_rows:
            row_below, row_above = bound_row(row, low[row, 0], high[row, 0], rounding)
            below[row] += row_below
            above[row] += row_above
        return below.reshape(-1, n_boxes), above.reshape(-1, n_boxes)

    def _visit_all_knots(
        self, row: int, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one row's distances from its chords, as (n_functions, n_intervals)."""
        # A knot that is moved to the nearer end of the interval bends nothing inside it.
        positions = np.minimum(np.maximum(self._knots[row, :, None], low), high)
        below, above = _exact_errors(positions, self._slope_changes[row, ..., None], low, high)
        error = rounding * self._steepness[row] * (high - low)
        return below + error, above + error

    def _search_knots(
        self, row: int, low: np.ndarray, high: np.ndarray, rounding: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bound one row's distances from its chords, as (n_functions, n_intervals)."""
        start = self._group_ends[row].searchsorted(low)
        stop = self._group_starts[row].searchsorted(high, side="right")
        sums = self._running_sums[row]
        rises, falls, merging_errors = sums.take(stop, axis=2) - sums.take(start, axis=2)
        widths = high - low
        below = rises * (widths / 4)
        above = falls * (widths / 4)
        if self._has_few_functions:
            exact_below, exact_above = _visit_knots_inside(*self._merged[row], low, high)
            error = rounding * self._steepness[row] * widths
            below = np.minimum(below, exact_below + error)
            above = np.minimum(above, exact_above + error)
        return below + merging_errors, above + merging_errors


def _visit_knots_inside(
    knots: np.ndarray, slope_changes: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `_exact_errors`, or infinity where an interval holds too many knots to visit.

    `knots` are sorted, and `slope_changes` has shape (n_functions, n_knots).
    """
    start = knots.searchsorted(low, side="right")
    n_inside = knots.searchsorted(high) - start
    is_visited = n_inside <= _MAX_VISITED_KNOTS
    # All intervals get as many knots. The spare ones lie at the high end, and change no slope.
    offsets = np.arange(n_inside[is_visited].max(initial=0))[:, None]
    is_inside = offsets < n_inside
    indices = np.where(is_inside, start + offsets, 0)
    positions = np.where(is_inside, knots[indices], high)
    changes = slope_changes.take(indices, axis=1) * is_inside
    below, above = _exact_errors(positions, changes, low, high)
    return np.where(is_visited, below, np.inf), np.where(is_visited, above, np.inf)


def _exact_errors(
    knots: np.ndarray, slope_changes: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each function lies below its chord, and how far above, but for rounding.

    `knots` has shape (n_knots, n_intervals), and each column is sorted and within its interval.
    `slope_changes` broadcasts to (n_functions, n_knots, n_intervals).
    """
    # The function less its chord is zero at both ends, which settles its slope at the low end.
    slope = -(slope_changes * ((high - knots) / (high - low))).sum(axis=1)
    height = np.zeros_like(slope)
    lowest = np.zeros_like(slope)
    highest = np.zeros_like(slope)
    previous_knot = low
    for index, knot in enumerate(knots):
        height += slope * (knot - previous_knot)
        np.minimum(lowest, height, out=lowest)
        np.maximum(highest, height, out=highest)
        slope += slope_changes[:, index]
        previous_knot = knot
    return -lowest, highest
