"""Find the jumps and kinks in samples along one feature, by penalised least squares.

A set of cuts costs its pieces' squared residuals, in units of the noise, plus a price for each
coefficient and each cut (Schwarz's criterion). The search cuts too often, and then undoes cuts.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Chebyshev
from numpy.polynomial.chebyshev import chebvander
from scipy.ndimage import median_filter

from sknest._approximators.grid import unit_position

_MAX_SAMPLES = 4000  # More are thinned for the search, and return to place the cuts.
_LEAST_PIECE, _LEAST_SAMPLES = 4, 16
_CUTTING_DEGREE, _MOVING_DEGREE, _JOINING_DEGREE, _HIGHEST_DEGREE = 3, 16, 64, 128
_CUT_PRICE = 3  # In coefficients. A cut is free to go where the noise favours it most.


def of_samples(x: np.ndarray, Y: np.ndarray, tols: np.ndarray) -> list[float]:
    """Return the cuts for all the columns of Y, whose residuals matter only above `tols`."""
    x, members, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(x) < _LEAST_SAMPLES or not (varies := np.ptp(Y, axis=0) > 0).any():
        return []
    spreads = np.ptp(Y, axis=0)[varies]
    outputs = ((Y - Y.mean(axis=0))[:, varies] / spreads).T
    outputs = np.array([np.bincount(members, y) / counts for y in outputs])
    floors = np.maximum(tols[varies] / spreads, 1e-12)

    rows = np.linspace(0, len(x) - 1, min(len(x), _MAX_SAMPLES)).astype(np.int64)
    noise = np.array([_noise(x[rows], y[rows]) for y in outputs]).clip(floors[:, None])
    usual = ~np.any(list(map(_is_outlier, outputs[:, rows], noise)), axis=0)
    rows = rows[usual]
    search = _Search(x[rows], outputs[:, rows], noise[:, usual])
    ends = search.sharp(search.pruned([0, *search.divided(0, len(rows)), len(rows)]))
    cuts = []
    for start, cut, stop in zip(ends, ends[1:], ends[2:], strict=False):
        gap = slice(rows[cut - 1], rows[cut] + 1)
        sides = search.polynomials(start, cut), search.polynomials(cut, stop)
        cuts.append(_placed(x[gap], outputs[:, gap], search.noise[:, cut, None], *sides))
    return cuts


def _noise(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Estimate the noise around each sample, from what cubics through neighbours leave over."""
    windows = sliding_window_view(x, 5)
    t = (windows - windows[:, :1]) / np.ptp(windows, axis=1, keepdims=True)
    # The last column of Q is the one unit vector that is orthogonal to every cubic.
    contrasts = np.linalg.qr(t[..., None] ** np.arange(4), mode="complete").Q[..., -1]
    sizes = np.pad(np.abs(np.sum(contrasts * sliding_window_view(y, 5), axis=1)), 2, "edge")
    local = median_filter(sizes, min(41, len(sizes)), mode="mirror")
    return np.maximum(local, np.median(sizes)) / 0.6745  # The median size of a normal variable.


