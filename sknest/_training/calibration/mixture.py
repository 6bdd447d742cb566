"""Weigh the recipes, and calibrate their mixture, on rows that none of them trained on."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from sknest._model.losses import Loss
from sknest._model.vote import Vote
from sknest._rows.held_out import HeldOutOutputs
from sknest._rows.subset import RowSubset
from sknest._training.members.net import Net

_MAX_ROUNDS = 8
# The priors, which a few dozen rows move little and thousands overrule.
_EQUAL_SHARES_CONCENTRATION = 6.0  # The total of a Dirichlet prior, whose mode is equal shares.
_LOG_SHARPNESS_DEVIATION = 0.2
_SHIFT_DEVIATION = 0.6
# Members have chosen their epochs on these very rows, and the fewer they are, the more that
# flatters them. So the two deviations are halved at this many rows, and smaller still at fewer.
_TRUSTED_ROWS = 2000


class Mixture(NamedTuple):
    """The mixed output is ``sharpness * sum(shares * outputs) + shift``."""

    shares: np.ndarray  # (n_recipes,), which sum to 1.
    sharpness: float
    shift: np.ndarray  # (n_outputs,)


def set_votes(
    nets: list[Net],
    held_out_rows: list[RowSubset | None],
    held_out_outputs: list[HeldOutOutputs | None],
) -> None:
    """Fit the mixture, and store in each member's `Vote` an even part of its recipe's share."""
    n_members = Counter(net.settings.recipe for net in nets)
    recipes = list(n_members)
    if len(recipes) < 2 or not all(net.architecture.find(Vote) for net in nets):
        return

    # Members of one fold hold out the same object. Only a fold with every recipe is evidence.
    by_fold: dict[int, dict[str, list[HeldOutOutputs]]] = defaultdict(lambda: defaultdict(list))
    for net, subset, member_outputs in zip(nets, held_out_rows, held_out_outputs, strict=True):
        if member_outputs is not None:
            by_fold[id(subset)][net.settings.recipe].append(member_outputs)
    folds = [fold for fold in by_fold.values() if len(fold) == len(recipes)]
    if not folds:
        return

    outputs = np.hstack([[_mean_outputs(fold[recipe]) for recipe in recipes] for fold in folds])
    rows = np.concatenate([fold[recipes[0]][0].rows for fold in folds])
    data = next(subset.data for subset in held_out_rows if subset is not None)
    mixture = fit_mixture(nets[0].loss, outputs, data.y[rows], data.weight[rows])

    for net in nets:
        recipe = net.settings.recipe
        share = mixture.shares[recipes.index(recipe)] / n_members[recipe]
        net.module_.vote.weight.fill_(share * len(nets))
        net.module_.vote.sharpness.fill_(mixture.sharpness)
        net.module_.vote.shift.copy_(torch.from_numpy(mixture.shift))


def _mean_outputs(members: list[HeldOutOutputs]) -> np.ndarray:
    return np.mean([member.outputs for member in members], axis=0)


def fit_mixture(loss: Loss, outputs: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Mixture:
    """Return the most probable mixture of ``outputs``, which is (n_recipes, n_rows, n_outputs).

    Only a classifier is calibrated. A regressor keeps a sharpness of 1 and no shift.
    """
    posterior = _MixturePosterior(loss, outputs, y, weight)
    point = np.zeros(posterior.n_parameters)
    dispersion = np.inf
    # A poor recipe in the mixture makes the noise seem larger, so both are estimated alternately.
    for _ in range(_MAX_ROUNDS):
        mixed = posterior.mix(torch.from_numpy(point))
        previous_dispersion = dispersion
        dispersion = posterior.dispersion(mixed)
        if not 0 < dispersion < 0.8 * previous_dispersion:
            break  # It has settled, or the recipes agree.
        point = optimize.minimize(
            posterior.objective,
            point,
            args=(dispersion, posterior.losses(mixed).sum().item()),
            jac=True,
            bounds=optimize.Bounds(-10, 10),
            tol=1e-4,
        ).x
    shares, sharpness, shift = posterior.unpack(torch.from_numpy(point))
    return Mixture(shares.numpy(), sharpness.item(), shift.numpy())


class _MixturePosterior:
    """The posterior of a mixture, as a function of one vector of parameters, called a point.

    A point holds the logits of the shares. Then come the logarithm of the sharpness and the shifts,
    each in deviations of its prior.
    """

    def __init__(self, loss: Loss, outputs: np.ndarray, y: np.ndarray, weight: np.ndarray) -> None:
        self.loss = loss
        self.outputs = torch.from_numpy(outputs.astype(float))
        self.y = torch.from_numpy(y.astype(float))
        self.weight = torch.from_numpy(weight.astype(float))
        self.n_recipes, self.n_rows, n_outputs = outputs.shape
        self.n_parameters = self.n_recipes + 1 + n_outputs

        prior_scale = self.n_rows / (self.n_rows + _TRUSTED_ROWS) if loss.classifies else 0.0
        deviations = np.append(_LOG_SHARPNESS_DEVIATION, np.full(n_outputs, _SHIFT_DEVIATION))
        self.deviations = torch.from_numpy(prior_scale * deviations)

    def unpack(self, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the shares, the sharpness and the shift."""
        calibration = point[self.n_recipes :] * self.deviations
        return point[: self.n_recipes].softmax(0), calibration[0].exp(), calibration[1:]

    def mix(self, point: Tensor) -> Tensor:
        shares, sharpness, shift = self.unpack(point)
        return torch.tensordot(shares * sharpness, self.outputs, 1) + shift

    def losses(self, mixed: Tensor) -> Tensor:
        """Return each row's weighted loss."""
        return self.loss.value(mixed, self.y).mean(dim=1) * self.weight

    def dispersion(self, mixed: Tensor) -> float:
        """Return how much loss equals one unit of log-likelihood, whatever the noise and weights.

        In a log-likelihood, the squared slopes sum to the curvature. So their ratio is the loss's
        unit. Both are finite differences, in the directions in which the recipes disagree.
        """
        moves = (self.outputs - self.outputs.mean(dim=0)) / 2
        up = torch.stack([self.losses(mixed + move) for move in moves])
        down = torch.stack([self.losses(mixed - move) for move in moves])
        slopes = (up - down) / 2
        curvatures = up + down - 2 * self.losses(mixed)
        return float(slopes.square().sum() / curvatures.sum())

    def objective(
        self, values: np.ndarray, dispersion: float, start_loss: float
    ) -> tuple[float, np.ndarray]:
        """Return the negative log-posterior of a point, shifted and scaled, and its gradient."""
        point = torch.tensor(values, requires_grad=True)
        calibration_penalty = point[self.n_recipes :].square().sum() / 2
        mean_log_share = point[: self.n_recipes].log_softmax(0).mean()
        penalty = calibration_penalty - _EQUAL_SHARES_CONCENTRATION * mean_log_share
        misfit = (self.losses(self.mix(point)).sum() - start_loss) / dispersion
        total = (misfit + penalty) / self.n_rows**0.5
        (gradient,) = torch.autograd.grad(total, point)
        return total.item(), gradient.numpy()
