"""Find the few rows whose y cannot belong to the function that the others show.

A suspect has failed only if it misses its prediction by far more than other rows do, and nothing
speaks for it. Around a real peak or a cliff, the neighbours are hard to predict too. At the edge of
a design, a function may rise more steeply than anything inside shows.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial import KDTree

from sknest._model.parts.modes import MAX_PLAIN_OUTPUTS
from sknest._surrogate.process.fit import ProcessInputs
from sknest._surrogate.process.likelihood import Observations
from sknest._surrogate.suspects import MAX_SHARE, MAX_VALUE, MIN_MISS, PLACEHOLDER, find_suspects

_MIN_ROWS = 15  # Fewer cannot tell a failure from a feature.
_N_SUMMARIES = 3  # Of many outputs, so many combinations are searched.

# A failed run misses by at least both of these.
_FEW_ROWS = 24  # On so many rows, one typical deviation of y. That falls as their square.
_TIMES_USUAL_MISS = 10.0  # The root mean square, over the rows that are kept.

# These tell when something speaks for it all the same.
_COMMON_SHARE = 0.9  # Of the rows. Their misses and their values count as common.
_TIMES_COMMON_MISS = 5.0  # A row on the flank of a peak misses by more than this.
_MAX_PEAK_OVER_FLANK = 100.0
_TIMES_NEIGHBOURS = 5.0
_TIMES_NEIGHBOURS_ON_SUMMIT = 20.0
_INNER_SHARE = 0.7  # Of the rows. The others, further from the centre, are the edge.
_LONE_GAP = 0.25  # Of an input's range. No other row comes this near to a lone one.
_LONG_TAIL = 10.0  # y has one if it reaches this many median absolute deviations.
_TAIL_REACH = 3.0  # A value within this factor of the tail's end is one more of its kind.


def find_failed_runs(
    inputs: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    is_out_of_time: Callable[[], bool] = lambda: False,
) -> np.ndarray:
    """Mark the rows in which any target has failed. ``y`` has a column for each target."""
    # Equal rows are judged as one. A row that was repeated more than is usual has been confirmed.
    _, firsts, inverse, counts = np.unique(
        np.hstack([inputs, y]), axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    if len(firsts) < _MIN_ROWS:
        return np.zeros(len(y), dtype=bool)
    is_confirmed = counts > np.median(counts)

    distinct = ProcessInputs.of(inputs[firsts], weight[firsts] / weight[firsts].mean())
    has_failed = np.zeros(len(firsts), dtype=bool)
    for values in _summaries(y[firsts]):
        rows = distinct.observe(values[:, None], known_noise=None)
        is_failure = _find_in(rows, is_out_of_time)
        if is_failure.any():
            is_excused = is_confirmed | _is_alone(rows.X)
            is_excused |= _belongs_to_long_tail(rows, is_failure, is_out_of_time)
            has_failed |= is_failure & (~is_excused | (abs(values) > PLACEHOLDER))
    return has_failed[inverse.ravel()]


def _summaries(y: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each target, or some combinations of many, in typical deviations from its median."""
    if y.shape[1] > MAX_PLAIN_OUTPUTS:
        # The outputs keep their own sizes, as the tails of a curve are spiky by nature.
        offsets = y - np.median(y, axis=0)
        largest = abs(offsets).max(axis=1, keepdims=True)
        limit = MAX_VALUE * np.median(largest)
        bounded = offsets * np.divide(limit, largest, np.ones_like(largest), where=largest > limit)
        _, _, directions = np.linalg.svd(bounded, full_matrices=False)
        deviation = _typical_deviation(offsets @ directions[0])
        columns = [(offsets @ direction, deviation) for direction in directions[:_N_SUMMARIES]]
    else:
        columns = [(values, _typical_deviation(values)) for values in y.T]
    for values, deviation in columns:
        if deviation > 0:
            yield (values - np.median(values)) / deviation


def _typical_deviation(values: np.ndarray) -> float:
    """Return about the standard deviation, which the failed runs do not affect."""
    return float(np.quantile(abs(values - np.median(values)), 1 - MAX_SHARE, method="lower")) / 1.5


