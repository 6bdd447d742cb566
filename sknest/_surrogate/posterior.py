"""What a surrogate stores for its error bars, and the spread of its errors that follows.

The spread has three parts: the Gaussian processes' posteriors, the disagreement between the
members and those processes, and the noise. `finish.py` sets their sizes. None of it is a training
row, and its size grows only with the number of waves.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sknest._model.ensemble import Ensemble
from sknest._model.waves import wave_inputs
from sknest._surrogate.process.frequencies import waves
from sknest._surrogate.spread import Component, Spread, SpreadFunction
from sknest._utils.rules import require


@dataclass(frozen=True, eq=False)
class ProcessPosterior:
    """The Gaussian process of one target, or of one mode of many."""

    loading: np.ndarray  # (n_outputs,): what one unit of it adds to the outputs.
    centre: np.ndarray  # (n_inputs,): it is subtracted from the inputs.
    frequencies: np.ndarray  # (n_frequencies, n_inputs)
    mean: np.ndarray  # (2 * n_frequencies,): the weights of the sines, and then of the cosines.
    covariance_factor: np.ndarray  # R, with few rows. The weights' covariance is about R.T @ R.
    low_variance: float  # That of a point which is close to the training rows, but is none of them.
    gain: float  # It multiplies the deviation in the error bars.

    def mean_and_shapes(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wave_values = waves(self.frequencies, inputs - self.centre)
        return self.mean @ wave_values, self.covariance_factor @ wave_values

    def check(self) -> None:
        n_frequencies, n_inputs = self.frequencies.shape
        fits = len(self.mean) == self.covariance_factor.shape[1] == 2 * n_frequencies
        require(fits and len(self.centre) == n_inputs, "a process's matrices do not fit together")


@dataclass(frozen=True, eq=False)
class Posterior:
    """All variances are on the scale of the encoded y."""

    processes: tuple[ProcessPosterior, ...]
    # (n_shared_modes, n_outputs): it gives the scores of the first processes, which are those
    # that the members predict too.
    projection: np.ndarray
    # Each member's squared distance from the prediction counts by its weight here. The last weight
    # is for the processes.
    disagreement_weights: np.ndarray
    weights_between_levels: np.ndarray  # They are added where a row lies off a grid's levels.
    grid_columns: tuple[int, ...]  # The encoded numbers that take only a few values.
    grid_levels: tuple[np.ndarray, ...]
    noise: np.ndarray  # (n_outputs,). Zero for an output that passes through its points.
    remainder: np.ndarray  # (n_outputs,): the variance in the modes that nothing predicts.
    exact_process: int | None  # One without noise, whose variance tells where the points are.
    training_box: np.ndarray  # (2, n_numbers): the least and the most of each encoded number.
    checksum: str  # Of the training rows.
    n_rows_of_full_fit: int  # The rows of the last call that was not a small update.

    def check_with(self, ensemble: Ensemble) -> None:
        """Raise ValueError unless a stored posterior suits the members and the columns."""
        encoder = ensemble.encoder
        per_output = [self.noise, self.remainder, self.projection.T]
        per_output += [process.loading for process in self.processes]
        weights = self.disagreement_weights, self.weights_between_levels
        fits = (
            all(len(array) == ensemble.targets.n_outputs for array in per_output)
            and all(len(array) == len(ensemble.members) + 1 for array in weights)
            and all((array >= 0).all() for array in (*weights, self.noise, self.remainder))
            and len(self.projection) <= len(self.processes)
            and self.exact_process in (None, *range(len(self.processes)))
        )
        require(fits, "the error bars do not suit the members")
        n_inputs = encoder.n_numbers + sum(encoder.n_levels)
        fits = (
            all(len(process.centre) == n_inputs for process in self.processes)
            and len(self.grid_columns) == len(self.grid_levels)
            and all(column < encoder.n_numbers for column in self.grid_columns)
            and all(map(len, self.grid_levels))
        )
        require(fits, "the error bars do not suit the columns")

    def noise_of(self, ensemble: Ensemble) -> np.ndarray:
        return self.noise

    def cells_per_row(self, ensemble: Ensemble) -> int:
        n_components = len(self.processes) + len(self.disagreement_weights)
        n_waves = max((len(process.mean) for process in self.processes), default=0)
        return n_waves + n_components * ensemble.targets.n_outputs

    def spread_function(self, ensemble: Ensemble) -> SpreadFunction:
        return partial(self._spread, ensemble)

    def _spread(self, ensemble: Ensemble, X: np.ndarray) -> Spread:
        encoder = ensemble.encoder
        inputs = wave_inputs(np, X, encoder.n_numbers, encoder.n_levels)
        means = np.empty((len(self.processes), len(X)))
        components = []
        damping = np.ones((len(self.noise), len(X)))
        for index, process in enumerate(self.processes):
            means[index], shapes = process.mean_and_shapes(inputs)
            amplitude = np.outer(process.gain * process.loading, np.ones(len(X)))
            components.append(Component(amplitude, shapes[:, None]))
            if index == self.exact_process:
                variance = np.square(shapes).sum(axis=0)
                damping[self.noise == 0] = np.sqrt(variance / (variance + process.low_variance))

        # The members miss the points that the prediction passes through, so their part is damped.
        for errors in self._disagreements(ensemble, X, means[: len(self.projection)]):
            components.append(Component.of_one_shape(errors * damping))
        return Spread(components, self.noise[:, None] + self.remainder[:, None] * damping**2)

    def _disagreements(
        self, ensemble: Ensemble, X: np.ndarray, process_scores: np.ndarray
    ) -> list[np.ndarray]:
        """Return the weighted differences between each predictor's outputs and their mean."""
        scores = [self.projection @ outputs for outputs in ensemble.member_outputs(np, X)]
        scores.append(process_scores)
        mean = np.tensordot([*ensemble.factors, 1 - ensemble.members_share], scores, axes=1)
        shared = self.processes[: len(self.projection)]
        loadings = np.reshape([process.loading for process in shared], self.projection.shape).T

        off_levels = np.zeros(len(X))
        for column, levels in zip(self.grid_columns, self.grid_levels, strict=True):
            ranks = np.interp(X[:, column], levels, np.arange(len(levels)))
            off_levels += (np.sin(np.pi * (ranks % 1)) / len(levels)) ** 2
        weights = self.disagreement_weights[:, None] + np.outer(
            self.weights_between_levels, off_levels
        )
        return [
            loadings @ (own_scores - mean) * np.sqrt(weight)
            for own_scores, weight in zip(scores, weights, strict=True)
        ]
