"""Widen the scale of a target whose far values a quantile has to reach.

A robust scale suits the bulk of y, and puts far values beyond any network's reach. That is right
for outliers, and wrong where X tells which rows are far. y alone looks the same in both cases.
"""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.naive_bayes import GaussianNB

from sknest._data import statistics as stats

_FAR = 20  # Spreads from the centre.
_LEAST_ROWS = 6


def widened(
    spread: float, offsets: np.ndarray, weight: np.ndarray, level: float,
    inputs: Callable[[], np.ndarray],
) -> float:  # fmt: skip
    """``offsets`` are those of some rows from the centre, and ``inputs`` encodes those rows."""
    # The quantile of a row is far above if more than 1 - level of such rows are, and so below.
    for far, needed in (offsets > _FAR * spread, 1 - level), (offsets < -_FAR * spread, level):
        if far.sum() < _LEAST_ROWS:
            continue
        for chances in _held_out_chances(inputs().clip(-1e15, 1e15), far, weight):
            flagged = chances > needed
            n_flagged, n_right = flagged.sum(), (flagged & far).sum()
            # By four standard errors, so that chance does not cost the bulk its resolution.
            by_chance = far.mean() * n_flagged + 4 * np.sqrt(far.var() * n_flagged)
            if n_right > max(by_chance, 0.9 * needed * n_flagged):
                typical = stats.quantiles(np.abs(offsets[flagged & far]), None, 0.5)
                wider = float(typical) * np.sqrt(far.mean())
                return widened(max(wider, 2 * spread), offsets, weight, level, inputs)
    return spread


def _held_out_chances(X: np.ndarray, far: np.ndarray, weight: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each row's chance of being far, by a model for slanted regions and one for boxes."""
    from sklearn.ensemble import RandomForestClassifier  # Slow to import, and seldom needed.

    halves = np.random.default_rng(0).permutation(len(far)) % 2 == 0
    forest = RandomForestClassifier(20, max_depth=8, max_features=0.5, random_state=0, n_jobs=1)
    for model in GaussianNB(), forest:
        chances = np.zeros(len(far))
        for half in halves, ~halves:
            with np.errstate(all="ignore"):  # No column may vary, and then nothing is flagged.
                model.fit(X[half], far[half], weight[half])
                chances[~half] = model.predict_proba(X[~half]) @ model.classes_
        yield chances