def _find_in(rows: Observations, is_out_of_time: Callable[[], bool]) -> np.ndarray:
    """Mark the rows that miss by far, and that their neighbours do not support."""
    n_rows, n_inputs = rows.X.shape
    is_suspect, misses, length_scales = find_suspects(rows, is_out_of_time)
    misses = misses * np.sqrt(rows.weight)
    usual_miss = np.sqrt(np.mean(misses[~is_suspect] ** 2))
    least_miss = max(MIN_MISS, (_FEW_ROWS / n_rows) ** 2, _TIMES_USUAL_MISS * usual_miss)
    is_far = is_suspect & (abs(misses) > least_miss)
    if not is_far.any():
        return is_far

    has_failed = is_far.copy()
    candidates = np.flatnonzero(is_far)
    # A peak need not follow the length scales of the rest, so plain distances count too.
    for X in rows.X, rows.X / length_scales:
        surroundings = _Surroundings(X, rows.y[:, 0], misses, is_far)
        _, nearest = KDTree(X).query(X[candidates], min(2 * n_inputs + 3, n_rows // 3))
        for row, rows_around in zip(candidates.tolist(), nearest, strict=True):
            neighbours = rows_around[rows_around != row]
            flank = surroundings.flank(row, neighbours)
            if len(flank) or surroundings.are_steep(row, neighbours):
                has_failed[[row, *flank]] = False
    return has_failed


class _Surroundings:
    """What the neighbours of a far row, the nearest first, say of it."""

    def __init__(
        self, X: np.ndarray, y: np.ndarray, misses: np.ndarray, is_far: np.ndarray
    ) -> None:
        self.y = y
        self.misses = misses
        self.is_far = is_far
        self.common_miss = np.quantile(abs(misses[~is_far]), _COMMON_SHARE)
        radii = np.linalg.norm(X, axis=1)
        self.is_on_edge = radii >= np.quantile(radii, _INNER_SHARE)

    def flank(self, row: int, neighbours: np.ndarray) -> np.ndarray:
        """Return the nearest ones, as long as all but one miss in the same direction as the row."""
        size = abs(self.misses[row])
        heights = np.sign(self.misses[row]) * self.misses[neighbours]
        least = max(_TIMES_COMMON_MISS * self.common_miss, size / _MAX_PEAK_OVER_FLANK)
        is_on_flank = (least < heights) & (heights < size * _MAX_PEAK_OVER_FLANK)
        if abs(self.y[row]) > PLACEHOLDER:
            is_on_flank &= self.y[neighbours] != self.y[row]
        return neighbours[is_on_flank & (np.cumsum(~is_on_flank) <= 1)]

    def are_steep(self, row: int, neighbours: np.ndarray) -> bool:
        """Tell whether they are hard to predict too, or lead up to the row."""
        heights = np.sign(self.misses[row]) * self.y
        kept = neighbours[~self.is_far[neighbours]]
        is_on_summit = (heights[kept[:1]] >= np.quantile(heights, _COMMON_SHARE)).any()
        if is_on_summit and self.is_on_edge[row] and abs(self.y[row]) < PLACEHOLDER:
            return True
        factor = _TIMES_NEIGHBOURS_ON_SUMMIT if is_on_summit else _TIMES_NEIGHBOURS
        return abs(self.misses[row]) < factor * abs(self.misses[kept]).max(initial=0)


def _is_alone(X: np.ndarray) -> np.ndarray:
    """Mark the rows that alone reach far out in some input, as when one is varied at a time."""
    lowest, second_lowest, second_highest, highest = np.sort(X, axis=0)[[0, 1, -2, -1]]
    gap = _LONE_GAP * (highest - lowest)
    return ((second_lowest - X > gap) | (X - second_highest > gap)).any(axis=1)


def _belongs_to_long_tail(
    rows: Observations, is_far: np.ndarray, is_out_of_time: Callable[[], bool]
) -> np.ndarray:
    """A function that spans decades is steep at its top, but its logarithm is not."""
    y = rows.y[:, 0]
    median_size = np.median(abs(y))
    extreme = y[~is_far][abs(y[~is_far]).argmax()]
    if not 0 < _LONG_TAIL * median_size < abs(extreme):
        return np.zeros_like(is_far)
    is_far_in_logs = _find_in(rows._replace(y=np.arcsinh(rows.y / median_size)), is_out_of_time)
    is_in_reach = (y / extreme > 1 / _TAIL_REACH) & (y / extreme < _TAIL_REACH)
    return is_in_reach | ~is_far_in_logs
