"""Chebyshev interpolation of a function whose derivatives are unknown, with an estimated error."""

from collections.abc import Sequence

import numpy as np
from scipy.fft import dctn

from sknest.exact._domain import Rounding
from sknest.exact._numbers import rational, to_float
from sknest.exact._smooth import samples
from sknest.exact._smooth.interpolation import Interpolant, fits_limits
from sknest.exact._smooth.samples import Sampler

_N_IRREGULAR_POINTS = {1: 4096, 2: 128, 3: 16}  # Along each axis, by the number of axes.
_FIRST_NODE_COUNT = 16


def irregular_points(low: float, high: float, n_features: int) -> np.ndarray:
    """Return sorted coordinates along one axis. The golden ratio spaces them, against aliasing."""
    shares = np.arange(1, _N_IRREGULAR_POINTS[n_features] + 1) * (np.sqrt(5) - 1) / 2 % 1
    return np.unique(samples.clip_to_half_open(low + (high - low) * shares, low, high))


def measured_error(
    sampler: Sampler, box: np.ndarray, coefficients: np.ndarray, rounding: Rounding
) -> float:
    """Return the largest error of an interpolant at points where it was not fitted.

    They are some irregular points, and the midpoints in angle between its nodes, where the error
    of a smooth target peaks. Those midpoints include the nodes of every coarser attempt.
    """
    shifts = 2 * rounding.shift(box) if rounding.is_coarse else np.zeros(len(box))
    axes = []
    for (low, high), count, shift in zip(box.tolist(), coefficients.shape, shifts, strict=True):
        midpoints = samples.at_angles(np.arange(count + 1) / count, low, high)
        x = np.append(midpoints, irregular_points(low, high, len(box)))
        # At the very end of a piece, f may belong to the next one, or round its input into it.
        inset = min(shift, (high - low) / 4)
        first = np.nextafter(low + inset, high)
        last = np.nextafter(high - inset, low)
        axes.append(np.unique(np.clip(x, min(first, last), last)))
    return samples.largest_difference(sampler, box, coefficients, axes)


def estimated_interpolant(sampler: Sampler, box: np.ndarray, counts: Sequence[int]) -> Interpolant:
    """Interpolate at Chebyshev nodes, and estimate the error as twice the largest one seen.

    `counts` gives the number of nodes along each axis.
    """
    axes = [
        samples.at_angles((np.arange(count) + 0.5) / count, low, high)
        for (low, high), count in zip(box.tolist(), counts, strict=True)
    ]
    values, rounding = sampler(axes)
    rounding = samples.rounding_at_nodes(values, rounding)
    coefficients = dctn(values / values.size)
    for axis in range(values.ndim):
        np.moveaxis(coefficients, axis, 0)[:1] /= 2
    coefficients[np.abs(coefficients) < np.abs(values).max() * 2.0**-53] = 0
    error = 2 * measured_error(sampler, box, coefficients, rounding) + rounding.error(values)
    return Interpolant(box, coefficients, rational(error), rounding)


def adaptive_interpolant(sampler: Sampler, box: np.ndarray, tol: float) -> Interpolant:
    """Double the nodes along the least resolved axes until the error seems within ``tol / 2``."""
    counts = [_FIRST_NODE_COUNT if low < high else 1 for low, high in box.tolist()]
    attempts: list[Interpolant] = []
    while True:
        latest = estimated_interpolant(sampler, box, counts)
        if 2 * latest.error <= rational(tol):
            return latest
        has_stalled = len(attempts) > 0 and 2 * latest.error > attempts[-1].error
        attempts.append(latest)
        if has_stalled and to_float(latest.error) <= _rounding_floor(latest):
            break
        finer_counts = _finer_counts(latest)
        if finer_counts == counts:
            break
        counts = finer_counts

    # Take the first attempt that is good enough, since slow convergence makes a huge network.
    least_error = min(attempt.error for attempt in attempts)
    accepted_error = rational(tol) * 3 / 4
    if least_error > accepted_error:
        accepted_error = 4 * least_error
    return next(attempt for attempt in attempts if attempt.error <= accepted_error)


def _rounding_floor(interpolant: Interpolant) -> float:
    """Return an error under which more nodes are unlikely to help."""
    floor = samples.resolution(interpolant.box, interpolant.coefficients)
    if interpolant.rounding.is_coarse:
        floor += 16 * interpolant.rounding.error(np.abs(interpolant.coefficients).sum())
    return floor


def _finer_counts(interpolant: Interpolant) -> list[int]:
    """Double the nodes along the axes whose last coefficients are largest, as the limits allow."""
    sizes = np.abs(interpolant.coefficients)
    counts = list(sizes.shape)
    axes = [axis for axis, count in enumerate(counts) if count > 1]
    tails = {axis: np.moveaxis(sizes, axis, 0)[-counts[axis] // 4 :].sum() for axis in axes}
    largest_tail = max(tails.values(), default=0)
    # If no tail accounts for the error, the nodes have missed something, along any axis.
    is_unexplained = 100 * largest_tail < to_float(interpolant.error)
    for axis in sorted(axes, key=lambda axis: tails[axis], reverse=True):
        doubled = counts.copy()
        doubled[axis] *= 2
        if (is_unexplained or 10 * tails[axis] >= largest_tail) and fits_limits(doubled):
            counts = doubled
    return counts
