"""The proof of Theorem 2.1 of the NestNet paper, with one function for each step.

The paper is Shen, Yang and Zhang, *Neural Network Architecture Beyond Width and Depth*. Arguments
keep its letters: ``n`` sets the size, ``s`` or ``r`` the height, and ``delta`` the width of the
strips in which a continuous network climbs from one integer to the next.
"""

from sknest.exact.paper._bits import (
    bit_sum,
    nested_bit_sum,
    packed_bit_sum,
    piecewise_linear,
    point_fit,
    raise_bit_sum,
    stored_bit_sum,
)
from sknest.exact.paper._floor import capped_floor, floor, nested_floor, raise_floor
from sknest.exact.paper._theorem import cells_per_axis, grid_fit, remove_strips

__all__ = [
    "bit_sum",
    "capped_floor",
    "cells_per_axis",
    "floor",
    "grid_fit",
    "nested_bit_sum",
    "nested_floor",
    "packed_bit_sum",
    "piecewise_linear",
    "point_fit",
    "raise_bit_sum",
    "raise_floor",
    "remove_strips",
    "stored_bit_sum",
]
