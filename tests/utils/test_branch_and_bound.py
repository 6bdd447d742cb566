"""The search, on a function that is enclosed by plain interval arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from sknest._utils.branch_and_bound import BoxBounds, Maximum, maximize
from sknest._utils.intervals import Interval

FLOAT_BOX = Interval(np.array([0.0, -1.0]), np.array([1.0, 1.0]))
EXACT_BOX = Interval(np.array([Fraction(0), Fraction(-1)]), np.array([Fraction(1), Fraction(1)]))


def hill(x, y):
    """Its maximum is 1/3, at (1/3, 0). It takes numbers or intervals."""
    return x * (2 - 3 * x) - y**2


class HillBounds:
    def __init__(self):
        self.n_boxes = 0

    def __call__(self, boxes):
        self.n_boxes += len(boxes.low)
        x, y = map(Interval, boxes.low.T, boxes.high.T)
        centres = boxes.middle
        return BoxBounds(hill(x, y).high, centres, hill(*centres.T), boxes.width.argmax(axis=1))


@pytest.mark.parametrize("box", [FLOAT_BOX, EXACT_BOX], ids=["floats", "rationals"])
def test_the_bound_comes_within_the_tolerance(box):
    maximum = maximize(HillBounds(), box, tolerance=Fraction(1, 100), max_boxes=10_000)
    assert maximum.value <= Fraction(1, 3) <= maximum.bound <= maximum.value + Fraction(1, 100)
    assert hill(*maximum.point) == maximum.value


def test_the_bound_holds_and_falls_as_the_budget_grows():
    bounds = []
    for max_boxes in (1, 30, 300, 3000):
        bound_boxes = HillBounds()
        bounds.append(maximize(bound_boxes, FLOAT_BOX, tolerance=0, max_boxes=max_boxes).bound)
        assert max_boxes - 1 <= bound_boxes.n_boxes <= max_boxes
    assert bounds == sorted(set(bounds), reverse=True)
    assert bounds[-1] >= Fraction(1, 3)


def test_boxes_that_are_too_narrow_to_halve_still_count():
    bound_boxes = HillBounds()
    maximum = maximize(bound_boxes, FLOAT_BOX, tolerance=0, max_boxes=10_000, min_width=0.25)
    assert bound_boxes.n_boxes <= 2 * 4 * 8
    assert maximum.value < Fraction(1, 3) <= maximum.bound


def test_a_start_that_is_good_enough_needs_no_search():
    bound_boxes = HillBounds()
    start = Maximum(bound=0.34, value=0.33, point=(0.3, 0))
    assert maximize(bound_boxes, FLOAT_BOX, tolerance=0.1, max_boxes=100, start=start) == start
    assert bound_boxes.n_boxes == 0
