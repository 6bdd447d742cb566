"""The function and the box that all the methods are given, and the points that test them."""

import math

import numpy as np

from sknest._certify.contradictions import RoundingAllowance, all_pairs, check_lipschitz
from sknest._certify.modulus import HolderModulus
from sknest.exact._domain import Target, sample_with_rounding
from sknest.exact._smooth.samples import rounding_at_nodes

_MAX_TEST_POINTS = 100_000
_MIN_SPREAD = 2.0**-900  # A small share of it is still a positive float.
_MAX_COMPARED = 2000  # The test points among which all pairs are checked against the constant.


class ApproximationProblem:
    """Samples f at random test points, and checks its Lipschitz constant on them, if it has one."""

    def __init__(
        self, f: Target, box: np.ndarray, lipschitz: float | None, max_evaluations: int
    ) -> None:
        self.f = f
        self.box = box
        self.n_features = len(box)
        self.modulus = None if lipschitz is None else HolderModulus(float(lipschitz))
        self.max_evaluations = max_evaluations

        n_points = min(max_evaluations, _MAX_TEST_POINTS)
        self.X_test = self.from_unit_cube(np.random.default_rng(0).random((n_points, len(box))))
        self.y_test, rounding = sample_with_rounding(f, self.X_test)

        slope = float(lipschitz or 0)
        # Away from the test points, f may be larger than at any of them.
        largest = float(abs(self.y_test).max()) + slope * math.hypot(*np.ptp(box, axis=1))
        rounding = rounding_at_nodes(self.y_test, rounding)
        self.allowance = RoundingAllowance.of_black_box(box, largest, rounding)
        self.rounding_error = self.allowance.total(slope)  # In one value of f.
        # The range of f. For a constant, some number well above its rounding stands in.
        self.spread = max(float(np.ptp(self.y_test)), self.rounding_error * 2**10, _MIN_SPREAD)

        if self.modulus is not None:
            pairs = all_pairs(self.X_test[:_MAX_COMPARED], self.y_test[:_MAX_COMPARED, None])
            check_lipschitz(self.modulus, [pairs], self.allowance)

    def from_unit_cube(self, positions: np.ndarray) -> np.ndarray:
        """Map points of the unit cube into the box."""
        low, high = self.box.T
        return (low + positions * (high - low)).clip(low, high)

    def grid_axes(self, positions: np.ndarray) -> list[np.ndarray]:
        """Return the coordinates along each axis of a grid, given positions from 0 to 1."""
        return list(self.from_unit_cube(positions[:, None]).T)
