"""The extra error of a row with a cell that training did not see, and how it widens an interval.

A deviation is a standard deviation on the scale of the link: that of the encoded y, or of its
logarithm.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from sknest._intervals.novel_cells import NovelCells
from sknest._utils.rules import require

_MAX_LOG_WIDENING = 30.0  # More could overflow under a log link.


@dataclass(frozen=True, eq=False)
class Novelty:
    """For each column of the table, the deviation that a novel cell adds to a residual.

    A column's effect may grow with the scale of a row's residual, as it does for prices. So a
    deviation is in units of ``scale ** exponent``, with an exponent from 0 to 1 for each target.
    """

    fallback_extents: np.ndarray  # (2, n_columns): the extents that the encoder lacks, or zeros.
    unknown_deviations: (
        np.ndarray
    )  # (n_columns, n_targets): for a gap, a new level or a changed constant.
    # Beyond the extents, the deviation is a piecewise linear curve of the distance.
    distances: np.ndarray  # The curves' knots, in spans. The first is 0.
    curves: np.ndarray  # (n_curves, 2, n_distances, n_targets): below the extents, and above.
    curve_of_column: np.ndarray  # (n_columns,): the minor columns share one curve.
    curve_factors: np.ndarray  # (n_columns,): what a column's curve is multiplied by.
    exponents: np.ndarray  # (n_targets,)
    # (n_targets,): a typical held-out row's deviation from lying beyond the extents. The residual
    # models include that much already.
    held_out_deviation: np.ndarray

    def deviations(self, cells: NovelCells, log_scales: np.ndarray) -> np.ndarray:
        """Return the extra deviations, of shape (n_rows, n_targets). A usual row has none."""
        out_of_range = self.extrapolation_deviations(cells, len(log_scales))
        variance = (out_of_range**2 - self.held_out_deviation**2).clip(min=0)
        unknown = cells.unknown()
        np.add.at(variance, unknown.rows, self.unknown_deviations[unknown.columns] ** 2)
        return np.sqrt(variance) * np.exp(self.exponents * log_scales)

    def extrapolation_deviations(self, cells: NovelCells, n_rows: int) -> np.ndarray:
        """Return the deviations from values beyond the extents, of shape (n_rows, n_targets)."""
        rows, columns, signed_distances = cells.out_of_range()
        curve = self.curve_of_column[columns]
        side = np.where(signed_distances > 0, 1, 0)
        distances = np.abs(signed_distances)

        # Interpolate between two knots. The last piece of a curve goes on without end.
        piece = np.searchsorted(self.distances[1:-1], distances)
        start = self.distances[piece]
        fraction = (distances - start) / (self.distances[piece + 1] - start)
        at_start = self.curves[curve, side, piece]
        at_end = self.curves[curve, side, piece + 1]
        deviations = at_start + fraction[:, None] * (at_end - at_start)
        deviations *= self.curve_factors[columns, None]

        # Columns that leave their ranges together, as a date and a year do, also err together. So
        # their deviations are added, and not their variances.
        total = np.zeros((n_rows, len(self.exponents)))
        np.add.at(total, rows, deviations)
        return total

    def check(self) -> None:
        """Raise ValueError unless the stored tables agree with each other."""
        n_columns, n_targets = self.unknown_deviations.shape
        sizes_agree = (
            self.fallback_extents.shape[1] == n_columns
            and len(self.curve_of_column) == len(self.curve_factors) == n_columns
            and len(self.exponents) == len(self.held_out_deviation) == n_targets
            and len(self.distances) > 1
            and self.curves.shape[1:] == (2, len(self.distances), n_targets)
        )
        require(sizes_agree, "the tables for novel rows differ in size")
        has_curve = (self.curve_of_column >= 0) & (self.curve_of_column < len(self.curves))
        require(has_curve.all(), "a column has no curve for novel rows")
        is_in_order = (
            (np.diff(self.distances) > 0).all()
            and (np.diff(self.curves, axis=2) >= 0).all()
            and (np.diff(self.fallback_extents, axis=0) >= 0).all()
        )
        require(is_in_order, "a table for novel rows is out of order")
        is_in_range = (self.exponents >= 0) & (self.exponents <= 1)
        require(is_in_range.all(), "an exponent for novel rows is not between 0 and 1")


def widened(
    offsets: np.ndarray, centres: np.ndarray, deviations: np.ndarray, coverage: float
) -> np.ndarray:
    """Add a normal error to intervals. Each end's distance from its centre grows in quadrature.

    ``offsets`` has a last axis for the two ends, which the other arrays lack.
    """
    normal_half_width = -special.ndtri((1 - coverage) / 2) * deviations[..., None]
    distances = np.abs(offsets - centres[..., None])
    growth = np.hypot(distances, normal_half_width) - distances
    return offsets + np.array([-1, 1]) * growth


def widened_in_logs(
    offsets: np.ndarray, means: np.ndarray, deviations: np.ndarray, coverage: float
) -> np.ndarray:
    """Widen the logarithms of the ends in the same way, about those of the predicted means."""
    ends = (means[..., None] + offsets).clip(min=0)
    log_offsets = np.log(ends / means[..., None])
    log_growth = widened(log_offsets, np.zeros_like(means), deviations, coverage) - log_offsets
    log_growth = np.nan_to_num(log_growth)  # An end at 0 has no logarithm, and stays where it is.
    return offsets + ends * np.expm1(log_growth.clip(-_MAX_LOG_WIDENING, _MAX_LOG_WIDENING))
