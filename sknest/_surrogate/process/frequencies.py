"""Draw the waves that stand for a kernel.

Drawn straight from the spectrum, nearly all would be slow, and the rare fast ones decide the
precision. So candidates are spread far into its tail, and are kept by their leverage on the rows
(Avron and others, "Random Fourier features for kernel ridge regression", 2017).
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from sknest._surrogate.process.kernel import Kernel
from sknest._surrogate.process.likelihood import Observations, factorize

_CANDIDATES_PER_FREQUENCY = 6
_LEAST_SHARE = 1e-18  # Of the spectrum, beyond the fastest candidate.
_BLOCK = 1024  # Of candidates.


class Spectrum(NamedTuple):
    """Each frequency has a sine and a cosine, whose weights have this prior deviation."""

    frequencies: np.ndarray  # (n_frequencies, n_inputs)
    deviations: np.ndarray  # Their squares add up to about 1.


def waves(frequencies: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Return the sines and then the cosines, of shape (2 * n_frequencies, n_rows)."""
    angles = frequencies @ X.T
    return np.concatenate([np.sin(angles), np.cos(angles)])


def draw_spectrum(
    kernel: Kernel, rows: Observations, n_frequencies: int, rng: np.random.Generator
) -> Spectrum:
    candidates, shares = _candidates(kernel, _CANDIDATES_PER_FREQUENCY * n_frequencies, rng)
    correlation, _ = kernel.correlation_and_decay(rows.X)
    cholesky = factorize(kernel, correlation, rows.weight)
    norms = []
    for block in np.array_split(candidates, len(candidates) // _BLOCK + 1):
        whitened = linalg.solve_triangular(cholesky, waves(block, rows.X).T, lower=True)
        norms.append(np.square(whitened).sum(axis=0).reshape(2, -1).sum(axis=0))
    chances = _chances(shares * np.concatenate(norms), n_frequencies)

    # Systematic sampling: a candidate is kept if its stretch of the running sum holds an integer.
    running_sum = np.append(0, chances.cumsum()) + rng.random()
    is_kept = np.diff(np.floor(running_sum)) > 0
    return Spectrum(candidates[is_kept], np.sqrt(shares[is_kept] / chances[is_kept]))


def _candidates(
    kernel: Kernel, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Cut the spectrum into shells. Return a frequency in each, and the shell's share."""
    depths = np.linspace(0, np.sqrt(-np.log(_LEAST_SHARE)), count + 1) ** 2
    beyond = np.exp(-depths)
    sizes = kernel.frequency_beyond((beyond[:-1] + beyond[1:]) / 2)
    directions = rng.normal(size=(count, len(kernel.length_scales)))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return sizes[:, None] * directions / kernel.length_scales, -np.diff(beyond)


def _chances(leverages: np.ndarray, count: int) -> np.ndarray:
    """Return probabilities that add up to the count, in proportion to these as far as 1 allows."""
    ascending = np.sort(leverages)
    n_certain = np.arange(count)  # If so many are certain, this is the factor on the others.
    factors = (count - n_certain) / ascending.cumsum()[::-1][:count]
    is_enough = factors * ascending[::-1][:count] <= 1
    return np.minimum(factors[is_enough.argmax()] * leverages, 1)
