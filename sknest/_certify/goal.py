"""What a search for an error bound aims at, and when it gives up."""

from collections.abc import Callable

import numpy as np


class Goal:
    """Asks for a bound within `tol` of the worst error that is found, or for twice that error.

    After each round of the search, `report` is called with the bound and the worst error.
    """

    def __init__(
        self, tol: float | None = None, report: Callable[[float, float], None] | None = None
    ) -> None:
        self._tol = tol
        self.report = report or (lambda bound, worst_error: None)

    def allowed_gap(self, worst_error: float) -> float:
        """Return how far the bound may lie above the worst error."""
        return worst_error if self._tol is None else self._tol

    def is_abandoned(self, worst_error: float) -> bool:
        """Tell whether to stop where the search is. Its bound is true at any time."""
        return False

    def observe(self, points: np.ndarray, errors: np.ndarray) -> None:
        """Take note of the model's errors at some points that the search has tried."""
