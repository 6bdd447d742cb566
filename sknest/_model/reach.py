"""Widen the scale of a target whose far values a quantile has to reach.

A robust scale suits the bulk of y, and puts far values beyond any network's reach. That is right
for outliers, and wrong where X tells which rows are far. y alone looks the same in both cases.
"""

from collections.abc import Callable

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from sknest._data import statistics as stats

_FAR = 20  # Spreads from the centre.
_LEAST_ROWS = 3


def widened(
    spread: float, offsets: np.ndarray, weight: np.ndarray, level: float,
    inputs: Callable[[], np.ndarray],
) -> float:  # fmt: skip
    """``offsets`` are those of some rows from the centre, and ``inputs`` encodes those rows."""
    # The quantile of a row is far above if more than 1 - level of such rows are, and so below.
    for far, needed in (offsets > _FAR * spread, 1 - level), (offsets < -_FAR * spread, level):
        if far.sum() < 2 * _LEAST_ROWS:
            continue
        X, flagged = inputs().clip(-1e30, 1e30), np.zeros(len(far), dtype=bool)
        halves = np.random.default_rng(0).permutation(len(far)) % 2 == 0
        for half in halves, ~halves:
            tree = DecisionTreeClassifier(min_samples_leaf=_LEAST_ROWS, max_depth=8, random_state=0)
            chances = tree.fit(X[half], far[half], weight[half]).predict_proba(X[~half])
            flagged[~half] = chances @ tree.classes_ > needed
        n_flagged, n_right = flagged.sum(), (flagged & far).sum()
        # By four standard errors, so that chance does not cost the bulk its resolution.
        by_chance = far.mean() * n_flagged + 4 * np.sqrt(far.var() * n_flagged)
        if n_right > max(by_chance, 0.9 * needed * n_flagged):
            typical = stats.quantiles(np.abs(offsets[flagged & far]), None, 0.5)
            wider = float(typical) * np.sqrt(n_right / len(far))
            return widened(max(wider, 2 * spread), offsets, weight, level, inputs)
    return spread
