"""Find jumps and kinks in samples along one feature, by penalised least squares.

A set of cuts costs the squared residuals of a polynomial on each piece, in units of the noise, plus
a price for each coefficient and each cut. That is Schwarz's criterion.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sknest._approximators.cells import unit_position
from sknest.exact._chebyshev import basis

MIN_PIECE_SAMPLES = 4
# The highest degree of a piece's polynomial: to locate a cut, to call a piece smooth, and to call
# it fit to keep.
LOW_DEGREE = 3
MEDIUM_DEGREE = 16
HIGH_DEGREE = 64

_CUT_PRICE = 3  # In coefficients. A cut is free to go where the noise favours it most.
_CUTS_TRIED_AT_ONCE = 13
_MEDIAN_SIZE_OF_NORMAL = 0.6745


def divide(
    first: float, last: float, next_cut: Callable[[float, float], float | None]
) -> list[float]:
    """Cut an interval, and then its pieces, until `next_cut` returns None for all of them.

    An interval is given by its first and its last float, and a cut is the first float of the piece
    on its right. Returns the cuts in order.
    """
    cuts = []
    waiting = [(first, last)]
    while waiting:
        first, last = waiting.pop()
        cut = next_cut(first, last) if first < last else None
        if cut is not None:
            cuts.append(cut)
            waiting += [(first, math.nextafter(cut, first)), (cut, last)]
    return sorted(cuts)


class PiecewiseFit:
    """The costs of fitting polynomials to runs of some samples.

    `x` is sorted, and `outputs` and `noise` have shape (n_outputs, n_samples). A piece is given by
    the index of its first sample, `start`, and the index after its last, `stop`. Each output of a
    piece takes the cheapest degree up to `max_degree`.
    """

    def __init__(self, x: np.ndarray, outputs: np.ndarray, noise: np.ndarray) -> None:
        self.x = x
        self.outputs = outputs
        self.noise = noise
        self.price = math.log(len(x))  # Of one coefficient.
        self.cost = cache(self._cost)

    def total_cost(self, ends: list[int], max_degree: int) -> float:
        """Return the cost of the pieces between these ends, and of the cuts that part them."""
        of_pieces = sum(self.cost(start, stop, max_degree) for start, stop in pairwise(ends))
        return of_pieces + (len(ends) - 2) * _CUT_PRICE * self.price

    def misfit(self, start: int, stop: int, max_degree: int) -> float:
        """Return a piece's cost, over the most that noise would explain. Up to 1 is a good fit."""
        explained = len(self.outputs) * (2 * (stop - start) + 6 * self.price)
        return self.cost(start, stop, max_degree) / explained

    def best_cut(self, start: int, stop: int, max_degree: int) -> int:
        """Return the cheapest place for one cut. It tries a few, and closes in around the best."""
        low = start + MIN_PIECE_SAMPLES
        high = stop - MIN_PIECE_SAMPLES
        while True:
            spread = np.linspace(low, high, _CUTS_TRIED_AT_ONCE)
            cuts = np.unique(spread.round().astype(int)).tolist()
            best = int(np.argmin([self.total_cost([start, cut, stop], max_degree) for cut in cuts]))
            if len(cuts) > high - low:
                return cuts[best]
            low = cuts[max(best - 1, 0)]
            high = cuts[min(best + 1, len(cuts) - 1)]

    def costs_by_degree(
        self, start: int, stop: int, max_degree: int, hinge_at: int | None = None
    ) -> np.ndarray:
        """Return a piece's cost for each output and each number of terms, from one up.

        With `hinge_at`, the first two terms are a step and a hinge that start at that sample.
        """
        x = self.x[start:stop]
        positions = unit_position(x, x[0], x[-1])
        design = basis(positions, min(max_degree, (len(x) - 1) // 2))
        if hinge_at is not None:
            step = np.arange(start, stop) >= hinge_at
            hinge = step * 2 * (positions - positions[hinge_at - start])
            design = np.column_stack([step, hinge, design])
        n_terms = design.shape[1]
        squared_residuals = np.empty((len(self.outputs), n_terms))
        for output, y in enumerate(self.outputs[:, start:stop]):
            weighted = np.column_stack([design, y]) / self.noise[output, start:stop, None]
            # Under its first k entries, the last column holds the residual of the first k terms.
            triangle = np.asarray(np.linalg.qr(weighted, mode="r"))
            squared_residuals[output] = np.cumsum(triangle[:0:-1, -1] ** 2)[::-1]
        return squared_residuals + self.price * np.arange(1, n_terms + 1)

    def _cost(self, start: int, stop: int, max_degree: int) -> float:
        return float(self.costs_by_degree(start, stop, max_degree).min(axis=1).sum())


def noise_estimates(x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Estimate the noise at each sample, from the residual of a cubic through five neighbours.

    Returns an array of the shape of `outputs`. A median of many is a standard deviation.
    """
    windows = sliding_window_view(x, 5)
    positions = (windows - windows[:, :1]) / np.ptp(windows, axis=1, keepdims=True)
    # The last column of Q is the one unit vector that is orthogonal to every cubic.
    contrasts = np.linalg.qr(positions[..., None] ** np.arange(4), mode="complete").Q[..., -1]
    residuals = np.sum(contrasts * sliding_window_view(outputs, 5, axis=1), axis=2)
    return np.pad(np.abs(residuals), [(0, 0), (2, 2)], "edge") / _MEDIAN_SIZE_OF_NORMAL
