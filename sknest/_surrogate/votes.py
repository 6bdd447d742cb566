"""Estimate the errors of the members and of the Gaussian process, and weigh them by those.

A member's leave-one-out error is too low if it has fitted its activations to the rows. But two
members that overfit do so in different ways, so the distance to the nearest other one exposes it.
The process has few parameters to overfit with, so its own estimate stands.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import distance

from sknest._surrogate.points import Points

_VOTE_POWER = 3  # A vote falls as this power of the mean squared error.
_FEW_POINTS = 30  # On so many, a member's estimated error is doubled. It is too hopeful there.
_SPARSITY_OF_NO_TRUST = 0.03  # In the own estimate of a member that is alone.


class Assessment(NamedTuple):
    """What is known of one member, or of the process. Each array has a row for each mode."""

    noise: np.ndarray  # Its variance.
    leave_one_out_error: np.ndarray  # The mean square.
    posterior_variance: np.ndarray  # Its mean over the probes.
    on_probes: np.ndarray  # The predictions, of shape (n_modes, n_probes).

    @property
    def own_error(self) -> np.ndarray:
        return self.leave_one_out_error + self.posterior_variance


class Ranking:
    """Its arrays have an entry for each member, and a last one for the process."""

    def __init__(self, members: list[Assessment], process: Assessment, points: Points) -> None:
        self.members = members
        self.process = process
        self.everyone = [*members, process]
        self._process_saw_all_rows = not points.inputs.is_sampled

        errors = np.array([each.own_error for each in self.everyone])
        errors += np.finfo(float).tiny
        on_probes = np.array([each.on_probes for each in self.everyone])
        to_nearest = _squared_distances_to_nearest(on_probes)
        if len(members) == 1:
            # Its only neighbour is the process, which may well be the one that is wrong.
            trust = max(1 - points.sparsity / _SPARSITY_OF_NO_TRUST, 0) / 2
            to_nearest = to_nearest ** (1 - trust) * errors**trust
        errors[:-1] += to_nearest[:-1]
        errors[:-1] *= 1 + (_FEW_POINTS / points.effective_count) ** 2
        self.errors = errors  # Mean squares, for each mode.
        self._log_errors = np.log(errors).sum(axis=1) / max(errors.shape[1], 1)

    def shares(self, power: float) -> np.ndarray:
        """Return weights that add up to 1, and fall as this power of the errors."""
        return _shares(self._log_errors, power)

    @property
    def votes(self) -> np.ndarray:
        return self.shares(_VOTE_POWER)

    @property
    def votes_among_members(self) -> np.ndarray:
        return _shares(self._log_errors[:-1], _VOTE_POWER)

    @property
    def noise(self) -> np.ndarray:
        """Each mode's variance. Any predictor takes for noise whatever it cannot fit."""
        noise = self.votes @ [each.noise for each in self.everyone]
        return np.minimum(noise, self.process.noise) if self._process_saw_all_rows else noise


def _shares(log_errors: np.ndarray, power: float) -> np.ndarray:
    weights = np.exp(power * (log_errors.min() - log_errors))
    return weights / weights.sum()


def _squared_distances_to_nearest(on_probes: np.ndarray) -> np.ndarray:
    n_predictors, n_modes, n_probes = on_probes.shape
    to_nearest = np.empty((n_predictors, n_modes))
    for mode in range(n_modes):
        outputs = on_probes[:, mode]
        distances = np.sort(distance.cdist(outputs, outputs, "sqeuclidean"), axis=1)
        to_nearest[:, mode] = distances[:, 1] / n_probes  # The first is to itself.
    return to_nearest
