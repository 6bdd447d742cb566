"""Search for breakpoints in a fixed set of samples, which may be noisy.

No further values can confirm a cut. So the search cuts too often, and then undoes the cuts that
the samples do not support.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import Chebyshev
from scipy.ndimage import median_filter

from sknest._approximators.smooth.breakpoints.search import (
    HIGH_DEGREE,
    LOW_DEGREE,
    MEDIUM_DEGREE,
    MIN_PIECE_SAMPLES,
    PiecewiseFit,
    divide,
    noise_estimates,
)

_MIN_SAMPLES = 16
_MAX_SAMPLES = 4000  # More are thinned for the search, but all serve to place the cuts.
_NOISE_WINDOW = 41  # The neighbours whose median gives the noise at a sample.
_SPANNING_DEGREE = 2 * HIGH_DEGREE  # Of one polynomial that replaces two pieces.


def breakpoints_of_samples(x: np.ndarray, Y: np.ndarray, tols: np.ndarray) -> list[float]:
    """Return the cuts for all the columns of Y, whose residuals matter only above `tols`."""
    x, row_of_sample, counts = np.unique(x, return_inverse=True, return_counts=True)
    varies = np.ptp(Y, axis=0) > 0
    if len(x) < _MIN_SAMPLES or not varies.any():
        return []
    spreads = np.ptp(Y, axis=0)[varies]
    scaled = (Y - Y.mean(axis=0))[:, varies] / spreads
    outputs = np.array([np.bincount(row_of_sample, y) / counts for y in scaled.T])

    rows = np.linspace(0, len(x) - 1, min(len(x), _MAX_SAMPLES)).astype(np.int64)
    min_noise = np.maximum(tols[varies] / spreads, 1e-12)
    noise = _local_noise(x[rows], outputs[:, rows]).clip(min=min_noise[:, None])
    is_inlier = ~_outliers(outputs[:, rows], noise)
    rows = rows[is_inlier]
    fit = PiecewiseFit(x[rows], outputs[:, rows], noise[:, is_inlier])

    candidates = divide(fit.x[0], fit.x[-1], partial(_next_cut, fit))
    ends = [0, *np.searchsorted(fit.x, candidates).tolist(), len(rows)]
    ends = _drop_smooth_cuts(fit, _improve_cuts(fit, ends))

    cuts = []
    for (start, cut), (_, stop) in pairwise(pairwise(ends)):
        gap = slice(rows[cut - 1], rows[cut] + 1)
        left = _polynomials(fit, start, cut)
        right = _polynomials(fit, cut, stop)
        cuts.append(_place_cut(x[gap], outputs[:, gap], fit.noise[:, cut, None], left, right))
    return cuts


def _local_noise(x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the noise around each sample, but nowhere less than the output's typical noise."""
    estimates = noise_estimates(x, outputs)
    local = median_filter(estimates, (1, min(_NOISE_WINDOW, len(x))), mode="mirror")
    return np.maximum(local, np.median(estimates, axis=1, keepdims=True))


