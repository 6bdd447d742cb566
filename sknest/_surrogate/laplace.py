"""The error bars of a surrogate that release 0.2 stored, by Laplace's approximation.

Each member is taken as linear in its unknowns near the most probable ones, so that its outputs have
a normal posterior. Such a model holds no Gaussian process, and no rows to fit one on.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sknest._model.ensemble import Ensemble
from sknest._surrogate.linearization import Linearization
from sknest._surrogate.prior import Prior
from sknest._surrogate.spread import ErrorTerm, Spread, SpreadFunction
from sknest._utils.rules import require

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

    def check_with(self, ensemble: Ensemble) -> None:
        """Raise ValueError unless a stored posterior suits the members."""
        priors = [member.architecture.find(Prior) for member in ensemble.members]
        expected = [prior and (len(prior.groups), len(prior.groups)) for prior in priors]
        shapes = [factor.shape for factor in self.covariance_factors]
        require(shapes == expected, "the error bars do not suit the members")

    def noise_of(self, ensemble: Ensemble) -> np.ndarray:
        """Return each encoded output's variance."""
        noises = [member.weights["prior.noise"] for member in ensemble.members]
        return np.average(noises, axis=0, weights=_votes(ensemble))

    def cells_per_row(self, ensemble: Ensemble) -> int:
        return sum(map(len, self.covariance_factors)) * ensemble.targets.n_outputs

    def spread_function(self, ensemble: Ensemble) -> SpreadFunction:
        members = {
            index: Linearization(member.architecture, member.weights)
            for index, member in enumerate(ensemble.members)
            if _votes(ensemble)[index]
        }
        return partial(self._spread, ensemble, members)

    def _spread(
        self, ensemble: Ensemble, members: dict[int, Linearization], X: np.ndarray
    ) -> Spread:
        """Add the variance within the members to that between them."""
        votes = _votes(ensemble)[list(members)]
        terms, means = [], []
        for (index, member), share in zip(members.items(), votes / votes.sum(), strict=True):
            outputs, jacobian = member.outputs_and_jacobian(member.stored_point, member.prepare(X))
            amplitude = np.full_like(outputs, self.calibration_factor * share**0.5)
            shapes = np.tensordot(self.covariance_factors[index], jacobian, axes=1)
            terms.append(ErrorTerm(amplitude, shapes))
            means.append(outputs)

        weights = votes**_DISAGREEMENT_POWER
        differences = means - np.average(means, axis=0, weights=votes)
        for difference, share in zip(differences, weights / weights.sum(), strict=True):
            errors = self.calibration_factor * share**0.5 * difference
            terms.append(ErrorTerm.of_one_shape(errors))
        return Spread(terms, self.noise_of(ensemble)[:, None].repeat(len(X), axis=1))


def _votes(ensemble: Ensemble) -> np.ndarray:
    votes = ensemble.votes
    return np.where(votes >= _MIN_VOTE_SHARE * votes.sum(), votes, 0)
