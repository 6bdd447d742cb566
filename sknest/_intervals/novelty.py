"""The extra error of a row with a cell that training did not see, and how it widens an interval.

All errors here are on the scale of the link: that of the encoded y, or of its logarithm.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sknest._intervals.novel_cells import NovelCells
from sknest._utils.rules import require

_MOST_LOG_WIDENING = 30.0  # More could overflow under a log link.


@dataclass(frozen=True, eq=False)
class Novelty:
    """For each column of the table, the standard deviation that a novel cell adds to an error.

    Where the columns' effects grow with a row's errors, as they do for prices, a deviation is in
    units of the row's scale to the power of its target's exponent.
    """

    spare_extents: np.ndarray  # (2, n_columns): zeros, unless the encoder keeps no extents.
    if_unknown: np.ndarray  # (n_columns, n_targets): for a gap, a new level or a changed constant.
    distances: np.ndarray  # From an end of the extents, in spans. The first is 0.
    curves: np.ndarray  # (n_curves, 2, n_distances, n_targets): below the extents, and above.
    curve_of_column: np.ndarray  # Minor columns share a curve, each with a factor of its own.
    curve_factors: np.ndarray
    exponents: np.ndarray
    in_bands: np.ndarray  # The drift of the held-out rows, which the bands include.

    def deviations(self, cells: NovelCells, log_scales: np.ndarray) -> np.ndarray:
        """Return the extra deviation of each row and target, which is 0 for a usual row."""
        variance = (self.drifts(cells, len(log_scales)) ** 2 - self.in_bands**2).clip(min=0)
        unknown = cells.where(np.isnan(cells.distances))
        np.add.at(variance, unknown.rows, self.if_unknown[unknown.columns] ** 2)
        return np.sqrt(variance) * np.exp(self.exponents * log_scales)

    def drifts(self, cells: NovelCells, n_rows: int) -> np.ndarray:
        """Return the deviation that each row has from its values beyond the extents."""
        rows, columns, signed = cells.where(~np.isnan(cells.distances))
        distance = np.abs(signed)
        piece = np.searchsorted(self.distances[1:-1], distance)  # The last one goes on.
        start, stop = self.distances[piece], self.distances[piece + 1]
        curve, side = self.curve_of_column[columns], (signed > 0).astype(np.intp)
        first, second = self.curves[curve, side, piece], self.curves[curve, side, piece + 1]
        along = ((distance - start) / (stop - start))[:, None]
        deviations = (first + along * (second - first)) * self.curve_factors[columns, None]
        # Columns that leave their ranges together, as a date and a year do, also err together.
        total = np.zeros((n_rows, len(self.exponents)))
        np.add.at(total, rows, deviations)
        return total

    def check(self) -> None:
        n_columns, n_targets = self.if_unknown.shape
        by_column = len(self.spare_extents.T), len(self.curve_of_column), len(self.curve_factors)
        fits = set(by_column) == {n_columns} and len(self.distances) > 1
        fits &= len(self.exponents) == len(self.in_bands) == n_targets
        fits &= self.curves.shape[1:] == (2, len(self.distances), n_targets)
        require(fits, "the tables for novel rows differ in size")
        has_curve = (self.curve_of_column >= 0) & (self.curve_of_column < len(self.curves))
        require(has_curve.all(), "a column has no curve for novel rows")
        steps = np.diff(self.curves, axis=2), np.diff(self.spare_extents, axis=0)
        is_rising = (np.diff(self.distances) > 0).all() and all((s >= 0).all() for s in steps)
        require(is_rising, "a table for novel rows is out of order")
        is_power = (self.exponents >= 0) & (self.exponents <= 1)
        require(is_power.all(), "an exponent for novel rows is not between 0 and 1")


def widened(
    offsets: np.ndarray, centres: np.ndarray, deviations: np.ndarray, coverage: float
) -> np.ndarray:
    """Add a normal error to intervals. Each end's distance from its centre grows in quadrature.

    ``offsets`` has a last axis for the two ends, which the other arrays lack.
    """
    reach = -special.ndtri((1 - coverage) / 2) * deviations[..., None]
    distances = np.abs(offsets - centres[..., None])
    return offsets + np.array([-1, 1]) * (np.hypot(distances, reach) - distances)


def widened_in_logs(
    offsets: np.ndarray, means: np.ndarray, deviations: np.ndarray, coverage: float
) -> np.ndarray:
    """The same for the logarithms of the ends, about those of the predicted means."""
    ends = (means[..., None] + offsets).clip(min=0)
    logs = np.log(ends / means[..., None])
    growth = widened(logs, np.zeros_like(means), deviations, coverage) - logs
    growth = np.nan_to_num(growth).clip(-_MOST_LOG_WIDENING, _MOST_LOG_WIDENING)  # 0 stays 0.
    return offsets + ends * np.expm1(growth)
