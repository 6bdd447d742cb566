"""Estimate a model's error beyond a column's range, from the column's effect within it.

An effect holds the outputs of some rows at evenly spaced values of the column, as individual
conditional expectation curves do. It has the shape (n_rows, N_STEPS + 1, n_targets). It is taken
as a smooth trend, which may go on or end, plus a rough remainder, which goes on as a random walk.
All distances are in spans of the range.
"""

import numpy as np
from numpy.polynomial import polynomial

N_STEPS = 32
DISTANCES = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4])
MAX_LAG = 1 / 4  # An effect holds too few separate changes over any greater distance.

# The fitted effect is smoother than the true one, and its trend has absorbed some of its changes.
_ROUGHNESS_FACTOR = 2.0
_CYCLE_ROUGHNESS_FACTOR = 1.5  # What a cycle hid is smoothed too, but has lost nothing to a trend.
# A trend may have ended by one span out. That adds this deviation, as a share of the trend's rise.
_ENDED_TREND = 0.7
_MAX_CURVED_DISTANCE = 1 / 4  # Further out, a curved trend is expected to go on straight.

_POSITIONS = np.linspace(-1, 0, N_STEPS + 1)  # An effect ends at 0, where the distances begin.


def mean_square_changes(effect: np.ndarray, length: float, max_lag: float) -> np.ndarray:
    """Return twice an effect's variogram at `DISTANCES`, of shape (n_distances, n_targets).

    The effect covers ``length``. Beyond ``max_lag``, the result grows as a random walk's does.
    """
    step = length / N_STEPS
    mean_squares = []
    for distance in DISTANCES:
        n_steps = max(round(min(distance, max_lag) / step), 1)
        changes = effect[:, n_steps:] - effect[:, :-n_steps]
        mean_squares.append(np.mean(changes**2, axis=(0, 1)) * distance / (n_steps * step))
    return np.array(mean_squares)


def deviations_beyond(
    *,
    effect: np.ndarray,
    continuation: np.ndarray,
    units: np.ndarray,
    min_roughness: np.ndarray,
    chance_variance: np.ndarray,
) -> np.ndarray:
    """Return the error's deviation past the end of an effect, of shape (n_distances, n_targets).

    ``continuation`` holds the model's own outputs at `DISTANCES`. ``units`` has the shape of the
    effect, and holds the units of the result. ``min_roughness`` is a floor for the
    `mean_square_changes`. ``chance_variance`` is that of an effect which noise could cause.
    """
    # The trend is a parabola. That also fits some of a random walk, so it is shrunk by the share
    # of the effect that it explains.
    parabola = _fit_polynomial(effect, degree=2)
    trend = np.einsum("pd,drt->rpt", polynomial.polyvander(_POSITIONS, 2), parabola)
    total_variance = effect.var(axis=1).mean(axis=0) + chance_variance
    explained = trend.var(axis=1).mean(axis=0) / total_variance.clip(min=np.finfo(float).tiny)
    shrinkage = explained**2

    roughness = _ROUGHNESS_FACTOR * mean_square_changes(effect - shrinkage * trend, 1.0, MAX_LAG)
    roughness = np.maximum(roughness, _CYCLE_ROUGHNESS_FACTOR * min_roughness)
    trend_variance = _trend_variance(effect, continuation, parabola, shrinkage)

    # The roughness was measured over the whole range, and the trend's errors at its end.
    variance = roughness / np.mean(units**2, axis=(0, 1))
    variance += trend_variance / np.mean(units[:, -1] ** 2, axis=0)
    return np.maximum.accumulate(np.sqrt(variance))


def _trend_variance(
    effect: np.ndarray, continuation: np.ndarray, parabola: np.ndarray, shrinkage: np.ndarray
) -> np.ndarray:
    """Return the variance from continuing the trend, of shape (n_distances, n_targets)."""
    distances = DISTANCES[:, None]
    _, slope, curvature = parabola[:, :, None]  # Each of shape (n_rows, 1, n_targets).

    # The model may not follow the trend.
    mean_slope = slope + curvature * distances.clip(max=_MAX_CURVED_DISTANCE)
    model_error = continuation - effect[:, -1:] - shrinkage * mean_slope * distances

    # The slope at the end is uncertain, by as much as a cubic's differs from it.
    cubic_slope = _fit_polynomial(effect, degree=3)[1, :, None]
    slope_error = shrinkage * (cubic_slope - slope) * distances

    # The trend may end.
    rise_over_range = shrinkage * (slope - curvature)
    end_error = _ENDED_TREND * rise_over_range * np.minimum(distances**2, distances)
    return np.mean(model_error**2 + slope_error**2 + end_error**2, axis=0)


def _fit_polynomial(effect: np.ndarray, degree: int) -> np.ndarray:
    """Return least-squares coefficients, of shape (degree + 1, n_rows, n_targets)."""
    pseudo_inverse = np.linalg.pinv(polynomial.polyvander(_POSITIONS, degree))
    return np.einsum("dp,rpt->drt", pseudo_inverse, effect)
