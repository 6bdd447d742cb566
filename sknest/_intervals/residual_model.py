"""The distribution of one target's residuals, as it is stored for prediction intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from sknest._utils.rules import require

MAX_TARGETS = 32

# The features of a row are numbered. Two come from the model, and the encoded columns follow them.
OUTPUT_FEATURE = 0
DISAGREEMENT_FEATURE = 1
FIRST_COLUMN_FEATURE = 2

VOTE_FLOOR = 1e-12  # Added to the votes, so that members who all have none can be averaged.
_VARIANCE_FLOOR = 1e-18  # A single member does not vary, and zero has no logarithm.


@dataclass(frozen=True, eq=False)
class ResidualModel:
    """A scale for each row, and the quantiles of the residuals in units of that scale.

    The logarithm of the scale is a sum of piecewise linear functions, each of one feature. The
    residuals of quiet and of noisy rows may differ in shape, so there may be several sets of
    quantiles. A row interpolates between them by its scale.
    """

    features: tuple[int, ...]  # The number of the feature that each function reads.
    knots: tuple[np.ndarray, ...]  # Of each function.
    heights: tuple[np.ndarray, ...]  # Each function's values at its knots.
    set_log_scales: np.ndarray  # (n_sets,): the log scale at which each set of quantiles holds.
    level_logits: np.ndarray  # (n_levels,): the logits of the quantiles' levels.
    quantiles: np.ndarray  # (n_sets, n_levels)
    n_rows: int  # The effective number of rows behind each set.

    def log_scales(self, outputs: np.ndarray, disagreements: np.ndarray, X: Any) -> np.ndarray:
        """Return the logarithm of each row's scale. X holds the encoded rows, dense or sparse."""
        column_features = [feature for feature in self.features if feature >= FIRST_COLUMN_FEATURE]
        columns = X[:, np.array(column_features, dtype=int) - FIRST_COLUMN_FEATURE]
        if sparse.issparse(columns):
            columns = columns.toarray()
        values = dict(zip(column_features, columns.T, strict=True))
        values[OUTPUT_FEATURE] = outputs
        values[DISAGREEMENT_FEATURE] = disagreements

        log_scales = np.zeros(len(outputs))
        for feature, knots, heights in zip(self.features, self.knots, self.heights, strict=True):
            log_scales += np.interp(values[feature], knots, heights)
        return log_scales

    def offsets(self, log_scales: np.ndarray, coverage: float) -> np.ndarray:
        """Return the interval of each row's residual, of shape (n_rows, 2)."""
        ends_by_set = np.array([self._ends(quantiles, coverage) for quantiles in self.quantiles])
        lower = np.interp(log_scales, self.set_log_scales, ends_by_set[:, 0])
        upper = np.interp(log_scales, self.set_log_scales, ends_by_set[:, 1])
        return (np.exp(log_scales) * [lower, upper]).T

    def medians(self, log_scales: np.ndarray) -> np.ndarray:
        """Return the median of each row's residual."""
        medians_by_set = [
            np.interp(0, self.level_logits, quantiles) for quantiles in self.quantiles
        ]
        return np.exp(log_scales) * np.interp(log_scales, self.set_log_scales, medians_by_set)

    def _ends(self, quantiles: np.ndarray, coverage: float) -> np.ndarray:
        """Leave equal tails, unless that would leave out the prediction itself."""
        level_of_zero = special.expit(np.interp(0, quantiles, self.level_logits))
        lower_level = np.clip((1 - coverage) / 2, level_of_zero - coverage, level_of_zero)
        logits = special.logit([lower_level, lower_level + coverage])
        lower, upper = np.interp(logits, self.level_logits, quantiles)
        return np.array([min(lower, 0.0), max(upper, 0.0)])

    def check(self) -> None:
        """Raise ValueError unless the stored tables agree with each other."""
        n_knots = [len(knots) for knots in self.knots]
        sizes_agree = (
            len(self.features) == len(self.knots)
            and n_knots == [len(heights) for heights in self.heights]
            and 0 not in n_knots
            and self.quantiles.shape == (len(self.set_log_scales), len(self.level_logits))
            and self.quantiles.size > 0
        )
        require(sizes_agree, "the intervals' tables differ in size")
        for table in (*self.knots, self.set_log_scales, self.level_logits, self.quantiles):
            require((np.diff(table) >= 0).all(), "an interval's table is out of order")


def disagreement(member_outputs: np.ndarray, votes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the log standard deviation of the outputs, among the members that share a fold.

    All three arrays have a first axis for the members, which the result lacks. Only the members of
    one fold can be compared on a held-out row. So for a new row too they are compared within each
    fold, and the results are averaged over the folds that have the most members.
    """
    fold_sizes = np.bincount(folds)
    log_deviations = []
    for fold in np.flatnonzero(fold_sizes == fold_sizes.max()):
        in_fold = folds == fold
        outputs = member_outputs[in_fold]
        weights = votes[in_fold] + VOTE_FLOOR
        mean = np.average(outputs, axis=0, weights=weights)
        variance = np.average((outputs - mean) ** 2, axis=0, weights=weights)
        log_deviations.append(np.log(variance + _VARIANCE_FLOOR) / 2)
    return np.mean(log_deviations, axis=0)
