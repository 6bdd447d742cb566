"""Bring the prediction as close to the points as their noise allows.

The members seldom fit a function without noise to the last digit. The error bars shrink to the
noise at each point, so what the members leave there goes to one more Gaussian process.
"""

import numpy as np

from sknest._model.ensemble import Ensemble
from sknest._model.parts.modes import principal_modes
from sknest._model.waves import WaveNetwork
from sknest._surrogate.noise import TOLERATED_MISS
from sknest._surrogate.points import Points
from sknest._surrogate.process.fit import Process, ProcessInputs
from sknest._utils.warn import warn

_NEGLIGIBLE_MISS = 1e-8  # On the scale of the encoded y.
_TIMES_NOISE = 3.0  # A mean squared residual above this multiple of the noise is not noise.
_MAX_SWING = 3.0  # Its size between the points, over that of the residuals.
_SLACKS = 0.0, 1e-4, 1e-2, 1.0  # Noises to try in turn, as shares of the residuals' variance.
_SMOOTHNESSES = 2.5, 1.5  # The Gaussian kernel swings widely through rough residuals.


def fit_residuals(
    ensemble: Ensemble, points: Points, noise: np.ndarray, rng: np.random.Generator
) -> list[WaveNetwork]:
    """Return what is to be added to the ensemble. ``noise`` holds each output's variance."""
    residuals = points.y - ensemble.in_numpy(points.X)
    is_missed = abs(residuals).max(axis=0) > _NEGLIGIBLE_MISS
    is_missed &= np.average(residuals**2, axis=0, weights=points.weight) > _TIMES_NOISE * noise

    networks = []
    is_exact = noise == 0
    probes = points.as_inputs(points.probes)
    if (is_missed & ~is_exact).any() and not points.inputs.is_sampled:
        of_noisy = residuals * (is_missed & ~is_exact)
        process, loadings = _fit(points.inputs, of_noisy, noise, probes, rng)
        networks.append(process.network(ensemble.encoder.n_levels, loadings))
    if (is_missed & is_exact).any():
        X, firsts = np.unique(points.X, axis=0, return_index=True)
        inputs = ProcessInputs.of(points.as_inputs(X), np.ones(len(X)))
        of_exact = residuals[firsts] * is_exact
        process, loadings = _fit(inputs, of_exact, np.zeros_like(noise), probes, rng)
        _warn_of_misses(of_exact.T - loadings @ process.weights @ process.waves(inputs.values))
        networks.append(process.network(ensemble.encoder.n_levels, loadings))
    return networks


def _fit(
    inputs: ProcessInputs,
    residuals: np.ndarray,
    noise: np.ndarray,
    probes: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Process, np.ndarray]:
    """Return one process for all the modes of the residuals, and those modes' loadings."""
    loadings, projection = principal_modes(residuals, inputs.weight, np.ones(len(noise)))
    noises = projection**2 @ noise  # As shares of the modes' variances.
    largest_misses = abs(loadings).max(axis=0) * len(residuals) ** 0.5
    is_needed = (largest_misses > _NEGLIGIBLE_MISS / len(projection)) & (noises < 1 / _TIMES_NOISE)
    is_needed[0] = True
    scores = residuals @ projection[is_needed].T

    # To follow a jump between points that nearly coincide, it would swing widely everywhere.
    least_noise = float(noises[is_needed].min())
    for slack in _SLACKS:
        process = Process(inputs, scores, least_noise + slack, _SMOOTHNESSES, rng)
        on_probes = process.weights @ process.waves(probes)
        if np.sqrt(np.mean(on_probes**2, axis=1)).max() <= _MAX_SWING:
            break
    return process, loadings[:, is_needed]


def _warn_of_misses(misses: np.ndarray) -> None:
    if abs(misses).max() > TOLERATED_MISS:
        warn(
            f"With noise=0, the model still misses a point by {abs(misses).max():.1g} of y's "
            'deviation, as y jumps between points that nearly coincide. Leave noise at "auto".'
        )
