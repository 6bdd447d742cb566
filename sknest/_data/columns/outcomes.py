"""Turn y into a few numeric outcomes, for tests of whether some groups of rows differ in y."""

import numpy as np
from scipy.stats import rankdata

_MAX_OUTCOMES = 10


def as_outcomes(y: np.ndarray, classifies: bool) -> np.ndarray:
    """Return a float64 array of shape (n_rows, n_outcomes).

    For classes, it has an indicator for each of the commonest. Otherwise it has the ranks of each
    target, so that outliers have little influence.
    """
    if classifies and y.ndim == 1:
        _, class_ids, counts = np.unique(y, return_inverse=True, return_counts=True)
        n_outcomes = 1 if len(counts) == 2 else _MAX_OUTCOMES  # One of two implies the other.
        commonest = np.argsort(-counts, kind="stable")[:n_outcomes]
        return np.equal.outer(class_ids, commonest).astype(np.float64)
    targets = y.reshape(len(y), -1)[:, :_MAX_OUTCOMES]
    return rankdata(targets.astype(np.float64), axis=0)
