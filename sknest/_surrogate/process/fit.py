"""Fit a Gaussian process to encoded rows, and turn it into the forms that are stored."""

from typing import NamedTuple, Self

import numpy as np

from sknest._model.waves import WaveNetwork
from sknest._surrogate.process.frequencies import waves
from sknest._surrogate.process.kernel import Kernel
from sknest._surrogate.process.likelihood import Observations, choose_kernel
from sknest._surrogate.process.regression import WaveRegression

MAX_ROWS = 4096  # That a process fits. Its time grows as their cube.
_MIN_ROWS = 100  # That it fits, however short the time.
_SECONDS_FOR_1000_ROWS = 4.0
_FACTOR_CELLS = 36_000  # The covariance's factor has about so many values, within these rows:
_MIN_RANK = 12
_MAX_RANK = 64


class ProcessInputs(NamedTuple):
    """Rows as a process reads them, with the scaling that gives each input a deviation of 1."""

    values: np.ndarray  # (n_rows, n_inputs)
    weight: np.ndarray  # With a mean of 1.
    centre: np.ndarray
    scale: np.ndarray
    max_rows: int  # Of more, a process fits a sample.

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray, max_rows: int = MAX_ROWS) -> Self:
        # No wave depends on an input that has not varied.
        scale = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
        return cls(values, weight, values.mean(axis=0), scale, max_rows)

    @property
    def is_sampled(self) -> bool:
        return len(self.values) > self.max_rows

    def observe(self, y: np.ndarray, known_noise: float | None) -> Observations:
        return Observations((self.values - self.centre) / self.scale, y, self.weight, known_noise)


def affordable_rows(seconds: float) -> int:
    """Return how many rows a process can fit in about this time. Few cost more than their cube."""
    return int(np.clip(1000 * (seconds / _SECONDS_FOR_1000_ROWS) ** 0.5, _MIN_ROWS, MAX_ROWS))


class Process:
    """A fitted process. The columns of y share one kernel, and none may be all zeros."""

    def __init__(
        self,
        inputs: ProcessInputs,
        y: np.ndarray,
        known_noise: float | None,
        smoothnesses: tuple[float, ...],
        rng: np.random.Generator,
    ) -> None:
        self.is_exact = known_noise == 0
        self.y_scale = np.sqrt(np.average(y**2, axis=0, weights=inputs.weight))
        if known_noise is not None:
            known_noise /= np.mean(self.y_scale**2)
        self._rows = inputs.observe(y / self.y_scale, known_noise).at_most(inputs.max_rows)
        self.kernel: Kernel = choose_kernel(self._rows, smoothnesses)
        self._regression = WaveRegression(self.kernel, self._rows, rng)

        self.centre = inputs.centre
        self.frequencies = self._regression.frequencies / inputs.scale
        self.weights = self._regression.weights() * self.y_scale[:, None]

    @property
    def noise(self) -> np.ndarray:
        return self._regression.noise * self.y_scale**2

    @property
    def most_noise(self) -> np.ndarray:
        """The largest variance that the rows leave plausible, even if a smaller one is known."""
        return self._regression.most_noise * self.y_scale**2

    @property
    def leave_one_out_error(self) -> np.ndarray:
        """Each column's mean square."""
        squares = self._regression.leave_one_out_residuals() ** 2
        return np.average(squares, axis=0, weights=self._rows.weight) * self.y_scale**2

    def waves(self, inputs: np.ndarray) -> np.ndarray:
        return waves(self.frequencies, inputs - self.centre)

    def covariance_factor(self, on_probes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return R with few rows, so that ``R.T @ R`` estimates the first column's covariance.

        ``on_probes`` holds the `waves` of typical points. A quarter of the rows are the directions
        that matter most there. The others are random draws from all that is left, so that no
        variance is lost anywhere (Meyer and others, "Hutch++", 2021).
        """
        n_waves, n_probes = on_probes.shape
        rank = int(np.clip(_FACTOR_CELLS // n_waves, _MIN_RANK, _MAX_RANK))
        whitened = self._regression.whiten(on_probes)
        main, _ = np.linalg.qr(whitened @ rng.normal(size=(n_probes, rank // 4)))
        main, _ = np.linalg.qr(whitened @ (whitened.T @ main))

        n_draws = rank - main.shape[1]
        draws = rng.normal(size=(n_draws, n_waves)) / n_draws**0.5
        draws -= draws @ main @ main.T
        return self._regression.deviations(np.vstack([main.T, draws])) * self.y_scale[0]

    def network(self, n_levels: tuple[int, ...], loadings: np.ndarray) -> WaveNetwork:
        """Return the posterior mean, times ``loadings`` of shape (n_outputs, n_columns)."""
        frequencies = self.frequencies
        phases = -frequencies @ self.centre
        weights = self.weights
        if len(weights) == 1:  # A sine and a cosine add up to one wave.
            of_sines, of_cosines = weights.reshape(2, -1)
            phases = phases + np.arctan2(of_cosines, of_sines)
            weights = np.hypot(of_sines, of_cosines)[None]
        else:
            frequencies = np.vstack([frequencies, frequencies])
            phases = np.append(phases, phases + np.pi / 2)
        return WaveNetwork(n_levels, frequencies, phases, weights, loadings)