def _outliers(outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Mark the lone samples far from their four neighbours. Each would get a piece to itself."""
    padded = np.pad(outputs, [(0, 0), (2, 2)], "reflect")
    neighbours = np.delete(sliding_window_view(padded, 5, axis=1), 2, axis=2)
    distances = np.maximum(outputs - neighbours.max(axis=2), neighbours.min(axis=2) - outputs)
    return (distances > np.maximum(2 * noise, np.ptp(neighbours, axis=2))).any(axis=0)


def _next_cut(fit: PiecewiseFit, first: float, last: float) -> float | None:
    """Cut if one polynomial leaves more than noise, or if the cut pays for itself at once."""
    start = int(np.searchsorted(fit.x, first))
    stop = int(np.searchsorted(fit.x, last, side="right"))
    if stop - start < 2 * MIN_PIECE_SAMPLES:
        return None
    cut = fit.best_cut(start, stop, LOW_DEGREE)
    if fit.misfit(start, stop, MEDIUM_DEGREE) > 1:
        return fit.x[cut]
    if fit.total_cost([start, cut, stop], MEDIUM_DEGREE) < fit.cost(start, stop, MEDIUM_DEGREE):
        return fit.x[cut]
    return None


def _improve_cuts(fit: PiecewiseFit, ends: list[int]) -> list[int]:
    """Remove a cut, put one for two, or move one, for as long as that lowers the cost."""
    while True:
        before = ends
        ends = _replace_cuts(fit, ends, n_removed=1, add_one=False)
        ends = _replace_cuts(fit, ends, n_removed=2, add_one=True)
        ends = _replace_cuts(fit, ends, n_removed=1, add_one=True)
        if ends == before:
            return ends


def _replace_cuts(fit: PiecewiseFit, ends: list[int], n_removed: int, add_one: bool) -> list[int]:
    """Go through the runs of `n_removed` cuts, and replace each if that lowers the cost."""
    i = 0
    while i + n_removed + 1 < len(ends):
        old = ends[i : i + n_removed + 2]
        new = [old[0], old[-1]]
        if add_one:
            new.insert(1, fit.best_cut(old[0], old[-1], MEDIUM_DEGREE))
        if fit.total_cost(new, HIGH_DEGREE) < fit.total_cost(old, HIGH_DEGREE):
            ends = ends[:i] + new + ends[i + len(old) :]
        else:
            i += 1
    return ends


def _drop_smooth_cuts(fit: PiecewiseFit, ends: list[int]) -> list[int]:
    """Drop the cuts that only save coefficients, as at the top of a smooth peak.

    At a true cut, a step and a hinge improve on a polynomial that spans both pieces. A cut also
    stays if that polynomial is far worse than the two.
    """
    remaining = [ends[0]]
    for cut, stop in pairwise(ends[1:]):
        start = remaining[-1]
        spanning = fit.cost(start, stop, _SPANNING_DEGREE)
        hinged = fit.costs_by_degree(start, stop, _SPANNING_DEGREE, hinge_at=cut).min(axis=1).sum()
        separate = fit.total_cost([start, cut, stop], HIGH_DEGREE)
        if spanning > min(hinged + 2 * fit.price, separate + _SPANNING_DEGREE * fit.price):
            remaining.append(cut)
    return [*remaining, ends[-1]]


def _polynomials(fit: PiecewiseFit, start: int, stop: int) -> list[Chebyshev]:
    """Fit each output on one piece, at its cheapest degree."""
    degrees = fit.costs_by_degree(start, stop, HIGH_DEGREE).argmin(axis=1)
    piece = slice(start, stop)
    polynomials = []
    for y, noise, degree in zip(fit.outputs, fit.noise, degrees.tolist(), strict=True):
        # Asking for the diagnostics keeps NumPy from warning about the rank.
        polynomial, _ = Chebyshev.fit(fit.x[piece], y[piece], degree, w=1 / noise[piece], full=True)
        polynomials.append(polynomial)
    return polynomials


def _place_cut(
    x: np.ndarray,
    outputs: np.ndarray,
    noise: np.ndarray,
    left: list[Chebyshev],
    right: list[Chebyshev],
) -> float:
    """Put a cut after ``x[0]`` and up to ``x[-1]``: where the pieces meet, or between samples."""
    left_errors = (((_evaluate(left, x) - outputs) / noise) ** 2).sum(axis=0)
    right_errors = (((_evaluate(right, x) - outputs) / noise) ** 2).sum(axis=0)
    last_on_left = int(np.cumsum(left_errors - right_errors)[:-1].argmin())
    low, high = x[last_on_left : last_on_left + 2]
    cut = _meeting_point(left, right, noise, low, high)
    if cut is None:
        cut = low + (high - low) / 2
    return max(float(cut), math.nextafter(low, math.inf))


def _meeting_point(
    left: list[Chebyshev], right: list[Chebyshev], noise: np.ndarray, low: float, high: float
) -> float | None:
    """Return where two pieces are closest within an interval, or None if they stay apart."""
    largest = 0.0
    for _ in range(6):
        points = np.linspace(low, high, 129)
        distances = np.abs((_evaluate(right, points) - _evaluate(left, points)) / noise).max(axis=0)
        largest = max(largest, distances.max())
        closest = int(distances.argmin())
        low = points[max(closest - 1, 0)]
        high = points[min(closest + 1, len(points) - 1)]
    return points[closest] if distances[closest] < largest / 100 else None


def _evaluate(polynomials: list[Chebyshev], x: np.ndarray) -> np.ndarray:
    return np.array([polynomial(x) for polynomial in polynomials])
