"""Chebyshev interpolation of a function whose derivatives are unknown, with an estimated error."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.fft import dctn

from sknest._approximators.smooth.cached_function import RememberedFunction
from sknest.exact._domain import Rounding
from sknest.exact._numbers import rational, to_float
from sknest.exact._smooth import samples
from sknest.exact._smooth.interpolation import Interpolant, fits_limits
from sknest.exact._smooth.samples import Sampler

_N_IRREGULAR_CHECKS = {1: 4096, 2: 128, 3: 16}  # Along each axis, by the number of axes.


def irregular_points(low: float, high: float, n_features: int) -> np.ndarray:
    """Return sorted coordinates along one axis, which no frequency can hide from."""
    shares = np.arange(1, _N_IRREGULAR_CHECKS[n_features] + 1) * (np.sqrt(5) - 1) / 2 % 1
    return np.unique(samples.under_the_end(low + (high - low) * shares, low, high))


def measured_error(
    sampler: Sampler, box: np.ndarray, coefficients: np.ndarray, rounding: Rounding
) -> float:
    """Return the largest error of an interpolant at points where it was not fitted.

    They are some irregular points, and the midpoints in angle between its nodes, where the error
    of a smooth target peaks. Those midpoints include the nodes of every coarser attempt.
    """
    axes, shifts = [], 2 * rounding.shift(box) * rounding.is_coarse
    for (low, high), count, shift in zip(box.tolist(), coefficients.shape, shifts, strict=True):
        between = samples.at_angles(np.arange(count + 1) / count, low, high)
        x = np.append(between, irregular_points(low, high, len(box)))
        # At the very end of a piece, f may belong to the next one, or round its input into it.
        inset = min(shift, (high - low) / 4)
        first, last = np.nextafter(low + inset, high), np.nextafter(high - inset, low)
        axes.append(np.unique(np.clip(x, min(first, last), last)))
    return samples.largest_miss(sampler, box, coefficients, axes)


def own_ends(f: RememberedFunction, box: np.ndarray, is_last: bool) -> list[list[np.ndarray]]:
    """Return points on the ends that belong to a piece, which `measured_error` stays clear of.

    Each is a grid of one point. Left out are those that show nothing: f may round its input across
    an end that its type cannot hold, or has no value there.
    """
    ends, coordinates = [], []
    for low, high in box.tolist():
        own = np.array([low, high] if is_last else [low])
        with np.errstate(over="ignore", under="ignore"):
            ends.append(own[own.astype(f.rounding.name) == own].tolist())
        inside = irregular_points(low, high, len(box))
        coordinates.append([*ends[-1], inside[len(inside) // 2]])
    grids = []
    for point in itertools.product(*coordinates):
        if any(x in own for x, own in zip(point, ends, strict=True)):
            grids.append([np.array([x]) for x in point])
    return [axes for axes in grids if _has_value(f, axes)]


def _has_value(f: RememberedFunction, axes: list[np.ndarray]) -> bool:
    try:
        with np.errstate(all="ignore"):
            f(axes)
    except (ValueError, ArithmeticError, AssertionError):
        return False
    return True


def estimated_interpolant(sampler: Sampler, box: np.ndarray, counts: Sequence[int]) -> Interpolant:
    """Interpolate at Chebyshev nodes, and estimate the error as twice the largest one seen."""
    axes = [
        samples.at_angles((np.arange(count) + 0.5) / count, *ends)
        for ends, count in zip(box.tolist(), counts, strict=True)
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
    counts: list[int] | None = [16 if low < high else 1 for low, high in box.tolist()]
    attempts: list[Interpolant] = []
    while counts is not None:
        latest = estimated_interpolant(sampler, box, counts)
        if 2 * latest.error <= rational(tol):
            return latest
        stalled = bool(attempts) and 2 * latest.error > attempts[-1].error
        attempts.append(latest)
        if stalled and to_float(latest.error) <= _rounding_floor(latest):
            break
        counts = _refined(latest)
    # Slow convergence is not worth its price, which is a huge network.
    best = min(attempt.error for attempt in attempts)
    enough = rational(tol) * 3 / 4
    return next(a for a in attempts if a.error <= (enough if best <= enough else 4 * best))


def _rounding_floor(interpolant: Interpolant) -> float:
    """An error under which more nodes are unlikely to help."""
    box, coefficients, _, rounding = interpolant
    coarse = 16 * rounding.error(np.abs(coefficients).sum()) if rounding.is_coarse else 0
    return samples.resolution(box, coefficients) + coarse


def _refined(interpolant: Interpolant) -> list[int] | None:
    sizes, counts = np.abs(interpolant.coefficients), list(interpolant.coefficients.shape)
    axes = [axis for axis, count in enumerate(counts) if count > 1]
    tails = {a: np.moveaxis(sizes, a, 0)[-counts[a] // 4 :].sum() for a in axes}
    worst = max(tails.values(), default=0)
    # If no tail accounts for the error, the nodes have missed something, along any axis.
    unexplained = 100 * worst < to_float(interpolant.error)
    for axis in sorted(axes, key=tails.__getitem__, reverse=True):
        doubled = [*counts[:axis], 2 * counts[axis], *counts[axis + 1 :]]
        if (unexplained or 10 * tails[axis] >= worst) and fits_limits(doubled):
            counts = doubled
    return None if tuple(counts) == sizes.shape else counts
