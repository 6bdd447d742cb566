"""Boxes with rational ends, and branch and bound on one such box at a time."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sknest._utils.branch_and_bound import BoxBounds, Maximum, maximize
from sknest._utils.intervals import Interval
from sknest.exact._numbers import Number, Rational, rational

Box = tuple[Interval, ...]  # An interval for each axis.
Point = tuple[Rational, ...]


class ExactBoxBound(NamedTuple):
    """One row of `BoxBounds`."""

    upper: Rational
    point: Point
    value: Rational
    split_axis: int


def as_box(bounds: Iterable[Sequence[Number]]) -> Box:
    return tuple(Interval(rational(low), rational(high)) for low, high in bounds)


def point_box(point: Point) -> Box:
    return tuple(Interval.point(x) for x in point)


def centre(box: Box) -> Point:
    return tuple(side.middle for side in box)


def intersect_boxes(first: Box, second: Box) -> Box:
    return tuple(side.intersection(other) for side, other in zip(first, second, strict=True))


def round_outward(interval: Interval, unit: Rational) -> Interval:
    """Move the ends out to multiples of `unit`, which keeps the numbers short."""
    return Interval(math.floor(interval.low / unit) * unit, math.ceil(interval.high / unit) * unit)


def maximize_exactly(
    bound_box: Callable[[Box], ExactBoxBound],
    box: Box,
    *,
    tolerance: Rational,
    max_boxes: int,
    start: Maximum,
) -> Maximum:
    """Run `maximize` in rationals, with a function that bounds a single box."""

    def bound_boxes(boxes: Interval) -> BoxBounds:
        corners = zip(boxes.low, boxes.high, strict=True)
        rows = [bound_box(tuple(map(Interval, low, high))) for low, high in corners]
        return BoxBounds(
            upper=np.array([row.upper for row in rows], dtype=object),
            points=np.array([row.point for row in rows], dtype=object),
            values=np.array([row.value for row in rows], dtype=object),
            split_axes=np.array([row.split_axis for row in rows]),
        )

    whole = Interval(
        np.array([side.low for side in box], dtype=object),
        np.array([side.high for side in box], dtype=object),
    )
    maximum = maximize(bound_boxes, whole, tolerance=tolerance, max_boxes=max_boxes, start=start)
    return maximum._replace(point=tuple(maximum.point))
