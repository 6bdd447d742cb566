"""What is known about the values of a target, and the search that bounds them.

An error bound says how far a network is from its target, but not where the target's values lie,
and `compose` must know that. So each approximation keeps its target as a tree of formulas.
"""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sknest.exact._numbers import Rational, power_of_two
from sknest.exact._smooth.intervals import Cell, Interval, Point, centre, exactly, halved

# A search's budget in the units of `Formula.cost`, which is a fraction of a second.
WORK = 400_000
# The most operations on rationals that one step towards an `Expansion` may take.
MAX_EXPANSION_WORK = 200_000
MAX_EXPANSION_VARIABLES = 8
# Relative to the size of the values, a gap that no search tries to close.
RESOLUTION = power_of_two(-80)


class Peak(NamedTuple):
    """A proved bound on ``sign * target`` in the box, and the best point that was found."""

    bound: Rational
    point: Point


class Expansion(NamedTuple):
    """Exact Chebyshev coefficients on a cell, and how far the target is from their series."""

    coefficients: np.ndarray
    error: Rational


class Formula:
    """A function on a box, of which a subclass can enclose the values on any cell of the box."""

    is_known_beyond = False  # Whether the formula holds outside the box too.

    def __init__(
        self,
        box: Cell,
        parts: Sequence["Formula"] = (),
        cost: int = 1,
        axes: Iterable[int] | None = None,
    ) -> None:
        self.box, self.parts = box, tuple(parts)
        # About the microseconds that `enclose` takes. A count keeps the results repeatable.
        self.cost: int = 10 + len(box) + cost + sum(part.cost for part in parts)
        self.depth: int = 1 + max((part.depth for part in parts), default=0)
        used = {axis for part in parts for axis in part.axes} if axes is None else set(axes)
        self.axes: list[int] = sorted(axis for axis in used if box[axis].width)
        self._peaks: dict[int, Peak] = {}

    def enclose(self, cell: Cell) -> Interval:
        """Return an interval that holds every value on the cell. It is tighter after `peak`."""
        values = self._enclose(cell)
        if peaks := self._peaks:
            return values.meet(Interval(-peaks[-1].bound, peaks[1].bound))
        return values

    def at(self, point: Point) -> Interval:
        return self.enclose(tuple(map(exactly, point)))

    def peak(self, sign: int) -> Peak:
        """Search for the greatest value, or with a `sign` of -1 for the least."""
        if not self._peaks:
            self.search_parts()
            self._peaks = {side: self._search(side) for side in (-1, 1)}
        return self._peaks[sign]

    def search_parts(self) -> None:
        for part in self.parts:
            part.peak(1)

    def slope_beyond(self, margin: Interval) -> Rational:
        """For one variable, the slope just outside the box: a guess, unless `is_known_beyond`."""
        return 0

    def expansion(self, cell: Cell) -> Expansion | None:
        """The target as one series, if it has one that is quick to compute."""
        return None

    def _enclose(self, cell: Cell) -> Interval:
        raise NotImplementedError

    def _guesses(self) -> list[Point]:
        """Points to start a search from, which may lie outside the box."""
        return [part.peak(sign).point for part in self.parts for sign in (-1, 1)]

    def _search(self, sign: int) -> Peak:
        """Climb from the best guess, and then lower the bound by branch and bound."""
        budget, whole = WORK // self.cost + 4, self.enclose(self.box).scaled(sign)
        guesses = [centre(self.box), *self._guesses()][: max(budget // 4, 3)]
        best = max(self._score(guess, sign) for guess in guesses)

        def is_settled(bound: Rational) -> bool:
            # Where a formula knows its target only roughly, a finer search would gain little.
            return bound - best[0] <= max(best[1] / 64, whole.magnitude * RESOLUTION)

        # In many variables this finds values that branching would never reach.
        for turn in range(min(budget // 8, 80 * len(self.axes))):
            if is_settled(whole.high):
                break
            sweep, i = divmod(turn, len(self.axes))
            axis, point = self.axes[i], best[2]
            for direction in (-1, 1):
                moved = point[axis] + direction * self.box[axis].width / 2 ** (sweep // 2)
                best = max(best, self._score((*point[:axis], moved, *point[axis + 1 :]), sign))

        order = itertools.count()
        heap = [(-whole.high, next(order), 0, self.box)]
        for _ in range(budget // 4 if self.axes else 0):
            if is_settled(-heap[0][0]):
                break
            negated, _, n_cuts, cell = heapq.heappop(heap)
            best = max(best, self._score(centre(cell), sign))
            for half in halved(cell, self.axes[n_cuts % len(self.axes)]):
                bound = min(-negated, self.enclose(half).scaled(sign).high)
                heapq.heappush(heap, (-bound, next(order), n_cuts + 1, half))
        return Peak(-heap[0][0], best[2])

    def _score(self, guess: Point, sign: int) -> tuple[Rational, Rational, Point]:
        """Return the most that ``sign * target`` may be there, the doubt in that, and the point."""
        point = tuple(side.nearest(x) for side, x in zip(self.box, guess, strict=True))
        values = self.at(point).scaled(sign)
        return values.high, values.width, point
