"""How far a target may lie from its prediction: the stored summary behind prediction intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from sknest._utils.rules import require

MAX_TARGETS = 32
N_OWN_FEATURES = 2
"""The clues to a row's error are its output, the members' disagreement, and its encoded columns."""


@dataclass(frozen=True, eq=False)
class ResidualModel:
    """The errors of one target: a scale for each row, and the quantiles of errors in that scale.

    The scale's logarithm is a sum of piecewise linear functions, each of one clue. Rows of small
    and of large scale have quantiles of their own, as their errors may differ in shape.
    """

    features: tuple[int, ...]
    knots: tuple[np.ndarray, ...]
    heights: tuple[np.ndarray, ...]
    centres: np.ndarray  # The logarithm of the scale at which each row of quantiles holds.
    logits: np.ndarray  # Of the quantiles' levels.
    quantiles: np.ndarray
    n_rows: int  # The independent ones that each row of quantiles is worth.

    def log_scales(self, output: np.ndarray, unrest: np.ndarray, X: Any) -> np.ndarray:
        """Return the logarithm of each row's scale."""
        columns = [j for j in self.features if j >= N_OWN_FEATURES]
        part = X[:, np.array(columns, dtype=int) - N_OWN_FEATURES]
        found = dict(zip(columns, part.toarray().T if sparse.issparse(X) else part.T, strict=True))
        found |= {0: output, 1: unrest}
        logs = np.zeros(len(output))
        for j, knots, heights in zip(self.features, self.knots, self.heights, strict=True):
            logs += np.interp(found[j], knots, heights)
        return logs

    def offsets(self, logs: np.ndarray, coverage: float) -> np.ndarray:
        """Return the least and the most of each row's error, of shape (n_rows, 2)."""
        ends = np.array([self._ends(each, coverage) for each in self.quantiles]).T
        return (np.exp(logs) * [np.interp(logs, self.centres, end) for end in ends]).T

    def medians(self, logs: np.ndarray) -> np.ndarray:
        """Return the median of each row's error."""
        middles = [np.interp(0, self.logits, each) for each in self.quantiles]
        return np.exp(logs) * np.interp(logs, self.centres, middles)

    def _ends(self, quantiles: np.ndarray, coverage: float) -> np.ndarray:
        """Leave equal tails, unless that would leave out the prediction itself."""
        below = special.expit(np.interp(0, quantiles, self.logits))
        start = np.clip((1 - coverage) / 2, below - coverage, below)
        ends = np.interp(special.logit([start, start + coverage]), self.logits, quantiles)
        return ends.clip([-np.inf, 0], [0, np.inf])

    def check(self) -> None:
        lengths = [list(map(len, each)) for each in (self.knots, self.heights)]
        fits = (
            lengths[0] == lengths[1] and len(self.features) == len(self.knots) and all(lengths[0])
        )
        fits &= self.quantiles.shape == (len(self.centres), len(self.logits))
        require(fits and self.quantiles.size, "the intervals' tables differ in size")
        rising = (*self.knots, self.centres, self.logits, self.quantiles)
        require(all((np.diff(a) >= 0).all() for a in rising), "an interval's table is out of order")


def disagreement(outputs: np.ndarray, votes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return the logarithm of the spread of ``outputs[member]`` among members of one fold.

    Only those can be compared on a held-out row. For a new row, the full folds are averaged.
    """
    sizes, logs = np.bincount(places), []
    for place in np.flatnonzero(sizes == sizes.max()):
        own, share = outputs[places == place], votes[places == place] + 1e-12
        departures = own - np.average(own, axis=0, weights=share)
        logs.append(np.log(np.average(departures**2, axis=0, weights=share) + 1e-18) / 2)
    return np.mean(logs, axis=0)
