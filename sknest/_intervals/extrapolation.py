"""Estimate a model's error beyond a column's range, from the column's effect within it.

An effect is an array of outputs at (row, position, target), for evenly spaced positions. It is
taken as a smooth trend, which may go on or end, and a rough rest, which goes on as a random walk.
All distances are in spans of the range.
"""

import numpy as np
from numpy.polynomial import polynomial

N_STEPS = 32
DISTANCES = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4])
LONGEST_LAG = 1 / 4  # An effect holds too few separate steps of any greater length.

# The fitted effect is smoother than the true one, and its trend has taken a part of its steps.
_ROUGHNESS_FACTOR = 2.0
_CYCLE_ROUGHNESS_FACTOR = 1.5  # Steps that a cycle hid are smoothed too, but lose no trend.
# A trend may have ended by one span out. This is the deviation that adds, over the trend's rise.
_ENDED_TREND = 0.7
_BEND_REACH = 1 / 4  # Further out, a trend that bends is expected to go on straight.


def variance_of_steps(effect: np.ndarray, length: float, longest_lag: float) -> np.ndarray:
    """Return the mean square of an effect's change over each distance: twice its variogram.

    The positions cover ``length``. Beyond the longest lag, it grows as a random walk's does.
    """
    step, found = length / N_STEPS, []
    for distance in DISTANCES:
        n_steps = max(round(min(distance, longest_lag) / step), 1)
        changes = effect[:, n_steps:] - effect[:, :-n_steps]
        found.append(np.mean(changes**2, axis=(0, 1)) * distance / (n_steps * step))
    return np.array(found)


def deviations_beyond(
    effect: np.ndarray, continuation: np.ndarray, scales: np.ndarray, least_rough: np.ndarray,
    by_chance: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Return the deviation of the error at (distance, target), past the effect's last position.

    It is in units of a row's scale, which ``scales`` holds for each entry of the effect.
    ``continuation`` holds the model's own outputs at those distances. ``least_rough`` is a floor
    for the `variance_of_steps`, and ``by_chance`` the variance of an effect that noise could cause.
    """
    positions, distances = np.linspace(-1, 0, N_STEPS + 1), DISTANCES[:, None]
    _, slope, bend = coefficients = _least_squares(positions, effect, degree=2)
    trend = np.einsum("pd,drt->rpt", polynomial.polyvander(positions, 2), coefficients)
    # A parabola also fits some of a random walk, so it counts as far as it explains the effect.
    total = effect.var(axis=1).mean(axis=0) + by_chance
    trust = (trend.var(axis=1).mean(axis=0) / total.clip(min=np.finfo(float).tiny)) ** 2

    rough = _ROUGHNESS_FACTOR * variance_of_steps(effect - trust * trend, 1.0, LONGEST_LAG)
    rough = np.maximum(rough, _CYCLE_ROUGHNESS_FACTOR * least_rough)

    # The model may leave the parabola, the slope at the end is uncertain, and the trend may end.
    mean_slope = slope[:, None] + bend[:, None] * distances.clip(max=_BEND_REACH)
    expected = trust * mean_slope * distances
    departure = continuation - effect[:, -1:] - expected
    cubic_slope = _least_squares(positions, effect, degree=3)[1]
    wrong_slope = trust * (cubic_slope - slope)[:, None] * distances
    rise = trust * (slope - bend)[:, None]  # Over the whole range.
    ended = _ENDED_TREND * rise * np.minimum(distances**2, distances)

    # The roughness was measured over the whole range, and the rest at its end.
    of_trend = np.mean(departure**2 + wrong_slope**2 + ended**2, axis=0)
    variance = rough / np.mean(scales**2, axis=(0, 1))
    variance += of_trend / np.mean(scales[:, -1] ** 2, axis=0)
    return np.maximum.accumulate(np.sqrt(variance))


def _least_squares(positions: np.ndarray, effect: np.ndarray, degree: int) -> np.ndarray:
    """Return a polynomial's coefficients at (power, row, target)."""
    solver = np.linalg.pinv(polynomial.polyvander(positions, degree))
    return np.einsum("dp,rpt->drt", solver, effect)
