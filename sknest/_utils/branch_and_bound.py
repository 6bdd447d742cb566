"""Prove an upper bound on a function over a box, by halving the boxes whose bounds are highest.

The search knows nothing about the function. The caller bounds it on many boxes at once, in floats
or in rationals. The result is true whenever the search stops, since its boxes always cover the
whole and it does no arithmetic on their bounds.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sknest._utils.intervals import Interval

# The share of the open boxes that one round halves. Halving only the highest would waste no work,
# but would leave the caller nothing to vectorise.
_SHARE_PER_ROUND = 0.25


class Maximum(NamedTuple):
    """What is known of the greatest value of a function."""

    bound: Any = math.inf  # It is proved that no value exceeds this.
    value: Any = -math.inf  # The greatest value that was seen.
    point: Any = None  # Where it was seen.


class BoxBounds(NamedTuple):
    """What the caller finds on each of some boxes. Only `upper` has to be proved."""

    upper: np.ndarray  # (n_boxes,): no value in the box exceeds it. It may be inf, but not NaN.
    points: np.ndarray  # (n_boxes, n_axes): a point of the box, such as its centre.
    values: np.ndarray  # (n_boxes,): the value at that point.
    split_axes: np.ndarray  # (n_boxes,): the axis along which the box is best halved.


def maximize(
    bound_boxes: Callable[[Interval], BoxBounds],
    box: Interval,
    *,
    tolerance: Any,
    max_boxes: int,
    min_width: Any = 0,
    start: Maximum | None = None,
) -> Maximum:
    """Lower the bound until it is within `tolerance` of a value, or the budget is spent.

    Parameters
    ----------
    bound_boxes : callable
        Takes boxes as an `Interval` whose ends have shape (n_boxes, n_axes).
    box : Interval
        The whole box, with ends of shape (n_axes,).
    tolerance : number
        The gap between the bound and the best value that is small enough.
    max_boxes : int
        The most boxes to give to `bound_boxes` in all. The whole box is always allowed.
    min_width : number, default=0
        A side that is this narrow is not halved.
    start : Maximum, default=None
        What is known already.
    """
    best = start or Maximum()
    new_boxes = Interval(box.low[None], box.high[None])
    open_boxes = None
    closed_bound = -math.inf  # The highest bound among the boxes that are halved no further.
    n_boxes = 0
    while best.point is None or best.bound > best.value + tolerance:
        bounds = bound_boxes(new_boxes)
        n_boxes += len(bounds.upper)
        i = bounds.values.argmax()
        if best.point is None or bounds.values[i] > best.value:
            best = Maximum(best.bound, bounds.values[i], bounds.points[i])

        queue = _BoxQueue(new_boxes.low, new_boxes.high, bounds.upper, bounds.split_axes)
        if open_boxes is not None:
            queue = open_boxes.joined(queue)
        best = best._replace(bound=min(best.bound, max(closed_bound, queue.upper.max())))

        is_open = (queue.upper > best.value + tolerance) & queue.can_halve(min_width)
        closed_bound = queue.upper[~is_open].max(initial=closed_bound)
        queue = queue.select(is_open)
        n_halved = min(math.ceil(len(queue.upper) * _SHARE_PER_ROUND), (max_boxes - n_boxes) // 2)
        if n_halved <= 0:
            break
        highest_first = np.argsort(-queue.upper, kind="stable")
        new_boxes = queue.select(highest_first[:n_halved]).halves()
        open_boxes = queue.select(highest_first[n_halved:])
    return best


class _BoxQueue(NamedTuple):
    """Boxes with their bounds, as arrays with a row for each box."""

    low: np.ndarray
    high: np.ndarray
    upper: np.ndarray
    split_axes: np.ndarray

    def select(self, rows: np.ndarray) -> "_BoxQueue":
        return _BoxQueue(*(array[rows] for array in self))

    def joined(self, other: "_BoxQueue") -> "_BoxQueue":
        return _BoxQueue(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    def can_halve(self, min_width: Any) -> np.ndarray:
        sides = self._split_sides()
        middle = sides.middle  # Between two neighbouring floats, it is one of the ends.
        return (sides.width > min_width) & (sides.low < middle) & (middle < sides.high)

    def halves(self) -> Interval:
        """Return all the lower halves, and then all the upper ones."""
        rows = np.arange(len(self.low))
        middle = self._split_sides().middle
        lower_ends = self.high.copy()
        lower_ends[rows, self.split_axes] = middle
        upper_starts = self.low.copy()
        upper_starts[rows, self.split_axes] = middle
        return Interval(np.vstack([self.low, upper_starts]), np.vstack([lower_ends, self.high]))

    def _split_sides(self) -> Interval:
        rows = np.arange(len(self.low))
        return Interval(self.low[rows, self.split_axes], self.high[rows, self.split_axes])