def _is_outlier(y: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A lone sample far from its neighbours would otherwise be given a piece to itself."""
    around = np.delete(sliding_window_view(np.pad(y, 2, "reflect"), 5), 2, axis=1)
    beyond = np.maximum(y - around.max(axis=1), around.min(axis=1) - y)
    return beyond > np.maximum(2 * noise, np.ptp(around, axis=1))


class _Search:
    """A piece is given by the positions of its first sample and of the one after its last."""

    def __init__(self, x: np.ndarray, outputs: np.ndarray, noise: np.ndarray) -> None:
        self.x, self.outputs, self.noise = x, outputs, noise
        self._price = math.log(len(x))
        self._cost = cache(self._least_cost)

    def divided(self, start: int, stop: int) -> list[int]:
        """Cut wherever that pays at once, or a polynomial leaves more than noise."""
        cuts, waiting = [], [(start, stop)]
        while waiting:
            start, stop = waiting.pop()
            if stop - start < 2 * _LEAST_PIECE:
                continue
            cut = self._best_cut(start, stop, _CUTTING_DEGREE)
            whole = self._cost(start, stop, _MOVING_DEGREE)
            is_unexplained = whole > len(self.outputs) * (2 * (stop - start) + 6 * self._price)
            if is_unexplained or self._total([start, cut, stop], _MOVING_DEGREE) < whole:
                cuts.append(cut)
                waiting += [(start, cut), (cut, stop)]
        return sorted(cuts)

    def pruned(self, ends: list[int]) -> list[int]:
        """Remove a cut, put one for two, or move one, for as long as that lowers the cost."""
        moves = [(1, False), (2, True), (1, True)]  # The cuts to take out, and whether to add one.
        while True:
            before = ends
            for n_removed, adds in moves:
                i = 0
                while i + n_removed + 1 < len(ends):
                    old = ends[i : i + n_removed + 2]
                    added = [self._best_cut(old[0], old[-1], _MOVING_DEGREE)] if adds else []
                    new = [old[0], *added, old[-1]]
                    if self._total(new, _JOINING_DEGREE) < self._total(old, _JOINING_DEGREE):
                        ends = ends[:i] + new + ends[i + len(old) :]
                    else:
                        i += 1
            if ends is before:
                return ends

    def sharp(self, ends: list[int]) -> list[int]:
        """Drop the cuts that only save coefficients, as at the top of a smooth peak.

        At a true cut, a step and a hinge improve on a polynomial that spans both pieces.
        """
        kept = ends[:1]
        for cut, stop in pairwise(ends[1:]):
            plain = self._cost(kept[-1], stop, _HIGHEST_DEGREE)
            bent = sum(costs.min() for costs in self._costs(kept[-1], stop, _HIGHEST_DEGREE, cut))
            apart = self._total([kept[-1], cut, stop], _JOINING_DEGREE)
            if bent + 2 * self._price < plain or plain > apart + _HIGHEST_DEGREE * self._price:
                kept.append(cut)
        return [*kept, ends[-1]]

    def polynomials(self, start: int, stop: int) -> list[Chebyshev]:
        x, fitted = self.x[start:stop], []
        for y, noise, costs in zip(
            self.outputs, self.noise, self._costs(start, stop, _JOINING_DEGREE), strict=True
        ):
            degree, weights = int(costs.argmin()), 1 / noise[start:stop]
            # Asking for the diagnostics keeps NumPy from warning about the rank.
            fitted.append(Chebyshev.fit(x, y[start:stop], degree, w=weights, full=True)[0])
        return fitted

    def _total(self, ends: list[int], degree: int) -> float:
        pieces = sum(self._cost(a, b, degree) for a, b in pairwise(ends))
        return pieces + (len(ends) - 2) * _CUT_PRICE * self._price

    def _best_cut(self, start: int, stop: int, degree: int) -> int:
        return _lowest(
            lambda cut: self._total([start, cut, stop], degree),
            start + _LEAST_PIECE,
            stop - _LEAST_PIECE,
        )

    def _least_cost(self, start: int, stop: int, degree: int) -> float:
        return float(sum(costs.min() for costs in self._costs(start, stop, degree)))

    def _costs(self, start: int, stop: int, degree: int, cut: int = 0) -> list[np.ndarray]:
        """For each output, the cost of each degree up to this. A cut adds a step and a hinge."""
        x, degree = self.x[start:stop], min(degree, (stop - start - 1) // 2)
        t = 2 * unit_position(x, x[0], x[-1]) - 1
        basis = chebvander(t, degree)
        if cut:
            step = np.arange(start, stop) >= cut
            basis = np.column_stack([step, step * (t - t[cut - start]), basis])
        prices, costs = self._price * np.arange(1, basis.shape[1] + 1), []
        for y, noise in zip(self.outputs[:, start:stop], self.noise[:, start:stop], strict=True):
            weighted = np.column_stack([basis, y]) / noise[:, None]
            triangle = np.asarray(np.linalg.qr(weighted, mode="r"))
            costs.append(np.cumsum(triangle[:0:-1, -1] ** 2)[::-1] + prices)
        return costs


def _lowest(cost: Callable[[int], float], low: int, high: int) -> int:
    """Try a few integers of a range, and close in around the best."""
    while True:
        tried = np.unique(np.linspace(low, high, 13).round().astype(int)).tolist()
        i = int(np.argmin([cost(each) for each in tried]))
        if len(tried) > high - low:
            return tried[i]
        low, high = tried[max(i - 1, 0)], tried[min(i + 1, len(tried) - 1)]


def _placed(
    x: np.ndarray, outputs: np.ndarray, noise: np.ndarray, *sides: list[Chebyshev]
) -> float:
    """Put a cut after ``x[0]`` and up to ``x[-1]``: where the pieces meet, or between samples."""

    def at(points: np.ndarray) -> np.ndarray:
        return np.array([[polynomial(points) for polynomial in side] for side in sides])

    left, right = (((at(x) - outputs) / noise) ** 2).sum(axis=1)
    i = int(np.cumsum(left - right)[:-1].argmin())
    low, high, distances = x[i], x[i + 1], []
    for _ in range(6):
        points = np.linspace(low, high, 129)
        distances.append(np.abs(np.diff(at(points), axis=0)[0] / noise).max(axis=0))
        j = int(distances[-1].argmin())
        low, high = points[max(j - 1, 0)], points[min(j + 1, 128)]
    meet = distances[-1].min() < distances[0].max() / 100
    cut = points[j] if meet else x[i] + (x[i + 1] - x[i]) / 2
    return max(float(cut), math.nextafter(x[i], math.inf))
