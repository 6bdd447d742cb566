"""Weigh the recipes, and calibrate their mixture, on rows that none of them trained on."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from sknest._model.losses import Loss
from sknest._model.vote import Vote
from sknest._rows.batches import RowSubset
from sknest._rows.held_out import HeldOutOutputs
from sknest._training.members.net import Net

_MOST_ROUNDS = 8
# The priors, which a few dozen rows move little and thousands overrule. Equal weights are worth
# this many nats, and the logarithm of the sharpness and each shift have these deviations.
_EVEN, _SHARPNESS, _SHIFT = 8.0, 0.2, 0.6
# Members have chosen their epochs on these very rows, and the fewer they are, the more that
# flatters them. At this many rows, the calibration has half of its leeway.
_TRUSTED_ROWS = 2000


def set_votes(
    nets: list[Net], held: list[RowSubset | None], opinions: list[HeldOutOutputs | None]
) -> None:
    """Give each member its recipe's share. Only rows that all recipes held out are evidence."""
    sizes = Counter(net.settings.recipe for net in nets)
    if len(sizes) < 2 or not all(net.architecture.find(Vote) for net in nets):
        return
    folds: dict[int, dict[str, list[HeldOutOutputs]]] = defaultdict(lambda: defaultdict(list))
    for net, valid, opinion in zip(nets, held, opinions, strict=True):
        if opinion:
            folds[id(valid)][net.settings.recipe].append(opinion)
    if not (whole := [fold for fold in folds.values() if len(fold) == len(sizes)]):
        return
    outputs = np.hstack(
        [
            [np.mean([each.outputs for each in fold[name]], axis=0) for name in sizes]
            for fold in whole
        ]
    )
    rows = np.concatenate([fold[nets[0].settings.recipe][0].rows for fold in whole])
    data = next(each.data for each in held if each is not None)
    shares, sharpness, shift = fit_mixture(nets[0].loss, outputs, data.y[rows], data.weight[rows])
    for net in nets:
        share = shares[list(sizes).index(net.settings.recipe)] / sizes[net.settings.recipe]
        net.module_.vote.weight.fill_(share * len(nets))
        net.module_.vote.sharpness.fill_(sharpness)
        net.module_.vote.shift.copy_(torch.from_numpy(shift))


def fit_mixture(
    loss: Loss, outputs: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the likeliest shares of ``outputs[recipe, row]``, and a calibration for logits."""
    each, targets, weights = (torch.from_numpy(a.astype(float)) for a in (outputs, y, weight))
    n_recipes, n_rows, n_outputs = outputs.shape
    # A point holds the shares' logarithms, and then the calibration in deviations of its prior.
    leeway = loss.classifies * n_rows / (n_rows + _TRUSTED_ROWS)
    deviations = torch.from_numpy(leeway * np.array([_SHARPNESS, *[_SHIFT] * n_outputs]))

    def read(point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        calibration = point[n_recipes:] * deviations
        return point[:n_recipes].softmax(0), calibration[0].exp(), calibration[1:]

    def mix(point: Tensor) -> Tensor:
        shares, sharpness, shift = read(point)
        return torch.tensordot(shares * sharpness, each, 1) + shift

    def losses(mixed: Tensor) -> Tensor:
        return loss.value(mixed, targets).mean(dim=1) * weights

    def surprise(values: np.ndarray, nat: float, before: float) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        prior = (
            point[n_recipes:].square().sum() / 2 - _EVEN * point[:n_recipes].log_softmax(0).mean()
        )
        total = ((losses(mix(point)).sum() - before) / nat + prior) / n_rows**0.5
        return total.item(), torch.autograd.grad(total, point)[0].numpy()

    found, nat = np.zeros(n_recipes + 1 + n_outputs), np.inf
    for _ in range(_MOST_ROUNDS):  # A poor recipe in the mixture makes the noise seem larger.
        mixed, earlier = mix(torch.from_numpy(found)), nat
        if not 0 < (nat := _nat(losses, mixed, (each - each.mean(dim=0)) / 2)) < 0.8 * earlier:
            break  # It has settled, or the recipes agree.
        given, bounds = (nat, losses(mixed).sum().item()), optimize.Bounds(-10, 10)
        found = optimize.minimize(surprise, found, given, jac=True, bounds=bounds, tol=1e-4).x
    shares, sharpness, shift = read(torch.from_numpy(found))
    return shares.numpy(), sharpness.item(), shift.numpy()


def _nat(losses: Callable[[Tensor], Tensor], outputs: Tensor, moves: Tensor) -> float:
    """Return how much loss counts as one nat of evidence, whatever the noise and the weights.

    In a log-likelihood, the squared slopes sum to the curvature. Their ratio is the loss's unit.
    """
    up, down = (torch.stack([losses(outputs + sign * move) for move in moves]) for sign in (1, -1))
    return float(((up - down) / 2).square().sum() / (up + down - 2 * losses(outputs)).sum())
