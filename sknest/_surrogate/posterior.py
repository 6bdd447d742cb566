"""What a surrogate stores for its error bars, and the spread of its errors that follows.

The spread has three parts: the Gaussian processes' posteriors, the disagreement between the
members and those processes, and the noise. `sizing.py` sets their sizes. None of it is a training
row, and its size grows only with the number of waves.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sknest._model.ensemble import Ensemble
from sknest._model.waves import wave_inputs
from sknest._surrogate.process.frequencies import waves
from sknest._surrogate.spread import ErrorTerm, Spread, SpreadFunction
from sknest._utils.rules import require

# At a process's median variance, a squared distance counts up to this multiple of its mean.
_MAX_EXCESS = 5.0
_SATURATION = 20.0  # The members' part follows a process's variance up to this many medians.


@dataclass(frozen=True, eq=False)
class ProcessPosterior:
    """The Gaussian process of one target, or of one mode of many."""

    loading: np.ndarray  # (n_outputs,): what one unit of it adds to the outputs.
    centre: np.ndarray  # (n_inputs,): it is subtracted from the inputs.
    frequencies: np.ndarray  # (n_frequencies, n_inputs)
    mean: np.ndarray  # (2 * n_frequencies,): the weights of the sines, and then of the cosines.
    covariance_factor: np.ndarray  # R, with few rows. The weights' covariance is about R.T @ R.
    median_variance: float  # Over typical points.
    gain: float  # It multiplies the deviation in the error bars.
    members_variance: float  # What the members add in the same shape, at a typical point.

    def mean_and_shapes(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wave_values = waves(self.frequencies, inputs - self.centre)
        return self.mean @ wave_values, self.covariance_factor @ wave_values

    def amplitude(self, relative_variance: np.ndarray) -> np.ndarray:
        """Return the factor on the deviation, where the variance is this multiple of its median."""
        saturating = (1 + _SATURATION) / (relative_variance + _SATURATION)
        return np.sqrt(self.gain**2 + saturating * self.members_variance / self.median_variance)

    def check(self) -> None:
        n_frequencies, n_inputs = self.frequencies.shape
        fits = len(self.mean) == self.covariance_factor.shape[1] == 2 * n_frequencies
        require(fits and len(self.centre) == n_inputs, "a process's matrices do not fit together")


@dataclass(frozen=True, eq=False)
class Disagreement:
    """How much the distance of each member from the prediction counts.

    Its arrays have an entry for each member, and a last one for the processes.
    """

    # (n_shared_modes, n_outputs): it gives the scores of the first processes, which are those
    # that the members predict too.
    projection: np.ndarray
    weights: np.ndarray  # On the squared distances.
    weights_between_levels: np.ndarray  # They are added where a row lies off a grid's levels.
    mean_squares: np.ndarray  # Of the distances at typical points, for each shared mode.
    grid_columns: tuple[int, ...]  # The encoded numbers that take only a few values.
    grid_levels: tuple[np.ndarray, ...]
    # For each of those columns and each shared mode, the size of a wave that its levels could hide.
    hidden_waves: np.ndarray

    def errors(
        self,
        ensemble: Ensemble,
        X: np.ndarray,
        process_scores: np.ndarray,
        relative_variances: np.ndarray,
    ) -> np.ndarray:
        """Return the weighted distances and the hidden waves, each as (n_shared_modes, n_rows)."""
        scores = [self.projection @ outputs for outputs in ensemble.member_outputs(np, X)]
        scores.append(process_scores)
        mean = np.tensordot([*ensemble.factors, 1 - ensemble.members_share], scores, axes=1)
        distances = scores - mean

        # A member that misses the rows shows nothing by differing near them. So its distance is
        # held softly below a multiple of what the process's own variance would give it there.
        limits = _MAX_EXCESS * self.mean_squares[..., None] * relative_variances
        distances *= np.sqrt(limits / (limits + distances**2 + np.finfo(float).tiny))

        # Each of these is zero at the levels of its column.
        sines = np.empty((len(self.grid_columns), len(X)))
        for sine, column, levels in zip(sines, self.grid_columns, self.grid_levels, strict=True):
            sine[:] = np.sin(np.pi * np.interp(X[:, column], levels, np.arange(len(levels))))
        off_levels = np.array([len(levels) ** -2 for levels in self.grid_levels]) @ sines**2
        weights = self.weights[:, None] + np.outer(self.weights_between_levels, off_levels)
        hidden = self.hidden_waves[..., None] * sines[:, None]
        return np.concatenate([distances * np.sqrt(weights)[:, None], hidden])

    def check(self) -> None:
        arrays = self.weights, self.weights_between_levels, self.mean_squares
        fits = (
            all(len(array) == len(self.weights) and (array >= 0).all() for array in arrays)
            and self.mean_squares.shape[1] == len(self.projection)
            and len(self.grid_columns) == len(self.grid_levels)
            and all(map(len, self.grid_levels))
            and self.hidden_waves.shape == (len(self.grid_columns), len(self.projection))
        )
        require(fits, "the members' weights in the error bars do not fit together")


@dataclass(frozen=True, eq=False)
class Posterior:
    """All variances are on the scale of the encoded y."""

    processes: tuple[ProcessPosterior, ...]
    disagreement: Disagreement
    noise: np.ndarray  # (n_outputs,). Zero for an output that passes through its points.
    remainder: np.ndarray  # (n_outputs,): the variance in the modes that nothing predicts.
    training_box: np.ndarray  # (2, n_numbers): the least and the most of each encoded number.
    checksum: str  # Of the training rows.
    n_rows_of_full_fit: int  # The rows of the last call that was not a small update.

    def check_with(self, ensemble: Ensemble) -> None:
        """Raise ValueError unless a stored posterior suits the members and the columns."""
        projection = self.disagreement.projection
        per_output = [self.noise, self.remainder, projection.T]
        per_output += [process.loading for process in self.processes]
        suits_members = (
            all(len(array) == ensemble.targets.n_outputs for array in per_output)
            and len(self.disagreement.weights) == len(ensemble.members) + 1
            and len(projection) <= len(self.processes)
            and min(self.noise.min(), self.remainder.min()) >= 0
        )
        require(suits_members, "the error bars do not suit the members")

        encoder = ensemble.encoder
        n_inputs = encoder.n_numbers + sum(encoder.n_levels)
        has_inputs = all(len(process.centre) == n_inputs for process in self.processes)
        has_grid = all(column < encoder.n_numbers for column in self.disagreement.grid_columns)
        require(has_inputs and has_grid, "the error bars do not suit the columns")

    def noise_of(self, ensemble: Ensemble) -> np.ndarray:
        return self.noise

    def cells_per_row(self, ensemble: Ensemble) -> int:
        n_terms = len(self.processes) + len(self.disagreement.weights)
        n_terms += len(self.disagreement.grid_columns)
        n_waves = max((len(process.mean) for process in self.processes), default=0)
        return n_waves + n_terms * ensemble.targets.n_outputs

    def spread_function(self, ensemble: Ensemble) -> SpreadFunction:
        return partial(self._spread, ensemble)

    def _spread(self, ensemble: Ensemble, X: np.ndarray) -> Spread:
        independent = self.noise[:, None].repeat(len(X), axis=1)
        if not self.processes:  # No target has varied.
            return Spread([], independent)

        inputs = wave_inputs(np, X, ensemble.encoder.n_numbers, ensemble.encoder.n_levels)
        means = np.empty((len(self.processes), len(X)))
        relative_variances = np.empty_like(means)
        terms = []
        for index, process in enumerate(self.processes):
            means[index], shapes = process.mean_and_shapes(inputs)
            relative_variances[index] = np.square(shapes).sum(axis=0) / process.median_variance
            amplitude = np.outer(process.loading, process.amplitude(relative_variances[index]))
            terms.append(ErrorTerm(amplitude, shapes[:, None]))

        shared = slice(len(self.disagreement.projection))
        loadings = np.transpose([process.loading for process in self.processes])[:, shared]
        errors = self.disagreement.errors(ensemble, X, means[shared], relative_variances[shared])
        terms += map(ErrorTerm.of_one_shape, loadings @ errors)

        # The remainder is nil where the model passes through a point.
        independent += np.outer(self.remainder, (_MAX_EXCESS * relative_variances[0]).clip(max=1))
        return Spread(terms, independent)
