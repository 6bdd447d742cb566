"""The base class of what is known about a target, and how its extreme values are searched for.

Throughout, a `sign` of 1 asks for the greatest value and -1 for the least: the function that is
maximised is ``sign * target``.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from sknest._utils.branch_and_bound import Maximum
from sknest._utils.intervals import Interval
from sknest.exact._numbers import ZERO, Rational, power_of_two
from sknest.exact._ranges.boxes import (
    Box,
    ExactBoxBound,
    Point,
    centre,
    maximize_exactly,
    point_box,
)

SIGNS = (-1, 1)
# A search's budget in the units of `Formula.cost`, which is a fraction of a second.
SEARCH_BUDGET = 400_000
# Relative to the size of the values, a gap that no search tries to close.
RESOLUTION = power_of_two(-80)
# Where a target is known only roughly, a search stops at this share of that uncertainty.
UNCERTAINTY_SHARE = power_of_two(-6)
# The most operations on rationals that one step towards a `ChebyshevExpansion` may take.
MAX_EXPANSION_WORK = 200_000
MAX_EXPANSION_VARIABLES = 8

_MAX_ASCENT_SWEEPS = 80


class ChebyshevExpansion(NamedTuple):
    """Exact Chebyshev coefficients on a box, and how far the target is from their series."""

    coefficients: np.ndarray
    error: Rational


class Formula:
    """A function on a box. A subclass encloses its values on any smaller box, in `_enclose`.

    Parameters
    ----------
    box : Box
        Where the function is defined.
    parts : sequence of Formula
        The formulas that this one is made of.
    cost : int
        About the microseconds that `_enclose` takes, without its parts. Searches have a budget of
        this, and no clock, so that their results can be repeated.
    axes : iterable of int, default=None
        The variables that the function depends on. By default, those of its parts.
    """

    holds_outside_box = False

    def __init__(
        self,
        box: Box,
        parts: Sequence["Formula"] = (),
        cost: int = 1,
        axes: Iterable[int] | None = None,
    ) -> None:
        self.box = box
        self.parts = tuple(parts)
        self.cost: int = 10 + len(box) + cost + sum(part.cost for part in parts)
        self.depth: int = 1 + max((part.depth for part in parts), default=0)
        if axes is None:
            axes = {axis for part in parts for axis in part.axes}
        self.axes: list[int] = sorted(axis for axis in axes if box[axis].width)
        self._maxima: dict[int, Maximum] = {}

    def enclose(self, box: Box) -> Interval:
        """Return an interval that holds every value on the box. It is tighter after a search."""
        values = self._enclose(box)
        if self._maxima:
            return values.intersection(self.search_range())
        return values

    def at(self, point: Point) -> Interval:
        return self.enclose(point_box(point))

    def maximum(self, sign: int) -> Maximum:
        """Bound ``sign * target`` on the whole box. The first call searches for both signs."""
        if not self._maxima:
            self.search_parts()
            self._maxima = {side: self._search(side) for side in SIGNS}
        return self._maxima[sign]

    def search_range(self) -> Interval:
        """Return the tightest interval that a search proves for the whole box."""
        return Interval(-self.maximum(-1).bound, self.maximum(1).bound)

    def search_parts(self) -> None:
        """Tighten the enclosures of the parts, and with them that of this formula."""
        for part in self.parts:
            part.search_range()

    def slope_outside(self, margin: Interval) -> Rational:
        """For one variable, the slope just outside the box: a guess, unless `holds_outside_box`."""
        return ZERO

    def expansion(self, box: Box) -> ChebyshevExpansion | None:
        """Return the target as one series on the box, if it has one that is quick to compute."""
        return None

    def _enclose(self, box: Box) -> Interval:
        raise NotImplementedError

    def _first_bound(self, sign: int) -> Rational:
        """Bound ``sign * target`` without a search."""
        return (self.enclose(self.box) * sign).high

    def _candidates(self) -> list[Point]:
        """Return points that are likely to be extreme. They may lie outside the box."""
        return [part.maximum(sign).point for part in self.parts for sign in SIGNS]

    def _search(self, sign: int) -> Maximum:
        """Find a good starting point, and then lower the bound by branch and bound."""
        n_enclosures = SEARCH_BUDGET // self.cost + 4
        candidates = [centre(self.box), *self._candidates()][: max(n_enclosures // 4, 3)]
        point = max(map(self._clip, candidates), key=partial(self._value_at, sign))
        start = Maximum(self._first_bound(sign), self._value_at(sign, point), point)
        if not self.axes:
            return start
        start = self._ascend(sign, start, max_steps=n_enclosures // 8)
        return maximize_exactly(
            partial(self._bound_box, sign),
            self.box,
            tolerance=self._tolerance(start),
            max_boxes=n_enclosures // 2,
            start=start,
        )

    def _ascend(self, sign: int, best: Maximum, max_steps: int) -> Maximum:
        """Improve the best point by coordinate ascent, with steps that halve every other sweep.

        In many variables, this finds values that halving the box would never reach.
        """
        tolerance = self._tolerance(best)
        for step in range(min(max_steps, _MAX_ASCENT_SWEEPS * len(self.axes))):
            if best.bound - best.value <= tolerance:
                break
            sweep, position = divmod(step, len(self.axes))
            axis = self.axes[position]
            distance = self.box[axis].width / 2 ** (sweep // 2)
            origin = best.point
            for x in (origin[axis] - distance, origin[axis] + distance):
                point = (*origin[:axis], self.box[axis].clip(x), *origin[axis + 1 :])
                value = self._value_at(sign, point)
                if value > best.value:
                    best = Maximum(best.bound, value, point)
        return best

    def _bound_box(self, sign: int, box: Box) -> ExactBoxBound:
        point = centre(box)
        return ExactBoxBound(
            upper=(self.enclose(box) * sign).high,
            point=point,
            value=self._value_at(sign, point),
            split_axis=max(self.axes, key=lambda axis: box[axis].width / self.box[axis].width),
        )

    def _value_at(self, sign: int, point: Point) -> Rational:
        """The most that ``sign * target`` may be at the point. No search can prove less."""
        return (self.at(point) * sign).high

    def _tolerance(self, best: Maximum) -> Rational:
        uncertainty = self.at(best.point).width
        return max(uncertainty * UNCERTAINTY_SHARE, self.enclose(self.box).magnitude * RESOLUTION)

    def _clip(self, point: Point) -> Point:
        return tuple(side.clip(x) for side, x in zip(self.box, point, strict=True))
