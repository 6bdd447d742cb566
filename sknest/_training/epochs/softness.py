"""How far the kink of an absolute or a quantile loss is rounded off, epoch by epoch.

These losses have a kink at an error of zero. Within a distance from it, the softness, training
replaces them by a parabola. Huber's loss is the absolute error with a softness, its threshold.
"""

import numpy as np

from sknest._data import statistics as stats
from sknest._rows.subset import RowSubset
from sknest._training.members.net import Net

_MAX_RESIDUAL_ROWS = 1024
# For normal errors, the deviation is 1.4826 median absolute errors, and a threshold of 1.345
# deviations keeps 95% of the efficiency of least squares.
_HUBER_THRESHOLD = 1.345 * 1.4826
# A full-batch solver needs one loss for many iterations, so a smaller factor moves nothing.
_FULL_BATCH_TOLERANCE = 1.25


def initial_softness(net: Net, rows: RowSubset) -> float:
    """Return how far to round a quantile's kink at first. The rounding ends halfway through a fit.

    If most targets are alike, the kink rewards a constant so strongly that the network stays one.
    """
    has_time = not net.solver.is_full_batch and not net.history and net.max_epochs > 1
    if net.loss.quantile_level is None or not has_time:
        return 0.0
    y = rows.data.y[rows.index]
    spreads = np.median(np.abs(y - np.median(y, axis=0)), axis=0)
    return 0.5 if spreads.min() < 0.05 else 0.0


class HuberThreshold:
    """Follows the robust spread of a member's residuals on some of its training rows."""

    def __init__(self, net: Net, train: RowSubset) -> None:
        rng = np.random.default_rng(net.module__seed)
        index = np.sort(rng.permutation(train.index)[:_MAX_RESIDUAL_ROWS])
        self.rows = RowSubset(train.data, index)
        self.tolerance = _FULL_BATCH_TOLERANCE if net.solver.is_full_batch else 1.0
        self.values: np.ndarray | None = None  # One for each target, on the encoded scale.

    def update(self, outputs: np.ndarray) -> bool:
        """Take the member's outputs for `rows`, and return whether the threshold has moved."""
        data, index = self.rows.data, self.rows.index
        sizes = np.abs(outputs - data.y[index]).astype(float)
        weight = data.weight[index].astype(float)
        medians = [
            stats.quantiles(column, weight if weight.any() else None, 0.5) for column in sizes.T
        ]
        new = _HUBER_THRESHOLD * np.array(medians)
        if self.values is not None:
            is_near = (new <= self.values * self.tolerance) & (self.values <= new * self.tolerance)
            if is_near.all():
                return False
        self.values = new
        return True
