"""Matern kernels with a length scale for each input, and the Gaussian kernel as their limit."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.spatial import distance

SMOOTHNESSES = np.inf, 2.5, 1.5


@dataclass(frozen=True, eq=False)
class Kernel:
    """The prior of a function, and the noise on a row of weight 1."""

    smoothness: float  # Matern's nu: one of `SMOOTHNESSES`.
    length_scales: np.ndarray
    variance: float
    noise: float  # A variance too.

    def correlation_and_decay(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' correlations, and -2 times their derivatives by the squared distance."""
        scaled = X / self.length_scales
        squared_distance = distance.cdist(scaled, scaled, "sqeuclidean")
        if self.smoothness == np.inf:
            correlation = _falling_exp(squared_distance / 2)
            return correlation, correlation
        r = np.sqrt(2 * self.smoothness * squared_distance)
        falling = _falling_exp(r)
        if self.smoothness == 1.5:
            return (1 + r) * falling, 3 * falling
        return (1 + r + r**2 / 3) * falling, 5 / 3 * (1 + r) * falling

    def frequency_beyond(self, share: np.ndarray) -> np.ndarray:
        """Return the size of frequency, in inverse length scales, that this share of the spectrum
        exceeds. The spectrum is normal, or Student's with twice the smoothness as its freedom."""
        half_dimension = len(self.length_scales) / 2
        if self.smoothness == np.inf:
            return np.sqrt(2 * special.gammainccinv(half_dimension, share))
        beta = special.betaincinv(self.smoothness, half_dimension, share)
        return np.sqrt(2 * self.smoothness * (1 / beta - 1))


def _falling_exp(x: np.ndarray) -> np.ndarray:
    """Return ``exp(-x)``, but not so small that products of it are subnormal, which is slow."""
    return np.exp(-np.minimum(x, 80))
