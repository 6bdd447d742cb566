"""A surrogate's standard deviations, by Laplace's approximation.

Each member is taken as linear in its unknowns near the most probable ones, so that its outputs have
a normal posterior.
"""

from dataclasses import dataclass

import numpy as np

from sknest._data.table import Table
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._surrogate.linearization import Linearization
from sknest._utils.warn import warn

_MIN_VOTE_SHARE = 1e-6  # Members with less of the vote are not worth their time.
# A member's disagreement counts by this power of its vote, so that small votes count for more.
_DISAGREEMENT_POWER = 2 / 3


@dataclass(frozen=True, eq=False)
class LaplacePosterior:
    """The uncertainty of the members' unknowns, given the training rows."""

    covariance_factors: tuple[np.ndarray, ...]  # For each member, R in its covariance R.T @ R.
    calibration_factor: float  # It multiplies the standard deviation of the outputs.
    training_box: np.ndarray  # (2, n_numbers): the least and the most of each encoded number.
    checksum: str  # Of the training rows.


class ErrorBars:
    """Computes the standard deviations. It holds tables that are too costly to build each time."""

    def __init__(self, ensemble: Ensemble, posterior: LaplacePosterior) -> None:
        self.ensemble = ensemble
        self.posterior = posterior
        votes = ensemble.votes
        voters = np.flatnonzero(votes >= _MIN_VOTE_SHARE * votes.sum()).tolist()
        self.votes = votes[voters]
        self.covariance_factors = [posterior.covariance_factors[index] for index in voters]
        members = [ensemble.members[index] for index in voters]
        self.members = [Linearization(member.architecture, member.weights) for member in members]

        noises = [member.weights["prior.noise"] for member in self.members]
        self.noise = np.average(noises, axis=0, weights=self.votes)  # Each target's variance.
        derivatives_per_row = max(map(len, self.covariance_factors)) * len(self.noise)
        self.chunk_rows = max(CHUNK_CELLS // derivatives_per_row, 1)

    def predict(self, table: Table) -> np.ndarray:
        """Return the standard deviation of each new y about its prediction."""
        encoder = self.ensemble.encoder
        targets = self.ensemble.targets
        assert isinstance(targets, Values)
        if any(member.has_constant_output for member in self.members):
            warn(
                "A target had one value in all the training rows, so nothing shows how far it may "
                "vary, and its standard deviation means nothing. Fit on rows in which it differs."
            )
        chunks = []
        for start in range(0, table.shape[0], self.chunk_rows):
            rows = slice(start, start + self.chunk_rows)
            X = encoder.dense(table, rows)
            with np.errstate(all="ignore"):
                scaled = self._deviations(X, encoder.unseen(table, rows))
                deviations = scaled.reshape(-1, *targets.y_shape) * targets.spread
            self.ensemble.check_finite(X, deviations)
            chunks.append(deviations)
        return np.concatenate(chunks)

    def _deviations(self, X: np.ndarray, is_unseen: np.ndarray) -> np.ndarray:
        """Return the deviations of shape (n_rows, n_targets), on the scale of the encoded y."""
        model_variance = self.posterior.calibration_factor**2 * self._posterior_variance(X)
        # A row with a gap or a level that training did not see is as uncertain as y itself.
        floor = np.where(is_unseen, 1.0, 0.0)
        novelty_deviation = np.maximum(self._extrapolation_deviation(X), floor)
        return np.sqrt(self.noise + model_variance + novelty_deviation[:, None] ** 2)

    def _posterior_variance(self, X: np.ndarray) -> np.ndarray:
        """Return the variance within the members plus that between them, by row and target."""
        means, variances = [], []
        for member, factor in zip(self.members, self.covariance_factors, strict=True):
            outputs, jacobian = member.outputs_and_jacobian(member.stored_point, member.prepare(X))
            whitened = (factor @ jacobian.reshape(len(factor), -1)).reshape(jacobian.shape)
            means.append(outputs)
            variances.append(np.einsum("uor,uor->or", whitened, whitened))  # Sum over unknowns.
        within = np.average(variances, axis=0, weights=self.votes)
        differences = means - np.average(means, axis=0, weights=self.votes)
        between = np.average(differences**2, axis=0, weights=self.votes**_DISAGREEMENT_POWER)
        return (within + between).T

    def _extrapolation_deviation(self, X: np.ndarray) -> np.ndarray:
        """Return a deviation for each row that grows with its distance from the training box.

        Far from the data the activations level off, and all members may agree on nonsense. This is
        next to nothing near the box, and y's own deviation at one side's length from it.
        """
        low, high = self.posterior.training_box
        numbers = X[:, : len(low)]
        sides = np.where(high > low, high - low, 1)
        distance = (abs(numbers - numbers.clip(low, high)) / sides).max(axis=1, initial=0)
        return np.minimum(distance**4, distance)
