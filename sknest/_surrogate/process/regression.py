"""Bayesian linear regression on a kernel's waves, through a singular value decomposition."""

import numpy as np
from scipy import linalg

from sknest._surrogate.process.frequencies import draw_spectrum, waves
from sknest._surrogate.process.kernel import Kernel
from sknest._surrogate.process.likelihood import Observations

_MIN_FREQUENCIES = 256
_FREQUENCIES_PER_ROW = 1.5
_LEAST_SINGULAR_VALUE = 1e-11  # As a share of the largest. Smaller ones are mostly rounding.
_MOST_ROUNDING = 1e-17  # The variance that the waves may leave of a y without noise.
_PLAUSIBLE_COST = 9.0  # In twice the log-likelihood: three standard deviations.


class WaveRegression:
    """The posterior of the waves' weights: those of the sines, and then of the cosines."""

    def __init__(self, kernel: Kernel, rows: Observations, rng: np.random.Generator) -> None:
        n_frequencies = max(_MIN_FREQUENCIES, round(_FREQUENCIES_PER_ROW * len(rows.X)))
        spectrum = draw_spectrum(kernel, rows, n_frequencies, rng)
        self.frequencies = spectrum.frequencies
        self._prior_deviations = np.tile(spectrum.deviations, 2) * kernel.variance**0.5
        self._root_weight = np.sqrt(rows.weight)

        design = waves(self.frequencies, rows.X) * self._root_weight
        design *= self._prior_deviations[:, None]
        self._by_wave, self._singular_values, self._by_row = linalg.svd(design, full_matrices=False)
        self._coefficients = self._by_row @ (rows.y * self._root_weight[:, None])

        least_noise = (_LEAST_SINGULAR_VALUE * self._singular_values[0]) ** 2
        self.noise, self.most_noise = self._likeliest_and_most_noise(least_noise)
        if rows.known_noise is not None:
            rounding = min(self.noise, max(_MOST_ROUNDING, least_noise))
            self.noise = max(rows.known_noise, rounding)
        self._variances = self._singular_values**2 + self.noise  # Of each coefficient.

    def _likeliest_and_most_noise(self, least: float) -> tuple[float, float]:
        """Search again, as the kernel's own matrix could not tell noise below its jitter."""
        squares = np.square(self._coefficients).mean(axis=1)
        noises = np.geomspace(least, 2, 600)
        variances = self._singular_values**2 + noises[:, None]
        costs = (squares / variances + np.log(variances)).sum(axis=1)
        return noises[costs.argmin()], noises[costs < costs.min() + _PLAUSIBLE_COST].max()

    def weights(self) -> np.ndarray:
        """Return the posterior mean, of shape (n_columns, n_waves)."""
        shrunk = self._coefficients.T * (self._singular_values / self._variances)
        return shrunk @ self._by_wave.T * self._prior_deviations

    def leave_one_out_residuals(self) -> np.ndarray:
        """Return y less its prediction from the other rows, of shape (n_rows, n_columns)."""
        solution = self._by_row.T @ (self._coefficients / self._variances[:, None])
        precisions = np.square(self._by_row).T @ (1 / self._variances)
        return solution / (precisions * self._root_weight)[:, None]

    def whiten(self, wave_values: np.ndarray) -> np.ndarray:
        """Return ``R @ wave_values``, where ``R.T @ R`` is the posterior covariance."""
        return self._shrink(wave_values * self._prior_deviations[:, None])

    def deviations(self, standard: np.ndarray) -> np.ndarray:
        """Return ``standard @ R``. Standard normal rows become draws about the posterior mean."""
        return self._shrink(standard.T).T * self._prior_deviations

    def _shrink(self, vectors: np.ndarray) -> np.ndarray:
        removed = 1 - np.sqrt(self.noise / self._variances)
        return vectors - self._by_wave @ (removed[:, None] * (self._by_wave.T @ vectors))
